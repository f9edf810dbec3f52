"""Each role's rounds of boosting.

Assumes:  parties follow the protocol.
Reveals:  to the active party each column's number of bins and whether it holds categories or is
          monotone; to a passive party the number of outputs; then what each tree does.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import Stream, derive
from parties.data.limits import MAX_CLASSES
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, AtMost, Channel, Message
from parties.workers import Workers
from vfl.objectives.losses import Floats, Scores
from vfl.objectives.metrics import Metrics, measure
from vfl.runtime.loop import Learner
from vfl.trees.bins import WIDTH, Binned, Columns, Ints, Tensors
from vfl.trees.encrypted import EncryptedActive, EncryptedPassive
from vfl.trees.forest import LEAF, Forest, Rule, Rules
from vfl.trees.growth import ActiveTree, Grown, PassiveTree
from vfl.trees.objective import LabelledRows
from vfl.trees.sampling import draw_columns, draw_sample
from vfl.trees.splits import newton_step
from vfl.trees.sums import ActiveSums, ClearActive, ClearPassive, PassiveSums
from vfl.trees.terms import BoostTerms

COLUMNS = Message("columns", PASSIVE, ACTIVE, Array(np.int16))  # each one's bins, and its place in _KINDS
OUTPUTS = Message("outputs", ACTIVE, PASSIVE, Array(np.int16))

MAX_HISTOGRAM_BYTES = 4 << 30
_KINDS = np.array([0, 0, 1, -1])  # the direction of a number, a category, and two kinds of monotone number
_MOST_COLUMNS = 1 << 20  # an array's values count one each


@dataclass(frozen=True)
class Data:
    """One party's rows in bins: those for training, then those for validation."""

    x: Binned
    columns: Columns
    training_rows: int


class ActiveBooster(Learner):
    """The active party's learner. With no peers it is ordinary histogram boosting on its own columns."""

    def __init__(
        self,
        terms: BoostTerms,
        data: Data,
        labels: tuple[LabelledRows, LabelledRows],  # the training and the validation rows
        peers: Sequence[Channel] = (),
        workers: Workers | None = None,
    ) -> None:
        self._terms, self._data, self._peers = terms, data, peers
        self._training, self._validation = labels
        outputs, rows = self._training.target.outputs, terms.sample_size(data.training_rows)
        self._parties = [data.columns, *map(_recv_columns, peers)]
        check_memory(terms, rows, sum(columns.cells for columns in self._parties), outputs)
        for peer in peers:
            peer.send(OUTPUTS, np.array(outputs))
        self._sums: ActiveSums = ClearActive(outputs)
        if terms.key_bits and peers:
            assert workers is not None
            self._sums = EncryptedActive(peers, workers, terms.key_bits, rows, outputs)
        # Public draws would tell which rows goss kept for their gradients. Other samples must say nothing of
        # the labels. No seed depends on the columns, so that the trees do not depend on who holds them.
        secret = self._training.y.tobytes() if terms.goss else b""
        self._seed = derive("trees", str(terms.random_state).encode(), secret)
        self.forest, self.rules = Forest.empty(outputs), Rules.of(0, [])
        self._margins = np.tile(self._training.start(), (len(data.x), 1))
        self._earlier = 0  # trees
        if outputs > 1 and any(columns.directions.any() for columns in self._parties):
            raise InputError(
                "monotone needs one score a row, and this label has over two classes. Remove it."
            )

    def start_from(self, forest: Forest, rules: Rules, margins: Floats) -> None:
        """Before the first round: takes over an earlier model, and its margins for these rows."""
        self.forest, self.rules, self._margins = forest, rules, margins
        self._earlier = int(forest.tree[-1]) + 1

    def epoch(self, number: int) -> Metrics:
        """Adds one tree."""
        terms = self._terms
        data, number = self._data, self._earlier + number
        stream = Stream(derive("tree", self._seed, str(number).encode()))
        g, h = self._training.derivatives(self._margins[: data.training_rows])
        sample = draw_sample(terms, g, h, stream)
        parties = self._parties[:1] if number < terms.own_trees else self._parties
        chosen = draw_columns(terms, sum(map(len, parties)), stream)
        tree = ActiveTree(terms, data.x, self._parties, self._peers, self._sums, sample, chosen).grow()
        values, cover = self._fill_leaves(tree, g, h)
        owners = np.array([grown.owner for grown in tree])
        if number == 0:
            values[owners == LEAF] += self._training.start()
        columns = np.array([grown.column for grown in tree])
        gains = np.array([grown.split.gain if grown.split else 0.0 for grown in tree])
        self.forest += Forest(np.full(len(tree), number), owners, columns, gains, values, cover)
        own = [Rule(grown.column, grown.split.left) for grown in tree if grown.split and grown.owner == 0]
        self.rules += Rules.of(number, own)
        return {"loss": self._training.mean_loss(self._margins[: data.training_rows])}

    def _fill_leaves(self, tree: list[Grown], g: Floats, h: Floats) -> tuple[Floats, Floats]:
        """A leaf's value comes from all its training rows, sampled or not, and without rounding.

        A monotone split puts a bound between its sides, which holds for every leaf below them.
        """

        def training_rows(node: int) -> Ints:
            return tree[node].node.rows[tree[node].node.rows < len(g)]

        def step(node: int, low: float, high: float) -> Floats:
            rows = training_rows(node)
            return np.clip(newton_step(self._terms, g[rows].sum(axis=0), h[rows].sum(axis=0)), low, high)

        values, cover, largest = (
            np.zeros((len(tree), g.shape[1])),
            np.zeros(len(tree)),
            self._training.loss.largest_step,
        )
        bounds = [(-largest, largest)]  # a split's children are the next two nodes that have none yet
        for node, grown in enumerate(tree):
            low, high = bounds[node]
            if grown.owner == LEAF:
                values[node] = self._terms.learning_rate * step(node, low, high)
                cover[node] = self._training.weights[training_rows(node)].sum()
                self._margins[grown.node.rows] += values[node]
            elif direction := int(self._parties[grown.owner].directions[grown.column]):
                middle = float(step(len(bounds), low, high)[0] + step(len(bounds) + 1, low, high)[0]) / 2
                bounds += [(low, middle), (middle, high)][::direction]
            else:
                bounds += [(low, high)] * 2
        return values, cover

    def validate(self) -> Metrics:
        rows, margins = self._validation, self._margins[self._data.training_rows :]
        if not len(margins):
            return {}
        self.scores = rows.loss.scores(margins)
        return validation_metrics(rows, self.scores)

    def state(self) -> Tensors:
        return self.forest.tensors() | self.rules.tensors() | {"margins": self._margins}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.forest = Forest.read(state)
        self.rules = Rules.read(state)
        self._margins = state["margins"].copy()

    def close(self) -> None:
        self._sums.close()


