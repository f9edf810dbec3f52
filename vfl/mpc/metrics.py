"""A model's metrics on rows that nobody can see. They are worked out on shares, and only they are opened.

The AUC compares each row with a few of those that follow it. Their order is random, so that has no bias.

Assumes:  parties follow the protocol.
Reveals:  to the active party, each metric to PLACES bits, and whether enough rows with a label back it.
"""

import math

import numpy as np
from numpy.typing import NDArray

from parties.net import ACTIVE, PASSIVE, Array, Message
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.bits import both, invert
from vfl.mpc.fixed import Shared, encode
from vfl.mpc.integers import argmax, clip, divide, fit, is_negative, known, plus, where
from vfl.objectives.losses import Floats

METRICS = Message("opened_metrics", PASSIVE, ACTIVE, Array(np.uint64))

PLACES = 12
OUTPUT_BITS = 8  # the fractional bits of the outputs that are measured
FEWEST, MOST_ROWS = 20, 100_000  # with a label; and in all

_HEAVIEST = 255
_OUTPUT_BOUND = 1 << 15 + OUTPUT_BITS
_LARGEST_ERROR = 255 << OUTPUT_BITS
_PAIRS = 1 << 18
_ROOM = 1 << 54  # for any sum here


def answers(y: NDArray[np.int64] | Floats, weights: Floats, classes: int) -> NDArray[np.uint32]:
    """What the active party joins to its rows: each weight in its class's column, or beside its value."""
    whole = np.ceil(weights / weights.max() * _HEAVIEST)[:, None]
    columns = whole * (y[:, None] == np.arange(classes)) if classes else np.c_[whole, y * 2**OUTPUT_BITS]
    return encode(columns, 0).astype(np.uint32)


def answer_columns(classes: int) -> int:
    return classes or 2


def least_weight(weights: Floats) -> int:
    return math.ceil(FEWEST * _HEAVIEST * float(weights.mean() / weights.max()))


def measure(
    mpc: Arithmetic, outputs: Shared, given: NDArray[np.uint32], classes: int, least: int
) -> dict[str, float]:
    """`auc`, `accuracy` or `squared_error`, at the active party, which alone need know the `least` weight.

    `outputs` are whole numbers, and `given` is this party's share of the rows' `answers`.
    """
    rows = len(given)
    (z,) = fit(mpc, 4 * _OUTPUT_BOUND, outputs)
    (table,) = fit(mpc, _ROOM, Shared(given.astype(np.uint64), 0, _OUTPUT_BOUND, 32))
    weight = _total(table if classes else table[:, :1])
    if not classes:
        ratios = {"squared_error": (_squared_errors(mpc, z, table), weight)}
    elif classes > 2:
        chosen, _ = argmax(mpc, plus(mpc, z, _OUTPUT_BOUND))
        ratios = {"accuracy": (_total(where(mpc, chosen, table), PLACES), weight)}
    else:
        is_second = is_negative(mpc, -z)
        right = where(mpc, np.hstack([invert(mpc, is_second), is_second]), table)
        ratios = {"auc": _pairs(mpc, z, table), "accuracy": (_total(right, PLACES), weight)}
    above, below = (np.hstack([pair[side].words for pair in ratios.values()]) for side in (0, 1))
    width = PLACES + (1 if classes else 16)
    most = rows * _HEAVIEST * (_HEAVIEST * _neighbours(rows) if classes == 2 else 1)
    found = divide(mpc, table.like(above), fit(mpc, most, table.like(below))[0], width, 2 << width)
    floors = [[-1] * len(ratios) + [-least]]
    is_short = is_negative(mpc, plus(mpc, weight.like(np.hstack([below, weight.words])), floors))
    is_known = invert(mpc, is_short)
    shown = where(mpc, both(mpc, is_known[:, :-1], is_known[:, -1:]), plus(mpc, found, 1))
    opened = mpc.reveal(METRICS, shown, mpc.net.roster.active)
    values = [] if opened is None else opened[0].tolist()
    return {name: (value - 1) / 2**PLACES for name, value in zip(ratios, values, strict=False) if value}


def _total(x: Shared, shift: int = 0) -> Shared:
    return x.like(x.words.sum(keepdims=True) << np.uint64(shift))


def _neighbours(rows: int) -> int:
    return min(rows - 1, max(8, _PAIRS // rows))


def _pairs(mpc: Arithmetic, z: Shared, table: Shared) -> tuple[Shared, Shared]:
    """The weight of the pairs of a positive and a negative row that are in order, and of all of them."""
    steps = np.arange(1, _neighbours(len(z.words)) + 1)
    others = (np.arange(len(z.words))[:, None] + steps) % len(z.words)
    ties = -((others + steps // 2) % 2)  # every other one counts
    is_ordered = is_negative(mpc, plus(mpc, z.like(z.words[others, 0] - z.words), ties))
    (negatives,) = fit(mpc, _HEAVIEST * len(steps), table.like(table.words[others, 0]))
    sums = np.c_[where(mpc, is_ordered, negatives).words.sum(axis=1), negatives.words.sum(axis=1)]
    weights = mpc.multiply(table[:, 1:], negatives.like(sums), table.bound)
    return _total(weights[:, :1], PLACES), _total(weights[:, 1:])


def _squared_errors(mpc: Arithmetic, z: Shared, table: Shared) -> Shared:
    ends = (known(mpc, end, z.bound) for end in (-_LARGEST_ERROR, _LARGEST_ERROR))
    errors = clip(mpc, z.like(z.words - table.words[:, 1:]), *ends).within(_LARGEST_ERROR)
    squares = mpc.multiply(errors, errors, _LARGEST_ERROR**2)
    rounded = mpc.truncate(Shared(squares.words, 2 * OUTPUT_BITS, 255**2, squares.ring), PLACES)
    whole = Shared(rounded.words, 0, 255**2 << PLACES, rounded.ring)
    return _total(mpc.multiply(table[:, :1], whole, _ROOM))
