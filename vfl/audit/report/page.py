"""One self-contained page for a risk officer: what leaked, at what cost, who sees what, what was tried."""

from collections.abc import Iterator, Mapping, Sequence

from vfl.audit.examination import Audit
from vfl.audit.findings import Attack, Finding, Secret
from vfl.audit.report import words
from vfl.audit.report.words import SCALES, SECRETS, figure, severity
from vfl.objectives.metrics import TITLES
from vfl.review.charts import Bar, Bars, Curve, Point
from vfl.review.pages import render, templates

MEANINGS: dict[Secret, str] = {
    "labels": "How well a partner ranks rows by their label: 0.5 is a coin toss, and 1 is every label.",
    "features": "How much of a partner's columns the label holder rebuilds: 0 is nothing, and 1 is all.",
    "integrity": "The share of marked rows that a cheating partner turns to the class that it wants.",
}

_TEMPLATES = templates("vfl.audit.report")
_TEMPLATES.filters["figure"] = figure


def page(title: str, job: str, audits: Sequence[Audit], refused: Mapping[str, str] | None = None) -> str:
    """`audits` are one job's, at each level or strength of a defence. `refused` says why any are missing."""
    first = audits[0]
    names = dict.fromkeys(name for found in first.findings for name in (found.attacker, found.victim))
    rebuilt = {audit.name: found for audit in audits if (found := audit.strongest("features"))}
    return render(
        _TEMPLATES,
        "page.html",
        title=title,
        job=job,
        words=words,
        audits=audits,
        partners=[name for name in names if name != first.active],
        quality=words.quality_key(audits),
        secrets=words.secrets(audits),
        dealt=list(dict.fromkeys(audit.report["level"] for audit in audits if audit.dealer)),
        open_to_partners=list(dict.fromkeys(a.report["level"] for a in audits if a.shows_active_embeddings)),
        leaks=[plot for secret in MEANINGS for plot in _leaks(audits, secret)],
        costs=_costs(audits) if len(audits) > 1 else [],
        rebuilt=rebuilt,
        # Columns that are rebuilt best where least is rebuilt stay exposed whatever is chosen.
        exposed=min(rebuilt.values(), key=lambda finding: finding.score or 0, default=None),
        tried=_tried(audits),
        refused=refused or {},
        notes=words.notes(audits, None),
    )


def _leaks(audits: Sequence[Audit], secret: Secret) -> Iterator[Bars | Curve]:
    title, first = f"{SECRETS[secret]} ({SCALES[secret]})", audits[0]
    if not (scored := [(audit.name, found) for audit in audits if (found := audit.strongest(secret))]):
        return
    if len(audits) == 1:
        tried = (f for f in first.findings if f.attack.secret == secret and f.score is not None)
        headline = [f for f in tried if (f.attacker == first.active) == (secret == "features")]
        best = {found.attack.name: found for found in sorted(headline, key=lambda f: f.score or 0)}
        scored = sorted(best.items(), key=lambda item: -(item[1].score or 0))
    rows = [Bar(name, f.score or 0, figure(f.score), f.floor, severity(f)) for name, f in scored]
    yield Bars(title, f"{MEANINGS[secret]} The tick is the floor.", rows, 0.5 * (secret == "labels"), 1)
    if (key := words.quality_key(audits)) and "sweep" in first.report:
        qualities = {audit.name: audit.report["metrics"][key] for audit in audits}
        yield Curve(
            f"Quality against leaked {secret}",
            "Further left leaks less. The upright line is the floor.",
            [Point(name, found.score or 0, qualities[name]) for name, found in scored],
            (title, f"Validation {TITLES[key]}"),
            scored[0][1].floor or 0,
        )


def _costs(audits: Sequence[Audit]) -> list[Bars]:
    summaries = {audit.name: audit.summary() for audit in audits}
    times = [Bar(name, s["link_seconds"], words.duration(s["link_seconds"])) for name, s in summaries.items()]
    sent = [Bar(name, s["bytes"], words.size(s["bytes"])) for name, s in summaries.items()]
    return [Bars("Time on the link", "Alignment and training.", times), Bars("Data sent", "By all.", sent)]


def _tried(audits: Sequence[Audit]) -> dict[tuple[str, str, Secret], dict[Attack, dict[str, Finding]]]:
    """By attacker, victim and secret; then by attack; then by audit."""
    fronts: dict[tuple[str, str, Secret], dict[Attack, dict[str, Finding]]] = {}
    for audit in audits:
        for finding in audit.findings:
            front = fronts.setdefault((finding.attacker, finding.victim, finding.attack.secret), {})
            front.setdefault(finding.attack, {})[audit.name] = finding
    return fronts
