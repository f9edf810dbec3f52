"""Parquet files, and folders of them as Spark, Hive and pandas write."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from parties.data.limits import MAX_CELL_BYTES, UNPACKED_FREELY, check_size, check_unpacked
from parties.data.names import quoted
from parties.data.read.frames import PandasHints
from parties.data.spec import TableSpec
from parties.data.vectors import lengths, literal, to_arrow, to_numpy
from parties.errors import InputError

_BATCH_ROWS = 65_536
_BATCH_BYTES = 64 << 20
_VALUE_BYTES = 4  # about what a short value takes in a CSV file
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_LOGGED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


class Parquet:
    """The rows of all files in the order of their names. A folder such as `region=north` adds a column."""

    header_row = 0

    def __init__(self, path: Path, source: str, spec: TableSpec, notes: list[str]) -> None:
        try:
            self._files = [_File(*found, spec) for found in _listing(path, source)]
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename}: {error.strerror}. Check its permissions."
            ) from error
        check_size(source, rows=sum(file.rows for file in self._files))
        filled = [file for file in self._files if file.rows] or self._files
        self.hints = filled[0].hints
        self.header = list(filled[0].names)
        for file in filled:
            self.header += sorted(set(file.names) - set(self.header), key=file.names.index)
        check_size(source, columns=len(self.header))
        if short := next((file for file in filled if len(file.names) < len(self.header)), None):
            absent = next(name for name in self.header if name not in short.names)
            notes.append(f"{short.source} has no column {quoted(absent)}, so its rows have no value there.")
        packed, unpacked = sum(file.path.stat().st_size for file in self._files), 0
        for file in self._files:
            for size in file.survey():
                check_unpacked(source, unpacked := unpacked + size, packed)

    def batches(self) -> Iterator[pa.RecordBatch]:
        for file in self._files:
            for columns in file.batches():
                if file.names != self.header:
                    named, missing = dict(zip(file.names, columns, strict=True)), pa.nulls(len(columns[0]))
                    columns = [named.get(name, missing) for name in self.header]
                columns = [self.hints.restore(*pair) for pair in zip(self.header, columns, strict=True)]
                yield pa.RecordBatch.from_arrays(columns, self.header)

    def describe(self) -> str:
        return "Parquet" if len(self._files) == 1 else f"a folder of {len(self._files):,} Parquet files"


class _File:
    def __init__(self, path: Path, source: str, partition: dict[str, str], spec: TableSpec) -> None:
        self.path, self.source = path, source
        with self._open() as file:
            self.rows, schema = file.metadata.num_rows, file.schema_arrow
        self.hints = PandasHints(schema)
        self._partition = {name: value for name, value in partition.items() if name not in schema.names}
        self._counter = self.hints.counter(spec, schema.names + list(partition))
        if self._counter and (partition or len(self._counter[1]) != self.rows):
            raise InputError(
                f"{source}: pandas kept only the range of the index {quoted(self._counter[0])}, which does "
                "not say which row has which ID. Save the table again, with index=True."
            )
        self.names = ([self._counter[0]] if self._counter else []) + [*schema.names, *self._partition]
        self._batch_rows = _BATCH_ROWS

    def batches(self) -> Iterator[list[pa.Array]]:
        start = 0
        with self._open() as file:
            for batch in file.iter_batches(self._batch_rows):
                columns = batch.columns
                if self._counter:
                    part = self._counter[1][start : (start := start + len(batch))]
                    columns.insert(0, to_arrow(np.arange(part.start, part.stop, part.step)))
                yield columns + [pa.repeat(literal(value), len(batch)) for value in self._partition.values()]

    def survey(self) -> Iterator[int]:
        """Sizes that add up to the file's size unpacked, each found in bounded memory.

        A dictionary stores a text once for any number of rows, so its longest entry sizes the batches.
        """
        with self._open() as file:
            groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
            chunks = [[group.column(leaf) for leaf in range(group.num_columns)] for group in groups]
            for chunk in (chunk for group in chunks for chunk in group):
                yield max(chunk.total_uncompressed_size, chunk.num_values * _VALUE_BYTES)
            for group, leaves in enumerate(chunks):
                for leaf, chunk in enumerate(leaves):
                    if "BYTE_ARRAY" in chunk.physical_type and chunk.num_values:
                        yield from self._text_sizes(file, group, leaf)

    def _text_sizes(self, file: Any, group: int, leaf: int) -> Iterator[int]:
        rows, chunk = (meta := file.metadata.row_group(group)).num_rows, meta.column(leaf)
        column = [chunk.path_in_schema]
        if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
            longest = file.schema.column(leaf).length
        elif "DELTA_BYTE_ARRAY" in chunk.encodings:  # a cell may repeat the one before it
            longest = min(chunk.total_uncompressed_size, MAX_CELL_BYTES)
        elif not any("DICTIONARY" in encoding for encoding in chunk.encodings):
            return
        else:
            with self._open(metadata=file.metadata, read_dictionary=column) as coded:
                longest = _longest(next(coded.iter_batches(1, [group], column, use_threads=False)).column(0))
        per_row = 1 + longest * chunk.num_values // rows
        if per_row <= _BATCH_BYTES // _BATCH_ROWS // 4 and per_row * rows < UNPACKED_FREELY // 4:
            yield per_row * rows // 8  # short cells, of which the longest says little about the others
            return
        for batch in file.iter_batches(max(1, min(_BATCH_ROWS, _BATCH_BYTES // per_row)), [group], column):
            size = _size(batch.column(0))
            self._batch_rows = min(self._batch_rows, max(1, _BATCH_BYTES * len(batch) // (size + 1)))
            yield size

    @contextmanager
    def _open(self, **options: Any) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        try:
            # In nanoseconds, Spark's timestamps wrap around outside the years 1678 to 2262.
            with ParquetFile(self.path, coerce_int96_timestamp_unit="us", **options) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"Cannot read the Parquet file {self.source}: {error} Copy or export it again."
            ) from error


def _leaves(array: pa.Array) -> Sequence[pa.Array]:
    if isinstance(array.type, pa.BaseExtensionType):
        return _leaves(array.storage)
    if pa.types.is_struct(array.type):
        return [leaf for child in array.flatten() for leaf in _leaves(child)]
    return _leaves(array.values) if pa.types.is_nested(array.type) else [array]


def _entry_sizes(coded: pa.DictionaryArray) -> Any:
    return lengths(coded.dictionary.cast(pa.large_binary()))


def _longest(array: pa.Array) -> int:
    """Of the entries of a column's dictionary."""
    sizes = (
        _entry_sizes(leaf).max(initial=0) if pa.types.is_dictionary(leaf.type) else MAX_CELL_BYTES
        for leaf in _leaves(array)
    )
    return int(max(sizes))


