"""The best split of each of a level's nodes, on shares.

A split is chosen by least squares on the gradients (Friedman, 2001). With G and W the sums of a side's
gradients and weights, and the penalty added to each W, twice its gain is

    D² / (W_left · W_right · (W_left + W_right)),  where D = G_left · W_right - G_right · W_left.

Logarithms are compared, so nothing is divided. Of many classes, |D| is summed, which is CART's twoing rule.

Assumes:  parties follow the protocol.
Reveals:  nothing.
"""

import math
from dataclasses import dataclass

import numpy as np

from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.bits import both, every, invert
from vfl.mpc.fixed import Bits, Shared
from vfl.mpc.integers import LOG_BITS, LOG_BOUND, argmax, fit, is_negative, known, log2, plus, where
from vfl.trees.shared.shapes import WEIGHT_BITS, Shapes

NOISE_ROWS = 1024  # evenly spaced, whose squared gradients set the scale of min_gain


@dataclass(frozen=True)
class Offer:
    """XOR shares of a flag for each candidate, which its owner alone knows."""

    allowed: Bits  # in this tree
    ordered: Bits  # its left side may not score higher


def weight_penalty(shapes: Shapes) -> int:
    """l2 in units of weight. A row's hessian is a quarter at most where there are classes."""
    return max(1, round(shapes.terms.l2 * (4 if shapes.classifies else 1) * 2**WEIGHT_BITS))


def noise_step(shapes: Shapes) -> int:
    return -(-shapes.rows // NOISE_ROWS)


def gain_factor(shapes: Shapes) -> int:
    """The logarithm of what turns a sum of squared gradients into twice the least gain."""
    weight = len(range(0, shapes.rows, noise_step(shapes))) << WEIGHT_BITS
    factor = math.log2(2 * shapes.terms.min_gain * math.sqrt(shapes.outputs) / weight)
    return round((1 << LOG_BITS) * min(60, max(-60, factor)))


def least_gain(mpc: Arithmetic, shapes: Shapes, gradients: Shared) -> Shared:
    """The logarithm of twice the gain that a split must exceed: min_gain times Σg² / Σw."""
    if not shapes.terms.min_gain:
        return known(mpc, 0, LOG_BOUND)
    some, bound = gradients[:: noise_step(shapes)], shapes.total_bound**2 * shapes.outputs
    squares = mpc.multiply(some, some, bound)
    return plus(mpc, log2(mpc, squares.like(squares.words.sum(keepdims=True))), gain_factor(shapes))


def best_splits(
    mpc: Arithmetic, shapes: Shapes, offer: Offer, left: Shared, whole: Shared, least: Shared
) -> tuple[Bits, Shared]:
    """For each node, a one at its best candidate, or none if no split gains enough; and log₂(2 · gain).

    `left` has the sums of each candidate's left side, and `whole` those of the nodes, as one column. Both
    have a row for each node's weights, and then as many for each output's gradients.
    """
    nodes, count, penalty = len(left.words) // (1 + shapes.outputs), shapes.candidates, weight_penalty(shapes)
    weight_bound = (shapes.weight + 1 << WEIGHT_BITS) + 2 * penalty
    left, whole = fit(mpc, shapes.total_bound * weight_bound * shapes.outputs, left, whole)
    sides = np.hstack([left.words[:nodes], whole.words[:nodes] - left.words[:nodes]])
    (weights,) = fit(mpc, weight_bound, left.like(sides))
    small = is_negative(mpc, plus(mpc, weights, -(shapes.terms.min_node_size << WEIGHT_BITS)))
    (node,) = fit(mpc, weight_bound, plus(mpc, whole[:nodes], 2 * penalty))
    logs = log2(mpc, weights.like(np.hstack([plus(mpc, weights, penalty).words, node.words]))).words

    falls, size = _difference(mpc, left, whole, nodes, penalty)
    conditions = [*np.hsplit(invert(mpc, small), 2), np.broadcast_to(offer.allowed, (nodes, count))]
    if shapes.outline.is_monotone:
        conditions.append(invert(mpc, both(mpc, offer.ordered, falls)))
    gains = 2 * log2(mpc, size).words - logs[:, :count] - logs[:, count:-1] - logs[:, -1:]
    excess = where(mpc, every(mpc, np.stack(conditions)), least.like(gains - least.words))
    chosen, best = argmax(mpc, excess.like(np.pad(excess.words, ((0, 0), (1, 0)))))  # no split comes first
    return chosen[:, 1:], best.like(best.words + least.words)


def _difference(
    mpc: Arithmetic, left: Shared, whole: Shared, nodes: int, penalty: int
) -> tuple[Bits, Shared]:
    """Whether each D is negative, so that the left side would score higher; and the outputs' sum of |D|."""
    outputs, count = len(left.words) // nodes - 1, left.shape[1]
    weights = (plus(mpc, whole[:nodes], 2 * penalty).words, -plus(mpc, left[:nodes], penalty).words)
    factors = [
        np.vstack([np.broadcast_to(part, (outputs * nodes, count)) for part in parts])
        for parts in ((left.words[nodes:], whole.words[nodes:]), [np.tile(w, (outputs, 1)) for w in weights])
    ]
    products = mpc.multiply(left.like(factors[0]), left.like(factors[1]), left.bound).words
    d = left.like(products[: outputs * nodes] + products[outputs * nodes :])
    negative = is_negative(mpc, d)
    size = d.words - 2 * where(mpc, negative, d).words
    return negative, d.like(size.reshape(outputs, nodes, count).sum(axis=0))
