"""What two parties build from oblivious transfers: table look-ups, and products by an integer's bits.

Assumes:  parties follow the protocol.
Reveals:  the chosen entry of each table, to the party that chose it; otherwise shapes alone.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from parties import ot
from parties.net import ACTIVE, PASSIVE, Array, Channel, Message
from vfl.mpc.fixed import Words

TABLES = Message("masked_tables", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))

U = TypeVar("U", bound=np.unsignedinteger[Any])


class Transfers:
    """Transfers in both directions. The two ends must differ in `first`."""

    def __init__(self, peer: Channel, first: bool) -> None:
        self._peer, self._first = peer, first
        if first:
            self.receiver, self.sender = ot.Receiver(peer), ot.Sender(peer)
        else:
            self.sender, self.receiver = ot.Sender(peer), ot.Receiver(peer)

    def offer(self, tables: NDArray[U]) -> None:
        """Lets the peer take one entry of each table: (tables, a power of two, the entry's length).

        One transfer for each bit of the index gives a pad for every entry; an entry is sent under the pads of
        its own index's bits.
        """
        count, entries, _ = tables.shape
        sealed, depth = tables.copy(), entries.bit_length() - 1
        for value, pads in enumerate(self.sender.random((depth, count), tables[0].nbytes // 8)):
            for bit in range(depth):
                halves = count, entries >> bit + 1, 2, -1
                sealed.reshape(halves)[:, :, value] ^= (
                    pads[bit].view(tables.dtype).reshape(halves)[:, :, value]
                )
        self._peer.send(TABLES, sealed.reshape(-1).view(np.uint8))

    def pick(self, index: NDArray[Any], entries: int, length: int, dtype: type[U]) -> NDArray[U]:
        count, depth, size = len(index), entries.bit_length() - 1, entries * length * np.dtype(dtype).itemsize
        pads = self.receiver.random(_bits(index, depth).T, size // 8).view(dtype)
        sealed = self._peer.recv(TABLES, count * size).view(dtype).reshape(count, entries, length)
        rows = np.arange(count)
        own = pads.reshape(depth, count, entries, length)[:, rows, index]
        result: NDArray[U] = sealed[rows, index] ^ np.bitwise_xor.reduce(own)
        return result

    def scale(self, factors: Words, bits: int) -> Words:
        """Shares of these signed factors of `bits` bits, times what the peer gives to `scaled`."""
        shares: Words = self.receiver.correlated(_bits(factors, bits), 1, np.uint64).sum((-2, -1))
        return shares

    def scaled(self, values: Words, bits: int) -> Words:
        multiples = values[..., None] << np.arange(bits, dtype=np.uint64)
        multiples[..., -1] = np.negative(multiples[..., -1])  # the sign bit
        shares: Words = self.sender.correlated(multiples[..., None]).sum((-2, -1))
        return shares

    def cross(self, choices: NDArray[np.bool_], values: NDArray[Any]) -> NDArray[Any]:
        """Shares of each party's choices times the other's values, summed. Booleans are shared by XOR."""
        width, flags = values.shape[-1], values.dtype == np.bool_

        def choose() -> NDArray[Any]:
            if flags:
                return self.receiver.correlated_bits(choices, width)
            return self.receiver.correlated(choices, width, np.uint64)

        def give() -> NDArray[Any]:
            return self.sender.correlated_bits(values) if flags else self.sender.correlated(values)

        one, other = (choose(), give()) if self._first else (give(), choose())
        total: NDArray[Any] = one ^ other if flags else one + other
        return total


def _bits(numbers: NDArray[Any], count: int) -> NDArray[np.bool_]:
    bits: NDArray[np.bool_] = (numbers[..., None] >> np.arange(count, dtype=numbers.dtype) & 1).astype(bool)
    return bits
