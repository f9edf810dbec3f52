"""Stochastic gradient descent on shares, step for step as `torch.optim.SGD` with momentum."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.comparison import below
from vfl.mpc.fixed import Shared
from vfl.mpc.functions import sign

RATE_BITS = 30  # fractional bits of public factors, which leaves a velocity and a step 12 whole bits


@dataclass(frozen=True)
class Sgd:
    momentum: float
    weight_decay: NDArray[np.float64]  # for each weight
    l1: NDArray[np.float64]

    def step(
        self, mpc: Arithmetic, weights: Shared, velocity: Shared, total: Shared, rows: int, rate: float
    ) -> tuple[Shared, Shared]:
        """The next weights and velocity, from the gradient's total over `rows`."""
        gradient = total.times(1 / rows, RATE_BITS) + weights.times(self.weight_decay, RATE_BITS)
        if self.l1.any():
            gradient += sign(mpc, weights).times(self.l1, RATE_BITS)
        velocity = mpc.rescale(velocity.times(self.momentum, RATE_BITS) + gradient)
        return weights - mpc.rescale(velocity.times(rate, RATE_BITS)), velocity


def clamp(mpc: Arithmetic, weights: Shared, chosen: NDArray[np.bool_]) -> Shared:
    """The weights, with zero for each chosen one that is negative."""
    if not chosen.any():
        return weights
    part, words = weights[:, chosen], weights.words.copy()
    words[:, chosen] -= mpc.select(below(mpc, mpc.split(part.bounded()), [0.0]), part)[0].words
    return weights.like(words)


def half_cosine(progress: float) -> float:
    """(1 + cos(π·progress)) / 2, by arithmetic alone.

    Maths libraries differ in their last bit, and shares that are scaled by two different rates are lost.
    """
    square, cosine = (math.pi * progress) * (math.pi * progress), 1.0
    for k in range(30, 0, -2):
        cosine = 1 - cosine * square / (k * (k - 1))
    return (1 + cosine) / 2
