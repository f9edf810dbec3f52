"""IDs as fixed public hashes of 128 bits, which alignment compares and orders rows by."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from parties.crypto.sorting import sort
from parties.crypto.symmetric import Blocks, hash_slices
from parties.data.vectors import TEXT, Positions, Rows, offsets, to_numpy


@dataclass(frozen=True)
class HashedIds:
    """A column of IDs as their fixed public hashes."""

    digests: Blocks  # of the usable rows only
    usable: NDArray[np.bool_]  # for every row

    @classmethod
    def of(cls, ids: "Ids") -> "HashedIds":
        """From strings, with null for a row that must not match."""
        if isinstance(ids, HashedIds):
            return ids
        text = (ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids).cast(TEXT)
        usable = to_numpy(text.is_valid(), np.bool_) if text.null_count else np.ones(len(text), np.bool_)
        text = text.drop_null() if text.null_count else text
        return cls(
            hash_slices(b"vfl id", np.frombuffer(text.buffers()[2] or b"", np.uint8), offsets(text)), usable
        )

    def rows(self, keys: Positions) -> Positions:
        """From positions among the digests to positions among all rows."""
        return keys if len(self.digests) == len(self.usable) else np.flatnonzero(self.usable)[keys]

    def suspects(self) -> Positions:
        """The digests that share a first word with another: every repeated ID, and next to nothing else."""
        sort(first := self.digests[:, 0].copy())
        repeated = first[1:][first[1:] == first[:-1]]
        return (
            np.flatnonzero(np.isin(self.digests[:, 0], repeated)) if len(repeated) else np.empty(0, np.int64)
        )

    def groups(self, keys: Positions) -> Rows:
        """A number for each of these digests, the same for equal ones."""
        digests = pa.Array.from_buffers(pa.binary(16), len(keys), [None, pa.py_buffer(self.digests[keys])])
        return to_numpy(digests.dictionary_encode().indices, np.int32)

    def without(self, keys: Positions) -> "HashedIds":
        usable = self.usable.copy()
        usable[self.rows(keys)] = False
        return HashedIds(np.delete(self.digests, keys, axis=0), usable)


Ids: TypeAlias = pa.Array | pa.ChunkedArray | HashedIds
