"""The values of a tree's leaves on shares: a Newton step for each, shrunk by the learning rate.

Assumes:  parties follow the protocol.
Reveals:  nothing.
"""

from collections.abc import Sequence

import numpy as np

from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.fixed import Bits, Shared
from vfl.mpc.integers import clip, divide, fit, known, plus, where
from vfl.trees.shared.shapes import GRADIENT_BITS, LEAF_BITS, VALUE_BITS, Shapes

RATE_BITS = 16
LARGEST = 1 << LEAF_BITS - 1


def leaf_values(
    mpc: Arithmetic, shapes: Shapes, g: Shared, h: Shared, ordered: Sequence[Bits] | None
) -> Shared:
    """From the leaves' sums, all (leaves, outputs). `ordered` has each level's flags of monotone splits.

    Such a split's own value bounds all leaves on its left from above, and those on its right from below.
    """
    if ordered is None:
        return _steps(mpc, shapes, g, h)
    sums = [
        np.vstack([x.words.reshape(-1, 2**depth, 1).sum(axis=0) for depth in range(len(ordered) + 1)])
        for x in (g, h)
    ]
    steps = _steps(mpc, shapes, g.like(sums[0]), h.like(sums[1]))
    low, value, high = known(mpc, -LARGEST, steps.bound), steps[:1], known(mpc, LARGEST, steps.bound)
    for flags in ordered:
        gaps = value.like(np.hstack([value.words - low.words, high.words - value.words]))
        raised, lowered = np.hsplit(where(mpc, flags[:, None], gaps).words, 2)
        low = low.like(np.vstack([low.words, low.words + raised]))
        high = high.like(np.vstack([high.words - lowered, high.words]))
        value = clip(mpc, steps[2 * len(flags) - 1 : 4 * len(flags) - 1], low, high)
    return value


def _steps(mpc: Arithmetic, shapes: Shapes, g: Shared, h: Shared) -> Shared:
    """-rate · G / (H + l2), rounded to the nearest and clipped to LEAF_BITS."""
    terms, spare = shapes.terms, RATE_BITS - VALUE_BITS
    l1, l2 = round(terms.l1 * 2**GRADIENT_BITS), max(1, round(terms.l2 * 2**GRADIENT_BITS))
    bound = (shapes.total_bound + l1 + l2) << RATE_BITS + 4
    g, h = fit(mpc, bound, g, h)
    if l1:
        g = g.like(g.words - clip(mpc, g, known(mpc, -l1, bound), known(mpc, l1, bound)).words)
    h = plus(mpc, h, l2)
    rate = round(terms.learning_rate * 2**RATE_BITS)
    above = h.words * np.uint64(2 * LARGEST + 1 << spare) - g.words * np.uint64(2 * rate)
    below = Shared(h.words << np.uint64(spare + 1), 0, (shapes.total_bound + l2) << spare + 1, h.ring)
    return plus(mpc, divide(mpc, g.like(above), below, LEAF_BITS, shapes.margin_bound), -LARGEST)
