"""One tree, grown a level at a time.

1. The active party names the tree's columns and sampled rows, and sends those rows' derivatives.
2. For the root, and then for the smaller of each two siblings, a passive party returns each bin's count and
   sums. The active party gets the larger sibling's by subtraction, and picks every node's best split.
3. It tells a split's owner the column and the bins that go left. For its own splits it sends the sides.
4. A passive party returns the sides for its splits, and with them step 2 for the next level: one exchange.
   Only where a third party owns a split must it first wait for those sides, which the active party relays.

A split whose children are both final is shown to its owner alone. Both sides refuse too small a child.

Assumes:  parties follow the protocol.
Reveals:  to a passive party the sample, the rows of each open node and of its sibling, whether the active
          party made them, and its own splits; to the active party each bin's count and sums, and all sides.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from parties.net import ACTIVE, PASSIVE, Array, Channel, Message
from vfl.trees.bins import WIDTH, Binned, Columns, Flags, Ints
from vfl.trees.forest import LEAF, NO_PARENT, Rule
from vfl.trees.histograms import complete, histogram, needed, total
from vfl.trees.nodes import Node, is_open, summed_child
from vfl.trees.sampling import Sample
from vfl.trees.splits import Split, Splitter
from vfl.trees.sums import ActiveSums, PassiveSums, Wanted
from vfl.trees.terms import BoostTerms

CHOSEN = Message("chosen_columns", ACTIVE, PASSIVE, Array(np.bool_))
SAMPLE = Message("sample", ACTIVE, PASSIVE, Array(np.uint8))
COUNTS = Message("counts", PASSIVE, ACTIVE, Array(np.int32))
SPLITS = Message("splits", ACTIVE, PASSIVE, Array(np.int32))  # for each open node a column, or one of:
NOT_SHOWN, BY_ACTIVE, BY_THIRD = -1, -2, -3
LEFT_BINS = Message("left_bins", ACTIVE, PASSIVE, Array(np.uint8))
SIDES = Message("sides", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))

Sides = dict[int, Flags]  # by a node's place in its level: which of its rows go left


@dataclass
class Grown:
    """A node at the active party."""

    node: Node
    histogram: Ints | None = None  # while it is open
    split: Split | None = None
    owner: int = LEAF  # of the split: a place in the roster
    column: int = 0  # among the owner's


class ActiveTree:
    """A growing tree. `parties` has every holder's columns, the own first; `chosen` numbers them so."""

    def __init__(
        self,
        terms: BoostTerms,
        x: Binned,
        parties: Sequence[Columns],
        peers: Sequence[Channel],
        sums: ActiveSums,
        sample: Sample,
        chosen: Ints,
    ) -> None:
        self._terms, self._x, self._sums, self._sample = terms, x, sums, sample
        ends = np.cumsum([len(columns) for columns in parties])
        self._owners = np.searchsorted(ends, chosen, side="right")
        self._numbers = chosen - np.concatenate([[0], ends])[self._owners]
        own = [self._numbers[self._owners == owner] for owner in range(len(parties))]
        self._columns = [columns[numbers] for columns, numbers in zip(parties, own, strict=True)]
        self._sampled_x = x[np.ix_(sample.rows, own[0])]
        self._splitter = Splitter(terms, Columns.join(self._columns), sample.units, sample.noise)
        self._peers = {owner: peer for owner, peer in enumerate(peers, 1) if len(own[owner])}
        for owner, peer in enumerate(peers, 1):
            peer.send(CHOSEN, np.isin(np.arange(len(parties[owner])), own[owner]))

    def grow(self) -> list[Grown]:
        """All nodes, level by level."""
        root = Grown(Node.root(len(self._x), self._sample.rows))
        for peer in self._peers.values():
            peer.send(SAMPLE, np.packbits(np.bincount(self._sample.rows, minlength=len(self._x)) > 0))
        if self._peers:
            self._sums.send(list(self._peers.values()), self._sample.values)
        (root.histogram,) = self._histograms([root.node])
        tree, level = [root], [root]
        while level:
            for grown in level:
                self._choose(grown)
            sides = self._exchange(level)
            children = self._divide([(level[place], sides[place]) for place in sorted(sides)])
            for grown in level:
                grown.histogram = None
            tree += children
            level = [child for child in children if is_open(self._terms, child.node.depth, child.node.size)]
        return tree

    def _choose(self, grown: Grown) -> None:
        assert grown.histogram is not None
        if split := self._splitter.best(grown.histogram):
            grown.split, grown.owner = split, int(self._owners[split.column])
            grown.column = int(self._numbers[split.column])

    def _exchange(self, level: list[Grown]) -> Sides:
        nodes, owners = [grown.node for grown in level], np.array([grown.owner for grown in level])
        splits = {place: grown.split for place, grown in enumerate(level) if grown.split}
        sides = {
            place: split.left[self._x[nodes[place].rows, level[place].column]]
            for place, split in splits.items()
            if owners[place] == 0
        }
        others = np.where(owners == 0, BY_ACTIVE, BY_THIRD)
        others[[not self._is_shown(grown) for grown in level]] = NOT_SHOWN
        told = {k: np.where(owners == k, [grown.column for grown in level], others) for k in self._peers}
        for owner, peer in self._peers.items():
            left = [splits[place].left for place in _places(told[owner] >= 0)]
            peer.send(SPLITS, told[owner])
            peer.send(LEFT_BINS, np.packbits(np.array(left, bool).reshape(-1, WIDTH), axis=1))
            _send_sides(peer, sides, told[owner] == BY_ACTIVE)
        for owner, peer in self._peers.items():
            for place, side in _recv_sides(peer, nodes, owners == owner).items():
                sampled = nodes[place].sampled[side[: nodes[place].size]]
                if not np.array_equal(total(self._sample.values[sampled]), splits[place].left_total):
                    raise peer.broke_protocol("a split's sides do not match its histogram")
                sides[place] = side
        for owner, peer in self._peers.items():
            _send_sides(peer, sides, told[owner] == BY_THIRD)
        return sides

    def _is_shown(self, grown: Grown) -> bool:
        if grown.split is None:
            return False
        left = int(grown.split.left_total[0])
        return is_open(self._terms, grown.node.depth + 1, max(left, grown.node.size - left))

    def _divide(self, parents: list[tuple[Grown, Flags]]) -> list[Grown]:
        children, summed = [], []
        for parent, side in parents:
            nodes = parent.node.divide(side)
            pair = [Grown(node) for node in nodes]
            children += pair
            if (smaller := summed_child(self._terms, nodes)) is not None:
                summed.append((parent.histogram, pair[smaller], pair[1 - smaller]))
        found = self._histograms([small.node for _, small, _ in summed]) if summed else []
        for (whole, small, large), part in zip(summed, found, strict=True):
            assert whole is not None
            large.histogram = whole - part
            small.histogram = part if is_open(self._terms, small.node.depth, small.node.size) else None
        return children

    def _histograms(self, nodes: list[Node]) -> list[Ints]:
        values = [self._sample.values[node.sampled] for node in nodes]
        parts = [
            [histogram(self._sampled_x[node.sampled], self._columns[0], own)]
            for node, own in zip(nodes, values, strict=True)
        ]
        for owner, peer in self._peers.items():
            columns = self._columns[owner]
            counts = peer.recv(COUNTS, len(nodes), columns.cells).astype(np.int64)
            sizes = np.add.reduceat(counts, columns.starts, axis=1)
            if counts.min() < 0 or np.any(sizes != np.array([[node.size] for node in nodes])):
                raise peer.broke_protocol("a histogram's counts do not add up to its node's size")
            ends = np.cumsum([needed(row, columns).sum() for row in counts])
            sums = np.split(self._sums.recv(peer, int(ends[-1])), ends[:-1])
            for place, own in enumerate(values):
                parts[place].append(complete(counts[place], sums[place], columns, total(own)))
        return [np.concatenate(each) for each in parts]


