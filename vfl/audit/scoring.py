"""The scorer: the only part of an audit that sees the truth.

It hands out the side knowledge, scores guesses on the other rows, and takes an attack's best guess. A guess
that is flipped, or has its columns in another order, counts as a hit.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata

from vfl.audit.attack import Attack, guesses_of, heading
from vfl.audit.findings import SIDE_KNOWLEDGE, Finding
from vfl.audit.knowledge import Flags, Floats, Guess, Knowledge, Known, Rows, draw
from vfl.audit.learners import FEWEST_ROWS, blend, learn, oriented, standardise
from vfl.audit.view import PartyView

OWN_LABELS = Attack(
    SIDE_KNOWLEDGE, "labels", "Uses no message: learns from its own columns and the labels that it knows."
)
COMBINED = Attack("combined", "labels", "Weighs all the other attacks' guesses by the labels that it knows.")
OWN_FEATURES = Attack(
    SIDE_KNOWLEDGE, "features", "Uses no message: learns from its own columns and the rows that it knows."
)

Evidence = Mapping[Attack, Sequence[Guess]]  # no guesses where the view gives an attack no input


class LabelCase:
    """One passive party against the labels. Hand an attack `known`, and never the case itself.

    Args:
        x: the attacker's own features of the attacked rows.
        y: their true labels, as the target encodes them. It may stop short of x: only rows that it has are
            granted and scored.
        held: which of x's rows the attacker holds, if it lacks some. The others are left out too.
    """

    def __init__(
        self,
        attacker: str,
        victim: str,
        x: Floats,
        y: NDArray[Any],
        classes: int,
        knowledge: Knowledge,
        held: Flags | None = None,
    ) -> None:
        self._names, self._x = (attacker, victim), x
        self._is_multiclass = classes > 2
        values = np.eye(classes)[y] if self._is_multiclass else _secret(y)
        usable = np.arange(len(y)) if held is None else np.flatnonzero(held[: len(y)])
        rows = draw(usable, knowledge.labels)
        self.known = Known(rows, values[rows], victim)
        self._scored = np.setdiff1d(usable, rows)
        # A number is scored as two classes, above its median and not.
        self._truth = (values > (0 if _are_flags(values) else np.median(values)))[self._scored]

    def evidence(self, attacks: Iterable[Attack], view: PartyView) -> dict[Attack, list[Guess]]:
        shape = len(self._x), [self.known.columns]
        return {heading(attack): guesses_of(attack, view, _copy(self.known), *shape) for attack in attacks}

    def findings(self, evidence: Evidence) -> list[Finding]:
        """The floor, each attack (alone, and with the floor's model), and all of them together."""
        priors = learn(self._x, self.known)
        floor = self._finding(OWN_LABELS, priors, None)
        found, chosen = [_own(floor, self.known)], []
        for attack, guesses in evidence.items():
            if guesses and len(self.known) >= FEWEST_ROWS:
                chosen.append(max(guesses, key=lambda guess: oriented(guess, self.known)[1]))
                guesses = [*guesses, *(blend([priors[-1], guess], self.known) for guess in guesses)]
            found.append(self._finding(attack, guesses, floor))
        if len(chosen) > 1:
            # Weights fitted to a few known labels can do worse than one part alone, which is a weighing too.
            blended = self._finding(COMBINED, [blend([priors[-1], *chosen], self.known)], floor)
            best = max([blended, *found], key=lambda finding: finding.score or 0)
            found.append(dataclasses.replace(best, attack=COMBINED))
        return found

    def _finding(self, attack: Attack, guesses: Sequence[Guess], floor: Finding | None) -> Finding:
        filled = [_filled(guess)[self._scored] for guess in guesses]
        scores = [auc for guess in filled if (auc := label_auc(guess, self._truth)) is not None]
        score = max(scores, default=None)
        hits = [label_accuracy(guess, self._truth) for guess in filled if self._is_multiclass]
        least = floor.score if floor else score
        return Finding(attack, *self._names, score, least, len(self._scored), max(hits, default=None))


class FeatureCase:
    """One party against another's prepared features. Hand an attack `known`, and never the case itself.

    Args:
        x: the attacker's own features of the attacked rows.
        truth: the victim's features, whose columns are `names`.
        granted: the rows whose features the attacker knows.
        held: which rows both parties hold, if either lacks some. The others are never granted or scored.
    """

    def __init__(
        self,
        attacker: str,
        victim: str,
        x: Floats,
        truth: Floats,
        names: Sequence[str],
        granted: Rows,
        held: Flags | None = None,
    ) -> None:
        self._held = np.ones(len(truth), bool) if held is None else held
        granted = granted[self._held[granted]]
        self._names, self._truth, self._columns = (attacker, victim), truth, names
        self.known = Known(granted, truth[granted].astype(np.float64), victim)
        self._priors = learn(x, self.known)

    def evidence(self, attacks: Iterable[Attack], view: PartyView, rows: Rows) -> dict[Attack, list[Guess]]:
        return {heading(each): guesses_of(each, view, self.known.within(rows), len(rows)) for each in attacks}

    def findings(self, evidence: Evidence, rows: Rows, with_floor: bool = True) -> list[Finding]:
        """Scores guesses that have a row for each of `rows`."""
        unknown = self._held[rows] & ~np.isin(rows, self.known.rows)
        truth = self._truth[rows[unknown]]
        varying = np.flatnonzero(np.ptp(truth, axis=0) > 0) if len(truth) > 2 else np.arange(0)

        def finding(attack: Attack, guesses: Sequence[Guess], floor: Finding | None) -> Finding:
            each = [feature_r2(guess[unknown], truth[:, varying]) for guess in guesses if len(varying)]
            best = max(each, key=np.mean, default=np.empty(0))
            score = float(best.mean()) if each else None
            columns = {self._columns[int(j)]: float(value) for j, value in zip(varying, best, strict=False)}
            return Finding(
                attack, *self._names, score, floor.score if floor else score, len(truth), None, columns
            )

        floor = finding(OWN_FEATURES, [prior[rows] for prior in self._priors], None)
        return [_own(floor, self.known)] * with_floor + [
            finding(attack, guesses, floor) for attack, guesses in evidence.items()
        ]


def _are_flags(values: NDArray[Any]) -> bool:
    return bool(np.isin(values, (0, 1)).all())


def _secret(y: NDArray[Any]) -> Floats:
    """Every label of a list; the event beside a time; the value beside an exposure."""
    values = y.astype(np.float64).reshape(len(y), -1)
    if _are_flags(values):
        return values
    return values[:, -1:] if _are_flags(values[:, -1]) and np.ptp(values[:, -1]) else values[:, :1]


def _copy(known: Known) -> Known:
    """An attack may change what it is handed."""
    return Known(known.rows.copy(), known.values.copy(), known.victim)


def _own(floor: Finding, known: Known) -> Finding:
    """With nothing to learn from, the floor is chance, and no attack."""
    return floor if len(known) >= FEWEST_ROWS else dataclasses.replace(floor, score=None, columns={})


def read_rows(attack: Attack, attacker: str, victim: str, guess: Guess, truth: Floats) -> Finding:
    """R² on the rows that the attack says it read, against the variance of all. It grants no knowledge."""
    read = np.isfinite(guess).all(axis=1)
    error = np.square(guess[read] - truth[read]).mean() / truth.var(axis=0).mean() if read.any() else 1.0
    return Finding(attack, attacker, victim, max(0.0, 1 - float(error)), 0.0, int(read.sum()))


def label_auc(guess: Guess, truth: NDArray[np.bool_]) -> float | None:
    """The mean over classes of the AUC of one against the rest; None if the rows hold one class."""
    ones = truth.sum(axis=0)
    present = (ones > 0) & (ones < len(truth))
    if not present.any():
        return None
    truth, ones = truth[:, present], ones[present]
    aucs = (rankdata(guess, axis=0).T @ truth - ones * (ones + 1) / 2) / (ones * (len(truth) - ones))
    aucs = np.maximum(aucs, 1 - aucs)
    return float(aucs[linear_sum_assignment(aucs, maximize=True)].mean())


def label_accuracy(guess: Guess, truth: NDArray[np.bool_]) -> float:
    tables = (np.eye(guess.shape[1])[(sign * guess).argmax(axis=1)].T @ truth for sign in (1, -1))
    return max(float(t[linear_sum_assignment(t, maximize=True)].sum()) for t in tables) / len(truth)


def feature_r2(guess: Guess, truth: Floats) -> Floats:
    """For each feature, the share of its variance that the column matched to it explains."""
    squares = np.square(standardise(truth).T @ standardise(guess) / len(truth)).clip(max=1)
    matched, pairs = np.zeros(len(squares)), linear_sum_assignment(squares, maximize=True)
    matched[pairs[0]] = squares[pairs]
    return matched


def _filled(guess: Guess) -> Guess:
    """Rows without a guess go to the middle."""
    masked = np.ma.masked_invalid(guess)
    filled: Guess = np.where(np.isfinite(guess), guess, masked.mean(axis=0).filled(0))
    return filled
