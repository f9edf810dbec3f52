"""Which rare values a model gets to see, and how a category of many values is encoded."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

RARE = 0.005  # a row among fewer than this share stands out in its batch
MAX_POOLED = 0.1  # of a column's rows: pooling more throws its signal away
MAX_LEVELS = 2_000  # of one column, with a feature each
MAX_CODED_LEVELS = 10_000
CODE_SIZES = range(8, 65)

# Why a column is left out.
TOO_MANY = "too few of its values are common ones"
TOO_RARE = "of its rows differ from the rest"

_FREQUENT = 0.02  # beside a code, such a value keeps a feature of its own
_FEWEST = 5  # rows: a rarer value teaches nothing
_ROWS_IN_BATCH = 4  # of a value that gets a feature although it is rare
_ROWS_PER_FEATURE = 16  # in a batch of the default size, at least
_MOST_CELLS = 1 << 26  # that rare values may add to the prepared table

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Rarity:
    """A rule for rare values. With no arguments, nothing that under 0.5% of the rows have gets a feature.

    Args:
        share: values of fewer rows than this share are pooled, and such flags are left out.
        enough: so many rows are never rare, whatever their share.
        coded: let a column's many values share a few features, each value by its own pattern of signs. A
            network learns from those far better than from a feature for each, and no row stands out.
        bounded: keep fewer values in a very long table, so that its features fit in memory.
        rows_per_feature: if set, a column that `share` would pool too much of keeps rarer values too, as long
            as a batch has this many rows for each feature of the table.
        batch_size: for that; by default the batches grow with the features, up to all rows.
        keeps_units: leave heavy tails as they are, so that a linear model is linear in each column.
    """

    share: float = RARE
    enough: float = math.inf
    coded: bool = False
    bounded: bool = False
    rows_per_feature: int = 0
    batch_size: int | None = None
    keeps_units: bool = False

    def least(self, rows: int) -> float:
        """How many of `rows` rows must differ from the rest for a number to be kept."""
        return min(self.share * rows, self.enough)

    def fewest(self, rows: int) -> float:
        """How many of `rows` rows must share a value for it to be kept."""
        return max(self.least(rows), 2)

    def too_rare(self, rows: int) -> str:
        by_share = 2 <= self.share * rows <= self.enough
        return f"under {f'{100 * self.share:g}%' if by_share else math.ceil(self.fewest(rows))} {TOO_RARE}"

    def pools_too_much(self, counts: Counts) -> bool:
        """Whether a column needs rarer values than `share` keeps, and may have them."""
        rows = int(counts.sum())
        return bool(self.rows_per_feature and counts[counts < self.fewest(rows)].sum() > MAX_POOLED * rows)

    def room(self, rows: int, features: int) -> int:
        """How many features the table may gain beyond those that `share` gives it."""
        return max(0, min(rows, self.batch_size or rows) // max(1, self.rows_per_feature) - features - 1)

    def choose(self, counts: Counts, room: int = 0) -> tuple[Counts, Counts, int]:
        """The values with a feature each, those that share a code, and its size.

        `counts` ends with the missing values, which are never coded. `room` is given if `pools_too_much`.
        """
        rows, order = int(counts.sum()), np.argsort(-counts, kind="stable")
        common = order[counts[order] >= self.fewest(rows)]
        kept = order[counts[order] >= min(self.fewest(rows), _FEWEST)] if room else common
        if self.coded and len(kept) > (len(common) if room else CODE_SIZES[-1]):
            frequent = common if len(kept) <= CODE_SIZES[-1] else common[counts[common] >= _FREQUENT * rows]
            own = np.union1d(frequent, common[common == len(counts) - 1])
            coded = kept[~np.isin(kept, own) & (kept != len(counts) - 1)][:MAX_CODED_LEVELS]
            # Half as many features as values, or the code could be solved for a single value's rows.
            size = min(CODE_SIZES[-1], len(coded) // 2, room + len(common) - len(own) if room else rows)
            if size in CODE_SIZES:
                return own, np.sort(coded), size
        if room:
            kept = kept[: len(common) + room]
            batches = np.minimum(rows, self.batch_size or _ROWS_PER_FEATURE * np.arange(1, len(kept) + 1))
            hidden = np.flatnonzero(counts[kept] * batches >= _ROWS_IN_BATCH * rows)
            kept = kept[: max(len(common), hidden.max(initial=-1) + 1)]
        most = min(MAX_LEVELS, max(round(1 / RARE), _MOST_CELLS // rows)) if self.bounded else MAX_LEVELS
        return np.sort(kept[:most]), order[:0], 0
