"""Rules that combine updates of which some may be hostile.

They give every client the same weight, since a hostile one could claim any number of rows.
"""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from vfl.horizontal.optimizers import Vector
from vfl.plan.options import Count, Option
from vfl.plan.registry import Registry

Minority = Annotated[float, Field(gt=0, lt=0.5)]

_PIECE = 1 << 14  # coordinates at a time


@dataclass(frozen=True)
class Rule(Option):
    """How the server combines a round's updates."""

    fewest: ClassVar[int] = 3  # the updates that a round needs, if one of them may be hostile

    def combine(self, updates: Vector) -> Vector:
        """One update from a matrix of them, one a row."""
        raise NotImplementedError


@dataclass(frozen=True)
class Mean(Rule):
    """The mean by rows. The server keeps a running sum for it, so it needs no `combine`."""

    kind = "mean"
    fewest = 1


@dataclass(frozen=True)
class Median(Rule):
    """Each coordinate's median (Yin et al., 2018)."""

    kind = "median"

    def combine(self, updates: Vector) -> Vector:
        return _middle(updates, (len(updates) - 1) // 2)


@dataclass(frozen=True)
class TrimmedMean(Rule):
    """Each coordinate's mean, without the share `trim` of its values at either end (Yin et al., 2018)."""

    kind = "trimmed_mean"
    trim: Minority = 0.3

    def combine(self, updates: Vector) -> Vector:
        return _middle(updates, min(_share(self.trim, len(updates)), (len(updates) - 1) // 2))


@dataclass(frozen=True)
class Krum(Rule):
    """The update closest to its neighbours, or the mean of the best `keep` (Blanchard et al., 2017).

    `hostile` is the share of a round's clients to withstand. Of n, it can withstand (n - 3) / 2 at most.
    """

    kind = "krum"
    fewest = 5
    hostile: Minority = 0.3
    keep: Count = 1

    def combine(self, updates: Vector) -> Vector:
        n = len(updates)
        f = min(_share(self.hostile, n), (n - 3) // 2)
        products = np.zeros((n, n))
        for start in range(0, updates.shape[1], _PIECE):  # in float64, where no square of a float32 overflows
            piece = updates[:, start : start + _PIECE].astype(np.float64)
            products += piece @ piece.T
        distances = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
        np.fill_diagonal(distances, np.inf)
        scores = np.sort(distances, axis=1)[:, : n - f - 2].sum(axis=1)
        best = np.argsort(scores, kind="stable")[: min(self.keep, n - f)]
        return np.asarray(updates[best].mean(axis=0, dtype=np.float64), np.float32)


def _share(share: float, count: int) -> int:
    """Rounded up, so that a rule never withstands less than it was asked to."""
    return math.ceil(round(share * count, 9))


def _middle(updates: Vector, cut: int) -> Vector:
    out = np.empty(updates.shape[1], np.float32)
    for start in range(0, len(out), _PIECE):
        ranked = np.sort(updates[:, start : start + _PIECE].T, axis=1)
        out[start : start + _PIECE] = ranked[:, cut : len(updates) - cut].mean(axis=1, dtype=np.float64)
    return out


RULES: Registry[Rule] = Registry(
    Rule, "rule of aggregation", "vfl.aggregations", Mean, Median, TrimmedMean, Krum
)
