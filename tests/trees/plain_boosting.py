"""Boosting in the clear, with the rounding that trees on shares use. It is the reference for them.

Only the public dither and draws, and each party's list of candidates, come from the code under test.
"""

import numpy as np
from scipy.special import expit

from vfl.trees.shared.boosting import draw
from vfl.trees.shared.gradients import dither


def log2(x):
    x = np.maximum(np.asarray(x, np.int64), 1)
    exponent = np.array([int(v).bit_length() - 1 for v in x.ravel()]).reshape(x.shape)
    mantissa = (
        np.where(exponent < 8, x << np.maximum(8 - exponent, 0), x >> np.maximum(exponent - 8, 0)) - 256
    )
    middle = (mantissa // 8 * 8 + 4) / 256
    return 256 * exponent + mantissa + np.rint(256 * (np.log2(1 + middle) - middle)).astype(int)


def tabulated(function, cell):
    below, at, above = (function((cell + step) / 2) for step in (-1, 0, 1))
    return np.rint(2**13 * (at - (below - 2 * at + above) / 12)).astype(int)


def boost(shapes, sides, columns, ordered, y, weights):
    """`sides` is (rows, candidates), and y (rows, outputs).

    Returns each tree's splits (-1 for none), gains and leaves, and what turns their sums into margins.
    """
    terms, (rows, outputs), table = shapes.terms, y.shape, sides.astype(float)
    w = np.diff(np.rint(16 * np.cumsum(weights)), prepend=0).astype(int)[:, None]
    mean, scale = (w * y).sum(0) / w.sum(), 1.0
    if shapes.classifies:
        start = np.rint(1024 * np.log(mean / (1 - mean)).clip(-8, 8)).astype(int)
        offset = start / 1024
    else:
        start, offset, scale = np.zeros(1, int), mean, np.sqrt((w * (y - mean) ** 2).sum() / w.sum())
        y = (y - mean) / scale
    margins, wy = np.tile(start, (rows, 1)), np.rint(16 * w * y).astype(int)
    penalty, trees = max(1, round(terms.l2 * (64 if shapes.classifies else 16))), []
    for tree in range(terms.rounds):
        if shapes.classifies:
            cell = (margins + dither(shapes, tree, "cells", margins.shape, 9) >> 9).clip(-16, 15)
            both = np.hstack([tabulated(expit, cell), tabulated(lambda x: expit(x) * expit(-x), cell)])
            g, h = np.hsplit(w * both + dither(shapes, tree, "values", both.shape, 9) >> 9, 2)
        else:
            g, h = w * margins + dither(shapes, tree, "values", margins.shape, 6) >> 6, 16 * w
        g, least = g - wy, 0
        if terms.min_gain:
            some = g[:: -(-rows // 1024)]
            factor = 2 * terms.min_gain * np.sqrt(outputs) / (16 * len(some))
            least = log2((some**2).sum()) + round(256 * np.log2(factor))
        sample, chosen = draw(shapes, tree)

        def step(inside, g=g, h=h):
            total, l1 = g[inside].sum(0), round(256 * terms.l1)
            above = -(total - total.clip(-l1, l1)) * round(terms.learning_rate * 2**16)
            below = 64 * (h[inside].sum(0) + max(1, round(256 * terms.l2)))
            return ((2 * above + below) // (2 * below)).clip(-2048, 2047)

        level, splits, gains = [(np.ones(rows, bool), -2048, 2048)], [], []
        for _ in range(terms.max_depth):
            lefts, rights = [], []
            for inside, low, high in level:
                values = np.hstack([w, g]) * (inside & sample)[:, None]
                left = np.rint(table.T @ values).astype(int)
                right = values.sum(0) - left
                w_left, w_right = left[:, :1] + penalty, right[:, :1] + penalty
                d = left[:, 1:] * w_right - right[:, 1:] * w_left
                gain = (
                    2 * log2(np.abs(d).sum(1)) - (log2(w_left) + log2(w_right) + log2(w_left + w_right))[:, 0]
                )
                fits = (np.minimum(left[:, 0], right[:, 0]) >= 16 * terms.min_node_size) & np.isin(
                    columns, chosen
                )
                best = np.argmax([0, *np.where(fits & ~(ordered & (d[:, 0] < 0)), gain - least, 0)]) - 1
                goes = sides[:, best] & (best >= 0)
                bound = step(inside).clip(low, high) if best >= 0 and ordered[best] else None
                lefts.append((inside & goes, low, high if bound is None else bound))
                rights.append((inside & ~goes, low if bound is None else bound, high))
                splits.append(best)
                gains.append(2 ** (gain[best] / 256) * (best >= 0))
            level = lefts + rights
        leaves = np.array([step(inside).clip(low, high) for inside, low, high in level])
        for (inside, _, _), value in zip(level, leaves, strict=True):
            margins[inside] += value
        trees.append((splits, gains, leaves))
    return *map(np.array, zip(*trees, strict=True)), offset, scale


def leaf_sums(splits, leaves, sides):
    total, rows = 0, np.arange(len(sides))
    for chosen, values in zip(splits, leaves, strict=True):
        node = np.zeros(len(sides), int)
        for count in 2 ** np.arange(len(chosen).bit_length()):
            split = chosen[count - 1 + node]
            node += count * ~(sides[rows, split] & (split >= 0))
        total = total + values[node]
    return total
