"""Bounds on the HTTP server's connections, so that idle, slow and non-reading clients cannot stop it."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from aiohttp.web import RequestHandler

MOST = 4096
HANDSHAKE_SECONDS = 5.0
_SPARE_FILES = 256  # for links, ledgers, and connections that are accepted together


class Clients:
    """A connection is idle whenever no answer is being worked out for it."""

    def __init__(self, make: Callable[[], RequestHandler], idle_seconds: float) -> None:
        self._make, self._idle_seconds, self._most = make, idle_seconds, _room()
        self._idle: OrderedDict[RequestHandler, float] = OrderedDict()  # since when, the oldest first

    def admit(self) -> RequestHandler:
        """A new connection's handler. If there are too many, the longest idle makes way."""
        if len(self._idle) >= self._most:
            _close(self._idle.popitem(last=False)[0])
        self._idle[handler := self._make()] = time.monotonic()
        return handler

    @contextmanager
    def busy(self, handler: RequestHandler) -> Iterator[None]:
        self._idle.pop(handler, None)
        try:
            yield
        finally:
            self._idle[handler] = time.monotonic()

    def sweep(self) -> None:
        """Closes the idle ones, forgets the closed ones, and schedules itself again."""
        now = time.monotonic()
        for handler, since in list(self._idle.items()):
            if now - since > self._idle_seconds or (
                handler.transport is None and now - since > HANDSHAKE_SECONDS
            ):
                del self._idle[handler]
                _close(handler)
        asyncio.get_running_loop().call_later(min(1.0, self._idle_seconds / 4), self.sweep)


def _close(handler: RequestHandler) -> None:
    if handler.transport is not None:
        handler.transport.abort()  # an orderly close would wait for the client to read


def _room() -> int:
    """How many connections the limit on open files allows, once it is raised as far as it may be."""
    try:
        import resource
    except ImportError:  # Windows
        return 400
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = 4 * MOST if hard == resource.RLIM_INFINITY else min(hard, 4 * MOST)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft := max(soft, wanted), hard))
    return max(16, min(MOST, soft // 2 - _SPARE_FILES))
