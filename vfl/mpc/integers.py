"""Whole numbers on shares. No result is rounded at random, so each is that of the same sum in the clear.

A value here has no fractional bits. Its bound may be far larger than it is, to make room for sums.

Assumes:  every input lies within its bound.
Reveals:  nothing.
"""

import math
from dataclasses import replace
from decimal import Context, Decimal
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.bits import both, decompose, every, invert, leading_one
from vfl.mpc.comparison import below
from vfl.mpc.fixed import Bits, Shared, Words, bits_for, pack, unpack
from vfl.mpc.precision import FINE

WHOLE = replace(FINE, values=0, input_bound=1)  # for inputs that are zeros and ones
LOG_BITS = 8  # the fractional bits of a logarithm
LOG_BOUND = 1 << 8 + LOG_BITS  # on a sum of four of them

_BEND_BITS = 5  # of a mantissa, which pick its correction
_DIGIT_BITS = 6  # of a quotient, found at once
_MOST_RIVALS = 9  # in one group of a tournament


def fit(mpc: Arithmetic, bound: float, *values: Shared) -> list[Shared]:
    """The values with this bound, in its narrowest ring. That takes a round only if a ring must grow."""
    ring = mpc.ring_for(bits_for(bound, 0))
    if bits_for(bound, 0) > 64:
        raise OverflowError(f"No ring holds numbers up to {bound:.3g}.")
    return [replace(x, bound=bound, ring=ring) for x in mpc.widen(*values, ring=ring)]


def known(mpc: Arithmetic, values: ArrayLike, bound: float) -> Shared:
    """Numbers that the active party knows; the others need pass only their shape."""
    return fit(mpc, bound, mpc.constant(values, 0))[0]


def plus(mpc: Arithmetic, x: Shared, values: ArrayLike) -> Shared:
    """x and numbers that the active party knows. x's bound must hold for the sum."""
    return x.like(x.words + mpc.constant(values, 0).words)


def is_negative(mpc: Arithmetic, x: Shared) -> Bits:
    return unpack(below(mpc, mpc.split(x), [0], 0), x.shape)


def where(mpc: Arithmetic, bits: Bits, x: Shared) -> Shared:
    """x where the bit is set, and zero elsewhere. Both are broadcast, and the last axis gives the columns."""
    bits, words = np.broadcast_arrays(bits, x.words)
    flat = replace(x, words=words.reshape(-1, words.shape[-1]))
    return mpc.select(pack(bits.reshape(1, -1)), flat)[0]


def floor(mpc: Arithmetic, x: Shared, by: int) -> Shared:
    """x >> by. A truncation rounds either way, and what it leaves over tells which."""
    rounded = mpc.truncate(replace(x, bits=by, bound=x.bound / 2**by), 0)
    rest = Shared(x.words - (rounded.words << np.uint64(by)), 0, 2**by, x.ring)
    one = replace(mpc.constant(1, 0, 1), ring=rounded.ring)
    return rounded.like(rounded.words - where(mpc, is_negative(mpc, rest), one).words)


def clip(mpc: Arithmetic, x: Shared, low: Shared, high: Shared) -> Shared:
    """x within [low, high]. x's bound must hold for its distance from either."""
    gaps = x.like(np.vstack([x.words - low.words, high.words - x.words]))
    under, over = np.split(where(mpc, is_negative(mpc, gaps), gaps).words, 2)
    return x.like(x.words - under + over)


def divide(mpc: Arithmetic, x: Shared, y: Shared, width: int, bound: float) -> Shared:
    """x // y for y > 0, clipped to `width` bits without a sign, and given `bound`. It is long division."""
    shape = x.shape
    x, y = fit(mpc, x.bound + y.bound * 2**width, x, y)
    rest, divisor = x.words.reshape(1, -1), np.broadcast_to(y.words, shape).reshape(1, -1)
    quotient, multiples = np.zeros_like(rest), np.arange(1, 2**_DIGIT_BITS, dtype=np.uint64)[:, None]
    for shift in reversed(range(0, width, _DIGIT_BITS)):
        step = divisor << np.uint64(shift)
        goes = invert(mpc, is_negative(mpc, x.like(rest - step * multiples[: 2 ** (width - shift) - 1])))
        both_steps = x.like(np.hstack([step, mpc.constant(np.full(step.shape, 2**shift), 0).words]))
        taken, added = np.hsplit(where(mpc, np.tile(goes, 2), both_steps).words.sum(0, keepdims=True), 2)
        rest, quotient = rest - taken, quotient + added
    return fit(mpc, bound, Shared(quotient.reshape(shape), 0, 2**width, x.ring))[0]


