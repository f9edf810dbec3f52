"""Exact comparison of a secret with public thresholds.

The sign of x = c - r is c's sign bit, XOR r's, XOR the borrow out of the lower bits. Each digit
of c looks up, in a shared table of r's digit, whether it borrows and whether it passes a borrow on. A tree
of AND gates joins the digits, as in CrypTFlow2 (Rathee et al., CCS 2020).

Assumes:  x and the thresholds lie within x's bound.
Reveals:  nothing.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vfl.mpc.arithmetic import Arithmetic, MaskedValue
from vfl.mpc.fixed import FRACTION, Flags, Words, bits_for, encode, pack


def digits(words: Words, width: int, size: int) -> NDArray[np.uint8]:
    """The digits, of `size` bits, of each word's lowest `width` bits, a row for each place.

    Zeros are added below them, so that the top digit is full.
    """
    count = -(-width // size)
    padded = words.reshape(-1).astype(np.uint32) if width <= 28 else words.reshape(-1)
    places = np.empty((count, words.size), np.uint8)
    for place, row in enumerate(places):
        shift = width - (count - place) * size
        row[:] = padded >> shift if shift >= 0 else padded << -shift
    places &= np.uint8(2**size - 1)
    return places


def tables(r: Words, width: int, size: int) -> NDArray[np.uint16]:
    """For each digit of r, a word whose bit j says that the digit is at least j.

    The top digit leaves out r's sign bit, which instead flips its whole table.
    """
    places = digits(r, width, size)
    sign = places[-1] >> size - 1
    places[-1] &= 2 ** (size - 1) - 1
    result = (np.uint16(2) << places) - np.uint16(1)
    result[-1] ^= sign * np.uint16(0xFFFF)
    return result


def below(mpc: Arithmetic, x: MaskedValue, thresholds: Sequence[float], bits: int = FRACTION) -> Flags:
    """XOR shares of x < threshold, a row for each threshold, as `truncate` rounds this split to `bits`."""
    by, top = x.value.bits - bits, 2 ** (mpc.digit_bits - 1)
    farthest = min(x.value.bound, 2.0**64) + max(map(abs, thresholds)) + 2.0**-bits
    width = min(x.value.ring - by, bits_for(farthest, bits) - 1)
    c = x.known.reshape(1, -1) >> np.uint64(by)
    places = digits(c - encode(thresholds, bits)[:, None], width, mpc.digit_bits)
    places = places.reshape(count := len(places), len(thresholds), -1)
    sign = pack(places[-1] & top)
    places[-1] &= top - 1
    entries = mpc.look_up(x, places, by, width).astype(np.uint8)
    borrows = pack(entries & 2).reshape(count, -1)
    passes = pack(entries & 1).reshape(count, -1) ^ borrows
    while len(borrows) > 1:
        pairs = len(borrows) // 2
        low, high, rest = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2), slice(2 * pairs, None)
        passed = mpc.bit_and(passes[high], np.concatenate([borrows[low], passes[low]]))
        borrows = np.concatenate([borrows[high] ^ passed[:pairs], borrows[rest]])
        passes = np.concatenate([passed[pairs:], passes[rest]])
    result = borrows.reshape(sign.shape)
    return result ^ sign if mpc.leads else result


def negate(mpc: Arithmetic, flags: Flags) -> Flags:
    return ~flags if mpc.leads else flags
