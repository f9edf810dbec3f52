"""A trained model. Each party keeps the rules on its own columns; the active party also keeps the trees."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from vfl.objectives.losses import Floats
from vfl.trees.bins import WIDTH, Binned, Flags, Ints, Tensors

LEAF = -1
NO_PARENT = -1


@dataclass(frozen=True)
class _Records:
    """Arrays with an entry for each node or rule: tree by tree, level by level, left to right."""

    name: ClassVar[str]

    tree: Ints

    def __len__(self) -> int:
        return len(self.tree)

    def __add__(self, later: Self) -> Self:
        return type(self)(**{k: np.concatenate([v, getattr(later, k)]) for k, v in self._arrays().items()})

    def first(self, trees: int) -> Self:
        return type(self)(**{key: array[self.tree < trees] for key, array in self._arrays().items()})

    def tensors(self) -> Tensors:
        return {f"{self.name}.{key}": array for key, array in self._arrays().items()}

    @classmethod
    def read(cls, tensors: Mapping[str, NDArray[Any]]) -> Self:
        return cls(**{field.name: tensors[f"{cls.name}.{field.name}"] for field in dataclasses.fields(cls)})

    def _arrays(self) -> Tensors:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@dataclass(frozen=True)
class Rule:
    column: int
    left: Flags  # which bins go left
    parent: int = NO_PARENT  # the owner's nearest rule above: twice its number, plus 1 from its right side


@dataclass(frozen=True)
class Rules(_Records):
    """One party's splits."""

    name = "rules"

    column: Ints
    left: NDArray[np.uint8]  # as bits
    parent: Ints

    @classmethod
    def of(cls, tree: int, rules: list[Rule]) -> "Rules":
        return cls(
            np.full(len(rules), tree, np.int64),
            np.array([rule.column for rule in rules], np.int64),
            np.packbits(np.array([rule.left for rule in rules], bool).reshape(-1, WIDTH), axis=1),
            np.array([rule.parent for rule in rules], np.int64),
        )

    def sides(self, x: Binned) -> Flags:
        """(rules, rows): whether a row goes left. False where this party's rules above keep it away."""
        left: Flags = self._table[np.arange(0, len(self) * WIDTH, WIDTH)[:, None] + x.T[self.column]]
        reached = np.ones_like(left)
        for rules in self._generations:
            above, right = np.divmod(self.parent[rules], 2)
            reached[rules] = reached[above] & (left[above] != right.astype(bool)[:, None])
        return left & reached

    @cached_property
    def _table(self) -> Flags:
        return np.unpackbits(self.left).view(bool)

    @cached_property
    def _generations(self) -> list[Ints]:
        """The rules with one rule above them, then those with two, and so on."""
        found, latest, above = [], self.parent == NO_PARENT, self.parent // 2
        while (latest := (self.parent != NO_PARENT) & latest[above]).any():
            found.append(np.flatnonzero(latest))
        return found


@dataclass(frozen=True)
class Forest(_Records):
    """The active party's nodes. Their order says the rest.

    A tree's kth split has its nodes 2k + 1 and 2k + 2 as children, and a party's kth split uses its kth rule.
    """

    name = "nodes"

    owner: Ints  # the party's place in the roster, or LEAF
    column: Ints  # among its owner's
    gain: Floats
    value: Floats  # (nodes, outputs); the first tree's leaves include the constant start
    cover: Floats  # a leaf's training rows, by their weights; 1 for each leaf of format 1

    @classmethod
    def empty(cls, outputs: int) -> "Forest":
        none = np.empty(0, np.int64)
        return cls(none, none, none, np.empty(0), np.empty((0, outputs)), np.empty(0))

    @classmethod
    def read(cls, tensors: Mapping[str, NDArray[Any]]) -> Self:
        return super().read({"nodes.cover": (tensors["nodes.owner"] == LEAF) * 1.0, **tensors})

    def effects(self, sides: Flags, groups: Ints) -> tuple[Floats, Floats]:
        """The mean margins, and for each row what the splits on its paths add to them (Saabas, 2014).

        `groups` numbers each node. The second result is (groups, rows, outputs).
        """
        (roots, rule, child), rows, means = self._links, np.arange(sides.shape[1]), self._means
        at, count = np.repeat(roots[:, None], len(rows), axis=1), int(groups.max(initial=0)) + 1
        sums = np.zeros((means.shape[1], count * len(rows)))
        while (inner := self.owner[at] != LEAF).any():
            above, at = at, np.where(inner, child[at] + ~sides[rule[at], rows], at)
            cells = (groups[above] * len(rows) + rows).ravel()
            for total, values in zip(sums, means.T, strict=True):
                total += np.bincount(cells, (values[at] - values[above]).ravel(), len(total))
        return means[roots].sum(axis=0), sums.T.reshape(count, len(rows), -1)

    @cached_property
    def _means(self) -> Floats:
        """Each node's value: at a split, the mean of its leaves' over their training rows."""
        means, cover, child = self.value.copy(), np.maximum(self.cover, 1e-100), self._links[2]
        for node in np.flatnonzero(self.owner != LEAF)[::-1]:
            pair = slice(child[node], child[node] + 2)
            cover[node] = cover[pair].sum()
            means[node] = cover[pair] @ means[pair] / cover[node]
        return means

    def margins(self, sides: Flags) -> Floats:
        """Each row's sum of leaf values, from all parties' `Rules.sides`, joined in the roster's order."""
        roots, rule, child = self._links
        rows = np.arange(sides.shape[1])
        at = np.repeat(roots[:, None], len(rows), axis=1)
        while (inner := self.owner[at] != LEAF).any():
            at = np.where(inner, child[at] + ~sides[rule[at], rows], at)
        margins = np.zeros((len(rows), self.value.shape[1]))
        for output, values in enumerate(self.value.T):
            margins[:, output] = np.cumsum(values[at], axis=0)[-1]  # in order, so alike in any batch
        return margins

    @cached_property
    def _links(self) -> tuple[Ints, Ints, Ints]:
        """Each tree's root, and each split's rule and left child."""
        roots, splits = np.flatnonzero(np.diff(self.tree, prepend=-1)), np.flatnonzero(self.owner != LEAF)
        rule, child = np.zeros((2, len(self)), np.int64)
        rule[splits[np.argsort(self.owner[splits], kind="stable")]] = np.arange(len(splits))
        child[splits] = 2 * np.arange(len(splits)) + self.tree[splits] + 1  # a root for each tree so far
        return roots, rule, child
