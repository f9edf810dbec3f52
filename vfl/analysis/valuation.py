"""What each passive party adds to the validation metric, and each column. It works for any vertical model.

A model is trained for each coalition of passive parties, always on the rows that all of them hold. So a
party is valued for its columns, and not charged for the rows that it lacks.
"""

import copy
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from parties.data import Target
from parties.errors import InputError
from parties.party import Holder, Party
from parties.runners import Threads
from vfl.analysis.valuation_rows import ValuationRows, split_rows
from vfl.estimators.base import Estimator
from vfl.estimators.progress import VflWarning
from vfl.methods import Distill, Transfer
from vfl.objectives.losses import Scores
from vfl.objectives.metrics import auc_of_counts, gain_sign, loss_of, usual_metrics

RESAMPLES = 1000
EXACT_UP_TO = 5  # passive parties; beyond, orders of arrival are sampled
SAMPLED_ORDERS = 16
SHUFFLES = 3
MAX_SHUFFLED_COLUMNS = 200

Coalition = frozenset[str]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Metric:
    target: Target
    y: NDArray[Any]

    @property
    def name(self) -> str:
        return loss_of(self.target).metric

    def of(self, scores: Scores) -> Callable[[NDArray[Any]], float]:
        """The metric as a function of how often each row counts, which is quick to resample."""
        y = self.y
        if self.name == "rmse":
            return lambda counts: (
                self.target.scale * math.sqrt(np.average((scores[:, 0] - y) ** 2, 0, counts))
            )
        if self.target.task not in ("binary", "multiclass"):
            return lambda counts: usual_metrics(self.target, y, scores, counts)[self.name]
        if self.name == "accuracy":
            right = scores.argmax(axis=1) == y
            return lambda counts: float(np.average(right, 0, counts))
        ranks = np.unique(scores[:, 1], return_inverse=True)[1]
        return lambda counts: auc_of_counts(
            np.bincount(ranks, counts * (1 - y)), np.bincount(ranks, counts * y)
        )

    def scores(self, frame: pd.DataFrame) -> Scores:
        if columns := self.target.probabilities:
            return np.asarray(frame[list(columns)], np.float64)
        column = "prediction" if self.target.exposure is None else "rate"
        return (np.asarray(frame[[column]], np.float64) - self.target.mean) / self.target.scale


def appraise(
    estimator: Estimator,
    parties: Iterable[Party],
    *,
    importance: bool = True,
    say: Callable[[str], None] = lambda text: None,
) -> dict[str, Any]:
    """What `vfl value --json` prints. Gains are positive where a party helps, also in RMSE."""
    if estimator.model == "fedavg":
        raise InputError("Values are those of parties that add columns. Use a split, agg or boost model.")
    given, terms = {party.name: party for party in parties}, estimator.terms()
    roster = Threads().roster({name: party.role for name, party in given.items()})
    holders = {name: party for name, party in given.items() if isinstance(party, Holder)}
    for name, party in holders.items():
        estimator.load_family().check(terms, roster, party, estimator.modules_for(name, roster))
    say("Aligning")
    split, random = split_rows(holders, roster, terms), np.random.default_rng(terms.random_state)
    trainer = _Trainer(estimator, split, roster.active, [given[roster.dealer]] if roster.dealer else [], say)
    everyone, orders = frozenset(roster.passives), _orders(roster.passives, random)
    model = trainer.fit(everyone, baseline=True)
    metric = trainer.metric(model)
    frames = {frozenset[str](): trainer.alone(model, random), everyone: trainer.predict(model)}
    for order in orders:
        for coalition in (frozenset(order[:size]) for size in range(1, len(order))):
            if coalition not in frames:
                frames[coalition] = trainer.predict(trainer.fit(coalition))
    worth = _resample(metric, frames, random)
    gain = gain_sign(metric.name) * (worth[everyone] - worth[frozenset()])
    values = {name: gain_sign(metric.name) * value for name, value in shapley(worth, orders).items()}
    return {
        "level": terms.level.name,
        "model": terms.model,
        "metric": metric.name,
        "rows": {"train": model.report_["rows"]["train"], "validation": len(metric.y)},
        "alone": float(worth[frozenset()][0]),
        "together": float(worth[everyone][0]),
        "gain": float(gain[0]),
        "gain_interval": _interval(gain),
        "shapley": {name: float(value[0]) for name, value in values.items()},
        "shapley_intervals": {name: _interval(value) for name, value in values.items()},
        "exact": len(everyone) <= EXACT_UP_TO,
        "coalitions": [
            {"parties": sorted(members), metric.name: float(v[0])} for members, v in worth.items()
        ],
        "importance": trainer.importance(model, metric, worth[everyone][0], random) if importance else {},
    }


def shapley(worth: Mapping[Coalition, Floats], orders: Sequence[Sequence[str]]) -> dict[str, Floats]:
    """What each party adds to those before it, on average over the orders of arrival."""
    added: dict[str, list[Floats]] = {name: [] for name in sorted(orders[0])}
    for order in orders:
        for place, name in enumerate(order):
            added[name].append(worth[frozenset(order[: place + 1])] - worth[frozenset(order[:place])])
    return {name: np.mean(each, axis=0) for name, each in added.items()}


