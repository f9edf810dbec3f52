"""From a party's table to its common rows: aligned, split, and prepared.

Assumes:  parties follow the protocol.
Reveals:  what alignment does, and to the passive parties which common rows have a label.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import psi
from parties.data import Preprocessor, Rarity, Table, Target
from parties.data.links import links_table
from parties.data.vectors import to_arrow
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Message, Network, Roster
from parties.party import Holder
from parties.workers import Workers
from vfl.compat.members import ReleasedRowSplit
from vfl.plan.disclosure import BREAKS, EVERYONE, Fact, Topic, limits, passives_learn
from vfl.plan.events import Notice, Progress
from vfl.plan.terms import Terms
from vfl.runtime.rowset import Indices, RevealedRows, RowSet, row_set
from vfl.runtime.session import TrainingSession

LABELLED = Message("labelled", ACTIVE, PASSIVE, Array(np.uint8))

SMALL_OVERLAP = 0.05  # of the smallest table


@dataclass(frozen=True)
class RowSplit(ReleasedRowSplit):
    """The common rows, which a hash of the ID orders, split into `train`, `validation` and `unlabelled`."""

    common: RowSet
    train: Indices
    validation: Indices
    unlabelled: Indices
    preprocessor: Preprocessor
    target: Target | None  # this and the encoded labels are the active party's
    y_train: NDArray[Any] | None
    y_validation: NDArray[Any] | None

    @property
    def counts(self) -> dict[str, int]:
        counts = {"aligned": len(self.common), "train": len(self.train)}
        return counts | {"validation": len(self.validation), "unlabelled": len(self.unlabelled)}

    @property
    def task(self) -> dict[str, str]:
        """For the report: the task, and the rule that chose it."""
        return {"task": self.target.task, "task_reason": self.target.reason} if self.target else {}


def check_roles(terms: Terms, roster: Roster, party: Holder) -> None:
    """What any vertical model asks of a party."""
    if party.name == roster.active and not party.has_labels:
        raise InputError(f'The active party "{party.name}" holds the labels. Set its label_column.')
    if party.name != roster.active and party.has_labels:
        raise InputError(
            f'Only the active party, "{roster.active}", holds labels. Remove the label_column of '
            f'"{party.name}", and list that column under drop.'
        )
    terms.align.check_run(len(roster.holders))
    if terms.align.method == "fuzzy" and not party.match_columns:
        raise InputError(
            f'Fuzzy alignment compares columns. List them in the match_columns of "{party.name}".'
        )
    if terms.early_stopping and not terms.validation_fraction:
        raise InputError("early_stopping watches the validation rows. Set validation_fraction above 0.")


def align(net: Network, workers: Workers, party: Holder, table: Table, terms: psi.Terms) -> RevealedRows:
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
        net.notify(Notice(f"Only {common:,} of {len(table):,} rows are common to all. {hint}"))
    return row_set(alignment)


def common_rows(session: TrainingSession, rarity: Rarity | None = None) -> RowSplit:
    """Aligns, holds out validation rows, and fits this party's preprocessing on the training rows."""
    net, table, terms = session.net, session.table, session.spec.terms
    with session.stage("align"):
        common = align(net, session.workers, session.spec.party, table, terms.align)
    positions = common.places()
    if common.alignment.strengths is not None:
        names = [table.origin.header.names[position] for position in table.origin.id_positions]
        ids = [column.take(to_arrow(positions)) for column in table.id_text]
        session.links = links_table(names, ids, common.alignment.strengths)
    net.notify(Progress("Preparing"))
    with net.phase("prepare"):
        labelled = _share_labelled(net, table, positions)
    usable = np.flatnonzero(labelled)
    held_out = round(terms.validation_fraction * len(usable))
    train, validation = np.split(usable, [len(usable) - held_out])
    if len(train) < 2 or (terms.early_stopping and not held_out):
        raise InputError(
            f"{len(usable)} of the {len(positions)} common rows have a label, which leaves {len(train)} to "
            f"train on and {held_out} to validate on. Bring more, or change validation_fraction."
        )
    target = y_train = y_validation = None
    if net.is_active:
        target = Target.fit(table, positions[usable], terms.task)
        session.warn(target.doubts(table, positions[usable], terms.task))
        y_train, y_validation = (target.encode(table, positions[rows]) for rows in (train, validation))
        if np.all(y_train == y_train[0]):
            raise InputError(
                f"{table.source}: the training rows all have one label, a single class. Bring rows of "
                "other classes, or lower validation_fraction."
            )
    preprocessor = _preprocessor(session, positions[train], rarity)
    session.warn(preprocessor.notes)
    if not net.is_active and 0 in preprocessor.shape:
        raise InputError(f'{table.source} has no usable column beside its IDs. Give "{net.name}" features.')
    if session.spec.record:
        session.kept["training_rows"] = positions[train]
    unlabelled = np.flatnonzero(~labelled)
    return RowSplit(common, train, validation, unlabelled, preprocessor, target, y_train, y_validation)


def _preprocessor(session: TrainingSession, rows: Indices, rarity: Rarity | None) -> Preprocessor:
    if session.settled.preprocessor is not None:
        return dataclasses.replace(Preprocessor.from_json(session.settled.preprocessor), unused=())
    preprocessor = Preprocessor.fit(session.table, rows, Rarity() if session.resumes_format_1 else rarity)
    session.settled.preprocessor = preprocessor.to_json()
    return preprocessor


def _share_labelled(net: Network, table: Table, positions: Indices) -> NDArray[np.bool_]:
    if not net.is_active:
        packed = net.active.recv(LABELLED, (len(positions) + 7) // 8)
        return np.unpackbits(packed, count=len(positions)).astype(bool)
    assert table.labelled is not None
    labelled: NDArray[np.bool_] = table.labelled[positions]
    net.broadcast(LABELLED, np.packbits(labelled))
    return labelled


def disclose_rows(terms: Terms, roster: Roster, method: str | None = None) -> list[Fact]:
    """What every vertical model shows. `method` is the alignment that ran, once one has."""
    facts = [Fact(EVERYONE, text) for text in psi.disclosure(terms.align, len(roster.holders), method)]
    facts.append(Fact(Topic.CUSTOMERS, _customers(terms, roster)))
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
    facts.append(Fact(EVERYONE, BREAKS))
    return facts + limits(
        "Parties are assumed to follow the protocol while studying all that they see. One that cheats, or "
        "reads another's memory on a shared machine, is not guarded against."
    )


def _customers(terms: Terms, roster: Roster) -> str:
    others = "all the others" if roster.passives[1:] else "the other"
    if terms.align.method == "fuzzy":
        return (
            "Each party learns how many people the other has, which of its own are linked, and which of "
            "those are scored later. The active party also learns parts of the match_columns of people who "
            "resemble its own, linked or not; exact IDs close that."
        )
    return (
        f"Each party learns which of its own people are known to {others} too, which of those are scored "
        "later, and how many people each party has. No setting closes that in training or scoring"
        + ("." if roster.passives[1:] else "; vfl align --count-only shows only how many IDs are common.")
    )
