"""A request, the active party's own rows for it, and its answer: one row for each ID, as in scores.csv.

Most requests hold one ID, for which plain lists are several times quicker than arrays or DataFrames.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from parties.data import IdRules, Table, load
from parties.data.names import quoted
from parties.errors import InputError
from vfl.objectives.decisions import choose_classes, log_odds
from vfl.objectives.losses import Floats, Scores
from vfl.runtime.output import Decisions
from vfl.serving.batcher import UnavailableError
from vfl.serving.id_index import Key
from vfl.serving.shelf import Loaded

Row = dict[str, object]


@dataclass(frozen=True)
class Request:
    """With no keys, it only asks whether a score would succeed."""

    keys: list[Key]
    values: dict[str, list[object]] | None = None  # the active party's own columns, if they came with it
    explain: bool = False

    def __len__(self) -> int:
        return len(self.keys)


@dataclass(frozen=True)
class Answer:
    scores: list[Row]
    run_id: str
    warnings: list[str] = field(default_factory=list)


class OwnRows:
    """A request's rows at the active party. `rows` has each key's place in `table`, or -1."""

    def __init__(self, loaded: Loaded, request: Request) -> None:
        self.loaded, self.request, self.ids = loaded, request, loaded.index.canonical(request.keys)
        self.stored = self.rows = loaded.index.rows_of(self.ids)  # in the table that was aligned
        self.table: Table | None = loaded.table
        self.cells: dict[int, Row] = {}  # by a key's place, once it is scored
        if request.values is not None:
            self.table, self.rows = (
                _read_values(loaded, request.values, len(request)),
                list(range(len(request))),
            )
        elif loaded.live:
            try:
                self.table, self.rows = loaded.live.read(self.ids, request.keys)
            except InputError as error:
                raise UnavailableError(str(error)) from None

    def fill(self, places: list[int], status: str, scores: Scores, more: list[Row] | None = None) -> None:
        assert self.loaded.decisions is not None and self.table is not None
        exposures = None
        if self.loaded.decisions.target.exposure is not None:
            exposures = self.table.row_columns.exposures(np.array([self.rows[k] for k in places]))
        found = _cells(self.loaded.decisions, scores, exposures)
        for k, (place, cells) in enumerate(zip(places, found, strict=True)):
            self.cells[place] = {"status": status, **cells, **(more[k] if more else {})}

    def answer(self) -> Answer:
        """Rows that the partners have not scored get the fallback's scores, if there is one."""
        loaded, decisions = self.loaded, self.loaded.decisions
        left = [place for place, row in enumerate(self.rows) if row >= 0 and place not in self.cells]
        if loaded.fallback and left and self.table is not None:
            self.fill(left, "fallback", loaded.fallback(self.table, np.array([self.rows[k] for k in left])))
        assert decisions is not None
        empty: Row = dict.fromkeys(
            max(self.cells.values(), key=len, default=None) or ["status", *_names(decisions)]
        )
        rows = [
            dict(zip(loaded.index.columns, key, strict=True))
            | empty
            | self.cells.get(place, {"status": "unmatched"})
            for place, key in enumerate(self.request.keys)
        ]
        notes = self.table.notes if self.table is not None and self.request.values is not None else []
        return Answer(rows, loaded.run_id, notes)


def _read_values(loaded: Loaded, values: dict[str, list[object]], rows: int) -> Table:
    """As a file of these rows would be read. They are numbered, since an ID may be blank or come twice."""
    spec, preprocessor = loaded.table.spec, loaded.preprocessor
    numbers = {name: list(range(rows)) for name in loaded.index.columns}
    spec = replace(spec, label_column=None)
    typed = {name: _typed(name, cells) for name, cells in values.items()}
    return load(
        typed | numbers, spec, IdRules(), name="The request", preprocessor=preprocessor, among=loaded.table
    )


def _typed(name: str, cells: list[object]) -> object:
    """JSON's fractions stay numbers, whatever decimal mark the party's file has."""
    if float not in (kinds := {type(cell) for cell in cells if cell is not None}):
        return cells
    if kinds - {float, int}:
        raise InputError(f"{quoted(name)} has both numbers and other values. Give null for a missing one.")
    return pa.array([None if cell is None else float(str(cell)) for cell in cells], pa.float64())


def _names(decisions: Decisions) -> list[str]:
    return [
        "prediction",
        *["rate"] * (decisions.target.exposure is not None),
        *decisions.target.probabilities,
        *["points"] * bool(decisions.points),
    ]


def _cells(decisions: Decisions, scores: Scores, exposures: Floats | None) -> list[Row]:
    target, names = decisions.target, _names(decisions)
    if target.names or exposures is not None:
        return list(decisions.frame(scores, exposures).to_dict("records"))
    if not target.classes:
        return [{"prediction": value * target.scale + target.mean} for (value,) in scores.tolist()]
    values = np.column_stack([scores, decisions.points(log_odds(scores))]) if decisions.points else scores
    each = zip(choose_classes(scores, decisions.threshold).tolist(), values.tolist(), strict=True)
    return [dict(zip(names, (target.classes[chosen], *numbers), strict=True)) for chosen, numbers in each]
