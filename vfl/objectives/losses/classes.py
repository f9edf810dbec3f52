"""The losses of classes, and of several labels that each are yes or no."""

from __future__ import annotations

from dataclasses import dataclass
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
    Variant,
    floats,
)

if TYPE_CHECKING:
    from torch import Tensor


class CrossEntropy(Loss):
    """The cross-entropy of a softmax, with a logit for each class."""

    task: Task = "multiclass"
    metric = "accuracy"
    link_name: Link = "softmax"

    @property
    def classes(self) -> int:
        return self.outputs

    def targets(self, y: Labels) -> Floats:
        return np.asarray(y[:, None] == np.arange(self.classes)[-self.outputs :], np.float64)

    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        logits = floats(outputs)  # for a served row, NumPy is quicker than torch
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        return np.asarray(-np.log(np.maximum(scores[np.arange(len(y)), y], 1e-30)))

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        added = prior * self.row_weights(np.arange(self.classes))
        logs = np.log(np.maximum(np.bincount(y, weights, self.classes) + added, LEAST_HESSIAN))
        return np.asarray(logs - logs.mean())

    def hessian(self, outputs: Floats) -> Floats:
        p = self.scores(outputs)[:, -self.outputs :]
        return np.maximum(p * (1 - p), LEAST_HESSIAN)

    def soft_mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        weights = None if self.class_weights is None else outputs.new_tensor(self.class_weights)
        return cross_entropy(outputs, targets, weight=weights)

    def each(self, outputs: Tensor, y: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, y, reduction="none")


class BinaryCrossEntropy(CrossEntropy):
    """The cross-entropy of two classes, with one logit for the second."""

    task, metric, link_name = "binary", "auc", "sigmoid"
    classes = 2

    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        return np.asarray(np.exp(-np.logaddexp(0, floats(outputs) * (1, -1))))

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        return np.diff(super().start(y, weights, prior))

    def soft_mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        import torch

        logits = torch.cat([torch.zeros_like(outputs), outputs], dim=1)
        return super().soft_mean(logits, torch.cat([1 - targets, targets], dim=1))

    def each(self, outputs: Tensor, y: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs[:, 0], y.to(outputs.dtype), reduction="none")


class MultiLabel(Loss):
    """The mean of the labels' cross-entropies, with one logit for each."""

    task: Task = "multilabel"
    link_name: Link = "sigmoid"
    metric = "auc"

    @property
    def label_shape(self) -> tuple[int, ...]:
        return (self.outputs,)

    def class_counts(self, y: Labels) -> list[int]:
        rarest = int(np.minimum(ones := y.sum(axis=0), len(y) - ones).min())
        return [len(y) - rarest, rarest]

    def targets(self, y: Labels) -> Floats:
        return np.asarray(y, np.float64)

    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        return np.asarray(np.exp(-np.logaddexp(0, -floats(outputs))))

    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        return np.asarray(-np.log(np.maximum(np.where(y, scores, 1 - scores), 1e-30)).mean(axis=1))

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        ones, zeros = (np.maximum(weights @ each + prior, LEAST_HESSIAN) for each in (y, 1 - y))
        return np.asarray(np.log(ones / zeros))

    def hessian(self, outputs: Floats) -> Floats:
        return np.maximum((p := self.scores(outputs)) * (1 - p), LEAST_HESSIAN)

    def each(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.each_label(outputs, y).mean(dim=1)

    def each_label(self, outputs: Tensor, y: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs, y.to(outputs.dtype), reduction="none")

    def soft_mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.each(outputs, targets).mean()


@dataclass(frozen=True, kw_only=True)
class Focal(Variant):
    """The cross-entropy times (1 - p)^`gamma`, where p is the true class's probability (Lin et al., 2017)."""

    gamma: float
    alpha: float | None = None  # the weight of a yes, while a no has the rest of 1

    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        p = self._true(scores, y)
        return np.asarray((-self._balance(y) * (1 - p) ** self.gamma * np.log(p)).mean(axis=1))

    def derivatives(self, outputs: Floats, y: Labels, weights: Floats) -> tuple[Floats, Floats]:
        """The true curvature can be negative. This one equals it for rows that are clearly right or wrong."""
        p = self._true(self.scores(outputs), y)
        rest = np.maximum(1 - p, 1e-15)
        factor = self._balance(y) * rest**self.gamma * (1 - self.gamma * p * np.log(p) / rest)
        g, h = self.usual.derivatives(outputs, y, weights)
        return g * factor, np.maximum(h * factor * (1 + self.gamma * p), LEAST_HESSIAN * weights[:, None])

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        # Newton's steps for a softmax would overshoot, as each class moves by itself.
        return (
            super().start(y, weights) if self.link_name == "sigmoid" else self.usual.start(y, weights, prior)
        )

    def each(self, outputs: Tensor, y: Tensor) -> Tensor:
        usual = self.usual
        plain = usual.each_label(outputs, y) if isinstance(usual, MultiLabel) else usual.each(outputs, y)
        # The floor keeps the slope finite where a row is certain and gamma is under 1.
        each = (-(-plain).expm1()).clamp(min=1e-12) ** self.gamma * plain
        if self.alpha is not None:
            each = each * (self.alpha * y + (1 - self.alpha) * (1 - y))
        return each.reshape(len(y), -1).mean(dim=1)

    def _true(self, scores: Scores, y: Labels) -> Floats:
        p = np.take_along_axis(scores, y[:, None], 1) if self.classes else np.where(y, scores, 1 - scores)
        return np.maximum(p, 1e-30)

    def _balance(self, y: Labels) -> Floats | float:
        return 1.0 if self.alpha is None else np.where(y, self.alpha, 1 - self.alpha).reshape(len(y), -1)
