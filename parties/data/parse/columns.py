"""Deciding what a column holds, and reading it as that. No decision depends on the order of rows."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from parties.data.names import counted, fold, quoted
from parties.data.parse.candidates import CandidateParses
from parties.data.parse.cells import Cells, MissingValues
from parties.data.parse.dates import EXCEL_EPOCH, compact_dates, read_dates
from parties.data.parse.numbers import read_booleans, read_numbers
from parties.data.parse.styles import Styles
from parties.data.read.source import Source
from parties.data.vectors import Floats, to_numpy

FEW = 20  # distinct values: no more than this can be categories or classes, whatever they look like

_ID_WORDS = {
    "ref",
    "serial",
    "row",
    "card",
    "passport",
    "id",
    "uid",
    "uuid",
    "key",
    "index",
    "no",
    "nr",
    "number",
    "phone",
    "mobile",
    "ssn",
    "编号",
}
_WHOLE = re.compile(
    r"([+-]?\d{1,30})(?:[.,]0{1,2}|\.0{4,}|(?<=^0)e-\d+)?"
)  # Arrow spells a decimal zero 0E-10
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


@dataclass(frozen=True)
class Column:
    """A column as read: floats with NaN where missing, or for a category, positions in `levels` with -1."""

    name: str
    kind: str  # number | boolean | date | category, or with a reason: text | id | empty | dropped
    values: NDArray[Any] = field(default_factory=lambda: np.empty(0))
    levels: tuple[str, ...] = ()
    reason: str | None = None  # why it is left out
    forced: bool = False

    @cached_property
    def codes(self) -> dict[str, int]:
        return {category_key(level): code for code, level in enumerate(self.levels)}


def category_key(cell: str) -> str:
    """What a category's spellings share: Male and MALE; 7, 07 and 7.0."""
    key = fold(cell)
    if whole := _WHOLE.fullmatch(key):
        return str(int(whole[1]))
    return key.replace(",", ".") if _DECIMAL_COMMA.fullmatch(key) else key


class PendingColumn:
    """A column whose kind is decided, and whose values wait for the evidence of the other columns."""

    def __init__(
        self, name: str, raw: Floats | Cells, kind: str | None, missing: MissingValues, order: str | None
    ) -> None:
        self.name, self.kind, self.forced = name, kind, kind is not None
        self.raw = raw
        self.parses: CandidateParses | None = None
        self._missing = missing
        if not isinstance(raw, Cells):
            return
        if kind != "category":
            self.raw = raw.without(missing.among_numbers)
            self.kind, self.parses = _read(self.raw, kind, order)
        if self.parses is None:
            self.raw = raw.without(missing.anywhere)

    def finish(self, source: Source, styles: Styles) -> Column:
        if not isinstance(self.raw, Cells):
            return self._numeric(self.raw, self.kind == "date")
        if self.parses is None:
            return self._category(self.raw, source)
        values = styles.resolve(self.name, self.raw, self.parses)
        if (strays := np.isnan(values)).any():
            source.notes.append(
                f"{source.name}: {styles.where(self.name, self.raw, strays)} is not a {self.kind}. "
                f"{counted(self.raw.counts[strays].sum(), 'such cell')} taken as missing."
                + ("" if self.forced else " If the column holds categories, say so in types.")
            )
        if self.kind == "date":
            return Column(self.name, "date", self.raw.spread(values), forced=self.forced)
        return self._numeric(self.raw.spread(values), False)

    def _numeric(self, values: Floats, dated: bool) -> Column:
        if self._missing.numbers:
            values = np.where(np.isin(values, self._missing.numbers), np.nan, values)
        if dated:
            return Column(self.name, "date", _numbers_as_dates(values), forced=True)
        if self.forced:
            return Column(self.name, self.kind or "number", values, forced=True)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if np.isnan(low):
            return Column(self.name, "empty", reason="it is empty")
        if low == 0 and high == 1 and not ((values > 0) & (values < 1)).any():
            return Column(self.name, "boolean", values)
        if low > 1900_00_00 and high < 2100_00_00:
            dates = compact_dates(values)
            if np.isnan(dates).sum() == np.isnan(values).sum():
                return Column(self.name, "date", dates)
        if _numbers_rows(self.name, values, float(high) - float(low)):
            return Column(self.name, "id", values, reason="it looks like an ID or a row number")
        return Column(self.name, "number", values)

    def _category(self, cells: Cells, source: Source) -> Column:
        distinct, filled = len(cells.distinct), cells.counts.sum()
        if not self.forced and distinct > FEW:
            words = 1 + to_numpy(pc.count_substring(cells.distinct, " "), np.int64) @ cells.counts / filled
            if (words >= 1.5 and distinct > filled / 2) or (words >= 6 and distinct > 10 * FEW):
                return Column(self.name, "text", reason="it looks like free text")
            if distinct > filled / 2:
                return Column(self.name, "id", reason="it looks like an ID: most values occur once")
        spellings = cells.distinct.to_pylist()
        keys = list(map(category_key, spellings))
        levels: dict[str, str] = {}
        merged = None
        for key, spelling in sorted(zip(keys, spellings, strict=True)):
            if levels.setdefault(key, spelling) != spelling and not merged:
                merged = f"{quoted(levels[key])} and {quoted(spelling)}"
        if merged:
            source.notes.append(
                f"{source.name}: in column {quoted(self.name)}, {merged} count as one category."
            )
        code = {key: position for position, key in enumerate(levels)}
        codes = np.array([*map(code.__getitem__, keys), -1], np.int32)[cells.codes]
        return Column(self.name, "category", codes, tuple(levels.values()), forced=self.forced)


