"""One full tree on shares, a level at a time. Every party runs the same program.

1. A node's rows are a shared bit each. They select the rows' gradients and weights.
2. A product with each party's candidates gives every left side's sums. Siblings are found by subtraction.
3. The search gives a shared one at the best candidate, and a second product each row's side of it.

Node j of a level with n nodes has the children j and n + j. A node that is not split sends all rows right.

Assumes:  parties follow the protocol.
Reveals:  nothing.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from vfl.mpc.arithmetic import Arithmetic, Computation, Inputs
from vfl.mpc.bits import both, invert
from vfl.mpc.fixed import Bits, Shared, Words
from vfl.mpc.integers import fit, where
from vfl.trees.bins import Flags
from vfl.trees.shared.gradients import Targets, derivatives
from vfl.trees.shared.leaves import leaf_values
from vfl.trees.shared.search import Offer, best_splits, least_gain
from vfl.trees.shared.shapes import GRADIENT_BITS, WEIGHT_BITS, Shapes


@dataclass(frozen=True)
class Tree:
    """One party's shares of a tree. Nodes are listed level by level."""

    choices: Bits  # (nodes, candidates)
    gains: Shared  # (nodes, 1): log₂(2 · gain)
    values: Shared  # (leaves, outputs)
    added: Shared  # (rows, outputs): to the training rows' margins


@dataclass(frozen=True)
class _Level:
    """Sums have a row for each node's weights, and then as many for each output's gradients."""

    members: Bits  # (nodes, rows)
    whole: Shared  # the nodes' sums, as one column
    above: Shared | None = None  # the sums of each candidate's left side, in the level above
    choices: tuple[Bits, ...] = ()  # of all levels above
    gains: tuple[Shared, ...] = ()


def descend(mpc: Arithmetic, members: Bits, sides: Bits) -> Bits:
    """The rows of the next level's nodes. Both are (..., nodes, rows)."""
    left = both(mpc, members, sides) if members.shape[-2] > 1 else sides
    return np.concatenate([left, members ^ left], axis=-2)


def leaf_sums(mpc: Arithmetic, members: Bits, values: Shared) -> Shared:
    """Each row's sum over trees, from `members`, (trees, leaves, rows), and a row of values for each leaf.

    A row is in one leaf of a tree, so the last leaf's value needs no selection.
    """
    (trees, leaves, rows), outputs = members.shape, values.shape[1]
    words = values.words.reshape(trees, leaves, outputs)
    extra = values.like((words[:, :-1] - words[:, -1:]).reshape(-1, 1))
    bits = np.repeat(members[:, :-1].reshape(-1, rows), outputs, axis=0)
    total = where(mpc, bits, extra).words.reshape(-1, outputs, rows).sum(axis=0)
    return values.like(total.T + words[:, -1].sum(axis=0))


