"""All that any model or level needs to know of a loss."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from parties.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

Task = Literal["binary", "multiclass", "regression", "multilabel", "rate", "survival"]
Link = Literal["identity", "sigmoid", "softmax", "exp"]
Floats = NDArray[np.float64]
Labels = NDArray[Any]  # as `Target.encode` gives them
Scores = Floats  # a probability for each class or label, or one column of values that are not yet decoded

LEAST_HESSIAN = 1e-6
_NEWTON_STEPS, _LARGEST_LOG = 50, 80.0


@dataclass(frozen=True)
class Loss(ABC):
    """A loss over a model's outputs. Trees use its NumPy methods, and networks those that take tensors."""

    gradient_bits: ClassVar[int] = 12  # P2 clips the gradient of a row's loss to ±2 to this power

    outputs: int = 1
    class_weights: Floats | None = None  # one a class; only a label holder has them

    @property
    @abstractmethod
    def task(self) -> Task:
        """What partners are told and folders store. It settles the link, and so the scores."""

    @property
    @abstractmethod
    def link_name(self) -> Link: ...

    @property
    @abstractmethod
    def metric(self) -> str:
        """The one that models are compared by."""

    @property
    def classes(self) -> int:
        """The number of classes, or 0 unless each label is one of them."""
        return 0

    @property
    def label_shape(self) -> tuple[int, ...]:
        """Of one row's label."""
        return ()

    @property
    def largest_step(self) -> float:
        """Of a leaf: Newton's has no bound where rows are all but certain."""
        return 10.0

    @property
    def largest_mean(self) -> float:
        """An epoch's mean loss above which a run has diverged, before class weights."""
        return 100.0  # an untrained model's is near 1, or the log of the classes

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

    def class_counts(self, y: Labels) -> list[int]:
        """The sizes of the groups of rows that the gradient tells apart, if there are any."""
        return [int(count) for count in np.bincount(y)] if self.classes else []

    @abstractmethod
    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        """What users are given for these outputs, once the target has decoded it."""

    @abstractmethod
    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        """Each row's loss, without class weights."""

    def mean_of_scores(self, scores: Scores, y: Labels, weights: Floats | None = None) -> float:
        return float(np.average(self.of_scores(scores, y), weights=weights))

    def derivatives(self, outputs: Floats, y: Labels, weights: Floats) -> tuple[Floats, Floats]:
        """The weighted sum's gradient, and a positive curvature for a Newton step: both (rows, outputs)."""
        return self.gradient(outputs, y) * weights[:, None], self.hessian(outputs) * weights[:, None]

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        """The best constant outputs for rows of these weights. Each class counts `prior` rows more."""
        start = np.zeros(self.outputs)
        for _ in range(_NEWTON_STEPS):
            g, h = (each.sum(axis=0) for each in self.derivatives(np.tile(start, (len(y), 1)), y, weights))
            start -= (step := np.clip(g / h, -1, 1))
            if abs(step).max() < 1e-10:
                break
        return start

    def link(self, outputs: Tensor) -> Tensor:
        """Outputs as probabilities, standardised values or relative rates."""
        if self.link_name == "exp":
            return outputs.clamp(max=_LARGEST_LOG).exp()
        if self.link_name == "identity":
            return outputs
        return outputs.sigmoid() if self.link_name == "sigmoid" else outputs.softmax(dim=-1)

    @abstractmethod
    def each(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's loss, without class weights."""

    def mean(self, outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """The mean loss of a batch, with class weights, and with `weights` for its rows."""
        each = self.each(outputs, y) if weights is None else self.each(outputs, y) * weights
        return (each if self.class_weights is None else each * each.new_tensor(self.class_weights)[y]).mean()

    # Shares and soft targets need the members below. Only a loss with its canonical link has
    # them, so that a row's gradient is link(outputs) - targets.

    def gradient(self, outputs: Floats, y: Labels) -> Floats:
        """Each row's, without class weights: (rows, outputs)."""
        return self.scores(outputs)[:, -self.outputs :] - self.targets(y)

    def targets(self, y: Labels) -> Floats:
        """Labels in the form of the link's results: (rows, outputs)."""
        raise self._not_canonical()

    def hessian(self, outputs: Floats) -> Floats:
        """The diagonal of each row's, without class weights: (rows, outputs)."""
        raise self._not_canonical()

    def soft_mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """`mean` for soft targets, such as another model's probabilities."""
        raise self._not_canonical()

    def _not_canonical(self) -> InputError:
        return InputError("A method of this run needs soft targets, which this loss has not. Remove one.")


@dataclass(frozen=True, kw_only=True)
class Variant(Loss):
    """Another loss for the labels, scores and metrics of the `usual` one."""

    usual: Loss

    @property
    def task(self) -> Task:
        return self.usual.task

    @property
    def link_name(self) -> Link:
        return self.usual.link_name

    @property
    def metric(self) -> str:
        return self.usual.metric

    @property
    def classes(self) -> int:
        return self.usual.classes

    @property
    def label_shape(self) -> tuple[int, ...]:
        return self.usual.label_shape

    def class_counts(self, y: Labels) -> list[int]:
        return self.usual.class_counts(y)

    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        return self.usual.scores(outputs)


def floats(outputs: NDArray[Any] | Tensor) -> Floats:
    return (outputs if isinstance(outputs, np.ndarray) else outputs.detach().numpy()).astype(np.float64)


def relative(outputs: NDArray[Any] | Tensor) -> Floats:
    """The inverse of the log link, kept finite and above zero."""
    return np.exp(np.clip(floats(outputs), -_LARGEST_LOG, _LARGEST_LOG))
