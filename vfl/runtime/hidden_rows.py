"""Training on rows of which neither party knows which they are, under reveal = "count".

Each party prepares its whole table, as if it trained alone. `psi.hidden` matches the shuffled lists, and each
party then picks the matches from the other's table into shares. The last of those rows are held out.

Assumes:  parties follow the protocol.
Reveals:  each party's number of IDs, and the size of the overlap.
"""

import math
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np

import psi
from parties.data import Table
from parties.data.parse.hashed_ids import HashedIds
from parties.errors import InputError
from parties.net import Roster
from parties.party import Holder
from psi.hidden import Matching, match
from psi.keys import order
from vfl.mpc import metrics
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.backends.two_party import shuffling
from vfl.mpc.backends.two_party.arithmetic import TwoPartyArithmetic
from vfl.mpc.fixed import Shared
from vfl.objectives.losses import Floats, Labels
from vfl.objectives.metrics import Metrics
from vfl.plan.events import Notice, Progress
from vfl.plan.terms import ScorecardTerms, Terms
from vfl.runtime.division import Division, RowTerms
from vfl.runtime.rowset import RevealedRows
from vfl.runtime.session import TrainingSession

MAX_BYTES = 1 << 29  # of one party's prepared table, as it goes into the join

Tables = list[shuffling.Table]
Forms = Mapping[str, list[tuple[int, type[np.generic]]]]  # by party: each table's columns, and their type

_STORED = "joined."
_FINEST = 8 / 2**metrics.PLACES  # mean squared error that gives the RMSE to 3%


class HiddenRows(RevealedRows):
    """All of this party's own rows that have an ID. Some of them, and nobody knows which, are common."""

    def __init__(self, table: Table, matching: Matching, validation_fraction: float) -> None:
        hashed = HashedIds.of(table.ids)
        super().__init__(psi.Alignment(hashed.rows(order(hashed.digests)), "ecdh", matching.sizes))
        self.matching, self.common = matching, len(matching.picks)
        self.held_out = min(round(validation_fraction * self.common), metrics.MOST_ROWS)
        self.training = self.common - self.held_out

    @property
    def counts(self) -> dict[str, int]:
        """Rows with no label are among these."""
        return {"aligned": self.common, "train": self.training, "validation": self.held_out}


def check(terms: Terms, roster: Roster, party: Holder) -> None:
    if not terms.level.shares_optimizer:
        raise InputError(
            f'At {terms.level.name} each party computes on its own rows, so reveal = "count" needs level P3 '
            "or P4. Set one of those, or remove it."
        )
    needs = {
        "a dealer": roster.dealer,
        "a scorecard": isinstance(terms, ScorecardTerms),
        "folds": terms.folds,
        "a search": terms.searched,
        "calibration": terms.calibration,
        "metrics": terms.metrics,
        "standard_errors": getattr(terms, "standard_errors", None),
        'duplicates = "keep"': party.spec.duplicates == "keep",
        "validation_column": party.spec.validation_column,
        "validation_from": party.spec.validation_from is not None,
        **{f"the method {method.kind}": True for method in getattr(terms, "methods", ())},
    }
    for name in (name for name in needs if needs[name]):
        raise InputError(f'reveal = "count" hides the common rows, and does not go with {name}. Remove one.')


def divide_own(session: TrainingSession) -> Division:
    """Matches the IDs. The division is of this party's own rows, and the baseline trains on it."""
    net, table, terms = session.net, session.table, session.spec.terms
    if session.spec.init:
        raise InputError('reveal = "count" cannot tell which rows init was trained on. Leave init out.')
    net.notify(Progress("Aligning"))
    try:
        with session.stage("align"):
            matching = match(net, table.ids, terms.align, session.workers)
    except psi.OverlapError as error:
        raise psi.OverlapError(f"{error} {table.id_hint()}") from None
    rows = HiddenRows(table, matching, terms.validation_fraction)
    session.details["reveal"] = terms.align.reveal
    if session.spec.record:
        session.kept["matching"] = matching
    if rows.training < 2:
        raise InputError(f"Only {rows.common} IDs are common, which leaves too few to train on. Bring more.")
    everyone = np.arange(len(rows))
    labelled = everyone if table.labelled is None else everyone[table.labelled[rows.places()]]
    count = len(labelled) - round(terms.validation_fraction * len(labelled)) * net.is_active
    unlabelled = np.setdiff1d(everyone, labelled, assume_unique=True)
    return Division(rows, labelled[:count], labelled[count:], unlabelled, RowTerms(), (), everyone)


