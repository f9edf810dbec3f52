"""The rows of a node, and what both sides conclude from its size."""

from dataclasses import dataclass

import numpy as np

from vfl.trees.bins import Flags, Ints
from vfl.trees.terms import BoostTerms


@dataclass(frozen=True)
class Node:
    """The training and validation rows that reach a node. Only the sampled ones count towards its size."""

    rows: Ints  # the sampled ones first
    sampled: Ints  # their places in the tree's sample
    depth: int = 0

    @classmethod
    def root(cls, rows: int, sample: Ints) -> "Node":
        others = np.ones(rows, bool)
        others[sample] = False
        return cls(np.concatenate([sample, np.flatnonzero(others)]), np.arange(len(sample)))

    @property
    def size(self) -> int:
        return len(self.sampled)

    def divide(self, left: Flags) -> tuple["Node", "Node"]:
        """`left` has a flag for each of `rows`."""
        first, second = (
            Node(self.rows[side], self.sampled[side[: self.size]], self.depth + 1) for side in (left, ~left)
        )
        return first, second


def is_open(terms: BoostTerms, depth: int, size: int) -> bool:
    """Whether such a node may be split."""
    return depth < terms.max_depth and size >= 2 * terms.min_node_size


def summed_child(terms: BoostTerms, children: tuple[Node, Node]) -> int | None:
    """The smaller of two siblings, if either is open. The other's histogram is their parent's less its."""
    if not any(is_open(terms, child.depth, child.size) for child in children):
        return None
    return int(children[1].size < children[0].size)
