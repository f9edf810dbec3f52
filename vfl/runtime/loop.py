"""The one training loop, with its history, early stopping and checkpoints, kept in step across parties.

Assumes:  parties follow the protocol.
Reveals:  under early stopping, whether each epoch was the best so far; otherwise nothing.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.net import ACTIVE, PASSIVE, Array, Message
from vfl.compat.members import ReleasedTracker
from vfl.objectives.losses import Scores
from vfl.objectives.metrics import Metrics, reported
from vfl.plan.events import Epoch
from vfl.plan.terms import Terms
from vfl.runtime.session import TrainingSession
from vfl.store.checkpoints import Checkpoint

IS_BEST = Message("is_best", ACTIVE, PASSIVE, Array(np.bool_))
SAVED = Message("saved", PASSIVE, ACTIVE, Array(np.uint8))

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

    @property
    def done(self) -> bool:
        epoch = len(self.history)
        return epoch >= self.epochs or epoch - self.best_epoch >= self.terms.patience

    @property
    def metrics(self) -> Metrics:
        """Those of the epoch whose model is kept."""
        return reported(self.history[self.best_epoch - 1], self.terms.metrics)

    def record(self, measured: Mapping[str, float]) -> bool:
        """Records an epoch. Returns whether its model is the one to keep: always, without early stopping."""
        now, epoch = time.perf_counter(), len(self.history) + 1
        row = {"epoch": epoch, **measured, "seconds": now - self._since}
        self._since = now
        net = self.session.net if self.session else None
        if net and not net.is_active:
            is_best = bool(net.active.recv(IS_BEST))
        else:
            best = min((past.get("validation_loss", math.inf) for past in self.history), default=math.inf)
            is_best = not self.terms.early_stopping or not self.history or row["validation_loss"] < best
            if net:
                net.broadcast(IS_BEST, np.array(is_best))
        self.history.append(row)
        self.best_epoch = epoch if is_best else self.best_epoch
        if net:
            net.notify(Epoch(row, self.epochs))
        return is_best

    def save(self, state: Callable[[], dict[str, NDArray[Any]]]) -> None:
        """Checkpoints the epoch just recorded. With IS_BEST, SAVED keeps all parties within one epoch."""
        if self.session is None:
            return
        net = self.session.net
        if self.session.spec.folder:
            notes = {"history": self.history, "best_epoch": self.best_epoch}
            scores = {} if self.scores is None else {_SCORES: self.scores}
            self.session.checkpoint(len(self.history), state() | scores, notes)
        if net.is_active:
            for peer in net.passives:
                peer.recv(SAVED, 0)
        else:
            net.active.send(SAVED, np.empty(0, np.uint8))


def run_epochs(learner: Learner, tracker: EpochTracker, before: Callable[[int], None] | None = None) -> None:
    """Trains from the tracker's checkpoint, if it has one, until the last epoch or an early stop.

    Args:
        before: is told the number of each epoch that is about to begin, to show progress.
    """
    if tracker.checkpoint:
        learner.restore(
            {name: array for name, array in tracker.checkpoint.tensors.items() if name != _SCORES}
        )
    while not tracker.done:
        if before:
            before(len(tracker.history))
        measured = learner.epoch(len(tracker.history)) | learner.validate()
        if tracker.record(measured):
            tracker.scores = learner.scores
            if tracker.terms.early_stopping:
                learner.keep()
        tracker.save(learner.state)
