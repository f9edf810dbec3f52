"""The best split of a node, and the value of a leaf, as in XGBoost (Chen and Guestrin, KDD 2016).

With several classes one tree serves all: gains add up over the classes, and a leaf has a value for each.
"""

from dataclasses import dataclass

import numpy as np

from vfl.objectives.losses import Floats
from vfl.trees.bins import WIDTH, Columns, Flags, Ints
from vfl.trees.terms import BoostTerms

_NO_GAIN = 1e-10  # of a node's own score: less is rounding


@dataclass(frozen=True)
class Split:
    column: int
    left: Flags  # which of the column's bins go left; WIDTH long
    gain: float
    left_total: Ints  # the count and the sums of the sampled rows that go left


def newton_step(terms: BoostTerms, g: Floats, h: Floats) -> Floats:
    """The value that minimises the regularised loss of rows whose derivatives add up to g and h."""
    shrunk = np.sign(g) * np.maximum(np.abs(g) - terms.l1, 0) if terms.l1 else g
    return -shrunk / np.maximum(h + terms.l2, 1e-100)


@dataclass(frozen=True)
class Splitter:
    terms: BoostTerms
    columns: Columns
    units: Floats
    noise: float  # see Sample.noise

    def best(self, histogram: Ints) -> Split | None:
        """Of equal gains the first wins, so the result does not depend on who holds which column."""
        columns, least = self.columns, self.terms.min_node_size
        if not len(columns):
            return None
        whole, order = histogram[: columns.sizes[0]].sum(axis=0), self._order(histogram)
        ordered = histogram[order]
        cells = np.flatnonzero(ordered[:, 0])
        owners = columns.of_cell[cells]
        left = np.cumsum(ordered[cells], axis=0) - owners[:, None] * whole
        # Missing numbers come last, and so go right. Where there are any, try them on the left too.
        missing = histogram[columns.starts + columns.sizes - 1] * ~columns.categorical[:, None]
        again = np.flatnonzero(missing[owners, 0])
        left = np.concatenate([left, left[again] + missing[owners[again]]])
        fits = (left[:, 0] >= least) & (whole[0] - left[:, 0] >= least)
        if columns.directions.any():
            low, high = (
                newton_step(self.terms, *self._derivatives(side))[:, 0] for side in (left, whole - left)
            )
            fits &= columns.directions[np.concatenate([owners, owners[again]])] * (high - low) >= 0
        allowed = np.flatnonzero(fits)
        if not len(allowed):
            return None
        left, before = left[allowed], float(self._scores(whole[None]).sum())
        after = (self._scores(left) + self._scores(whole - left)).sum(axis=1)
        best = int(after.argmax())
        if (gain := float(after[best]) - before) <= max(self.terms.min_gain * self.noise, _NO_GAIN * before):
            return None
        cell = int(np.concatenate([cells, cells[again]])[allowed[best]])
        column = int(columns.of_cell[cell])
        start, size = columns.starts[column], columns.sizes[column]
        own, bins = histogram[start : start + size], np.zeros(WIDTH, bool)
        bins[order[start : cell + 1] - start] = True
        if columns.categorical[column]:
            _settle_categories(bins[:size], own[:, 0])
        else:
            bins[size - 1] = allowed[best] >= len(cells)
            _settle_numbers(bins[:size], own[:, 0])
        return Split(column, bins, gain, own[bins[:size]].sum(axis=0))

    def _derivatives(self, sums: Ints) -> tuple[Floats, Floats]:
        real, outputs = sums[:, 1:] * self.units, len(self.units) // 2
        return real[:, :outputs], real[:, outputs:]

    def _scores(self, sums: Ints) -> Floats:
        """For each output, how far the loss falls if these rows take their best value."""
        g, h = self._derivatives(sums)
        return newton_step(self.terms, g, h) ** 2 * (h + self.terms.l2) / 2

    def _order(self, histogram: Ints) -> Ints:
        """The cells, with each column's categories sorted by their best value.

        For one output the best subset is then a run from the start (Fisher, 1958). Of several outputs, the
        one that the column says most about does the sorting.
        """
        columns, order = self.columns, np.arange(self.columns.cells)
        cells = np.flatnonzero(columns.categorical[columns.of_cell])
        if len(cells):
            owners, sums = columns.of_cell[cells], histogram[cells]
            g, h = self._derivatives(sums)
            steps = g / np.maximum(h + self.terms.l2, 1e-100)
            worth = np.zeros((len(columns), g.shape[1]))
            np.add.at(worth, owners, g * steps)
            keys = steps[np.arange(len(cells)), worth.argmax(axis=1)[owners]]
            order[cells] = cells[np.lexsort((keys, owners))]
        return order


def _settle_categories(left: Flags, counts: Ints) -> None:
    """Makes the larger side the left one, since the sorted order would tell which has the higher labels.

    Categories that the node lacks join that side.
    """
    lead = 2 * counts[left].sum() - counts.sum()
    if lead < 0 or (lead == 0 and not left[np.argmax(counts > 0)]):
        left[:] = ~left
    left[counts == 0] = True


def _settle_numbers(left: Flags, counts: Ints) -> None:
    """Cuts midway through the empty bins between the sides. Missing values, if unseen, join the larger."""
    cut = np.count_nonzero(left[:-1])
    left[cut : cut + np.argmax(counts[cut:] > 0) // 2] = True
    if not counts[-1]:
        left[-1] = 2 * counts[left].sum() > counts.sum()
