"""Plain torch on pooled columns: the reference that federated training must follow."""

import copy
from dataclasses import dataclass

import torch
from torch.nn import functional

from vfl.networks.method import Method


@dataclass(frozen=True)
class Spy(Method):
    """Keeps each party's first modules, its batches, and its weights after every step."""

    kind = "spy"

    def on_built(self, stage):
        role, kept, step = stage.role, stage.session.kept, stage.role.step
        kept.update(bottom=copy.deepcopy(role.model.bottom), head=copy.deepcopy(role.model.head))
        kept.update(batches=[], weights=[], plan=stage.plan)

        def spying(batch):
            loss = step(batch)
            kept["batches"].append(batch)
            kept["weights"].append([p.detach().clone() for p in role.model.parameters()])
            return loss

        role.step = spying
        return stage


def loss_of(task, outputs, y, class_weights=None):
    if callable(task):  # another loss, which gives one value a row
        return task(outputs, y).mean()
    if task == "regression":
        return functional.mse_loss(outputs[:, 0], y) / 2
    logits = torch.cat([torch.zeros_like(outputs), outputs], dim=1) if task == "binary" else outputs
    return functional.cross_entropy(logits, y, weight=class_weights, reduction="sum") / len(y)


def replay(model, task, optimizer, *, weight_decay=0.0, l1=0.0, class_weights=None, schedule=None):
    """Yields, for each step, the federated weights and those of one pooled torch model."""
    kept = [model.kept_[name] for name in model.roster_.holders]
    bottoms, head = [k["bottom"] for k in kept], kept[0]["head"]
    parameters = [p for k in kept for module in (k["bottom"], k["head"]) for p in module.parameters()]
    trained = [p for p in parameters if p.requires_grad]
    stepper = optimizer(trained)
    scheduler = schedule(stepper) if schedule else None
    for step, batches in enumerate(zip(*(k["batches"] for k in kept), strict=True)):
        own, *others = (bottom(batch.x) for bottom, batch in zip(bottoms, batches, strict=True))
        if model.model == "agg":
            outputs = own + sum(others)
        else:
            outputs = head(torch.cat([own, *([sum(others)] if model.combine == "sum" else others)], dim=1))
        penalty = sum(weight_decay / 2 * p.square().sum() + l1 * p.abs().sum() for p in trained if p.ndim > 1)
        stepper.zero_grad()
        (loss_of(task, outputs, batches[0].y, class_weights) + penalty).backward()
        stepper.step()
        if scheduler:
            scheduler.step()
        yield [w for k in kept for w in k["weights"][step]], [p.detach() for p in parameters]
