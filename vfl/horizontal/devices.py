"""How simulated clients behave: who is there, who is slow, who drops out, and who lies."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from vfl.plan.options import Option

Probability = Annotated[float, Field(ge=0, le=1)]

_CALLS = 100  # for each client that a round wants, the server calls this many at most


@dataclass(frozen=True)
class Byzantine(Option):
    """A fixed `share` of the clients, spread evenly, multiply their updates by `scale`."""

    share: Probability = 0.2
    scale: Annotated[float, Field(ge=-1e30, le=1e30)] = -10.0  # so that an update stays a float32

    def includes(self, client: int) -> bool:
        return math.floor(round((client + 1) * self.share, 9)) > math.floor(round(client * self.share, 9))


@dataclass(frozen=True)
class Devices(Option):
    """The behaviour of simulated clients. Every chance is drawn anew for each client and round.

    Args:
        availability: the chance that a client can be invited, or a function of (client, round) that gives it.
        dropout: the chance that an invited client leaves before its update arrives.
        stragglers: the chance that it takes only a uniformly random share of its steps.
        byzantine: the clients that lie.
    """

    availability: Probability | Callable[[int, int], float] = 1.0
    dropout: Probability = 0.0
    stragglers: Probability = 0.0
    byzantine: Byzantine | None = None

    def is_available(self, client: int, round_: int, random: np.random.Generator) -> bool:
        chance = self.availability(client, round_) if callable(self.availability) else self.availability
        return bool(random.random() < chance)

    def invite(self, population: int, size: int, round_: int, random: np.random.Generator) -> list[int]:
        """`size` available clients, or as many as answer. Memory does not depend on `population`."""
        called: set[int] = set()
        cohort: list[int] = []
        while len(cohort) < size and len(called) < min(population, _CALLS * size):
            if (client := int(random.integers(population))) not in called:
                called.add(client)
                cohort += [client] * self.is_available(client, round_, random)
        return cohort

    def effort(self, random: np.random.Generator) -> float:
        return float(random.random()) if random.random() < self.stragglers else 1.0
