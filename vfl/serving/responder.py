"""The answer to a request: one row for each ID, as in scores.csv.

Most requests hold one ID, for which plain lists are several times quicker than arrays or DataFrames.
"""

import asyncio
from collections.abc import Sequence

import numpy as np

from parties.data import Table
from vfl.objectives.decisions import choose_classes, log_odds
from vfl.objectives.losses import Scores
from vfl.runtime.family import LocalModel
from vfl.runtime.output import Decisions
from vfl.serving.batcher import UnavailableError
from vfl.serving.connection import ConnectionState
from vfl.serving.id_index import IdIndex, Key

_Cell = str | float | None
_Cells = dict[int, list[_Cell]]  # by a row of our own file: its status, prediction and probabilities


class Responder:
    """A builder of answers, from the parties' joint scores or else from the fallback model's."""

    def __init__(
        self, connection: ConnectionState, table: Table, decisions: Decisions, fallback: LocalModel | None
    ) -> None:
        self.connection = connection
        self.fallback = fallback
        self.index = IdIndex(table)
        self._table = table
        self._decisions, target = decisions, decisions.target
        self._columns = [*self.index.columns, "status", "prediction", *(f"p_{c}" for c in target.classes)]
        self._columns += ["points"] * bool(decisions.points)
        self._unmatched: list[_Cell] = [
            "unmatched",
            *(None for _ in self._columns[len(self.index.columns) + 1 :]),
        ]

    async def rows(self, keys: Sequence[Key], timeout: float) -> list[dict[str, _Cell]]:
        """A row for each key. Without a fallback, raises UnavailableError if the partners do not score."""
        rows = self.index.rows(keys)
        known = [row for row in rows if row >= 0]  # other IDs have no columns even to fall back on
        try:
            cells = await self._score_jointly(known, timeout)
        except UnavailableError:
            if self.fallback is None:
                raise
            cells = {}
        if self.fallback and (left := [row for row in known if row not in cells]):
            scores = await asyncio.to_thread(self.fallback, self._table, np.array(left))
            cells |= self._cells(left, "fallback", scores)
        return [
            dict(zip(self._columns, (*key, *cells.get(row, self._unmatched)), strict=True))
            for key, row in zip(keys, rows, strict=True)
        ]

    async def _score_jointly(self, rows: list[int], timeout: float) -> _Cells:
        """The cells for those of `rows` that all parties have."""
        batcher = self.connection.batcher
        if batcher.places is None:
            raise UnavailableError(self.connection.reason)
        places = {row: place for row in rows if (place := batcher.places.item(row)) >= 0}
        if not places:
            return {}
        return self._cells(list(places), "ok", await batcher.submit(list(places.values()), timeout))

    def _cells(self, rows: list[int], status: str, scores: Scores) -> _Cells:
        decisions, target = self._decisions, self._decisions.target
        if target.task == "regression":
            pairs = zip(rows, scores.tolist(), strict=True)
            return {row: [status, value * target.scale + target.mean] for row, (value,) in pairs}
        values = np.column_stack([scores, decisions.points(log_odds(scores))]) if decisions.points else scores
        each = zip(rows, choose_classes(scores, decisions.threshold).tolist(), values.tolist(), strict=True)
        return {row: [status, target.classes[chosen], *numbers] for row, chosen, numbers in each}
