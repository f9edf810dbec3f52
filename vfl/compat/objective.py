"""The released form of a network's loss."""

from dataclasses import dataclass
from typing import Any

import torch

from vfl.objectives.losses import Loss, Scores, loss_for


@dataclass(frozen=True)
class Objective:
    task: str
    class_weights: torch.Tensor | None = None

    @classmethod
    def of(cls, loss: Loss) -> "Objective":
        weights = (
            None if loss.class_weights is None else torch.tensor(loss.class_weights, dtype=torch.float32)
        )
        return getattr(loss, "objective", None) or cls(loss.task, weights)

    def loss(self, outputs: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self._built_in(outputs.shape[1]).mean(outputs, y)

    def scores(self, outputs: torch.Tensor) -> Scores:
        return self._built_in(outputs.shape[1]).scores(outputs)

    def as_loss(self, like: Loss) -> Loss:
        """It keeps a subclass's own `loss` and `scores`."""
        own: dict[str, Any] = {"objective": self, "mean": self.loss, "scores": self.scores}
        loss: Loss = type(type(self).__name__, (type(like),), own)(**vars(self._built_in(like.outputs)))
        return loss

    def _built_in(self, outputs: int) -> Loss:
        weights = None if self.class_weights is None else self.class_weights.double().numpy()
        return loss_for(self.task, outputs).weighted(weights)
