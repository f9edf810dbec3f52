"""Tables that come with types: DataFrames, Arrow tables and arrays."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from parties.data.limits import MAX_DENSE_BYTES
from parties.data.names import header_key
from parties.data.spec import TableSpec
from parties.data.text import spell
from parties.data.vectors import strings, to_numpy
from parties.errors import InputError

_BATCH_ROWS = 65_536


class Cells(list[Any]):
    """A column from a database. Its floats are numbers, and never text whose marks could be misread."""


class PandasHints:
    """What pandas noted of a DataFrame in an Arrow table or a Parquet file, and the types do not say."""

    def __init__(self, schema: pa.Schema | None = None) -> None:
        self.categories: set[str] = set()  # of numbers, which are therefore codes
        self.periods: dict[str, str] = {}  # each column's frequency
        self.index: set[str] = set()
        self._ranges: list[tuple[str, range]] = []
        with suppress(AttributeError, KeyError, TypeError, ValueError):  # hints that are absent or damaged
            self._read(schema)

    def _read(self, schema: Any) -> None:
        types = dict(zip(schema.names, schema.types, strict=True))
        for column in (notes := schema.pandas_metadata)["columns"]:
            name = str(column.get("field_name", column["name"]))
            kind = types.get(name, pa.int64())  # a partition's column is not in its files
            kind = kind.value_type if pa.types.is_dictionary(kind) else kind
            if column["pandas_type"] == "categorical" and re.match(r"u?int|float|double", str(kind)):
                self.categories.add(name)
            elif period := re.fullmatch(r"period\[(.+)\]", str(column["numpy_type"])):
                self.periods[name] = period[1]
        for level in notes["index_columns"]:
            if isinstance(level, str):
                self.index.add(level)
            elif level["name"] is not None:
                self._ranges.append((str(level["name"]), range(level["start"], level["stop"], level["step"])))

    def counter(self, spec: TableSpec, names: Sequence[str]) -> tuple[str, range] | None:
        """The ID column that is no column at all: pandas stores an index of even steps as its range."""
        wanted = set(map(header_key, spec.id_columns)) - set(map(header_key, names))
        return next((level for level in self._ranges if header_key(level[0]) in wanted), None)

    def restore(self, name: str, column: pa.Array) -> pa.Array:
        """Periods, which are stored as counts, in their own spelling."""
        counts = column.storage if isinstance(column.type, pa.BaseExtensionType) else column
        if name not in self.periods or counts.type != pa.int64():
            return column
        import pandas as pd

        periods = pd.PeriodIndex.from_ordinals(to_numpy(counts, np.int64, -(2**63)), freq=self.periods[name])
        return to_column(periods)


class Frame:
    """Columns in memory. They are read and never changed."""

    header_row = 0

    def __init__(self, columns: list[tuple[str, Any]], schema: pa.Schema | None = None) -> None:
        self.header = [name for name, _ in columns]
        self.columns = [values for _, values in columns]
        self.hints = PandasHints(schema)
        for name, values in columns:
            categories = getattr(getattr(values, "dtype", None), "categories", None)
            if categories is not None and categories.dtype.kind in "iuf":
                self.hints.categories.add(name)

    def describe(self) -> str:
        return "in memory"

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in pa.table(list(map(to_column, self.columns)), self.header).to_batches(_BATCH_ROWS):
            columns = [self.hints.restore(*pair) for pair in zip(self.header, batch.columns, strict=True)]
            yield pa.RecordBatch.from_arrays(columns, self.header)


def named_columns(data: Any, spec: TableSpec) -> list[tuple[str, Any]] | None:
    """The columns of anything that has named ones, or None for a plain array."""
    if _is_sparse(data):  # of which one kind is a dict
        return None
    if hasattr(data, "iloc") and data.ndim == 2:
        columns = [(_flat(name), values) for name, values in data.items()]
        present = {header_key(name) for name, _ in columns}
        wanted = set(map(header_key, spec.id_columns)) - present
        for level, name in enumerate(data.index.names):
            if name is not None and header_key(str(name)) in wanted:
                columns.insert(0, (str(name), data.index.get_level_values(level)))
        return columns
    if isinstance(data, Mapping) and all(isinstance(values, Sized) for values in data.values()):
        return [(str(name), values) for name, values in data.items()]
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        table = pa.table(data)
        columns = list(zip(table.column_names, table.columns, strict=True))
        counter = PandasHints(table.schema).counter(spec, table.column_names)
        if counter and len(counter[1]) == len(table):
            columns.insert(0, (counter[0], np.array(counter[1])))
        return columns
    if isinstance(data, np.ndarray) and data.dtype.names:
        return [(name, data[name]) for name in data.dtype.names]
    return None


def _flat(name: object) -> str:
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)


def _is_sparse(data: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices, or a sparse tensor."""
    return hasattr(type(data), "tocoo") or "sparse" in str(getattr(type(data), "layout", "") and data.layout)


