"""How large a table may be."""

from parties.errors import InputError

MAX_ROWS = 100_000_000
MAX_COLUMNS = 20_000
MAX_CELL_BYTES = 100_000
MAX_LINE_BYTES = 32 << 20
MAX_EMPTY_ROWS = 2_000_000  # beyond two for each real row; a spreadsheet may export a million
MAX_FILLED_CELLS = 100_000_000  # that short rows lack, beyond one for each byte of the file
UNPACKED_FREELY = 256 << 20
MAX_UNPACKING = 500  # times a file's own size, beyond UNPACKED_FREELY
MAX_DENSE_BYTES = 4 << 30  # a sparse matrix, with its zeros
MAX_SHEET_BYTES = 2 << 30  # a workbook, unzipped
MAX_SHEET_CELLS = 200_000_000  # from the first cell to the furthest with a value
MAX_CLASSES = 1_000
MAX_THREADS = 4  # each holds a block of the file, or copies of a column


def check_size(source: str, *, rows: int = 0, columns: int = 0) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{source} has over {MAX_ROWS:,} rows, which is the limit. Use a sample of them.")
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Remove some, or pass the features as an array."
        )


def unpacking_limit(packed: int) -> int:
    return max(UNPACKED_FREELY, MAX_UNPACKING * packed)


def check_unpacked(source: str, unpacked: int, packed: int) -> None:
    if unpacked > unpacking_limit(packed):
        raise InputError(
            f"{source} unpacks to over {UNPACKED_FREELY >> 20} MiB and over {MAX_UNPACKING} times its size, "
            "which is the limit. Remove what repeats, or save it as a plain CSV file."
        )


def check_empty_rows(source: str, empty: int, rows: int) -> None:
    if empty > MAX_EMPTY_ROWS + 2 * rows:
        raise InputError(f"{source} has over {MAX_EMPTY_ROWS:,} empty rows, which is the limit. Remove them.")


def long_cell(source: str, row: int, column: str | None = None) -> InputError:
    where = f'row {row}, column "{column}"' if column else f"row {row}"
    return InputError(
        f"{source}: a cell on {where} is longer than the limit of {MAX_CELL_BYTES:,} bytes. "
        "Shorten it, or close the quote that opens it."
    )
