"""Fixed-point matrices as additive shares. All that is here is local.

Every share carries a public bound on its values, and the width of the ring in which it is valid. A back end
may keep that ring as narrow as the bound allows, and an operation that would outgrow it raises an error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

try:
    from parties.crypto.native._ring import add_product
except ImportError:  # built without a compiler
    add_product = None  # type: ignore[assignment]

Words = NDArray[np.uint64]
Flags = NDArray[np.uint8]  # bits, eight to a byte
Bits = NDArray[np.uint8]  # zeros and ones, a byte each
Size = tuple[int, int]

FRACTION = 20  # fractional bits of a value; a product has twice as many until it is truncated
ULP = 2.0**-FRACTION
LIMIT = 2.0 ** (62 - 2 * FRACTION)  # every value and every sum of products must stay below this
INPUT_BOUND = 1 << 10  # on features, and on the weights that an owner shares


def encode(values: ArrayLike, bits: int = FRACTION) -> Words:
    scaled = np.rint(np.asarray(values, np.float64) * 2.0**bits)
    if not np.all(np.abs(scaled) <= 2.0**62):
        raise OverflowError(f"A value is not finite, or too large for {bits} fractional bits.")
    return np.asarray(scaled, np.int64).view(np.uint64)


def decode(words: Words, bits: int = FRACTION) -> NDArray[np.float64]:
    return words.view(np.int64) / 2.0**bits


def matmul(left: Words, right: Words) -> Words:
    """The matrix product mod 2⁶⁴."""
    if add_product is None or right.shape[1] < 3:  # a column or two would leave the kernel's lanes empty
        return left @ right
    out = np.zeros((len(left), right.shape[1]), np.uint64)
    add_product(left, right, out)
    return out


def bits_for(bound: float, bits: int) -> int:
    """The narrowest ring for such values. Beside the sign it has a spare bit, to tell when shares wrap."""
    return int(bound * 2.0**bits).bit_length() + 2


@dataclass(frozen=True, eq=False)
class Shared:
    """This party's share of a matrix whose numbers have `bits` fractional bits.

    Attributes:
        bound: no value is larger in size. Where none is known, the values are taken to fit the ring.
        ring: the shares add up mod 2 to this power. Higher bits of the words mean nothing.
    """

    words: Words
    bits: int = FRACTION
    bound: float = math.inf
    ring: int = 64

    def __post_init__(self) -> None:
        if self.width > self.ring:
            if self.ring < 64:
                raise OverflowError(
                    f"Values of {self.width} bits outgrew a ring of {self.ring}. Widen it first."
                )
            object.__setattr__(self, "bound", math.inf)

    @property
    def shape(self) -> Size:
        rows, columns = self.words.shape
        return rows, columns

    @property
    def width(self) -> int:
        """The bits of the ring that the values need."""
        return self.ring if self.bound == math.inf else bits_for(self.bound, self.bits)

    def at(self, bits: int) -> "Shared":
        """The same with as many fractional bits or more. To get fewer takes a truncation."""
        if not (by := bits - self.bits):
            return self
        return Shared(self.words << np.uint64(by), bits, self.bound, min(64, self.ring + by))

    def within(self, bound: float) -> "Shared":
        """The same, for a caller who knows of a tighter bound."""
        is_tighter = bits_for(bound, self.bits) <= self.ring and bound < self.bound
        return Shared(self.words, self.bits, bound, self.ring) if is_tighter else self

    def bounded(self) -> "Shared":
        """The same with a finite bound. Where none is known, that is LIMIT, or what the ring holds."""
        most = min(LIMIT, 2.0 ** (self.ring - 2 - self.bits)) - 2.0 ** -min(self.bits, FRACTION)
        return self.within(most) if self.bound == math.inf else self

    def like(self, words: Words, growth: float = 1.0) -> "Shared":
        """Other words of the same format, whose values may be `growth` times as large."""
        return Shared(words, self.bits, self.bound * growth, self.ring)

    def __add__(self, other: "Shared") -> "Shared":
        (x, y), bits, ring = _alike([self, other])
        return Shared(x + y, bits, self.bound + other.bound, ring)

    def __neg__(self) -> "Shared":
        return self.like(-self.words)

    def __sub__(self, other: "Shared") -> "Shared":
        return self + -other

    def __getitem__(self, index: Any) -> "Shared":
        return self.like(self.words[index])

    def times(self, factor: ArrayLike, bits: int) -> "Shared":
        """The product with public numbers, which are rounded to `bits` fractional bits."""
        words = encode(factor, bits)
        growth = max(float(np.abs(decode(words, bits)).max()), 2.0**-bits)
        return Shared(self.words * words, self.bits + bits, self.bound * growth, self.ring)

    def sum(self, axis: int) -> "Shared":
        return self.like(self.words.sum(axis, keepdims=True), max(1, self.shape[axis]))

    def reshape(self, rows: int, columns: int) -> "Shared":
        return self.like(self.words.reshape(rows, columns))


@dataclass(frozen=True, eq=False, kw_only=True)
class Kept(Shared):
    """A matrix that goes into many products."""

    uses: int = 1  # how many times each product with it will be made
    sent: dict[object, Any] = field(default_factory=dict)  # what a back end keeps of it for the next time


@dataclass(frozen=True, eq=False, kw_only=True)
class Private(Kept):
    """A matrix that one party knows: its share is the whole, and the others' are zero."""

    owner: str


def join(parts: Sequence[Shared], axis: int) -> Shared:
    words, bits, ring = _alike(parts)
    return Shared(np.concatenate(words, axis), bits, max(part.bound for part in parts), ring)


def _alike(parts: Sequence[Shared]) -> tuple[list[Words], int, int]:
    """The words with the same fractional bits, their number, and the ring that all are valid in."""
    bits = max(part.bits for part in parts)
    parts = [part.at(bits) for part in parts]
    ring = min(part.ring for part in parts)
    if ring < min((part.ring for part in parts if part.bound == math.inf), default=0):
        raise OverflowError(
            f"Values with no bound cannot move to a ring of {ring} bits. Widen the others first."
        )
    return [part.words for part in parts], bits, ring


def pack(bits: NDArray[Any]) -> Flags:
    """Each row's truth values, eight to a byte."""
    return np.packbits(bits, axis=-1)


def low_bits(words: Words) -> Bits:
    """Additive shares' lowest bits are XOR shares of their sum's."""
    bits: Bits = words.astype(np.uint8) & np.uint8(1)
    return bits


def planes(words: Words, width: int) -> Flags:
    """A row of flags for each of the words' lowest `width` bits, the lowest first."""
    flat = words.reshape(-1)
    return np.stack([pack(low_bits(flat >> np.uint64(place))) for place in range(width)])


def unpack(flags: Flags, shape: Size) -> NDArray[np.uint8]:
    """One row of flags as a matrix of zeros and ones."""
    return np.unpackbits(flags, count=shape[0] * shape[1]).reshape(shape)
