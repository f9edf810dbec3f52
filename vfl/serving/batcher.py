"""The queue in which the HTTP server submits rows, and from which the active party's program scores them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

import numpy as np

from vfl.objectives.losses import Scores
from vfl.runtime.rowset import Indices
from vfl.serving.protocol import MAX_PLACES

MAX_IDS = MAX_PLACES // 2  # in one request, so that one more always fits an exchange that is under half full


class UnavailableError(Exception):
    """The error for a request that the partners cannot score now. Its text is fit for a client to read."""


_Pending = tuple[list[int], asyncio.Future[Scores]]  # a request's places, and where its scores go


class RequestBatcher:
    """A queue of requests, which scores those that wait together in one exchange.

    It lasts for one connection between the parties, since the next may align rows in another order.
    """

    def __init__(self) -> None:
        self.places: Indices | None = None  # of each own row in the common order, or -1; None until aligned
        self._queue: SimpleQueue[_Pending | None] = SimpleQueue()
        self._unanswered: set[asyncio.Future[Scores]] = set()
        self._closed: str | None = None

    async def submit(self, places: list[int], timeout: float) -> Scores:
        """The scores of these common rows. Raises UnavailableError after `timeout` seconds, or on `close`."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Scores] = loop.create_future()
        timer = loop.call_later(timeout, _settle, future, f"The parties did not answer within {timeout:g} s.")
        self._unanswered.add(future)  # before the check, so that `close` cannot miss it
        try:
            if self._closed is not None:
                raise UnavailableError(self._closed)
            self._queue.put((places, future))
            return await future
        finally:
            timer.cancel()
            self._unanswered.discard(future)

    def run(self, score: Callable[[Indices], Scores]) -> None:
        """Scores the waiting requests, batch after batch, until `close` is called."""
        while self._closed is None:
            if waiting := self._gather():
                # Sorted and without repeats, so partners learn which rows are scored and no more.
                places = np.array(sorted({place for own, _ in waiting for place in own}))
                scores = score(places)
                for own, future in waiting:
                    _settle_threadsafe(future, scores[places.searchsorted(own)])

    def close(self, reason: str) -> None:
        """Fails the waiting requests, and all later ones, with `reason`."""
        self._closed = reason
        self._queue.put(None)
        for future in self._unanswered.copy():
            _settle_threadsafe(future, reason)

    def _gather(self) -> list[_Pending]:
        waiting: list[_Pending] = []
        count = 0
        while count < MAX_IDS and not (waiting and self._queue.empty()) and (pending := self._queue.get()):
            if not pending[1].done():  # else its client has been answered without it
                waiting.append(pending)
                count += len(pending[0])
        return waiting


def _settle_threadsafe(future: asyncio.Future[Scores], outcome: Scores | str) -> None:
    with suppress(RuntimeError):  # the server has stopped
        future.get_loop().call_soon_threadsafe(_settle, future, outcome)


def _settle(future: asyncio.Future[Scores], outcome: Scores | str) -> None:
    if future.done():
        return
    if isinstance(outcome, str):
        future.set_exception(UnavailableError(outcome))
    else:
        future.set_result(outcome)
