"""Numbers as people write them: 1.234,5 and 1,234.5 and 1 234, $5, (5), 5- and 5%."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from parties.data.parse.candidates import CandidateParses
from parties.data.vectors import (
    TEXT,
    Floats,
    among,
    content,
    join,
    lengths,
    literal,
    matches,
    to_arrow,
    to_numpy,
)

# Both a fraction and a whole number with a thousands separator.
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"

_MONEY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|CNY|RMB|JPY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł|元|円)"
_NUMBER = (
    rf"^'?(?P<before>(?:{_MONEY} ?)?[-+−–(]? ?(?:{_MONEY} ?)?)"
    r"(?P<digits>\d(?:[\d.,'’ ]*\d)?[.,]?|[.,]\d+)(?:[eE](?P<power>[+-]?\d{1,4}))?"
    rf"(?P<after> ?(?:%|{_MONEY})?[-)]?(?: ?{_MONEY})?)$"
)
_TRUE = ("true", "yes", "t", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "是")
_FALSE = ("false", "no", "f", "n", "falsch", "nein", "faux", "non", "falso", "否")
BOOLEANS = {**dict.fromkeys(_TRUE, 1.0), **dict.fromkeys(_FALSE, 0.0)}


def read_numbers(cells: pa.Array) -> CandidateParses:
    """Tidy cells, read with a decimal point and with a decimal comma."""
    styles = {mark: np.full(len(cells), np.nan) for mark in ".,"}
    data = content(cells)
    if any(digit in data for digit in b"0123456789"):
        plain = matches(cells, r"^-?\d+(?:\.\d+)?$") & ~matches(cells, AMBIGUOUS)
        styles["."][plain] = to_numpy(cells.filter(to_arrow(plain)).cast(pa.float64()), np.float64)
        styles[","] = np.where(matches(cells, r"\."), np.nan, styles["."])
        if not plain.all() and (formatted := matches(cells, _NUMBER) & ~plain).any():
            for mark, values in _read_formatted(cells.filter(to_arrow(formatted))).items():
                styles[mark][formatted] = values
    for pattern, value in ((r"\+?", np.inf), ("[-−]", -np.inf)):
        infinite = matches(cells, f"(?i)^{pattern}(?:inf|infinity|∞)$")
        styles["."][infinite] = styles[","][infinite] = value
    return CandidateParses("decimal", styles)


def _read_formatted(cells: pa.Array) -> dict[str, Floats]:
    """Numbers with separators, signs and units around their digits."""
    before, digits, power, after = pc.extract_regex(cells, _NUMBER).flatten()
    opened, closed = matches(before, r"\("), matches(after, r"\)")
    sign = np.where(matches(before, "[-−–(]") | matches(after, "-"), -1.0, 1.0)
    scientific = lengths(power) > 0
    power = pc.if_else(to_arrow(scientific), power, literal("0")).cast(pa.float64())
    # A percentage moves the exponent, so that 7.3% is the very float that 0.073 is.
    exponent = to_arrow(to_numpy(power, np.int64) - 2 * matches(after, "%")).cast(TEXT)
    styles = {}
    for mark, group in (".,", ",."):
        fits = (
            matches(digits, _grammar(mark, group))
            & (opened == closed)
            & ~(scientific & matches(digits, f"[{group}]"))
        )
        plain = pc.replace_substring_regex(digits.filter(to_arrow(fits)), f"[{group}'’ ]", "")
        text = join(pc.replace_substring(plain, mark, "."), "e", exponent.filter(to_arrow(fits)))
        styles[mark] = np.full(len(cells), np.nan)
        styles[mark][fits] = sign[fits] * to_numpy(text.cast(pa.float64()), np.float64)
    return styles


def _grammar(mark: str, group: str) -> str:
    indian = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if group == "," else ""
    return rf"^(?:\d*|[1-9]\d{{0,2}}(?:[{group}'’ ]\d{{3}})+{indian})(?:[{mark}]\d*)?$"


def read_booleans(cells: pa.Array) -> Floats:
    """1 or 0 for the words for yes and no, and NaN for other cells."""
    lower = pc.utf8_lower(cells)
    return np.select([among(lower, _TRUE), among(lower, _FALSE)], [1.0, 0.0], np.nan)
