"""Rows held on disk once they are many, and given back in any order."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from parties.data.vectors import Positions, Rows, to_arrow, to_numpy
from parties.errors import InputError

MEMORY_BYTES = 32 << 20  # of rows held, or sorted, at once

_OUTPUT_ROWS = 1 << 16


class Spool:
    """Numbered batches, in memory up to MEMORY_BYTES and beyond that in a temporary file with no name."""

    def __init__(self) -> None:
        self.rows = self.bytes = 0
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self._pieces: list[tuple[pa.Schema, int, int]] = []

    def append(self, batch: pa.RecordBatch) -> int:
        packed = batch.serialize()
        try:
            self._file.seek(self.bytes)
            self._file.write(packed)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for three copies of the table."
            ) from error
        self._pieces.append((batch.schema, self.bytes, packed.size))
        self.rows += len(batch)
        self.bytes += packed.size
        return len(self._pieces) - 1

    def __getitem__(self, number: int) -> pa.RecordBatch:
        schema, start, size = self._pieces[number]
        self._file.seek(start)
        return pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), schema)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (self[number] for number in range(len(self._pieces)))

    def close(self) -> None:
        self._file.close()

    def take(self, positions: Positions) -> Iterator[pa.RecordBatch]:
        """The rows at these distinct positions, in that order. With none, one empty batch comes.

        This is a distribution sort: rows are dealt into ranges of the output, each of which fits in memory.
        """
        if self.bytes <= MEMORY_BYTES or not len(positions):
            yield from _take(_merge(list(self)) if len(positions) else self[0], positions)
            return
        ranks = np.full(self.rows, -1, np.int32)
        ranks[positions] = np.arange(len(positions), dtype=np.int32)
        span = max(1, self.rows * MEMORY_BYTES // self.bytes, len(positions) >> 15)
        with closing(Spool()) as dealt:
            ranges: list[list[int]] = [[] for _ in range(0, len(positions), span)]
            start = 0
            for batch in _coalesce(self):
                for number, piece in _deal(batch, ranks[start : (start := start + len(batch))], span):
                    ranges[number].append(dealt.append(piece))
            for pieces in ranges:
                *columns, places = _merge([dealt[piece] for piece in pieces]).columns
                order = np.empty(len(places), np.int64)
                order[to_numpy(places, np.int32) % span] = np.arange(len(places))
                yield from _take(pa.RecordBatch.from_arrays(columns, schema=self._pieces[0][0]), order)


def _deal(batch: pa.RecordBatch, ranks: Rows, span: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The wanted rows of each range, with their ranks as a last column."""
    rows = np.flatnonzero(ranks >= 0)
    homes = (ranks[rows] // span).astype(np.uint16)
    rows = rows[np.argsort(homes, kind="stable")]
    wanted, start = batch.take(to_arrow(rows)).append_column("rank", to_arrow(ranks[rows])), 0
    for number, size in enumerate(np.bincount(homes).tolist()):
        if size:
            yield number, wanted.slice(start, size)
            start += size


def _coalesce(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) >= MEMORY_BYTES:
            yield _merge(held)
            held, size = [], 0
    if held:
        yield _merge(held)


def _merge(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.Table.from_batches(batches).combine_chunks().to_batches()[0]


def _take(batch: pa.RecordBatch, rows: Positions) -> Iterator[pa.RecordBatch]:
    for start in range(0, max(len(rows), 1), _OUTPUT_ROWS):
        yield batch.take(to_arrow(rows[start : start + _OUTPUT_ROWS]))
