"""Cells as text: spelling typed values, tidying, and the apostrophe that stops a spreadsheet's formulas."""

from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from parties.data.names import normalise
from parties.data.vectors import TEXT, content, join, literal, matches, rewrite, strings, to_arrow, to_numpy

# Apostrophes count as part of a formula's start, so that escaping and unescaping undo each other.
_FORMULA = r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])"
_SIGNED_NUMBER = r"^ *[+-](?:(?:\d+(?:[.,' \x{a0}\x{202f}]\d+)*\.?|[.,]\d+)(?:[eE][+-]?\d+)?%?|inf) *$"


def as_text(array: pa.Array) -> pa.Array:
    """Any column as Python would spell its values, with "" where missing."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return as_text(array.dictionary_decode())
    if pa.types.is_floating(kind):
        text = _spell_floats(array)
    elif pa.types.is_boolean(kind):
        text = pc.if_else(array, literal("True"), literal("False"))
    elif pa.types.is_timestamp(kind):
        text = pc.replace_substring_regex(
            array.cast(TEXT), r"(?: 00:00:00)?(?:\.0+)?$", "", max_replacements=1
        )
    elif pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind):
        text = strings([spell(value) for value in array.to_pylist()])
    else:
        text = array.cast(TEXT)
    return text.fill_null(literal("")) if text.null_count else text


def exact_decimals(array: pa.Array) -> pa.Array:
    """Decimals as IDs or labels: a whole one is an integer, whatever the scale of its column."""
    text = as_text(array)
    text = rewrite(text, matches(text, "E"), lambda cell: format(Decimal(cell), "f"))
    return pc.replace_substring_regex(text, r"\.0+$", "")


def spell(value: object) -> str:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    return "" if value is None else str(value)


def _spell_floats(array: pa.Array) -> pa.Array:
    values = to_numpy(array, np.float64, np.nan)
    text = (array.cast(pa.float32()) if pa.types.is_float16(array.type) else array).cast(TEXT)
    whole = (np.abs(values) < 1e16) & (values == np.floor(values))
    if whole.any():
        digits = to_arrow(values[whole].astype(np.int64)).cast(TEXT)
        text = pc.replace_with_mask(text, to_arrow(whole), join(digits, ".0"))
    return pc.if_else(to_arrow(np.isnan(values)), literal(""), text)


def beyond_ascii(text: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """`text` with `change` applied to each cell that is not ASCII."""
    if content(text).isascii():
        return text
    return rewrite(text, ~to_numpy(pc.string_is_ascii(text), np.bool_, True), change)


def tidy(text: pa.Array) -> pa.Array:
    """Cells normalised and trimmed, and out of the `="007"` with which exports protect zeros."""
    text = pc.ascii_trim_whitespace(beyond_ascii(text, normalise))
    if b'"' in content(text):
        text = pc.replace_substring_regex(text, r'^="([^"]*)"$', r"\1")
    return text


def escape_formulas(text: pa.Array) -> pa.Array:
    """Puts an apostrophe before each cell that a spreadsheet would run. Numbers stay as they are."""
    data = content(text)
    if not any(mark in data for mark in b"=+-@\t\r\xef"):
        return text
    risky = matches(text, "^" + _FORMULA)
    if not risky.any():
        return text
    return pc.if_else(to_arrow(risky & ~matches(text, _SIGNED_NUMBER)), join("'", text), text)


def unescape_formulas(text: pa.Array) -> pa.Array:
    if b"'" not in content(text):
        return text
    return pc.replace_substring_regex(text, f"^'({_FORMULA})", r"\1", max_replacements=1)
