"""Workbooks: xlsx, and the older and open formats that calamine also reads."""

import datetime
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from parties.data.names import fold, quoted
from parties.data.read import workbooks
from parties.data.read.header import SAMPLE_ROWS, find_header, names_the_ids
from parties.data.spec import TableSpec
from parties.data.vectors import TEXT, strings, to_arrow
from parties.errors import InputError, suggest

_BATCH_ROWS = 16_384
_EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits
_LAST_TIME = datetime.date(1904, 2, 1)  # an earlier date may be a time of over 24 hours
_NO_DATE = "#DATE!"


class Sheet:
    """One sheet's header, and its rows below that, empty ones included."""

    def __init__(self, path: Path, source: str, spec: TableSpec, notes: list[str]) -> None:
        self._path, self._source, self._notes = path, source, notes
        self._loaded: dict[str, CalamineSheet] = {}  # held only until the first pass over the rows
        check_workbook(path, source)
        with _reading(source):
            self._name, top = self._choose(spec)
        position = find_header(top, spec)
        if position is None:
            raise InputError(f"{source}: sheet {quoted(self._name)} has no header. Set sheet or header_row.")
        self.header = top[position]
        self.header_row = position + 1

    def describe(self) -> str:
        return f"sheet {quoted(self._name)}, header on row {self.header_row}"

    def batches(self) -> Iterator[pa.RecordBatch]:
        with _reading(self._source):
            sheet, self._loaded = (self._loaded or self._load([self._name]))[self._name], {}
            early = _EarlyDates(self._path, sheet, self.header_row)
            rows, start = islice(sheet.iter_rows(), self.header_row, None), 0
            while chunk := list(islice(rows, _BATCH_ROWS)):
                columns = []
                for position, cells in enumerate(zip(*chunk, strict=True)):
                    if datetime.time in (kinds := set(map(type, cells))):
                        cells = early.restore(cells, position, start)
                        self._note_lost(cells, position, start)
                    columns.append(_column(cells, kinds))
                start += len(chunk)
                yield pa.RecordBatch.from_arrays(columns, [str(i) for i in range(len(columns))])

    def _note_lost(self, cells: Sequence[Any], position: int, start: int) -> None:
        where = f"{self._source}: column {quoted(self.header[position])} has a date"
        if _NO_DATE in cells and not any(note.startswith(where) for note in self._notes):
            self._notes.append(
                f"{where} on row {self.header_row + 1 + start + cells.index(_NO_DATE)} that cannot be read: "
                "it is before the year 1, or before 1900 in a format other than xlsx. Write it as text."
            )

    def _choose(self, spec: TableSpec) -> tuple[str, list[list[str]]]:
        """The sheet that the job names, or else the only visible one that holds the table."""
        count = SAMPLE_ROWS + (spec.header_row or 0)
        self._loaded = self._load(None if spec.sheet is None else [spec.sheet])
        tops = {
            name: [[_spell(cell) for cell in row] for row in islice(sheet.iter_rows(), count)]
            for name, sheet in self._loaded.items()
            if sheet.height
        }
        if not tops:
            raise InputError(f"{self._source} has no rows on that sheet. Fill it, or set sheet.")
        names = [name for name, top in tops.items() if any(names_the_ids(row, spec) for row in top)] or [
            *tops
        ]
        if len(names) > 1:
            raise InputError(
                f"{self._source} has several sheets that could be it: {', '.join(map(quoted, names))}. "
                f"Name one, as in sheet = {quoted(names[0])}."
            )
        return names[0], tops[names[0]]

    def _load(self, wanted: Sequence[str | int] | None) -> dict[str, CalamineSheet]:
        with open(self._path, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if wanted is None:
                names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            else:
                names = [self._find(sheet, book.sheet_names) for sheet in wanted]
            return {name: book.get_sheet_by_name(name) for name in names}

    def _find(self, sheet: str | int, names: list[str]) -> str:
        if isinstance(sheet, int) and sheet <= len(names):
            return names[sheet - 1]
        for name in names:
            if fold(name) == fold(str(sheet)):
                return name
        raise InputError(f"{self._source} has no sheet {quoted(sheet)}. {suggest(str(sheet), names)}")


def check_workbook(path: Path, source: str) -> None:
    with _reading(source):
        if zipfile.is_zipfile(path):
            workbooks.check_size(path, source)


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OverflowError as error:
        raise InputError(
            f"{source} has a number that is too large for its format as a date or a time. "
            "Format its column as numbers."
        ) from error
    except (CalamineError, OSError, ValueError, ExpatError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read the workbook {source}: {error}. Save it again, with no password."
        ) from error


class _EarlyDates:
    """Dates before a workbook's day 1, of which calamine gives only the time of day."""

    def __init__(self, path: Path, sheet: CalamineSheet, header_row: int) -> None:
        self._path, self._sheet, self._header_row = path, sheet, header_row

    def restore(self, cells: tuple[Any, ...], position: int, start: int) -> tuple[Any, ...]:
        """A run of a column from row `start`, with dates for its times if it is a column of dates."""
        dated, counts = self._survey
        if position not in dated:
            return cells
        return tuple(
            self._date(cell, counts.get((row, position), 0)) if type(cell) is datetime.time else cell
            for row, cell in enumerate(cells, start)
        )

    def _date(self, time: datetime.time, days: float) -> datetime.datetime | str:
        if self._day_zero is None or days < -(self._day_zero.toordinal() - 1):
            return _NO_DATE
        return datetime.datetime.combine(self._day_zero + datetime.timedelta(days // 1), time)

    @cached_property
    def _day_zero(self) -> datetime.date | None:
        if not workbooks.is_xlsx(self._path):
            return None
        is_late = workbooks.counts_from_1904(self._path)
        return datetime.date(1904, 1, 1) if is_late else datetime.date(1899, 12, 30)

    @cached_property
    def _survey(self) -> tuple[set[int], dict[tuple[int, int], float]]:
        """The columns of dates, and by row and column the day count of each time that has a negative one."""
        rows = islice(self._sheet.iter_rows(), self._header_row, None)
        rows_again = None
        if self._day_zero and (copy := workbooks.without_formats(self._path)):
            with CalamineWorkbook.from_filelike(copy) as book:
                rows_again = islice(
                    book.get_sheet_by_name(self._sheet.name).iter_rows(), self._header_row, None
                )
        dated, counts = set(), {}
        for number, row in enumerate(rows):
            raw = next(rows_again) if rows_again else None
            for position, cell in enumerate(row):
                if isinstance(cell, datetime.date) and cell.toordinal() > _LAST_TIME.toordinal():
                    dated.add(position)
                elif (
                    raw and type(cell) is datetime.time and type(days := raw[position]) is float and days < 0
                ):
                    counts[number, position] = days
                    dated |= {position} if days <= -1 else set()
        return dated, counts


def _column(cells: Sequence[Any], kinds: set[type]) -> pa.Array:
    """Fractions stay numbers, so that no decimal mark has to be guessed. All else is text."""
    if kinds == {str}:
        return strings(cells)
    if kinds <= {float, int} or (kinds <= {float, int, str} and not any(c for c in cells if type(c) is str)):
        values = np.array(
            [np.nan if cell == "" else cell for cell in cells] if str in kinds else cells, float
        )
        if (values % 1 > 0).any():
            return to_arrow(values)
        if (np.abs(values) < _EXACT_BELOW).all():
            return to_arrow(values.astype(np.int64)).cast(TEXT)
    return strings([_spell(cell) for cell in cells])


def _spell(cell: Any) -> str:
    if type(cell) in (float, int):
        if abs(cell) >= _EXACT_BELOW:
            return np.format_float_scientific(float(cell), trim="-")
        return str(int(cell)) if cell == int(cell) else repr(cell)
    if isinstance(cell, datetime.timedelta):
        return _spell(cell.total_seconds())
    return str(cell)
