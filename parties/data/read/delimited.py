"""CSV and its relatives. Arrow parses the regular blocks of a file, and Python's csv the ragged ones."""

import csv
import re
from array import array
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import chain, islice, zip_longest
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from parties.data.limits import (
    MAX_COLUMNS,
    MAX_FILLED_CELLS,
    MAX_THREADS,
    check_empty_rows,
    check_size,
    long_cell,
)
from parties.data.names import quoted
from parties.data.read.decoding import check_packing, count_lines, detect_encoding, utf8_blocks
from parties.data.read.fast_floats import FloatReader
from parties.data.read.header import SAMPLE_ROWS, find_header, names_the_ids
from parties.data.spec import TableSpec
from parties.data.vectors import TEXT, strings
from parties.errors import InputError
from parties.workers import cores, open_workers

_SEPARATORS = ",;\t| "
_DECLARED = re.compile(rb'"?sep=([,;\t|])"?[,;\t]*\r?\n', re.IGNORECASE)
_REMARK = re.compile(r"#.*|```\w*|[-=+]{3,}|[^,;\t| ]* [^,;\t|]*")


class Delimited:
    """A text file's header, and its rows below that. Empty lines come as rows, or are noted in `blanks`."""

    def __init__(
        self, path: Path, source: str, spec: TableSpec, notes: list[str], trained: str | None
    ) -> None:
        self.path, self.source, self.notes = path, source, notes
        self._topics: set[str] = set()
        self.blanks = array("q")  # for each empty line that was left out, the rows given before it
        self._room = 0  # for the cells that short rows lack
        check_packing(path, source)
        self.encoding = detect_encoding(path, source, spec.encoding, trained, notes)
        head = next(self._blocks(), b"")
        declared = _DECLARED.match(head)
        count = SAMPLE_ROWS + (spec.header_row or 0)
        lines = [line.decode() for line in islice(head.splitlines(keepends=True), 10 * count)]
        self.top = [line[:2000] for line in lines[:20]]
        choices = spec.separator or (declared[1].decode() if declared else _SEPARATORS)
        layouts = [_Layout(lines, separator, spec, count) for separator in choices]
        best = max(layouts, key=lambda layout: layout.score)
        if best.position is None:
            if best.overlong:
                raise long_cell(source, len(best.rows) + 1)
            raise InputError(
                f"{source} has no row {spec.header_row}. Correct header_row."
                if spec.header_row
                else f"{source} is empty. Give a table with a header and rows."
            )
        self.separator = best.separator
        self.header = best.rows[best.position]
        self.header_row = best.position + 1
        check_size(source, columns=best.widths[best.position])
        self._skip = len("".join(lines[: best.ends[best.position]]).encode())
        # Arrow parses a block in pieces, which should fit the cache and must hold a whole line.
        self._piece_bytes = max(1 << 20, 256 * len(self.header))
        self._names = [str(position) for position in range(len(self.header))]

    def describe(self) -> str:
        return f"{self.encoding} text, separated by {quoted(self.separator)}, header on row {self.header_row}"

    def batches(self, plain: Mapping[int, str | None] | None = None) -> Iterator[pa.RecordBatch]:
        """Text, except that columns in `plain`, which may change between batches, may come as floats."""
        floats = FloatReader(self.separator, len(self.header), {} if plain is None else plain)

        def attempt(block: bytes) -> tuple[bytes, pa.RecordBatch | None]:
            # Arrow would give every cell to each of a great many empty lines.
            if count_lines(block) * max(len(self.header), 8) > 4 * len(block):
                return block, None
            return block, self._parse_with_kernel(block, floats) or self._parse_regular(block, self._names)

        blocks = self._blocks()
        given, self.blanks, self._room = 0, array("q"), MAX_FILLED_CELLS
        with open_workers(min(cores(), MAX_THREADS)) as workers:
            attempts = workers.map(attempt, filter(None, chain([next(blocks, b"")[self._skip :]], blocks)))
            for block, regular in attempts:
                self._room += len(block)
                if batch := regular or self._parse_ragged(block, (later for later, _ in attempts), given):
                    given += len(batch)
                    yield batch

    def _blocks(self) -> Iterator[bytes]:
        # Ctrl-Z ends the files of some old Windows programs.
        return (block.removesuffix(b"\x1a") for block in utf8_blocks(self.path, self.source, self.encoding))

    def _parse_with_kernel(self, block: bytes, floats: FloatReader) -> pa.RecordBatch | None:
        if (parts := floats.read(block)) is None:
            return None
        numbers, rest = parts
        text = self._parse_regular(rest, [name for p, name in enumerate(self._names) if p not in numbers])
        if text is None:
            return None
        others = iter(text.columns)
        columns = [numbers[p] if p in numbers else next(others) for p in range(len(self._names))]
        return pa.RecordBatch.from_arrays(columns, self._names)

    def _parse_regular(self, block: bytes, names: list[str]) -> pa.RecordBatch | None:
        """The block's rows, if each is one line with a cell for every column."""
        has_quotes = b'"' in block
        if self._is_padded(block) or (has_quotes and block.count(b'"') % 2):
            return None
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=names, block_size=self._piece_bytes, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        batch = table.combine_chunks().to_batches()[0]
        if has_quotes:
            lines = count_lines(block) + (not block.endswith(b"\n"))
            if len(batch) != lines or "\n" in batch.columns[-1][-1].as_py():
                return None
        return batch

    def _is_padded(self, block: bytes) -> bool:
        """Whether spaces after a separator belong to it, as in `a, "b, c"`."""
        return self.separator == " " or (b'"' in block and f'{self.separator} "'.encode() in block)

    def _parse_ragged(self, block: bytes, blocks: Iterator[bytes], given: int) -> pa.RecordBatch | None:
        """The block's rows, and those of later blocks for as long as a quoted cell runs on into them."""
        pending = deque(block.splitlines(keepends=True))
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for more in chain([b""], blocks):
                pending.extend(more.splitlines(keepends=True))
                while pending:
                    taken.append(pending.popleft().decode())
                    yield taken[-1]
            taken.append("")

        reader = csv.reader(lines(), delimiter=self.separator, skipinitialspace=self._is_padded(block))
        rows: list[list[str]] = []
        while pending:
            if pending[0].isspace():
                done = given + len(rows)
                while pending and pending[0].isspace():
                    pending.popleft()
                    self.blanks.append(done)
                check_empty_rows(self.source, len(self.blanks), done)
                continue
            number = self.header_row + 1 + given + len(rows) + len(self.blanks)
            taken.clear()
            try:
                cells = next(reader)
            except csv.Error:
                raise long_cell(self.source, number) from None
            if len(taken) > 1:
                self._check_quotes(taken, number)
            rows.append(cells if len(cells) == len(self.header) else self._fit(cells, number, taken[-1]))
        if not rows:
            return None
        columns = [strings(column) for column in zip_longest(*rows, fillvalue="")]
        columns += [strings([""] * len(rows))] * (len(self._names) - len(columns))
        return pa.RecordBatch.from_arrays(columns, self._names)

    def _check_quotes(self, lines: list[str], number: int) -> None:
        """A stray quote swallows the rows below it, so a row of several lines must be quoted properly."""
        try:
            next(csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error:
            raise InputError(
                f"{self.source}: a quote opens on row {number} and is not closed. "
                'Close it, or write it as "" inside a quoted cell.'
            ) from None

    def _fit(self, cells: list[str], number: int, line: str) -> list[str]:
        """The cells of a row that is not as wide as the header, at most as many."""
        width = len(self.header)
        self._room -= max(width - len(cells), 0)
        if self._room < 0:
            raise InputError(
                f"{self.source}: the rows up to row {number} lack over {MAX_FILLED_CELLS:,} of the header's "
                "cells, which is the limit. Complete them, or set separator or header_row."
            )
        if not any(map(str.strip, cells)):
            return []
        if len(cells) > width and not any(map(str.strip, cells[width:])):
            return cells[:width]
        if len(cells) == 1 and _REMARK.fullmatch(cells[0].strip()):
            self._note(
                "remark", f"row {number}, {quoted(cells[0])}, and any like it were skipped as remarks."
            )
            return []
        problem = f"{self.source}: row {number} has {len(cells)} cells where the header has {width}."
        if len(cells) > width:
            raise InputError(
                f"{problem} Put quotes around cells that hold {quoted(self.separator)}, "
                "or set separator or header_row."
            )
        if not line.endswith(("\n", "\r")) and "short" not in self._topics:
            raise InputError(
                f"{problem} The file seems cut off: copy it again, or complete or remove that row."
            )
        self._note("short", f"row {number} and any others short of cells were filled up with missing values.")
        return cells

    def _note(self, topic: str, sentence: str) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            self.notes.append(f"{self.source}: {sentence}")


class _Layout:
    """A file's first rows, as they look with one separator."""

    def __init__(self, lines: list[str], separator: str, spec: TableSpec, count: int) -> None:
        self.separator = separator
        self.rows: list[list[str]] = []
        self.ends: list[int] = []
        self.widths: list[int] = []
        self.overlong = False
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            for row in islice(reader, count):
                self.rows.append(row[: MAX_COLUMNS + 1])
                self.widths.append(len(row))
                self.ends.append(reader.line_num)
        except csv.Error:
            self.overlong = True
        self.position = find_header(self.rows, spec)
        self.score = (False, False, False, 0)
        if self.position is not None:
            header, body = self.rows[self.position], [row for row in self.rows[self.position + 1 :] if row]
            regular = sum(len(row) == len(header) for row in body) >= 0.9 * len(body)
            named = names_the_ids(header, spec)
            # Spaces are inside so many cells that they separate only where nothing else does.
            if separator != " " or (named and regular and body):
                self.score = (named, separator != " ", regular and len(header) > 1, len(header))
