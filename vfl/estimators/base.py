"""What every estimator does: fit, predict and save."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from parties.data import TableSpec
from parties.errors import InputError, suggest
from parties.net import Roster
from parties.net.view import View
from parties.party import ActiveParty, Holder, Party, PassiveParty
from parties.runners import Observer, Program, Runner, Threads
from parties.runners.local import LocalRunner
from vfl.compat.families import ReleasedEstimator
from vfl.estimators.parameters import Parameters, Settings, not_fitted
from vfl.estimators.progress import Warnings, watch
from vfl.levels import LEVELS
from vfl.plan.terms import Modules, Terms, alignment_terms
from vfl.store.checkpoints import Checkpoints
from vfl.store.folders import PartyModel, holds_model, load_part, save_parts

if TYPE_CHECKING:
    import pandas as pd

    from vfl.plan.disclosure import Disclosure
    from vfl.runtime.family import Family
    from vfl.runtime.prediction import PredictSpec

NewData = Mapping[str, Any] | Iterable[Party]  # each party's table by its name, or party objects


class Estimator(Parameters, ReleasedEstimator):
    """The base of every kind of model. Parameters are stored as given, and checked by `fit`.

    After `fit`: `metrics_` and `baseline_` (the active party alone) on the validation rows, `history_` with
    one row an epoch, `disclosure_`, and `report_`, which is what `vfl train --json` prints.
    """

    model: ClassVar[str]  # its name in a job file and a model folder
    terms_class: ClassVar[type[Terms]] = Terms

    terms_: Terms
    roster_: Roster
    parts_: dict[str, PartyModel]  # those of the parties that ran here
    report_: dict[str, Any]
    views_: dict[str, View]  # with record=True
    kept_: dict[str, dict[str, Any]]
    staged_: tuple[Estimator, ...]  # of a lone party whose training was stopped while it saved

    @staticmethod
    def load_family() -> Family:
        """What trains and scores it. Import that in here, so that only a party's own process pays for it."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return bool(getattr(self, "parts_", None))

    def terms(self) -> Terms:
        """The parameters, checked."""
        names = {term.name for term in dataclasses.fields(self.terms_class)}
        return self.terms_class(**{name: value for name, value in self._settings().items() if name in names})

    def _settings(self) -> Settings:
        settings = self.get_params() | {"model": self.model}
        settings["level"] = LEVELS.choose(settings["level"])
        settings["align"], settings["ids"] = alignment_terms(settings.get("align"), settings.get("id_format"))
        return settings

    def modules_for(self, name: str, roster: Roster) -> Modules:
        """The estimator's own modules that a party is handed."""
        return {}

    def fit(
        self,
        parties: Iterable[Party],
        *,
        runner: Runner | None = None,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        overwrite: bool = False,
        callbacks: Sequence[Observer] = (),
        progress: bool | None = None,
        record: bool = False,
    ) -> Self:
        """Aligns the parties' rows, then trains.

        Args:
            runner: where the parties run: `Threads()` by default, `Processes()` or `Hosts(...)`.
            out: each party keeps checkpoints, its ledger and its finished model in `out/<party>/`.
            resume: go on from the newest checkpoint in `out` that all parties hold.
            overwrite: let the new model replace a finished one in `out`.
            callbacks: functions of a party's name and an event of `vfl.plan.events`. They only observe.
            progress: show progress on standard error; by default, in a terminal or notebook.
            record: keep every message of each party in `views_`.
        """
        from vfl.runtime.dealer import dealer_program
        from vfl.runtime.session import TrainSpec
        from vfl.runtime.training import train_party

        terms, runner, given = self.terms(), runner or Threads(), _by_name(parties)
        if resume and out is None:
            raise InputError("resume=True needs out=, the folder of the run to go on with.")
        roster = runner.roster({name: party.role for name, party in given.items()})
        holders = {name: party for name, party in given.items() if isinstance(party, Holder)}
        homes = {name: Path(out, name) for name in holders} if out is not None else {}
        programs: dict[str, Program[Any]] = dict.fromkeys(given, partial(dealer_program, "train", record))
        for name, party in holders.items():
            own_terms, modules = terms.for_party(name == roster.active), self.modules_for(name, roster)
            classes = _defense_classes(party.defenses)
            spec = TrainSpec(own_terms, party, modules, homes.get(name), resume, overwrite, record, classes)
            programs[name] = partial(train_party, self.load_family, spec)
        leader, shown = roster.active if roster.active in given else next(iter(given)), Warnings()
        with _offering_resume(homes.values()), watch(leader, [shown, *callbacks], progress) as observe:
            outcomes = runner.run(roster, programs, observe)

        modules = {name: party.bottom for name, party in holders.items()}
        modules.update(self.modules_for(roster.active, roster))
        self._adopt(terms, roster, {name: outcomes[name].part for name in holders}, modules, homes)
        self.report_["bytes_sent"] = {name: outcome.bytes_sent for name, outcome in outcomes.items()}
        self.report_["warnings"] = list(shown)
        self.views_ = {name: outcome.view for name, outcome in outcomes.items() if outcome.view}
        self.kept_ = {name: outcomes[name].kept for name in holders}
        return self

    @classmethod
    def restored(
        cls,
        terms: dict[str, Any],
        parts: dict[str, PartyModel],
        modules: Modules,
        homes: dict[str, Path],
    ) -> Self:
        """A fitted estimator from stored terms and parts. Use `vfl.load`."""
        settings = {**terms, "align": {**terms["align"], **terms["ids"]}}
        settings["id_format"] = settings["align"].pop("id_format", None)
        estimator = cls(**{name: settings[name] for name in cls.parameter_names() if name in settings})
        estimator._adopt(estimator.terms(), next(iter(parts.values())).roster, parts, modules, homes)
        return estimator

    def _adopt(
        self,
        terms: Terms,
        roster: Roster,
        parts: dict[str, PartyModel],
        modules: Modules,
        homes: dict[str, Path],
    ) -> None:
        if parts:
            terms = terms.linking_as(next(iter(parts.values())).terms)
        self.terms_, self.roster_, self.parts_, self.staged_ = terms, roster, parts, ()
        self._modules, self._homes = dict(modules), homes
        report = self._own_part().report if parts else {"level": terms.level.name, "model": terms.model}
        self.report_ = {key: copy.deepcopy(value) for key, value in report.items() if key != "history"}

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
    def metrics_(self) -> dict[str, float]:
        return dict(self._own_part().report["metrics"])

    @property
    def baseline_(self) -> dict[str, float]:
        return dict(self._own_part().report["baseline"])

    @property
    def history_(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._own_part().report["history"])

    @property
    def disclosure_(self) -> Disclosure:
        return self._own_part().disclosure

    def requests(
        self, data: NewData, *, fallback: bool = False, record: bool = False
    ) -> dict[str, PredictSpec]:
        """What each party here needs to score its rows of `data`."""
        from vfl.runtime.prediction import PredictSpec

        self._own_part()
        named = dict(data) if isinstance(data, Mapping) else _by_name(data)
        named.pop(self.roster_.dealer or "", None)
        requests = {}
        for name, rows in named.items():
            part, active = self.part(name), name == self.roster_.active
            keys = (name, "head") if active else (name,)
            modules = {key: self._modules[key] for key in keys if key in self._modules}
            party, terms = reader(part, rows), self.terms_.for_party(active)
            home = self._homes.get(name)
            staged = (model for model in self.staged_ if model.roster_ == self.roster_)
            others = tuple(model.requests({name: rows}, record=record)[name] for model in staged)
            classes = _defense_classes(part.model.get("defenses", ()))
            requests[name] = PredictSpec(
                self.load_family, terms, part, party, modules, home, fallback, record, others, classes
            )
        return requests

    def trained_by(self, roster: Roster) -> Estimator:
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
    ) -> pd.DataFrame:
        """Aligns afresh, and scores every row of the active party's table, in its order.

        Args:
            data: for each party a DataFrame, a path or `(array, ids)`; or party objects, as for `fit`.
            fallback: score unmatched rows from the active party's columns alone.

        Returns:
            The ID columns, `status`, `prediction`, and `p_<class>` for each class, under the index of the
            active party's DataFrame. It has no rows on a host where the active party does not run.
        """
        import pandas as pd

        from vfl.runtime.dealer import dealer_program
        from vfl.runtime.prediction import predict_party

        self._own_part()
        runner = runner or Threads()
        model = self.trained_by(getattr(runner, "everyone", self.roster_))  # `Hosts` has a roster of its own
        requests, roster = model.requests(data, fallback=fallback, record=record), model.roster_
        programs: dict[str, Program[Any]] = {name: partial(predict_party, r) for name, r in requests.items()}
        if isinstance(runner, LocalRunner):
            self.check_complete(requests)
            if roster.dealer:
                programs[roster.dealer] = partial(dealer_program, "predict", record)
        elif runner.roster({name: request.party.role for name, request in requests.items()}) != roster:
            raise InputError(f"This model was trained by {', '.join(roster.names)}. Name the same parties.")
        with watch(
            roster.active if roster.active in requests else next(iter(requests)), (), progress
        ) as observe:
            outcomes = runner.run(roster, programs, observe)
        if record:
            self.prediction_views_ = {name: outcome.view for name, outcome in outcomes.items()}
        return outcomes[roster.active].frame if roster.active in requests else pd.DataFrame()

    def predict_alone(self, name: str, rows: Any) -> pd.DataFrame:
        """Scores a table with the model of one party's own columns. No partner takes part.

        The active party has one from `distill` or as its baseline, and a passive party from `transfer`.
        """
        from vfl.runtime.prediction import score_frame

        request = self.requests({name: rows}, fallback=True)[name]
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

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes each party's part to `folder/<party>/`. Another run's model stays, unless `overwrite`."""
        run_id = self._own_part().run_id
        for name in self.parts_:
            home = Path(folder, name)
            if not overwrite and holds_model(home) and load_part(home).run_id != run_id:
                raise InputError(
                    f"{home} holds another model. Choose another folder, or pass overwrite=True."
                )
        if self.staged_:
            raise InputError(
                "This part's training was stopped while it saved, so only the active party knows which part "
                "counts. Finish it with resume=True at every party, then save."
            )
        save_parts(self.parts_, Path(folder))


@contextmanager
def _offering_resume(homes: Iterable[Path]) -> Iterator[None]:
    """Adds a note to whatever breaks a run that has left checkpoints. Wrong input has a remedy of its own."""
    try:
        yield
    except BaseException as error:
        is_break = not isinstance(error, InputError) or isinstance(error.__cause__, OSError)
        if is_break and any(Checkpoints.of_party(home).held() for home in homes):
            error.add_note(
                "The finished epochs are kept. To go on, run the same command with --resume "
                "(resume=True in Python), at every party."
            )
        raise


def _defense_classes(defenses: Sequence[object]) -> tuple[type, ...]:
    if not defenses:
        return ()
    from vfl.defenses import DEFENSES  # which imports torch

    return DEFENSES.classes_of(defenses)


def _by_name(parties: Iterable[Party]) -> dict[str, Party]:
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

    data: Path
    keys: Mapping[str, Any]


def reader(part: PartyModel, rows: Any) -> Holder:
    """A party that reads `rows` the way it read its training table, unless their keys say otherwise."""
    if isinstance(rows, Holder):
        return rows
    rows, keys = (rows.data, rows.keys) if isinstance(rows, NewRows) else (rows, {})
    data, ids = rows if isinstance(rows, tuple) else (rows, None)
    kind = ActiveParty if part.name == part.roster.active else PassiveParty
    reading = dataclasses.asdict(TableSpec.from_json(part.reading))
    return kind(part.name, data, ids=ids, **{"match_columns": part.match_columns, **reading, **keys})
