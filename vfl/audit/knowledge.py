"""What an attacker is given beside its own view."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from vfl.plan.options import Option

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.int64]
Flags = NDArray[np.bool_]

# An attack's answer: a row for each attacked row, NaN where it has none. For labels it has one column (two
# classes, or a number) or one for each class; for features, one for each feature. Sign and order are free.
Guess = Floats


@dataclass(frozen=True, kw_only=True)
class Knowledge(Option):
    """The side knowledge that every attacker is granted. It never exceeds half of the rows.

    Args:
        labels: how many rows' labels a passive party knows.
        rows_per_batch: how many rows of each batch an attacker knows the features of. By default it is the
            victim's width (its encoded features plus one) plus two.
    """

    labels: Annotated[int, Field(ge=0)] = 200
    rows_per_batch: Annotated[int, Field(ge=0)] | None = None

    def __str__(self) -> str:
        rows = "width + 2" if self.rows_per_batch is None else f"{self.rows_per_batch:,}"
        return f"the labels of {self.labels:,} rows, and the features of {rows} rows in each batch"

    def granted(self, batch: Rows, features: int) -> Rows:
        """The rows of one batch that an attacker knows, of a victim with so many features."""
        return draw(batch, features + 3 if self.rows_per_batch is None else self.rows_per_batch)


@dataclass(frozen=True)
class Known:
    """The secret of a few rows: their numbers among the attacked ones, and values shaped as a guess is."""

    rows: Rows
    values: Floats
    victim: str = ""  # whose secret it is

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> int:
        return int(self.values.shape[1])

    def within(self, rows: Rows) -> "Known":
        """Those among `rows` (which ascend), numbered by their place there."""
        inside = np.isin(self.rows, rows)
        return Known(np.searchsorted(rows, self.rows[inside]), self.values[inside], self.victim)


def draw(rows: Rows, count: int) -> Rows:
    """The rows that are granted: the same ones in every audit, so that levels can be compared."""
    return np.sort(np.random.default_rng(0).permutation(rows)[: min(count, len(rows) // 2)])