def keep_sole_feature(columns: list[Column], source: Source) -> list[Column]:
    """Keeps numbers that look like row numbers if there is no other feature, since they must be meant."""
    if any(column.reason is None for column in columns):
        return columns
    kept = []
    for column in columns:
        if len(column.values) and not _called_id(column.name):
            column = Column(column.name, "number", column.values)
            source.notes.append(
                f"{source.name}: the only feature, {quoted(column.name)}, looks like row numbers."
            )
        kept.append(column)
    return kept


def _read(cells: Cells, kind: str | None, order: str | None) -> tuple[str, CandidateParses | None]:
    """The kind of a column of text and, unless that is a category, its cells as numbers."""
    if kind != "date":
        numbers, truths = read_numbers(cells.distinct), read_booleans(cells.distinct)
        if kind is None and _mostly(numbers, cells):
            return "number", numbers
        both = {mark: np.where(np.isnan(truths), values, truths) for mark, values in numbers.styles.items()}
        if kind is not None or _is_boolean(cells, both["."]):
            return kind or "boolean", CandidateParses(numbers.key, both)
    dates = read_dates(cells.distinct, order)
    if kind == "date" or _mostly(dates, cells, least=3):
        return "date", dates
    return "category", None


def _mostly(parses: CandidateParses, cells: Cells, least: int = FEW) -> bool:
    """Whether the cells that cannot be read are slips or a few words for no value, and not categories."""
    strays = ~parses.readable
    slips, filled = cells.counts[strays].sum(), cells.counts.sum()
    if slips <= max(0.01 * filled, filled >= 10):
        return True
    return bool((~strays).sum() > least and (slips <= 0.1 * filled or strays.sum() <= 3))


def _is_boolean(cells: Cells, values: Floats) -> bool:
    if set(np.unique(values)) != {0.0, 1.0}:
        return False
    letters = {word for word in pc.utf8_lower(cells.distinct).to_pylist() if word in ("y", "n", "t", "f")}
    return letters <= {"y", "n"} or letters <= {"t", "f"}


def _numbers_as_dates(values: Floats) -> Floats:
    """Numbers in a column of dates: 20240131, a spreadsheet's day count, or Unix seconds."""
    return np.select(
        [values < 1e6, values < 1e8], [values + EXCEL_EPOCH, compact_dates(values)], values / 86_400
    )


def _called_id(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|编号", name)
    return bool(words) and words[-1].lower() in _ID_WORDS


def _numbers_rows(name: str, values: Floats, span: float) -> bool:
    """Whether these are distinct whole numbers that are called an ID, or are consecutive."""
    called_id = _called_id(name)
    if len(values) <= FEW or not (called_id or span == len(values) - 1):
        return False
    known = values[~np.isnan(values)]
    distinct = len(np.unique(known)) if (known == np.floor(known)).all() else 0
    return distinct == len(values) or (called_id and distinct > max(FEW, 0.9 * len(known)))
