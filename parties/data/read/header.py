"""Finding a table's header below titles, notes and empty rows."""

from collections.abc import Sequence
from statistics import median_low

from parties.data.names import header_key
from parties.data.spec import TableSpec

SAMPLE_ROWS = 200


def names_the_ids(row: Sequence[str], spec: TableSpec) -> bool:
    return set(map(header_key, spec.id_columns)) <= {header_key(cell.lstrip("#'")) for cell in row}


def find_header(rows: Sequence[Sequence[str]], spec: TableSpec) -> int | None:
    """The header's position among a table's first rows, or None if they are all empty.

    It is the fullest row that names the ID columns. Failing that, it is the first row as full as the data,
    so that the error can suggest the right name.
    """
    if spec.header_row is not None:
        return spec.header_row - 1 if spec.header_row <= len(rows) else None
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        return None
    # Numbers are not names, and passing over them keeps wide tables quick.
    words = [[cell for cell in row if cell.strip("-.0123456789")] for row in rows]
    named = [i for i, row in enumerate(words) if names_the_ids(row, spec)]
    usual = median_low(count for count in filled if count)
    first_full = next(i for i, count in enumerate(filled) if count >= usual)
    if not named:
        return first_full
    # A full row that names them is the header, even if an ID further down is spelled like its column.
    return next((i for i in named if filled[i] >= usual), max(named, key=filled.__getitem__))
