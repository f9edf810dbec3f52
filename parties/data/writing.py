"""CSV files that are safe to open in a spreadsheet."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from parties.data.read.frames import Frame
from parties.data.text import as_text, escape_formulas
from parties.data.vectors import content, join, lengths, literal, matches, strings, to_arrow
from parties.files import atomic_file

_BATCH_ROWS = 65_536


def write_csv(rows: Any, path: str | os.PathLike[str]) -> None:
    """Writes a DataFrame, an Arrow table or batch, or an iterable of batches, as UTF-8, atomically.

    Numbers are unchanged. Any other cell that a spreadsheet would run gets a leading apostrophe, which
    `load` and `scan` remove. An iterable's first batch, which may be empty, gives the header.
    """
    header: list[str] | None = None
    batches: Iterable[pa.RecordBatch] = rows
    if hasattr(rows, "iloc"):
        frame = Frame([(str(name), values) for name, values in rows.items()])
        header, batches = frame.header, frame.batches()
    elif isinstance(rows, pa.Table):
        header, batches = rows.column_names, rows.to_batches(_BATCH_ROWS)
    elif isinstance(rows, pa.RecordBatch):
        batches = [rows]
    with atomic_file(Path(path)) as file:
        if header is not None:
            file.write(_lines([strings([name]) for name in header]))
        for batch in batches:
            if header is None:
                header = batch.schema.names
                file.write(_lines([strings([name]) for name in header]))
            file.write(_lines(batch.columns))


def _lines(columns: list[pa.Array]) -> bytes:
    cells = [_quote(escape_formulas(as_text(column))) for column in columns]
    if len(cells) == 1:  # or a blank cell would be an empty line
        cells = [pc.if_else(to_arrow(lengths(cells[0]) == 0), literal('""'), cells[0])]
    return content(join(*cells[:-1], join(cells[-1], "\n"), separator=","))


def _quote(text: pa.Array) -> pa.Array:
    # Semicolons and tabs too: where they are the local separator, the text after one would start a cell.
    if not any(map(content(text).__contains__, b'",;\t\r\n ')):
        return text
    enclosed = join('"', pc.replace_substring(text, '"', '""'), '"')
    return pc.if_else(to_arrow(matches(text, r'^ |[",;\t\r\n]')), enclosed, text)
