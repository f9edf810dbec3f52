"""Metrics of scores against labels, which only a label holder works out."""

import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data import Target
from parties.errors import InputError
from vfl.objectives.losses import Floats, Labels, Scores
from vfl.objectives.targets import OwnTarget
from vfl.objectives.targets import loss_of as loss_of

Metrics = dict[str, float]

# Of the metrics that a report gives. Of a model's own, the first is the one that it is compared by.
TITLES = {
    "auc": "AUC",
    "concordance": "concordance",
    "deviance": "deviance",
    "pinball": "pinball loss",
    "mae": "mean absolute error",
    "accuracy": "accuracy",
    "rmse": "RMSE",
    "coverage": "coverage",
}
_ERRORS = ("deviance", "pinball", "mae", "rmse")


def measure(target: Target, y: Labels, scores: Scores, weights: Floats | None = None) -> Metrics:
    """Those that suit the label and its loss, in the label's units, and then the user's own."""
    return (
        usual_metrics(target, y, scores, weights) | own_metrics(target, y, scores, weights) if len(y) else {}
    )


def usual_metrics(target: Target, y: Labels, scores: Scores, weights: Floats | None = None) -> Metrics:
    def mean(values: NDArray[Any]) -> float:
        return float(np.average(values, weights=weights))

    if target.names:
        areas = [auc(column, own, weights) for column, own in zip(y.T, scores.T, strict=True)]
        known = [area for area in areas if not math.isnan(area)]
        accuracy = mean(((scores >= 0.5) == y).all(axis=1))
        return {"auc": float(np.mean(known)) if known else math.nan, "accuracy": accuracy}
    if target.task in ("binary", "multiclass"):
        right = {"accuracy": mean(scores.argmax(axis=1) == y)}
        return {"auc": auc(y, scores[:, 1], weights)} | right if target.task == "binary" else right
    if (metric := loss_of(target).metric) == "concordance":
        return {metric: concordance(y[:, 0], y[:, 1], scores[:, 0], weights)}
    errors = np.subtract(*in_units(target, y, scores))
    if metric == "pinball":
        return {metric: target.scale * mean_loss(target, y, scores, weights), "coverage": mean(errors <= 0)}
    found = {"mae": mean(abs(errors))} if metric == "mae" else {}
    if metric == "deviance":
        unit = (target.unit or 1) ** (2 - target.loss.get("power", 1))
        found = {metric: 2 * unit * mean_loss(target, y, scores, weights)}
    return found | {"rmse": math.sqrt(mean(errors**2))}


def own_metrics(target: Target, y: Labels, scores: Scores, weights: Floats | None) -> Metrics:
    """Each function is called as scikit-learn's are: with labels, predictions and any `sample_weight`."""
    found = {}
    for name, function in target.own_metrics.items() if isinstance(target, OwnTarget) else ():
        try:
            takes_weights = "sample_weight" in inspect.signature(function).parameters
        except ValueError:  # as for a function that is written in C
            takes_weights = False
        more = {"sample_weight": weights.copy()} if takes_weights and weights is not None else {}
        try:
            found[name] = float(function(*map(np.array, in_units(target, y, scores)), **more))
        except Exception as error:
            raise InputError(
                f'The metric "{name}" failed ({type(error).__name__}: {error}). '
                "It is given the labels and the "
                "predictions, which for classes are probabilities, and must return one number."
            ) from error
    return found


def in_units(target: Target, y: Labels, scores: Scores) -> tuple[NDArray[Any], Floats]:
    """The labels and the predictions. Classes go by index, and of two only the second has a probability."""
    if target.is_rate:
        value, usual = y.astype(np.float64).T * (target.unit or 1)
        return value, scores[:, 0] * usual
    if target.task == "regression":
        return y.astype(np.float64) * target.scale + target.mean, scores[:, 0] * target.scale + target.mean
    return y, scores[:, -1] if target.task in ("binary", "survival") else scores


def reported(row: Mapping[str, float], own: Iterable[str] = ()) -> Metrics:
    """The metrics in a row of the history. `own` names the user's."""
    return {name: row[name] for name in (*TITLES, *own) if name in row}


def gain_sign(metric: str) -> int:
    """The factor that turns a change of the metric into a gain."""
    return -1 if metric in _ERRORS else 1


def mean_loss(target: Target, y: Labels, scores: Scores, weights: Floats | None = None) -> float:
    return loss_of(target).mean_of_scores(scores, y, weights)


def rmse(target: Target, loss: float) -> float:
    """In the label's units, from the mean of half the squared errors."""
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


def concordance(
    times: NDArray[Any], events: NDArray[Any], risks: Floats, weights: Floats | None = None
) -> float:
    """Harrell's C: how often a row with the event has a higher risk than one that lasted longer.

    A row that was last seen at the time of another's event lasted longer. Equal risks count a half.
    """
    order = np.lexsort((events, -times))  # so that those who lasted longer come first
    times, events, ranks = times[order], events[order] > 0, np.unique(risks, return_inverse=True)[1][order]
    each, places = np.ones(len(order)) if weights is None else weights[order], np.arange(len(order))
    is_new = np.r_[True, (np.diff(times) != 0) | np.diff(events)]
    longer = np.maximum.accumulate(places * is_new)[events]  # how many rows outlasted each event
    beaten = np.zeros(len(longer))
    for bit in range(
        len(order).bit_length()
    ):  # those rows are one aligned block for each bit of their number
        keys, has_block = (places >> bit) * len(order) + ranks, (longer >> bit) % 2 == 1
        ranked = np.argsort(keys)
        keys, sums = keys[ranked], np.r_[0, np.cumsum(each[ranked])]
        block = (longer[has_block] >> bit) - 1
        own = block * len(order) + ranks[events][has_block]
        below, through = (sums[np.searchsorted(keys, own + step)] for step in (0, 1))
        beaten[has_block] += (below + through) / 2 - sums[block << bit]
    pairs = float(each[events] @ np.r_[0, np.cumsum(each)][longer])
    return float(each[events] @ beaten) / pairs if pairs else math.nan
