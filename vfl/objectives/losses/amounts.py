"""The losses of a number that may take any value. They work on standardised labels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist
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
    floats,
)

if TYPE_CHECKING:
    from torch import Tensor


class SquaredError(Loss):
    """Half the squared error of standardised values, so that a row's gradient is its residual."""

    task: Task = "regression"
    link_name: Link = "identity"
    metric, largest_step = "rmse", np.inf

    def targets(self, y: Labels) -> Floats:
        return np.asarray(y[:, None], np.float64)

    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        return floats(outputs)

    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        return np.asarray((scores[:, 0] - y) ** 2 / 2)

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        return np.array([np.average(y, weights=weights)])

    def hessian(self, outputs: Floats) -> Floats:
        return np.ones_like(outputs)

    def each(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs[:, 0] - y) ** 2 / 2

    def soft_mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return ((outputs - targets) ** 2).mean() / 2


class _Robust(Loss):
    """A loss that grows only in proportion to a large error."""

    task: Task = "regression"
    link_name: Link = "identity"
    largest_mean = math.inf  # outliers are what it is for

    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        return floats(outputs)


@dataclass(frozen=True, kw_only=True)
class Huber(_Robust):
    """Half the squared error up to `delta`, and a straight line beyond."""

    metric = "mae"

    delta: float

    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        within = np.minimum(errors := abs(scores[:, 0] - y), self.delta)
        return np.asarray(within * (errors - within / 2))

    def derivatives(self, outputs: Floats, y: Labels, weights: Floats) -> tuple[Floats, Floats]:
        """The true curvature is zero in the tails. That of reweighted least squares never overshoots."""
        errors = outputs - y[:, None]
        curvature = weights[:, None] * self.delta / np.maximum(abs(errors), self.delta)
        return errors * curvature, curvature

    def each(self, outputs: Tensor, y: Tensor) -> Tensor:
        from torch.nn.functional import huber_loss

        return huber_loss(outputs[:, 0], _near(y).to(outputs.dtype), reduction="none", delta=self.delta)


@dataclass(frozen=True, kw_only=True)
class Pinball(_Robust):
    """The loss whose minimum lies at a `quantile` of the label."""

    metric = "pinball"

    quantile: float

    def class_counts(self, y: Labels) -> list[int]:
        return [below := round(self.quantile * len(y)), len(y) - below]

    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        errors = scores[:, 0] - y
        return np.asarray(errors * ((errors > 0) - self.quantile))

    def derivatives(self, outputs: Floats, y: Labels, weights: Floats) -> tuple[Floats, Floats]:
        """The expected loss curves by the errors' density at 0, taken as a normal curve's of their spread."""
        errors, normal = outputs - y[:, None], NormalDist()
        ceiling = np.quantile(abs(errors), 0.95) or np.inf  # a few outliers say nothing of that density
        spread = self.mean_of_scores(np.clip(errors, -ceiling, ceiling), np.zeros(len(y)), weights)
        density = normal.pdf(normal.inv_cdf(self.quantile)) ** 2 / max(spread, LEAST_HESSIAN)
        slopes = np.where(errors == 0, 0, (errors > 0) - self.quantile)
        return slopes * weights[:, None], density * weights[:, None]

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        return np.array([np.quantile(y, self.quantile, weights=weights, method="inverted_cdf")], np.float64)

    def each(self, outputs: Tensor, y: Tensor) -> Tensor:
        errors = outputs[:, 0] - _near(y)
        return errors * ((errors > 0).to(errors.dtype) - self.quantile)


def _near(y: Tensor) -> Tensor:
    """A label further out has the same gradient, and its loss would look like that of a diverged run."""
    return y.clamp(-1e5, 1e5)
