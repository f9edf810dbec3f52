"""How far scored rows lie from the training rows, by the population stability index.

Assumes:  parties follow the protocol.
Reveals:  to the active party, one coarse figure of each passive party that shares "drift".
"""

from collections.abc import Mapping, Sequence

import numpy as np

from parties.data import Table
from parties.data.names import quoted
from parties.net import ACTIVE, PASSIVE, Array, AtMost, Message, Network
from vfl.objectives.losses import Scores
from vfl.plan.events import Notice
from vfl.runtime.output import Decisions
from vfl.runtime.rowset import RowSet
from vfl.runtime.sharing import FEWEST_FOR_DRIFT
from vfl.statistics.reference import column_stability, score_stability
from vfl.store.folders import PartyModel

FIGURE = Message("drift_figure", PASSIVE, ACTIVE, Array(np.float64))  # or none

FEWEST = FEWEST_FOR_DRIFT  # people, under whom an index is mostly noise, and would tell too much of each
SHIFTED = 0.25

Drift = dict[tuple[str, str], float]  # by party and column; the scores' has neither


def coarse(indices: Mapping[str, float], share: Sequence[str]) -> float | None:
    """The largest index in steps of 0.1, up to 1."""
    return min(1.0, round(max(indices.values()), 1)) if indices and "drift" in share else None


def of_scores(part: PartyModel, scores: Scores) -> Drift:
    if (stored := part.model.get("score_reference")) is None or len(scores) < FEWEST:
        return {}
    return {("", ""): score_stability(stored, Decisions.of(part).uncalibrated(scores))}


def compare(net: Network, part: PartyModel, table: Table, rows: RowSet, scores: Scores | None) -> Drift:
    """Every holder calls this once the common rows are scored. It warns of what has shifted."""
    reference = part.model.get("column_reference", []) if rows.people >= FEWEST else []
    own = column_stability(reference, table, rows.held_places())
    found = {(net.name, column): index for column, index in own.items()}
    if net.is_active:
        found |= {
            (peer.peer, ""): float(told[0])
            for peer in net.passives
            if len(told := peer.recv(FIGURE, AtMost(1)))
        }
        found |= {} if scores is None else of_scores(part, scores)
    else:
        figure = coarse(own, table.spec.share)
        net.active.send(FIGURE, np.array([] if figure is None else [figure]))
    for text in warnings(found):
        net.notify(Notice(text))
    return found


def warnings(drift: Drift) -> list[str]:
    shifted = [
        f"{quoted(column) if column else f'the columns of {quoted(party)}' if party else 'the scores'} "
        f"({index:.2g})"
        for (party, column), index in drift.items()
        if index > SHIFTED
    ]
    more = f" and {len(shifted) - 8} more" * (len(shifted) > 8)
    text = f"These have drifted from training, by their stability index: {', '.join(shifted[:8])}{more}."
    return [f"{text} Check the data, or train again."] * bool(shifted)


def to_json(drift: Drift) -> dict[str, object]:
    """`scores`, each sharing partner's figure under `partners`, and this party's own `columns`."""
    found: dict[str, object] = {"scores": drift["", ""]} if ("", "") in drift else {}
    partners = {party: index for (party, column), index in drift.items() if party and not column}
    columns = {column: index for (_, column), index in drift.items() if column}
    return found | {key: each for key, each in (("partners", partners), ("columns", columns)) if each}
