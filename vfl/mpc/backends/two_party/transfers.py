"""What two parties build from random oblivious transfers: products with bits, and table look-ups.

A transfer's choice is random, so the chooser sends how its real one differs. The other end need not wait for
that, and so a product takes one exchange.

Assumes:  parties follow the protocol.
Reveals:  the chosen entry of each table, to the party that chose it; otherwise shapes alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.net import ACTIVE, PASSIVE, Array, Channel, Message
from parties.ot import SilentReceiver, SilentSender
from parties.workers import Workers
from vfl.mpc.backends.two_party import shuffling
from vfl.mpc.backends.two_party.shuffling import Table
from vfl.mpc.fixed import Flags, Words

CORRECTIONS = Message("transfer_corrections", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))
TABLES = Message("masked_tables", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))

Octets = NDArray[np.uint8]
Entries = NDArray[np.uint16]  # a table's bytes, two at a time


@dataclass(frozen=True)
class Choose:
    """Bits of this party's, each of which multiplies `length` values of the peer's, mod 2^ring."""

    bits: Octets
    length: int
    ring: int


@dataclass(frozen=True)
class Give:
    """The other end of a `Choose`: a row of values for each of its bits."""

    values: Words
    ring: int


def to_bytes(words: Words, ring: int) -> Octets:
    """The low bytes of each word that hold its ring."""
    size, words = -(-ring // 8), np.ascontiguousarray(words).reshape(-1)
    return np.ndarray(len(words), f"V{size}", words, strides=(8,)).copy().view(np.uint8)


def from_bytes(octets: Octets, ring: int) -> Words:
    """The inverse of `to_bytes`, up to the bits above those bytes, which mean nothing."""
    size, padded = -(-ring // 8), np.concatenate([octets, np.zeros(8, np.uint8)])
    return np.ndarray(len(octets) // size, np.uint64, padded, strides=(size,)).copy()


class Transfers:
    """Transfers in both directions, set up on first use. The two ends must differ in `first`."""

    def __init__(self, peer: Channel, workers: Workers, first: bool) -> None:
        self._peer, self._workers, self._first = peer, workers, first
        self._made: tuple[SilentSender, SilentReceiver] | None = None

    @property
    def _ends(self) -> tuple[SilentSender, SilentReceiver]:
        # cached_property has one lock for all objects in Python 3.11, which would deadlock.
        if self._made is None and self._first:
            self._made = SilentSender(self._peer, self._workers), SilentReceiver(self._peer, self._workers)
        elif self._made is None:
            receiver = SilentReceiver(self._peer, self._workers)
            self._made = SilentSender(self._peer, self._workers), receiver
        return self._made

    def products(self, choose: Sequence[Choose], give: Sequence[Give]) -> tuple[list[Words], list[Words]]:
        """Additive shares of each bit times its values, for those that this party chooses and gives."""
        sender, receiver = self._ends
        offered = [
            [pad.view(np.uint64) for pad in sender.take(len(g.values), 8 * g.values.shape[1])] for g in give
        ]
        taken = [receiver.take(len(c.bits), 8 * c.length) for c in choose]
        flips = [c.bits ^ random for c, (random, _) in zip(choose, taken, strict=True)]
        masked = [
            to_bytes(g.values + zeros - ones, g.ring) for g, (zeros, ones) in zip(give, offered, strict=True)
        ]
        sizes = [-(-len(g.values) // 8) for g in give] + [
            len(c.bits) * c.length * -(-c.ring // 8) for c in choose
        ]
        heard = self._exchange([*map(np.packbits, flips), *masked], sizes)
        given, chosen = [], []
        # With r·v shared, (r XOR 1)·v is v less that.
        for g, (zeros, _), flipped in zip(give, offered, heard, strict=False):
            flip = _masks(np.unpackbits(flipped, count=len(zeros)))
            given.append(((g.values + zeros + zeros) & flip) - zeros)
        for c, (random, pads), flipped, octets in zip(choose, taken, flips, heard[len(give) :], strict=True):
            shares = pads.view(np.uint64) + (
                from_bytes(octets, c.ring).reshape(-1, c.length) & _masks(random)
            )
            flip = _masks(flipped)
            chosen.append((shares ^ flip) - flip)
        return chosen, given

    def bit_products(self, x: Flags, y: Flags) -> Flags:
        """XOR shares of each party's x AND each of the other's rows of y, summed. y has up to eight rows."""
        sender, receiver = self._ends
        zeros, ones = sender.take(8 * len(x), 1)
        random, pads = receiver.take(8 * len(x), 1)
        places, chosen = (1 << np.arange(len(y), dtype=np.uint8))[:, None], np.packbits(random)
        own, difference, pad = (np.packbits(p.T & places, axis=1) for p in (zeros, zeros ^ ones, pads))
        flips, masked = self._exchange([x ^ chosen, (y ^ difference).reshape(-1)], [len(x), y.size])
        shares: Flags = own ^ (flips & y) ^ pad ^ (chosen & masked.reshape(y.shape))
        return shares

    def row_products(self, bits: Octets, rows: Flags) -> tuple[Flags, Flags]:
        """XOR shares of each of `bits` AND a row of the peer's, and of the reverse with `rows`."""
        (sender, receiver), (count, size) = self._ends, rows.shape
        zeros, ones = sender.take(count, size)
        random, pads = receiver.take(len(bits), size)
        flips, masked = self._exchange(
            [np.packbits(bits ^ random), (rows ^ zeros ^ ones).reshape(-1)], [-(-count // 8), pads.size]
        )
        given = zeros ^ rows * np.unpackbits(flips, count=count)[:, None]
        return pads ^ masked.reshape(pads.shape) * random[:, None], given

    def give_rows(self, tables: list[Table], count: int) -> list[Table]:
        return shuffling.give(self._peer, self._ends[0], tables, count)

    def pick_rows(self, empty: list[Table], picks: NDArray[np.int64]) -> list[Table]:
        return shuffling.pick(self._peer, self._ends[1], empty, picks)

    def offer(self, tables: Entries, places: Entries) -> None:
        """Lets the peer read one entry of each table, which is a row.

        `places` has a row for each bit of an index, which is set in the entries whose own index has that bit.
        One transfer for each bit gives two pads, and an entry is sent under the pads of its own index's bits.
        """
        shape = (len(places), *tables.shape)
        zeros, ones = (
            p.view(np.uint16).reshape(shape) for p in self._ends[0].take(shape[0] * shape[1], 2 * shape[2])
        )
        flips = np.unpackbits(
            self._peer.recv(CORRECTIONS, -(-shape[0] * shape[1] // 8)), count=shape[0] * shape[1]
        )
        sealed = tables.copy()
        for zero, one, place, flip in zip(zeros, ones, places, flips.reshape(*shape[:2], 1), strict=True):
            one ^= zero
            one &= place ^ -flip.astype(np.uint16)
            sealed ^= zero
            sealed ^= one
        self._peer.send(TABLES, sealed.reshape(-1).view(np.uint8))

    def read(self, index: Octets, depth: int, length: int) -> Entries:
        """The other end of `offer`, for tables of `length`. All entries but that of its index are noise."""
        random, pads = self._ends[1].take(depth * len(index), 2 * length)
        bits = index >> np.arange(depth, dtype=np.uint8)[:, None] & 1
        self._peer.send(CORRECTIONS, np.packbits(bits.reshape(-1) ^ random))
        pad = np.bitwise_xor.reduce(pads.view(np.uint16).reshape(depth, len(index), length))
        tables: Entries = self._peer.recv(TABLES, 2 * pad.size).view(np.uint16).reshape(pad.shape) ^ pad
        return tables

    def _exchange(self, parts: Sequence[Octets], sizes: Sequence[int]) -> list[Octets]:
        self._peer.send(CORRECTIONS, np.concatenate(parts))
        return np.split(self._peer.recv(CORRECTIONS, sum(sizes)), np.cumsum(sizes[:-1], dtype=np.int64))


def _masks(bits: NDArray[Any]) -> Words:
    """A column of words that are all ones or all zeros."""
    return -bits.astype(np.uint64)[:, None]
