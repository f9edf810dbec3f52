"""Single rows' embeddings, from the active party's batch gradients where embeddings are hidden.

Late in training the weights barely move, and a batch's gradient at a ReLU unit changes mainly when a row
crosses the unit's kink. The change is then a multiple of that row's input to the head, and the bias's
gradient gives the multiple. The attacker knows its own part of each input, which tells it the row.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from vfl.audit.attack import Attack
from vfl.audit.attacks.completion import embed
from vfl.audit.knowledge import Floats, Guess, Known
from vfl.audit.view import AttackerView, Step

LATE = 0.5  # the share of the epochs that are compared
NEAR = 0.1  # a reading's distance from its row and from the kink, in standard deviations
CLEAR = 0.25  # its distance from its row, over that from the next nearest


class GradientDifferences(Attack):
    """Compares a batch's gradients in two epochs, which can differ by one row, and reads that row."""

    name, secret = "gradient differences", "embeddings"

    def guess(self, view: AttackerView, known: Known) -> Guess | None:
        """The passive parties' inputs to the head; NaN for unread rows. Its first layer needs a ReLU."""
        head, steps = view.shapes.head, [step for step in view.steps if step.gradients]
        own = embed(view, view.inputs)
        if [layer.kind for layer in head.layers[:2]] != ["Linear", "ReLU"] or not head.layers[0].bias:
            return None
        if own is None or not steps or not own.shape[1]:
            return None
        spread, batches = own.std(axis=0) + 1e-9, dict[int, list[Step]]()
        for step in steps:
            if step.epoch >= (1 - LATE) * steps[-1].epoch - 1:
                batches.setdefault(int(step.rows[0]), []).append(step)
        guess = np.full((len(own), head.inputs - own.shape[1]), np.nan)
        first = -sum(1 + layer.bias for layer in head.layers if layer.kind == "Linear")
        for seen in batches.values():
            rows, tree = seen[0].rows, KDTree(own[seen[0].rows] / spread)
            for inputs in _readings(seen, first):
                distances, nearest = tree.query(inputs[:, : own.shape[1]] / spread, k=[1, 2])
                sure = distances[:, 0] < np.minimum(NEAR * np.sqrt(own.shape[1]), CLEAR * distances[:, 1])
                guess[rows[nearest[sure, 0]]] = inputs[sure, own.shape[1] :]
        return guess


def _readings(steps: Sequence[Step], first: int) -> Iterator[Floats]:
    """For each pair of epochs, those units' changes that, read as one row's input, lie on the unit's kink."""
    for before, after in itertools.pairwise(steps):
        change = _layer(after.gradients, first) - _layer(before.gradients, first)
        moved = change[:, -1] != 0
        inputs, weights = change[moved] / change[moved, -1:], _layer(after.weights, first)[moved]
        off = np.abs((inputs * weights).sum(axis=1))
        yield inputs[off < NEAR * np.linalg.norm(weights[:, :-1], axis=1), :-1]


def _layer(parameters: Sequence[object], first: int) -> Floats:
    """A row for each unit: its weights, and then its bias."""
    return np.column_stack([np.asarray(each, np.float64) for each in parameters[first:][:2]])
