"""Moving between Arrow and NumPy through buffers.

pyarrow's own converters import pandas, which would cost alignment more time than reading its file.
"""

import mmap
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Flags: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Positions: TypeAlias = NDArray[np.int64]
Rows: TypeAlias = NDArray[np.integer[Any]]

TEXT = pa.large_string()


def strings(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode(errors="replace") for value in values]
    offsets = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(TEXT, len(encoded), buffers)


def literal(value: str) -> pa.Scalar:
    return strings([value])[0]


def to_arrow(values: NDArray[Any]) -> pa.Array:
    packed = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(packed)])


def to_numpy(array: pa.Array, dtype: type[np.generic], null: float = 0) -> NDArray[Any]:
    """Numbers or booleans as `dtype`, with `null` where missing. The result may be a read-only view."""
    if not len(array):
        return np.empty(0, dtype)
    stored = np.dtype(np.uint8 if dtype is np.bool_ else dtype)
    cast = array.cast(pa.from_numpy_dtype(stored), safe=False)
    values = np.frombuffer(cast.buffers()[1], stored, len(cast), cast.offset * stored.itemsize)
    if array.null_count:
        values = np.where(to_numpy(array.is_valid(), np.bool_), values, stored.type(null))
    return values.view(dtype)


def offsets(text: pa.Array) -> NDArray[np.int64]:
    if not len(text):
        return np.zeros(1, np.int64)
    return np.frombuffer(text.buffers()[1], np.int64, len(text) + 1, text.offset * 8)


def lengths(text: pa.Array) -> NDArray[np.int64]:
    """Each cell's size in bytes."""
    return np.diff(offsets(text))


def content(text: pa.Array) -> bytes:
    """All cells end to end. Searching this is far quicker than asking each cell."""
    start, stop = offsets(text)[[0, -1]]
    return bytes(memoryview(text.buffers()[2])[start:stop]) if stop > start else b""


def matches(text: pa.Array, pattern: str) -> Flags:
    return to_numpy(pc.match_substring_regex(text, pattern), np.bool_)


def among(text: pa.Array, words: Sequence[str]) -> Flags:
    return to_numpy(pc.is_in(text, value_set=strings(words)), np.bool_)


def join(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    arguments = [literal(part) if isinstance(part, str) else part for part in (*parts, separator)]
    return pc.binary_join_element_wise(*arguments)


def nullify(array: pa.Array, where: Flags) -> pa.Array:
    return pc.if_else(to_arrow(where), pa.nulls(1, array.type)[0], array) if where.any() else array


def rewrite(text: pa.Array, where: Flags, change: Callable[[str], str]) -> pa.Array:
    """`text` with a Python function applied to the few cells that need it."""
    if not where.any():
        return text
    mask = to_arrow(where)
    return pc.replace_with_mask(text, mask, strings([change(cell) for cell in text.filter(mask).to_pylist()]))


def allocate(count: int, dtype: type[np.generic]) -> NDArray[Any]:
    """An empty array that takes memory only where it is written.

    For large arrays NumPy asks for huge pages, which a virtual machine can take longer to supply than the
    file takes to parse.
    """
    size = count * np.dtype(dtype).itemsize
    if size < 4 << 20:
        return np.empty(count, dtype)
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype)


def concatenate(chunks: Sequence[pa.Array]) -> pa.Array:
    return pa.concat_arrays(chunks) if chunks else strings([])
