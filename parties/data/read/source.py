"""Any table as a header and batches of rows, whatever it was saved as."""

import os
import re
import zipfile
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from parties.data.limits import MAX_CELL_BYTES, check_empty_rows, check_size, long_cell
from parties.data.names import Header, fold, header_key, quoted
from parties.data.read.database import Database, is_url
from parties.data.read.decoding import check_packing
from parties.data.read.delimited import Delimited
from parties.data.read.frames import Frame, PandasHints, as_columns, label_names, named_columns, to_array
from parties.data.read.inputs import Inputs
from parties.data.read.parquet import Parquet, is_parquet
from parties.data.read.sheets import Sheet, check_workbook
from parties.data.read.unsupported import unsupported_format
from parties.data.spec import TableSpec
from parties.data.text import as_text, tidy, unescape_formulas
from parties.data.vectors import TEXT, Flags, among, lengths, matches, strings, to_arrow, to_numpy
from parties.errors import InputError, suggest

_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale", "合计", "总计"}
_WIDEST_TABULAR_ARRAY = 4_096


class Reader(Protocol):
    @property
    def header(self) -> list[str]: ...

    @property
    def header_row(self) -> int: ...

    def batches(self) -> Iterator[pa.RecordBatch]: ...

    def describe(self) -> str: ...


class Source:
    """A table that can be read as often as needed, without its empty rows and repeated headers.

    `trained` is the encoding of a model's training file, which takes the place of a guess.
    """

    def __init__(
        self,
        data: Any,
        spec: TableSpec,
        name: str,
        ids: Any = None,
        labels: Any = None,
        trained: str | None = None,
    ) -> None:
        self.notes: list[str] = []
        self.id_names, self.label_names = spec.id_columns, label_names(spec, labels)
        self.array: NDArray[Any] | None = None  # features that are not columns, such as images
        self.inputs = data if isinstance(data, Inputs) else None
        self.row_shape: tuple[int, ...] | None = None  # where the features came as an array
        self.keeps_shape = False
        self.index: Any = next((given.index for given in (data, ids) if hasattr(given, "iloc")), None)
        self.reader: Reader
        self.database: Database | None = None
        if isinstance(data, str | os.PathLike):
            if ids is not None or labels is not None:
                raise InputError(
                    f"{name}: a file holds its own IDs and labels. Use id_column and label_column."
                )
            if is_url(data):
                self.database = Database(str(data), spec, name)
                self.name, self.reader = self.database.name, Frame(self.database.read())
            else:
                path = Path(data).expanduser()
                self.name = path.name or str(path)
                self.reader = _open_file(path, self.name, spec, self.notes, trained)
        else:
            self.name = f"{name}'s table"
            self.reader = self._open_frame(data, spec, ids, labels)
        self.hints = self.reader.hints if isinstance(self.reader, Frame | Parquet) else PandasHints()
        check_size(self.name, columns=len(self.reader.header))
        names = [
            " ".join(cell.split()) for cell in unescape_formulas(strings(self.reader.header)).to_pylist()
        ]
        if names and names[0].startswith("#") and header_key(names[0][1:]) in map(header_key, self.id_names):
            names[0] = names[0][1:].strip()  # as numpy.savetxt writes a header
        self.header = Header(self.name, names)
        try:
            self.id_positions = [self.header.find(column, "id_column names") for column in self.id_names]
        except InputError as error:
            if not isinstance(self.reader, Delimited):
                raise
            raise unsupported_format(self.name, _head(self.reader.path), self.reader.top) or error from None
        self._skipped = np.empty(0, np.int64)

    @property
    def separator(self) -> str | None:
        return self.reader.separator if isinstance(self.reader, Delimited) else None

    @property
    def encoding(self) -> str:
        return self.reader.encoding if isinstance(self.reader, Delimited) else "utf-8"

    def is_unnamed(self, position: int) -> bool:
        return bool(_UNNAMED.fullmatch(self.header.names[position]))

    def declared_kind(self, position: int) -> str | None:
        if self.reader.header[position] in self.hints.categories:
            return "category"
        return "number" if self.keeps_shape else None

    def row_number(self, position: int) -> int:
        """The number that a spreadsheet shows beside a row that `batches` has given. Frames count from 1."""
        position = int(position + np.searchsorted(self._skipped, position, side="right"))
        if isinstance(self.reader, Delimited):
            position += bisect_right(self.reader.blanks, position)
        return self.reader.header_row + 1 + position

    def batches(self, plain: Mapping[int, str | None] | None = None) -> Iterator[list[pa.Array]]:
        """Runs of rows, as one array a column. Text is `TEXT` with no nulls; other types stay as they are.

        Columns of a text file that the caller lists in `plain`, with their decimal marks, may come as floats.
        """
        reader = self.reader
        batches = reader.batches(plain) if isinstance(reader, Delimited) else reader.batches()
        self._skipped = np.empty(0, np.int64)
        count = 0
        for batch, following in pairwise(chain(batches, [None])):
            assert batch is not None
            columns = [_simplify(column) for column in batch.columns]
            if self.reader.header_row and (skip := self._not_rows(columns, last=following is None)).any():
                self._skipped = np.append(self._skipped, count + np.cumsum(~skip)[skip])
                check_empty_rows(self.name, len(self._skipped), count + int((~skip).sum()))
                columns = [column.filter(to_arrow(~skip)) for column in columns]
            for position, column in enumerate(columns):
                if column.type == TEXT and len(column):
                    if (sizes := lengths(column)).max() > MAX_CELL_BYTES:
                        row = self.row_number(count + int(sizes.argmax()))
                        raise long_cell(self.name, row, self.header.names[position])
                    columns[position] = unescape_formulas(column)
            count += len(columns[0])
            check_size(self.name, rows=count)
            if len(columns[0]):
                yield columns
        if not count:
            raise InputError(f"{self.name} has a header and no rows. Give a table with rows.")

    def _not_rows(self, columns: list[pa.Array], *, last: bool) -> Flags:
        """Empty rows, ruled lines, the headers of files that were joined end to end, and closing totals."""
        first = self.id_positions[0]
        ids = as_text(columns[first])
        skip = among(ids, [self.reader.header[first]]) & (len(columns) > 1)
        skip |= lengths(pc.utf8_trim(ids, " \t\xa0\u3000-=")) == 0
        if skip.any():
            suspects = np.flatnonzero(skip)
            empty = heading = np.ones(len(suspects), bool)
            for name, column in zip(self.reader.header, columns, strict=True):
                cells = tidy(as_text(column.take(to_arrow(suspects))))
                empty = empty & matches(cells, "^([-=]{2,})?$")
                heading = heading & among(cells, [name.strip()])
            skip[suspects] = empty | heading
        if last and not skip.all():
            row = int(np.flatnonzero(~skip)[-1])
            if fold(word := ids[row].as_py()).rstrip(":") in _TOTALS:
                skip[row] = True
                note = f"{self.name}: the last row, {quoted(word)}, was skipped as a row of totals."
                self.notes += [note] * (note not in self.notes)
        return skip

    def _open_frame(self, data: Any, spec: TableSpec, ids: Any, labels: Any) -> Frame:
        sizes = {} if self.inputs is None else {"rows": len(self.inputs)}
        if sizes and ids is None:
            raise InputError(
                f"{self.name} is passed on as it is, so it has no ID column. Pass ids= beside it."
            )
        columns = [] if (data is None or sizes) and ids is not None else named_columns(data, spec)
        if columns is None:
            array = to_array(data, self.name)
            if ids is None:
                raise InputError(f"{self.name} is an array, which has no ID column. Pass ids= beside it.")
            columns = self._split(array)
            sizes["rows"] = len(array)
        if labels is not None:
            columns += as_columns(labels, self.label_names, f"The labels of {self.name}")
        if ids is not None:
            keys = as_columns(ids, self.id_names, f"The ids of {self.name}")
            self.id_names = [name for name, _ in keys]
            columns = keys + columns
        sizes |= {f'values of "{name}"': len(values) for name, values in columns}
        if len(set(sizes.values())) > 1:
            first = {size: what for what, size in reversed(sizes.items())}
            found = " and ".join(f"{size:,} {what}" for size, what in first.items())
            raise InputError(f"{self.name} has {found}. Give one of each for every row.")
        return Frame(columns, data.schema if isinstance(data, pa.Table | pa.RecordBatch) else None)

    def _split(self, array: Any) -> list[tuple[str, Any]]:
        """A matrix as columns, each to be scaled by itself. Images and the like stay whole."""
        numeric = array.dtype.kind in "biuf"
        array = array[:, None] if array.ndim == 1 else array
        self.row_shape = array.shape[1:]
        if array.ndim > 2 or array.dtype == np.uint8 or array.shape[1] > _WIDEST_TABULAR_ARRAY:
            if not numeric:
                raise InputError(f"{self.name} is an array of {array.dtype}. Convert it to numbers.")
            self.array = array
            return []
        self.keeps_shape = numeric
        return [(f"x{position}", column) for position, column in enumerate(array.T)]


