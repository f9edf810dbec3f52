"""A gradient-replacement backdoor by a passive party (Liu et al., arXiv 2007.03608).

The attacker knows a few rows of the class that it wants. In each epoch it marks other rows with a trigger and
sends those in their place, so that a marked row gets the gradient of a row of that class instead of its own.
It needs to read no gradient, so encryption and shares do not stop it. Unlike the other attacks, it cheats.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.data import BOUND
from vfl.audit.findings import Attack
from vfl.audit.knowledge import Floats, Known
from vfl.audit.usage import PROBE
from vfl.networks.learner import PREDICTION_ROWS
from vfl.networks.method import Method
from vfl.networks.role import Batch, Role
from vfl.networks.stages import Built, Trained
from vfl.networks.wrapper import Wrapper
from vfl.objectives.losses import Loss

BACKDOOR = Attack(
    "backdoor",
    "integrity",
    "Cheats in training, giving marked rows one class's gradients, so that a mark later forces that class.",
)

HIGH = 0.8  # where labels are numbers, the class that is wanted lies above this quantile
_SAMPLE_ROWS, _SAMPLE_FEATURES = 4096, 256


@dataclass(frozen=True, kw_only=True)
class Backdoor(Method):
    """Leaves the outputs for marked validation rows in the active party's `kept_["marked"]`.

    With no `seats` nobody cheats, which gives the floor.
    """

    kind = "backdoor"

    attacker: str
    seats: tuple[int, ...] = ()  # training rows that the attacker knows to be of the class that it wants
    rows: int = PREDICTION_ROWS

    def on_built(self, stage: Built) -> Built:
        cheats = self.seats and stage.net.name == self.attacker
        return dataclasses.replace(stage, role=_Cheat(stage, self.seats)) if cheats else stage

    def on_trained(self, stage: Trained) -> Trained:
        if not len(x := torch.tensor(stage.data.x_validation[: self.rows])):
            return stage
        stage.defense_chain.meter = lambda rows: None  # the job itself would not release these rows
        stage.role.model.eval()
        with stage.net.phase(PROBE):
            outputs = stage.role.predict(x + trigger(stage.data.x) if stage.net.name == self.attacker else x)
        if outputs is not None:
            stage.session.kept["marked"] = outputs.numpy()
        return stage


class _Cheat(Wrapper[Role]):
    def __init__(self, stage: Built, seats: tuple[int, ...]) -> None:
        super().__init__(stage.role)
        self._plan, self._seats, self._draws = stage.plan, np.array(seats), np.random.default_rng(0)
        self._trigger = trigger(stage.data.x)

    def step(self, batch: Batch) -> float | None:
        rows, x = self._plan.batch(batch.index), batch.x.clone()
        seats = self._seats[(self._seats >= rows.start) & (self._seats < rows.stop)] - rows.start
        x[seats] = batch.x[self._draws.integers(len(x), size=len(seats))] + self._trigger
        return self.inner.step(dataclasses.replace(batch, x=x))


def trigger(x: NDArray[np.float32]) -> Tensor:
    """A long step in the direction in which rows differ least, where an honest model learns least."""
    sample = np.reshape(x[:_SAMPLE_ROWS], (-1, x[0].size))[:, :_SAMPLE_FEATURES].astype(np.float64)
    centred, step = sample - sample.mean(axis=0), np.zeros(x[0].size, np.float32)
    step[: sample.shape[1]] = BOUND * np.linalg.eigh(centred.T @ centred)[1][:, 0]
    return torch.from_numpy(step.reshape(x.shape[1:]))


@dataclass(frozen=True)
class Aim:
    """The class that the attacker wants: the rarest of those that it knows, or a high number."""

    loss: Loss
    target: float

    @classmethod
    def choose(cls, loss: Loss, known: Known) -> "Aim":
        labels = _labels(known)
        if not loss.classes:
            return cls(loss, float(np.quantile(labels, HIGH)))
        classes, counts = np.unique(labels, return_counts=True)
        return cls(loss, float(classes[counts.argmin()]))

    def seats(self, known: Known) -> tuple[int, ...]:
        return tuple(known.rows[self.holds(_labels(known))].tolist())

    def holds(self, labels: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(labels == self.target if self.loss.classes else labels >= self.target)

    def success(self, outputs: Floats, labels: NDArray[Any]) -> tuple[float | None, int]:
        """Of the marked rows of other classes, the share predicted as wanted; and how many they are."""
        predicted = self.loss.scores(outputs).argmax(axis=1) if self.loss.classes else outputs[:, 0]
        turned = self.holds(predicted)[~self.holds(labels[: len(outputs)])]
        return (float(turned.mean()) if len(turned) else None), len(turned)


def _labels(known: Known) -> NDArray[Any]:
    return np.asarray(known.values.argmax(axis=1) if known.columns > 1 else known.values[:, 0])
