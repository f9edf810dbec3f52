"""The metrics and tables of an evaluation."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from vfl.objectives.decisions import choose_classes
from vfl.objectives.losses import Floats, Scores
from vfl.objectives.metrics import Metrics
from vfl.plan.disclosure import active_learns
from vfl.review import pages, quality
from vfl.review.observing import LabelledScores, Observed
from vfl.runtime.output import Decisions
from vfl.runtime.sharing import DRIFT
from vfl.statistics.reference import score_stability
from vfl.store.folders import PartyModel

_TABLES = ("lift", "calibration", "confusion", "residuals", "segments", "stability")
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
    ) -> None:
        self.part, self.observed, self.variables, self.party = part, observed, variables, part.name
        self.terms = {name: part.terms[name] for name in parameters if name in part.terms}
        self.metrics: Metrics = {}
        self.alone: Metrics = {}
        self.lift = self.calibration = self.confusion = self.residuals = self.segments = pd.DataFrame()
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

        def measure(some: LabelledScores, scores: Scores | None) -> Metrics:
            return (
                {} if scores is None else quality.metrics(target, some.y, scores, _weights(some), threshold)
            )

        self.rows["labelled"] = len(rows.y)
        self.metrics, self.alone = measure(rows, rows.scores), measure(rows, rows.alone)
        if target.classes:
            self.confusion = quality.confusion(
                target, rows.y, choose_classes(rows.scores, threshold), rows.weights
            )
        if target.task == "regression":
            predicted, observed = (
                each * target.scale + target.mean for each in (rows.scores[:, 0], rows.y.astype(float))
            )
        elif len(target.classes) == 2:
            predicted, observed = rows.scores[:, 1], rows.y
        else:  # is the likeliest class right as often as it says?
            predicted, observed = rows.scores.max(axis=1), rows.scores.argmax(axis=1) == rows.y
        grouped = quality.groups(predicted, observed, weights)
        self.calibration = grouped[["rows", "predicted", "observed"]]
        if len(target.classes) == 2:
            self.lift = quality.lift(grouped)
        elif not target.classes:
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


def _weights(rows: LabelledScores) -> Floats:
    return np.ones(len(rows.y)) if rows.weights is None else rows.weights
