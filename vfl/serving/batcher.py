"""The queue in which the HTTP server submits rows, and from which the active party's program scores them."""

import asyncio
from collections.abc import Callable, Sized
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from vfl.serving.protocol import MAX_PLACES

Q = TypeVar("Q", bound=Sized)
A = TypeVar("A")

MAX_IDS = MAX_PLACES // 2  # in one request, so that one more always fits an exchange that is under half full


class UnavailableError(Exception):
    """The error for a request that the partners cannot score now. Its text is fit for a client to read."""


class RequestBatcher(Generic[Q, A]):
    """A queue of requests, which hands over those that wait together. It lasts for one connection."""

    def __init__(self) -> None:
        self.is_open = False  # the parties have aligned
        self._queue: SimpleQueue[tuple[Q, asyncio.Future[A]] | None] = SimpleQueue()
        self._unanswered: set[asyncio.Future[A]] = set()
        self._closed: str | None = None

    @property
    def is_closed(self) -> bool:
        return self._closed is not None

    async def submit(self, request: Q, timeout: float) -> A:
        """The request's answer. Raises UnavailableError after `timeout` seconds, or on `close`."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[A] = loop.create_future()
        timer = loop.call_later(timeout, _time_out, future, timeout)
        self._unanswered.add(future)  # before the check, so that `close` cannot miss it
        try:
            if self._closed is not None:
                raise UnavailableError(self._closed)
            self._queue.put((request, future))
            return await future
        finally:
            timer.cancel()
            self._unanswered.discard(future)

    def gather(self, seconds: float) -> list[tuple[Q, Callable[[A | Exception], None]]]:
        """The requests that wait, or come within `seconds`, each with what takes its answer."""
        waiting: list[tuple[Q, Callable[[A | Exception], None]]] = []
        count = 0
        with suppress(Empty):
            while count < MAX_IDS and (pending := self._queue.get(not waiting, seconds)):
                request, future = pending
                if not future.done():  # else its client has been answered without it
                    waiting.append((request, partial(_settle_threadsafe, future)))
                    count += len(request)
        return waiting

    def close(self, reason: str) -> None:
        """Fails the waiting requests, and all later ones, with `reason`."""
        self._closed = reason
        self._queue.put(None)
        for future in self._unanswered.copy():
            _settle_threadsafe(future, UnavailableError(reason))


def _time_out(future: asyncio.Future[Any], seconds: float) -> None:
    _settle(future, UnavailableError(f"The parties did not answer within {seconds:g} s."))


def _settle_threadsafe(future: asyncio.Future[Any], outcome: object) -> None:
    with suppress(RuntimeError):  # the server has stopped
        future.get_loop().call_soon_threadsafe(_settle, future, outcome)


def _settle(future: asyncio.Future[Any], outcome: object) -> None:
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
