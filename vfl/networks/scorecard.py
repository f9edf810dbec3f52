"""A scorecard's bins. A column whose class counts its owner may know is scored by weight of evidence.

Any other keeps its quantiles, and each bin gets a weight of its own; or, if it is monotone, its rank.

Assumes:  what `vfl.statistics.pair` does.
Reveals:  whether the active party shares statistics. If it does: each passive party's number of columns, and
          to that party the class counts of its merged bins.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data import Binned, LeftOut
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Json, Message, Roster
from parties.party import Holder
from vfl.networks.long_links import MOST_FEATURES
from vfl.plan.disclosure import Fact, limits
from vfl.plan.events import Progress
from vfl.plan.terms import ScorecardTerms
from vfl.runtime.rows import RowSplit
from vfl.runtime.session import TrainingSession
from vfl.statistics import binning, counts
from vfl.statistics.pair import Pair

SHARES_COUNTS = Message("shares_counts", ACTIVE, PASSIVE, Array(np.bool_))
COLUMNS = Message("binned_columns", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Json(dict[str, int]))

_UNFIT = ("pretrain", "semi_supervised", "select_samples")  # methods that would change the model or its rows


def check(terms: ScorecardTerms, party: Holder) -> None:
    others = [kind for method in terms.methods if (kind := getattr(method, "kind", "")) in _UNFIT]
    for name in [*sorted(terms.level.exchange_options), *others]:
        raise InputError(f"A scorecard is run to its optimum, and does not go with {name}. Remove it.")
    for key in ("bottom", "optimizer", "defenses"):
        if getattr(party, key) not in (None, ()):
            raise InputError(f'"{party.name}" sets {key}, which a scorecard cannot honour. Remove it.')


def bin_rows(session: TrainingSession, terms: ScorecardTerms, rows: RowSplit) -> RowSplit:
    net, table, places = session.net, session.table, rows.common.places(rows.train)
    if rows.target and rows.target.task != "binary":
        raise InputError(f"A scorecard is for two classes, and this task is {rows.target.task}. Use AggVFL.")
    if rows.preprocessor.block or len(rows.preprocessor.encoders) > counts.MAX_COLUMNS:
        raise InputError(f"A scorecard takes a table of {counts.MAX_COLUMNS:,} columns at most from a party.")
    net.notify(Progress("Binning"))
    columns = binning.bin_columns(
        rows.preprocessor, table, rows.common.places(rows.basis), terms.bins, terms.min_bin_fraction
    )
    bins = np.empty((len(places), len(columns)), np.int8)
    for place, (binned, column) in enumerate(columns):
        bins[:, place] = binned.bins(column, places)
    found = _counts(session, terms, rows, bins)
    steps = [
        scored(binned, None if found is None else found[place], table.directions.get(binned.name, 0))
        for place, (binned, _) in enumerate(columns)
    ]
    preprocessor = rows.preprocessor.replacing(steps)
    if preprocessor.shape[0] > MOST_FEATURES:
        raise InputError(
            f'The bins of "{net.name}" give {preprocessor.shape[0]:,} features, and the limit is '
            f"{MOST_FEATURES:,}. Lower bins, or drop columns."
        )
    return replace(rows, preprocessor=preprocessor)


def _counts(
    session: TrainingSession, terms: ScorecardTerms, rows: RowSplit, bins: NDArray[np.int8]
) -> NDArray[Any] | None:
    """This party's merged counts, if it may know them."""
    net, size, own = session.net, terms.bins + 1, None
    if rows.y_train is None:
        is_shared = bool(net.active.recv(SHARES_COUNTS))
    else:
        net.broadcast(SHARES_COUNTS, np.array(is_shared := "statistics" in session.spec.party.spec.share))
        own = np.array([binning.own_counts(column, rows.y_train, size, rows.weights) for column in bins.T])
    if not is_shared:
        return own
    if net.is_active:
        columns = {peer.peer: peer.recv(COLUMNS).get(peer.peer, 0) for peer in net.passives}
        for name, count in () if terms.allow_small_batches else columns.items():
            counts.check_equations(name, count * size * (terms.folds or 1), rows.common.ids(rows.basis))
        net.broadcast(COLUMNS, columns)
    else:
        net.active.send(COLUMNS, {net.name: bins.shape[1]})
        columns = net.active.recv(COLUMNS)
    if tuple(columns) != net.roster.passives or not all(
        0 <= n <= counts.MAX_COLUMNS for n in columns.values()
    ):
        raise next(iter(net.channels.values())).broke_protocol("a number of columns is out of range")
    session.settled.opened_counts = {
        name: count * size * (terms.folds or 1) for name, count in columns.items()
    }
    viewers, values = {name: [name] for name in columns}, bins if rows.y_train is None else rows.y_train
    opened = counts.class_counts(Pair(net, session.workers), values, columns, size, viewers)
    return opened.get(net.name, own)


def scored(binned: Binned, found: NDArray[Any] | None, direction: int = 0) -> Binned | LeftOut:
    """A column's encoder, from its merged counts if they are known."""
    if found is not None:
        binned, found = binning.merged_as(binned, found)
        if direction:
            binned, found = binning.monotone(binned, found, direction)
    if len(binned.shares) < 2:
        reason = (
            "its rate does not go the way of monotone"
            if direction and found is not None
            else "it has one bin"
        )
        return LeftOut(binned.name, binned.kind, reason)
    if found is not None:
        scores, kind = binning.weight_of_evidence(found), "weight of evidence"
    elif direction:
        ranks, ordered = np.arange(len(binned.shares), dtype=float), binned.groups[-2] + 1
        ranks[ordered:] = np.average(ranks[:ordered], weights=binned.shares[:ordered])  # of missing values
        scores, kind = -direction * ranks / len(ranks), "rank"
    else:
        return binned
    return replace(binned, scores=tuple(scores.tolist()), scored_by=kind, is_monotone=bool(direction))


def disclose(terms: ScorecardTerms, roster: Roster, opens_counts: bool) -> list[Fact]:
    facts = counts.disclose(roster) * opens_counts + limits(
        f'Unless "{roster.active}" shares statistics, a passive party has a feature for each bin, '
        "so its number "
        "of features tells roughly how many bins it has."
        + " Every party learns how many monotone columns each has."
        * terms.level.shares_optimizer
    )
    if opens_counts and terms.folds:
        facts += limits(
            "Each fold opens the counts of its own training rows, so the differences are the counts of each "
            "fold. Those are smaller, and a pure one is not merged."
        )
    if terms.level.gradient_receivers or terms.level.opens_final_weights:
        facts += limits(
            "A bin's gradient, or its weight, is then close to a count of the classes in that bin: for each "
            "batch where gradients are opened. A larger min_bin_fraction blurs those."
        )
    return facts
