"""A column as a few bins: a scorecard's encoder, and the form in which a column's distribution is kept."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parties.data.parse.columns import Column, category_key
from parties.data.prepare.encoders import BOUND, day
from parties.data.schema import Schema
from parties.data.vectors import Floats, Rows


@dataclass(frozen=True)
class Binned:
    """A value falls in a cell, and each cell belongs to a bin.

    The cells are the intervals up to each of `cuts` and beyond the last, or else `levels` and all other
    categories; then come missing values. With `scores` there is one feature, which is the bin's score.
    Without, each bin but the fullest has a feature.
    """

    name: str
    kind: str
    cuts: tuple[float, ...]
    levels: tuple[str, ...]
    groups: tuple[int, ...]  # each cell's bin
    shares: tuple[float, ...]  # each bin's share of the training rows
    scores: tuple[float, ...] = ()
    scored_by: str = ""  # what the scores are
    is_monotone: bool = False  # the weight of its score may not be positive

    def cells(self, column: Column, rows: Rows) -> Rows:
        values, missing = column.values[rows], len(self.groups) - 1
        if self.kind != "category":
            return np.where(np.isnan(values), missing, np.searchsorted(self.cuts, values))
        lookup = np.append(np.full(len(column.levels), missing - 1), missing)
        for cell, level in enumerate(self.levels):
            if (code := column.codes.get(category_key(level))) is not None:
                lookup[code] = cell
        return np.asarray(lookup[values])

    def bins(self, column: Column, rows: Rows) -> Rows:
        return np.array(self.groups)[self.cells(column, rows)]

    def merged(self, into: ArrayLike) -> Self:
        """With each bin given to the one that `into` has in its place."""
        numbers = np.unique(np.asarray(into), return_inverse=True)[1]
        groups, shares = numbers[list(self.groups)], np.bincount(numbers, self.shares)
        return dataclasses.replace(self, groups=tuple(groups.tolist()), shares=tuple(shares.tolist()))

    @property
    def labels(self) -> list[str]:
        """Each bin's values, in words."""
        groups, found = np.array(self.groups[:-1]), []
        names, edges = (*self.levels, "any other"), list(map(self._edge, self.cuts))
        for number in range(len(self.shares)):
            cells = np.flatnonzero(groups == number)
            parts = [names[cell] for cell in cells] if self.kind == "category" else []
            if self.kind == "boolean" and edges:
                parts = [("false", "true")[cell] for cell in cells]
            elif self.kind != "category" and len(cells):
                parts = [f"over {edges[cells[0] - 1]}"] if cells[0] else []
                parts += [f"up to {edges[cells[-1]]}"] if cells[-1] < len(edges) else []
                parts = [" ".join(parts) or "any value"]
            found.append(", ".join(parts + ["missing"] * (self.groups[-1] == number)))
        return found

    def _edge(self, cut: float) -> str:
        return day(cut) if self.kind == "date" else f"{cut:.10g}"

    @property
    def features(self) -> Floats:
        """A column for each bin."""
        if self.scores:
            return np.clip([self.scores], -BOUND, BOUND)
        return np.delete(np.eye(len(self.shares)), np.argmax(self.shares), axis=0)

    @property
    def feature_names(self) -> list[str]:
        if self.scores:
            return [self.name]
        return [f"{self.name}: {text}" for text in np.delete(self.labels, np.argmax(self.shares))]

    @property
    def average(self) -> Floats:
        return np.asarray(self.features @ self.shares)

    @property
    def treatment(self) -> str:
        coding = f"scored by {self.scored_by}" if self.scores else "each with its own weight"
        return f"{len(self.shares)} bins, {coding}" + ", monotone" * self.is_monotone

    def raw(self, column: Column, rows: Rows) -> Floats:
        return self.bins(column, rows).astype(np.float64)

    def surprise(self, column: Column, rows: Rows) -> float:
        """How far the bins' shares have moved: near 1 where new rows crowd into a bin that was small."""
        now = np.bincount(self.bins(column, rows), minlength=len(self.shares)) / len(rows)
        return float(np.max(now - self.shares))

    def encode(self, column: Column, rows: Rows, out: NDArray[np.float32]) -> None:
        out[:] = self.features[:, self.bins(column, rows)]


STORED = Schema(Binned, "name kind cuts levels groups shares scores scored_by is_monotone")
