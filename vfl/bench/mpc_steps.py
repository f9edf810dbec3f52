"""Our side of `vfl bench mpc`: P3's own role on random rows, and silent transfers alone."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from parties.crypto.randomness import Stream
from parties.net import Network, Roster
from parties.ot import SilentReceiver, SilentSender
from parties.runners import Program, Runner
from parties.workers import open_workers
from vfl.defenses.chain import DefenseChain
from vfl.jobs.cost import perceptron
from vfl.levels import P3
from vfl.mpc.backends.dealer import service
from vfl.networks.modules.layers import SignedSum, linear, shapes_of
from vfl.networks.modules.model import Model
from vfl.networks.role import Batch, LevelContext
from vfl.plan.batches import Plan
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import NetworkTerms

FEATURES = {"active": 11, "passive": 12}
PAIR = Roster("active", ("passive",))

_AT_ONCE = 1 << 20  # transfers

# A row at each mark: the time, all bytes, the dealer's bytes, and the rounds.
Marks = NDArray[np.float64]


@dataclass(frozen=True)
class Case:
    """A binary model whose first layer is split by columns, and the rows of its batches."""

    rows: int
    hidden: int = 0  # none in logistic regression
    output: str = "fixed"  # a network's last layer is a `SignedSum`, or else "trained"

    def __str__(self) -> str:
        network = f"{sum(FEATURES.values())}-{self.hidden}-1 network with a {self.output} output layer"
        return f"{network if self.hidden else 'logistic regression'}, on {self.rows:,} rows"


def train(runner: Runner, roster: Roster, case: Case, batches: int, epochs: int) -> Marks:
    """Marks before the set-up, and after each step. The last includes the check for overflow."""
    return _run(runner, roster, partial(_train, case, batches, epochs))


def transfer(runner: Runner, count: int) -> Marks:
    """Marks before the set-up, after it, and after `count` random transfers of 64 bits."""
    return _run(runner, PAIR, partial(_transfer, count))


def _run(runner: Runner, roster: Roster, party: Program[Marks]) -> Marks:
    programs: dict[str, Program[Any]] = dict.fromkeys(roster.names, service.serve)
    results = runner.run(roster, programs | dict.fromkeys(roster.holders, party))
    both = np.stack([results[name] for name in roster.holders])
    marks: Marks = both.max(axis=0)
    marks[:, 1:3] = both[..., 1:3].sum(axis=0)
    return marks


def _mark(net: Network) -> list[float]:
    dealt, link = (
        net.dealer.bytes_received if net.dealer else 0,
        net.passives[0] if net.is_active else net.active,
    )
    return [time.monotonic(), net.bytes_sent + dealt, dealt, link.rounds]  # one clock for all processes


def _train(case: Case, batches: int, epochs: int, net: Network) -> Marks:
    size, head = case.hidden or 1, nn.Sequential()
    if case.hidden:
        head = nn.Sequential(nn.ReLU(), SignedSum(1) if case.output == "fixed" else linear(size, 1, Stream()))
    bottoms = {name: perceptron([features, size]) for name, features in FEATURES.items()}
    shapes = ModelShapes("binary", 1, bottoms, shapes_of(head, torch.zeros(1, size), whole=True))
    bottom = nn.Sequential(linear(FEATURES[net.name], size, Stream()))
    model = Model(bottom, head if case.hidden and net.is_active else None, additive=True)
    terms = NetworkTerms(model="agg", level=(level := P3()))
    plan = Plan(batches * case.rows, batches, epochs, 0.05, 0.0, 0, is_stock=True)
    x, order = torch.randn(batches, case.rows, FEATURES[net.name]), []
    for epoch in range(epochs):
        order += plan.order(epoch)
    with open_workers() as workers:
        marks = [_mark(net)]
        context = LevelContext(net, workers, terms, shapes, model, shapes.loss, DefenseChain())
        role = level.protocol().trainer(context, plan)
        for step, index in enumerate(order):
            y = (x[index, :, 0] > 0).long() if net.is_active else None
            role.step(Batch(index, x[index], y, step / len(order)))
            if step == len(order) - 1:
                role.finish()
            marks.append(_mark(net))
        role.close()
    return np.array(marks)


def _transfer(count: int, net: Network) -> Marks:
    with open_workers() as workers:
        marks = [_mark(net)]
        end = SilentSender(net.passives[0], workers) if net.is_active else SilentReceiver(net.active, workers)
        marks.append(_mark(net))
        for start in range(0, count, _AT_ONCE):
            end.take(min(_AT_ONCE, count - start), 8)
        return np.array([*marks, _mark(net)])
