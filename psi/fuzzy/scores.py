"""From agreeing bands to links, at the active party. Nothing here depends on the random handles' values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import Stream, derive
from psi.terms import Index

# An agreement is one integer: the active party's row, the handle, the band, and the place within the band.
_PLACE_BITS, _BAND_BITS, _HANDLE_BITS = 4, 10, 24
_SOURCE_BITS = _PLACE_BITS + _BAND_BITS
_ROWS_AT_ONCE = 1 << 13
_FAR_BETTER = 4  # times the agreeing bands

MAX_SHARED = 1 << _PLACE_BITS  # a band that more rows share says little, and is left out
SHORTLIST = 4  # candidates of a row that are compared word by word


def agreements(rows: Index, handles: Index, bands: Index, place: int) -> Index:
    return ((rows << _HANDLE_BITS | handles) << _BAND_BITS | bands) << _PLACE_BITS | place


@dataclass(frozen=True)
class Pairs:
    """Candidate pairs, the most alike first."""

    rows: Index
    handles: Index
    counts: Index  # of agreeing bands

    @classmethod
    def of(cls, runs: list[Index], size: int, min_bands: int) -> "Pairs":
        """From sorted runs of agreements, for `size` rows. A hash of the agreeing bands breaks ties."""
        marks = Stream(derive("ties")).words(1 << _SOURCE_BITS).view(np.int64)
        found = []
        for start in range(0, size, _ROWS_AT_ONCE):
            bounds = np.array([start, start + _ROWS_AT_ONCE]) << (_HANDLE_BITS + _SOURCE_BITS)
            merged = np.sort(np.concatenate([run[slice(*np.searchsorted(run, bounds))] for run in runs]))
            pairs, firsts, counts = np.unique(merged >> _SOURCE_BITS, return_index=True, return_counts=True)
            ties = np.add.reduceat(marks[merged % len(marks)], firsts)
            found.append(np.stack([pairs, counts, ties])[:, counts >= min_bands])
        pairs, counts, ties = np.concatenate(found, axis=1)
        rows, handles = np.divmod(pairs, 1 << _HANDLE_BITS)
        order = np.lexsort([ties, rows, -counts])
        return cls(rows[order], handles[order], counts[order])

    def take(self, pairs: Index) -> "Pairs":
        return Pairs(self.rows[pairs], self.handles[pairs], self.counts[pairs])

    def shortlist(self, top_k: int) -> "Pairs":
        """Each row's best few. In one-to-one linkage, none of which either row has a far better one."""
        kept = self
        if top_k == 1:
            best = np.zeros(len(self.rows), np.int64)
            for side in (self.rows, self.handles):
                _, firsts, index = np.unique(side, return_index=True, return_inverse=True)
                best = np.maximum(best, self.counts[firsts][index])
            kept = self.take(np.flatnonzero(self.counts * _FAR_BETTER >= best))
        chosen, real = kept.top(max(top_k, SHORTLIST))
        return kept.take(np.sort(chosen[real]))

    def one_to_one(self) -> Index:
        """The pairs that are linked, by ascending row. Earlier pairs take their two rows first."""
        links: dict[int, int] = {}
        taken = set()
        for pair, (row, handle) in enumerate(zip(self.rows.tolist(), self.handles.tolist(), strict=True)):
            if row not in links and handle not in taken:
                links[row] = pair
                taken.add(handle)
        return np.array([links[row] for row in sorted(links)], np.int64)

    def top(self, k: int) -> tuple[Index, NDArray[np.bool_]]:
        """The first k pairs of each row that has any, by ascending row; and which of them are real.

        A row with fewer repeats its first.
        """
        order = np.argsort(self.rows, kind="stable")
        _, firsts, sizes = np.unique(self.rows[order], return_index=True, return_counts=True)
        real = np.arange(k) < sizes[:, None]
        return order[firsts[:, None] + np.arange(k) * real], real
