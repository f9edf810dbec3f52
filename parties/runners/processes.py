"""All parties on this machine, a process each: for scripts and the command line."""

import math
import os
import pickle
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar

import cloudpickle

from parties.errors import InputError, PeerError
from parties.net import Roster
from parties.options import check_fields
from parties.runners.base import Observer, Program, Timeout, root_cause
from parties.runners.child import Parent
from parties.runners.local import LocalRunner
from parties.runners.sockets import SocketLink

T = TypeVar("T")

GRACE_SECONDS = 5.0  # for the party that was blamed to say why it stopped
START_SECONDS = 60.0  # for an interpreter to start on a busy machine
_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from parties.runners.child import main; main(sys.argv[1])"


@dataclass(frozen=True)
class Processes(LocalRunner):
    """Runs each party in a fresh interpreter that is handed that party's program and nothing else.

    Scripts need no `if __name__ == "__main__"` guard.

    Args:
        timeout: the seconds, from 1 to 86400, after which a process with no sign of life counts as gone.
        resident: the name of a party that runs in a thread of this process instead, so that it can share
            objects with the caller.
    """

    timeout: Timeout = 60.0
    resident: str | None = None

    def __post_init__(self) -> None:
        check_fields(self, "timeout")

    def run(
        self, roster: Roster, programs: Mapping[str, Program[T]], observe: Observer | None = None
    ) -> dict[str, T]:
        if os.name != "posix":
            raise InputError(
                "A process for each party needs Linux or macOS. On Windows, use runner=vfl.Threads() "
                "in Python, or run the command under WSL."
            )
        with ExitStack() as stack:
            ends: dict[str, dict[str, socket.socket]] = {name: {} for name in roster.names}
            for a, b in roster.pairs():
                ends[a][b], ends[b][a] = map(stack.enter_context, socket.socketpair())
            links = {name: {peer: end.fileno() for peer, end in ends[name].items()} for name in ends}
            away = [name for name in roster.names if name != self.resident]
            lines = {
                name: stack.enter_context(_child([*links[name].values()], self.timeout)) for name in away
            }
            for name, line in lines.items():
                for end in ends[name].values():
                    end.close()  # or its peer would never see this party die
                with suppress(OSError):  # a child that died at once is reported as gone below
                    line.send((name, roster, links[name], self.timeout / 4))
                    line.send_bytes(_pack(name, programs[name]))
            if here := self.resident:
                thread = _resident(here, roster, ends[here], programs[here], self.timeout / 4)
                lines[here] = stack.enter_context(thread)
            results: dict[str, T] = self._supervise(lines, observe)
        return {name: results[name] for name in roster.names}

    def _supervise(self, lines: Mapping[str, Connection], observe: Observer | None) -> dict[str, T]:
        deadlines = dict.fromkeys(lines, time.monotonic() + max(self.timeout, START_SECONDS))
        results: dict[str, T] = {}
        errors: list[BaseException] = []
        while deadlines:
            ready = wait([lines[name] for name in deadlines], min(deadlines.values()) - time.monotonic())
            for name in list(deadlines):
                kind, value = _next_report(name, lines[name], lines[name] in ready, deadlines[name])
                if kind == "result":
                    results[name] = value
                elif kind == "error":
                    errors.append(value)
                elif kind == "event" and observe:
                    observe(name, value)
                elif kind == "question":
                    answer = observe(name, value) if observe else None
                    with suppress(OSError):  # its next report says that it is gone
                        lines[name].send(answer)
                if kind in ("result", "error"):
                    del deadlines[name]
                elif kind and not errors:
                    deadlines[name] = time.monotonic() + self.timeout
            if errors:
                cause = root_cause(errors)
                if not (isinstance(cause, PeerError) and cause.kind == "gone" and cause.party in deadlines):
                    raise cause
                deadlines[cause.party] = min(deadlines[cause.party], time.monotonic() + GRACE_SECONDS)
        return results


def _next_report(name: str, line: Connection, ready: bool, deadline: float) -> tuple[str | None, Any]:
    if not ready:
        overdue = time.monotonic() > deadline and not line.poll()
        return ("error", PeerError(name, "silent")) if overdue else (None, None)
    try:
        report: tuple[str, Any] = pickle.loads(line.recv_bytes())  # from our own child
    except BlockingIOError:
        return "error", PeerError(name, "silent")
    except (EOFError, OSError):
        return "error", PeerError(name, "gone")
    return report


def _pack(name: str, program: Program[Any]) -> bytes:
    try:
        return bytes(cloudpickle.dumps(program))
    except (pickle.PicklingError, RuntimeError, TypeError) as error:
        raise InputError(
            f'Party "{name}" holds something that cannot be handed to its process ({error}). '
            "Use runner=vfl.Threads(), or build that object inside a module or factory."
        ) from error


@contextmanager
def _child(descriptors: list[int], timeout: float) -> Iterator[Connection]:
    """A child in its own process group: Ctrl-C reaches only this process, which then ends the child."""
    near, theirs = socket.socketpair()
    # A child that freezes in the middle of a report must not hold this process for ever.
    for option, seconds in ((socket.SO_RCVTIMEO, timeout), (socket.SO_SNDTIMEO, timeout + START_SECONDS)):
        near.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", math.ceil(seconds), 0))
    near.setblocking(True)
    ours = Connection(near.detach())
    # Idle OpenMP threads spin by default, on the cores that the other parties need.
    environment = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ}
    with ours:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *descriptors],
                process_group=0,
                env=environment,
            )
        try:
            yield ours
        finally:
            process.kill()
            process.wait()


@contextmanager
def _resident(
    name: str, roster: Roster, ends: Mapping[str, socket.socket], program: Program[Any], interval: float
) -> Iterator[Connection]:
    """A thread that reports as a child does. Closing its links ends it, at its next message."""
    ours, theirs = Pipe()
    parent = Parent(theirs)
    links = {peer: SocketLink(end, peer) for peer, end in ends.items()}

    def host() -> None:
        parent.host(name, roster, links, program)
        for link in links.values():
            link.close()

    threading.Thread(target=parent.watch, args=(interval,), daemon=True).start()
    threading.Thread(target=host, name=f"vfl-{name}", daemon=True).start()
    with ours:
        try:
            yield ours
        finally:
            for link in links.values():
                link.close()