def join(
    session: TrainingSession, mpc: Arithmetic, forms: Forms, own: Callable[[], Tables]
) -> dict[str, Tables]:
    """By party, shares of the common rows of its tables. Checkpoints keep them, so that the split holds.

    `own` gives this party's tables for its training rows and then its validation rows. The others get zeros.
    """
    net, division = session.net, cast(Division, session.division)
    rows, joined = cast(HiddenRows, division.common), dict[str, Tables]()
    if resumed := session.resumed:
        joined = {
            name: [resumed.tensors[f"{_STORED}{name}.{k}"] for k in range(len(forms[name]))] for name in forms
        }
        if len(joined[net.name][0]) != rows.common:
            raise InputError(
                f"Cannot resume {session.spec.folder}: the overlap has changed. Put the files back."
            )
    else:
        _check_sizes(forms, rows.matching.sizes)
        net.notify(Progress("Joining"))
        places = rows.places(np.concatenate([division.train, division.validation]))
        slots = np.full(int(rows.places().max()) + 1, -1)  # the last of a table's rows will be zeros
        slots[places] = np.arange(len(places))
        tables = [np.pad(table, ((0, 1), (0, 0)))[slots[rows.matching.order]] for table in own()]
        with net.phase("join"):
            joined = shuffle(mpc, rows.matching, forms, tables)
    session.lasting = {f"{_STORED}{name}.{k}": t for name in joined for k, t in enumerate(joined[name])}
    return joined


def shuffle(mpc: Arithmetic, matching: Matching, forms: Forms, own: Tables) -> dict[str, Tables]:
    """`own` has this party's rows in the order of its matching."""
    transfers = cast(TwoPartyArithmetic, mpc).transfers
    return {
        name: transfers.give_rows(own, len(matching.picks))
        if name == mpc.net.name
        else transfers.pick_rows(
            [np.zeros((matching.sizes[name], width), kind) for width, kind in forms[name]], matching.picks
        )
        for name in mpc.net.roster.holders
    }


def _check_sizes(forms: Forms, sizes: Mapping[str, int]) -> None:
    for name, tables in forms.items():
        if (size := sizes[name] * sum(width * np.dtype(kind).itemsize for width, kind in tables)) > MAX_BYTES:
            raise InputError(
                f'The prepared table of "{name}" has {size >> 20:,} MiB, and reveal = "count" joins '
                f"{MAX_BYTES >> 20} at most. Bring fewer rows or columns."
            )


def labelled(y: tuple[Labels, Labels], weights: tuple[Floats | None, Floats | None]) -> tuple[Labels, Floats]:
    """The labels and weights of the active party's training and validation rows, as one table."""
    each = [np.ones(len(part)) if given is None else given for part, given in zip(y, weights, strict=True)]
    return np.concatenate(y), np.concatenate(each)


def validate(
    session: TrainingSession,
    mpc: Arithmetic,
    outputs: Callable[[slice], Shared],
    answers: shuffling.Table,
    classes: int,
    weights: Floats | None,
    unit: float,
) -> Metrics:
    """The metrics of the rows that are held out. An error of 1 is `unit` in the label's units."""
    rows = cast(HiddenRows, cast(Division, session.division).common)
    if rows.held_out < metrics.FEWEST:
        return {}
    held_out, least = slice(rows.training, None), 0 if weights is None else metrics.least_weight(weights)
    with session.net.phase("validate"):
        found = metrics.measure(mpc, outputs(held_out), answers[held_out], classes, least)
    if session.net.is_active and len(found) < (2 if classes == 2 else 1):
        text = "Metrics are missing: too few validation rows have a label, or all have one class."
        session.net.notify(Notice(text))
    if "squared_error" not in found:
        return found
    if found["squared_error"] < _FINEST:
        text = (
            f"The RMSE is under {unit * math.sqrt(_FINEST):.3g}, and too small to measure beside the "
            "spread of all of this party's labels. If a few of them are extreme, the model is coarse too. "
            "Cap those, or take logarithms."
        )
        session.net.notify(Notice(text))
        return {}
    return {"rmse": unit * math.sqrt(found["squared_error"] + 0.5 / 2**metrics.PLACES)}  # it was floored
