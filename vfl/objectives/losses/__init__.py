"""Each loss, with all that any model or level needs to know of it."""

from collections.abc import Mapping
from typing import Any

from parties.errors import InputError
from vfl.objectives.losses.amounts import Huber, Pinball, SquaredError
from vfl.objectives.losses.base import Floats, Labels, Link, Loss, Scores, Task
from vfl.objectives.losses.classes import BinaryCrossEntropy, CrossEntropy, Focal, MultiLabel
from vfl.objectives.losses.rates import Tweedie
from vfl.objectives.losses.survival import Cox

__all__ = ["Floats", "Labels", "Link", "Loss", "Scores", "Task", "loss_for"]

_USUAL: dict[str, type[Loss]] = {
    "regression": SquaredError,
    "binary": BinaryCrossEntropy,
    "multiclass": CrossEntropy,
    "multilabel": MultiLabel,
    "rate": Tweedie,
    "survival": Cox,
}


def loss_for(task: str, outputs: int, chosen: Mapping[str, Any] | None = None) -> Loss:
    """The task's usual loss, or the one `chosen`, as a target stores it. All losses of a task score alike."""
    usual, chosen = _USUAL[task](outputs), chosen or {}
    match chosen.get("kind"):
        case None | "poisson" | "cox" | "function":  # a folder holds no code, and scoring needs none
            return usual
        case "focal":
            return Focal(outputs, usual=usual, gamma=chosen["gamma"], alpha=chosen["alpha"])
        case "tweedie":
            return Tweedie(power=chosen["power"])
        case "huber":
            return Huber(delta=chosen["delta"])
        case "quantile":
            return Pinball(quantile=chosen["quantile"])
    raise InputError(f"This vfl does not know the loss {chosen['kind']!r}. Upgrade it.")
