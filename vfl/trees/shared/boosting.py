"""The rounds of boosting on shares. Every party runs the same program.

Assumes:  parties follow the protocol; a dealer colludes with nobody.
Reveals:  nothing.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import Stream, derive
from vfl.mpc.arithmetic import Arithmetic, Inputs
from vfl.mpc.bits import refreshed
from vfl.mpc.fixed import Bits, Shared
from vfl.mpc.integers import LOG_BOUND, known
from vfl.objectives.metrics import Metrics
from vfl.runtime.loop import Learner
from vfl.trees.bins import Flags, Ints, Tensors
from vfl.trees.forest import Rules
from vfl.trees.sampling import draw_columns
from vfl.trees.shared.forest import SharedForest
from vfl.trees.shared.gradients import Targets
from vfl.trees.shared.growth import Grower
from vfl.trees.shared.search import Offer
from vfl.trees.shared.shapes import VALUE_BITS, Shapes


def draw(shapes: Shapes, tree: int) -> tuple[Flags, Ints]:
    """The rows that choose a tree's splits, and the columns that it may use. Both are public."""
    terms, columns = shapes.terms, shapes.outline.columns
    stream = Stream(derive("shared tree", f"{terms.random_state} {tree}".encode()))
    chosen = draw_columns(terms, columns[0] if tree < terms.own_trees else sum(columns), stream)
    return stream.permutation(shapes.rows) < terms.sample_size(shapes.rows), chosen


class SharedBooster(Learner):
    def __init__(
        self, mpc: Arithmetic, shapes: Shapes, offered: tuple[Rules, Flags], sides: Inputs, targets: Targets
    ) -> None:
        """`offered` are this party's `candidates`, and `sides` the training rows' sides at everyone's."""
        self._mpc, self._shapes, self._targets = mpc, shapes, targets
        self._place, (self._rules, self._ordered) = mpc.net.roster.holders.index(mpc.net.name), offered
        self._grower = Grower(mpc, shapes, sides)
        self._margins = known(mpc, np.tile(targets.start, (shapes.rows, 1)), shapes.margin_bound)
        self._trees: Tensors = {
            "choices": np.empty((0, -(-shapes.candidates // 8)), np.uint8),
            "gains": np.empty((0, 1), np.uint64),
            "values": np.empty((0, shapes.outputs), np.uint64),
        }

    def epoch(self, number: int) -> Metrics:
        """Adds one tree."""
        mpc = self._mpc
        sample, columns = draw(self._shapes, number)
        allowed = np.isin(self._rules.column + sum(self._shapes.outline.columns[: self._place]), columns)
        offer = Offer(self._own(allowed), self._own(self._ordered))
        tree = self._grower.grow(number, self._targets, offer, self._margins, sample)
        self._margins = mpc.refresh(self._margins.like(self._margins.words + tree.added.words))
        grown = {
            "choices": np.packbits(refreshed(mpc, tree.choices), axis=1),
            "gains": mpc.refresh(tree.gains).words,
            "values": mpc.refresh(tree.values).words,
        }
        self._trees = {name: np.concatenate([self._trees[name], array]) for name, array in grown.items()}
        return {}

    def _own(self, flags: Flags) -> Bits:
        """This party's share of a flag for each candidate, where it knows those of its own."""
        widths = self._shapes.widths
        return np.pad(flags, (sum(widths[: self._place]), sum(widths[self._place + 1 :]))).view(np.uint8)

    def validate(self) -> Metrics:
        return {}

    def state(self) -> Tensors:
        return self._trees | {"margins": self._margins.words}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._trees = {name: state[name] for name in self._trees}
        self._margins = self._margins.like(state["margins"])

    @property
    def gains(self) -> Shared:
        """log₂(2 · gain) of each node of all trees."""
        return known(self._mpc, 0, LOG_BOUND).like(self._trees["gains"])

    def forest(self) -> SharedForest:
        """The trees so far, with their splits shared."""
        mpc, shapes, targets = self._mpc, self._shapes, self._targets
        (values,) = mpc.widen(self._margins.like(self._trees["values"]))
        return SharedForest(
            self._rules,
            mpc.refresh(values).words.reshape(-1, shapes.leaves, shapes.outputs),
            np.array(shapes.widths),
            targets.offset + targets.start / 2**VALUE_BITS,
            np.array([targets.scale]),
            np.unpackbits(self._trees["choices"], axis=1, count=shapes.candidates),
        )
