"""Fixed batches, and the defaults of training.

A batch gradient is a set of linear equations in the rows' δ, and so in their labels. Batches therefore keep
their rows for the whole run, and none is short. `batch_rule` says how large they must be.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import Stream, derive
from vfl.plan.shapes import LayerShapes, ModelShapes
from vfl.plan.terms import NetworkTerms

_SMALL_LINEAR, _SMALL_NETWORK = 2_000, 20_000  # weights; larger models do not bear long steps
_AMPLE_BATCH = 4096


@dataclass(frozen=True)
class Defaults:
    """What a level uses where the terms are silent."""

    learning_rate: float = 0.01
    batch_size: int = 256
    epochs: int = 10
    steps: int = 200  # default epochs rise until a run has this many
    prior: float = 4.0  # weight decay times training rows: small tables need more of it
    distance: float = 0.0  # in a short run the rate rises until rate times steps is this much,
    highest_rate: float = 0.0  # but no higher than this
    large_batch: int = (
        0  # if set, that ceiling is for batches of this size or more, which need half the steps
    )
    most_batches: int = 0  # if set, and epochs are not, batches grow until there are no more than this
    most_steps: int = 0  # if set, batches grow until a run has about this many
    least_batch: int = 0  # if set, batches shrink as far as this before epochs rise
    momentum: float | None = None  # in place of the level's own
    is_stock: bool = False

    def least_steps(self, batch_size: int) -> int:
        return self.steps // 2 if 0 < self.large_batch <= batch_size else self.steps

    def rate(self, batch_size: int, steps: int) -> float:
        ceiling = self.highest_rate * (min(1.0, batch_size / self.large_batch) if self.large_batch else 1.0)
        return max(self.learning_rate, min(ceiling, self.distance / steps))


def adam_defaults(shapes: ModelShapes) -> Defaults:
    """A linear model takes longer steps than a network, and overfits less."""
    if not shapes.head.layers and all(bottom.is_linear for bottom in shapes.bottoms.values()):
        highest = 0.25 if shapes.weights < _SMALL_LINEAR else 0.0
        # A batch with only a row or two of a rare class leaves noise that a last step does not average out.
        return Defaults(0.05, steps=300, prior=2.0, distance=80.0, highest_rate=highest, most_batches=12)
    usual = Defaults(prior=12.0)
    if shapes.weights < _SMALL_NETWORK:
        usual = replace(usual, distance=3.6, highest_rate=0.04, large_batch=1024)
    if all(map(_is_shallow, (*shapes.bottoms.values(), shapes.head))):
        return usual
    return replace(usual, prior=0.0, steps=600, large_batch=1024, least_batch=64)


def _is_shallow(part: LayerShapes) -> bool:
    """Other modules begin with faint gradients, so that weight decay takes them to zero before they learn."""
    kinds = [layer.kind for layer in part.layers if layer.weights]
    return len(kinds) <= 3 and {*kinds} <= {"Linear", "SignedSum", "BatchNorm1d"}


@dataclass(frozen=True)
class Grouping:
    """What all parties know of the training rows, beside their number, that bears on the batches."""

    starts: NDArray[np.int64] | None = None  # where an ID has many rows: the first row of each
    worth: float = 1.0  # what a row counts for in the batch rule, given weights and repeated IDs
    edges: tuple[int, ...] = ()  # of batches that an earlier run has settled

    def cut(self, rows: int, parts: int) -> tuple[int, ...]:
        """The edges of about equal parts, none of which divides an ID's rows."""
        edges = np.arange(parts + 1) * rows // parts
        if self.starts is not None:
            edges[:-1] = self.starts[np.searchsorted(self.starts, edges[:-1], side="right") - 1]
        return tuple(np.unique(edges).tolist())


@dataclass(frozen=True)
class Plan:
    """The terms with every default settled. Each party works it out alike from what all of them know."""

    rows: int  # training rows
    batches: int
    epochs: int
    learning_rate: float
    weight_decay: float
    random_state: int
    momentum: float | None = None  # in place of the optimiser's own
    is_stock: bool = False  # it is the plan of the stock model: see `vfl.networks.long_links`
    is_recent: bool = True  # or it was begun under the defaults and the precision of release 0.1.0
    edges: tuple[int, ...] = ()  # of the batches, where they are not of equal size
    worth: float = 1.0  # see `Grouping`

    @property
    def smallest_batch(self) -> int:
        return (
            min(stop - start for start, stop in pairwise(self.edges))
            if self.edges
            else self.rows // self.batches
        )

    @property
    def largest_batch(self) -> int:
        return (
            max(stop - start for start, stop in pairwise(self.edges))
            if self.edges
            else math.ceil(self.rows / self.batches)
        )

    def counted(self, rows: int) -> int:
        """What so many rows count for in the batch rule."""
        return int(rows * self.worth + 1e-6)

    def batch(self, index: int) -> slice:
        """A batch's training rows. They come in the order of their IDs' hashes."""
        if self.edges:
            return slice(*self.edges[index : index + 2])
        return slice(index * self.rows // self.batches, (index + 1) * self.rows // self.batches)

    def order(self, epoch: int) -> list[int]:
        """The batches of an epoch. The order is public; NumPy's streams may differ between two sites."""
        seed = derive("batch order", f"{self.random_state} {epoch}".encode())
        return list(map(int, Stream(seed).permutation(self.batches)))


def make_plan(
    terms: NetworkTerms, rows: int, ruled_rows: int, defaults: Defaults, grouping: Grouping | None = None
) -> Plan:
    """`ruled_rows` is the size of batch that the batch rule asks for."""
    grouping = grouping or Grouping()
    usual = defaults.batch_size
    if defaults.least_batch:
        usual = min(usual, max(defaults.least_batch, rows * defaults.epochs // defaults.steps))
    size = terms.batch_size or max(usual, math.ceil(ruled_rows / grouping.worth))
    if defaults.most_batches and not (terms.batch_size or terms.epochs):
        size = max(size, min(rows // defaults.most_batches, _AMPLE_BATCH))
    elif defaults.most_steps and not terms.batch_size:
        size = max(size, min(rows * (terms.epochs or defaults.epochs) // defaults.most_steps, _AMPLE_BATCH))
    batches = max(1, rows // size)  # the rows left over are spread, so that no batch is short
    if terms.level.gradient_receivers:  # each fold is made of whole batches
        batches = max(batches, min(terms.folds or 1, rows))
    edges = grouping.edges or (() if grouping.starts is None else grouping.cut(rows, batches))
    batches = len(edges) - 1 if edges else batches
    epochs = terms.epochs or max(defaults.epochs, math.ceil(defaults.least_steps(rows // batches) / batches))
    # Long steps leave noise behind, unless the rate falls to zero.
    rate = defaults.learning_rate
    if terms.learning_rate_decay:
        rate = defaults.rate(rows // batches, epochs * batches)
    return Plan(
        rows=rows,
        batches=batches,
        epochs=epochs,
        learning_rate=terms.learning_rate or rate,
        weight_decay=defaults.prior / rows if terms.weight_decay is None else terms.weight_decay,
        random_state=terms.random_state,
        momentum=defaults.momentum,
        is_stock=defaults.is_stock,
        edges=edges,
        worth=grouping.worth,
    )
