"""A party's match columns as numbered words, with dates in one spelling. They never leave the party."""

import re
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from parties.data.parse.dates import read_dates
from parties.data.vectors import TEXT, concatenate, join, matches, strings, to_arrow, to_numpy
from psi.fuzzy.minhash import MAX_CHARACTERS, words
from psi.terms import Index

ROW_WORDS = 64  # one bit of a mask each
CELL_WORDS = 16
SHORT_CELL = 4  # words: a name or a street, not a title
NO_WORD = -1

_SYLLABLE = re.compile("([\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]|[\u1100-\u115f][\u1160-\u11ff]+)")
_ISO_DATE = re.compile(r"\b(?:19|20)(\d\d)[-/](\d\d)[-/](\d\d)\b")
_COMPACT_DATE = re.compile(r"^(?:19|20)(\d{6})$")
_DATE_SPELLINGS = (
    (r"^(\d{4})년 ?(\d\d?)월 ?(\d\d?)일$", r"\1-\2-\3"),
    (r"^(\d{8})\.0+$", r"\1"),
    (r"^([0-3]\d)([0-3]\d)((?:19|20)\d\d)$", r"\1/\2/\3"),
    (r"(:\d\d(?:\.\d+)?) ?[+-]\d\d:?\d\d$", r"\1"),  # a birthday does not move with the time zone
)
_CONTACT_HEADER = re.compile(
    "addr|adres|street|strasse|city|town|suburb|county|state|region|country|zip|post|phone|mobile|mail"
)
_SURNAME_HEADER = re.compile("^(?!.*first).*(?:sur_?name|last|family|nachname|apellido)")
_NAME_HEADER = re.compile("name|first|given|prenom|nombre")


class Kind(IntEnum):
    """What a column holds, going by its cells and its header."""

    TEXT = 0
    NAME = 1
    DATE = 2
    YEAR = 3
    SURNAME = 4  # this and the next are shared in a household, and may change in a person's life
    CONTACT = 5  # an address, or any other number


@dataclass(frozen=True)
class Fields:
    names: list[str]
    kinds: list[Kind]
    vocabulary: list[str]  # word 0 is empty
    words: list[NDArray[np.int32]]  # for each column, (rows, places), padded with NO_WORD
    joined: list[NDArray[np.int32]]  # for each column, a short cell of several words written as one

    @classmethod
    def of(cls, table: pa.Table, rows: Index) -> "Fields":
        numbers = {"": 0}
        fields = cls([], [], [], [], [])
        texts = [concatenate(column.cast(TEXT).chunks) for column in table.take(to_arrow(rows)).columns]
        columns = _with_whole_dates(list(zip(table.column_names, texts, strict=True)))[:ROW_WORDS]
        limit = places(len(columns))
        for name, column in columns:
            encoded = pc.dictionary_encode(column, null_encoding="encode")
            index = to_numpy(encoded.indices, np.int64)
            kind, cells = _read(name, encoded.dictionary)
            if kind == Kind.DATE:
                cells = [
                    [] if missing else cell
                    for cell, missing in zip(cells, _placeholders(np.bincount(index)), strict=True)
                ]
            grid = np.full((len(cells), max(1, min(limit, max(map(len, cells))))), NO_WORD, np.int32)
            joined = np.full(len(cells), NO_WORD, np.int32)
            for at, cell in enumerate(cells):
                grid[at, : len(cell)] = [numbers.setdefault(word, len(numbers)) for word in cell[:limit]]
                if 1 < len(cell) <= SHORT_CELL:
                    joined[at] = numbers.setdefault("".join(cell), len(numbers))
            fields.names.append(name)
            fields.kinds.append(kind)
            fields.words.append(grid[index])
            fields.joined.append(joined[index])
        fields.vocabulary.extend(numbers)
        return fields

    def __len__(self) -> int:
        return len(self.words[0])

    def texts(self, rows: slice, contact: bool = True) -> list[str]:
        """The words of each row. Contact columns may be left out, unless there are no others."""
        kept = [
            cells
            for cells, kind in zip(self.words, self.kinds, strict=True)
            if contact or kind != Kind.CONTACT
        ]
        grid = np.hstack([cells[rows] for cells in kept or self.words])
        return [" ".join([self.vocabulary[word] for word in row if word > 0]) for row in grid.tolist()]


