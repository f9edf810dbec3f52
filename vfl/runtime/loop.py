"""The one training loop, with its history, early stopping and checkpoints, kept in step across parties.

Assumes:  parties follow the protocol.
Reveals:  under early stopping, whether each epoch was the best so far; if a callback stops the run,
          after which epoch, and to the active party whose callback it was; otherwise nothing.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.net import ACTIVE, PASSIVE, Array, AtMost, Message
from parties.net.channel import Traffic
from vfl.compat.members import ReleasedTracker
from vfl.objectives.losses import Scores
from vfl.objectives.metrics import Metrics, reported
from vfl.plan.disclosure import EVERYONE, Fact
from vfl.plan.events import Epoch, Step, StopAsked
from vfl.plan.terms import Terms
from vfl.runtime.session import TrainingSession
from vfl.store.checkpoints import Checkpoint

IS_BEST = Message("is_best", ACTIVE, PASSIVE, Array(np.bool_))  # and whether the run is stopped here
SAVED = Message("saved", PASSIVE, ACTIVE, Array(np.uint8))  # empty, or one byte that asks to stop

_SCORES = "validation_scores"


class Learner(ABC):
    """One party's side of a model in training. Every holder calls each method at the same point."""

    scores: Scores | None = None  # of the validation rows, where `validate` has worked them out

    @abstractmethod
    def epoch(self, number: int) -> Metrics:
        """Trains for one epoch, counted from 0. Returns what the history should say of that."""

    @abstractmethod
    def validate(self) -> Metrics:
        """`validation_loss` and the metrics, where this party may know them."""

    def keep(self) -> None:
        """Under early stopping: the model is the best so far."""
        return

    @abstractmethod
    def state(self) -> dict[str, NDArray[Any]]:
        """What a checkpoint keeps: no key or mask, since a resumed run draws fresh ones."""

    @abstractmethod
    def restore(self, state: Mapping[str, NDArray[Any]]) -> None: ...


class EpochTracker(ReleasedTracker):
    """The history of a run. Without a session it neither sends nor saves, for a party that trains alone."""

    def __init__(
        self,
        terms: Terms,
        epochs: int,
        session: TrainingSession | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.terms = terms
        self.epochs = epochs
        self.session = session
        self.checkpoint = checkpoint
        self.history: list[Metrics] = checkpoint.notes["history"] if checkpoint else []
        self.best_epoch: int = checkpoint.notes["best_epoch"] if checkpoint else 0
        self.scores: Scores | None = (
            checkpoint.tensors.get(_SCORES) if checkpoint else None
        )  # the kept model's
        self._since = time.perf_counter()
        self._is_asked = False  # by a passive party, to stop
        self._steps = 0  # reported in this epoch
        if session and checkpoint and checkpoint.notes.get("is_stopped"):
            session.last_epoch = len(self.history)

    @property
    def is_stopped(self) -> bool:
        return len(self.history) >= ((self.session and self.session.last_epoch) or math.inf)

    @property
    def done(self) -> bool:
        epoch = len(self.history)
        return epoch >= self.epochs or epoch - self.best_epoch >= self.terms.patience or self.is_stopped

    @property
    def metrics(self) -> Metrics:
        """Those of the epoch whose model is kept."""
        return reported(self.history[self.best_epoch - 1], self.terms.metrics)

    def step(self, number: int, loss: float) -> None:
        """Tells this party's callbacks of a step, which is counted from 1 over the whole run."""
        self._steps += 1
        if self.session and self.session.spec.has_callbacks:
            self.session.net.notify(Step(len(self.history) + 1, number, loss))

    def record(self, measured: Mapping[str, float]) -> bool:
        """Records an epoch. Returns whether its model is the one to keep: always, without early stopping."""
        now, epoch = time.perf_counter(), len(self.history) + 1
        row = {"epoch": epoch, **measured, "seconds": now - self._since}
        self._since = now
        net = self.session.net if self.session else None
        if "loss" in measured and not self._steps:  # a tree, or a round of FedAvg, is one step
            self.step(epoch, measured["loss"])
        self._steps, stops = 0, False
        if net and not net.is_active:
            is_best, stops = net.active.recv(IS_BEST, 2).tolist()
            net.notify(Epoch(dict(row), self.epochs))
        else:
            best = min((past.get("validation_loss", math.inf) for past in self.history), default=math.inf)
            is_best = not self.terms.early_stopping or not self.history or row["validation_loss"] < best
            if net:
                net.notify(Epoch(dict(row), self.epochs))
                net.broadcast(IS_BEST, np.array([is_best, stops := self._is_asked or self._wants_to_stop()]))
        self.history.append(row)
        self.best_epoch = epoch if is_best else self.best_epoch
        if self.session and stops:
            self.session.last_epoch = epoch
        return bool(is_best)

    def _wants_to_stop(self) -> bool:
        """It waits until the callbacks have seen all of this party's events."""
        return bool(self.session and self.session.spec.has_callbacks and self.session.net.ask(StopAsked()))

    def save(self, state: Callable[[], dict[str, NDArray[Any]]]) -> None:
        """Checkpoints the epoch just recorded. With IS_BEST, SAVED keeps all parties within one epoch."""
        if self.session is None:
            return
        net = self.session.net
        if self.session.spec.folder:
            notes = {"history": self.history, "best_epoch": self.best_epoch, "is_stopped": self.is_stopped}
            scores = {} if self.scores is None else {_SCORES: self.scores}
            self.session.checkpoint(len(self.history), state() | scores, notes)
        if net.is_active:
            self._is_asked = sum(len(peer.recv(SAVED, AtMost(1))) for peer in net.passives) > 0
        else:
            net.active.send(SAVED, np.ones(int(not self.done and self._wants_to_stop()), np.uint8))


def disclose_stop(epoch: int) -> list[Fact]:
    text = (
        f"That a callback stopped the run after epoch {epoch}; the active party also learns whose it was. "
        "That "
        "epoch tells whatever the callback's rule makes of what its party saw, such as when the loss fell "
        "below some value. No defence's ε covers it."
    )
    return [Fact(EVERYONE, text)]


def run_epochs(learner: Learner, tracker: EpochTracker, before: Callable[[int], None] | None = None) -> None:
    """Trains from the tracker's checkpoint, if it has one, until the last epoch or an early stop.

    Args:
        before: is told the number of each epoch that is about to begin, to show progress.
    """
    if tracker.checkpoint:
        learner.restore(
            {name: array for name, array in tracker.checkpoint.tensors.items() if name != _SCORES}
        )
    traffic = tracker.session.net.traffic if tracker.session else Traffic()
    while not tracker.done:
        traffic.epoch = len(tracker.history)
        if before:
            before(len(tracker.history))
        measured = learner.epoch(len(tracker.history)) | learner.validate()
        if tracker.record(measured):
            tracker.scores = learner.scores
            if tracker.terms.early_stopping:
                learner.keep()
        tracker.save(learner.state)
    traffic.epoch = None
