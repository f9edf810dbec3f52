"""What a party reports to its own user while it runs. None of it reaches a peer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Disclosed:
    """The disclosure's opening lines, before anything is read or sent."""

    summary: dict[str, str]


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int = 0
    total: int | None = None


@dataclass(frozen=True)
class Step:
    """A finished step, at a party that may know its loss. Epochs and the run's steps count from 1."""

    epoch: int
    step: int
    loss: float


@dataclass(frozen=True)
class Epoch:
    """A finished epoch: its row of the history."""

    row: dict[str, float]
    total: int


class StopTraining(Exception):
    """A callback raises it to end training with the epoch. The model so far is kept as the finished one."""


class StopAsked:
    """A party's question to its user: whether a callback has raised `StopTraining`."""


@dataclass(frozen=True)
class Notice:
    """A warning."""

    text: str


class Exposure(Notice):
    """A notice that a run gives a party's data away."""


class VflWarning(UserWarning):
    """Something about a party's data or run that its user should know."""
