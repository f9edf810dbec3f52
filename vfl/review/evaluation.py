"""The page for a model's reviewer: data, terms, variables, quality, calibration, stability and disclosure."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from parties.data import Preprocessor
from parties.errors import InputError
from vfl.objectives.metrics import TITLES, loss_of
from vfl.plan.handshake import flat
from vfl.review import quality
from vfl.review.charts import Bar, Bars, Lines, short
from vfl.review.measurements import Measurements
from vfl.review.observing import LabelledScores
from vfl.review.pages import cell, render, templates, write_report
from vfl.runtime.output import Decisions

_NAMES = TITLES | {
    "auc_low": "AUC, 95% from",
    "auc_high": "AUC, 95% to",
    "ks": "KS",
    "gini": "Gini",
    "brier": "Brier score",
    "log_loss": "log loss",
    "hamming_loss": "share of wrong labels",
    "bias": "mean error",
    "r2": "R²",
}
_BY_SEGMENT = (
    "rows",
    "auc",
    "auc_low",
    "auc_high",
    "auc_alone",
    "ks",
    "brier",
    "accuracy",
    *(f"{name}{whose}" for name in ("concordance", "deviance", "pinball") for whose in ("", "_alone")),
    "coverage",
    "rmse",
    "rmse_alone",
    "bias",
)
_MOST_CLASSES, _MOST_BARS, _CURVE_POINTS = 30, 12, 100


class Evaluation(Measurements):
    """What `evaluate` returns: the measurements, and their report."""

    def to_html(self) -> str:
        """One self-contained page for a model's reviewer."""
        return _page(self)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes `report.html` and `report.json` in `folder`. Returns the page's path."""
        write_report(Path(folder), "report", self.to_json(), self.to_html())
        return Path(folder, "report.html")


def _page(e: Measurements) -> str:
    if (rows := e.observed.rows) is None:
        raise InputError(f'The report is written by "{e.part.roster.active}", which has the labels.')
    part, decisions = e.part, Decisions.of(e.part)
    columns = Preprocessor.from_json(part.preprocessor)
    fates = [
        (
            c.name,
            c.kind,
            "left out: select_features dropped it"
            if c.name in columns.unused
            else c.treatment or f"left out: {c.reason}",
        )
        for c in columns.columns
    ]
    calibration = list(zip(e.calibration["predicted"], e.calibration["observed"], strict=True))
    ends = [(end, end) for end in (np.min(calibration), np.max(calibration))] if calibration else []
    return render(
        templates(),
        "report.html",
        e=e,
        title=f"Model report: {part.terms['model']} at {part.report['level']}",
        headline=_headline(e),
        data=_data(e, decisions),
        terms=_terms(e),
        columns=pd.DataFrame(fates, columns=["column", "kind", "treatment"]),
        quality=_quality(e),
        plots=list(_plots(e, rows)),
        tables=_tables(e, decisions),
        calibration=Lines(
            "Observed against predicted", "", {"model": calibration}, ("Predicted", "Observed"), ends
        )
        if calibration
        else None,
        calibrated="The probabilities have been recalibrated." * bool(decisions.calibration),
        shifts=_shifts(e),
    )


def _headline(e: Measurements) -> str:
    key = loss_of(Decisions.of(e.part).target).metric
    alone = f", against {cell(e.alone[key])} for “{e.party}” alone" if e.alone else ""
    return f"On {e.rows['labelled']:,} labelled rows, the {TITLES[key]} is {cell(e.metrics[key])}{alone}."


def _data(e: Measurements, decisions: Decisions) -> dict[str, object]:
    part, target, rows = e.part, decisions.target, e.observed.rows
    label = ", ".join(target.names) or part.reading["label_column"] or "given beside the table"
    found: dict[str, object] = {
        "Parties": ", ".join(part.roster.names),
        "Label": f"{label} ({target.task})",
        "Training": ", ".join(f"{count:,} {name}" for name, count in part.report["rows"].items()),
        "Evaluated": e.observed.source,
        "Rows": ", ".join(f"{count:,} {name}" for name, count in e.rows.items()),
        "Weights": "none"
        if rows is None or rows.weights is None
        else part.reading.get("weight_column", "given"),
    }
    return (
        found
        | ({"Positive class": str(target.classes[1])} if len(target.classes) == 2 else {})
        | {"Run": part.run_id}
    )


