"""From a party's table to its common rows: aligned, split, and prepared.

Assumes:  parties follow the protocol.
Reveals:  what alignment and `division` do.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

import psi
from parties.data import Preprocessor, Rarity, Table, Target
from parties.data.links import links_table
from parties.data.vectors import to_arrow
from parties.errors import InputError
from parties.net import Network, Roster
from parties.party import Holder
from parties.workers import Workers
from vfl.compat.members import ReleasedRowSplit
from vfl.objectives.losses import Floats
from vfl.plan.disclosure import BREAKS, EVERYONE, Fact, Topic, active_learns, limits, names, passives_learn
from vfl.plan.events import Notice, Progress
from vfl.plan.terms import Terms
from vfl.runtime import hidden_disclosure, hidden_rows, partial
from vfl.runtime.division import Division, disclose_division, divide, row_weights
from vfl.runtime.objective import check_loss, disclose_loss, target_of
from vfl.runtime.repeats import with_repeats
from vfl.runtime.rowset import RevealedRows
from vfl.runtime.session import TrainingSession
from vfl.runtime.trials import disclose_trials
from vfl.statistics.leaks import own_leaks
from vfl.statistics.reference import column_reference

SMALL_OVERLAP = 0.05  # of the smallest table

_TRUST = (
    "Parties are assumed to follow the protocol while studying all that they see. One that cheats, or "
    "reads another's memory on a shared machine, is not guarded against."
)


@dataclass(frozen=True)
class RowSplit(Division, ReleasedRowSplit):
    """The divided rows, with this party's preprocessing. Only the active party has the rest."""

    preprocessor: Preprocessor
    target: Target | None
    y_train: NDArray[Any] | None
    y_validation: NDArray[Any] | None
    weights: Floats | None = None  # of the training rows, as the user gave them
    validation_weights: Floats | None = None

    @property
    def counts(self) -> dict[str, int]:
        if isinstance(self.common, hidden_rows.HiddenRows):
            return self.common.counts
        counts = {"aligned": len(self.common), "train": len(self.train)}
        return counts | {"validation": len(self.validation), "unlabelled": len(self.unlabelled)}

    @property
    def task(self) -> dict[str, str]:
        """For the report: the task, and the rule that chose it."""
        return {"task": self.target.task, "task_reason": self.target.reason} if self.target else {}


@runtime_checkable
class SelectsColumns(Protocol):
    """A method that any vertical model can take, since all that it does is to leave columns out."""

    def select(self, session: TrainingSession, rows: RowSplit) -> RowSplit: ...

    def disclose(self, terms: Any, roster: Roster) -> list[Fact]: ...


def check_roles(terms: Terms, roster: Roster, party: Holder) -> None:
    """What any vertical model asks of a party."""
    if party.name == roster.active and not party.has_labels:
        raise InputError(f'The active party "{party.name}" holds the labels. Set its label_column.')
    if party.name != roster.active and party.has_labels:
        raise InputError(
            f'Only the active party, "{roster.active}", holds labels. Remove the label_column of '
            f'"{party.name}", and list that column under drop.'
        )
    check_row_keys(roster, party)
    check_loss(terms, roster, party)
    terms.align.check_run(len(roster.holders))
    partial.check(terms, roster)
    if terms.align.hides_rows:
        hidden_rows.check(terms, roster, party)
    if terms.align.method == "fuzzy" and not party.match_columns:
        raise InputError(
            f'Fuzzy alignment compares columns. List them in the match_columns of "{party.name}".'
        )
    is_chosen = party.spec.validation_column is not None or party.spec.validation_from is not None
    if party.name == roster.active and not (terms.validation_fraction or is_chosen):
        if terms.early_stopping:
            raise InputError("early_stopping watches the validation rows. Set validation_fraction above 0.")
        if terms.calibration:
            raise InputError("calibration is fitted on the validation rows. Set validation_fraction above 0.")
    if party.defenses and (terms.folds or terms.searched):
        raise InputError(
            f'The defenses of "{party.name}" are counted for one run, and folds or a search take many. '
            "Choose the settings first, on data that needs no defence."
        )


def check_row_keys(roster: Roster, party: Holder) -> None:
    keys = [*party.spec.row_columns, *['duplicates = "keep"'] * (party.spec.duplicates == "keep")]
    if keys and party.name != roster.active:
        raise InputError(
            f'Only the active party, "{roster.active}", may set {keys[0]}. Remove it from "{party.name}".'
        )


def align(net: Network, workers: Workers, party: Holder, table: Table, terms: psi.Terms) -> RevealedRows:
    """The rows that all parties hold."""
    return with_repeats(net, table, _alignment(net, workers, party, table, terms))