def _orders(names: Sequence[str], random: np.random.Generator) -> list[Sequence[str]]:
    if len(names) <= EXACT_UP_TO:
        return list(itertools.permutations(names))
    drawn = [random.permutation(names).tolist() for _ in range(SAMPLED_ORDERS // 2)]
    return [*drawn, *(order[::-1] for order in drawn)]  # each party comes as often early as late


def _resample(
    metric: Metric, frames: Mapping[Coalition, pd.DataFrame], random: np.random.Generator
) -> dict[Coalition, Floats]:
    """Each coalition's metric on the validation rows, then on each of the same bootstrap samples."""
    rows, measures = len(metric.y), [metric.of(metric.scores(frame)) for frame in frames.values()]
    samples = (np.bincount(random.integers(rows, size=rows), minlength=rows) for _ in range(RESAMPLES))
    table = [[each(counts) for each in measures] for counts in itertools.chain([np.ones(rows)], samples)]
    return dict(zip(frames, np.transpose(table), strict=True))


def _interval(values: Floats) -> list[float]:
    return [float(bound) for bound in np.nanpercentile(values[1:], [2.5, 97.5])]


@dataclass(frozen=True)
class _Trainer:
    estimator: Estimator
    split: ValuationRows
    active: str
    dealers: list[Party]
    say: Callable[[str], None]

    def fit(self, coalition: Coalition, baseline: bool = False) -> Estimator:
        self.say(f"Training with {', '.join(sorted(coalition))}")
        return self._fit([self.split.for_training(name) for name in sorted(coalition)], baseline)

    def _fit(self, passives: list[Holder], baseline: bool) -> Estimator:
        # The held-out rows are not in these tables. Early stopping takes its own from the others.
        terms, changes = self.estimator.terms(), dict[str, Any](align=None, baseline=baseline)
        if not terms.early_stopping:
            changes["validation_fraction"] = 0.0
        unneeded = {"folds": None, "calibration": False, "standard_errors": False, "partners": "all"}
        changes |= {key: value for key, value in unneeded.items() if key in self.estimator.parameter_names()}
        if methods := getattr(terms, "methods", ()):
            changes["methods"] = [method for method in methods if not isinstance(method, Distill | Transfer)]
        with warnings.catch_warnings():
            if not baseline:  # the first fit has given them
                warnings.simplefilter("ignore", VflWarning)
            parties = [self.split.for_training(self.active), *passives, *self.dealers]
            return copy.copy(self.estimator).set_params(**changes).fit(parties, progress=False)

    def predict(self, model: Estimator, copies: int = 1, changed: Holder | None = None) -> pd.DataFrame:
        parties = {name: self.split.for_scoring(name, copies) for name in model.roster_.holders}
        return model.predict(parties | ({changed.name: changed} if changed else {}), progress=False)

    def alone(self, model: Estimator, random: np.random.Generator) -> pd.DataFrame:
        try:
            return model.predict_alone(self.active, self.split.for_scoring(self.active))
        except InputError:  # P4 and users' own modules store no model of one party's columns
            self.say("Training with a partner whose rows are shuffled, which stands for none")
        name = model.roster_.passives[0]
        model = self._fit([self.split.for_training(name, random.permutation(self.split.train[name]))], False)
        held_out = {**self.split.held_out, name: random.permutation(self.split.held_out[name])}
        return self.predict(model, changed=ValuationRows(self.split.pools, {}, held_out).for_scoring(name))

    def metric(self, model: Estimator) -> Metric:
        target = Target.from_json(model.part(self.active).target)
        y = target.encode(self.split.pools[self.active].table, self.split.held_out[self.active])
        if target.task == "binary" and y.min() == y.max():
            raise InputError("The validation rows are all of one class. Raise validation_fraction.")
        return Metric(target, y)

    def importance(
        self, model: Estimator, metric: Metric, whole: float, random: np.random.Generator
    ) -> dict[str, dict[str, float]]:
        """What the metric loses when one column is shuffled among the validation rows."""
        found, each = {}, np.ones(len(metric.y))
        for name, pool in self.split.pools.items():
            if len(pool.features) > MAX_SHUFFLED_COLUMNS:
                self.say(
                    f'"{name}" has over {MAX_SHUFFLED_COLUMNS} columns, so they are not valued one by one'
                )
                continue
            self.say(f'Shuffling the columns of "{name}"')
            lost = {}
            for column in pool.features:
                rows = np.concatenate(
                    [random.permutation(self.split.held_out[name]) for _ in range(SHUFFLES)]
                )
                party = self.split.for_scoring(name, SHUFFLES, (column, rows))
                scores = np.split(metric.scores(self.predict(model, SHUFFLES, party)), SHUFFLES)
                lost[column] = gain_sign(metric.name) * float(
                    whole - np.mean([metric.of(s)(each) for s in scores])
                )
            found[name] = dict(sorted(lost.items(), key=lambda item: -item[1]))
        return found
