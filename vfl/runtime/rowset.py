"""The rows that all parties hold, as one party may use them. Models reach their rows only through this."""

import tempfile
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import psi
from parties.data import Preprocessor, Table
from parties.errors import InputError
from vfl.compat.members import ReleasedRowSet

IN_MEMORY_BYTES = 256 << 20  # larger prepared features go to a file
_CHUNK_VALUES = 1 << 22

Indices = NDArray[np.int64]
Features = NDArray[np.float32]


class RowSet(ABC):
    """The common rows, numbered from 0 in an order that all parties share."""

    method: str  # of the alignment that found them
    has_candidates = False  # each row holds several of this party's, each with a weight as its last feature
    has_repeats = False  # the active party has several rows for some IDs, which follow each other

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def places(self, rows: Indices | slice = slice(None)) -> Indices:
        """Where some common rows lie in this party's table."""

    def holders(self, rows: Indices) -> dict[str, NDArray[np.bool_]]:
        """Under partners = "any": which of some rows each passive party holds, as far as this party knows."""
        return {}

    def held_places(self, rows: Indices | slice = slice(None)) -> Indices:
        """`places`, less those of rows that this party lacks."""
        return self.places(rows)

    @property
    def people(self) -> int:
        """The number of different IDs."""
        return len(np.unique(self.ids(np.arange(len(self)))))

    def ids(self, rows: Indices) -> Indices:
        """For some common rows, a number for each one's ID. They rise with the rows."""
        return rows

    @abstractmethod
    def table_size(self, party: str) -> int:
        """The number of IDs that another party brought."""

    def features(
        self, preprocessor: Preprocessor, table: Table, rows: Indices, spill: Path | None = None
    ) -> Any:
        """The prepared features of some common rows. A large array lies in a nameless file in `spill`."""
        return prepared_features(preprocessor, table, self.places(rows), spill)


class RevealedRows(RowSet, ReleasedRowSet):
    """Rows of which each party knows which of its own they are."""

    def __init__(self, alignment: psi.Alignment, ids: Indices | None = None) -> None:
        self.alignment, self.method = alignment, alignment.method
        self._ids, self.has_repeats = ids, ids is not None

    def ids(self, rows: Indices) -> Indices:
        return rows if self._ids is None else self._ids[rows]

    def __len__(self) -> int:
        return len(self.alignment.positions)

    def places(self, rows: Indices | slice = slice(None)) -> Indices:
        return self.alignment.positions[rows]

    def table_size(self, party: str) -> int:
        return self.alignment.sizes[party]


class PartialRows(RevealedRows):
    """Rows that some passive parties lack. The place of such a row is the one past its table's end."""

    def __init__(self, rows: RevealedRows, holders: dict[str, NDArray[np.bool_]], own: str) -> None:
        super().__init__(rows.alignment, rows._ids)
        self._holders, self._own = holders, holders.get(own)  # for each ID

    def holders(self, rows: Indices) -> dict[str, NDArray[np.bool_]]:
        return {name: flags[self.ids(rows)] for name, flags in self._holders.items()}

    def held_places(self, rows: Indices | slice = slice(None)) -> Indices:
        rows = np.arange(len(self))[rows]
        return self.places(rows if self._own is None else rows[self._own[self.ids(rows)]])

    @property
    def people(self) -> int:
        return super().people if self._own is None else int(self._own.sum())


class LinkedRows(RevealedRows):
    """Rows of one-to-many linkage, at the party that has several candidates for each."""

    has_candidates = True

    def features(
        self, preprocessor: Preprocessor, table: Table, rows: Indices, spill: Path | None = None
    ) -> Features:
        candidates, weights = self.alignment.candidates, self.alignment.weights
        assert candidates is not None and weights is not None
        out = _allocate((len(rows), candidates.shape[1], preprocessor.shape[0] + 1), spill)
        for chunk in _chunks(out):
            each = preprocessor.transform(table, candidates[rows[chunk]].reshape(-1))
            out[chunk, :, :-1] = each.reshape(*out[chunk].shape[:2], -1)
            out[chunk, :, -1] = weights[rows[chunk]]
        return out


def row_set(alignment: psi.Alignment, ids: Indices | None = None) -> RevealedRows:
    return (RevealedRows if alignment.candidates is None else LinkedRows)(alignment, ids)


def prepared_features(
    preprocessor: Preprocessor, table: Table, places: Indices, spill: Path | None = None
) -> Any:
    """The features of some rows of a table, made a chunk at a time. Under preprocess=False, `Inputs`."""
    if table.origin.inputs is not None:
        return replace(table.origin.inputs, rows=places)
    out = _allocate((len(places), *preprocessor.shape), spill)
    for chunk in _chunks(out):
        out[chunk] = preprocessor.transform(table, places[chunk])
    return out


def _chunks(out: Features) -> list[slice]:
    step = max(1, _CHUNK_VALUES // max(1, int(np.prod(out.shape[1:]))))
    return [slice(start, start + step) for start in range(0, len(out), step)]


def _allocate(shape: tuple[int, ...], folder: Path | None) -> Features:
    size = 4 * int(np.prod(shape))
    if size <= IN_MEMORY_BYTES:
        return np.empty(shape, np.float32)
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            for start in range(0, size, _CHUNK_VALUES):  # a full disk must fail here, not as a signal later
                file.write(bytes(min(_CHUNK_VALUES, size - start)))
            file.flush()
            return np.memmap(file, np.float32, "r+", shape=shape)
    except OSError as error:
        place = folder or tempfile.gettempdir()
        raise InputError(f"Prepared features need {size >> 20:,} MB in {place}: {error.strerror}.") from error
