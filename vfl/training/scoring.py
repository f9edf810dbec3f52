"""One party's side of prediction, for any kind of model."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from parties.data import Preprocessor, Table, Target, load
from parties.errors import InputError
from parties.net import Network
from parties.net.view import View
from parties.party import Holder
from parties.workers import limit_threads, open_workers
from vfl.plan.events import Notice, Progress
from vfl.plan.handshake import shake_hands
from vfl.plan.terms import Terms
from vfl.store.folder import Part
from vfl.training.dealing import call_dealer, record_view
from vfl.training.family import Scorer, Scores, load_family
from vfl.training.meeting import barrier, keep_ledger
from vfl.training.rows import Indices, align

if TYPE_CHECKING:
    import pandas as pd

Fallback = Callable[[Table, Indices], Scores]


@dataclass(frozen=True)
class Request:
    """All that one party is given."""

    family: str
    terms: Terms
    part: Part
    party: Holder  # with the new rows
    modules: Mapping[str, Any]
    folder: Path | None = None  # this party's own, for the ledger
    fallback: bool = False
    record: bool = False
    others: tuple[Request, ...] = ()  # for a passive party's staged parts: the active party names the run

    def read(self) -> Table:
        party, preprocessor = self.party, Preprocessor.from_json(self.part.preprocessor)
        return load(
            party.data, party.spec, self.terms.ids, name=party.name, ids=party.ids, preprocessor=preprocessor
        )

    def agreed(self) -> dict[str, Any]:
        return {**self.terms.agreed(), "run_id": self.part.run_id}

    def own_model(self) -> Fallback | None:
        """The active party's model for rows that its partners lack, if it was asked for."""
        if not self.fallback or self.part.target is None:
            return None
        if (model := load_family(self.family).fallback(self.part)) is None:
            raise InputError(
                f'This model has no fallback on the columns of "{self.part.name}" alone. '
                'Train it with methods = ["distill"], or predict without --fallback.'
            )
        return model


@dataclass(frozen=True)
class Scoring:
    """Aligned parties, ready to score their common rows."""

    positions: Indices  # each common row's place in this party's table
    x: NDArray[Any]
    scorer: Scorer

    def score(self, common: Indices | slice) -> Scores | None:
        """Every holder calls this with the same common rows. Only the active party gets scores."""
        return self.scorer.score(self.x[common])


@dataclass(frozen=True)
class Scored:
    frame: pd.DataFrame | None
    view: View | None


@contextmanager
def open_scoring(request: Request, table: Table | None, net: Network, command: str) -> Iterator[Scoring]:
    """Without `table`, the party reads its own once it knows which run scores."""
    with ExitStack() as stack:
        if request.folder and os.access(request.folder, os.W_OK):
            stack.enter_context(keep_ledger(net, request.folder, command))
        elif request.folder:
            net.notify(Notice(f"{request.folder} is read-only, so no ledger is kept."))
        offers = (request, *request.others)
        request = offers[shake_hands(net, command, *(offer.agreed() for offer in offers))]
        party, terms, family = request.party, request.terms, load_family(request.family)
        call_dealer(net, terms.level.on_shares)
        stack.enter_context(limit_threads(party.threads))
        table = _read(request, net) if table is None else table
        workers = stack.enter_context(open_workers(party.threads, scheduler=party.scheduler))
        with net.phase("align"):
            alignment = align(net, workers, party, table, dataclasses.replace(terms.align, min_overlap=0))
        with net.phase("predict"):
            scorer = family.scorer(net, workers, terms, request.part, request.modules)
            yield Scoring(alignment.positions, scorer.prepare(table, alignment), scorer)
            scorer.close()
            barrier(net)


def _read(request: Request, net: Network) -> Table:
    with limit_threads(request.party.threads):
        table = request.read()
    for note in table.notes:
        net.notify(Notice(note))
    return table


def predict_party(request: Request, net: Network) -> Scored:
    """A data holder's whole program. The active party gets one row for each of its table's."""
    view = record_view(net) if request.record else None
    net.notify(Progress("Reading"))
    fallback, table = request.own_model(), None if request.others else _read(request, net)
    with open_scoring(request, table, net, "predict") as scoring:
        if table is not None and net.is_active and not len(scoring.positions) and fallback is None:
            raise InputError(
                f"No ID of {table.source} is common to all parties, so no row can be scored. "
                f"{table.id_hint()} Or score from this party's columns alone with --fallback."
            )
        net.notify(Progress("Scoring"))
        scores = scoring.score(slice(None))
    if table is None or not net.is_active:
        return Scored(None, view)
    rows = np.arange(len(table))
    found = common_index(table, scoring.positions)
    scores = None if scores is None else scores[found[found >= 0]]
    return Scored(score_frame(request.part, table, rows, found >= 0, scores, fallback), view)


def common_index(table: Table, positions: Indices) -> Indices:
    """For each row of the table, the common row whose score it takes, or -1."""
    index = np.full(len(table) + 1, -1)  # the spare last entry answers for -1
    index[positions] = np.arange(len(positions))
    return np.where(index[:-1] >= 0, index[:-1], index[table.representative])


def score_frame(
    part: Part,
    table: Table,
    rows: Indices,
    matched: NDArray[np.bool_],
    scores: Scores | None,
    fallback: Fallback | None = None,
) -> pd.DataFrame:
    """The output for some of the table's rows. `scores` are those of `rows[matched]`."""
    import pandas as pd

    assert part.target is not None
    target = Target.from_json(part.target)
    values = np.zeros((len(rows), 1 if target.task == "regression" else len(target.classes)))
    status = np.where(matched, "ok", "fallback" if fallback else "unmatched")
    if scores is not None:
        values[matched] = scores
    if fallback and not matched.all():
        values[~matched] = fallback(table, rows[~matched])
    decoded = target.decode(values).reset_index(drop=True)
    if (unscored := status == "unmatched").any():
        # Nullable types keep a class 1 from turning into 1.0 beside an empty cell.
        if decoded["prediction"].dtype.kind in "iub":
            decoded["prediction"] = decoded["prediction"].convert_dtypes()
        decoded = decoded[~unscored].reindex(decoded.index)
    ids = table.id_frame().iloc[rows].reset_index(drop=True)
    return table.indexed(pd.concat([ids, pd.DataFrame({"status": status}), decoded], axis=1), rows)
