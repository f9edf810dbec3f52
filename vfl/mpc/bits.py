"""Circuits on bits that are shared by XOR.

Assumes:  parties follow the protocol.
Reveals:  nothing.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.comparison import negate
from vfl.mpc.fixed import Bits, Flags, Shared, low_bits, pack, planes


def invert(mpc: Arithmetic, bits: Bits) -> Bits:
    return bits ^ np.uint8(mpc.leads)


def both(mpc: Arithmetic, x: Bits, y: Bits) -> Bits:
    x, y = np.broadcast_arrays(x, y)
    flags = mpc.bit_and(pack(x.reshape(1, -1)), pack(y.reshape(1, -1)))
    return np.unpackbits(flags, count=x.size).reshape(x.shape)


def every(mpc: Arithmetic, bits: Bits) -> Bits:
    """The AND along the first axis."""
    while half := len(bits) // 2:
        bits = np.concatenate([both(mpc, bits[:half], bits[half : 2 * half]), bits[2 * half :]])
    first: Bits = bits[0]
    return first


def refreshed(mpc: Arithmetic, bits: Bits) -> Bits:
    """New shares of the same bits, uniform to any group short of all parties."""
    words = mpc.refresh(Shared(bits.reshape(1, -1).astype(np.uint64))).words
    return low_bits(words).reshape(bits.shape)


def decompose(mpc: Arithmetic, x: Shared, width: int) -> Flags:
    """The `planes` of x = c - r, by a subtractor whose borrows run through Sklansky's tree."""
    split = mpc.split(x)
    c, r = planes(split.known * np.uint64(mpc.leads), width), mpc.mask_bits(split, width)
    borrows, passes = mpc.bit_and(negate(mpc, c), r), negate(mpc, c ^ r)
    for high, low in _prefixes(width - 1):
        passed = mpc.bit_and(passes[high], np.concatenate([borrows[low], passes[low]]))
        borrows[high] ^= passed[: len(high)]
        passes[high] = passed[len(high) :]
    result: Flags = c ^ r
    result[1:] ^= borrows[:-1]
    return result


def leading_one(mpc: Arithmetic, x: Flags) -> Flags:
    """The planes of x with all but its highest one cleared."""
    zeros = negate(mpc, x)[::-1].copy()  # soon: whether this bit and all above it are zero
    for high, low in _prefixes(len(x)):
        zeros[high] = mpc.bit_and(zeros[high], zeros[low])
    above = np.concatenate([negate(mpc, np.zeros_like(x[:1])), zeros[:-1]])
    first: Flags = (above ^ zeros)[::-1]
    return first


def _prefixes(count: int) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """For each round of a parallel prefix, the places that take in an earlier one, and those earlier ones."""
    for level in range(max(0, count - 1).bit_length()):
        high = np.flatnonzero(np.arange(count) >> level & 1)
        yield high, (high >> level << level) - 1
