"""Means and intervals over repeated runs."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import t

from vfl.audit.findings import Finding, Interval

CONFIDENCE = 0.95


def interval(values: Iterable[float | None], most: float = math.inf) -> Interval | None:
    """Student's, for the mean. It stops at `most`, and at 0 unless a value is negative."""
    if len(given := _given(values)) < 2:
        return None
    half = t.ppf((1 + CONFIDENCE) / 2, len(given) - 1) * given.std(ddof=1) / math.sqrt(len(given))
    least = 0.0 if given.min() >= 0 else -math.inf
    return max(least, float(given.mean() - half)), min(most, float(given.mean() + half))


def mean(values: Iterable[float | None]) -> float | None:
    return float(given.mean()) if len(given := _given(values)) else None


def means(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Key by key, over the tables that have it. Counts stay whole."""
    found = {key: [table[key] for table in tables if key in table] for table in tables for key in table}
    return {
        key: round(sum(values) / len(values)) if all(type(v) is int for v in values) else mean(values)
        for key, values in found.items()
    }


def mean_findings(runs: Iterable[Sequence[Finding]]) -> list[Finding]:
    """Each attack's mean over the runs in which it was tried, so the strongest is the best on average."""
    alike: dict[object, list[Finding]] = {}
    for finding in (finding for run in runs for finding in run):
        alike.setdefault((finding.attack, finding.attacker, finding.victim), []).append(finding)
    return [_mean_finding([f for f in each if f.score is not None] or each) for each in alike.values()]


def _mean_finding(each: Sequence[Finding]) -> Finding:
    return dataclasses.replace(
        each[0],
        **means([{key: vars(f)[key] for key in ("score", "floor", "rows", "accuracy")} for f in each]),
        columns=means([finding.columns for finding in each]),
        interval=interval((finding.score for finding in each), most=1.0),
    )


def _given(values: Iterable[float | None]) -> Any:
    return np.array([value for value in values if value is not None and math.isfinite(value)], np.float64)
