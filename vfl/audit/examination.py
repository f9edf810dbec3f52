"""Trains a job, attacks each party's view, and gathers the findings."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from parties.errors import InputError, suggest
from parties.party import Party
from parties.runners import Runner, Threads
from parties.runners.local import LocalRunner
from vfl.audit.family import family_of
from vfl.audit.findings import Finding, Secret, strongest
from vfl.audit.knowledge import Knowledge
from vfl.audit.trial import Trial
from vfl.audit.usage import Measured
from vfl.estimators.base import Estimator
from vfl.plan.disclosure import Disclosure
from vfl.plan.link import Link
from vfl.plan.options import to_json

FEWEST_ROWS = 50


@dataclass(frozen=True, kw_only=True)
class Scope:
    """How an audit is run.

    Args:
        knowledge: what attackers know beside their view.
        rows: about how many training rows to attack, in whole batches.
        attacks: the names of those to try; all by default.
        skip: the names of those to leave out. The backdoor costs a second training.
        link: the link for which time is estimated.
        runner: `Threads()` by default. Only `Processes()` can tell each party's peak memory.
    """

    knowledge: Knowledge = Knowledge()  # noqa: RUF009  (frozen)
    rows: int = 6000
    attacks: Sequence[str] | None = None
    skip: Sequence[str] = ()
    link: Link = Link()  # noqa: RUF009
    runner: Runner | None = None
    progress: bool | None = None

    def check(self, names: Sequence[str]) -> None:
        if not isinstance(self.rows, int) or self.rows < FEWEST_ROWS:
            raise InputError(
                f"rows = {self.rows!r} is too few to score an attack on. Give {FEWEST_ROWS} or more."
            )
        if self.runner is not None and not isinstance(self.runner, LocalRunner):
            raise InputError(
                "An audit needs every party's data on this machine. Use Threads() or Processes()."
            )
        for name in (*(self.attacks or ()), *self.skip):
            if _spelt(name) not in map(_spelt, names):
                raise InputError(f'There is no attack "{name}" on this model. {suggest(name, names)}')

    def wanted(self, name: str) -> bool:
        asked = self.attacks is None or _spelt(name) in map(_spelt, self.attacks)
        return asked and _spelt(name) not in map(_spelt, self.skip)


def _spelt(name: str) -> str:
    """On a command line, hyphens stand for spaces."""
    return str(name).replace("-", " ")


@dataclass(frozen=True)
class Audit:
    """One training, with its cost and what it leaked."""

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
        }

    def frame(self) -> pd.DataFrame:
        """A row for each attack by each party. `score` is missing where the attack was not tried."""
        columns = ["secret", "attack", "attacker", "victim", "score", "floor", "rows", "accuracy"]
        return pd.DataFrame([_row(finding) for finding in self.findings], columns=columns)

    def summary(self) -> dict[str, Any]:
        """One flat row: quality, cost and leakage."""
        report = self.report
        return {
            **report["metrics"],
            "seconds": report["seconds"]["train"],
            "link_seconds": report["link"]["seconds"],
            "bytes": sum(report["bytes_sent"].values()),
            "rounds": report["rounds"],
            "peak_bytes": max(report["peak_bytes"].values(), default=None),
            **self.leakage,
        }

    def to_json(self) -> dict[str, object]:
        return self.report | {
            "leakage": self.leakage,
            "knowledge": to_json(self.scope.knowledge),
            "attacks": [_row(finding) | {"columns": finding.columns} for finding in self.findings],
            "notes": self.notes,
        }


def _row(finding: Finding) -> dict[str, object]:
    return {"secret": finding.attack.secret, **vars(finding), "attack": finding.attack.name}


def examine(estimator: Estimator, parties: Iterable[Party], **scope: Any) -> Audit:
    """Trains a copy of the estimator and attacks each party's view. The keywords are those of `Scope`."""
    settings, family, parties = Scope(**scope), family_of(estimator), list(parties)
    settings.check(family.ATTACKS)
    runner = Measured(settings.runner or Threads())
    trial = Trial(
        estimator, parties, runner, settings.knowledge, settings.rows, settings.wanted, settings.progress
    )
    examined = family.examine(trial)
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
        examined.findings,
        disclosure,
        examined.notes,
        settings,
        examined.sees,
        dealer=roster.dealer is not None,
        shows_active_embeddings=level.shows_labels,
        tagline=level.tagline,
    )


def audit(estimator: Estimator, parties: Iterable[Party], **scope: Any) -> pd.DataFrame:
    """The findings of `examine`, a row for each attack."""
    return examine(estimator, parties, **scope).frame()
