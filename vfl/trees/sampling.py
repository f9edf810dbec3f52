"""The rows and columns that choose one tree's splits, and those rows' derivatives as integers."""

from dataclasses import dataclass

import numpy as np

from parties.crypto.randomness import Stream
from vfl.objectives.losses import Floats
from vfl.trees.bins import Ints
from vfl.trees.terms import BoostTerms

PRECISION = 14  # a derivative is an integer of at most 2^14 in size


@dataclass(frozen=True)
class Sample:
    """A tree's rows, with derivatives as integers: their sums are exact, so all levels grow the same trees.

    The units follow the largest value, so nothing is clipped. They stay with the active party.
    """

    rows: Ints  # ascending
    values: Ints  # (rows, 2 · outputs): the gradients, then the hessians
    units: Floats  # what 1 stands for in each column of `values`

    @property
    def noise(self) -> float:
        """Σg² / Σh, which is twice a random split's gain. Over several outputs it adds in squares."""
        g, h = np.split(self.values * self.units, 2, axis=1)
        return float(np.linalg.norm(np.square(g).sum(axis=0) / h.sum(axis=0)))


def draw_sample(terms: BoostTerms, g: Floats, h: Floats, stream: Stream) -> Sample:
    size, order = terms.sample_size(len(g)), stream.permutation(len(g))
    weights = np.ones(len(g))
    if terms.goss:
        top = min(round(terms.goss.top * len(g)), size - 1)
        largest = np.zeros(len(g), bool)
        largest[order[np.argsort(-np.abs(g[order]).sum(axis=1), kind="stable")[:top]]] = True
        order = np.concatenate([order[largest[order]], order[~largest[order]]])
        weights[~largest] = (len(g) - top) / (size - top)
    rows = np.sort(order[:size])
    g, h = g[rows] * weights[rows, None], h[rows] * weights[rows, None]
    g_unit, h_unit = (max(float(np.abs(part).max()), 1e-100) / (1 << PRECISION) for part in (g, h))
    values = np.hstack([np.rint(g / g_unit), np.maximum(np.rint(h / h_unit), 1)]).astype(np.int64)
    return Sample(rows, values, np.repeat([g_unit, h_unit], g.shape[1]))


def draw_columns(terms: BoostTerms, count: int, stream: Stream) -> Ints:
    """Some of all parties' columns, numbered in the roster's order."""
    return np.sort(stream.permutation(count)[: max(1, round(terms.column_fraction * count))])
