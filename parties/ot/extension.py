"""Any number of oblivious transfers from 128 (Ishai, Kilian, Nissim and Petrank, CRYPTO 2003).

The receiver holds two seeds for each of 128 columns, and the sender one of each pair, chosen by the bits of
its secret Δ. For choice c the receiver keeps a row t and sends 16 bytes, from which the sender gets
q = t ⊕ cΔ. Hashing q and q ⊕ Δ gives two keys, of which the receiver can compute one.

Assumes:  parties follow the protocol; AES is a pseudo-random function, and with a fixed key an ideal
          permutation. The two ends make the same calls, with the same shapes, in the same order.
Reveals:  the chosen values to the receiver, and shapes to both.
"""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import Shape, Stream, derive
from parties.crypto.symmetric import Blocks, Words, bit_rows, encrypt
from parties.net import ACTIVE, PASSIVE, Array, Channel, Message
from parties.ot import base

COLUMNS = 128
BATCH = 1 << 15  # transfers a message, so that the work stays in cache and the two ends overlap

ROWS = Message("ot_rows", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
CORRECTIONS = Message("ot_corrections", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))

_PERMUTATION = derive("ot hash")[:16]

Bits = NDArray[np.bool_]
U = TypeVar("U", bound=np.unsignedinteger[Any])


class Sender:
    """The end with two values a transfer. Making one runs the base transfers with the peer's `Receiver`."""

    def __init__(self, peer: Channel) -> None:
        self._peer = peer
        self._delta = Stream().words(2)
        self._seeds = base.receive(peer, bits_of(self._delta))
        self._batches = 0

    def random(self, shape: Shape, words: int = 2) -> tuple[Words, Words]:
        """Two random values a transfer, each of `words` words: two arrays of shape (*shape, words)."""
        shape = shape if isinstance(shape, tuple) else (shape,)
        zeros, ones = np.empty((2, math.prod(shape), words), np.uint64)
        for start in range(0, len(zeros), BATCH):
            count = min(BATCH, len(zeros) - start)
            delta = np.tile(self._delta, (count, 1))
            q = bit_rows(self._seeds, self._batches, count) ^ (self._peer.recv(ROWS, count, 2) & delta)
            zeros[start : start + count] = _hash(q, self._batches, words)
            ones[start : start + count] = _hash(q ^ delta, self._batches, words)
            self._batches += 1
        return zeros.reshape(*shape, words), ones.reshape(*shape, words)

    def correlated(self, values: NDArray[U]) -> NDArray[U]:
        """Additive shares of choice × value, in the ring of the values' unsigned type.

        `values` has shape (*choices.shape, width): one choice multiplies a whole vector.
        """
        words = -(-values.shape[-1] * values.itemsize // 8)
        zeros, ones = (
            pad.view(values.dtype)[..., : values.shape[-1]] for pad in self.random(values.shape[:-1], words)
        )
        self._peer.send(CORRECTIONS, (zeros + values - ones).reshape(-1).view(np.uint8))
        return np.negative(zeros)

    def correlated_bits(self, bits: Bits) -> Bits:
        """XOR shares of choice AND bit. `bits` has shape (*choices.shape, width)."""
        width = bits.shape[-1]
        zeros, ones = (_low_bits(pad, width) for pad in self.random(bits.shape[:-1], -(-width // 64)))
        self._peer.send(CORRECTIONS, np.packbits(zeros ^ ones ^ bits))
        return zeros


class Receiver:
    """The end with a choice a transfer. Making one runs the base transfers with the peer's `Sender`."""

    def __init__(self, peer: Channel) -> None:
        self._peer = peer
        self._zeros, self._ones = base.send(peer, COLUMNS)
        self._batches = 0

    def random(self, choices: Bits, words: int = 2) -> Words:
        """The sender's first value where a choice is false, else its second: (*choices.shape, words)."""
        masks = np.negative(choices.reshape(-1).astype(np.uint64))
        chosen = np.empty((len(masks), words), np.uint64)
        for start in range(0, len(masks), BATCH):
            c = np.repeat(masks[start : start + BATCH], 2).reshape(-1, 2)
            t = bit_rows(self._zeros, self._batches, len(c))
            self._peer.send(ROWS, t ^ bit_rows(self._ones, self._batches, len(c)) ^ c)
            chosen[start : start + BATCH] = _hash(t, self._batches, words)
            self._batches += 1
        return chosen.reshape(*choices.shape, words)

    def correlated(self, choices: Bits, width: int, dtype: type[U]) -> NDArray[U]:
        """This end's shares for `Sender.correlated`: shape (*choices.shape, width)."""
        size = width * np.dtype(dtype).itemsize
        pads = self.random(choices, -(-size // 8)).view(dtype)[..., :width]
        corrections = self._peer.recv(CORRECTIONS, choices.size * size).view(dtype).reshape(pads.shape)
        shares: NDArray[U] = pads + corrections * choices[..., None]
        return shares

    def correlated_bits(self, choices: Bits, width: int) -> Bits:
        """This end's shares for `Sender.correlated_bits`: shape (*choices.shape, width)."""
        pads = _low_bits(self.random(choices, -(-width // 64)), width)
        corrections = np.unpackbits(self._peer.recv(CORRECTIONS, -(-pads.size // 8)), count=pads.size)
        shares: Bits = pads ^ (corrections.view(np.bool_).reshape(pads.shape) & choices[..., None])
        return shares


def start_sending(peer: Channel, count: int) -> tuple[Words, Blocks]:
    """Δ, whose low bit is set, and `count` blocks K, whose low bits are clear. None is hashed yet."""
    delta = Stream().words(2) | np.array([1, 0], np.uint64)
    blocks = bit_rows(base.receive(peer, bits_of(delta)), 0, count) ^ (peer.recv(ROWS, count, 2) & delta)
    blocks[:, 0] &= ~np.uint64(1)
    return delta, blocks


def start_receiving(peer: Channel, count: int) -> Blocks:
    """K ⊕ cΔ for each of the peer's blocks, with a random choice c."""
    zeros, ones = (bit_rows(seeds, 0, count) for seeds in base.send(peer, COLUMNS))
    choices = Stream().words((count, 1)) & np.uint64(1)
    peer.send(ROWS, zeros ^ ones ^ -choices)
    zeros[:, :1] = zeros[:, :1] & ~np.uint64(1) | choices
    return zeros


def bits_of(words: Words) -> Bits:
    return np.unpackbits(words.view(np.uint8), bitorder="little").view(np.bool_)


def _low_bits(pads: Words, width: int) -> Bits:
    if width <= 8:  # the usual case, and several times quicker than unpacking along an axis
        return (pads.view(np.uint8)[..., :1] >> np.arange(width, dtype=np.uint8) & 1).view(np.bool_)
    return np.unpackbits(pads.view(np.uint8), axis=-1, count=width, bitorder="little").view(np.bool_)


def _hash(rows: Blocks, batch: int, words: int) -> Words:
    """π(π(x) ⊕ i) ⊕ π(x), with a tweak i for each output block (Guo, Katz, Wang and Yu, S&P 2020)."""
    blocks = (words + 1) // 2
    inner = encrypt(_PERMUTATION, rows)
    if blocks > 1:
        inner = np.repeat(inner, blocks, axis=0)
    tweaked = inner.copy()
    tweaked[:, 0] ^= np.arange(len(inner), dtype=np.uint64)
    tweaked[:, 1] ^= np.uint64(batch)
    return (encrypt(_PERMUTATION, tweaked) ^ inner).reshape(len(rows), 2 * blocks)[:, :words]
