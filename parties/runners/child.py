"""The inside of a party's process. It ends when its parent does, however that ends."""

import os
import pickle
import socket
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import cloudpickle

from parties.errors import VflError
from parties.net import Network, Roster
from parties.runners.base import Program
from parties.runners.sockets import SocketLink


class Parent:
    """A party's line to whoever supervises the run."""

    def __init__(self, line: Connection) -> None:
        self._line = line
        self._lock = threading.Lock()
        self._answers: SimpleQueue[object] = SimpleQueue()

    def report(self, kind: str, value: object) -> None:
        packed = cloudpickle.dumps((kind, value))
        with self._lock:
            self._line.send_bytes(packed)

    def ask(self, question: object) -> object:
        self.report("question", question)
        return self._answers.get()

    def host(self, name: str, roster: Roster, links: Mapping[str, SocketLink], program: Program[Any]) -> None:
        """Runs a program, and reports how it ended."""
        try:
            result = program(Network(name, roster, links, partial(self.report, "event"), self.ask))
            for link in links.values():
                link.flush()
            sys.stdout.flush()
            self.report("result", result)
        except BaseException as error:
            with suppress(OSError):
                self.report("error", _portable(error, name))

    def watch(self, interval: float) -> None:
        """Sends heartbeats and takes the parent's answers, until it is gone."""
        with suppress(OSError, EOFError):
            while True:
                self.report("beat", None)
                if self._line.poll(interval):
                    self._answers.put(self._line.recv())
        self._answers.put(None)


def main(descriptor: str) -> None:
    line = Connection(int(descriptor))
    try:
        name, roster, descriptors, interval = line.recv()
        packed = [line.recv_bytes()]
    except (EOFError, OSError):
        return
    parent = Parent(line)

    def end_with_parent() -> None:
        parent.watch(interval)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    links = {peer: SocketLink(socket.socket(fileno=number), peer) for peer, number in descriptors.items()}
    # The pickle is our own parent's. Popping it frees what may be a whole table.
    parent.host(name, roster, links, lambda net: pickle.loads(packed.pop())(net))
    os._exit(0)


def _portable(error: BaseException, name: str) -> BaseException:
    """`error` in a form that the parent can raise, with the traceback of anything unforeseen."""
    if isinstance(error, VflError):
        return error
    trace = "".join(traceback.format_exception(error))
    try:
        copy: BaseException = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f'In the process of party "{name}":\n{trace}')
    return copy
