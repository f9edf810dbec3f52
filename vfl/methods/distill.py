"""Distillation (Hinton et al., arXiv 1503.02531) into a model that the active party runs alone.

Assumes:  parties follow the protocol.
Reveals:  what prediction does at the level, for the training rows and the unlabelled common rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from parties.errors import InputError
from parties.net import Roster
from vfl.methods.local.rows import as_targets, unlabelled_common
from vfl.methods.local.student import StudentConfig, teach
from vfl.networks.learner import PREDICTION_ROWS
from vfl.networks.method import Hooks
from vfl.networks.stages import Built, Prepared, Trained
from vfl.objectives.metrics import measure
from vfl.plan.disclosure import Fact, active_learns
from vfl.plan.terms import NetworkTerms


def joint_scores(stage: Built) -> tuple[Tensor, Tensor | None]:
    """The training rows, then the unlabelled common ones; and at the active party, the model's scores."""
    x = torch.cat([torch.tensor(stage.data.x), unlabelled_common(stage)])
    stage.role.model.eval()
    outputs = [
        found for chunk in x.split(PREDICTION_ROWS) if (found := stage.role.predict(chunk)) is not None
    ]
    return x, stage.loss.link(torch.cat(outputs).float()) if outputs else None


@dataclass(frozen=True)
class Distillation(Hooks):
    """The hooks of `Distill`."""

    student: StudentConfig
    weight: float

    def on_prepared(self, stage: Prepared) -> Prepared:
        if stage.net.is_active and 0 in stage.rows.preprocessor.shape:
            raise InputError(f'"{stage.net.name}" has no columns of its own to distill into. Remove distill.')
        return stage

    def on_trained(self, stage: Trained) -> Trained:
        x, targets = joint_scores(stage)
        data = stage.data
        if targets is None:
            return stage
        assert data.y is not None and data.target is not None and data.y_validation is not None
        targets[: len(data.y)].lerp_(as_targets(stage, data.y), 1 - self.weight)
        student = teach(stage, self.student, x, targets)
        with torch.no_grad():
            scores = stage.loss.scores(student(torch.tensor(data.x_validation)))
        return replace(stage, local_model=student).reporting(
            distilled=measure(data.target, data.y_validation, scores)
        )

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        return active_learns(
            roster,
            "For distillation, the predictions for all other common rows too, training rows included, with "
            "whatever else prediction shows. It keeps a model of its own columns that imitates them.",
        )
