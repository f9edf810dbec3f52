"""Metrics of scores against labels, which only a label holder works out."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data import Target
from vfl.objectives.losses import Floats, Labels, Loss, Scores, loss_for

Metrics = dict[str, float]

TITLES = {"auc": "AUC", "accuracy": "accuracy", "rmse": "RMSE"}  # of the metrics that a report gives


def loss_of(target: Target) -> Loss:
    return loss_for(target.task, target.outputs)


def measure(target: Target, y: Labels, scores: Scores, weights: Floats | None = None) -> Metrics:
    """`auc` and `accuracy` for two classes, `accuracy` for more, `rmse` in the label's units otherwise."""
    if not len(y):
        return {}
    metric = loss_of(target).metric
    if metric == "rmse":
        return {"rmse": rmse(target, mean_loss(target, y, scores, weights))}
    accuracy = {"accuracy": float(np.average(scores.argmax(axis=1) == y, weights=weights))}
    return {"auc": auc(y, scores[:, 1], weights)} | accuracy if metric == "auc" else accuracy


def reported(row: Mapping[str, float]) -> Metrics:
    """The metrics in a row of the history."""
    return {name: row[name] for name in TITLES if name in row}


def gain_sign(metric: str) -> int:
    """The factor that turns a change of the metric into a gain."""
    return -1 if metric == "rmse" else 1


def mean_loss(target: Target, y: Labels, scores: Scores, weights: Floats | None = None) -> float:
    return float(np.average(loss_of(target).of_scores(scores, y), weights=weights))


def rmse(target: Target, loss: float) -> float:
    """In the label's units, from the mean loss."""
    return target.scale * math.sqrt(2 * loss)


def auc(y: Labels, scores: NDArray[Any], weights: Floats | None = None) -> float:
    """The area under the ROC curve. scikit-learn's is the same, but takes seconds to import."""
    ranks, positive = np.unique(scores, return_inverse=True)[1], np.asarray(y, bool)
    each = 1 if weights is None else weights
    return auc_of_counts(np.bincount(ranks, ~positive * each), np.bincount(ranks, positive * each))


def auc_of_counts(zeros: NDArray[Any], ones: NDArray[Any]) -> float:
    """The AUC from each class's count at each score, lowest first. It is NaN for a single class."""
    pairs = float(zeros.sum()) * float(ones.sum())
    return float(ones @ (np.cumsum(zeros) - zeros / 2)) / pairs if pairs else math.nan
