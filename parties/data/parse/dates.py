"""Dates and times as days since 1970, in UTC where they name a zone."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from parties.data.parse.candidates import CandidateParses
from parties.data.vectors import Floats, lengths, literal, matches, to_arrow, to_numpy

EXCEL_EPOCH = -25_569  # a spreadsheet's day 0

_MONTHS = (
    "jan|ene", "f[eé][bv]", "m[aä]r|mrz", "a[pbv]r", "ma[yi]", "jun|juin",
    "jul|juil", "aug|ago|aoû", "se[pt]", "o[ck]t", "nov", "d[eéi][cz]",
)  # fmt: skip
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-zä-ü]{3,10})(?:st|nd|rd|th)?[-/., 年]+"
    r"(?P<b>\d{1,2}|[a-zä-ü]{3,10})(?:st|nd|rd|th)?[-/., 月]+(?P<c>\d{1,4})[日.]?"
    r"(?:[t, ]+(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]\.?m\.?)? ?(?:z|utc|gmt)?(?:(?P<zone>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?$"
)
_LIKELY = r"(?:[-/.,: 年]|^)\d\d?[-/., 月:]|[-/., ]\d\d(?:\d\d)?(?:\D|$)|^\d{8}$|^\d\d?\D{3}\d{4}"
# Short forms, spelled out so that one pattern reads them all.
_SHORT = (
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3"),
    (r"^((?:19|20)\d\d)(?:[-/](\d\d)|年(\d\d?)月)$", r"\1-\2\3-01"),
    (r"^(\d\d?|[a-zä-ü]{3,10})[-/ ]((?:19|20)\d\d)$", r"\2-\1-01"),
    (r"^(\d\d?:\d\d)", r"1970-01-01 \1"),
    (r"^(\d\d?)([a-z]{3})(\d{4})", r"\1 \2 \3"),
)


def read_dates(cells: pa.Array, order: str | None = None) -> CandidateParses:
    """Tidy cells, read day first and month first, or in the given order. A full year may always lead."""
    styles = {style: np.full(len(cells), np.nan) for style in ([order] if order else ["dmy", "mdy"])}
    rows = np.flatnonzero(matches(cells, _LIKELY))
    if not len(rows):
        return CandidateParses("date_order", styles)
    text = pc.utf8_lower(cells.take(to_arrow(rows)))
    for pattern, spelled_out in _SHORT:
        text = pc.replace_substring_regex(text, pattern, spelled_out)
    fits = matches(text, _DATE)
    rows, found = rows[fits], pc.extract_regex(text.filter(to_arrow(fits)), _DATE)
    a, b, c = (_field(found.field(name)) for name in "abc")
    named_a, named_b = (~matches(found.field(name), r"^\d") for name in "ab")
    size_a, size_c = lengths(found.field("a")), lengths(found.field("c"))
    time = _time_of_day(found)
    for style, values in styles.items():
        year_first = ~named_a & ((size_a == 4) | ((style == "ymd") & (size_c < 4)))
        month_first = named_a | (~named_b & (style == "mdy"))
        year, year_size = np.where(year_first, a, c), np.where(year_first, size_a, size_c)
        year = np.where(year_size == 2, year + np.where(year < 69, 2000, 1900), year)  # as POSIX does
        month = np.where(month_first & ~year_first, a, b)
        day = np.where(year_first, c, np.where(month_first, b, a))
        usable = (year_size % 2 == 0) & (year_first | named_a | named_b | (style != "ymd"))
        values[rows] = np.where(usable, _days(year, month, day) + time, np.nan)
    return CandidateParses("date_order", styles)


def compact_dates(values: Floats) -> Floats:
    """Numbers such as 20240131 as dates, and NaN for the others."""
    fits = (values > 1900_00_00) & (values < 2100_00_00) & (values == np.floor(values))
    digits = np.where(fits, values, 0).astype(np.int64)
    return _days(digits // 10_000, digits // 100 % 100, digits % 100)


def _days(year: NDArray[Any], month: NDArray[Any], day: NDArray[Any]) -> Floats:
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = first.astype("datetime64[D]") + (day - 1)
    real = (year > 0) & (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == first)
    return np.where(real, date.astype(np.float64), np.nan)


def _field(text: pa.Array) -> NDArray[np.int64]:
    """Digits as their number and a month's name as its number; anything else is 0."""
    numeric = matches(text, r"^[+-]?\d+$")
    values = to_numpy(pc.if_else(to_arrow(numeric), text, literal("0")).cast(pa.float64()), np.int64)
    if (~numeric & (lengths(text) > 0)).any():
        for number, name in enumerate(_MONTHS, 1):
            values = np.where(matches(text, f"^(?:{name})"), number, values)
    return values


def _time_of_day(found: pa.StructArray) -> Floats:
    hour, minute, second, zone, zone_minutes = (
        _field(found.field(name)) for name in ("hour", "minute", "second", "zone", "zone_minutes")
    )
    half = found.field("half")
    clock = np.where(lengths(half) > 0, hour % 12 + 12 * matches(half, "p"), hour)
    ahead = 60 * zone + np.where(matches(found.field("zone"), "-"), -zone_minutes, zone_minutes)
    return np.where(hour <= 24, (60 * (60 * clock + minute - ahead) + second) / 86_400, np.nan)
