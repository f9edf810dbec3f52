"""Each row's bin, from the histograms of many trees.

A node's counts are linear constraints on the bins of its rows. An empty bin is ruled out for all of them, and
iterative proportional fitting (Deming and Stephan, 1940) over all nodes settles what is left.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vfl.audit.findings import Attack
from vfl.audit.knowledge import Floats
from vfl.trees.bins import Flags, Ints

HISTOGRAMS = Attack(
    "histograms", "features", "Solves the counts of all the trees' nodes for the bin that each row is in."
)

SWEEPS = 40
MAX_WORK = 4e8  # for one column: pairs of a row and a bin, times the trees that are fitted to them
_UNLIKELY = 1e-4


@dataclass(frozen=True)
class Counts:
    """What one tree shows of one column."""

    node: Ints  # of each row; -1 outside the tree's sample
    counts: Ints  # (nodes, bins)


def chances(trees: Sequence[Counts], possible: Flags) -> Floats:
    """Each row's chance of being in each bin. `possible` has what is known already: (rows, bins)."""
    count, size = possible.shape
    packed = np.packbits(possible, axis=1)
    for tree in trees:
        packed &= np.packbits(np.vstack([tree.counts > 0, np.ones(size, bool)]), axis=1)[tree.node]
    rows, bins = np.nonzero(np.unpackbits(packed, axis=1, count=size))
    p, work = 1 / np.bincount(rows)[rows], 0
    for _ in range(SWEEPS):
        for tree in trees:
            if (work := work + len(p)) > MAX_WORK:
                break
            cells = (size * (tree.node + 1))[rows] + bins
            factors = np.ones(size + tree.counts.size)
            factors[size:] = tree.counts.ravel() / (np.bincount(cells, p, len(factors))[size:] + 1e-12)
            p *= factors[cells]
            p /= np.bincount(rows, p)[rows]
        likely = p > _UNLIKELY
        rows, bins, p = rows[likely], bins[likely], p[likely]
        if work > MAX_WORK or p.min() > 0.9:
            break
    found = np.zeros((count, size), np.float32)
    found[rows, bins] = p
    return found
