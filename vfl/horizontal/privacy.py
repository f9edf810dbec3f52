"""Client-level differential privacy, with a fixed denominator (McMahan et al., 2018).

Assumes:  the server is trusted to add the noise.
Reveals:  the sum of the clipped updates to the server; to anyone else only models built from noised sums.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from parties.crypto.randomness import Stream
from vfl.horizontal.optimizers import Vector
from vfl.plan.options import Option, Positive


@dataclass(frozen=True)
class ClientPrivacy(Option):
    """Differential privacy: updates are clipped to `clip`, and their sum gets noise of `noise` · `clip`."""

    clip: Positive
    noise: Positive
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5

    def clipped(self, update: Vector) -> Vector:
        # The margin covers the rounding of the product to float32.
        norm = float(np.linalg.norm(update.astype(np.float64))) * (1 + 2.0**-22)
        return update if norm <= self.clip else update * np.float32(self.clip / norm)

    def noised(self, total: NDArray[np.floating]) -> NDArray[np.float64]:
        return total + self.noise * self.clip * Stream().normal(total.shape)

    def epsilon(self, rounds: int, rate: float = 1.0) -> float:
        """For all that one client sent. A `rate` below 1 is for clients drawn by `secret_sample`."""
        from vfl.defenses.accounting import gaussian_epsilon

        return gaussian_epsilon(self.noise, rounds, self.delta, rate)


def secret_sample(population: int, rate: float) -> Iterator[int]:
    """Each client independently with probability `rate`, as the accountant assumes, by drawing the gaps."""
    if rate >= 1:
        yield from range(population)
        return
    stream, client = Stream(), -1
    while (client := client + 1 + int(math.log(stream.uniform(1)[0]) / math.log1p(-rate))) < population:
        yield client