class PassiveTree:
    def __init__(
        self, terms: BoostTerms, x: Binned, columns: Columns, peer: Channel, sums: PassiveSums
    ) -> None:
        self._terms, self._x, self._columns, self._peer, self._sums = terms, x, columns, peer, sums
        self._chosen = np.flatnonzero(peer.recv(CHOSEN, len(columns)))

    def grow(self, training_rows: int, first_rule: int) -> list[Rule]:
        """This party's new rules. It has `first_rule` already."""
        if not len(self._chosen):
            return []
        terms, rows, rules = self._terms, len(self._x), list[Rule]()
        sample = np.flatnonzero(np.unpackbits(self._peer.recv(SAMPLE, -(-rows // 8)), count=rows))
        if len(sample) != terms.sample_size(training_rows) or sample[-1] >= training_rows:
            raise self._peer.broke_protocol("the sample is not of the agreed training rows")
        self._sums.recv(len(sample))
        level = [(Node.root(rows, sample), NO_PARENT)]
        self._send_histograms([level[0][0]])
        while level:
            own, sides = self._exchange([node for node, _ in level])
            following, summed = list[tuple[Node, int]](), list[Node]()
            for place in sorted(sides):
                node, above = level[place]
                parents = (above, above)
                if place in own:
                    parents = (2 * (first_rule + len(rules)), 2 * (first_rule + len(rules)) + 1)
                    rules.append(Rule(*own[place], above))
                children = node.divide(sides[place])
                if (smaller := summed_child(terms, children)) is not None:
                    summed.append(children[smaller])
                following += zip(children, parents, strict=True)
            if summed:
                self._send_histograms(summed)
            level = [(node, above) for node, above in following if is_open(terms, node.depth, node.size)]
        return rules

    def _exchange(self, nodes: list[Node]) -> tuple[dict[int, tuple[int, Flags]], Sides]:
        peer = self._peer
        told = peer.recv(SPLITS, len(nodes))
        if not np.isin(told, [*self._chosen, NOT_SHOWN, BY_ACTIVE, BY_THIRD]).all():
            raise peer.broke_protocol("a split is on a column that the tree does not have")
        places = _places(told >= 0)
        left = np.unpackbits(peer.recv(LEFT_BINS, len(places), WIDTH // 8), axis=1).view(bool)
        own = {place: (int(told[place]), bins) for place, bins in zip(places, left, strict=True)}
        sides = _recv_sides(peer, nodes, told == BY_ACTIVE)
        for place, (column, bins) in own.items():
            ordered = bins[: self._columns.sizes[column] - 1]
            if not self._columns.categorical[column] and np.any(ordered[1:] > ordered[:-1]):
                raise peer.broke_protocol("a split of a number is not at one threshold")
            sides[place] = bins[self._x[nodes[place].rows, column]]
        self._check_sizes(nodes, sides)  # before any side leaves
        _send_sides(peer, sides, told >= 0)
        relayed = _recv_sides(peer, nodes, told == BY_THIRD)
        self._check_sizes(nodes, relayed)
        return own, sides | relayed

    def _check_sizes(self, nodes: list[Node], sides: Sides) -> None:
        for place, side in sides.items():
            size, least = nodes[place].size, self._terms.min_node_size
            if not least <= np.count_nonzero(side[:size]) <= size - least:
                raise self._peer.broke_protocol(f"a split leaves a node with fewer than {least} rows")

    def _send_histograms(self, nodes: list[Node]) -> None:
        columns = self._columns[self._chosen]
        xs = [self._x[node.rows[: node.size]][:, self._chosen] for node in nodes]
        counts = [histogram(x, columns)[:, 0] for x in xs]
        self._peer.send(COUNTS, np.array(counts))
        each = zip(nodes, xs, counts, strict=True)
        self._sums.send(columns, (Wanted(node.sampled, x, needed(row, columns)) for node, x, row in each))


def _places(which: Flags) -> list[int]:
    return [int(place) for place in np.flatnonzero(which)]


def _send_sides(peer: Channel, sides: Sides, which: Flags) -> None:
    if places := _places(which):
        peer.send(SIDES, np.packbits(np.concatenate([sides[place] for place in places])))


def _recv_sides(peer: Channel, nodes: list[Node], which: Flags) -> Sides:
    rows = sum(len(nodes[place].rows) for place in _places(which))
    return unpack_sides(peer.recv(SIDES, -(-rows // 8)), nodes, which) if which.any() else {}


def unpack_sides(bits: NDArray[np.uint8], nodes: list[Node], which: Flags) -> Sides:
    ends = np.cumsum([len(nodes[place].rows) for place in _places(which)])
    return dict(zip(_places(which), np.split(np.unpackbits(bits).view(bool), ends)[:-1], strict=True))
