"""One party's side of prediction, for any kind of model."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import psi
from parties.data import Preprocessor, Table, load
from parties.data.vectors import to_numpy
from parties.errors import InputError
from parties.net import Network
from parties.net.view import View
from parties.party import Holder
from parties.workers import Workers, limit_threads
from vfl.objectives.losses import Scores
from vfl.plan.events import Notice, Progress
from vfl.plan.terms import DEVICE, Modules, Terms
from vfl.runtime import drift
from vfl.runtime.dealer import call_dealer, record_view
from vfl.runtime.family import Explains, Family, LocalModel, Scorer, ScoresJointly
from vfl.runtime.output import Decisions, with_partners
from vfl.runtime.output import score_frame as score_frame
from vfl.runtime.party import barrier, open_party
from vfl.runtime.quota import Quota
from vfl.runtime.rows import align_for, check_row_keys
from vfl.runtime.rowset import Indices, RevealedRows, RowSet
from vfl.runtime.snapshot import Publisher, ScoresHidden, Snapshot, announce_queries
from vfl.store.folders import PartyModel

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class PredictSpec:
    """What one party needs to score its new rows."""

    load_family: Callable[[], Family]
    terms: Terms
    part: PartyModel
    party: Holder  # with the new rows
    modules: Modules
    folder: Path | None = None  # this party's own, for the ledger
    fallback: bool = False
    record: bool = False
    others: tuple[PredictSpec, ...] = ()  # for a passive party's staged parts: the active party names the run
    classes: tuple[type, ...] = ()  # of options that are stored by kind, so that a party's process has them
    explain: bool = False

    def read(self) -> Table:
        party, preprocessor = self.party, Preprocessor.from_json(self.part.preprocessor)
        spec, exposure = party.spec, self.part.target.get("exposure") if self.part.target else None
        if exposure is None and spec.exposure_column is not None:
            raise InputError(
                f'This model was trained with no exposure_column. Remove that of "{party.name}".'
            )
        return load(
            party.data,
            dataclasses.replace(spec, exposure_column=spec.exposure_column or exposure),
            self.terms.ids,
            name=party.name,
            ids=party.ids,
            labels=party.labels,
            preprocessor=preprocessor,
        )

    def agreed(self) -> dict[str, object]:
        return {**self.terms.agreed(), "run_id": self.part.run_id, "explain": self.explain}

    def local_model(self) -> LocalModel | None:
        """The active party's model for rows that its partners lack, if it was asked for."""
        if not self.fallback or self.part.target is None:
            return None
        if (model := self.load_family().local_model(self.part)) is None:
            raise InputError(
                f'This model has no fallback on the columns of "{self.part.name}" alone. '
                'Train it with methods = ["distill"], or predict without --fallback.'
            )
        return model


@dataclass(frozen=True)
class Scoring:
    """Aligned parties, ready to score their common rows."""

    rows: RowSet
    x: NDArray[Any]
    scorer: Scorer
    spec: PredictSpec  # of the run that was agreed
    table: Table
    decisions: Decisions | None  # at the active party
    hidden: Snapshot | Publisher | None = (
        None  # in a service under reveal = "count", which has no common rows
    )

    @property
    def size(self) -> int:
        """The common rows, or those of the snapshot."""
        return self.hidden.size if self.hidden else len(self.rows)

    def score(self, common: Indices | slice) -> Scores | None:
        """Every holder calls this with the same common rows. Only the active party gets scores."""
        return self.score_features(self.x[common])

    def features(self, table: Table, rows: Indices) -> NDArray[Any]:
        """This party's inputs for any rows of any table, for `score_features` and `explain`."""
        return self.scorer.prepare(table, _own_rows(rows))

    def score_features(self, x: NDArray[Any]) -> Scores | None:
        scores = self.scorer.score(x)
        return self.decisions.calibrated(scores) if self.decisions and scores is not None else None

    def check_explains(self) -> Explains:
        """Raises InputError unless this party can take part in an explanation."""
        if self.hidden:
            _check_hidden(dataclasses.replace(self.spec, explain=True))
        if not isinstance(self.scorer, Explains):
            raise InputError(f'model = "{self.spec.terms.model}" cannot explain its scores. Use predict.')
        self.scorer.check_explains(self.spec.party.spec)
        return self.scorer

    def explain(self, net: Network, x: NDArray[Any]) -> tuple[Scores | None, pd.DataFrame | None]:
        """In place of `score_features`."""
        scorer = self.check_explains()
        if (
            not len(x)
            or (explanation := scorer.explain(x, self.spec.party.spec)) is None
            or self.decisions is None
        ):
            return None, None
        notes = ["Reasons are given for two classes or a number, so these rows have none."]
        for note in explanation.notes + notes * (self.decisions.target.outputs > 1):
            net.notify(Notice(note))
        return self.decisions.explained(explanation)


@dataclass(frozen=True)
class Scored:
    frame: pd.DataFrame | None
    view: View | None