class Grower:
    def __init__(self, mpc: Arithmetic, shapes: Shapes, inputs: Inputs) -> None:
        self._mpc, self._shapes, self._inputs = mpc, shapes, inputs

    def grow(self, number: int, targets: Targets, offer: Offer, margins: Shared, sample: Flags) -> Tree:
        """The rows in the public `sample` choose the splits. Short tasks spare a dealer's memory."""
        mpc, shapes = self._mpc, self._shapes
        tasks = [
            Computation(step, shapes.rows, self._inputs.number) for step in range(shapes.terms.max_depth + 2)
        ]
        g, h, least = mpc.run(tasks[0], partial(self._start, number, targets, margins), tasks[1])
        (w,) = fit(mpc, shapes.total_bound, targets.share(mpc, targets.weights.T, shapes.total_bound))
        sampled = [replace(x, words=x.words[:, sample]) for x in (w, g)]
        whole = g.like(np.vstack([x.words for x in sampled]).sum(axis=1, keepdims=True))
        level = _Level(invert(mpc, np.zeros((1, shapes.rows), np.uint8)), whole)
        for task, then in pairwise(tasks[1:]):
            level = mpc.run(task, partial(self._split, level, sample, sampled, offer, least), then)
        values, added = mpc.run(tasks[-1], partial(self._fill, level, ~sample, w, g, h, offer), tasks[0])
        gains = least.like(np.vstack([each.words for each in level.gains]))
        return Tree(np.vstack(level.choices), gains, values, added)

    def _start(self, number: int, targets: Targets, margins: Shared) -> tuple[Shared, Shared | None, Shared]:
        """The gradients and hessians, a row for each output, and the least gain."""
        g, h = derivatives(self._mpc, self._shapes, number, targets, margins)
        return g.like(g.words.T), h and h.like(h.words.T), least_gain(self._mpc, self._shapes, g)

    def _split(
        self, level: _Level, sample: Flags, parts: list[Shared], offer: Offer, least: Shared
    ) -> _Level:
        """`parts` are the sampled rows' weights and gradients."""
        mpc, nodes, like = self._mpc, len(level.members), level.whole.like
        if level.above is not None:
            lefts = level.members[: nodes // 2, sample]
            parts = [where(mpc, lefts, replace(x, words=x.words[:, None])) for x in parts]
        values = np.zeros((len(sample), sum(len(x.words) for x in parts)), np.uint64)
        values[sample] = np.vstack([x.words for x in parts]).T
        left = like(mpc.totals(self._inputs, like(values)).words.T)
        if level.above is not None:
            left = self._with_siblings(left, level.above)
        chosen, gains = best_splits(mpc, self._shapes, offer, left, level.whole, least)
        taken = where(mpc, np.tile(chosen, (len(left.words) // nodes, 1)), left)
        return _Level(
            descend(mpc, level.members, mpc.columns(self._inputs, chosen)),
            self._with_siblings(left.like(taken.words.sum(axis=1, keepdims=True)), level.whole),
            left,
            (*level.choices, chosen),
            (*level.gains, gains),
        )

    def _with_siblings(self, left: Shared, parents: Shared) -> Shared:
        """The sums of all children, from those of the left ones."""
        halves = (left.words, parents.words - left.words)
        blocks = np.hstack([half.reshape(1 + self._shapes.outputs, -1) for half in halves])
        return left.like(blocks.reshape(-1, left.shape[1]))

    def _fill(
        self, level: _Level, rest: Flags, w: Shared, g: Shared, hessians: Shared | None, offer: Offer
    ) -> tuple[Shared, Shared]:
        """Leaves take their values from all rows: the sample, whose sums are known, and the `rest`."""
        mpc, shapes, members = self._mpc, self._shapes, level.members
        w_sums, g_sums = np.hsplit(level.whole.words.reshape(-1, shapes.leaves).T, [1])
        g_sums = g_sums + self._by_leaf(members[:, rest], g[:, rest])
        if hessians:
            h_sums = self._by_leaf(members, hessians)
        else:
            w_sums = w_sums + self._by_leaf(members[:, rest], replace(w, words=w.words[:, rest]))
            h_sums = w_sums << np.uint64(GRADIENT_BITS - WEIGHT_BITS)
        ordered = None
        if shapes.outline.is_monotone:
            flags = np.bitwise_xor.reduce(both(mpc, np.vstack(level.choices), offer.ordered), axis=1)
            ordered = np.split(flags, 2 ** np.arange(1, shapes.terms.max_depth) - 1)
        values = leaf_values(mpc, shapes, g.like(g_sums), g.like(h_sums), ordered)
        return values, leaf_sums(mpc, members[None], values)

    def _by_leaf(self, members: Bits, x: Shared) -> Words:
        """Each leaf's sum of each row of x. The last leaf has what the others leave."""
        if not x.words.size:
            return np.zeros((len(members), len(x.words)), np.uint64)
        sums = where(self._mpc, members[:-1, None], x).words.sum(axis=1).reshape(-1, len(x.words))
        return np.vstack([sums, x.words.sum(axis=1) - sums.sum(axis=0)])
