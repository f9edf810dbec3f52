"""Warnings for a model that looks finished and is not."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data import Target
from vfl.objectives.metrics import TITLES, gain_sign, loss_of, usual_metrics

FEW_STEPS = 30

_REMEDY = "Raise epochs or leave it out, or try another learning_rate"


def few_steps(steps: int, epochs: int) -> list[str]:
    if steps >= FEW_STEPS:
        return []
    enough = math.ceil(100 * epochs / steps)
    return [
        f"This run takes only {steps} step{'s' * (steps > 1)}, which is rarely enough to learn. Raise "
        f"epochs to {enough} or more, or leave it out."
    ]


def poor_result(
    target: Target, y: NDArray[Any], metrics: Mapping[str, float], baseline: Mapping[str, float]
) -> list[str]:
    """For a model at chance, or clearly below its baseline. `y` holds the validation labels."""
    key = loss_of(target).metric
    if not len(y) or not math.isfinite(value := metrics.get(key, math.nan)):
        return []
    chance, error = _chance(key, target, y)
    sign, name = gain_sign(key), TITLES[key]
    if sign * (value - chance) <= (min(2 * error, 0.1) if key in ("auc", "concordance") else 0.005 * chance):
        return [
            f"The model is no better than chance: its validation {name} is {value:.3g}, against "
            f"{chance:.3g}. {_REMEDY}; and see in vfl check that the columns are read as you mean."
        ]
    if sign * (baseline.get(key, value) - value) > max(error, 0.01 * baseline.get(key, 0)):
        return [
            f"The model is worse than training alone: its validation {name} is {value:.3g}, against "
            f"{baseline[key]:.3g}. {_REMEDY}; if it overfits, set early_stopping."
        ]
    return []


def _chance(metric: str, target: Target, y: NDArray[Any]) -> tuple[float, float]:
    """The metric of a model that ignores its inputs, and its standard error."""
    if metric == "rmse":
        deviation = target.scale * float(np.std(y))
        return deviation, deviation / math.sqrt(2 * len(y))
    if not target.classes and gain_sign(metric) < 0:
        loss = loss_of(target)
        scores = loss.scores(np.tile(loss.start(y, np.ones(len(y))), (len(y), 1)))
        value, each = usual_metrics(target, y, scores)[metric], loss.of_scores(scores, y)
        return value, value * float(each.std() / max(each.mean(), 1e-30)) / math.sqrt(len(y))
    if metric == "concordance":
        return 0.5, math.sqrt(1 / (12 * max(1, int(y[:, 1].sum()))))
    counts = np.array(loss_of(target).class_counts(y)) if target.names else np.bincount(y, minlength=2)
    if metric == "auc":
        return 0.5, math.sqrt((len(y) + 1) / (12 * max(1, int(counts[0]) * int(counts[1]))))
    largest = float(counts.max()) / len(y)
    return largest, math.sqrt(largest * (1 - largest) / len(y))
