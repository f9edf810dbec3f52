"""What every estimator does: fit, predict and save."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from parties.errors import InputError
from parties.net import Roster
from parties.net.view import View
from parties.party import Holder, Party
from parties.runners import Observer, Program, Runner, Threads
from vfl.compat.families import ReleasedEstimator
from vfl.estimators.fitted import FittedModel, by_name, defense_classes
from vfl.estimators.parameters import Settings
from vfl.estimators.progress import Warnings, watch
from vfl.levels import LEVELS
from vfl.methods import METHODS
from vfl.networks.method import Method
from vfl.plan.losses import choose_loss, choose_metrics
from vfl.plan.terms import Modules, Terms, alignment_terms
from vfl.store.checkpoints import Checkpoints
from vfl.store.folders import PartyModel, holds_model, load_part, save_parts

if TYPE_CHECKING:
    import pandas as pd

    from vfl.plan.disclosure import Disclosure

_LOSS_TERMS = [term for term in dataclasses.fields(Terms) if term.name in ("loss", "metrics")]


class Estimator(FittedModel, ReleasedEstimator):
    """The base of every kind of model. Parameters are stored as given, and checked by `fit`.

    After `fit`: `metrics_` and `baseline_` (the active party alone) on the validation rows, `history_` with
    one row an epoch, `disclosure_`, and `report_`, which is what `vfl train --json` prints.
    """

    model: ClassVar[str]  # its name in a job file and a model folder
    terms_class: ClassVar[type[Terms]] = Terms

    report_: dict[str, Any]
    views_: dict[str, View]  # with record=True
    kept_: dict[str, dict[str, Any]]

    def terms(self) -> Terms:
        """The parameters, checked."""
        names = {term.name for term in dataclasses.fields(self.terms_class)}
        if not {"loss", "metrics"} <= set(
            self.parameter_names()
        ):  # a user's model may mean its own thing by one
            names -= {term.name for term in dataclasses.fields(self.terms_class) if term in _LOSS_TERMS}
        return self.terms_class(**{name: value for name, value in self._settings().items() if name in names})

    def _settings(self) -> Settings:
        settings = self.get_params() | {"model": self.model}
        settings["level"] = LEVELS.choose(settings["level"])
        settings["align"], settings["ids"] = alignment_terms(settings.get("align"), settings.get("id_format"))
        if "methods" in settings and hasattr(self.terms_class, "methods"):
            given = settings["methods"]
            listed = given if isinstance(given, list | tuple) else [given]
            settings["methods"] = tuple(m if isinstance(m, Method) else METHODS.choose(m) for m in listed)
        if "metrics" in settings and "loss" in settings:
            settings["loss"] = choose_loss(settings["loss"])
            settings["metrics"] = choose_metrics(settings["metrics"])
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
        init: Estimator | None = None,
    ) -> Self:
        """Aligns the parties' rows, then trains.

        Args:
            runner: where the parties run: `Threads()` by default, `Processes()` or `Hosts(...)`.
            out: each party keeps checkpoints, its ledger and its finished model in `out/<party>/`.
            resume: go on from the newest checkpoint in `out` that all parties hold.
            overwrite: let the new model replace a finished one in `out`.
            callbacks: functions of a party's name and an event of `vfl.plan.events`, such as each `Step`'s
                loss. One that raises `vfl.StopTraining` ends training with that epoch, and keeps the model.
            progress: show progress on standard error; by default, in a terminal or notebook.
            record: keep every message of each party in `views_`.
            init: an earlier model to start from. Its preprocessing is kept, and its weights or trees go on.
        """
        return self._fit(
            self.terms(), parties, runner, out, resume, overwrite, callbacks, progress, record, init
        )

    def _fit(
        self,
        terms: Terms,
        parties: Iterable[Party],
        runner: Runner | None,
        out: str | os.PathLike[str] | None,
        resume: bool,
        overwrite: bool,
        callbacks: Sequence[Observer],
        progress: bool | None,
        record: bool,
        init: Estimator | None = None,
        candidates: Sequence[Terms] = (),
        split: int = 0,
    ) -> Self:
        from vfl.runtime.dealer import dealer_program
        from vfl.runtime.session import TrainSpec
        from vfl.runtime.training import train_party

        runner, given = runner or Threads(), by_name(parties)
        if not isinstance(init, Estimator | None):
            raise InputError(
                f"init is a {type(init).__name__}. Give a fitted model, as vfl.load(folder) does."
            )
        if resume and out is None:
            raise InputError("resume=True needs out=, the folder of the run to go on with.")
        roster = runner.roster({name: party.role for name, party in given.items()})
        holders = {name: party for name, party in given.items() if isinstance(party, Holder)}
        homes = {name: Path(out, name) for name in holders} if out is not None else {}
        programs: dict[str, Program[Any]] = dict.fromkeys(given, partial(dealer_program, "train", record))
        for name, party in holders.items():
            own_terms, modules = terms.for_party(name == roster.active), self.modules_for(name, roster)
            classes = defense_classes(party.defenses)
            spec = TrainSpec(own_terms, party, modules, homes.get(name), resume, overwrite, record, classes)
            searched = tuple(each.for_party(name == roster.active) for each in candidates)
            spec = dataclasses.replace(
                spec,
                init=_first_part(init, name),
                candidates=searched,
                has_callbacks=bool(callbacks),
                split=split,
            )
            programs[name] = partial(train_party, self.load_family, spec)
        leader, shown = roster.active if roster.active in given else next(iter(given)), Warnings()
        with _offering_resume(homes.values()), watch(leader, [shown, *callbacks], progress) as observe:
            outcomes = runner.run(roster, programs, observe)

        for name in holders if candidates else ():
            terms = candidates[outcomes[name].part.report["search"]["best"]]
        modules = {name: party.bottom for name, party in holders.items()}
        modules.update(self.modules_for(roster.active, roster))
        self._adopt(terms, roster, {name: outcomes[name].part for name in holders}, modules, homes)
        self._own_keys = {
            name: {"collate_fn": p.collate_fn, "device": p.device} for name, p in holders.items()
        }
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


def _first_part(init: Estimator | None, name: str) -> PartyModel | None:
    if init is None:
        return None
    init._own_part()
    return init.part(name)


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
