"""Trains a job, attacks each party's view, and gathers the findings."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from parties.data import Target
from parties.party import Holder, Party
from parties.runners import Threads
from vfl.audit import any_model, members
from vfl.audit.attack import heading
from vfl.audit.family import Family, attacks_of, family_of
from vfl.audit.findings import Finding, Interval, Secret, strongest
from vfl.audit.intervals import CONFIDENCE, interval, mean_findings, means
from vfl.audit.scope import Scope
from vfl.audit.trial import Examined, Trial
from vfl.audit.usage import Measured
from vfl.estimators.base import Estimator
from vfl.objectives.targets import loss_of
from vfl.plan.disclosure import Disclosure
from vfl.plan.options import to_json

_SHARES = ("auc", "accuracy", "r2", "ks", "concordance", "coverage")  # metrics that cannot exceed 1
_SCORED_AS = {
    "multilabel": "Attacks on labels are scored by their mean AUC over the list of labels.",
    "rate": "Attacks on labels are scored on the label's value. No attack on the exposure was tried.",
    "survival": "Attacks on labels are scored on whether the event came, or on the time where it always did. "
    "No other attack on the times was tried.",
}
_PARTIAL = (
    'Under partners = "any", a partner is sent as much about the rows that it lacks as about its own, but '
    "not their IDs. No attack was tried on whose rows those are."
)
_HEADLINES: dict[str, Secret] = {
    "label_auc": "labels",
    "feature_r2": "features",
    "backdoor_success": "integrity",
}


@dataclass(frozen=True)
class Audit:
    """One training, with its cost and what it leaked; or the mean of several, which are its `runs`."""

    name: str  # the level, or the point of a sweep
    active: str
    report: dict[str, Any]  # as `vfl train --json` prints it, with the cost over a link
    findings: list[Finding]
    disclosure: Disclosure
    notes: list[str]
    scope: Scope
    sees: tuple[str, str] | None
    dealer: bool = False  # the run rested on one
    shows_active_embeddings: bool = False  # to the passive parties
    tagline: str = ""  # of the level
    runs: Sequence["Audit"] = ()  # one for each seed, where there are several

    def strongest(self, secret: Secret) -> Finding | None:
        """For features, among the active party's attacks: those on its own features are only listed."""
        return strongest(self.findings, secret, self.active if secret == "features" else None)

    @property
    def leakage(self) -> dict[str, object]:
        labels, features = self.strongest("labels"), self.strongest("features")
        backdoor, read = self.strongest("integrity"), self.strongest("embeddings")
        return {
            "label_auc": labels and labels.score,
            "label_auc_floor": labels and labels.floor,
            "label_attack": labels and labels.attack.name,
            "feature_r2": features and features.score,
            "feature_r2_floor": features and features.floor,
            "feature_attack": features and features.attack.name,
            "backdoor_success": backdoor and backdoor.score,
            "backdoor_success_floor": backdoor and backdoor.floor,
            "embeddings_read": read and read.rows,
            "membership_auc": (held := self.strongest("members")) and held.score,
        }

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        """Of the means over seeds, under the keys of `summary`, and `baseline_<metric>`."""
        if not self.runs:
            return {}
        rows = [run._measures() | _prefixed("baseline_", run.report["baseline"]) for run in self.runs]
        found = {
            key: interval((row.get(key) for row in rows), 1.0 if key.endswith(_SHARES) else math.inf)
            for key in rows[0]
        }
        for key, secret in _HEADLINES.items():
            found[key] = finding.interval if (finding := self.strongest(secret)) else None
        return {key: ends for key, ends in found.items() if ends}

    def frame(self) -> pd.DataFrame:
        """A row for each attack by each party. `score` is missing where the attack was not tried."""
        columns = ["secret", "attack", "attacker", "victim", "score", "floor", "rows", "accuracy"]
        rows = [_row(finding) | _ends("score", finding.interval) for finding in self.findings]
        return pd.DataFrame(rows, columns=columns + ["score_low", "score_high"] * bool(self.runs))

    def summary(self) -> dict[str, Any]:
        """One flat row: quality, cost and leakage. Over seeds, each mean also has a `_low` and a `_high`."""
        row: dict[str, Any] = {}
        for key, value in (self._measures() | self.leakage).items():
            row |= {key: value, **_ends(key, self.intervals.get(key))}
        return row

    def _measures(self) -> dict[str, Any]:
        report = self.report
        return {
            **report["metrics"],
            "seconds": report["seconds"]["train"],
            "link_seconds": report["link"]["seconds"],
            "bytes": sum(report["bytes_sent"].values()),
            "rounds": report["rounds"],
            "peak_bytes": max(report["peak_bytes"].values(), default=None),
        }

    def to_json(self) -> dict[str, object]:
        found = self.report | {
            "leakage": self.leakage,
            "knowledge": to_json(self.scope.knowledge),
            "attacks": [_row(finding) | {"columns": finding.columns} for finding in self.findings],
            "notes": self.notes,
        }
        if self.runs:
            found["confidence"], found["intervals"] = CONFIDENCE, self.intervals
            found["seeds"] = [{"seed": seed, **run.summary()} for seed, run in enumerate(self.runs)]
        return found


