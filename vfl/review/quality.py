"""The metrics and tables of scores against labels. Rows count by their weights."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtri

from parties.data import Target
from vfl.objectives.decisions import choose_classes
from vfl.objectives.losses import Floats, Labels, Scores, loss_for
from vfl.objectives.losses.survival import Cox
from vfl.objectives.metrics import Metrics, auc_of_counts, in_units, usual_metrics

GROUPS = 10


def metrics(target: Target, y: Labels, scores: Scores, weights: Floats, threshold: float | None) -> Metrics:
    def mean(values: NDArray[Any]) -> float:
        return float(np.average(values, weights=weights))

    def log_loss() -> Metrics:  # whatever the model was trained by
        return {"log_loss": loss_for(target.task, target.outputs).mean_of_scores(scores, y, weights)}

    if target.task == "survival":
        return usual_metrics(target, y, scores, weights)
    if target.names:
        right = (scores >= (0.5 if threshold is None else threshold)) == y
        found = {"accuracy": mean(right.all(axis=1)), "hamming_loss": 1 - mean(right.mean(axis=1))}
        return usual_metrics(target, y, scores, weights) | found | log_loss()
    if not target.classes:
        observed, predicted = in_units(target, y, scores)
        errors, spread = predicted - observed, mean((observed - mean(observed)) ** 2) * bool(np.ptp(observed))
        found = usual_metrics(target, y, scores, weights) | {"rmse": math.sqrt(mean(errors**2))}
        found |= {"mae": mean(abs(errors)), "bias": mean(errors)}
        return found | {"r2": 1 - mean(errors**2) / spread if spread else math.nan}
    chosen, found = choose_classes(scores, threshold), {}
    if len(target.classes) == 2:
        zeros, ones = _by_score(y, scores[:, 1], weights)
        area, (false, true) = auc_of_counts(zeros, ones), roc(y, scores[:, 1], weights)
        low, high = _interval(area, y, scores[:, 1], weights)
        found = {"auc": area, "auc_low": low, "auc_high": high, "ks": float(np.max(abs(true - false)))}
        found |= {"gini": 2 * area - 1, "brier": mean((scores[:, 1] - y) ** 2)}
        hits = mean(chosen * y)
        found |= {"precision": _share(hits, mean(chosen)), "recall": _share(hits, mean(y))}
    return found | {"accuracy": mean(chosen == y)} | log_loss()


def by_label(
    target: Target, y: Labels, scores: Scores, weights: Floats, threshold: float | None
) -> pd.DataFrame:
    """Each of several labels, measured as one of two classes."""
    found = [
        {"share": np.average(own, weights=weights)}
        | metrics(Target("binary", "", (0, 1)), own, np.column_stack([1 - p, p]), weights, threshold)
        for own, p in zip(y.T.astype(np.int64), scores.T, strict=True)
    ]
    return pd.DataFrame(found, pd.Index(target.names, name="label"))


def event_rates(y: Labels, hazards: Floats, weights: Floats) -> pd.DataFrame:
    """By tenths: the `predicted` relative hazard, and the events `observed` for each one expected.

    Those are expected of a row with a relative hazard of 1, under the baseline hazard that fits these rows.
    """
    expected = Cox().expected_events(hazards, y, weights) / hazards
    events, usual, modelled = (
        groups(hazards, each, weights) for each in (y[:, 1], expected, expected * hazards)
    )
    ratios = {
        "predicted": modelled["observed"] / usual["observed"],
        "observed": events["observed"] / usual["observed"],
    }
    return events.assign(**ratios).dropna()


def roc(y: Labels, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The shares of each class at or above each score, from the highest down; NaN for an absent one."""
    false, true = (
        np.append(0, np.cumsum(each[::-1])) / (each.sum() or np.nan) for each in _by_score(y, scores, weights)
    )
    return false, true


def _by_score(y: Labels, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    ranks = np.unique(scores, return_inverse=True)[1]
    zeros, ones = (np.bincount(ranks, weights * (y == label)).astype(np.float64) for label in (0, 1))
    return zeros, ones


def _interval(area: float, y: Labels, scores: Floats, weights: Floats) -> tuple[float, float]:
    """At 95%, from the variance of DeLong et al. (1988), on the logit's scale to stay within 0 and 1."""
    if not 0 < area < 1 or np.bincount(y[weights > 0], minlength=2).min() < 2:
        return math.nan, math.nan
    ranks, variance = np.unique(scores, return_inverse=True)[1], 0.0
    for label, others in zip((1, 0), _by_score(y, scores, weights), strict=True):
        beaten = ((np.cumsum(others) - others / 2) / others.sum())[ranks[y == label]]
        own, rows = weights[y == label] / weights[y == label].sum(), np.count_nonzero(weights[y == label])
        variance += float(np.sum((own * (beaten - own @ beaten)) ** 2)) * rows / (rows - 1)
    reach = ndtri(0.975) * math.sqrt(variance) / (area * (1 - area))
    return float(expit(logit(area) - reach)), float(expit(logit(area) + reach))


def _share(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


def tenths(predicted: Floats, weights: Floats) -> NDArray[np.int64]:
    """Each row's, by the predictions and from the lowest. Equal predictions stay together."""
    ranks = np.unique(predicted, return_inverse=True)[1]
    sizes = np.bincount(ranks, weights)
    found = np.minimum((np.cumsum(sizes) - sizes / 2) * GROUPS // sizes.sum(), GROUPS - 1)
    return np.asarray(found[ranks], np.int64)


def groups(predicted: Floats, observed: NDArray[Any], weights: Floats) -> pd.DataFrame:
    """The means of each tenth of the rows."""
    parts = {
        "weight": 1,
        "predicted": predicted,
        "observed": observed,
        "squares": (predicted - observed) ** 2,
    }
    sums = (
        pd.DataFrame({"rows": 1} | {name: weights * each for name, each in parts.items()})
        .groupby(tenths(predicted, weights))
        .sum()
    )
    sums = sums[sums["weight"] > 0].reset_index(drop=True)
    return sums.assign(**{name: sums[name] / sums["weight"] for name in ("predicted", "observed", "squares")})


def lift(grouped: pd.DataFrame) -> pd.DataFrame:
    """From `groups` of two classes, with the highest scores first."""
    table = grouped[::-1].reset_index(drop=True)
    events, shares = table["observed"] * table["weight"], table["weight"].cumsum() / table["weight"].sum()
    captured = events.cumsum() / events.sum()
    found = {
        "share_of_rows": shares,
        "rate": table["observed"],
        "lift": table["observed"] * table["weight"].sum() / events.sum(),
    }
    return pd.DataFrame(
        {"rows": table["rows"], **found, "captured": captured, "cumulative_lift": captured / shares}
    )


def confusion(target: Target, y: Labels, chosen: Labels, weights: Floats | None) -> pd.DataFrame:
    count = len(target.classes)
    cells = np.bincount(y * count + chosen, weights, count * count).reshape(count, count)
    return pd.DataFrame(
        cells, pd.Index(target.classes, name="actual"), pd.Index(target.classes, name="predicted")
    )
