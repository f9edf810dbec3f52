"""Which common rows are trained on, and which are held out.

Assumes:  parties follow the protocol.
Reveals:  to the passive parties, which common rows have a label and which are held out; whether rows have
          weights; and where the batch rule binds, what a row then counts for.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from parties.data import Table
from parties.data.vectors import Rows
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Json, Message, Network, Roster
from vfl.objectives.losses import Floats
from vfl.plan.batches import Grouping
from vfl.plan.disclosure import Fact, limits, passives_learn
from vfl.plan.terms import Terms
from vfl.runtime.rowset import Indices, RowSet


@dataclass(frozen=True)
class RowTerms:
    """What the active party says of its rows."""

    is_chosen: bool = False  # it has chosen the validation rows
    is_weighted: bool = False
    worth: Annotated[float, Field(gt=0, le=1)] = 1.0


LABELLED = Message("labelled", ACTIVE, PASSIVE, Array(np.uint8))
ROW_TERMS = Message("row_terms", ACTIVE, PASSIVE, Json(RowTerms, limit=1 << 8))
HELD_OUT = Message("held_out", ACTIVE, PASSIVE, Array(np.uint8))


@dataclass(frozen=True)
class Division:
    """The common rows, which a hash of the ID orders, as every party divides them."""

    common: RowSet
    train: Indices
    validation: Indices
    unlabelled: Indices
    told: RowTerms
    edges: tuple[int, ...]  # in `train`, of batches that an earlier run has settled
    basis: Indices  # the rows that preprocessing learns from, with no label. All folds have the same.

    @property
    def labelled(self) -> Indices:
        return np.setdiff1d(np.arange(len(self.common)), self.unlabelled, assume_unique=True)

    @property
    def grouping(self) -> Grouping:
        return Grouping(_starts(self.common, self.train), self.told.worth, self.edges)

    def folds(self, count: int, batches: tuple[int, ...]) -> list["Division"]:
        """Each holds out a part of the training rows. Any `batches`, given by their edges, stay whole."""
        edges = np.array(batches or self.grouping.cut(len(self.train), count))
        if len(edges) <= count:
            raise InputError(f"The training rows have too few IDs for {count} folds. Lower folds.")
        found = []
        for fold in np.array_split(np.arange(len(edges) - 1), count):
            held, sizes = slice(edges[fold[0]], edges[fold[-1] + 1]), np.delete(np.diff(edges), fold)
            kept = (0, *np.cumsum(sizes).tolist()) if batches else ()
            train, validation = np.delete(self.train, held), self.train[held]
            found.append(
                Division(self.common, train, validation, self.unlabelled, self.told, kept, self.basis)
            )
        return found


def divide(net: Network, table: Table, common: RowSet, terms: Terms, split: int = 0) -> Division:
    """The last rows are held out. A `split` above 0 seeds a draw of others, for a benchmark's repeats."""
    positions = common.places()
    labelled = _share_flags(net, LABELLED, table.labelled, positions)
    usable = np.flatnonzero(labelled)
    held = table.row_columns.held_out(positions[usable]) if net.is_active else None
    if held is None:
        first, starts = len(usable) - round(terms.validation_fraction * len(usable)), _starts(common, usable)
        if starts is not None:  # an ID's rows stay on one side
            first = int(np.append(starts, len(usable))[np.searchsorted(starts, first)])
        told, held = RowTerms(), np.arange(len(usable)) >= first
        if split:
            _, firsts, person = np.unique(common.ids(usable), return_index=True, return_inverse=True)
            held = np.random.default_rng(split).permutation(held[firsts])[person]
    elif held.all() or not held.any():
        raise InputError(
            f"{table.source}: {'all' if held.any() else 'none'} of the {len(usable):,} labelled common rows "
            "are marked for validation. Check validation_column or validation_from."
        )
    else:
        told = RowTerms(is_chosen=True)
    if net.is_active:
        weights = row_weights(table, positions[usable[~held]])
        each = counted_weights(common, usable[~held], weights).values()
        worth = min(effective_rows(w, common.ids(usable[~held])) for w in each) / max(1, int(np.sum(~held)))
        # Two digits size a batch well enough.
        unit = 10.0 ** (math.floor(math.log10(worth or 1)) - 1)
        worth = math.floor(worth / unit + 1e-9) * unit if worth and terms.level.gradient_receivers else 1.0
        told = replace(told, is_weighted=weights is not None, worth=min(1.0, worth))
        net.broadcast(ROW_TERMS, told)
    else:
        told = net.active.recv(ROW_TERMS)
    if told.is_chosen:
        held = _share_flags(net, HELD_OUT, held, np.arange(len(usable)))
    return Division(common, usable[~held], usable[held], np.flatnonzero(~labelled), told, (), usable[~held])


def row_weights(table: Table, rows: Rows) -> Floats | None:
    weights = table.row_columns.weights(rows)
    if weights is not None and len(weights) and not weights.any():
        raise InputError(f"{table.source}: a whole set of rows has the weight 0. Check weight_column.")
    return weights


def counted_weights(common: RowSet, rows: Indices, weights: Floats | None) -> dict[str | None, Floats | None]:
    """The rows' weights under None, and for a partner that lacks some rows, with zeros there."""
    each = 1.0 if weights is None else weights
    return {None: weights, **{name: np.where(held, each, 0.0) for name, held in common.holders(rows).items()}}


def effective_rows(weights: Floats | None, ids: Indices) -> float:
    """Kish's (Σw)² / Σw², in which the rows of one ID count as one heavy row."""
    sums = np.bincount(ids - ids.min(initial=ids.max(initial=0)), weights).astype(np.float64)
    return float(sums.sum() ** 2 / (sums @ sums)) if sums.any() else 0.0


def _starts(common: RowSet, rows: Indices) -> Indices | None:
    return np.flatnonzero(np.diff(common.ids(rows), prepend=-1)) if common.has_repeats else None


def _share_flags(
    net: Network, message: Message[NDArray[np.uint8]], flags: NDArray[np.bool_] | None, places: Indices
) -> NDArray[np.bool_]:
    """The active party's `flags` at its `places`."""
    if not net.is_active:
        return np.unpackbits(net.active.recv(message, (len(places) + 7) // 8), count=len(places)).astype(bool)
    assert flags is not None
    net.broadcast(message, np.packbits(flags[places]))
    return flags[places]


def disclose_division(roster: Roster, told: RowTerms, has_repeats: bool) -> list[Fact]:
    """What the active party's keys for its rows add to a disclosure."""
    learned, caveats = [], []
    if has_repeats:
        learned.append(f'How many rows "{roster.active}" has for each common ID, in training and in scoring.')
    if told.is_chosen:
        learned.append(
            "The validation rows are chosen, so a row's side may tell it that row's period or group."
        )
        caveats.append("Another choice of validation rows recuts the batches, and so gives new equations.")
    if told.is_weighted:
        learned.append(
            "That rows have weights, and where the batch rule binds, how uneven they are, to two digits. "
            "Wherever it sees a row's gradient or label, it sees that row's weight too."
        )
        caveats.append("A heavy row stands out in its batch, and in final weights, whatever their size.")
    return passives_learn(roster, *learned) + limits(*caveats)
