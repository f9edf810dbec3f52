"""All parties in this process, a thread each: for notebooks."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from parties.errors import PeerError, blame
from parties.net import Network, Roster
from parties.runners.base import Observer, Program, root_cause
from parties.runners.local import LocalRunner

T = TypeVar("T")

GRACE_SECONDS = 5.0  # a thread cannot be killed; it ends at its next message


@dataclass(frozen=True)
class Threads(LocalRunner):
    """Runs each party in a thread of this process. Parties still exchange only bytes.

    It takes no parameters.
    """

    def run(
        self, roster: Roster, programs: Mapping[str, Program[T]], observe: Observer | None = None
    ) -> dict[str, T]:
        board = _Switchboard(roster)
        threads = [
            threading.Thread(target=board.host, args=(name, programs[name]), name=f"vfl-{name}", daemon=True)
            for name in roster.names
        ]
        results: dict[str, T] = {}
        try:
            for thread in threads:
                thread.start()
            while len(results) < len(threads):
                name, kind, value = board.reports.get()
                if kind == "error":
                    raise root_cause(board.errors)
                if kind == "result":
                    results[name] = value
                elif kind == "question":
                    board.answers[name].put(observe(name, value) if observe else None)
                elif observe:
                    observe(name, value)
        except BaseException as error:
            board.stop(*blame(error, roster.active))
            deadline = time.monotonic() + GRACE_SECONDS
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0, deadline - time.monotonic()))
            raise
        return {name: results[name] for name in roster.names}


class _Switchboard:
    """The queues of one run. `None` in a queue says that nothing more will come."""

    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self.queues: dict[tuple[str, str], SimpleQueue[bytes | None]] = {
            (name, peer): SimpleQueue() for name in roster.names for peer in roster.neighbours(name)
        }
        self.reports: SimpleQueue[tuple[str, str, Any]] = SimpleQueue()
        self.answers: dict[str, SimpleQueue[object]] = {name: SimpleQueue() for name in roster.names}
        self.errors: list[BaseException] = []
        self.failure: tuple[str, str] | None = None

    def host(self, name: str, program: Program[Any]) -> None:
        links = {peer: _QueueLink(self, name, peer) for peer in self.roster.neighbours(name)}
        try:
            notify, ask = partial(self._report, name, "event"), partial(self._ask, name)
            result = program(Network(name, self.roster, links, notify, ask))
        except BaseException as error:
            self.errors.append(error)
            self.stop(*blame(error, name))
            self._report(name, "error", None)
        else:
            for peer in links:
                self.queues[name, peer].put(None)
            self._report(name, "result", result)

    def stop(self, party: str, kind: str) -> None:
        self.failure = self.failure or (party, kind)
        for queue in self.queues.values():
            queue.put(None)
        for answers in self.answers.values():
            answers.put(None)

    def _ask(self, name: str, question: object) -> object:
        self._report(name, "question", question)
        return self.answers[name].get()

    def _report(self, name: str, kind: str, value: object) -> None:
        self.reports.put((name, kind, value))


class _QueueLink:
    def __init__(self, board: _Switchboard, name: str, peer: str) -> None:
        self._board = board
        self._peer = peer
        self._outgoing = board.queues[name, peer]
        self._incoming = board.queues[peer, name]

    def put(self, frame: bytes) -> None:
        if self._board.failure:
            raise PeerError(*self._board.failure)
        self._outgoing.put(frame)

    def get(self) -> bytes:
        frame = self._incoming.get()
        if frame is None:
            self._incoming.put(None)  # later waits must end too
            raise PeerError(*(self._board.failure or (self._peer, "gone")))
        return frame
