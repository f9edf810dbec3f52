"""What a fitted model does with new rows: predict, explain, evaluate and calibrate."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from parties.data import TableSpec
from parties.errors import InputError, suggest
from parties.net import Network, Roster
from parties.net.view import View
from parties.party import ActiveParty, Holder, Party, PassiveParty
from parties.runners import Program, Runner, Threads
from parties.runners.local import LocalRunner
from vfl.estimators.parameters import Parameters, not_fitted
from vfl.estimators.progress import watch
from vfl.objectives.decisions import check_threshold
from vfl.plan.losses import choose_metrics
from vfl.plan.terms import Terms
from vfl.store.folders import PartyModel

if TYPE_CHECKING:
    import pandas as pd

    from vfl.review.evaluation import Evaluation
    from vfl.review.observing import Observed
    from vfl.runtime.family import Family
    from vfl.runtime.prediction import PredictSpec

NewData = Mapping[str, Any] | Iterable[Party]  # each party's table by its name, or party objects


class FittedModel(Parameters):
    """The half of an `Estimator` that uses its trained parts."""

    terms_: Terms
    roster_: Roster
    parts_: dict[str, PartyModel]  # those of the parties that ran here
    staged_: tuple[Self, ...]  # of a lone party whose training was stopped while it saved
    prediction_views_: dict[str, View]  # with record=True
    _modules: dict[str, Any]
    _homes: dict[str, Path]
    _own_keys: Mapping[str, Mapping[str, Any]] = {}  # by party: those of `fit` that no folder holds

    @staticmethod
    def load_family() -> Family:
        """What trains and scores it. Import that in here, so that only a party's own process pays for it."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return bool(getattr(self, "parts_", None))

    def part(self, name: str) -> PartyModel:
        if name not in self.parts_:
            raise InputError(f'This model has no part for a party "{name}". {suggest(name, self.parts_)}')
        return self.parts_[name]

    def _own_part(self) -> PartyModel:
        """The active party's part where it is here."""
        if not self.__sklearn_is_fitted__():
            raise not_fitted(f"This {type(self).__name__} holds no model. Call fit first, or use vfl.load.")
        return self.parts_.get(self.roster_.active) or next(iter(self.parts_.values()))

    @property
    def classes_(self) -> NDArray[Any]:
        """In the user's spelling. Of two, the second is the positive one. Several labels give their names."""
        if not (target := self._own_part().target) or not (found := target["classes"] or target.get("names")):
            raise not_fitted("Only the active party's part of a classifier has classes.")
        return np.array(found, object if isinstance(found[0], str) else None)

    def requests(
        self, data: NewData, *, fallback: bool = False, record: bool = False, explain: bool = False
    ) -> dict[str, PredictSpec]:
        """What each party here needs to score its rows of `data`."""
        from vfl.runtime.prediction import PredictSpec

        self._own_part()
        named = dict(data) if isinstance(data, Mapping) else by_name(data)
        named.pop(self.roster_.dealer or "", None)
        requests = {}
        for name, rows in named.items():
            part, active = self.part(name), name == self.roster_.active
            keys = (name, "head") if active else (name,)
            modules = {key: self._modules[key] for key in keys if key in self._modules}
            party, terms = reader(part, rows, self._own_keys.get(name, {})), self.terms_.for_party(active)
            home = self._homes.get(name)
            staged = (model for model in self.staged_ if model.roster_ == self.roster_)
            others = tuple(
                model.requests({name: rows}, record=record, explain=explain)[name] for model in staged
            )
            classes = defense_classes(part.model.get("defenses", ()))
            requests[name] = PredictSpec(
                self.load_family,
                terms,
                part,
                party,
                modules,
                home,
                fallback,
                record,
                others,
                classes,
                explain,
            )
        return requests

    def trained_by(self, roster: Roster) -> Self:
        """This model; or, where only staged ones were trained by these parties, those."""
        found = [model for model in (self, *self.staged_) if model.roster_ == roster]
        if not found or found[0] is self:
            return self
        model = copy.copy(found[0])
        model.staged_ = tuple(found[1:])
        return model

    def predict(
        self,
        data: NewData,
        *,
        runner: Runner | None = None,
        fallback: bool = False,
        progress: bool | None = None,
        record: bool = False,
        threshold: float | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Aligns afresh, and scores every row of the active party's table, in its order.

        Args:
            data: for each party a DataFrame, a path or `(array, ids)`; or party objects, as for `fit`.
            fallback: score unmatched rows from the active party's columns alone.
            threshold: of two classes, predict the second from this probability on.
            explain: add the columns of `explain`.

        Returns:
            The ID columns, `status`, `prediction`, `p_<class>` for each class and a scorecard's `points`,
            under the index of the active party's DataFrame. It has no rows on a host where the active party
            does not run.
        """
        import pandas as pd

        from vfl.runtime.prediction import predict_party

        model = self._cutting_at(threshold)
        how = {"fallback": fallback, "explain": explain}
        outcome = model._run("predict", predict_party, data, runner, progress, record, **how)
        if record:
            self.prediction_views_ = model.prediction_views_
        return pd.DataFrame() if outcome is None else outcome.frame

    def predict_proba(self, data: NewData, **options: Any) -> NDArray[np.float64]:
        """A column for each of `classes_`, with NaN in unmatched rows. It takes the options of `predict`."""
        frame = self.predict(data, **options)
        if frame.empty:
            return np.empty((0, 0))
        return np.asarray(frame[[f"p_{name}" for name in self.classes_]], np.float64)

    def explain(self, data: NewData, **options: Any) -> pd.DataFrame:
        """`predict`, with each row's `base`, `contribution_<party>` and `reason_1` to `reason_4`.

        The base and the contributions add up to the logit, in regression to the prediction, or under a log
        link to the logarithm of the rate or hazard.
        """
        return self.predict(data, explain=True, **options)

    def evaluate(
        self,
        data: NewData,
        *,
        segment: str | None = None,
        threshold: float | None = None,
        runner: Runner | None = None,
        progress: bool | None = None,
        record: bool = False,
    ) -> Evaluation:
        """Scores rows for which the active party has labels, and measures the model on them.

        Args:
            segment: a column of the active party's table, by whose values the metrics are given too.
            threshold: the cut-off of the confusion table, for two classes.

        Returns:
            Where the active party does not run, an evaluation with only its own party's `stability`.
        """
        from vfl.review.evaluation import Evaluation

        model = self._cutting_at(threshold)
        functions = choose_metrics(self.get_params().get("metrics")) if "loss" in self.get_params() else {}
        observed = model._observe(data, segment, runner, progress, record)
        if record:
            self.prediction_views_ = model.prediction_views_
        return Evaluation(model._own_part(), observed, self._variables(), self.parameter_names(), functions)

    def score(self, data: NewData, **options: Any) -> float:
        """The accuracy, R² in regression, or the concordance of times. It takes the options of `evaluate`."""
        metrics = self.evaluate(data, **options).metrics
        return metrics.get("accuracy", metrics.get("r2", metrics.get("concordance", math.nan)))

    def calibrate(self, data: NewData, *, runner: Runner | None = None, progress: bool | None = None) -> Self:
        """Fits the probabilities to labelled rows that were not trained on. `save` keeps the result."""
        from vfl.objectives.decisions import Calibration
        from vfl.runtime.objective import NO_CALIBRATION
        from vfl.runtime.output import Decisions
        from vfl.store import schemas

        if (target := self._own_part().target) and target.get("names"):
            raise InputError(NO_CALIBRATION)
        rows, part = self._observe(data, None, runner, progress, False).rows, self._own_part()
        if rows is not None:
            found = Calibration.fit(rows.scores, rows.y, rows.weights).after(Decisions.of(part).calibration)
            model = part.model | {"calibration": schemas.CALIBRATION.dump(found)}
            self.parts_ = self.parts_ | {part.name: dataclasses.replace(part, model=model)}
        return self

    def _observe(
        self, data: NewData, segment: str | None, runner: Runner | None, progress: bool | None, record: bool
    ) -> Observed:
        from vfl.review.observing import observe_party

        program = partial(observe_party, segment)
        observed: Observed = self._run("evaluate", program, data, runner, progress, record, any_party=True)
        return observed

    def _variables(self) -> dict[str, pd.DataFrame]:
        """For a report: the tables that say what the model makes of each column, by their titles."""
        return {}

    def _cutting_at(self, threshold: float | None) -> Self:
        part = self._own_part()
        if threshold is None or part.target is None:
            return self
        check_threshold(threshold, 2 if part.target.get("names") else len(part.target["classes"]))
        model = copy.copy(self)
        model.parts_ = self.parts_ | {
            part.name: dataclasses.replace(part, terms=part.terms | {"threshold": float(threshold)})
        }
        return model

    def _run(
        self,
        command: str,
        program: Callable[[PredictSpec, Network], Any],
        data: NewData,
        runner: Runner | None,
        progress: bool | None,
        record: bool,
        *,
        fallback: bool = False,
        explain: bool = False,
        any_party: bool = False,
    ) -> Any:
        """The active party's outcome. Elsewhere None, or with `any_party` that of the party here."""
        from vfl.runtime.dealer import dealer_program

        self._own_part()
        runner = runner or Threads()
        model = self.trained_by(getattr(runner, "everyone", self.roster_))  # `Hosts` has a roster of its own
        requests, roster = (
            model.requests(data, fallback=fallback, record=record, explain=explain),
            model.roster_,
        )
        programs: dict[str, Program[Any]] = {name: partial(program, r) for name, r in requests.items()}
        if isinstance(runner, LocalRunner):
            self.check_complete(requests)
            if roster.dealer:
                programs[roster.dealer] = partial(dealer_program, command, record)
        elif runner.roster({name: request.party.role for name, request in requests.items()}) != roster:
            raise InputError(f"This model was trained by {', '.join(roster.names)}. Name the same parties.")
        leader = roster.active if roster.active in requests else next(iter(requests))
        with watch(leader, (), progress) as observe:
            outcomes = runner.run(roster, programs, observe)
        if record:
            self.prediction_views_ = {name: outcome.view for name, outcome in outcomes.items()}
        return outcomes[leader] if any_party or leader == roster.active else None

    def predict_alone(self, name: str, rows: Any, *, threshold: float | None = None) -> pd.DataFrame:
        """Scores a table with the model of one party's own columns. No partner takes part.

        The active party has one from `distill` or as its baseline, and a passive party from `transfer`.
        """
        from vfl.runtime.output import score_frame

        request = self._cutting_at(threshold).requests({name: rows}, fallback=True)[name]
        target = request.part.target or request.part.model.get("alone_target")
        part = dataclasses.replace(request.part, target=target)
        if (model := dataclasses.replace(request, part=part).local_model()) is None:
            raise InputError(
                f'"{name}" has no model of its own. '
                f'Train with methods = [{{ kind = "transfer", to = ["{name}"] }}].'
            )
        table = request.read()
        return score_frame(part, table, np.arange(len(table)), np.zeros(len(table), bool), None, model)

    def scores_at(self, name: str | None) -> bool:
        """Whether `predict` returns scores where only this party runs; None stands for all parties."""
        return name in (None, self.roster_.active)

    def check_complete(self, requests: Mapping[str, PredictSpec]) -> None:
        """Refuses to run all parties here while one lacks its part or its rows."""
        for name in self.roster_.holders:
            if name not in self.parts_:
                raise InputError(
                    f'The part of "{name}" is not here. Run each party on its own host, with --as.'
                )
            if name not in requests:
                raise InputError(f'Scoring needs the rows of "{name}" too. Give them: --data {name}=FILE.')


def defense_classes(defenses: Sequence[object]) -> tuple[type, ...]:
    if not defenses:
        return ()
    from vfl.defenses import DEFENSES  # which imports torch

    return DEFENSES.classes_of(defenses)


def by_name(parties: Iterable[Party]) -> dict[str, Party]:
    named: dict[str, Party] = {}
    for party in [parties] if isinstance(parties, Party) else parties:
        if not isinstance(party, Party):
            raise InputError(
                f"Expected a list of parties, and found a {type(party).__name__}. "
                "Wrap each table in vfl.ActiveParty or vfl.PassiveParty."
            )
        if party.name.casefold() in map(str.casefold, named):  # names become folders
            raise InputError(f'Two parties are named "{party.name}". Give each its own name.')
        named[party.name] = party
    return named


@dataclasses.dataclass(frozen=True)
class NewRows:
    """A file to score, with a job's keys for reading it."""

    data: Path | str
    keys: Mapping[str, Any]


def reader(part: PartyModel, rows: Any, own: Mapping[str, Any] | None = None) -> Holder:
    """A party that reads `rows` the way it read its training table, unless their keys say otherwise."""
    if isinstance(rows, Holder):
        return rows
    rows, keys = (rows.data, rows.keys) if isinstance(rows, NewRows) else (rows, {})
    data, ids = rows if isinstance(rows, tuple) else (rows, None)
    kind = ActiveParty if part.name == part.roster.active else PassiveParty
    reading = dataclasses.asdict(TableSpec.from_json(part.reading))
    if keys.keys() & {"table", "query"}:  # either replaces both
        reading |= {"table": None, "query": None}
    reading |= {"match_columns": part.match_columns, "preprocess": "untouched" not in part.preprocessor}
    return kind(part.name, data, ids=ids, **{**reading, **(own or {}), **keys})
