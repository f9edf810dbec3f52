"""Figures and verdicts in words, alike on the terminal and on the page."""

from collections.abc import Callable, Mapping, Sequence

from vfl.audit.examination import Audit
from vfl.audit.findings import Finding, Interval, Secret
from vfl.audit.intervals import CONFIDENCE
from vfl.audit.sweeping import epsilon
from vfl.objectives.metrics import TITLES

SECRETS: dict[Secret, str] = {
    "labels": "Labels",
    "features": "Features",
    "embeddings": "Single rows",
    "integrity": "Backdoor",
    "members": "Customers",
}
SCALES: dict[Secret, str] = {
    "labels": "AUC",
    "features": "R²",
    "embeddings": "R²",
    "integrity": "success",
    "members": "AUC",
}
NOT_TRIED, NOT_RUN, INTERVAL = "not tried", "not run", f"{CONFIDENCE:.0%} interval"
NO_LEVEL_STOPS = (
    "No level stops a backdoor. One that scores low in a short run can still take in a longer one."
)
NO_PROOF = "A failed attack is no proof of safety: a better attack, or more side knowledge, may find more."

NOISE = 0.02  # a gain over the floor that chance alone can give
MOST = 0.75  # of the way from the floor to a perfect score


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"


def between(ends: Interval | None, show: Callable[[float], str] = figure) -> str:
    return "-" if ends is None else f"{show(ends[0])} to {show(ends[1])}"


def over_seeds(audit: Audit) -> str:
    return (
        f"Figures are means of {len(audit.runs)} runs, one for each seed. "
        f"A {INTERVAL} says how far the mean could move with other runs on these tables, and not on new data."
    )


def defenses(audit: Audit) -> list[str]:
    return [f"{defense['kind']} at “{defense['party']}”" for defense in audit.report["defenses"]]


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def size(count: float | None) -> str:
    if count is None:
        return "-"
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:.{0 if count >= 1e8 else 1}f} MB"


def quality_key(audits: Sequence[Audit]) -> str | None:
    """The main validation metric; None where no rows were held out."""
    return next((key for key in TITLES if audits[0].report["metrics"].get(key) is not None), None)


def secrets(audits: Sequence[Audit]) -> list[Secret]:
    """Those to report. Labels and features are always among them, so that "not tried" shows."""
    return [s for s in SECRETS if s in ("labels", "features") or any(audit.strongest(s) for audit in audits)]


def notes(audits: Sequence[Audit], refused: Mapping[str, str] | None) -> list[str]:
    missing = [f"{name} was not run. {reason}" for name, reason in (refused or {}).items()]
    return missing + [f"{audit.name}: {note}" for audit in audits for note in audit.notes]


def severity(finding: Finding | None) -> str:
    """ "high", "some", "none", or "untried"."""
    if finding is None or finding.score is None or finding.floor is None:
        return "untried"
    if (gain := finding.score - finding.floor) <= NOISE:
        return "none"
    return "high" if gain >= MOST * (1 - finding.floor) else "some"


def measures(audits: Sequence[Audit]) -> dict[str, list[str]]:
    """Quality and cost: a row for each measure, with a cell for each audit."""
    summaries, rows = [audit.summary() for audit in audits], {}
    if "sweep" in audits[0].report and any(map(epsilon, audits)):
        rows["ε"] = [f"{spent:,.3g}" if (spent := epsilon(audit)) else "-" for audit in audits]
    if key := quality_key(audits):
        rows[f"Validation {TITLES[key]}"] = [figure(summary.get(key)) for summary in summaries]
        rows[f"  {INTERVAL} of {TITLES[key]}"] = [between(audit.intervals.get(key)) for audit in audits]
        rows["  active party alone"] = [figure(audit.report["baseline"].get(key)) for audit in audits]
    rows |= {
        "Training time": [duration(summary["seconds"]) for summary in summaries],
        f"  {INTERVAL} of time": [between(audit.intervals.get("seconds"), duration) for audit in audits],
        "  whole run on the link": [duration(summary["link_seconds"]) for summary in summaries],
        "Sent by all": [size(summary["bytes"]) for summary in summaries],
        "Rounds": [f"{summary['rounds']:,}" for summary in summaries],
        "Peak memory of a party": [size(summary["peak_bytes"]) for summary in summaries],
    }
    return {name: cells for name, cells in rows.items() if set(cells) != {"-"}}
