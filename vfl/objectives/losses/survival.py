"""The loss of a time to an event, which for some rows has not come yet."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from vfl.objectives.losses.base import (
    LEAST_HESSIAN,
    Floats,
    Labels,
    Link,
    Loss,
    Scores,
    Task,
    relative,
)

if TYPE_CHECKING:
    from torch import Tensor


_ANCHOR = 0.1


class Cox(Loss):
    """Minus Cox's partial log-likelihood, with Breslow's rule for ties.

    A row's label is a pair: its time, and 1 if the event came then. An output is the logarithm of a relative
    hazard. Each event is compared with the rows still at risk, among those that are given together.
    """

    task: Task = "survival"
    link_name: Link = "exp"
    metric, label_shape, largest_step = "concordance", (2,), 2.0

    def class_counts(self, y: Labels) -> list[int]:
        events = int(np.count_nonzero(y[:, 1]))
        return [len(y) - events, events] if 2 * events < len(y) else []

    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        return relative(outputs)

    def of_scores(self, scores: Scores, y: Labels, weights: Floats | None = None) -> Floats:
        weights = np.ones(len(y)) if weights is None else weights / weights.mean()
        ranks, at_risk = _at_risk(weights * scores[:, 0], y)
        return np.asarray(y[:, 1] * np.log(at_risk[ranks] / scores[:, 0]))

    def mean_of_scores(self, scores: Scores, y: Labels, weights: Floats | None = None) -> float:
        return float(np.average(self.of_scores(scores, y, weights), weights=weights))

    def derivatives(self, outputs: Floats, y: Labels, weights: Floats) -> tuple[Floats, Floats]:
        """A row's curvature is taken as its expected events, which lies just above the hessian's diagonal."""
        expected = self.expected_events(self.scores(outputs)[:, 0], y, weights)
        return (weights * (expected - y[:, 1]))[:, None], (weights * expected.clip(LEAST_HESSIAN))[:, None]

    def expected_events(self, hazards: Floats, y: Labels, weights: Floats) -> Floats:
        """For each row up to its time, under Breslow's baseline hazard."""
        ranks, at_risk = _at_risk(weights * hazards, y)
        return np.asarray(hazards * np.cumsum(np.bincount(ranks, weights * y[:, 1]) / at_risk)[ranks])

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        return np.zeros(1)

    def each(self, outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        import torch

        logs = outputs[:, 0] if weights is None else outputs[:, 0] + weights.clamp(min=1e-30).log()
        earlier, order = torch.sort(-y[:, 0])
        last_tied = torch.searchsorted(earlier, -y[:, 0], right=True) - 1
        return y[:, 1] * (logs[order].logcumsumexp(dim=0)[last_tied] - outputs[:, 0])

    def mean(self, outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """The likelihood ignores a shift of all outputs. A small penalty keeps their mean from drifting."""
        each = self.each(outputs, y, weights)
        return (each if weights is None else each * weights).mean() + _ANCHOR / 2 * outputs.mean() ** 2


def _at_risk(hazards: Floats, y: Labels) -> tuple[NDArray[np.intp], Floats]:
    """Each row's place among the different times; and for each time, the hazard of all who reach it."""
    ranks = np.unique(y[:, 0], return_inverse=True)[1]
    return ranks, np.maximum(np.cumsum(np.bincount(ranks, hazards)[::-1])[::-1], 1e-200)
