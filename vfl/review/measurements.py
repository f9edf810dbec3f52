"""The metrics and tables of an evaluation."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from parties.data import Target
from vfl.objectives.decisions import choose_classes
from vfl.objectives.losses import Floats, Scores
from vfl.objectives.metrics import Metrics, in_units, loss_of, own_metrics
from vfl.objectives.targets import with_metrics
from vfl.plan.disclosure import active_learns
from vfl.plan.losses import Function
from vfl.review import pages, quality
from vfl.review.observing import LabelledScores, Observed
from vfl.runtime.output import Decisions
from vfl.runtime.sharing import DRIFT
from vfl.statistics.reference import score_stability
from vfl.store.folders import PartyModel

_TABLES = ("lift", "calibration", "confusion", "residuals", "labels", "segments", "stability")
_NO_ALONE = (
    "This model keeps none of the active party's columns alone, so nothing stands beside its metrics. Train "
    'with baseline = true, or at P4 with methods = ["distill"].'
)


class Measurements:
    """A model measured on labelled rows. A table that does not apply to the task, or to this party, is empty.

    Attributes:
        metrics: by name. `auc_low` and `auc_high` bound a 95% interval.
        alone: the same, for the model of the active party's own columns.
        lift, calibration, residuals: by tenths of the rows, ranked by their predictions.
        confusion: the rows of each actual and predicted class.
        labels: of several labels, the metrics of each.
        segments: the metrics for each value of the segment column.
        stability: the population stability index of the scores, and of each column that this party may know.
        rows: how many were `read`, `matched` and `labelled`.
    """

    def __init__(
        self,
        part: PartyModel,
        observed: Observed,
        variables: Mapping[str, pd.DataFrame],
        parameters: Sequence[str],
        functions: Mapping[str, Function] | None = None,
    ) -> None:
        self.part, self.observed, self.variables, self.party = part, observed, variables, part.name
        self.terms = {name: part.terms[name] for name in parameters if name in part.terms}
        self.metrics: Metrics = {}
        self.alone: Metrics = {}
        self.lift = self.calibration = self.confusion = self.residuals = self.segments = pd.DataFrame()
        self.labels, self._functions = pd.DataFrame(), functions or {}
        self.rows = {"read": observed.read, "matched": observed.matched}
        self.notes: list[str] = []
        facts = active_learns(
            part.roster, "In an evaluation, each row's prediction. No label or metric is sent.", DRIFT
        )
        self.disclosure = part.disclosure.extended(facts * bool(observed.stability))
        shifts = [(name, *pair) for name, columns in observed.stability.items() for pair in columns.items()]
        if (rows := observed.rows) is not None:
            self._measure(rows, decisions := Decisions.of(part))
            if (stored := part.model.get("score_reference")) is not None:
                shifts.insert(0, ("", "score", score_stability(stored, decisions.uncalibrated(rows.scores))))
        self.stability = pd.DataFrame(shifts, columns=["party", "column", "psi"])

    def _measure(self, rows: LabelledScores, decisions: Decisions) -> None:
        target, threshold, weights = decisions.target, decisions.threshold, _weights(rows)
        target = with_metrics(target, {name: own.code for name, own in self._functions.items() if own.code})
        self.notes += [
            f'The metric "{name}" is left out, since a folder holds no code. '
            "Give it with set_params(metrics=...)."
            for name, own in self._functions.items()
            if own.code is None
        ]

        def measure(some: LabelledScores, scores: Scores | None) -> Metrics:
            if scores is None:
                return {}
            usual = quality.metrics(target, some.y, scores, _weights(some), threshold)
            # A user's function may fail on a small segment, as on one of a single class.
            return usual | (own_metrics(target, some.y, scores, some.weights) if some is rows else {})

        self.rows["labelled"] = len(rows.y)
        self.metrics, self.alone = measure(rows, rows.scores), measure(rows, rows.alone)
        if target.classes:
            self.confusion = quality.confusion(
                target, rows.y, choose_classes(rows.scores, threshold), rows.weights
            )
        if target.names:
            self.labels = quality.by_label(target, rows.y, rows.scores, weights, threshold)
        grouped = _groups(target, rows)
        self.calibration = grouped[["rows", "predicted", "observed"]]
        if len(target.classes) == 2:
            self.lift = quality.lift(grouped)
        elif target.task == "regression" and loss_of(target).metric != "pinball":
            residual, spread = grouped["observed"] - grouped["predicted"], grouped["squares"] ** 0.5
            self.residuals = grouped[["rows", "predicted"]].assign(residual=residual, rmse=spread)
        if rows.segments is not None:
            each = {name: rows[rows.segments == name] for name in sorted(set(rows.segments[weights > 0]))}
            found = [
                {"segment": name, "rows": len(some.y), **measure(some, some.scores)}
                | {f"{key}_alone": value for key, value in measure(some, some.alone).items()}
                for name, some in each.items()
            ]
            self.segments = pd.DataFrame(found).set_index("segment")
        self.notes += [_NO_ALONE] * (rows.alone is None and bool(self.observed.stability))
        self.notes += ["Some IDs have several rows, so the interval of the AUC is too narrow."] * (
            rows.has_repeats and "auc" in self.metrics
        )
        if left := self.rows["read"] - self.rows["labelled"]:
            self.notes.append(
                f"{left:,} of {self.rows['read']:,} rows lack a partner or a label, or repeat an ID, "
                "and are left out."
            )

    def to_json(self) -> dict[str, object]:
        numbers = {"rows": self.rows, "metrics": self.metrics, "alone": self.alone}
        tables = {name: pages.records(getattr(self, name)) for name in _TABLES}
        return {key: pages.plain(value) for key, value in numbers.items()} | tables | {"notes": self.notes}

    def __repr__(self) -> str:
        table = pd.DataFrame({"together": self.metrics} | ({"alone": self.alone} if self.alone else {}))
        return str((table if self.metrics else self.stability).to_string(float_format=pages.cell))


def _groups(target: Target, rows: LabelledScores) -> pd.DataFrame:
    """What was predicted and what was observed, by tenths."""
    y, scores, weights = rows.y, rows.scores, _weights(rows)
    if target.task == "survival":
        return quality.event_rates(y, scores[:, 0], weights)
    if target.names:  # all labels together
        return quality.groups(scores.ravel(), y.ravel(), weights.repeat(target.outputs))
    if len(target.classes) > 2:  # is the likeliest class right as often as it says?
        return quality.groups(scores.max(axis=1), scores.argmax(axis=1) == y, weights)
    if target.classes:
        return quality.groups(scores[:, 1], y, weights)
    observed, predicted = in_units(target, y, scores)
    grouped = quality.groups(predicted, observed, weights)
    if (quantile := target.loss.get("quantile")) is None:
        return grouped
    # A tenth's prediction is right if that quantile of its errors is zero.
    tenths, errors = quality.tenths(predicted, weights), observed - predicted
    each = (tenths == tenth for tenth in np.unique(tenths[weights > 0]))
    off = [np.quantile(errors[own], quantile, weights=weights[own], method="inverted_cdf") for own in each]
    return grouped.assign(observed=grouped["predicted"] + np.array(off, np.float64))


def _weights(rows: LabelledScores) -> Floats:
    return np.ones(len(rows.y)) if rows.weights is None else rows.weights