def _ends(key: str, ends: Interval | None) -> dict[str, float]:
    return {f"{key}_low": ends[0], f"{key}_high": ends[1]} if ends else {}


def _prefixed(prefix: str, table: dict[str, Any]) -> dict[str, Any]:
    return {prefix + key: value for key, value in table.items()}


def _row(finding: Finding) -> dict[str, object]:
    return {"secret": finding.attack.secret, **vars(finding), "attack": finding.attack.name}


def examine(estimator: Estimator, parties: Iterable[Party], **scope: Any) -> Audit:
    """Trains a copy of the estimator and attacks each party's view. The keywords are those of `Scope`."""
    settings, family, parties = Scope(**scope), family_of(estimator), list(parties)
    settings.check(attacks_of(family))
    runs = [_examine(family, estimator, parties, settings, seed) for seed in range(settings.seeds)]
    return runs[0] if len(runs) == 1 else _mean(runs, _splits(estimator, parties))


def _examine(family: Family, estimator: Estimator, parties: list[Party], settings: Scope, seed: int) -> Audit:
    runner = Measured(settings.runner or Threads())
    own = [attack for attack in settings.own(attacks_of(family)) if not settings.skips(attack.name)]
    given = settings.knowledge, settings.rows, settings.wanted, settings.progress, own, seed
    trial = Trial(estimator, parties, runner, *given)
    is_hidden = estimator.terms().align.hides_rows
    examined = _with_own_attacks((members.examine_hidden if is_hidden else family.examine)(trial), trial)
    model = examined.model
    report: dict[str, Any] = copy.deepcopy(model.report_) | runner.report(
        settings.link, sum(model.report_["seconds"].values())
    )
    # Defences are each owner's own business, but whoever audits holds every part.
    report["defenses"], sections = [], dict(model.disclosure_.sections)
    for name, part in model.parts_.items():
        report["defenses"] += [{"party": name, **defense} for defense in part.report.get("defenses", [])]
        sections |= {key: texts for key, texts in part.disclosure.sections.items() if key not in sections}
    disclosure = dataclasses.replace(model.disclosure_, sections=sections)
    level, roster = model.terms_.level, model.roster_
    return Audit(
        level.name,
        roster.active,
        report,
        examined.findings + members.attack(model, trial),
        disclosure,
        examined.notes + _scored_as(model) + [_PARTIAL] * model.terms_.is_partial(roster),
        settings,
        examined.sees,
        dealer=roster.dealer is not None,
        shows_active_embeddings=level.shows_labels,
        tagline=level.tagline,
    )


def _scored_as(model: Estimator) -> list[str]:
    """A note, where a row's label is more than one value."""
    stored = model.part(model.roster_.active).target
    note = stored and _SCORED_AS.get(loss_of(Target.from_json(stored)).task)
    return [note] if note else []


def _with_own_attacks(examined: Examined, trial: Trial) -> Examined:
    """A user's attacks that the model's own audit did not run get the recorded messages, or a note."""
    findings, model = list(examined.findings), examined.model
    left = [attack for attack in trial.attacks(()) if all(f.attack != heading(attack) for f in findings)]
    if left and any_model.is_recorded(model) and not model.terms_.align.hides_rows:
        there = {(f.attack, f.attacker, f.victim) for f in findings}
        found = any_model.attack_recorded(model, trial, left)
        findings += [f for f in found if (f.attack, f.attacker, f.victim) not in there]
    notes = [
        f'The attack "{attack.name}" was not tried, since the audit of this model cannot give it a view.'
        for attack in left
        if all(finding.attack != heading(attack) for finding in findings)
    ]
    return dataclasses.replace(examined, findings=findings, notes=[*examined.notes, *notes])


def _splits(estimator: Estimator, parties: list[Party]) -> list[str]:
    """A note, where seeds cannot hold out other rows."""
    specs = [party.spec for party in parties if isinstance(party, Holder)]
    if any(spec.validation_column is not None or spec.validation_from is not None for spec in specs):
        return ["The job chooses its validation rows, so all seeds have the same ones."]
    return [] if estimator.terms().validation_fraction else ["No row is held out, so all seeds train on all."]


def _mean(runs: list[Audit], notes: list[str]) -> Audit:
    """What is not averaged, such as the disclosure, is the first run's: that of the job itself."""
    first, reports = runs[0], [run.report for run in runs]
    averaged = ("metrics", "baseline", "seconds", "bytes_sent", "peak_bytes", "link")
    report = first.report | {key: means([each[key] for each in reports]) for key in averaged}
    report |= means([{key: each[key] for key in ("rounds", "epochs")} for each in reports])
    notes = notes + first.notes
    for seed, run in enumerate(runs):
        notes += [f"Seed {seed}: {note}" for note in run.notes if note not in first.notes]
    findings = mean_findings(run.findings for run in runs)
    return dataclasses.replace(first, report=report, findings=findings, notes=notes, runs=runs)


def audit(estimator: Estimator, parties: Iterable[Party], **scope: Any) -> pd.DataFrame:
    """The findings of `examine`, a row for each attack."""
    return examine(estimator, parties, **scope).frame()
