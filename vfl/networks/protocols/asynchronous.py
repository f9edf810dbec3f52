"""Asynchronous training with bounded staleness, after VAFL (Chen et al., arXiv 2007.06081).

At each step the active party offers the batch to every passive party that is free, and goes on once one has
answered. For the others it uses the last embedding that they sent of those rows, or else their mean one. A
late embedding is answered when it comes, at most `staleness` steps on, and its party skips the batches in
between. Every epoch ends with nothing in flight. What is skipped depends on timing, so runs do not repeat.

Assumes:  parties follow the protocol.
Reveals:  what the level does, for the batches that a party takes; and the pace of the others.
"""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.net import ACTIVE, PASSIVE, Array, Message, Roster
from vfl.networks.modules.model import Arrays
from vfl.networks.protocols.turns import ActiveTurns, PassiveTurns, ScheduleProtocol
from vfl.networks.role import Batch, Role
from vfl.networks.wrapper import Wrapper
from vfl.plan.batches import Plan
from vfl.plan.disclosure import EVERYONE, Fact

TURN = Message("turn", ACTIVE, PASSIVE, Array(np.int64))  # a step of the epoch, or their count for "no more"

GRACE = 2  # times the first answer's time: parties of nearly one pace should stay in step
_LATEST = "latest/"


@dataclass(frozen=True)
class _Offer:
    step: int
    batch: Batch
    own: Tensor  # the active party's embedding at that step


class Active(Wrapper[ActiveTurns]):
    def __init__(self, inner: ActiveTurns, staleness: int, plan: Plan) -> None:
        super().__init__(inner)
        self.staleness = staleness
        self.steps = plan.batches
        self._step = 0
        self._open: dict[int, _Offer] = {}  # by party
        self._last_offered: dict[int, int] = {}
        self._arrivals: SimpleQueue[tuple[int, Tensor | Exception]] = SimpleQueue()
        self._latest: dict[str, Tensor] = {}
        self._mean: dict[int, Tensor] = {}  # zeros would not do: weight decay would cut the party off
        self._took: dict[int, float] = {}  # seconds from a party's last offer to its answer

    def step(self, batch: Batch) -> float:
        began, fresh = time.perf_counter(), list[int]()
        free = [party for party in self.inner.everyone if party not in self._open]
        for party in free:
            self._offer(party, batch)
        own = self.model.embed(batch.x)
        self._open |= dict.fromkeys(free, _Offer(self._step, batch, own.detach()))
        while not fresh or any(map(self._is_due, self._open)):
            fresh += self._take()
        patience = GRACE * (time.perf_counter() - began)
        try:
            while any(party in self._open and self._took[party] <= patience for party in free):
                fresh += self._take(max(0.0, began + patience - time.perf_counter()))
        except Empty:
            pass
        self._step += 1
        loss = self.inner.answer(batch, self._seen(batch), sorted(fresh), own)
        self.model.step(batch.progress)
        return loss

    def end_epoch(self) -> None:
        while self._open:
            self._take()
        for party, peer in enumerate(self.net.passives):
            if self._last_offered[party] < self.steps - 1:
                peer.send(TURN, np.array(self.steps))
        self._step = 0

    def _is_due(self, party: int) -> bool:
        return party not in self._mean or self._step - self._open[party].step >= self.staleness

    def _offer(self, party: int, batch: Batch) -> None:
        def wait() -> None:
            try:
                h = self.inner.take(batch, party)
                self._took[party] = time.perf_counter() - offered
                self._arrivals.put((party, h))
            except Exception as error:
                self._arrivals.put((party, error))

        self._last_offered[party], offered = self._step, time.perf_counter()
        self.net.passives[party].send(TURN, np.array(self._step))
        threading.Thread(target=wait, name=f"vfl-{self.net.name}-waits", daemon=True).start()

    def _take(self, timeout: float | None = None) -> list[int]:
        """Takes one embedding. Returns its party if it is for this step, and else answers it at once."""
        party, h = self._arrivals.get(timeout=timeout)
        if isinstance(h, Exception):
            raise h
        offer = self._open.pop(party)
        self._latest[f"{_LATEST}{party}/{offer.batch.index}"], self._mean[party] = h, h.mean(dim=0)
        if offer.step == self._step:
            return [party]
        self.inner.tell(offer.batch, offer.own, self._seen(offer.batch), [party])
        self.model.step(offer.batch.progress)  # of the head alone
        return []

    def _seen(self, batch: Batch) -> list[Tensor]:
        return [
            self._latest.get(f"{_LATEST}{party}/{batch.index}", self._mean[party].expand(len(batch.x), -1))
            for party in self.inner.everyone
        ]

    def state(self) -> Arrays:
        return self.inner.state() | {name: h.numpy() for name, h in self._latest.items()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.inner.restore(state)
        self._latest = {name: torch.tensor(h) for name, h in state.items() if name.startswith(_LATEST)}


class Passive(Wrapper[PassiveTurns]):
    def __init__(self, inner: PassiveTurns, plan: Plan) -> None:
        super().__init__(inner)
        self.steps = plan.batches
        self._step, self._turn = 0, -1

    def step(self, batch: Batch) -> None:
        if self._turn < self._step:
            self._turn = int(self.net.active.recv(TURN))
            if not self._step <= self._turn <= self.steps:
                raise self.net.active.broke_protocol("it offered a step that is past, or not in the epoch")
        if self._turn == self._step:
            self.inner.step(batch)
        self._step += 1

    def end_epoch(self) -> None:
        self._step, self._turn = 0, -1


@dataclass(frozen=True)
class OwnPace(ScheduleProtocol):
    staleness: int

    def active(self, inner: ActiveTurns, plan: Plan) -> Role:
        return Active(inner, self.staleness, plan)

    def passive(self, inner: PassiveTurns, plan: Plan) -> Role:
        return Passive(inner, plan)

    def disclose(self, roster: Roster) -> list[Fact]:
        text = (
            "Under asynchronous training, how its own pace compares with the others', from the batches it "
            "skips."
        )
        return [Fact(EVERYONE, text)]
