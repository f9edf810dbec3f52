"""The loss of counts, and of amounts that are never negative."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from vfl.objectives.losses.base import (
    Floats,
    Labels,
    Loss,
    Scores,
    relative,
)

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Tweedie(Loss):
    """Half the deviance of a label whose variance grows by this `power` of its mean: 1 is Poisson, 2 gamma.

    A row's label is a pair: its value, and what the overall rate would give for its exposure. An output is
    the logarithm of the row's rate over the overall one.
    """

    task, link_name = "rate", "exp"
    metric, label_shape, largest_step, largest_mean = "deviance", (2,), 2.0, 1e4

    power: float = 1.0

    def class_counts(self, y: Labels) -> list[int]:
        above = int(np.count_nonzero(y[:, 0]))
        return [len(y) - above, above] if 2 * above < len(y) else []

    def scores(self, outputs: NDArray[Any] | Tensor) -> Scores:
        return relative(outputs)

    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        value, usual = np.asarray(y, np.float64).T
        return np.asarray(self._half_deviance(np, value, np.log(scores[:, 0] * usual)))

    def derivatives(self, outputs: Floats, y: Labels, weights: Floats) -> tuple[Floats, Floats]:
        value, mean = y[:, :1], self.scores(outputs) * y[:, 1:]
        factor = weights[:, None] * mean ** (1 - self.power)
        return factor * (mean - value), factor * ((2 - self.power) * mean + (self.power - 1) * value)

    def each(self, outputs: Tensor, y: Tensor) -> Tensor:
        import torch

        each: Tensor = self._half_deviance(torch, y[:, 0], outputs[:, 0] + y[:, 1].log())
        return each

    def _half_deviance(self, library: Any, value: Any, log_mean: Any) -> Any:
        if self.power in (1, 2):
            excess = library.log(value + (value == 0)) - log_mean
            if self.power == 2:
                return library.expm1(excess) - excess
            return value * (excess - 1) + library.exp(log_mean)
        low, high = 1 - self.power, 2 - self.power
        return (
            value**high / (low * high)
            - value * library.exp(low * log_mean) / low
            + library.exp(high * log_mean) / high
        )
