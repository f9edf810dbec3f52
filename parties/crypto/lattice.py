"""Polynomials mod X^N + 1 for ring-LWE, with coefficients mod a power of two.

A wide number is two words, the low one first, and stands for a fraction of 2¹²⁸. So a modulus q uses its top
bits, and dropping low bytes switches to a smaller modulus. Each function gives the same bytes with the C
kernel and without it.
"""

from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import Shape, Stream

kernel: ModuleType | None
try:
    from parties.crypto.native import _lattice as kernel
except ImportError:
    kernel = None

Wide = NDArray[np.uint64]  # the last axis holds the two words
Small = NDArray[np.int64]
Octets = NDArray[np.uint8]

N = 4096
# With ternary secrets and these errors, q up to 2¹⁰⁶ gives 128 bits of security at this degree.
MOST_BYTES = 13
DEVIATION = 3.24  # of an error: the difference of two counts of 21 random bits

_TWIST = np.exp(1j * np.pi * np.arange(N // 2) / N)


def uniform(stream: Stream, count: int, size: int) -> Wide:
    """`count` polynomials whose coefficients have `size` bytes."""
    wide = stream.words((count, N, 2))
    high, low = divmod(2**128 - 2 ** (128 - 8 * size), 2**64)
    wide[..., 0] &= np.uint64(low)
    wide[..., 1] &= np.uint64(high)
    return wide


def ternary(stream: Stream, count: int) -> Small:
    return (stream.words((count, N)) % np.uint64(3)).view(np.int64) - 1


def errors(stream: Stream, shape: Shape, size: int) -> Wide:
    """Small multiples of the last place of a number of `size` bytes."""
    bits, low = stream.words(shape), np.uint64(2**21 - 1)
    e = np.bitwise_count(bits & low).astype(np.int64) - np.bitwise_count(bits >> np.uint64(43))
    if size <= 8:
        return np.stack([0 * e, e << (64 - 8 * size)], axis=-1).view(np.uint64)
    return np.stack([e << (128 - 8 * size), e >> (8 * size - 64)], axis=-1).view(np.uint64)


def add(x: Wide, y: Wide) -> Wide:
    total = x + y
    total[..., 1] += total[..., 0] < y[..., 0]
    return total


def to_bytes(wide: Wide, size: int) -> Octets:
    """The top `size` bytes of each number, one number after another."""
    wide = np.ascontiguousarray(wide)
    return np.ndarray(wide.size // 2, f"V{size}", wide, 16 - size, (16,)).copy().view(np.uint8)


def from_bytes(octets: Octets, size: int) -> Wide:
    numbers = np.zeros((len(octets) // size, 2), np.uint64)
    np.ndarray(len(numbers), f"V{size}", numbers, 16 - size, (16,))[:] = octets.view(f"V{size}")
    return numbers


def adjoint(small: Small) -> Small:
    """f(1/X), so that the constant term of a product with it is an inner product."""
    return np.concatenate([small[..., :1], -small[..., :0:-1]], axis=-1)


def matmul(small: Small, wide: Wide, *, across: bool = False) -> Wide:
    """The matrix product small · wide; or with `across`, small · wideᵀ."""
    (rows, inner), columns = small.shape, wide.shape[0 if across else 1]
    if kernel:
        out = np.zeros((rows, columns, 2), np.uint64)
        kernel.add_product(
            np.ascontiguousarray(small), np.ascontiguousarray(wide), out, rows, inner, columns, across
        )
        return out
    limbs = np.ascontiguousarray(wide.swapaxes(0, 1) if across else wide).view(np.uint16)
    out = np.zeros((rows, columns, 2), np.uint64)
    for start in range(0, inner, 1 << 18):  # so that every sum is exact as a float
        part, right = small[:, start : start + (1 << 18)], limbs[start : start + (1 << 18)].astype(np.float64)
        out = add(out, _recombine([np.tensordot(digits, right, 1) for digits in _digits(part, 4)]))
    return out


def convolve(wide: Wide, small: Small, bits: int = 2) -> Wide:
    """Every wide polynomial times every small one, whose coefficients have `bits` bits with the sign."""
    limbs = -(-bits // 16)
    out = np.empty((len(wide), len(small), N, 2), np.uint64)
    if kernel:
        kernel.convolve(np.ascontiguousarray(wide), np.ascontiguousarray(small), limbs, out)
        return out
    right = [_transform(digits)[:, None] for digits in _digits(small, limbs)]
    for polynomial, products in zip(wide, out, strict=True):
        left = _transform(np.ascontiguousarray(polynomial).view(np.uint16).T.astype(np.float64))
        folded = (np.fft.ifft(left * each) * _TWIST.conj() for each in right)
        products[:] = _recombine([np.concatenate([z.real, z.imag], axis=-1).swapaxes(1, 2) for z in folded])
    return out


def _transform(polynomials: NDArray[np.float64]) -> NDArray[np.complex128]:
    return np.fft.fft((polynomials[..., : N // 2] + 1j * polynomials[..., N // 2 :]) * _TWIST)


def _digits(small: Small, limbs: int) -> list[NDArray[np.float64]]:
    """Balanced digits of 16 bits, the lowest first. The last takes all that is left."""
    digits = []
    for _ in range(limbs - 1):
        digits.append(small.astype(np.int16).astype(np.float64))
        small = (small >> 16) + (small >> 15 & 1)
    return [*digits, small.astype(np.float64)]


def _recombine(products: list[NDArray[np.float64]]) -> Wide:
    """Σ products[s][..., l] · 2^(16(s + l)), from floats that are all but whole."""
    sums = np.zeros(products[0].shape, np.int64)
    for shift, product in enumerate(products):
        sums[..., shift:] += np.rint(product[..., : 8 - shift]).astype(np.int64)
    for limb in range(7):
        sums[..., limb + 1] += sums[..., limb] >> 16
    return sums.astype(np.uint16).view(np.uint64)
