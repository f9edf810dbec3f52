"""IDs as exact text, and what to do with repeated ones."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from parties.data.names import Header, counted, normalise, quoted
from parties.data.parse.id_formats import likely_format, spell_ids
from parties.data.read.source import Source
from parties.data.spec import IdRules, TableSpec
from parties.data.text import as_text, beyond_ascii, exact_decimals, tidy
from parties.data.vectors import (
    TEXT,
    Rows,
    content,
    join,
    lengths,
    matches,
    nullify,
    offsets,
    strings,
    to_numpy,
)
from parties.errors import InputError

# A hexadecimal ID such as 12e45 has neither a point nor a sign. Floats of 17 digits are past exactness.
_ROUNDED = r"^-?(?:\d(?:[.,]\d+[eE]\+?|[eE]\+)\d+|(?:\d{17,}|9\d{15})\.0)$"
# As floats and a database's decimals are written. 1.000 may be a thousand.
_WHOLE = r"^(-?(?:0|[1-9]\d*))\.(?:00?|0{4,})$|^(-?(?:0|[1-9]\d{3,}))\.000$"
_FLOAT_DIGITS = {16: 11, 32: 24, 64: 53}
_LONGEST_HASHED = 64
_HINT_ROWS = 2_000


class Scan:
    """An iterator over a table's rows, in batches, with every cell as the text that was read."""

    def __init__(self, source: Source) -> None:
        self.source = source.name
        self.names = source.header.names
        self.notes = source.notes
        self.row_number = source.row_number
        self._source = source
        self._batches = self._read()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self

    def __next__(self) -> pa.RecordBatch:
        return next(self._batches)

    def _read(self) -> Iterator[pa.RecordBatch]:
        start = 0
        for columns in self._source.batches():
            for position in self._source.id_positions:
                columns[position] = exact_text(self._source, position, columns[position], start)
            start += len(columns[0])
            yield pa.RecordBatch.from_arrays([as_text(column) for column in columns], self.names)


def scan(data: Any, spec: TableSpec, *, name: str, ids: Any = None) -> Scan:
    """Reads a table of any length in bounded memory. IDs that have lost digits are refused."""
    return Scan(Source(data, spec, name, ids))


def exact_text(source: Source, position: int, column: pa.Array, start: int) -> pa.Array:
    """A run of an ID column, beginning at row `start`, as text."""
    text = _as_id(column)
    if (rounded := _first_rounded(column, text)) is not None:
        where = f"row {source.row_number(start + rounded)}, column {quoted(source.header.names[position])}"
        raise _rounding_error(f"{source.name}, {where}: ID", text[rounded])
    return text


def _as_id(column: pa.Array) -> pa.Array:
    return exact_decimals(column) if pa.types.is_decimal(column.type) else as_text(column)


def _first_rounded(column: pa.Array, text: pa.Array) -> int | None:
    if pa.types.is_floating(column.type):
        values = np.nan_to_num(to_numpy(column, np.float64))
        bad = (np.abs(values) >= 2.0 ** _FLOAT_DIGITS[column.type.bit_width]) | (values != np.floor(values))
    elif any(map(content(text).__contains__, b".,+")):
        text = pc.ascii_trim_whitespace(text)
        bad = matches(text, _ROUNDED)
        for row in np.flatnonzero(bad & matches(text, r"^\d{16}\.0$")):
            bad[row] = int(text[row].as_py()[:-2]) >= 2**53
    else:
        return None
    return int(bad.argmax()) if bad.any() else None


def _rounding_error(where: str, value: pa.Scalar) -> InputError:
    return InputError(
        f"{where} {quoted(value.as_py())} was stored as a floating-point number, as spreadsheets do, so its "
        "digits are not exact. Export the IDs again from their source, as text (in pandas, with dtype=str)."
    )


def canonical_ids(batch: pa.RecordBatch | pa.Table, spec: TableSpec, rules: IdRules) -> pa.Array:
    """What the parties compare: one large string a row, or null where any part of the ID is blank."""
    header = Header("The table", batch.schema.names)
    parts = []
    for name in spec.id_columns:
        column = batch.column(header.find(name, "id_column names"))
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        parts.append(_as_id(column))
        if (rounded := _first_rounded(column, parts[-1])) is not None:
            raise _rounding_error("ID", parts[-1][rounded])
    return combine(parts, rules)


def combine(columns: Sequence[pa.Array], rules: IdRules) -> pa.Array:
    parts = [canonical_part(column, rules) for column in columns]
    if len(parts) == 1:
        return parts[0]
    # With each part's length before it, no two keys can spell the same.
    return join(*(join(pc.binary_length(part).cast(TEXT), ":", part) for part in parts), separator=" ")


def canonical_part(text: pa.Array, rules: IdRules) -> pa.Array:
    """One ID column as it is compared, with nulls for blank cells."""
    text = tidy(text)
    if b".0" in content(text):
        text = pc.replace_substring_regex(text, _WHOLE, r"\1\2")
    if rules.id_format:
        text = spell_ids(text, rules.id_format, rules.phone_region)
    if rules.fold_case:
        text = pc.ascii_lower(beyond_ascii(text, lambda cell: normalise(cell.casefold())))
    blank = lengths(text) == 0
    if rules.drop_leading_zeros:
        text = pc.ascii_lpad(pc.ascii_ltrim(text, "0"), 1, "0")
    return nullify(text, blank)