@contextmanager
def open_scoring(
    spec: PredictSpec, table: Table | Callable[[PredictSpec], Table] | None, net: Network, command: str
) -> Iterator[Scoring]:
    """Without `table`, the party reads its own once it knows which run scores. A function is asked then."""
    offers = (spec, *spec.others)
    check_row_keys(net.roster, spec.party)
    with open_party(
        net, spec.party, command, *(offer.agreed() for offer in offers), folder=spec.folder
    ) as opened:
        spec = offers[opened.offer]
        party, terms, family = spec.party, spec.terms, spec.load_family()
        if not isinstance(family, ScoresJointly):
            raise InputError(
                f'Every party holds the whole of model = "{terms.model}", so there is no partner to score '
                f"with. Score a file alone: vfl predict DIR --data {spec.part.name}=FILE --out scores.csv."
            )
        call_dealer(net, terms.level.on_shares)
        table = read_rows(spec, net) if table is None else table(spec) if callable(table) else table
        modules = {**spec.modules, DEVICE: party.device}
        if terms.align.hides_rows:
            _check_hidden(spec)
            with limit_threads(party.threads), net.phase("predict"):
                scorer = family.scorer(net, opened.workers, terms, spec.part, modules)
                yield from _hidden_scoring(spec, table, net, opened.workers, scorer, command == "serve")
            return
        with net.phase("align"):
            rows = align_for(net, opened.workers, party, table, terms, to_train=False)
        if not net.is_active and command != "serve":  # which counts each request
            Quota(party.limits, spec.folder).require(len(rows.held_places()))
        with limit_threads(party.threads), net.phase("predict"):  # again, for the family's libraries
            scorer = family.scorer(net, opened.workers, terms, spec.part, modules)
            decisions = Decisions.of(spec.part) if net.is_active else None
            yield Scoring(rows, scorer.prepare(table, rows), scorer, spec, table, decisions)
            scorer.close()
            barrier(net)


def _check_hidden(spec: PredictSpec) -> None:
    if spec.explain or spec.party.spec.duplicates == "keep":
        what = "Explanations need" if spec.explain else 'duplicates = "keep" needs'
        raise InputError(
            f'{what} rows that both parties can see, and this model has reveal = "count". Leave it out.'
        )


class _Scored:
    """The scorer of rows that have their scores already, and whose features are those."""

    def prepare(self, table: Table, rows: RowSet) -> NDArray[Any]:
        raise NotImplementedError

    def score(self, x: NDArray[Any]) -> Scores | None:
        return x if len(x) else None

    def close(self) -> None:
        return


def _hidden_scoring(
    spec: PredictSpec, table: Table, net: Network, workers: Workers, scorer: Scorer, serves: bool
) -> Iterator[Scoring]:
    """A file is scored whole before any match is known, so that nothing which is sent depends on one."""
    assert isinstance(scorer, ScoresHidden)
    own = np.flatnonzero(to_numpy(table.ids.is_valid(), np.bool_))
    ids, decisions = table.ids.drop_null(), Decisions.of(spec.part) if net.is_active else None
    count = 0 if serves else announce_queries(net, len(own), Quota(spec.party.limits, spec.folder))
    x = scorer.prepare(table, _own_rows(own[:0] if serves and net.is_active else own))
    net.notify(Progress("Taking a snapshot"))
    side = (
        Snapshot(net.passives[0], workers, scorer)
        if net.is_active
        else Publisher(net.active, workers, scorer, ids, x)
    )
    held, scores = own[:0], np.empty(0)
    with closing(side):
        if serves:
            yield Scoring(_own_rows(held), scores, scorer, spec, table, decisions, side)
        elif isinstance(side, Publisher):
            side.answer(count)
        elif count:
            is_held, scores = side.score(ids, x)
            held = own[is_held]
    scorer.close()
    barrier(net)
    if not serves:
        yield Scoring(_own_rows(held), scores, _Scored(), spec, table, decisions)


def _own_rows(places: Indices) -> RowSet:
    return RevealedRows(psi.Alignment(places, "ecdh", {}))


def read_rows(spec: PredictSpec, net: Network) -> Table:
    with limit_threads(spec.party.threads):
        table = spec.read()
    for note in table.notes:
        net.notify(Notice(note))
    return table


def predict_party(spec: PredictSpec, net: Network) -> Scored:
    """A data holder's whole program. The active party gets one row for each of its table's."""
    view = record_view(net) if spec.record else None
    net.notify(Progress("Reading"))
    fallback, table = spec.local_model(), None if spec.others else read_rows(spec, net)
    with open_scoring(spec, table, net, "predict") as scoring:
        if table is not None and net.is_active and not len(scoring.rows) and fallback is None:
            problem = (
                f"No ID of {table.source} is common to all parties, so no row can be scored. "
                f"{table.id_hint()} Or score from this party's columns alone with --fallback."
            )
            if not spec.terms.align.hides_rows:  # or the failure would tell the partner so
                raise InputError(problem)
            net.notify(Notice(problem))
        net.notify(Progress("Scoring"))
        scores, more = scoring.explain(net, scoring.x) if spec.explain else (scoring.score(slice(None)), None)
        if spec.explain and not len(x := scoring.x):
            # The columns depend on who shares reasons. A row of zeros, which is nobody's, finds them.
            more = scoring.explain(net, np.zeros((1, *x.shape[1:]), x.dtype))[1]
        shifts = drift.compare(net, scoring.spec.part, scoring.table, scoring.rows, scores)
    if table is None or not net.is_active:
        return Scored(None, view)
    rows = np.arange(len(table))
    found = common_index(table, scoring.rows)
    if holders := scoring.rows.holders(np.arange(len(scoring.rows))):
        more = with_partners(more, holders)
    scores = None if scores is None else scores[found[found >= 0]]
    more = None if more is None else more.iloc[found[found >= 0]]
    frame = score_frame(spec.part, table, rows, found >= 0, scores, fallback, more)
    frame.attrs |= {"drift": drift.to_json(shifts)} if shifts else {}
    return Scored(frame, view)


def common_index(table: Table, rows: RowSet) -> Indices:
    """For each row of the table, the common row whose score it takes, or -1."""
    index = np.full(len(table) + 1, -1)  # the spare last entry answers for -1
    index[rows.places()] = np.arange(len(rows))
    return np.where(index[:-1] >= 0, index[:-1], index[table.representative])
