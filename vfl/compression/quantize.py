"""Quantisation to levels that are fitted to each array, by Lloyd's algorithm."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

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

_ITERATIONS = 8


@dataclass(frozen=True)
class Quantize(Codec):
    """A codec that sends 2^bits levels, then `bits` bits a value.

    Gradients are mostly near zero with a few far out. On an even grid their error can exceed the values
    themselves, and error feedback then diverges; on fitted levels it cannot.
    """

    kind = "quantize"
    bits: Annotated[int, Field(ge=1, le=8)] = 4

    def size(self, count: int) -> int:
        return halves_size(1 << self.bits) + bits_size(count, self.bits)

    def _encode(self, values: Floats) -> list[Bytes]:
        table = pack_halves(_fit_levels(values, 1 << self.bits))
        codes = np.searchsorted(_midpoints(unpack_halves(table).astype(np.float64)), values)
        return [table, pack_bits(codes.astype(np.uint8), self.bits)]

    def _decode(self, data: Bytes, count: int) -> Floats:
        table, codes = np.split(data, [halves_size(1 << self.bits)])
        return unpack_halves(table)[unpack_bits(codes, count, self.bits)]


def _fit_levels(values: Floats, count: int) -> NDArray[np.float64]:
    ordered = np.sort(values).astype(np.float64)
    sums = np.concatenate([[0], np.cumsum(ordered)])
    places = (np.arange(count) + 0.5) / count
    # Halfway between quantiles and an even grid: the first neglect the tails, the second the bulk.
    quantiles, even = ordered[(places * len(ordered)).astype(int)], ordered[0] + places * np.ptp(ordered)
    levels: NDArray[np.float64] = (quantiles + even) / 2
    for _ in range(_ITERATIONS):
        edges = np.concatenate([[0], np.searchsorted(ordered, _midpoints(levels), "right"), [len(ordered)]])
        sizes = np.diff(edges)
        levels = np.sort(np.where(sizes > 0, np.diff(sums[edges]) / np.maximum(sizes, 1), levels))
    return np.clip(levels, ordered[0], ordered[-1])


def _midpoints(levels: NDArray[np.float64]) -> NDArray[np.float64]:
    return (levels[1:] + levels[:-1]) / 2
