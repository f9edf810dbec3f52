"""A gradient-replacement backdoor by a passive party (Liu et al., arXiv 2007.03608).

The attacker knows a few rows of the class that it wants. In each epoch it marks other rows with a trigger and
sends those in their place, so that a marked row gets the gradient of a row of that class instead of its own.
It needs to read no gradient, so encryption and shares do not stop it. Unlike the other attacks, it cheats.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.data import BOUND
from vfl.audit.attack import Attack, AttackError
from vfl.audit.knowledge import Floats, Known, Rows
from vfl.audit.usage import PROBE
from vfl.networks.learner import PREDICTION_ROWS
from vfl.networks.method import Method
from vfl.networks.modules.feeding import as_batch
from vfl.networks.role import Batch, Role
from vfl.networks.stages import Built, Trained
from vfl.networks.wrapper import Wrapper
from vfl.objectives.losses import Loss

Mark = Callable[[Tensor], Tensor]

HIGH = 0.8  # where labels are numbers, the class that is wanted lies above this quantile
_SAMPLE_ROWS, _SAMPLE_FEATURES = 4096, 256


class Backdoor(Attack):
    """Cheats in training, giving marked rows one class's gradients, so that a mark later forces that class.

    For a backdoor of your own, override either method. Both run inside the first passive party.
    """

    name, secret = "backdoor", "integrity"

    def marker(self, x: NDArray[np.float32]) -> Mark:
        """Given the attacker's prepared training rows, a function from some rows to marked ones."""
        step = trigger(x)
        return lambda rows: rows + step

    def poison(self, x: Tensor, seats: Rows, mark: Mark, random: np.random.Generator) -> Tensor:
        """The batch to train on. Its rows at `seats` are known to be of the class that is wanted."""
        x[seats] = mark(x[random.integers(len(x), size=len(seats))])
        return x


def planting(attack: Backdoor, attacker: str, seats: tuple[int, ...] = ()) -> Method:
    """With no `seats` nobody cheats, which gives the floor."""
    # A method's fields are agreed as JSON, so the attack goes with its class.
    method: Method = type("Planting", (_Planting,), {"attack": attack})(attacker=attacker, seats=seats)
    return method


@dataclass(frozen=True, kw_only=True)
class _Planting(Method):
    """Leaves the outputs for marked validation rows in the active party's `kept_["marked"][name]`."""

    kind = "backdoor"
    attack: ClassVar[Backdoor]

    attacker: str
    seats: tuple[int, ...] = ()  # training rows that the attacker knows to be of the class that it wants
    rows: int = PREDICTION_ROWS

    def on_built(self, stage: Built) -> Built:
        cheats = self.seats and stage.net.name == self.attacker
        return dataclasses.replace(stage, role=_Cheat(stage, self.attack, self.seats)) if cheats else stage

    def on_trained(self, stage: Trained) -> Trained:
        if not len(x := as_batch(stage.data.x_validation[: self.rows])):
            return stage
        stage.defense_chain.meter = lambda rows: None  # the job itself would not release these rows
        stage.role.model.eval()
        if stage.net.name == self.attacker:
            x = _like(x, self.attack.marker(stage.data.x)(x), self.attack)
        with stage.net.phase(PROBE):
            outputs = stage.role.predict(x)
        if outputs is not None:
            stage.session.kept.setdefault("marked", {})[self.attack.name] = outputs.numpy()
        return stage


class _Cheat(Wrapper[Role]):
    def __init__(self, stage: Built, attack: Backdoor, seats: tuple[int, ...]) -> None:
        super().__init__(stage.role)
        self._plan, self._seats, self._draws = stage.plan, np.array(seats), np.random.default_rng(0)
        self._attack, self._mark = attack, attack.marker(stage.data.x)

    def step(self, batch: Batch) -> float | None:
        rows = self._plan.batch(batch.index)
        seats = self._seats[(self._seats >= rows.start) & (self._seats < rows.stop)] - rows.start
        x = self._attack.poison(batch.x.clone(), seats, self._mark, self._draws)
        return self.inner.step(dataclasses.replace(batch, x=_like(batch.x, x, self._attack)))


def _like(rows: Tensor, changed: object, attack: Backdoor) -> Tensor:
    if not isinstance(changed, Tensor) or changed.shape != rows.shape:
        raise AttackError(
            f'The attack "{attack.name}" must return a tensor of the shape {tuple(rows.shape)}.'
        )
    return changed.to(rows.dtype)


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
