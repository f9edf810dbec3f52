"""From a request's JSON to its answer: the parties' joint scores, or else the fallback model's."""

import asyncio

from parties.data.names import Header
from parties.errors import InputError
from vfl.runtime import drift
from vfl.serving.answers import Answer, OwnRows, Request
from vfl.serving.batcher import UnavailableError
from vfl.serving.connection import ConnectionState
from vfl.serving.shelf import Shelf

FORM = 'Send JSON of the form {"ids": ["C17", "C18"]}, or {"rows": [{"id": "C17", "AGE": 31}]}.'
LONGEST_VALUE = 10_000  # characters

_PROBE_SECONDS = 5.0


class Responder:
    def __init__(self, connection: ConnectionState, shelf: Shelf) -> None:
        self.connection, self.shelf = connection, shelf

    @property
    def falls_back(self) -> bool:
        return self.shelf.current.fallback is not None

    @property
    def warnings(self) -> list[str]:
        """What is amiss although scores succeed."""
        stale = [self.shelf.current.spec.part.name] * self.shelf.is_stale + self.connection.stale
        texts = [f'Party "{name}" cannot read its newest rows or model. See its log.' for name in stale]
        return texts + drift.warnings(self.connection.drift)

    def parse(self, listed: list[object], has_values: bool, explain: bool) -> Request:
        index = self.shelf.current.index
        if not has_values or not listed:
            return Request(index.keys(listed), None, explain)
        rows = [row for row in listed if isinstance(row, dict)]
        if len(rows) < len(listed):
            raise InputError(f"Each of the rows must be an object. {FORM}")
        for number, row in enumerate(rows):
            if row.keys() != rows[0].keys():  # or a misspelt name would count as a missing value
                raise InputError(
                    f"rows[{number}] has other keys than rows[0]. Give null for a missing value."
                )
            if any(
                isinstance(v, list | dict) or len(str(v)) + len(k) > LONGEST_VALUE for k, v in row.items()
            ):
                raise InputError(
                    f"rows[{number}] holds a list, an object or over {LONGEST_VALUE:,} characters."
                )
        header = Header("rows[0]", list(rows[0]))
        names = [header.names[header.find(column, "holds the ID")] for column in index.columns]
        values = {name: [row[name] for row in rows] for name in header.names if name not in names}
        return Request(index.keys([[row[name] for name in names] for row in rows]), values, explain)

    async def answer(self, request: Request, timeout: float) -> Answer:
        """Without a fallback, raises UnavailableError if the partners do not score."""
        if not request.keys:
            return Answer([], self.shelf.current.run_id)
        try:
            return await self._submit(request, timeout)
        except UnavailableError:
            if not self.falls_back:
                raise
        return await asyncio.to_thread(lambda: OwnRows(self.shelf.current, request).answer())

    async def health(self, timeout: float) -> tuple[str, str | None]:
        """How a score would go now, as the parties themselves say, and the reason unless it is "ok"."""
        timeout = min(timeout, _PROBE_SECONDS)
        try:
            if live := self.shelf.current.live:
                await asyncio.wait_for(asyncio.to_thread(live.check), timeout)
        except (InputError, TimeoutError) as error:
            return "down", str(error) or "This party's database does not answer."
        try:
            await self._submit(Request([]), timeout)
        except UnavailableError as error:
            return "fallback" if self.falls_back else "down", str(error)
        return "ok", None

    async def _submit(self, request: Request, timeout: float) -> Answer:
        if not self.connection.ready:
            raise UnavailableError(self.connection.reason)
        answer: Answer = await self.connection.batcher.submit(request, timeout)
        return answer
