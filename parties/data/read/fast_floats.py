"""A shortcut through CSV: the C kernel reads columns that have been plain numbers straight into floats.

It gives the floats that Arrow would. Without it, or for a block that it declines, Arrow parses every cell.
"""

from collections.abc import Mapping

import pyarrow as pa

from parties.data.read.decoding import count_lines

try:
    from parties.data.read import _fast_floats
except ImportError:
    _fast_floats = None  # type: ignore[assignment]

_IRREGULAR = -1


class FloatReader:
    """The kernel, for one file. `plain` gives each column's decimal mark, or None while it has shown none."""

    def __init__(self, separator: str, width: int, plain: Mapping[int, str | None]) -> None:
        self._separator, self._width, self._plain = separator, width, plain
        self._declined: set[int] = set()

    def read(self, block: bytes) -> tuple[dict[int, pa.Array], bytes] | None:
        """Some columns as floats, with NaN where missing, and the others as a narrower block of CSV."""
        plain = sorted(dict(self._plain).items())  # another thread may be adding to it
        if _fast_floats is None or not plain or self._separator not in ",;\t|" or not block.endswith(b"\n"):
            return None
        rows = count_lines(block)
        if rows * self._width > len(block):  # too few separators
            return None
        numbers, rest = pa.allocate_buffer(8 * rows * len(plain)), pa.allocate_buffer(len(block))
        while marks := {p: mark or "w" for p, mark in plain if p not in self._declined}:
            modes = "".join(marks.get(position, "t") for position in range(self._width))
            size = _fast_floats.read(block, self._separator.encode(), modes.encode(), rows, numbers, rest)
            if size >= 0:
                values = pa.Array.from_buffers(pa.float64(), rows * len(marks), [None, numbers])
                return {p: values.slice(i * rows, rows) for i, p in enumerate(marks)}, rest[
                    :size
                ].to_pybytes()
            if size == _IRREGULAR:
                break
            self._declined.add(_IRREGULAR - 1 - size)
        return None