def places(columns: int) -> int:
    """How many words of each cell are compared."""
    return min(CELL_WORDS, ROW_WORDS // columns)


def _with_whole_dates(columns: list[tuple[str, pa.Array]]) -> list[tuple[str, pa.Array]]:
    """Columns of numbers that are headed year, month and day become one."""
    parts = [
        [
            at
            for at, (name, cells) in enumerate(columns)
            if part in name.lower() and matches(cells, number).mean() > 0.5
        ]
        for part, number in (
            ("year", r"^\d{4}(\.0)?$"),
            ("month", r"^\d\d?(\.0)?$"),
            ("day", r"^\d\d?(\.0)?$"),
        )
    ]
    if any(len(found) != 1 for found in parts):
        return columns
    names, cells = zip(*(columns[at] for (at,) in parts), strict=True)
    dates = pc.replace_substring(join(*cells, separator="-"), ".0", "")
    return [each for at, each in enumerate(columns) if [at] not in parts] + [(", ".join(names), dates)]


def _read(name: str, cells: pa.Array) -> tuple[Kind, list[list[str]]]:
    """The kind of a column with these distinct cells, and the words of each."""
    texts = [text or "" for text in cells.to_pylist()]
    cells, most = pc.utf8_trim_whitespace(strings(texts)), sum(map(bool, texts)) / 2
    days = _days(cells)
    if np.isfinite(days).sum() > most:
        stamps = np.datetime_as_string(np.round(days * 86_400).astype("datetime64[s]")).tolist()
        return Kind.DATE, [_date_words(stamp, text) for stamp, text in zip(stamps, texts, strict=True)]
    if matches(cells, r"^(?:19|20)\d\d(?:\.0+)?$").mean() > 0.8:
        return Kind.YEAR, [_words(text)[:1] for text in texts]
    split, header = [_words(text) for text in texts], "_".join(words(name))
    numbered = matches(cells, r"[\d@]").sum() > most
    if numbered or _CONTACT_HEADER.search(header):
        return Kind.CONTACT, split
    if _SURNAME_HEADER.search(header):
        return Kind.SURNAME, split
    return Kind.NAME if _NAME_HEADER.search(header) else Kind.TEXT, split


def _words(text: str) -> list[str]:
    """In scripts without spaces each character is a word, so that a name may be split anywhere."""
    text = _ISO_DATE.sub(r"\1\2\3", text[:MAX_CHARACTERS].removesuffix(".0"))
    return words(text) if text.isascii() else _SYLLABLE.sub(r" \1 ", " ".join(words(text))).split()


def _days(cells: pa.Array) -> NDArray[np.float64]:
    """Day first or month first, whichever reads more cells; the other order serves for the rest."""
    plain = cells
    for pattern, spelling in _DATE_SPELLINGS:
        plain = pc.replace_substring_regex(plain, pattern, spelling)
    parses = [*read_dates(plain).styles.values(), *read_dates(cells, "ymd").styles.values()]
    best, *others = sorted(parses, key=lambda days: int(np.isnan(days).sum()))
    for days in others:
        best = np.where(np.isnan(best), days, best)
    return best


def _placeholders(counts: Index) -> NDArray[np.bool_]:
    """The dates that far more rows have than others, as when 1900-01-01 stands for unknown."""
    return np.asarray((counts > 10 * np.median(counts)) & (counts > counts.sum() / 100))


def _date_words(stamp: str, text: str) -> list[str]:
    """YYMMDD, since a file with two-digit years has no century; then the time, unless it is midnight."""
    if stamp == "NaT":
        return [_COMPACT_DATE.sub(r"\1", word) for word in _words(text)]
    day, time = stamp.replace("-", "").replace(":", "").split("T")
    return [day[2:]] if time == "000000" else [day[2:], f"t{time}"]
