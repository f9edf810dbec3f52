"""A passive party's histograms at P2, without showing it any row's gradient.

1. The active party, which owns the key, sends [[g, h]]: one ciphertext for each sampled row.
2. For a node, the passive party multiplies the ciphertexts of each bin, which gives [[Σg, Σh]].
3. It shifts as many bins into a ciphertext as fit, and multiplies that by a fresh, full rⁿ. The key's owner
   can recover a ciphertext's randomness, which would otherwise tell the rows of each bin.
4. The active party decrypts.

Assumes:  parties follow the protocol; Paillier is semantically secure.
Reveals:  each bin's Σg and Σh to the active party, and shapes to both.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from parties.crypto.packing import Slots
from parties.crypto.paillier import Ciphertexts, PrivateKey, PublicKey, Reserve
from parties.net import ACTIVE, PASSIVE, Channel, Message
from parties.net.encrypted import CIPHERTEXTS, PUBLIC_KEY, recv_ciphertexts, recv_key
from parties.workers import Workers
from vfl.trees.bins import Columns, Ints
from vfl.trees.sampling import PRECISION
from vfl.trees.sums import Wanted

KEY = Message("public_key", ACTIVE, PASSIVE, PUBLIC_KEY)
GRADIENTS = Message("encrypted_gradients", ACTIVE, PASSIVE, CIPHERTEXTS)
SUMS = Message("encrypted_sums", PASSIVE, ACTIVE, CIPHERTEXTS)

_BLOCK = 1 << 13  # rows in a message, so that the sender never holds all their ciphertexts
_HELD = 1 << 15  # unpacked sums


@dataclass(frozen=True)
class Packing:
    """The slots of a ciphertext. They follow from the key's size and the shapes, never from a value."""

    row: Slots  # a row's derivatives, with room for their sums
    bins: Slots  # such sums, side by side
    per_row: int  # ciphertexts; more than one only for dozens of classes

    @classmethod
    def fit(cls, capacity: int, rows: int, outputs: int) -> "Packing":
        # A column's fullest bin is never sent, so a sum has at most half the rows.
        row = Slots.fit(capacity, PRECISION + 1 + (rows // 2).bit_length(), 2 * outputs)
        return cls(row, Slots.fit(capacity, row.width), row.plaintexts(2 * outputs))


class EncryptedActive:
    """The key owner's end of the encrypted sums. `rows` is the size of every tree's sample."""

    def __init__(
        self, peers: Sequence[Channel], workers: Workers, bits: int, rows: int, outputs: int
    ) -> None:
        self.key = PrivateKey.generate(bits)
        for peer in peers:
            peer.send(KEY, self.key.public)
        self._workers, self._outputs = workers, outputs
        self._packing = Packing.fit(self.key.public.capacity, rows, outputs)
        self._fresh = Reserve(self.key, workers, rows * self._packing.per_row)

    def send(self, peers: Sequence[Channel], values: Ints) -> None:
        for start in range(0, len(values), _BLOCK):
            block = self._fresh.encrypt(self._packing.row.pack(values[start : start + _BLOCK]))
            for peer in peers:
                peer.send(GRADIENTS, block)

    def recv(self, peer: Channel, cells: int) -> Ints:
        row, bins, per_row = self._packing.row, self._packing.bins, self._packing.per_row
        packed = recv_ciphertexts(peer, SUMS, self.key.public, bins.plaintexts(cells * per_row))
        try:
            sums = bins.unpack(self.key.decrypt(packed, self._workers).signed(), cells * per_row)
            return row.unpack(sums.reshape(cells, per_row), 2 * self._outputs).astype(np.int64)
        except ValueError:
            raise peer.broke_protocol("a histogram's sums are out of range") from None

    def close(self) -> None:
        self._fresh.close()


class EncryptedPassive:
    def __init__(self, peer: Channel, workers: Workers, bits: int, outputs: int) -> None:
        self._peer, self._workers, self._outputs = peer, workers, outputs
        self._key: PublicKey = recv_key(peer, KEY, bits)

    def recv(self, rows: int) -> None:
        self._packing = Packing.fit(self._key.capacity, rows, self._outputs)
        per_row = self._packing.per_row
        self._values = Ciphertexts(self._key, self._key.ring.ones(rows, per_row))
        for start in range(0, rows, _BLOCK):
            block = recv_ciphertexts(self._peer, GRADIENTS, self._key, min(_BLOCK, rows - start), per_row)
            self._values.elements[start : start + _BLOCK] = block.elements

    def send(self, columns: Columns, nodes: Iterable[Wanted]) -> None:
        bins, packed, waiting = self._packing.bins, [], self._key.zeros(0)
        for node in nodes:
            waiting = Ciphertexts.concatenate([waiting, self._sums(columns, node)])
            if len(waiting) > _HELD:
                full = len(waiting) - len(waiting) % bins.count
                packed.append(waiting[:full].pack(bins, self._workers, fresh=True))
                waiting = waiting[full:]
        packed.append(waiting.pack(bins, self._workers, fresh=True))
        self._peer.send(SUMS, Ciphertexts.concatenate(packed))

    def _sums(self, columns: Columns, node: Wanted) -> Ciphertexts:
        """Each column's wanted bins are numbered anew, so that the others cost nothing."""
        cells = np.flatnonzero(node.cells)
        owners = columns.of_cell[cells]
        numbers = np.full(columns.cells, -1, np.int16)
        numbers[cells] = np.arange(len(cells)) - np.searchsorted(owners, owners)
        bins, count = numbers[node.x + columns.starts], max(1, int(numbers.max()) + 1)
        sums = self._values[node.sampled].bin_sums(bins, count, self._workers)
        return sums[owners, numbers[cells]].reshape(-1)
