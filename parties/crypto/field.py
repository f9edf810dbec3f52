"""GF(2¹²⁸) over whole arrays. Each function gives the same bytes with the C kernel and without it.

Bit i of a block is the coefficient of Xⁱ, and the modulus is X¹²⁸ + X⁷ + X² + X + 1. Addition is XOR.
"""

from types import ModuleType

import numpy as np

from parties.crypto.symmetric import Blocks, Words, encrypt

kernel: ModuleType | None
try:
    from parties.crypto.native import _field as kernel
except ImportError:
    kernel = None

TERMS = 10  # entries of the secret in each output of the code

_POWERS = np.packbits(np.eye(128, dtype=np.uint8), axis=1, bitorder="little").view(np.uint64)
_COMBS = [np.uint64(0x1111111111111111 << shift) for shift in range(4)]
_CHUNK = 1 << 13  # products at a time without the kernel, which stay in cache


def scale(factor: Words, blocks: Blocks) -> Blocks:
    """Each block times one factor."""
    out = np.empty(blocks.shape, np.uint64)
    if kernel:
        kernel.combine(factor, np.ascontiguousarray(blocks), out)
        return out
    for start in range(0, len(blocks), _CHUNK):
        out[start : start + _CHUNK] = _reduce(_product(factor[None], blocks[start : start + _CHUNK]))
    return out


def pack(rows: Words) -> Blocks:
    """Σ Xⁱ · rows[i], over 128 rows of blocks."""
    if kernel:
        kernel.combine(_POWERS, np.ascontiguousarray(rows), out := np.empty(rows.shape[1:], np.uint64))
        return out
    words = np.zeros((4, rows.shape[1]), np.uint64)
    for power, row in enumerate(rows):
        word, shift = divmod(power, 64)
        words[word : word + 2] ^= row.T << np.uint64(shift)
        words[word + 1 : word + 3] ^= row.T >> np.uint64(1) >> np.uint64(63 - shift)
    return _reduce(list(words))


def encode(key: bytes, first: int, secret: Words, outputs: Words) -> None:
    """Adds to each output ten entries of the secret, each times a factor of its own.

    Output n draws AES(key, first + n ‖ j): its factors for j < 10, and then 16 bits for each place. One or
    two vectors are coded alike: `secret` is (length, vectors, 2), and `outputs` is (vectors, count, 2).
    """
    if kernel:
        kernel.encode(key, first, len(outputs), secret, outputs)
        return
    step = _CHUNK // TERMS
    for start in range(0, outputs.shape[1], step):
        part = outputs[:, start : start + step]
        counters = np.empty((TERMS + 2, part.shape[1], 2), np.uint64)
        counters[..., 0] = np.arange(part.shape[1]) + first + start
        counters[..., 1] = np.arange(TERMS + 2)[:, None]
        drawn = encrypt(key, counters)
        places = np.hstack(list(drawn[TERMS:])).view(np.uint16).T[:TERMS] & np.uint16(len(secret) - 1)
        for vector, entries in zip(part, np.moveaxis(secret.take(places, axis=0), 2, 0), strict=True):
            vector ^= _reduce([np.bitwise_xor.reduce(word) for word in _product(drawn[:TERMS], entries)])


def _product(a: Words, b: Words) -> list[Words]:
    """The four words of each unreduced product, lowest first, by Karatsuba's method."""
    (a0, a1), (b0, b1) = np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0)
    low, high, both = _product64(a0, b0), _product64(a1, b1), _product64(a0 ^ a1, b0 ^ b1)
    shared = low[1] ^ high[0]
    return [low[0], shared ^ low[0] ^ both[0], shared ^ high[1] ^ both[1], high[1]]


def _product64(a: Words, b: Words) -> tuple[Words, Words]:
    half, mask = np.uint64(32), np.uint64(0xFFFFFFFF)
    a0, a1, b0, b1 = a & mask, a >> half, b & mask, b >> half
    low, high = _product32(a0, b0), _product32(a1, b1)
    middle = _product32(a0 ^ a1, b0 ^ b1) ^ low ^ high
    return low ^ middle << half, high ^ middle >> half


def _product32(a: Words, b: Words) -> Words:
    """By integer products of every fourth bit, whose carries fall into the gaps."""
    left, right = [a & comb for comb in _COMBS], [b & comb for comb in _COMBS]
    total = np.zeros(np.broadcast_shapes(a.shape, b.shape), np.uint64)
    for place, comb in enumerate(_COMBS):
        part = left[0] * right[place]
        for index in range(1, 4):
            part ^= left[index] * right[place - index]
        total |= part & comb
    return total


def _reduce(words: list[Words]) -> Blocks:
    for top in (3, 2):
        words[top - 2] = words[top - 2] ^ words[top]
        for shift in (1, 2, 7):
            words[top - 2] = words[top - 2] ^ words[top] << np.uint64(shift)
            words[top - 1] = words[top - 1] ^ words[top] >> np.uint64(64 - shift)
    return np.stack(words[:2], axis=-1)
