"""Gathering a column batch by batch: plain numbers as floats at once, all else as its distinct cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from parties.data.names import fold
from parties.data.parse.numbers import AMBIGUOUS
from parties.data.spec import TableSpec
from parties.data.text import as_text, exact_decimals, tidy
from parties.data.vectors import (
    TEXT,
    Flags,
    Floats,
    Rows,
    allocate,
    among,
    concatenate,
    content,
    matches,
    nullify,
    offsets,
    to_arrow,
    to_numpy,
)

_NO_VALUE = (
    *("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null", "(null)", "\\n", "?", ".", "(blank)"),
    *("#n/a", "#na", "#nv", "#null!", "#value!", "#div/0!", "#ref!", "#num!", "#name?"),
)
# These stand for no value among numbers, but may be a real class or category: none, mild, severe.
_NO_NUMBER = ("none", "nil", "missing", "unknown", "-", "--", "–", "—", "..", "...")


class MissingValues:
    """The spellings of a missing value, in small letters."""

    def __init__(self, spec: TableSpec) -> None:
        real = set(map(fold, spec.not_missing)) - {""}
        given = [fold(str(word)) for word in spec.missing]
        self.anywhere = [word for word in _NO_VALUE if word not in real] + given
        self.among_numbers = self.anywhere + [word for word in _NO_NUMBER if word not in real]
        self.numbers = [number for number in map(_number, given) if number is not None]


def _number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None


@dataclass(frozen=True)
class Cells:
    """A column as its distinct tidy cells, and for each row the position of its cell, or -1."""

    distinct: pa.Array
    codes: NDArray[np.int32]

    @cached_property
    def counts(self) -> Rows:
        return np.bincount(self.codes + 1, minlength=len(self.distinct) + 1)[1:]

    def first_row(self, cells: Flags) -> int:
        return int(np.append(cells, False)[self.codes].argmax())

    def spread(self, values: Floats) -> Floats:
        """One value for each distinct cell becomes one for each row."""
        return np.append(values, np.nan)[self.codes]

    def without(self, words: Sequence[str]) -> "Cells":
        """The column with these words, in any letter case, as missing values."""
        return self._keeping(~among(pc.utf8_lower(self.distinct), words))

    def blanked(self, rows: Flags) -> "Cells":
        """The column with missing values on these rows."""
        cells = Cells(self.distinct, np.where(rows, np.int32(-1), self.codes))
        return cells._keeping(cells.counts > 0)

    def _keeping(self, keep: Flags) -> "Cells":
        if keep.all():
            return self
        moved = np.append(np.where(keep, np.cumsum(keep) - 1, -1), -1).astype(np.int32)
        return Cells(self.distinct.filter(to_arrow(keep)), moved[self.codes])


class Collector:
    """One column as it is read. Plain numbers never stay text, which halves the memory.

    A column that stops being plain after its first batch must be read again, with `numeric` off.
    """

    def __init__(
        self, missing: MissingValues, decimal: str | None, *, numeric: bool, label: bool = False
    ) -> None:
        self.numeric, self._label = numeric, label
        self.must_reread = False
        self.mark = decimal  # or else the one that this column's cells prove
        self._missing = missing
        self._numbers, self._count = np.empty(0), 0
        self._text: list[pa.DictionaryArray] = []

    @property
    def is_plain(self) -> bool:
        return self.numeric and self._count > 0

    def add(self, column: pa.Array) -> None:
        if self.numeric:
            values = self._plain(column)
            if values is not None:
                self._append(values)
                return
            self.numeric, self.must_reread = False, bool(self._count)
            self._numbers = np.empty(0)
        if not self.must_reread:
            exact = self._label and pa.types.is_decimal(column.type)
            self._text.append((exact_decimals if exact else as_text)(column).dictionary_encode())

    def finish(self, unused: Flags | None) -> Floats | Cells:
        """The whole column, with missing values on any `unused` rows."""
        if not self.numeric:
            return self.cells(unused)
        values = self._numbers[: self._count]
        if unused is not None:
            values[unused] = np.nan
        return values

    def cells(self, unused: Flags | None) -> Cells:
        chunks, self._text = self._text, []
        merged = tidy(concatenate([chunk.dictionary for chunk in chunks])).dictionary_encode()
        moved = to_numpy(merged.indices, np.int32)
        codes = []
        for chunk in chunks:
            codes.append(moved[to_numpy(chunk.indices, np.int32)])
            moved = moved[len(chunk.dictionary) :]
        cells = Cells(merged.dictionary, np.concatenate(codes))
        return cells if unused is None else cells.blanked(unused)

    def _append(self, values: Floats) -> None:
        start, self._count = self._count, self._count + len(values)
        if self._count > len(self._numbers):
            # Room that is never written takes no memory, so it can be generous.
            kept, self._numbers = self._numbers[:start], allocate(8 * self._count, np.float64)
            self._numbers[:start] = kept
        self._numbers[start : self._count] = values

    def _plain(self, column: pa.Array) -> Floats | None:
        if pa.types.is_decimal(column.type):
            column = column.cast(TEXT).cast(pa.float64())
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return to_numpy(column, np.float64, np.nan)
        if column.type != TEXT:
            return None
        # A failing cast is slow for each cell that fails, so a few cells go first.
        values = self._cast(column) if self._looks_plain(column) else None
        if values is None:
            column = pc.ascii_trim_whitespace(column)
            column = nullify(column, among(pc.ascii_lower(column), self._missing.among_numbers))
            values = self._cast(column) if self._looks_plain(column) else None
        return values

    def _looks_plain(self, column: pa.Array) -> bool:
        return not content(column[:64]).translate(None, b"0123456789.,+-eEinf")

    def _cast(self, column: pa.Array) -> Floats | None:
        data, ends = content(column), offsets(column)
        column = nullify(column, ends[1:] == ends[:-1])
        marks = [mark for mark in ".," if mark.encode() in data]
        if len(marks) > 1 or (marks and marks[0] != (self.mark or marks[0])):
            return None
        pointed = pc.replace_substring(column, ",", ".") if marks == [","] else column
        try:
            values = to_numpy(pointed.cast(pa.float64()), np.float64, np.nan)
        except pa.ArrowInvalid:
            return None
        if marks and not self.mark:
            if not (matches(column, "[.,]") & ~matches(column, AMBIGUOUS)).any():
                return None
            self.mark = marks[0]
        return values