def _dense(data: Any, what: str) -> Any:
    if (size := math.prod(data.shape) * max(data.dtype.itemsize, 4)) > MAX_DENSE_BYTES:
        raise InputError(
            f"{what} is sparse, and takes {size / 2**30:,.1f} GiB with its zeros, which training needs. The "
            f"limit is {MAX_DENSE_BYTES >> 30} GiB. Give fewer columns, as sklearn's TruncatedSVD does."
        )
    return data.toarray() if hasattr(data, "toarray") else data.to_dense()


def to_array(data: Any, what: str) -> NDArray[Any]:
    if _is_sparse(data):
        data = _dense(data, what)
    if hasattr(data, "requires_grad"):  # a tensor, perhaps on another device or of a type that NumPy lacks
        data = data.detach().cpu()
        data = data.float() if data.is_floating_point() and data.element_size() < 4 else data
    try:
        array = np.asarray(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} cannot be read as an array: {error}") from error
    if array.ndim == 0 or array.dtype.kind == "c":
        raise InputError(f"{what} cannot be a {type(data).__name__}. Give a path, a DataFrame or an array.")
    return array


def as_columns(values: Any, names: list[str], what: str) -> list[tuple[str, Any]]:
    """IDs or labels that were given beside the features, as columns called `names`."""
    if hasattr(values, "iloc") and values.ndim == 2:
        columns = [column for _, column in values.items()]
    elif (
        hasattr(values, "to_numpy")
        and not hasattr(values, "requires_grad")
        and getattr(values, "nlevels", 1) == 1
    ):
        columns = [values]
    else:
        # As objects, a list's long integers do not turn into floats beside a None.
        listed = isinstance(values, list | tuple) or hasattr(values, "nlevels")
        array = np.array(list(values), object) if listed else to_array(values, what)
        columns = list(array.reshape(len(array), -1).T) if len(array) else [array]
    if len(names) != len(columns):
        if names != ["id"]:
            raise InputError(f"{what} have {len(columns)} columns where {len(names)} were expected.")
        names = [f"id{position + 1}" for position in range(len(columns))]
    return list(zip(names, columns, strict=True))


def label_names(spec: TableSpec, labels: Any) -> list[str]:
    """Those of `label_column`, or else names for the `labels` that were given beside the features."""
    if labels is None or spec.label_column is not None:
        return spec.label_columns
    first = next(iter(labels), None) if isinstance(labels, list | tuple) else None
    shape: Any = (0, len(first)) if isinstance(first, list | tuple) else getattr(labels, "shape", ())
    if len(shape) != 2 or shape[1] < 2:
        return ["label"]
    return [str(name) for name in getattr(labels, "columns", (f"label{k + 1}" for k in range(shape[1])))]


def to_column(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(getattr(values, "dtype", None), "fill_value"):  # a sparse column of pandas
        values = np.asarray(values)
    try:
        column = pa.array(values, from_pandas=True)
        mixed = pa.types.is_floating(column.type) and getattr(values, "dtype", object) == np.dtype(object)
        inner = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if (not mixed or isinstance(values, Cells)) and not isinstance(inner, pa.BaseExtensionType):
            return column
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        pass
    import pandas as pd

    # Each value keeps its own spelling, so an 18-digit integer beside a float stays exact.
    return strings(["" if pd.isna(value) is True else spell(value) for value in values])
