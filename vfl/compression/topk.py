"""Top-k sparsification."""

import math
from dataclasses import dataclass

import numpy as np

from vfl.compression.codec import (
    Bytes,
    Codec,
    Floats,
    bits_size,
    halves_size,
    pack_bits,
    pack_halves,
    unpack_bits,
    unpack_halves,
)
from vfl.plan.options import Fraction


@dataclass(frozen=True)
class TopK(Codec):
    """A codec that sends the largest `fraction` of the values in 16 bits each; the rest count as zero.

    Places are in Elias-Fano form, about 2 + log₂(1/fraction) bits each: low bits plain, high bits in unary.
    """

    kind = "topk"
    fraction: Fraction = 0.1

    def size(self, count: int) -> int:
        kept, low, marks = self._layout(count)
        return halves_size(kept) + bits_size(kept, low) + bits_size(marks, 1)

    def _layout(self, count: int) -> tuple[int, int, int]:
        """The values kept, the low bits of a place, and the length of the unary part."""
        kept = math.ceil(self.fraction * count)
        low = (count // kept).bit_length() - 1
        return kept, low, kept + ((count - 1) >> low)

    def _encode(self, values: Floats) -> list[Bytes]:
        kept, low, marks = self._layout(len(values))
        places = np.sort(np.argpartition(np.abs(values), -kept)[-kept:])
        unary = np.zeros(marks, np.uint8)
        unary[(places >> low) + np.arange(kept)] = 1
        return [pack_halves(values[places]), pack_bits(places, low), np.packbits(unary)]

    def _decode(self, data: Bytes, count: int) -> Floats:
        kept, low, marks = self._layout(count)
        halves, lows, unary = np.split(data, np.cumsum([halves_size(kept), bits_size(kept, low)]))
        ones = np.flatnonzero(np.unpackbits(unary, count=marks))
        if len(ones) != kept:
            raise ValueError("it has the wrong number of places")
        places = (ones - np.arange(kept)) << low | unpack_bits(lows, kept, low)
        if places[-1] >= count or np.any(np.diff(places) <= 0):
            raise ValueError("its places are out of order or out of range")
        values = np.zeros(count, np.float32)
        values[places] = unpack_halves(halves)
        return values
