"""One party's side of an evaluation: it scores the rows, and compares them with its training rows.

Assumes:  parties follow the protocol.
Reveals:  what prediction does; and to the active party, the stability of each column of a party that shares
          "drift". No label is sent, nor which rows have one.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data import Preprocessor, Table, Target
from parties.data.names import quoted
from parties.data.parse.columns import category_key
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Json, Message, Network
from parties.net.view import View
from vfl.objectives.losses import Floats, Labels, Scores
from vfl.plan.events import Progress
from vfl.runtime.dealer import record_view
from vfl.runtime.division import row_weights
from vfl.runtime.prediction import PredictSpec, open_scoring, read_rows
from vfl.runtime.rowset import Indices
from vfl.runtime.sharing import shared_drift, shared_name
from vfl.statistics.reference import column_stability
from vfl.store.folders import PartyModel

DRIFT = Message("shared_drift", PASSIVE, ACTIVE, Json(dict[str, float]))

MAX_SEGMENTS = 100


@dataclass(frozen=True)
class LabelledScores:
    """At the active party: the rows that have both a score and a label."""

    y: Labels
    scores: Scores
    weights: Floats | None
    segments: NDArray[np.object_] | None
    alone: Scores | None = None  # from this party's own columns
    has_repeats: bool = False

    def __getitem__(self, chosen: NDArray[np.bool_]) -> "LabelledScores":
        arrays: dict[str, Any] = {
            name: value[chosen] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)


@dataclass(frozen=True)
class Observed:
    """What one party takes from an evaluation."""

    rows: LabelledScores | None
    stability: dict[str, dict[str, float]]  # by party and column
    read: int  # rows of its table
    matched: int
    source: str
    view: View | None = None


def observe_party(segment: str | None, spec: PredictSpec, net: Network) -> Observed:
    view = record_view(net) if spec.record else None
    net.notify(Progress("Reading"))
    own = None if spec.others else read_rows(spec, net)
    if own is not None and net.is_active:
        _check_labels(own, segment)
    with open_scoring(spec, own, net, "evaluate") as scoring:
        net.notify(Progress("Scoring"))
        part, table, scores = scoring.spec.part, scoring.table, scoring.score(slice(None))
        places, share = scoring.rows.held_places(), scoring.spec.party.spec.share
        found = column_stability(part.model.get("column_reference", []), table, places) if len(places) else {}
        stability = {net.name: found}
        if net.is_active:
            stability |= {peer.peer: peer.recv(DRIFT) for peer in net.passives}
        else:
            order = [step.name for step in Preprocessor.from_json(part.preprocessor).needed]
            people = scoring.rows.people
            told = {name: shared_drift(index, people, share) for name, index in found.items()}
            named = {
                shared_name(name, order.index(name), share): v for name, v in told.items() if v is not None
            }
            net.active.send(DRIFT, named)
    if not net.is_active:
        return Observed(None, stability, len(table), len(places), table.source, view)
    if scores is None or not len(places):
        raise InputError(
            f"No ID of {table.source} is common to all parties, so no row can be scored. {table.id_hint()}"
        )
    rows = labelled_rows(part, table, places, scores, segment)
    assert table.labelled is not None
    try:
        alone = replace(spec, fallback=True).local_model()
    except InputError:  # the evaluation says that there is none
        alone = None
    rows = replace(
        rows,
        has_repeats=scoring.rows.has_repeats,
        alone=alone(table, places[table.labelled[places]]) if alone else None,
    )
    return Observed(rows, stability, len(table), len(places), table.source, view)


def labelled_rows(
    part: PartyModel, table: Table, places: Indices, scores: Scores, segment: str | None
) -> LabelledScores:
    """`scores` are those of the table's rows at `places`."""
    _check_labels(table, None)
    assert table.labelled is not None
    if not (known := table.labelled[places]).any():
        raise InputError(f"{table.source}: no row that was scored has a label. Fill the label's column.")
    rows = places[known]
    segments = None if segment is None else _segments(table, segment)[rows]
    return LabelledScores(
        Target.from_json(part.target).encode(table, rows), scores[known], row_weights(table, rows), segments
    )


def _check_labels(table: Table, segment: str | None) -> None:
    """Before any message."""
    if table.labels is None:
        label = ", ".join(map(quoted, table.spec.label_columns))
        raise InputError(
            f"{table.source} has no labels to evaluate on. "
            + (f"Add the column {label}." if label else "Pass an ActiveParty with labels.")
        )
    if isinstance(segment, list | tuple):
        raise InputError("segment names one column. Add a column that combines them, or evaluate by each.")
    if segment is not None:
        _segments(table, segment)


def _segments(table: Table, column: str) -> NDArray[np.object_]:
    cells = (
        table.text([column], "segment").column(0).combine_chunks().fill_null("(missing)").dictionary_encode()
    )
    spellings: dict[str, str] = {}
    if len(cells.dictionary) <= 10 * MAX_SEGMENTS:
        spellings = {category_key(text): text for text in sorted(cells.dictionary.to_pylist(), reverse=True)}
    if not 0 < len(spellings) <= MAX_SEGMENTS:
        raise InputError(
            f"The segment {quoted(column)} has {len(cells.dictionary):,} values, "
            f"and the limit is {MAX_SEGMENTS}. "
            "Add a column that groups them."
        )
    names = np.array([spellings[category_key(text)] for text in cells.dictionary.to_pylist()], object)
    return np.asarray(names[cells.indices.to_numpy()])
