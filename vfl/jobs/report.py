"""A run's report, in words."""

from collections.abc import Mapping
from typing import Any

from vfl.objectives.metrics import TITLES


def summary(report: Mapping[str, Any], active: str) -> str:
    if "rows" not in report:
        return "The dealer has done its part."
    rows, seconds = report["rows"], report["seconds"]
    counts = [f"{count:,} {name}" for name, count in rows.items() if count or name == "validation"]
    times = [f"{name} {spent:.1f} s" for name, spent in seconds.items()]
    sent = [f"{name} {size / 1e6:,.1f} MB" for name, size in report["bytes_sent"].items()]
    lines = [
        f"Trained {report['model']} at {report['level']} for {report['epochs']} epochs.",
        f"  rows: {', '.join(counts)}",
        f"  time: {', '.join(times)}; big-integer back end: {report['backend']}",
        f"  sent: {', '.join(sent)}",
    ]
    if "task_reason" in report:
        lines.append(f"  task: {report['task']}, since {report['task_reason']}")
    baseline, who = report["baseline"], report.get("baseline_of", f'"{active}"')
    rows = ", on all its own rows" * (report.get("reveal") == "count")
    for key, value in report["metrics"].items():
        alone = f", against {_figure(baseline[key])} for {who} alone{rows}" if key in baseline else ""
        lines.append(f"  validation {TITLES.get(key, key)}: {_figure(value)}{alone}")
    for key, values in report.get("cross_validation", {}).items():
        lines.append(f"  {TITLES.get(key, key)} of each fold: {', '.join(map(_figure, values))}")
    for key, value in report.get("distilled", {}).items():
        lines.append(f"  the distilled model's {TITLES.get(key, key)}: {_figure(value)}")
    return "\n".join(lines)


def _figure(value: float | None) -> str:
    if value is None:
        return "undefined (the validation rows hold one class, or no event)"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
