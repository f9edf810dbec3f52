"""ReLU, sigmoid and softmax on shares. Inputs have 20 to 40 fractional bits.

Assumes:  every input is below `fixed.LIMIT` in size.
Reveals:  nothing.
"""

from collections.abc import Sequence

import numpy as np

from vfl.mpc.arithmetic import Arithmetic, Selector
from vfl.mpc.comparison import below, negate
from vfl.mpc.curves import CLAMP
from vfl.mpc.fixed import FRACTION, Flags, Shared, join, pack, unpack

_FINE = 30  # fractional bits inside softmax, where no factor exceeds 2


def relu(mpc: Arithmetic, x: Shared) -> tuple[Shared, Selector]:
    """max(x, 0), and the gate that passes a gradient where x > 0."""
    split = mpc.split(x)
    rounded = x if x.bits == FRACTION else mpc.truncate(split)
    return mpc.select(negate(mpc, below(mpc, split, [2.0**-FRACTION])), rounded)


def sign(mpc: Arithmetic, x: Shared) -> Shared:
    """-1, 0 or 1."""
    negative, not_positive = below(mpc, mpc.split(x), [0.0, 2.0**-FRACTION])
    one = np.ones(x.shape)
    return _choose(mpc, [negative, negate(mpc, not_positive)], [mpc.constant(v) for v in (-one, one)])


def exceeds(mpc: Arithmetic, x: Shared, bound: float) -> Shared:
    """One number: 1 if any entry lies outside [-bound, bound), else 0."""
    under, not_over = below(mpc, mpc.split(x), [-bound, bound])
    outside, _ = mpc.select(negate(mpc, under ^ not_over)[None], mpc.constant(np.ones(x.shape)))
    return sign(mpc, outside.reshape(1, -1).sum(1))


def sigmoid(mpc: Arithmetic, x: Shared) -> Shared:
    """The series between the clamps, 1 above them and 0 below."""
    split = mpc.split(x)
    under, not_over = below(mpc, split, [-CLAMP, CLAMP])
    values = [mpc.truncate(mpc.curve("sigmoid", split)), mpc.constant(np.ones(x.shape))]
    return _choose(mpc, [under ^ not_over, negate(mpc, not_over)], values)


def softmax(mpc: Arithmetic, x: Shared) -> Shared:
    """Each row's exponentials over their sum, after the row's maximum is taken off."""
    x = mpc.truncate(x)
    split = mpc.split(x - maximum(mpc, x))
    series = mpc.truncate(mpc.curve("exp", split), _FINE)
    powers, _ = mpc.select(negate(mpc, below(mpc, split, [-CLAMP])), series)
    return mpc.truncate(mpc.multiply(powers, _reciprocal(mpc, powers.sum(1), x.shape[1])))


def maximum(mpc: Arithmetic, x: Shared) -> Shared:
    """Each row's greatest entry, by a knockout tournament."""
    while (columns := x.shape[1]) > 1:
        half = columns // 2
        left, right = x[:, :half], x[:, half : 2 * half]
        x = join([right + relu(mpc, left - right)[0], x[:, 2 * half :]], 1)
    return x


def _choose(mpc: Arithmetic, cases: Sequence[Flags], values: Sequence[Shared]) -> Shared:
    """The first value in the first case, the second in the second, and zero in neither."""
    shape = values[0].shape
    flags = pack(np.concatenate([unpack(case, shape) for case in cases]).reshape(1, -1))
    chosen, _ = mpc.select(flags, join(values, 0))
    return chosen[: shape[0]] + chosen[shape[0] :]


def _reciprocal(mpc: Arithmetic, x: Shared, high: int) -> Shared:
    """1/x on [1, high], by Goldschmidt's product: with e = 1 - gx, 1/x = g(1 + e)(1 + e²)(1 + e⁴)..."""
    shift = high.bit_length() - 1
    guess = 1 / (1 << shift)  # a power of two, so that it scales for free
    error = mpc.constant(1.0) - mpc.truncate(Shared(x.words, x.bits + shift), _FINE)
    state = join([mpc.constant(np.full(x.shape, guess), _FINE), error], 1)
    for _ in range(shift + 4):  # |e| ≤ 1 - g, so the last power is below exp(-16)
        product = mpc.truncate(mpc.multiply(state, state[:, 1:]), _FINE)
        state = join([state[:, :1] + product[:, :1], product[:, 1:]], 1)
    return state[:, :1]