def _terms(e: Measurements) -> dict[str, object]:
    """Those that are set; of the alignment's many, its method."""
    keys = (
        "validation_column",
        "time_column",
        "validation_from",
        "monotone",
        "share",
        "exposure_column",
        "event_column",
    )
    own = {key: e.part.reading[key] for key in keys if key in e.part.reading}
    values = {
        key: json.loads(text)
        for key, text in flat(e.terms | own | {"epochs": e.part.report["epochs"]}).items()
    }
    return {
        key: json.dumps(value, ensure_ascii=False).strip('"')
        for key, value in values.items()
        if value not in (None, []) and (key == "align.method" or not key.startswith("align."))
    }


def _quality(e: Measurements) -> pd.DataFrame:
    report = e.part.report
    found = {"these rows": e.metrics, "these rows, alone": e.alone, "validation": report["metrics"]}
    found["validation, alone"] = report["baseline"]
    folds = report.get("cross_validation", {})
    found["mean of the folds"] = {name: np.mean(np.array(values, float)) for name, values in folds.items()}
    table = pd.DataFrame(
        {name: metrics for name, metrics in found.items() if metrics}, list(e.metrics), dtype=float
    )
    if Decisions.of(e.part).threshold is not None:  # training measured accuracy at 0.5
        table.loc["accuracy", ~table.columns.str.startswith("these")] = np.nan
    return table.rename(index=_NAMES).rename_axis("metric")


def _plots(e: Measurements, rows: LabelledScores) -> Iterator[Lines]:
    if not e.lift.empty and np.isfinite(e.metrics["auc"]):
        curves, weights = {}, np.ones(len(rows.y)) if rows.weights is None else rows.weights
        for name, scores in (("together", rows.scores), ("alone", rows.alone)):
            if scores is not None:
                points = np.column_stack(quality.roc(rows.y, scores[:, 1], weights))
                curves[name] = points[
                    np.linspace(0, len(points) - 1, _CURVE_POINTS).round().astype(int)
                ].tolist()
        axes, diagonal = (
            ("Share of the negative rows", "Share of the positive rows"),
            [(0.0, 0.0), (1.0, 1.0)],
        )
        yield Lines(
            "ROC curve", "The rows above each cut-off. The dashed line is chance.", curves, axes, diagonal
        )
        lifts = {"lift": list(zip(e.lift["share_of_rows"], e.lift["cumulative_lift"], strict=True))}
        note = "How many times as common positive rows are among the highest scores."
        yield Lines("Lift", note, lifts, ("Share of all rows", "Cumulative lift"), [(0.0, 1.0), (1.0, 1.0)])
    if not e.residuals.empty:
        line = list(zip(e.residuals["predicted"], e.residuals["residual"], strict=True))
        zero = [(line[0][0], 0.0), (line[-1][0], 0.0)]
        yield Lines(
            "Residuals",
            "The mean of observed less predicted.",
            {"model": line},
            ("Predicted", "Residual"),
            zero,
        )


def _tables(e: Measurements, decisions: Decisions) -> dict[str, pd.DataFrame]:
    cut = f" at a cut-off of {0.5 if decisions.threshold is None else decisions.threshold:g}" * (
        len(e.confusion) == 2
    )
    confusion = e.confusion.rename(index=str, columns=lambda name: f"predicted {name}")
    return {
        f"Confusion{cut}": confusion if len(confusion) <= _MOST_CLASSES else pd.DataFrame(),
        "Lift, from the highest scores down": e.lift,
        "Residuals": e.residuals,
        "By label": e.labels,
        "By segment": e.segments[[name for name in _BY_SEGMENT if name in e.segments]],
    }


def _shifts(e: Measurements) -> Bars | None:
    largest = e.stability.nlargest(_MOST_BARS, "psi") if len(e.stability) else e.stability
    styles = ((0.25, "high"), (0.1, "some"), (-np.inf, "plain"))
    rows = [
        Bar(short(column), psi, cell(psi), style=next(style for least, style in styles if psi >= least))
        for column, psi in zip(largest["column"], largest["psi"], strict=True)
    ]
    return (
        Bars("The largest shifts", "", rows, high=max(0.25, round(rows[0].value + 0.005, 2)))
        if rows
        else None
    )
