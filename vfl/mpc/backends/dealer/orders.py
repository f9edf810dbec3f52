"""A computing party's dealings with the dealer: one order a task, placed one task ahead where it can be.

The active party learns what a kind of task needs by rehearsing it once on zeros, with no messages. The
passive parties keep the same count of orders, which tells them the stream to draw their shares from.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import Stream
from parties.net import Channel
from vfl.mpc.arithmetic import Computation
from vfl.mpc.backends.dealer import service
from vfl.mpc.backends.dealer.service import Op, Request

T = TypeVar("T")


class _Script(NamedTuple):
    """The requests of one kind of task. A passive party needs none, and keeps it empty."""

    order: NDArray[np.int64]
    correction_bytes: int


class _Placed(NamedTuple):
    task: Computation
    number: int
    script: _Script


class Orders:
    def __init__(self, link: Channel, seed: bytes, leads: bool) -> None:
        self.rehearsing = False
        self._link, self._seed, self._leads = link, seed, leads
        self._scripts: dict[Hashable, _Script] = {}
        self._placed = 0
        self._ahead: _Placed | None = None
        self._requests: list[Request] = []  # of the running task, so far
        self._stream: Stream | None = None
        self._corrections: NDArray[np.uint8] = np.empty(0, np.uint8)

    def run(self, task: Computation, compute: Callable[[], T], then: Computation | None) -> T:
        if _key(task) not in self._scripts or task.kind is None:
            self._scripts[_key(task)] = self._rehearse(compute)
        if self._ahead and (self._ahead.task != task or task.kind is None):
            self._collect(self._ahead)  # its masks hide nothing, and never will
            self._ahead = None
        placed = self._ahead or self._place(task)
        self._ahead = self._place(then) if then and _key(then) in self._scripts else None
        self._corrections = self._collect(placed)
        self._stream, self._requests = service.order_stream(self._seed, placed.number), []
        try:
            result = compute()
        finally:
            self._stream = None
        if len(self._corrections):
            raise RuntimeError("A task did less than the first of its kind.")
        return result

    def take(
        self, op: Op, shape: tuple[int, ...], a: int = 0, b: int = 0, option: int = 0
    ) -> tuple[NDArray[Any], int]:
        """This party's share of one request, and the register by which later requests name it."""
        request = Request(op, shape[0], shape[1], a, b, option)
        self._requests.append(request)
        size = request.size
        if self.rehearsing:
            octets = np.zeros(size, np.uint8)
        elif self._stream is None:
            raise RuntimeError("Operations on shares must be inside Arithmetic.run.")
        elif self._leads and op not in service.UNCORRECTED:
            octets, self._corrections = self._corrections[:size], self._corrections[size:]
        else:
            octets = self._stream.octets(size)
        return request.view(octets), len(self._requests) - 1

    def name_input(self, owner: int, shape: tuple[int, int]) -> int:
        """The register of the mask on one party's inputs to this task."""
        request = Request(Op.INPUT, *shape, owner)
        if request not in self._requests:
            self._requests.append(request)
        return self._requests.index(request)

    def close(self) -> None:
        if self._ahead:
            self._collect(self._ahead)
            self._ahead = None
        if self._leads:
            self._link.send(service.ORDER, np.empty((0, len(Request._fields)), np.int64))

    def _rehearse(self, compute: Callable[[], object]) -> _Script:
        self._requests = []
        if self._leads:
            self.rehearsing = True
            try:
                compute()
            finally:
                self.rehearsing = False
        requests = self._requests or [Request(Op.MASK, 0, 0)]  # an empty order would stop the dealer
        return _Script(np.array(requests, np.int64), service.correction_bytes(requests))

    def _place(self, task: Computation) -> _Placed:
        script = self._scripts[_key(task)]
        if self._leads:
            order = script.order.copy()
            order[order[:, 0] == Op.INPUT, -1] = task.inputs
            self._link.send(service.ORDER, order)
        self._placed += 1
        return _Placed(task, self._placed - 1, script)

    def _collect(self, placed: _Placed) -> NDArray[np.uint8]:
        if not self._leads:
            return np.empty(0, np.uint8)
        return self._link.recv(service.CORRECTIONS, placed.script.correction_bytes)


def _key(task: Computation) -> Hashable:
    return task.kind, task.rows
