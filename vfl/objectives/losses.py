"""Each loss, with all that any model or level needs to know of it."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Task = Literal["binary", "multiclass", "regression"]
Link = Literal["identity", "sigmoid", "softmax"]
Floats = NDArray[np.float64]
Labels = NDArray[Any]  # class indices (int64), or standardised values (float32)
Scores = Floats  # a probability for each class, or one column of standardised values

_LEAST_HESSIAN = 1e-6


@dataclass(frozen=True)
class Loss(ABC):
    """A loss over a model's outputs. Trees use its NumPy methods, and networks those that take tensors.

    Each link is the canonical one, so a row's gradient is link(outputs) - targets, on shares too.
    """

    task: ClassVar[Task]  # the name under which it is agreed and stored
    metric: ClassVar[str]  # the one that models are compared by
    link_name: ClassVar[Link]
    gradient_bits: ClassVar[int] = 12  # P2 clips the gradient of a row's loss to ±2 to this power
    largest_step: ClassVar[float] = 10.0  # of a leaf: Newton's has no bound where rows are all but certain

    outputs: int = 1
    class_weights: Floats | None = None  # one a class; only a label holder has them

    @property
    @abstractmethod
    def classes(self) -> int:
        """The number of classes, or 0 where labels are numbers."""

    @property
    def largest_weight(self) -> float:
        return 1.0 if self.class_weights is None else max(1.0, float(self.class_weights.max()))

    def weighted(self, class_weights: Floats | None) -> Self:
        """This loss, with its class weights multiplied by those given."""
        if class_weights is None:
            return self
        own = 1.0 if self.class_weights is None else self.class_weights
        return dataclasses.replace(self, class_weights=own * class_weights)

    def row_weights(self, y: Labels) -> Floats:
        return np.ones(len(y)) if self.class_weights is None else self.class_weights[y]

    @abstractmethod
    def targets(self, y: Labels) -> Floats:
        """Labels in the form of the link's results: (rows, outputs)."""

    @abstractmethod
    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        """What users are given for these outputs."""

    @abstractmethod
    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        """Each row's loss, without class weights."""

    @abstractmethod
    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        """The best constant outputs for rows of these weights. Each class counts `prior` rows more."""

    def gradient(self, outputs: Floats, y: Labels) -> Floats:
        """Each row's, without class weights: (rows, outputs)."""
        return self.scores(outputs)[:, -self.outputs :] - self.targets(y)

    @abstractmethod
    def hessian(self, outputs: Floats) -> Floats:
        """The diagonal of each row's, without class weights: (rows, outputs)."""

    @abstractmethod
    def link(self, outputs: Tensor) -> Tensor:
        """Outputs as probabilities or standardised values, in the form of `targets`."""

    @abstractmethod
    def mean(self, outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """The mean loss of a batch, with class weights, and with `weights` for its rows."""

    @abstractmethod
    def soft_mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The same for soft targets, such as another model's probabilities."""


class SquaredError(Loss):
    """Half the squared error of standardised values, so that a row's gradient is its residual."""

    task, metric, link_name, largest_step = "regression", "rmse", "identity", np.inf
    classes = 0

    def targets(self, y: Labels) -> Floats:
        return np.asarray(y[:, None], np.float64)

    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        return _floats(outputs)

    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        return np.asarray((scores[:, 0] - y) ** 2 / 2)

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        return np.array([np.average(y, weights=weights)])

    def hessian(self, outputs: Floats) -> Floats:
        return np.ones_like(outputs)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs

    def mean(self, outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        each = (outputs[:, 0] - y) ** 2
        return (each if weights is None else each * weights).mean() / 2

    def soft_mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return ((outputs - targets) ** 2).mean() / 2


class CrossEntropy(Loss):
    """The cross-entropy of a softmax, with a logit for each class."""

    task: ClassVar[Task] = "multiclass"
    metric = "accuracy"
    link_name: ClassVar[Link] = "softmax"

    @property
    def classes(self) -> int:
        return self.outputs

    def targets(self, y: Labels) -> Floats:
        return np.asarray(y[:, None] == np.arange(self.classes)[-self.outputs :], np.float64)

    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        logits = _floats(outputs)  # for a served row, NumPy is quicker than torch
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        return np.asarray(-np.log(np.maximum(scores[np.arange(len(y)), y], 1e-30)))

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        added = prior * self.row_weights(np.arange(self.classes))
        logs = np.log(np.maximum(np.bincount(y, weights, self.classes) + added, _LEAST_HESSIAN))
        return np.asarray(logs - logs.mean())

    def hessian(self, outputs: Floats) -> Floats:
        p = self.scores(outputs)[:, -self.outputs :]
        return np.maximum(p * (1 - p), _LEAST_HESSIAN)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=-1)

    def mean(self, outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        each = self._each(outputs, y) if weights is None else self._each(outputs, y) * weights
        return (each if self.class_weights is None else each * each.new_tensor(self.class_weights)[y]).mean()

    def soft_mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        weights = None if self.class_weights is None else outputs.new_tensor(self.class_weights)
        return cross_entropy(outputs, targets, weight=weights)

    def _each(self, outputs: Tensor, y: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, y, reduction="none")


class BinaryCrossEntropy(CrossEntropy):
    """The cross-entropy of two classes, with one logit for the second."""

    task, metric, link_name = "binary", "auc", "sigmoid"
    classes = 2

    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        return np.asarray(np.exp(-np.logaddexp(0, _floats(outputs) * (1, -1))))

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        return np.diff(super().start(y, weights, prior))

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def soft_mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        import torch

        logits = torch.cat([torch.zeros_like(outputs), outputs], dim=1)
        return super().soft_mean(logits, torch.cat([1 - targets, targets], dim=1))

    def _each(self, outputs: Tensor, y: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs[:, 0], y.to(outputs.dtype), reduction="none")


def _floats(outputs: NDArray[Any] | Tensor) -> Floats:
    return (outputs if isinstance(outputs, np.ndarray) else outputs.detach().numpy()).astype(np.float64)


_LOSSES: dict[str, type[Loss]] = {
    "regression": SquaredError,
    "binary": BinaryCrossEntropy,
    "multiclass": CrossEntropy,
}


def loss_for(task: str, outputs: int) -> Loss:
    return _LOSSES[task](outputs)
