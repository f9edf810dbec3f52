"""Shares of the rows that one party picks from the other's table, which learns nothing of the picks.

The picker sets the switches of a Beneš network, and each switch is one transfer of a row's length
(Mohassel and Sadeghian, Eurocrypt 2013). A table of N rows takes under N·log₂N of them.

Assumes:  parties follow the protocol.
Reveals:  shapes.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.net import ACTIVE, PASSIVE, Array, Channel, Message
from parties.ot import SilentReceiver, SilentSender

FLIPS = Message("switch_flips", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))
DIFFERENCES = Message("masked_differences", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))

Table = NDArray[Any]  # bytes are shared by XOR, and wider words by their sum
Index = NDArray[np.int64]
Flags = NDArray[np.bool_]

_PIECE_BYTES = 1 << 22


def strides(rows: int) -> list[int]:
    """Of each layer, which may swap the rows i and i + stride where i lacks that bit."""
    rising = [1 << level for level in range(max(0, rows - 1).bit_length())]
    return rising + rising[-2::-1]


def lows(rows: int, stride: int) -> Index:
    return np.flatnonzero(np.arange(rows - stride) & stride == 0)


def route(permutation: Index) -> list[Flags]:
    """Each layer's switches, with which output i is input `permutation[i]`.

    The outer layers send each row to the even or the odd half, and the two rows of a switch to different
    ones. Those constraints form cycles, in each of which the last row stays. So the rows that pad the table
    to a power of two never move, and their switches can be left out.
    """
    rows, first, last = len(permutation), [], []
    levels = strides(rows)[: (len(strides(rows)) + 1) // 2]
    places = np.arange(1 << len(levels), dtype=np.int32)
    wanted = np.concatenate([permutation, places[rows:]]).astype(np.int32)
    for stride in levels:
        output = np.empty_like(wanted)
        output[wanted] = places
        following, highest = wanted[output ^ stride] ^ stride, places  # a row that goes the same way
        while not np.array_equal(highest, higher := np.maximum(highest, highest[following])):
            following, highest = following[following], higher
        is_odd, low = highest > highest[places ^ stride], lows(rows, stride)
        first.append(is_odd[low])
        last.append(is_odd[wanted[low]])
        half, inner = is_odd[wanted] * np.int32(stride), np.empty_like(wanted)
        inner[places & ~stride | half] = wanted & ~stride | half
        wanted = inner
    return first[:-1] + last[::-1]


def give(peer: Channel, sender: SilentSender, tables: list[Table], count: int) -> list[Table]:
    """The owner's shares of the `count` rows that the peer picks."""
    shares = [table.copy() for table in tables]
    for stride in strides(len(tables[0])):
        low = lows(len(tables[0]), stride)
        for share, piece in _pieces(shares, len(low)):
            rows, (plus, minus) = low[piece], _operators(share)
            pads = [pad.view(share.dtype) for pad in sender.take(len(rows), share[0].nbytes)]
            flips = np.unpackbits(peer.recv(FLIPS, -(-len(rows) // 8)), count=len(rows))[:, None] > 0
            kept, other = np.where(flips, pads[1], pads[0]), np.where(flips, pads[0], pads[1])
            lower, upper = share[rows], share[rows + stride]
            peer.send(DIFFERENCES, minus(plus(minus(upper, lower), kept), other).view(np.uint8))
            share[rows], share[rows + stride] = minus(lower, kept), plus(upper, kept)
    return [share[:count].copy() for share in shares]


def pick(peer: Channel, receiver: SilentReceiver, empty: list[Table], picks: Index) -> list[Table]:
    """The picker's shares. `empty` has zeros in the shapes of the peer's tables, and is used up."""
    size = len(empty[0])
    switches = route(np.concatenate([picks, np.setdiff1d(np.arange(size), picks, assume_unique=True)]))
    for stride, swaps in zip(strides(size), switches, strict=True):
        low = lows(size, stride)
        for share, piece in _pieces(empty, len(low)):
            rows, (plus, minus) = low[piece], _operators(share)
            choices, pads = receiver.take(len(rows), share[0].nbytes)
            peer.send(FLIPS, np.packbits(choices ^ swaps[piece]))
            masked = peer.recv(DIFFERENCES, *pads.shape).view(share.dtype)
            lower, upper = share[rows], share[rows + stride]
            moved = plus(pads.view(share.dtype), plus(masked, minus(upper, lower)) * swaps[piece, None])
            share[rows], share[rows + stride] = plus(lower, moved), minus(upper, moved)
    return [share[: len(picks)].copy() for share in empty]


def _pieces(tables: list[Table], switches: int) -> Iterator[tuple[Table, slice]]:
    for table in (table for table in tables if table.size):
        step = max(1, _PIECE_BYTES // table[0].nbytes)
        yield from ((table, slice(start, start + step)) for start in range(0, switches, step))


def _operators(table: Table) -> tuple[Callable[[Table, Table], Table], Callable[[Table, Table], Table]]:
    return (np.bitwise_xor, np.bitwise_xor) if table.dtype == np.uint8 else (np.add, np.subtract)