def log2(mpc: Arithmetic, x: Shared) -> Shared:
    """Of x >= 0, with LOG_BITS fractional bits and an error under 0.02. That of 0 is that of 1.

    It is the place of the highest one, plus the LOG_BITS bits below that, plus their entry of `bends`.
    """
    width, count = int(x.bound).bit_length(), x.words.size
    bits = decompose(mpc, x, width)
    first, padded = leading_one(mpc, bits), np.pad(bits, ((LOG_BITS, 0), (0, 0)))
    lower = mpc.bit_and(first, np.concatenate([padded[place : place + width] for place in range(LOG_BITS)]))
    mantissa = np.bitwise_xor.reduce(lower.reshape(LOG_BITS, width, -1), axis=1)
    exponent = [np.bitwise_xor.reduce(first[np.arange(width) >> place & 1 == 1]) for place in range(6)]
    digits = np.unpackbits(np.vstack([mantissa, *exponent]), axis=1, count=count)
    ones = where(mpc, digits, known(mpc, 1, LOG_BOUND))
    powers = np.uint64(1) << np.arange(len(digits), dtype=np.uint64)
    index = powers[:_BEND_BITS] @ ones.words[LOG_BITS - _BEND_BITS : LOG_BITS]
    bend, _ = mpc.pick(bends(), mpc.split(ones.like(index[None])), ones.ring)
    return ones.like((powers @ ones.words + bend[:, 0]).reshape(x.shape))


@cache
def bends() -> Words:
    """log₂(1 + m) - m in the middle of each cell of m, in exact arithmetic."""
    one, cell = 1 << LOG_BITS, 1 << LOG_BITS - _BEND_BITS
    middles = range(one + cell // 2, 2 * one, cell)
    logs = [(m ** (2 * one)).bit_length() // 2 - LOG_BITS * one - (m - one) for m in middles]
    return np.array(logs, np.uint64)[:, None]


def exp2(mpc: Arithmetic, x: Shared, most: int) -> Shared:
    """The inverse of `log2`, with LOG_BITS fractional bits, for x from -128 to `most`. Under 0 it gives 0."""
    one, context = 1 << LOG_BITS, Context(prec=30)
    fractions = [[round(one * context.power(2, Decimal(step) / one))] for step in range(one)]
    wholes = [[1 << power if power <= most else 0] for power in range(256)]
    factors = []
    for table, index, bound in ((fractions, x, 2 * one), (wholes, floor(mpc, x, LOG_BITS), 2**most)):
        words, ring = mpc.pick(np.array(table, np.uint64), mpc.split(index), bits_for(bound, 0))
        factors.append(Shared(words.reshape(x.shape), 0, bound, ring))
    return mpc.multiply(factors[0], factors[1])


def argmax(mpc: Arithmetic, x: Shared) -> tuple[Bits, Shared]:
    """A one at each row's first greatest entry, and that entry, which must not be negative.

    Entries meet in groups, each against all others, which takes fewer rounds than pairs would. x's bound
    must hold for their differences.
    """
    (rows, count), stages = x.shape, []
    while (left := x.shape[1]) > 1:
        remaining = next(n for n in range(1, 64) if _MOST_RIVALS**n >= left)
        size = next(size for size in range(2, _MOST_RIVALS + 1) if size**remaining >= left)
        groups = np.pad(x.words, ((0, 0), (0, -left % size))).reshape(-1, size).T
        early, late = np.triu_indices(size, 1)
        beats = np.zeros((size, *groups.shape), np.uint8)
        beats[late, early] = is_negative(mpc, x.like(groups[early] - groups[late]))
        beats[early, late] = invert(mpc, beats[late, early])
        wins = every(mpc, beats[~np.eye(size, dtype=bool)].reshape(size, size - 1, -1).swapaxes(0, 1))
        x = x.like(where(mpc, wins, x.like(groups)).words.sum(0).reshape(rows, math.ceil(left / size)))
        stages.append((wins.T.reshape(rows, -1, size), left))
    chosen = invert(mpc, np.zeros((rows, 1), np.uint8))
    for place, (wins, left) in enumerate(reversed(stages)):
        chosen = (both(mpc, chosen[..., None], wins) if place else wins).reshape(rows, -1)[:, :left]
    return chosen[:, :count], x