def align_for(
    net: Network, workers: Workers, party: Holder, table: Table, terms: Terms, *, to_train: bool
) -> RevealedRows:
    """The rows that a model of these terms trains on, or scores."""
    asked = terms.align if to_train else dataclasses.replace(terms.align, min_overlap=0)
    if not terms.is_partial(net.roster):
        return align(net, workers, party, table, asked)

    def align_pair(pair: Network) -> psi.Alignment:
        both = names(pair.roster.holders)
        try:
            return _alignment(pair, workers, party, table, asked, both)
        except psi.OverlapError as error:
            raise psi.OverlapError(f"Between {both}: {error}") from None

    return partial.align_each(net, table, align_pair, to_train)


def _alignment(
    net: Network, workers: Workers, party: Holder, table: Table, terms: psi.Terms, whom: str = "all"
) -> psi.Alignment:
    """Aligns, and adds a hint on the look of this party's own IDs where few or none match."""
    net.notify(Progress("Aligning"))
    fuzzy = terms.method == "fuzzy"
    fields = table.text(list(party.match_columns)) if fuzzy else None
    try:
        alignment = psi.align(net, table.ids, terms, workers, fields=fields)
    except psi.OverlapError as error:
        raise error if fuzzy else psi.OverlapError(f"{error} {table.id_hint()}") from None
    for note in [*alignment.notes, *(table.spelling_notes() if alignment.is_partial else ())]:
        net.notify(Notice(note))
    common = len(alignment.positions)
    if common <= SMALL_OVERLAP * min([len(table), *alignment.sizes.values()]):
        hint = "Check that both parties list the same kinds of match_columns." if fuzzy else table.id_hint()
        net.notify(Notice(f"Only {common:,} of {len(table):,} rows are common to {whom}. {hint}"))
    return alignment


def divided_rows(session: TrainingSession) -> Division:
    """Aligns and divides, once for all the runs of a session."""
    if session.division is None and session.spec.terms.align.hides_rows:
        session.division = hidden_rows.divide_own(session)
    if session.division is None:
        net, table, terms = session.net, session.table, session.spec.terms
        with session.stage("align"):
            common = align_for(net, session.workers, session.spec.party, table, terms, to_train=True)
        if common.alignment.strengths is not None:
            columns = [table.origin.header.names[position] for position in table.origin.id_positions]
            ids = [column.take(to_arrow(common.places())) for column in table.id_text]
            session.links = links_table(columns, ids, common.alignment.strengths)
        holders, rows = common.holders(np.arange(len(common))), np.arange(len(common))
        session.kept["aligned_with"] = {
            name: common.held_places(rows[holders.get(name, slice(None))]) for name in net.roster.holders
        }
        net.notify(Progress("Preparing"))
        with net.phase("prepare"):
            session.division = divide(net, table, common, terms, session.spec.split)
        session.facts += disclose_division(net.roster, session.division.told, common.has_repeats)
        is_redrawn = terms.is_partial(net.roster) and not session.division.told.is_chosen
        session.warn([partial.REDRAWN] * bool(net.is_active and session.spec.init and is_redrawn))
    return session.division


def common_rows(
    session: TrainingSession,
    rarity: Rarity | None = None,
    refine: Callable[[RowSplit], RowSplit] | None = None,
) -> RowSplit:
    """Aligns, holds out validation rows, and fits this party's preprocessing on the training rows.

    Args:
        refine: changes a fresh preprocessing with the partners' help. A settled one is left as it is.
    """
    net, table, settled = session.net, session.table, session.settled
    division = divided_rows(session)
    train, validation = (division.common.places(rows) for rows in (division.train, division.validation))
    if len(train) < 2 or (session.spec.terms.early_stopping and not len(validation)):
        raise InputError(
            f"{len(division.labelled)} of the {len(division.common)} common rows have a label, which leaves "
            f"{len(train)} to train on and {len(validation)} to validate on. Bring more, or change "
            "validation_fraction."
        )
    target = y_train = y_validation = None
    if net.is_active:
        target = _target(session, division)
        y_train, y_validation = (target.encode(table, rows) for rows in (train, validation))
        if np.all(y_train == y_train[0]):
            raise InputError(
                f"{table.source}: the training rows all have one label, a single class. Bring rows of "
                "other classes, or lower validation_fraction."
            )
    for name, held in division.common.holders(division.train).items():
        if held.sum() < 2:
            raise InputError(f'"{name}" holds {held.sum()} of the training rows. Leave that party out.')
    preprocessor = _preprocessor(session, division, rarity)
    rows = RowSplit(
        **vars(division),
        preprocessor=preprocessor,
        target=target,
        y_train=y_train,
        y_validation=y_validation,
        weights=row_weights(table, train),
        validation_weights=row_weights(table, validation),
    )
    if target and y_train is not None:
        if rows.weights is not None and not np.ptp(y_train[rows.weights > 0], axis=0).any():
            raise InputError(
                f"{table.source}: the training rows that weigh more than 0 all have one label. "
                "Check weight_column."
            )
        session.warn(own_leaks(preprocessor, table, train, target, y_train))
    if refine and settled.preprocessor is None:
        with net.phase("prepare"):
            rows = refine(rows)
    settled.preprocessor = rows.preprocessor.to_json()
    session.warn(rows.preprocessor.notes)
    if not net.is_active and 0 in rows.preprocessor.shape:
        problem = f'{table.source} has no usable column beside its IDs. Give "{net.name}" features.'
        raise InputError(" ".join([problem, *rows.preprocessor.notes]))
    session.reference = column_reference(
        rows.preprocessor, table, division.common.held_places(division.train)
    )
    if session.spec.record:
        session.kept["training_rows"] = train
    return rows


