"""Each row's gradient and hessian on shares, from its margins.

Of many classes, each is told from all others by a sigmoid of its own. Rounding adds a public dither and then
takes the floor, so it is unbiased, and yet the same in every run.

Assumes:  parties follow the protocol.
Reveals:  nothing.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from parties.crypto.randomness import Stream, derive
from parties.errors import InputError
from vfl.mpc import curves
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.fixed import Shared, Words, bits_for
from vfl.mpc.integers import clip, fit, floor, known, plus
from vfl.objectives.losses import Floats
from vfl.trees.bins import Ints
from vfl.trees.objective import LabelledRows
from vfl.trees.shared.shapes import FARTHEST_START, GRADIENT_BITS, HEAVIEST, VALUE_BITS, WEIGHT_BITS, Shapes

CELLS = range(-16, 16)  # of the sigmoid, each half a unit wide
CELL_BITS = VALUE_BITS - 1  # that a margin loses on the way to its cell
TABLE_BITS = 13


@dataclass(frozen=True)
class Targets:
    """The labels as whole numbers. A passive party has zeros."""

    weights: Ints  # (rows, 1)
    weighted: Ints  # (rows, outputs): the labels times their weights
    start: Ints  # (outputs,): the margins before the first tree
    # What the active party does to an opened margin. In regression, the labels were so standardised.
    offset: float = 0.0
    scale: float = 1.0
    is_shared: bool = False  # under reveal = "count", the first two are each party's shares mod 2⁶⁴

    def share(self, mpc: Arithmetic, values: Ints, bound: float) -> Shared:
        """Of `weights` or `weighted`."""
        return Shared(values.view(np.uint64), 0, bound) if self.is_shared else mpc.constant(values, 0, bound)

    @classmethod
    def of(cls, shapes: Shapes, rows: LabelledRows | None) -> "Targets":
        if rows is None:
            zeros = np.zeros((shapes.rows, shapes.outputs), np.int64)
            return cls(zeros[:, :1], zeros, zeros[0])
        # Each rounding carries over to the next row, so that light rows count and the total holds.
        weights = np.diff(_whole(np.cumsum(rows.weights), WEIGHT_BITS), prepend=0)[:, None]
        y, real = rows.loss.targets(rows.y), weights / 2**WEIGHT_BITS
        mean = (real * y).sum(axis=0) / real.sum()
        if shapes.classifies:
            with np.errstate(divide="ignore"):
                start = (np.log(mean) - np.log1p(-mean)).clip(-FARTHEST_START, FARTHEST_START)
            return cls(weights, _whole(real * y, GRADIENT_BITS), _whole(start, VALUE_BITS))
        scale = float(np.sqrt((real * (y - mean) ** 2).sum() / real.sum())) or 1.0
        weighted = _whole(real * (y - mean) / scale, GRADIENT_BITS)
        return cls(weights, weighted, np.zeros(1, np.int64), float(mean[0]), scale)


def check_weights(rows: LabelledRows) -> None:
    if (heaviest := float(rows.weights.max())) > HEAVIEST - 1:
        raise InputError(
            f"On shares, a row can weigh {HEAVIEST - 1:,} times the mean at most, with its class's weight, "
            "and "
            f"one weighs {heaviest:,.0f} times. Lower class_weight, or cap the weights."
        )


def dither(shapes: Shapes, tree: int, step: str, shape: tuple[int, ...], bits: int) -> Ints:
    seed = derive("dither", f"{shapes.terms.random_state} {tree} {step}".encode())
    return (Stream(seed).words(shape) >> np.uint64(64 - bits)).astype(np.int64)


@cache
def table() -> Words:
    """For each cell, the sigmoid and its slope."""
    each = (curves.Curve(function, 2.0, CELLS) for function in (curves.logistic, _slope))
    return np.hstack([curves.table(curve, 0, TABLE_BITS) for curve in each])


def derivatives(
    mpc: Arithmetic, shapes: Shapes, tree: int, targets: Targets, margins: Shared
) -> tuple[Shared, Shared | None]:
    """The weighted gradients and hessians, each (rows, outputs). In regression a hessian is a weight."""
    values, bits = margins, VALUE_BITS
    if shapes.classifies:
        values, bits = (
            _look_up(mpc, margins, dither(shapes, tree, "cells", margins.shape, CELL_BITS)),
            TABLE_BITS,
        )
    weights = targets.share(mpc, targets.weights, (min(HEAVIEST, shapes.weight + 1) << WEIGHT_BITS) - 1)
    product, by = (
        mpc.multiply(weights, values, (weights.bound + 1) * values.bound - 1),
        bits + WEIGHT_BITS - GRADIENT_BITS,
    )
    rounded = floor(mpc, plus(mpc, product, dither(shapes, tree, "values", product.shape, by)), by)
    (rounded,) = fit(mpc, shapes.total_bound, rounded)
    labels = targets.share(mpc, targets.weighted, math.inf)
    gradients = rounded.like(rounded.words[:, : shapes.outputs] - labels.words)
    return gradients, rounded[:, shapes.outputs :] if shapes.classifies else None


def _look_up(mpc: Arithmetic, margins: Shared, noise: Ints) -> Shared:
    """All outputs' probabilities, and then their slopes."""
    cells = floor(mpc, plus(mpc, margins, noise), CELL_BITS)
    cells = clip(mpc, cells, known(mpc, CELLS[0], cells.bound), known(mpc, CELLS[-1], cells.bound))
    words, ring = mpc.pick(table(), mpc.split(cells), bits_for(2**TABLE_BITS, 0))
    return Shared(
        words.reshape(*cells.shape, 2).swapaxes(1, 2).reshape(len(noise), -1), 0, 2**TABLE_BITS, ring
    )


def _slope(x: Fraction) -> Fraction:
    return curves.logistic(x) * curves.logistic(-x)


def _whole(values: Floats, bits: int) -> Ints:
    return np.asarray(np.rint(values * 2**bits), np.int64)
