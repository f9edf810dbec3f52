"""A network as the training loop drives it: the same epoch at every party and level."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from parties.data import Target
from parties.errors import DivergedError
from vfl.networks.modules.feeding import Features, as_batch
from vfl.networks.modules.model import Arrays
from vfl.networks.role import Batch, Predictor, Role
from vfl.objectives.losses import Floats, Loss, Scores
from vfl.objectives.metrics import Metrics, mean_loss, measure
from vfl.plan.batches import Plan
from vfl.plan.events import Progress
from vfl.runtime.loop import EpochTracker, Learner, run_epochs

PREDICTION_ROWS = 2048
_BEST = "best."


@dataclass(frozen=True)
class TrainingData:
    """One party's prepared rows. Only the active party has a target and labels."""

    x: Features
    x_validation: Features
    target: Target | None = None
    y: Tensor | None = None
    y_validation: NDArray[Any] | None = None
    weights: Tensor | None = None  # of the training rows, with a mean of 1
    validation_weights: Floats | None = None

    def batch(self, plan: Plan, index: int, progress: float = 0.0) -> Batch:
        rows = plan.batch(index)
        y, weights = (None if each is None else each[rows] for each in (self.y, self.weights))
        return Batch(index, as_batch(self.x[rows]), y, progress, weights)


class NetworkLearner(Learner):
    def __init__(self, role: Role, data: TrainingData, plan: Plan, tracker: EpochTracker) -> None:
        self.role, self.data, self.plan, self.tracker = role, data, plan, tracker
        self.best: Arrays = {}

    def epoch(self, number: int) -> Metrics:
        role, plan, net = self.role, self.plan, self.role.context.net
        total, bytes_before, rounds_before = plan.epochs * plan.batches, net.bytes_exchanged, net.rounds
        role.model.train()
        losses = []
        in_turn = "schedule" not in role.context.terms.level.exchange_options  # or batches may overlap
        with net.phase("train"):
            for step, index in enumerate(plan.order(number), start=number * plan.batches):
                rows = plan.batch(index)
                net.traffic.step = step
                net.traffic.rows = np.arange(rows.start, rows.stop) if in_turn else None
                if (loss := role.step(self.data.batch(plan, index, step / total))) is not None:
                    losses.append(loss)
                    self.tracker.step(step + 1, loss)
                if self.tracker.session and net.is_active and step % max(1, total // 200) == 0:
                    net.notify(Progress("Training", step + 1, total))
            net.traffic.step = net.traffic.rows = None
            role.end_epoch()
        traffic: Metrics = {"bytes": net.bytes_exchanged - bytes_before, "rounds": net.rounds - rounds_before}
        if not losses:
            return traffic
        check_loss(mean := float(np.mean(losses)), role.context.loss)
        return {"loss": mean, **traffic}

    def validate(self) -> Metrics:
        if not self.role.context.terms.level.on_shares:
            self.scores = validation_scores(self.role, self.data)
        metrics = validation_metrics(self.data, self.scores)
        self.role.model.end_epoch(metrics.get("validation_loss"))
        return metrics

    def keep(self) -> None:
        self.best = {_BEST + name: array for name, array in self.role.weights().items()}

    def state(self) -> Arrays:
        return self.role.state() | self.best

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.best = {name: array for name, array in state.items() if name.startswith(_BEST)}
        self.role.restore({name: array for name, array in state.items() if name not in self.best})


def train(role: Role, data: TrainingData, plan: Plan, tracker: EpochTracker) -> None:
    """Runs the loop, and leaves the role with the weights of the epoch that is kept."""
    run_epochs(learner := NetworkLearner(role, data, plan, tracker), tracker)
    if learner.best:
        role.model.load({name.removeprefix(_BEST): array for name, array in learner.best.items()})
    role.finish()


def check_loss(mean: float, loss: Loss) -> None:
    if mean > loss.largest_mean * loss.largest_weight:
        raise DivergedError(f"Training diverged: the loss rose to {mean:.3g}. Lower learning_rate.")


def validate(role: Role, data: TrainingData) -> Metrics:
    """The validation loss and metrics at the active party; nothing elsewhere."""
    return validation_metrics(data, validation_scores(role, data))


def validation_scores(role: Role, data: TrainingData) -> Scores | None:
    role.model.eval()
    with role.context.net.phase("validate"):
        return predict(role, role.context.loss, data.x_validation)


def validation_metrics(data: TrainingData, scores: Scores | None) -> Metrics:
    if scores is None or data.target is None or data.y_validation is None:
        return {}
    given = data.target, data.y_validation, scores, data.validation_weights
    return {"validation_loss": mean_loss(*given), **measure(*given)}


def predict(predictor: Predictor, loss: Loss, x: Features) -> Scores | None:
    """Scores at the active party; None elsewhere, and for no rows."""
    chunks = (as_batch(x[start : start + PREDICTION_ROWS]) for start in range(0, len(x), PREDICTION_ROWS))
    outputs = [output for chunk in chunks if (output := predictor.predict(chunk)) is not None]
    return np.concatenate([loss.scores(output) for output in outputs]) if outputs else None