def _preprocessor(session: TrainingSession, division: Division, rarity: Rarity | None) -> Preprocessor:
    if session.settled.preprocessor is None:
        rows = division.common.held_places(division.basis)
        return Preprocessor.fit(session.table, rows, Rarity() if session.resumes_format_1 else rarity)
    settled = Preprocessor.from_json(session.settled.preprocessor)
    return settled if session.spec.init else dataclasses.replace(settled, unused=())


def _target(session: TrainingSession, division: Division) -> Target:
    table, terms, rows = session.table, session.spec.terms, division.common.places(division.labelled)
    earlier = Target.from_json(session.spec.init.target) if session.spec.init else None
    target = target_of(terms, table, rows, earlier)
    session.warn([] if earlier else target.doubts(table, rows, terms.task))
    if (
        terms.calibration
        and len(np.unique(target.encode(table, division.common.places(division.validation)))) < 2
    ):
        raise InputError("calibration needs validation rows of two classes. Raise validation_fraction.")
    return target


def disclose_alignment(terms: Terms, roster: Roster, method: str | None) -> list[Fact]:
    if terms.is_partial(roster):
        return partial.disclose(terms, roster)
    facts = [Fact(EVERYONE, text) for text in psi.disclosure(terms.align, len(roster.holders), method)]
    return [*facts, Fact(Topic.CUSTOMERS, _customers(terms, roster))]


def disclose_rows(terms: Terms, roster: Roster, method: str | None = None) -> list[Fact]:
    """What every vertical model shows. `method` is the alignment that ran, once one has."""
    usual = [Fact(EVERYONE, BREAKS), *limits(_TRUST)]
    if terms.align.hides_rows:
        return hidden_disclosure.disclose(terms, roster) + usual
    facts = disclose_alignment(terms, roster, method)
    facts += passives_learn(
        roster,
        "Which common rows have a label, and which are held out for validation. Later, which rows are "
        "scored, when and how often.",
    )
    facts += limits(
        "Prediction and serving align again, and show the same of the files that they are given"
        + (", with no minimum overlap." if terms.align.min_overlap > 1 else ".")
    )
    if terms.early_stopping:
        facts += passives_learn(
            roster, "After each epoch, whether the validation loss was the best so far (for early stopping)."
        )
    facts += active_learns(
        roster,
        "From a service, beyond what alignment shows: whether each partner holds any ID that it asks about, "
        "then or later; how many IDs each gains or loses, and when; and when each changes its file or "
        "model, cannot read a row, or reaches max_scores. By holding its own values fixed, it sees how the "
        "partners' columns move each score.",
        "If it asks for explanations where no row is common, those of one row of zeros.",
        'Of a partner that lists "drift" under share, the largest stability index of its columns, in steps '
        "of 0.1. If it picks rows whose index lies at a step, adding a person tells a bit about them.",
    )
    facts += passives_learn(
        roster,
        "From a service: which of its rows are scored or explained, and when, and which of those another "
        "partner could not score; when the parties align again; and how many other IDs are asked about, and "
        "often whether one was missed, but never which.",
    )
    facts += disclose_trials(terms, roster) + disclose_loss(terms, roster)
    return facts + usual


def _customers(terms: Terms, roster: Roster) -> str:
    others = "all the others" if roster.passives[1:] else "the other"
    if terms.align.method == "fuzzy":
        return (
            "Each party learns how many people the other has, which of its own are linked, and which of "
            "those are scored later. The active party also learns parts of the match_columns of people who "
            "resemble its own, linked or not; exact IDs close that."
        )
    remedy = 'At P3 and P4, reveal = "count" in [align] closes that.'
    if roster.passives[1:]:
        remedy = "With three parties or more, no setting closes that."
    return (
        f"Each party learns which of its own people are known to {others} too, which of those are scored "
        f"later, and how many people each party has. {remedy}"
    )