def _size(array: pa.Array) -> int:
    return sum(
        int(_entry_sizes(leaf)[to_numpy(leaf.indices.drop_null(), np.int64)].sum())
        if pa.types.is_dictionary(leaf.type)
        else leaf.nbytes
        for leaf in _leaves(array)
    )


def _listing(path: Path, source: str) -> list[tuple[Path, str, dict[str, str]]]:
    """Each file, its name in messages, and the values that its folders give to its rows."""
    if not path.is_dir():
        return [(path, source, {})]

    def unreadable(error: OSError) -> None:
        raise error

    def is_data(name: str) -> bool:
        return not name.startswith((".", "_")) or (name.startswith("_") and "=" in name)

    found, seen = [], set()
    for folder, folders, names in os.walk(path, onerror=unreadable, followlinks=True):
        if kind := next((kind for log, kind in _LOGGED.items() if log in folders), None):
            raise InputError(
                f"{source} is a {kind} table, whose files also hold deleted rows. Export it as plain Parquet."
            )
        if (real := os.path.realpath(folder)) in seen:
            raise InputError(f"{folder} is a link to a folder that {source} already holds. Remove the link.")
        seen.add(real)
        folders[:] = sorted(filter(is_data, folders))
        parts = Path(folder).relative_to(path).parts
        pairs = (map(unquote, part.split("=", 1)) for part in parts if "=" in part)
        partition = {name: "" if value == _NO_PARTITION else value for name, value in pairs}
        for name in sorted(filter(is_data, names)):
            file, shown = Path(folder, name), "/".join([source, *parts, name])
            if not is_parquet(file):
                raise InputError(
                    f"{path} is a folder, and {shown} is not Parquet. "
                    "Name one file, or a folder of Parquet files and nothing else."
                )
            found.append((file, shown, partition))
    if not found:
        raise InputError(f"{path} is a folder with no Parquet file. Name a file.")
    return found


def is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        head = file.read(8)
    # A text file's first column may be called PAR1.
    return head.startswith(b"PAR1") and not head[4:].isalnum() and head[4:5] not in b",;\t|"