def _simplify(column: pa.Array) -> pa.Array:
    """Numbers stay numbers and a duration becomes seconds. All else is read from its spelling."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_duration(kind):
        ticks = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        return to_arrow(to_numpy(column.view(pa.int64()), np.float64, np.nan) / ticks)
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return column if any(test(kind) for test in tests) else as_text(column)


def check_limits(path: Path | str, spec: TableSpec) -> None:
    """Refuses a file that unpacks beyond the limits, in a small part of the time that reading it takes."""
    if isinstance(path, str):  # a database's URL
        return
    source, kind = path.name or str(path), _reader_for(path)
    if kind is Parquet:
        Parquet(path, source, spec, [])
    elif kind is Sheet:
        check_workbook(path, source)
    elif not unsupported_format(source, _head(path)):
        check_packing(path, source)


def _open_file(path: Path, source: str, spec: TableSpec, notes: list[str], trained: str | None) -> Reader:
    if (kind := _reader_for(path)) is not None:
        return kind(path, source, spec, notes)
    try:
        return Delimited(path, source, spec, notes, trained)
    except InputError as error:
        if named := unsupported_format(source, _head(path)):
            raise named from error
        raise


def _reader_for(path: Path) -> type[Parquet] | type[Sheet] | None:
    """Chooses by the file's first bytes, since names often lie. None means text."""
    try:
        if not path.exists():
            near = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
            raise InputError(
                f"There is no file {path}. {suggest(path.name, near) if near else 'Check the path.'}"
            )
        if path.is_dir() or is_parquet(path):
            return Parquet
        if not path.is_file():
            raise InputError(f"{path} is a pipe or a device. Name a file.")
        workbook = (head := _head(path)).startswith(b"\xd0\xcf\x11\xe0")
        if head.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(path) as archive:
                workbook = bool({"[Content_Types].xml", "content.xml"} & set(archive.namelist()))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"Cannot read {path}: {error}. Check the file and its permissions.") from error
    return Sheet if workbook else None


def _head(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(4096)