def representatives(groups: Rows, policy: str, refuse: Callable[[int, int], Exception]) -> Rows:
    """For each row, the row that stands for its ID under the `duplicates` policy, or -1 if none does.

    Rows with one ID share a number in `groups`, below the count of rows; blank IDs have -1. Under "error",
    `refuse` is given the first two rows of the earliest repeat, and what it returns is raised.
    """
    rows = np.flatnonzero(groups >= 0)
    own = groups[rows]
    counts = np.bincount(own)
    chosen = np.full(len(counts), -1 if policy == "last" else len(groups))
    (np.maximum if policy == "last" else np.minimum).at(chosen, own, rows)
    if policy == "error" and (repeats := rows[chosen[own] != rows]).size:
        raise refuse(int(chosen[groups[repeats[0]]]), int(repeats[0]))
    if policy == "drop":
        chosen[counts > 1] = -1
    result = np.full(len(groups), -1)
    result[rows] = chosen[own]
    return result


def group_ids(ids: pa.Array) -> Rows:
    """The `groups` of canonical IDs that fit in memory."""
    if not ids.null_count and _surely_distinct(ids):
        return np.arange(len(ids))
    return to_numpy(ids.dictionary_encode().indices, np.int32, -1)


def _surely_distinct(ids: pa.Array) -> bool:
    """Whether a quick hash already tells all IDs apart, as it does in most tables."""
    sizes, starts = lengths(ids), offsets(ids)[:-1] - offsets(ids)[0]
    if not len(ids) or sizes.max() > _LONGEST_HASHED:
        return False
    data = content(ids) + bytes(_LONGEST_HASHED + 8)
    words: Any = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # one at every byte
    masks = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
    hashes = sizes.astype(np.uint64)
    for first in range(0, sizes.max(), 8):
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
        hashes ^= words[starts + first] & masks[np.clip(sizes - first, 0, 8)]
    hashes.sort()
    return bool((hashes[1:] != hashes[:-1]).all())


def duplicate_error(source: str, parts: Sequence[str], first_row: int, second_row: int) -> InputError:
    return InputError(
        f"{source}: ID {', '.join(map(quoted, parts))} is on rows {first_row} and {second_row}. "
        'Remove one, or set duplicates = "first", "last" or "drop". The active party can also "keep" them.'
    )


def id_terms(columns: int, *, exact: bool) -> dict[str, int]:
    """What the parties compare beside the rules. IDs of different numbers of columns never match."""
    return {"the number of ID columns (id_column)": columns} if exact else {}


def id_notes(source: str, policy: str, blank: int, repeated: int) -> list[str]:
    """Warnings of the rows that can never match."""
    notes = [f"{source}: {counted(blank, 'row')} with a blank ID cannot match."] if blank else []
    if repeated:
        notes.append(
            f'{source}: {counted(repeated, "row")} with a repeated ID left out (duplicates = "{policy}").'
        )
    return notes


def id_hint(source: str, columns: Sequence[pa.Array], rules: IdRules) -> str:
    """The look of a party's own ID columns, for its owner to compare with the partners' by other means."""
    step = max(len(columns[0]) // _HINT_ROWS, 1)
    samples = [[cell for cell in tidy(as_text(column[::step])).to_pylist() if cell] for column in columns]
    if not all(samples):
        return f"{source}: the IDs are blank. Check id_column."
    cells = [cell for sample in samples for cell in sample]
    remedies = ["prefixes and punctuation must be the same"]
    if len(columns) > 1:
        remedies.append(f"every party needs {len(columns)} ID columns, in one order")
    if not rules.id_format and (kind := likely_format(strings(cells))):
        remedies.append(f'id_format = "{kind}" gives such IDs one spelling')
    if rules.id_format == "phone" and not rules.phone_region:
        remedies.append('phone_region, such as "US", names the country of numbers that have no code')
    if not rules.fold_case and any(cell.lower() != cell.upper() for cell in cells):
        remedies.append("fold_case = true ignores letter case")
    if not rules.drop_leading_zeros and any(cell[0].isdigit() for cell in cells):
        remedies.append("drop_leading_zeros = true makes 007 match 7")
    looks = ", then ".join(map(_look, samples))
    return (
        f"{source}: the IDs look like {looks}. Compare that with your partners' IDs: {'; '.join(remedies)}."
    )


def _look(cells: list[str]) -> str:
    shortest, longest = min(map(len, cells)), max(map(len, cells))
    usual = Counter(map(len, cells)).most_common(1)[0][0]
    text = "".join(cells)
    tests = {
        "digits": str.isdigit,
        "capitals": str.isupper,
        "small letters": str.islower,
        "spaces": str.isspace,
    }
    traits = [trait for trait, test in tests.items() if any(map(test, text))]
    traits += [quoted(mark) for mark in sorted(set(text)) if not mark.isalnum() and not mark.isspace()][:4]
    if any(cell.startswith("0") and len(cell) > 1 for cell in cells):
        traits.append("leading zeros")
    size = str(longest) if shortest == longest else f"{shortest} to {longest}"
    example = min(cell for cell in cells if len(cell) == usual)
    return f"{quoted(example)} ({size} characters{''.join(', ' + trait for trait in traits)})"
