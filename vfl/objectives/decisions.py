"""From a model's probabilities to what its user acts on: calibrated ones, a class, and points."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from parties.errors import InputError
from vfl.objectives.losses import Floats, Labels, Scores

_TINY = 1e-300


def log_odds(scores: Scores) -> Floats:
    """Of the second of two classes."""
    return np.diff(np.log(np.maximum(scores, _TINY)), axis=1)[:, 0]


@dataclass(frozen=True)
class Calibration:
    """Platt's scaling: every logit times one positive `slope`, plus an intercept for its class.

    It keeps the order of the rows for two classes, and a sum of contributions stays a sum.
    """

    slope: float
    intercepts: tuple[float, ...]

    @classmethod
    def fit(cls, scores: Scores, y: Labels, weights: Floats | None = None) -> Self:
        from scipy.optimize import minimize
        from scipy.special import log_softmax

        classes, logs = scores.shape[1], np.log(np.maximum(scores, 1e-30))
        if classes < 2:
            raise InputError("Calibration is for probabilities, and this label is a number. Leave it out.")
        if len(np.unique(y)) < 2:
            raise InputError("Calibration needs labelled rows of two classes or more. Bring such rows.")
        # Platt's targets fall just short of 1, so that cleanly parted classes give a finite slope.
        doubt = (1 / (np.bincount(y)[y] + 2))[:, None]
        targets = np.where(y[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))
        shares = (np.ones(len(y)) / len(y) if weights is None else weights / weights.sum())[:, None]

        def loss(values: Floats) -> tuple[float, Floats]:
            fitted = log_softmax(values[0] * logs + values[1:], axis=1)
            errors = (np.exp(fitted) - targets) * shares
            return -float(np.sum(targets * fitted * shares)), np.r_[np.sum(errors * logs), errors.sum(axis=0)]

        bounds = [(1e-3, None), *[(None, None)] * classes]
        start, options = np.r_[1.0, np.zeros(classes)], {"ftol": 1e-14, "gtol": 1e-9}
        slope, *intercepts = minimize(loss, start, jac=True, bounds=bounds, options=options).x.tolist()
        return cls(slope, tuple(intercepts))

    def __call__(self, scores: Scores) -> Scores:
        logits = self.slope * np.log(np.maximum(scores, _TINY)) + self.intercepts
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    def after(self, earlier: "Calibration | None") -> "Calibration":
        """The one calibration that does `earlier`, and then this."""
        if earlier is None:
            return self
        intercepts = self.slope * np.array(earlier.intercepts) + self.intercepts
        return Calibration(self.slope * earlier.slope, tuple(intercepts.tolist()))


@dataclass(frozen=True)
class Points:
    """A scorecard's scale: `base_score` at odds of `base_odds` to 1 against the positive class."""

    base_score: float
    base_odds: float
    points_to_double: float  # those odds

    @property
    def per_logit(self) -> float:
        return -self.points_to_double / math.log(2)

    def __call__(self, logits: Floats) -> Floats:
        return self.base_score + self.per_logit * (logits + math.log(self.base_odds))


def choose_classes(scores: Scores, threshold: float | None = None) -> Labels:
    """The likeliest class; or the second of two wherever its probability reaches `threshold`."""
    return scores.argmax(axis=1) if threshold is None else (scores[:, 1] >= threshold).astype(np.int64)


def check_threshold(threshold: object, classes: int) -> None:
    if threshold is None:
        return
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise InputError(f"threshold is {threshold!r}. Give a probability, from 0 to 1.")
    if classes != 2:
        raise InputError("threshold is the cut-off between two classes, which this label lacks. Remove it.")
