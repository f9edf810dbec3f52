"""ReLU, sigmoid and softmax on shares, for every back end, at its precision.

Assumes:  every input lies within its bound, or else its ring.
Reveals:  nothing.
"""

from collections.abc import Sequence

import numpy as np

from vfl.mpc import curves
from vfl.mpc.arithmetic import Arithmetic, MaskedValue, Selector
from vfl.mpc.comparison import below, negate
from vfl.mpc.fixed import FRACTION, Flags, Shared, Words, bits_for, join, pack, unpack

_NEAR_ONE = 1.5  # a bound on a probability with its errors, which takes no more bits than 1


def relu(mpc: Arithmetic, x: Shared) -> tuple[Shared, Selector]:
    """max(x, 0), and the selector that passes a gradient where x > 0."""
    split, bits = mpc.split(x), min(x.bits, mpc.precision.signs)
    rounded = mpc.truncate(split, min(x.bits, mpc.precision.values))
    return mpc.select(negate(mpc, below(mpc, split, [2.0**-bits], bits)), rounded)


def sign(mpc: Arithmetic, x: Shared) -> Shared:
    """-1, 0 or 1."""
    negative, not_positive = below(mpc, mpc.split(x.bounded()), [0.0, 2.0**-FRACTION])
    one = mpc.constant(np.ones(x.shape), bound=1)
    return _choose(mpc, [negative, negate(mpc, not_positive)], [-one, one])


def exceeds(mpc: Arithmetic, x: Shared, bound: float, bits: int = FRACTION) -> Shared:
    """One number: 1 if any entry, rounded to `bits`, lies outside [-bound, bound), else 0."""
    under, not_over = below(mpc, mpc.split(x.bounded()), [-bound, bound], bits)
    outside, _ = mpc.select(negate(mpc, under ^ not_over)[None], mpc.constant(np.ones(x.shape), bound=1))
    return sign(mpc, outside.reshape(1, -1).sum(1))


def sigmoid(mpc: Arithmetic, x: Shared, degree: int | None = None) -> Shared:
    """With the precision's `gradients` fractional bits, and one more for each rounding in a piece."""
    degree = mpc.precision.degree if degree is None else degree
    return curve(mpc, "sigmoid", x, mpc.precision.gradients + degree, degree)


def curve(mpc: Arithmetic, name: str, x: Shared, bits: int, degree: int | None = None) -> Shared:
    """A function of `curves`, which is 0 below its cells and 1 above them."""
    shape, degree = curves.curve_of(name, mpc.precision), mpc.precision.degree if degree is None else degree
    x = mpc.truncate(x, min(x.bits, mpc.precision.values)).bounded()
    # The grid lies within the bound, as comparing with its ends asks, and each unit's cells need room.
    bound = max(x.bound * shape.density, len(shape.cells))
    (x,) = mpc.widen(x, ring=bits_for(bound, x.bits + 1))
    scaled = x.times(shape.density, 1)
    split = mpc.split(Shared(scaled.words, scaled.bits, bound, scaled.ring))
    under, not_over = below(mpc, split, [shape.cells.start, shape.cells.stop], 0)
    value = _polynomial(mpc, curves.table(shape, degree, bits), split, bits).reshape(*x.shape)
    one = mpc.constant(np.ones(x.shape), bits, bound=1)
    return _choose(mpc, [under ^ not_over, negate(mpc, not_over)], [value, one])


def _polynomial(mpc: Arithmetic, table: Words, x: MaskedValue, bits: int) -> Shared:
    """The piece that x picks, at what is left of x, by Horner's rule."""
    words, ring = mpc.pick(table, x, bits_for(2 * _NEAR_ONE, bits))
    coefficients = Shared(words, bits, _NEAR_ONE, ring)
    value = coefficients[:, -1:]
    if table.shape[1] > 1:
        rest = x.value.words - (mpc.truncate(x, 0).words << np.uint64(x.value.bits))
        (offset,) = mpc.blind(Shared(rest.reshape(-1, 1), x.value.bits, 1, x.value.ring))
        for power in reversed(range(table.shape[1] - 1)):
            product = mpc.truncate(mpc.multiply(value, offset), bits)
            value = mpc.add(product, coefficients[:, power : power + 1]).within(_NEAR_ONE)
    return value


def softmax(mpc: Arithmetic, x: Shared) -> Shared:
    """Each row's exponentials over their sum, after the row's maximum is taken off."""
    bits = max(mpc.precision.softmax, x.shape[1].bit_length() + 6)  # a reciprocal may be 1 / classes
    (x,) = mpc.align(mpc.truncate(x, mpc.precision.signs).bounded(), growth=4)
    powers = curve(mpc, "exp", x - maximum(mpc, x), bits)
    (powers,) = mpc.align(powers, growth=2 * x.shape[1])
    product = mpc.multiply(powers, _reciprocal(mpc, powers.sum(1), x.shape[1]))
    return mpc.truncate(product, mpc.precision.gradients).within(_NEAR_ONE)


def maximum(mpc: Arithmetic, x: Shared) -> Shared:
    """Each row's greatest entry, by a knockout tournament. x's ring must hold three times its bound."""
    while (columns := x.shape[1]) > 1:
        half = columns // 2
        left, right = x[:, :half], x[:, half : 2 * half]
        x = join([(right + relu(mpc, left - right)[0]).within(x.bound), x[:, 2 * half :]], 1)
    return x


def _choose(mpc: Arithmetic, cases: Sequence[Flags], values: Sequence[Shared]) -> Shared:
    """The first value in the first case, the second in the second, and zero in neither."""
    shape = values[0].shape
    flags = pack(np.concatenate([unpack(case, shape) for case in cases]).reshape(1, -1))
    chosen, _ = mpc.select(flags, join(values, 0))
    return chosen.like(chosen.words[: shape[0]] + chosen.words[shape[0] :])


def _reciprocal(mpc: Arithmetic, x: Shared, high: int) -> Shared:
    """1/x on [1, high], by Goldschmidt's product: with e = 1 - gx, 1/x = g(1 + e)(1 + e²)(1 + e⁴)..."""
    # x may be a little over `high`, and the product diverges once gx reaches 2.
    shift, bits = (high + high // 8).bit_length() - 1, x.bits
    guess = 1 / (1 << shift)  # a power of two, so that it scales for free
    scaled = mpc.truncate(Shared(x.words, bits + shift, x.bound * guess, x.ring), bits)
    error = mpc.add(mpc.constant(1.0, bits, bound=1), -scaled).within(_NEAR_ONE)
    state = join([mpc.constant(np.full(x.shape, guess), bits, bound=1), error], 1)
    for _ in range(shift + bits.bit_length() - 1):  # |e| ≤ 1 - g, so the last power is under exp(-bits / 2)
        product = mpc.truncate(mpc.multiply(state, state[:, 1:]), bits)
        state = join([mpc.add(state[:, :1], product[:, :1]), product[:, 1:]], 1).within(_NEAR_ONE)
    return state[:, :1]
