"""P2's roles on threads, beside the same model trained in one place by plain torch."""

import copy
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from parties.net import Roster
from parties.net.view import View
from parties.runners.threads import Threads
from parties.workers import open_workers
from vfl.defenses.chain import DefenseChain
from vfl.levels import P2
from vfl.networks.modules.layers import shapes_of, trained
from vfl.networks.modules.model import Model, OptimizerConfig
from vfl.networks.protocols import p2
from vfl.networks.role import Batch, LevelContext
from vfl.plan.batches import Plan
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import NetworkTerms

RATE = 0.5


@dataclass
class Result:
    weights: list  # after each step
    view: View
    events: list
    role: object


class Setup:
    """The active party "bank" with 3 features and a head, and a passive party for each of `bottoms`."""

    def __init__(self, bottoms, features=5, rows=24, steps=2, combine="sum", key_bits=2048):
        self.roster = Roster("bank", tuple(bottoms))
        self.terms = NetworkTerms(
            model="split", level=P2(key_bits=key_bits), combine=combine, allow_small_batches=True
        )
        self.rows, self.steps = rows, steps
        self.bottoms = {"bank": nn.Sequential()} | bottoms
        self.x = {name: torch.randn(steps * rows, 3 if name == "bank" else features) for name in self.bottoms}
        outlines = {name: shapes_of(self.bottoms[name].eval(), self.x[name]) for name in self.roster.holders}
        sizes = [outlines[name].outputs for name in self.roster.passives]
        width = 3 + (sizes[0] if combine == "sum" else sum(sizes))
        self.head = nn.Sequential(nn.Linear(width, 6), nn.Tanh(), nn.Linear(6, 1))
        self.shapes = ModelShapes("binary", 1, outlines, shapes_of(self.head, torch.zeros(1, width)))
        self.y = torch.randint(2, (steps * rows,))
        self.guards = {}

    def model(self, name):
        tuning = OptimizerConfig(RATE, optimizer=partial(torch.optim.SGD, lr=RATE))
        head = copy.deepcopy(self.head) if name == "bank" else None
        return Model(copy.deepcopy(self.bottoms[name]), head, tuning=tuning).train()

    def batch(self, name, step):
        rows = slice(step * self.rows, (step + 1) * self.rows)
        return Batch(step, self.x[name][rows], self.y[rows] if name == "bank" else None, 0.0)

    def federated(self):
        events = {name: [] for name in self.bottoms}
        programs = {name: partial(self._party, self.model(name), events[name]) for name in self.bottoms}
        return Threads().run(self.roster, programs, lambda name, event: events[name].append(event))

    def centralised(self):
        models = {name: self.model(name) for name in self.roster.holders}
        weights = {name: [] for name in models}
        for step in range(self.steps):
            own, *others = (model.embed(self.batch(name, step).x) for name, model in models.items())
            others = [sum(others)] if self.terms.combine == "sum" else others
            logits = models["bank"].head(torch.cat([own, *others], dim=1))[:, 0]
            nn.functional.binary_cross_entropy_with_logits(
                logits, self.batch("bank", step).y.float()
            ).backward()
            for name, model in models.items():
                model.step(0.0)
                weights[name].append(flat(model))
        return weights

    def _party(self, model, events, net):
        view = View()
        net.traffic.taps.append(view)
        plan = Plan(self.rows * self.steps, self.steps, 1, RATE, 0.0, 0)
        with open_workers(2) as workers:
            guard = self.guards.get(net.name, DefenseChain())
            role = p2.EncryptedGradients().trainer(
                LevelContext(net, workers, self.terms, self.shapes, model, self.shapes.loss, guard), plan
            )
            weights = []
            for step in range(self.steps):
                role.step(self.batch(net.name, step))
                weights.append(flat(model))
            role.finish()
        return Result(weights, view, events, role)


def flat(model):
    return torch.cat([torch.zeros(0), *(parameter.detach().flatten() for parameter in trained(model))])
