"""Exact comparison of a secret with public thresholds.

The sign of x = c - r is c's sign bit, XOR r's, XOR the borrow out of the lower bits. Each hexadecimal digit
of c looks up, in a shared table of r's digit, whether it borrows and whether it passes a borrow on. A tree
of AND gates joins the digits, as in CrypTFlow2 (Rathee et al., CCS 2020).

Assumes:  x and the thresholds lie within x's bound.
Reveals:  nothing.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vfl.mpc.arithmetic import Arithmetic, MaskedValue
from vfl.mpc.fixed import FRACTION, Flags, Words, encode, pack


def digits(words: Words, width: int) -> NDArray[np.uint8]:
    """The hexadecimal digits of each word's lowest `width` bits, a row for each place.

    Zeros are added below them, so that the top digit is full.
    """
    count = -(-width // 4)
    octets = (words << np.uint64(-width % 4)).reshape(-1, 1).view(np.uint8)[:, : (count + 1) // 2]
    octets = np.ascontiguousarray(octets.T)
    places = np.empty((count, words.size), np.uint8)
    np.bitwise_and(octets, 15, out=places[0::2])
    np.right_shift(octets[: count // 2], 4, out=places[1::2])
    return places


def tables(r: Words, width: int) -> NDArray[np.uint16]:
    """For each digit of r, a word whose bit j says that the digit is at least j.

    The top digit leaves out r's sign bit, which instead flips its whole table.
    """
    places = digits(r, width)
    sign = places[-1] >> 3
    places[-1] &= 7
    result = (np.uint16(2) << places) - np.uint16(1)
    result[-1] ^= sign * np.uint16(0xFFFF)
    return result


def below(mpc: Arithmetic, x: MaskedValue, thresholds: Sequence[float], bits: int = FRACTION) -> Flags:
    """XOR shares of x < threshold, a row for each threshold, as `truncate` rounds this split to `bits`."""
    c, width = x.rounded(bits)
    places = digits(c.reshape(1, -1) - encode(thresholds, bits)[:, None], width)
    places = places.reshape(count := len(places), len(thresholds), -1)
    sign = pack(places[-1] & 8)
    places[-1] &= 7
    entries = mpc.look_up(x, places, bits).astype(np.uint8)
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
