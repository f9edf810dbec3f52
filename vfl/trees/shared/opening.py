"""What P3 opens when training ends.

Assumes:  parties follow the protocol; a dealer colludes with nobody.
Reveals:  to each party its own splits, each with its tree and node; to the active party, each party's number
          of splits and share of all gain.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from parties.net import ACTIVE, PASSIVE, Array, Message
from vfl.mpc.arithmetic import Arithmetic, Computation
from vfl.mpc.fixed import Bits, Shared
from vfl.mpc.integers import LOG_BITS, divide, exp2, fit, known, plus, where
from vfl.trees.forest import Rules
from vfl.trees.shared.forest import SharedForest
from vfl.trees.shared.shapes import GRADIENT_BITS, WEIGHT_BITS, Shapes

SPLITS = Message("opened_splits", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
IMPORTANCE = Message("opened_importance", PASSIVE, ACTIVE, Array(np.uint64))

SHARE_BITS = 10  # of a party's share of the gain


def open_splits(mpc: Arithmetic, forest: SharedForest) -> SharedForest:
    """A node's choice among a party's candidates is opened as its number from 1, and as 0 if it is none."""
    own = np.zeros(0, np.int64)
    for name, choices in zip(mpc.net.roster.holders, _by_party(forest), strict=True):
        numbers = np.bitwise_xor.reduce(choices * np.arange(1, choices.shape[1] + 1), axis=1)
        places = np.arange(choices.shape[1].bit_length())
        bits = Shared((numbers[:, None] >> places & 1).astype(np.uint64), 0, ring=1)
        if (opened := mpc.reveal(SPLITS, bits, name)) is not None:
            own = (opened != 0) @ (1 << places)
    nodes, rules = np.flatnonzero(own), forest.rules
    if own.max() > len(rules):
        raise mpc.peers[0].broke_protocol("a split is none of this party's candidates")
    chosen, trees = own[nodes] - 1, nodes // (forest.values.shape[1] - 1)
    splits = Rules(trees, rules.column[chosen], rules.left[chosen], rules.parent[chosen])
    return replace(forest, rules=splits, choices=None, places=nodes)


def open_importance(
    mpc: Arithmetic, shapes: Shapes, forest: SharedForest, gains: Shared
) -> dict[str, dict[str, float]] | None:
    owned = np.stack([np.bitwise_xor.reduce(choices, axis=1) for choices in _by_party(forest)])
    found = mpc.run(Computation(), partial(_importance, mpc, shapes, owned, gains))
    if (opened := mpc.reveal(IMPORTANCE, found, mpc.net.roster.active)) is None:
        return None
    total = float(opened[:, 1].sum()) or 1.0
    return {
        name: {"splits": int(splits), "gain": float(share) / total}
        for name, (splits, share) in zip(mpc.net.roster.holders, opened, strict=True)
    }


def _importance(mpc: Arithmetic, shapes: Shapes, owned: Bits, gains: Shared) -> Shared:
    """Gains are counted in steps of 2⁻³⁴ of 2^most, which is 16 times what a whole tree can gain."""
    steps = 34
    most = (shapes.weight * shapes.outputs**2).bit_length() + 2 * GRADIENT_BITS - WEIGHT_BITS + 4
    powers = exp2(mpc, plus(mpc, gains.reshape(1, -1), steps - most << LOG_BITS), steps)
    (powers,) = fit(mpc, shapes.terms.rounds << steps + LOG_BITS - 2, powers)
    sums = powers.like(where(mpc, owned, powers).words.sum(axis=1, keepdims=True))
    total = plus(mpc, sums.like(sums.words.sum(keepdims=True)), 1)
    (sums,) = fit(mpc, sums.bound * 2**SHARE_BITS, sums)
    shares = divide(mpc, sums.like(sums.words << np.uint64(SHARE_BITS)), total, SHARE_BITS, 2**30)
    splits = where(mpc, owned, known(mpc, 1, shares.bound)).words.sum(axis=1, keepdims=True)
    return shares.like(np.hstack([splits, shares.words]))


def _by_party(forest: SharedForest) -> list[Bits]:
    assert forest.choices is not None
    return np.split(forest.choices, np.cumsum(forest.widths[:-1]), axis=1)
