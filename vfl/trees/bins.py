"""From a party's values to bins. The thresholds between bins never leave their owner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data.prepare.preprocessor import RawColumn
from vfl.objectives.binning import assign, thresholds
from vfl.objectives.losses import Floats
from vfl.trees.terms import MAX_BINS

Binned = NDArray[np.uint8]  # (rows, columns)
Flags = NDArray[np.bool_]
Ints = NDArray[np.int64]
Tensors = dict[str, NDArray[Any]]

WIDTH = MAX_BINS + 1  # the most bins of a column


@dataclass(frozen=True)
class Columns:
    """All that a partner is told of some columns. Their bins, laid end to end, are a histogram's cells."""

    sizes: Ints  # each column's bins; the last is for its missing values
    categorical: Flags
    monotone: Ints | None = (
        None  # 1 where a higher bin may not lower the score, -1 where not raise it, else 0
    )

    @property
    def directions(self) -> Ints:
        return np.zeros(len(self), np.int64) if self.monotone is None else self.monotone

    @classmethod
    def join(cls, parts: Sequence["Columns"]) -> "Columns":
        arrays = zip(*((part.sizes, part.categorical, part.directions) for part in parts), strict=True)
        return cls(*map(np.concatenate, arrays))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, chosen: Ints) -> "Columns":
        return Columns(self.sizes[chosen], self.categorical[chosen], self.directions[chosen])

    @cached_property
    def cells(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def of_cell(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.sizes)


@dataclass(frozen=True)
class Bins:
    """A value's bin is the number of its column's thresholds that lie below it."""

    columns: Columns
    thresholds: Floats  # column after column

    @classmethod
    def fit(cls, x: Floats, kinds: Sequence[RawColumn], most: int) -> "Bins":
        """A category keeps a bin of its own, whatever `most` is."""
        each = [
            np.arange(kind.codes - 1) + 0.5 if kind.categorical else thresholds(x[:, place], most)
            for place, kind in enumerate(kinds)
        ]
        sizes = np.array([len(cuts) + 2 for cuts in each], np.int64)
        categorical = np.array([kind.categorical for kind in kinds], bool)
        return cls(Columns(sizes, categorical), np.concatenate([np.empty(0), *each]))

    def apply(self, x: Floats) -> Binned:
        binned = np.empty(x.shape, np.uint8)
        each = np.split(self.thresholds, np.cumsum(self.columns.sizes - 2))
        for place, cuts in enumerate(each[:-1]):
            binned[:, place] = assign(x[:, place], cuts, len(cuts) + 1)
        return binned

    def tensors(self) -> Tensors:
        arrays = {"sizes": self.columns.sizes, "categorical": self.columns.categorical}
        return {f"bins.{name}": array for name, array in (arrays | {"thresholds": self.thresholds}).items()}

    @classmethod
    def read(cls, tensors: Mapping[str, NDArray[Any]]) -> "Bins":
        return cls(Columns(tensors["bins.sizes"], tensors["bins.categorical"]), tensors["bins.thresholds"])
