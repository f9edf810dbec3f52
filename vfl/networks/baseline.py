"""The baseline: the active party's own modules, trained on the same rows with no partner."""

import dataclasses

import torch
from torch import Tensor, nn

from vfl.defenses.chain import DefenseChain
from vfl.networks import learner
from vfl.networks.linear import keeping_signs
from vfl.networks.modules.model import check_finite
from vfl.networks.protocols.visible import head_inputs
from vfl.networks.role import Batch, Role
from vfl.networks.stages import Built
from vfl.objectives.metrics import Metrics, reported
from vfl.plan.batches import adam_defaults, make_plan
from vfl.plan.level import Level
from vfl.runtime.loop import EpochTracker


class _Baseline(Role):
    """A role that sends nothing. Its whole model is `model.bottom`."""

    def step(self, batch: Batch) -> float:
        loss = batch.mean_loss(self.context.loss, self.model.embed(batch.x))
        check_finite(loss, "the loss")
        if loss.requires_grad:
            torch.autograd.backward(loss)
        self.model.step(batch.progress)
        return loss.item()

    def predict(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            return self.model.embed(x)


def _baseline_module(stage: Built) -> nn.Sequential:
    """The active party's fresh bottom and head, with zeros where its partners' embeddings would be."""
    stream, shapes = stage.stream("alone"), stage.context.shapes
    bottom, _ = stage.build_bottom(stream)
    head, _ = stage.build_head(shapes.bottoms, stream)
    if stage.terms.additive:
        return bottom
    missing = head_inputs(stage.terms, shapes.bottoms) - shapes.bottoms[stage.net.name].outputs
    return nn.Sequential(*bottom, nn.ConstantPad1d((0, missing), 0.0), *head)


def train_baseline(stage: Built) -> tuple[nn.Module, Metrics]:
    """The trained module, and its validation metrics."""
    terms, plan = dataclasses.replace(stage.terms, level=Level(), methods=()), stage.plan
    if stage.terms.level.on_shares:  # whose rates and batches are made for another optimiser
        unset = dataclasses.replace(terms, learning_rate=None, batch_size=None)
        plan = make_plan(unset, len(stage.data.x), 0, adam_defaults(stage.context.shapes))
    model = stage.model_of(_baseline_module(stage), None, plan, additive=False)
    role = _Baseline(
        dataclasses.replace(
            stage.context, model=model, terms=terms, loss=stage.loss, defense_chain=DefenseChain()
        )
    )
    learner.train(
        keeping_signs(role, stage.constrained.get(stage.net.name, 0)),
        stage.data,
        plan,
        EpochTracker(terms, min(plan.epochs, stage.session.last_epoch or plan.epochs)),
    )
    return model.bottom, reported(learner.validate(role, stage.data), terms.metrics)
