"""Runs that are only measured: the folds of cross-validation, and the candidates of a search.

They share one alignment, keep no checkpoint, and run at the level's `for_trials`.

Assumes:  parties follow the protocol.
Reveals:  what each run does; and to the passive parties, which candidate is the best.
"""

import copy
import dataclasses
import math
from dataclasses import dataclass, field, replace

import numpy as np

from parties.data import Table
from parties.net import ACTIVE, PASSIVE, Array, Message, Roster
from vfl.objectives.metrics import Metrics, gain_sign, loss_of
from vfl.plan.disclosure import LIMITS, Disclosure, Fact, Topic, active_learns, limits, passives_learn
from vfl.plan.events import Exposure, Notice, Progress
from vfl.plan.terms import Terms
from vfl.runtime.division import Division
from vfl.runtime.family import Family
from vfl.runtime.session import Fitted, TrainingSession

BEST = Message("best_candidate", ACTIVE, PASSIVE, Array(np.int64))


@dataclass(frozen=True)
class Trials:
    """One party's means to train again on the rows of a session. It holds the table, which a run frees."""

    family: Family
    session: TrainingSession
    table: Table
    disclosures: list[Disclosure] = field(default_factory=list)  # of the candidates

    def further_facts(self, kept: Disclosure) -> list[Fact]:
        """What any candidate showed that the run which is kept does not say."""
        said, level, facts = (
            {text for texts in kept.sections.values() for text in texts},
            self.session.spec.terms.level,
            [],
        )
        for each in self.disclosures if level.for_trials == level else ():  # or else they showed less
            lines = [
                Fact(LIMITS, text) for topic, text in each.summary.items() if text != kept.summary[topic]
            ]
            lines += [
                Fact(head, text)
                for head, texts in each.sections.items()
                for text in texts
                if text not in said
            ]
            facts += [Fact(line.heading, f"From a candidate of the search: {line.text}") for line in lines]
        return facts

    def cross_validate(self, fitted: Fitted, terms: Terms) -> dict[str, list[float]]:
        """Each fold's metrics."""
        assert self.session.division is not None
        assert terms.folds is not None
        found: list[Metrics] = []
        for fold in self.session.division.folds(terms.folds, fitted.batches):
            self.session.net.notify(Progress("Cross-validating", len(found), terms.folds))
            found.append(self.family.train(self._session(terms, fold)).metrics)
        return {name: [metrics[name] for metrics in found] for name in found[0]}

    def search(self, division: Division) -> tuple[int, list[Metrics]]:
        """The place of the best candidate, and at the active party each one's metrics."""
        net, candidates, found, metric = self.session.net, self.session.spec.candidates, list[Metrics](), ""
        for terms in candidates:
            net.notify(Progress("Searching", len(found), len(candidates)))
            fitted = self.family.train(self._session(terms, division, is_candidate=True))
            self.disclosures.append(fitted.disclosure)
            metric = loss_of(fitted.target).metric if fitted.target else ""
            folds = self.cross_validate(fitted, terms) if terms.folds else None
            found.append(
                fitted.metrics if folds is None else {k: float(np.mean(v)) for k, v in folds.items()}
            )
        if net.is_active:
            gains = [gain_sign(metric) * metrics.get(metric, math.nan) for metrics in found]
            best = int(np.argmax(np.nan_to_num(gains, nan=-np.inf)))
            net.broadcast(BEST, np.array(best))
        elif not 0 <= (best := int(net.active.recv(BEST))) < len(candidates):
            raise net.active.broke_protocol("it chose a candidate that does not exist")
        return best, found

    def _session(self, terms: Terms, division: Division, is_candidate: bool = False) -> TrainingSession:
        session, quiet = self.session, copy.copy(self.session.net)

        def notify(event: object) -> None:  # the run whose model is kept gives the other warnings
            if is_candidate and isinstance(event, Exposure):
                session.net.notify(Notice(f"Candidate {len(self.disclosures) + 1}: {event.text}"))

        quiet.notify = notify
        level = terms.level.for_trials
        terms = dataclasses.replace(terms, level=level, baseline=False, calibration=False)
        spec = replace(
            session.spec, terms=terms, folder=None, candidates=(), is_trial=True, has_callbacks=False
        )
        trial = TrainingSession(
            quiet,
            spec,
            session.workers,
            self.table,
            session.start,
            {},
            division=division,
            last_epoch=session.last_epoch,
        )
        session.trials.append(trial.kept)
        return trial


def count_runs(terms: Terms) -> int:
    return (1 + terms.searched) * (1 + (terms.folds or 0))


def disclose_trials(terms: Terms, roster: Roster) -> list[Fact]:
    if not (terms.folds or terms.searched):
        return []
    runs, level = count_runs(terms), terms.level
    facts = limits(
        f"Folds and candidates make {runs} runs in all, and each shows what is said here of one."
        + f" All but the last run at {level.for_trials.name}, and open no weights."
        * (level.for_trials != level)
    )
    if level.gradient_receivers:
        facts.append(Fact(Topic.LABELS, f"The {runs} runs of folds or a search make those guesses better."))
        facts += limits(
            "Folds are made of whole batches, and keep the features. A linear model's folds thus repeat its "
            "equations in the labels. Any other run gives new ones, which the batch rule's warnings count. "
            "Candidates whose batches differ by a few rows give more than that: sums that can be subtracted."
        )
    if terms.folds:
        facts += active_learns(
            roster, "A prediction for every training row, from the fold that holds it out."
        )
    return facts + passives_learn(roster, *["Which candidate of the search did best."] * bool(terms.searched))