class PassiveBooster(Learner):
    def __init__(self, terms: BoostTerms, data: Data, peer: Channel, workers: Workers) -> None:
        self._terms, self._data, self._peer = terms, data, peer
        kinds = np.select([data.columns.categorical, *(data.columns.directions == [[1], [-1]])], [1, 2, 3])
        peer.send(COLUMNS, np.stack([data.columns.sizes, kinds], axis=1))
        outputs = int(peer.recv(OUTPUTS))
        if not 1 <= outputs <= MAX_CLASSES:
            raise peer.broke_protocol("the number of outputs is out of range")
        self._sums: PassiveSums = ClearPassive(peer, outputs)
        if terms.key_bits:
            self._sums = EncryptedPassive(peer, workers, terms.key_bits, outputs)
        self.rules, self._earlier = Rules.of(0, []), 0

    def start_from(self, rules: Rules, trees: int) -> None:
        self.rules, self._earlier = rules, trees

    def epoch(self, number: int) -> Metrics:
        data = self._data
        tree = PassiveTree(self._terms, data.x, data.columns, self._peer, self._sums)
        self.rules += Rules.of(self._earlier + number, tree.grow(data.training_rows, len(self.rules)))
        return {}

    def validate(self) -> Metrics:
        return {}

    def state(self) -> Tensors:
        return self.rules.tensors()

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.rules = Rules.read(state)


def validation_metrics(rows: LabelledRows, scores: Scores) -> Metrics:
    loss = rows.loss.mean_of_scores(scores, rows.y, rows.weights)
    return {"validation_loss": loss} | measure(rows.target, rows.y, scores, rows.row_weights)


def few_trees(terms: BoostTerms) -> list[str]:
    """A warning where the trees together go less than one Newton step."""
    if terms.rounds * terms.learning_rate >= 1:
        return []
    return [
        f"With epochs = {terms.rounds} and learning_rate = {terms.learning_rate:g}, the trees stop far "
        f"short of what they could learn. Raise epochs to {math.ceil(3 / terms.learning_rate)} or more."
    ]


def check_sample(terms: BoostTerms, training_rows: int) -> None:
    if (size := terms.sample_size(training_rows)) < 2 * terms.min_node_size:
        raise InputError(
            f"A tree would have {size:,} of the {training_rows:,} training rows, too few for two nodes of "
            f"min_node_size = {terms.min_node_size:,}. Lower that, or bring or sample more rows."
        )


def check_own_trees(terms: BoostTerms, name: str, columns: int) -> None:
    if terms.own_trees and not columns:
        raise InputError(f'own_trees grows trees from the columns of "{name}", which has none. Set it to 0.')


def check_memory(terms: BoostTerms, sampled_rows: int, cells: int, outputs: int) -> None:
    """The active party holds the histograms of two levels."""
    nodes = min(1 << (terms.max_depth - 1), sampled_rows // (2 * terms.min_node_size))
    size = 2 * nodes * cells * terms.column_fraction * 8 * (1 + 2 * outputs)
    if size > MAX_HISTOGRAM_BYTES:
        raise InputError(
            f"The histograms of {cells:,} bins could take {size / (1 << 30):,.1f} GiB, and the limit is "
            f"{MAX_HISTOGRAM_BYTES >> 30}. Lower max_depth, max_bins or column_fraction."
        )


def _recv_columns(peer: Channel) -> Columns:
    sizes, kinds = peer.recv(COLUMNS, AtMost(_MOST_COLUMNS), 2).astype(np.int64).T
    if np.any((sizes < 2) | (sizes > WIDTH) | (kinds < 0) | (kinds >= len(_KINDS))):
        raise peer.broke_protocol("a column's number of bins is out of range")
    return Columns(sizes, kinds == 1, _KINDS[kinds])
