"""One party's view of a training: its own data, its state and its messages."""

import dataclasses
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from parties.data.read.inputs import Inputs
from parties.net.channel import Record
from vfl.audit.knowledge import Flags, Floats, Rows
from vfl.audit.reading import read
from vfl.audit.untouched import as_numbers
from vfl.networks.modules.feeding import Features
from vfl.plan.shapes import ModelShapes


@dataclass
class Step:
    """One batch in one epoch."""

    epoch: int
    number: int  # of updates before it, which seeds any dropout
    rows: Rows
    records: list[Record] = field(default_factory=list)  # but for those that are uniformly random
    rate: float = 0.0  # the learning rate that the terms give
    weights: list[Tensor] = field(default_factory=list)  # the party's trained ones, before the update,
    gradients: list[Tensor] = field(default_factory=list)  # and their gradient, where the level opens it
    # At the active party, where embeddings are visible: each passive party's (or their masked sum), and δ.
    embeddings: list[Tensor] = field(default_factory=list)
    deltas: list[Tensor] = field(default_factory=list)


class PartyView(ABC):
    """All that one party holds after a run of any model, and so all that an attack by it may use."""

    name: str
    steps: Sequence[Step]  # of a network: each attacked batch in each epoch, in order
    bottom: nn.Module | None = None  # as trained, where the level gives it to its owner
    predictions: Floats | None = None  # the active party's, for the validation rows

    @property
    @abstractmethod
    def x(self) -> Floats:
        """The party's own prepared features, with a row for each attacked row."""

    @abstractmethod
    def _records(self) -> Iterator[Record]: ...

    def received(self, name: str | None = None, peer: str | None = None) -> list[Record]:
        """The messages of training that this party can read, each with its `epoch`, `step` and `rows`."""
        return [
            dataclasses.replace(record, array=_read_only(record.array), rows=_read_only(record.rows))
            for record in self._records()
            if not record.sent and name in (None, record.name) and peer in (None, "", record.peer)
        ]


def _joined(first: Features, second: Features) -> Features:
    if isinstance(first, Inputs):
        return dataclasses.replace(first, rows=np.concatenate([first.rows, second.rows]))
    return np.concatenate([first, second])


def _read_only(array: NDArray[Any] | None) -> Any:
    """The next attack gets the same arrays, and one party's features are the truth for another's attack."""
    if array is not None:
        (array := array.view()).flags.writeable = False
    return array


@dataclass
class RecordedView(PartyView):
    """The view of a model that is no network, from `fit(record=True)`."""

    name: str
    features: Floats
    records: Sequence[Record]
    count: int  # of training rows, of which the first are attacked
    steps: Sequence[Step] = ()

    @property
    def x(self) -> Floats:
        features: Floats = _read_only(self.features)
        return features

    def _records(self) -> Iterator[Record]:
        """One with a row for each training row is cut to the attacked ones. Others have no `rows`."""
        rows = np.arange(len(self.features))
        for record in (record for record in self.records if record.phase != "align"):
            is_whole = record.array.shape[:1] == (self.count,)
            yield (
                dataclasses.replace(record, array=record.array[: len(rows)], rows=rows)
                if is_whole
                else record
            )


@dataclass
class AttackerView(PartyView):
    """The view of a network."""

    name: str
    shapes: ModelShapes
    additive: bool  # aggVFL
    seed: int
    inputs: Features  # of the attacked rows, as the bottom takes them: an array, or `Inputs`
    validation_inputs: Features
    linked: bool = False  # each row holds several candidates
    steps: list[Step] = field(default_factory=list)
    opaque: int = 0  # messages that were ciphertexts, or could not be told from uniform noise
    biased: int = 0  # messages of packed shares whose bytes were not uniform
    bottom: nn.Module | None = None
    weight_decay: float = 0.0
    # Under partners = "any": which of the attacked rows, and then of the validation rows, this party holds.
    held: Flags | None = None
    predictions: Floats | None = None
    # Batches beyond the attacked ones are never scored, but an attacker learns from them too.
    other_inputs: Features | None = None
    other_steps: list[Step] = field(default_factory=list)

    @cached_property
    def whole(self) -> "AttackerView":
        """The view of every batch that was recorded. The attacked rows come first."""
        if self.other_inputs is None or not self.other_steps:
            return self
        steps = sorted([*self.steps, *self.other_steps], key=lambda step: (step.epoch, step.number))
        inputs = _joined(self.inputs, self.other_inputs)
        return dataclasses.replace(self, inputs=inputs, steps=steps, other_inputs=None, other_steps=[])

    @property
    def x(self) -> Floats:
        x: Floats = _read_only(self._flat[: len(self.inputs)])
        return x

    @property
    def x_validation(self) -> Floats:
        x: Floats = _read_only(self._flat[len(self.inputs) :])
        return x

    @cached_property
    def _flat(self) -> Floats:
        if isinstance(both := _joined(self.inputs, self.validation_inputs), Inputs):
            return as_numbers(both)
        own: Floats = both[:, 0, :-1] if self.linked else both
        return own.reshape(len(own), int(np.prod(own.shape[1:])))

    def _records(self) -> Iterator[Record]:
        for step in self.steps:
            for record in step.records:
                yield dataclasses.replace(record, epoch=step.epoch, step=step.number, rows=step.rows)

    @property
    def series(self) -> list[Floats]:
        """For each kind of message that speaks of single rows: (epochs, rows, values), NaN where unseen."""
        return self._read[0]

    @property
    def unplaced(self) -> int:
        """How many shares were not uniform, and yet could not be matched to a batch's rows."""
        return self._read[1] + self.biased

    @cached_property
    def _read(self) -> tuple[list[Floats], int]:
        series: dict[object, dict[int, Floats]] = {}
        unplaced = 0
        for step in self.steps:
            readings, lost = read(step.records, len(step.rows))
            unplaced += lost
            seen: Counter[object] = Counter()
            for reading in readings:
                kind = reading.source, reading.values.shape[1]
                seen[kind] += 1
                epochs = series.setdefault((kind, seen[kind]), {})
                if step.epoch not in epochs:
                    epochs[step.epoch] = np.full((len(self.inputs), kind[1]), np.nan, np.float32)
                epochs[step.epoch][step.rows] = reading.values
        return [np.stack(list(epochs.values())) for epochs in series.values()], unplaced

    def as_at_p2(self) -> "AttackerView":
        """A passive party's view at P2, derived from its view at P1: the batch gradients, and no row's δ."""
        steps = [dataclasses.replace(step, records=[]) for step in self.steps]
        return dataclasses.replace(self, steps=steps, opaque=0)
