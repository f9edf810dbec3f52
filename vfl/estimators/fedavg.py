"""FedAvg: parties with the same columns about different people."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from parties.errors import InputError
from parties.net import Roster
from parties.party import Party
from parties.runners import Runner
from vfl.estimators.base import Estimator
from vfl.estimators.fitted import NewData
from vfl.estimators.parameters import Settings
from vfl.estimators.progress import watch
from vfl.horizontal import ClientPrivacy, Devices, Population
from vfl.horizontal.optimizers import SERVER_OPTIMIZERS, ServerOptimizer
from vfl.horizontal.robust import RULES, Rule
from vfl.horizontal.terms import FedTerms
from vfl.levels import LEVELS
from vfl.plan.events import Notice
from vfl.plan.level import Level
from vfl.plan.options import OptionTable, build
from vfl.plan.terms import Modules

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from parties.data import Table
    from vfl.horizontal.simulation import Simulation
    from vfl.objectives.losses import Scores
    from vfl.review.observing import Observed
    from vfl.runtime.family import Family
    from vfl.runtime.prediction import PredictSpec

_OPTIMIZERS = ("client_optimizer", "server_optimizer")


class FedAvg(Estimator):
    """Horizontal learning: clients train one model on their own rows, and a server combines their updates.

    `fit` trains among real parties, which all hold labels; the active one is also the server.
    `simulation` plays many devices in this process. FedSGD is `batch_size="all"`.

    Args:
        level: "P2" for secure aggregation; "P1" for updates in the clear, or `P1(compression=...)`.
        module: any torch module, or the widths of its hidden layers; by default (64, 32).
        rounds: by default 20 for silos, more for small tables, and 100 in a simulation.
        epochs: the name that other models have for `rounds`. Give one of the two.
        client_fraction: C, the share of the clients that a round invites.
        local_epochs: E, a client's passes over its rows in a round.
        batch_size: B, or "all".
        learning_rate: the client's.
        learning_rate_decay: let it fall along a half cosine, round by round.
        weight_decay: adds weight_decay/2 · ‖W‖² to the loss.
        proximal: μ of FedProx, which adds μ/2 · ‖w - w_global‖².
        client_optimizer: "sgd", "momentum", "adam", "adagrad", "rmsprop", or a torch optimiser's factory.
        server_optimizer: "sgd", "fedavgm", "fedadagrad", "fedadam", "fedyogi", such an option of
            `vfl.horizontal`, or a factory of any torch optimiser, whose gradient is minus the mean update.
        aggregation: "mean", or at P1 "median", "trimmed_mean", "krum", or such an option.
        privacy: a `ClientPrivacy`, or a table of its keys.
        validation_fraction: the share of the labelled rows that is held out.
        early_stopping: stop once the validation loss has not improved for a while, and keep the best model.
        patience: how many epochs that while lasts.
        task: "classification" or "regression", where the labels leave it open.
        class_weight: "balanced", or a weight for each class.
        baseline: also let each silo train alone, for `baseline_`.
        random_state: seeds the first weights, each round's clients and the batches.

    `validation_fraction`, `early_stopping`, `patience`, `class_weight` and `baseline` are for silos only.
    """

    model = "fedavg"
    terms_class = FedTerms
    level: Any
    module: Any

    @staticmethod
    def load_family() -> Family:
        from vfl.horizontal.silos import family

        return family

    def __init__(
        self,
        *,
        level: str | Level | OptionTable = "P2",
        module: Any = None,
        rounds: int | None = None,
        epochs: int | None = None,
        client_fraction: float = 1.0,
        local_epochs: int = 1,
        batch_size: int | str = 32,
        learning_rate: float = 0.1,
        learning_rate_decay: bool = False,
        weight_decay: float = 0.0,
        proximal: float = 0.0,
        client_optimizer: str | Callable[..., Any] = "sgd",
        server_optimizer: str | ServerOptimizer | OptionTable | Callable[..., Any] = "sgd",
        aggregation: str | Rule | OptionTable = "mean",
        privacy: ClientPrivacy | OptionTable | None = None,
        validation_fraction: float = 0.2,
        early_stopping: bool = False,
        patience: int = 3,
        task: str | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        baseline: bool = True,
        random_state: int = 0,
    ) -> None:
        self._store(locals())

    def _settings(self) -> Settings:
        _refuse_masked_compression(self.level)
        settings = super()._settings()
        if (rounds := settings["rounds"]) is not None:
            if settings["epochs"] not in (None, rounds):
                raise InputError("epochs and rounds both count FedAvg's rounds. Keep one; E is local_epochs.")
            if isinstance(rounds, bool) or not isinstance(rounds, int | np.integer) or rounds < 1:
                raise InputError(f"rounds = {rounds!r} is not valid: it should be a whole number, 1 or more.")
            settings["epochs"] = rounds
        for name in _OPTIMIZERS:
            if isinstance(settings[name], type) and issubclass(settings[name], ServerOptimizer):
                raise InputError(f"{name} is a class. Give {settings[name].__name__}(), with brackets.")
            settings[name] = "own" if callable(settings[name]) else settings[name]
        if isinstance(privacy := settings["privacy"], Mapping):
            privacy = build(ClientPrivacy, privacy, "privacy")
        if not isinstance(privacy, ClientPrivacy | None):
            raise InputError(
                f"privacy is {privacy!r}. Give its keys, as in privacy = {{clip = 1.0, noise = 1.0}}."
            )
        return settings | {
            "server_optimizer": SERVER_OPTIMIZERS.choose(settings["server_optimizer"]),
            "aggregation": RULES.choose(settings["aggregation"]),
            "privacy": privacy,
        }

    def modules_for(self, name: str, roster: Roster) -> Modules:
        return self._code()

    def _code(self) -> Modules:
        """What is no term, since it may be code."""
        factories = {name: getattr(self, name) for name in _OPTIMIZERS if callable(getattr(self, name))}
        return {"module": self.module, **factories}

    def simulation(
        self,
        population: Population,
        *,
        test: tuple[Any, Any] | None = None,
        devices: Devices | None = None,
        classes: int | None = None,
    ) -> Simulation:
        """A cross-device run of these terms, ready to `run` or to iterate over.

        Args:
            population: a `Partition`, a list of `(x, y)`, or any object that makes a client's rows on demand.
                Labels are classes numbered from 0, or floats for regression.
            test: `(x, y)` to measure on after each round.
            devices: who is available, slow, gone or hostile; by default all are there and honest.
            classes: their number, where neither a `Partition` nor `test` shows it.
        """
        from vfl.horizontal.simulation import Simulation

        terms = cast(FedTerms, self.terms())
        return Simulation(terms, self._code(), population, test, devices or Devices(), classes)

    @property
    def module_(self) -> nn.Module:
        """A copy of the global model, which takes prepared features."""
        from vfl.horizontal.silos.family import stored_module

        return stored_module(self._own_part(), self._modules.get("module"))

    def scores_at(self, name: str | None) -> bool:
        return True

    def predict_alone(self, name: str, rows: Any, *, threshold: float | None = None) -> pd.DataFrame:
        return self.predict({name: rows}, threshold=threshold)

    def predict(
        self,
        data: NewData | Any,
        *,
        runner: Runner | None = None,
        fallback: bool = False,
        progress: bool | None = None,
        record: bool = False,
        threshold: float | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Scores every row of one table, in its order. No partner takes part, so the options change nothing.

        Args:
            data: `{silo: table}`, to read the table as that silo read its own, or just the table. Of several
                silos' tables the active party's is scored, as for any model.
        """
        from vfl.runtime.output import score_frame

        if explain:
            raise InputError("A FedAvg model has no parties' columns to tell apart. Explain its module_.")
        request, table, scores = self._score_alone(data)
        part = dataclasses.replace(request.part, terms=self._cutting_at(threshold)._own_part().terms)
        return score_frame(part, table, np.arange(len(table)), np.ones(len(table), bool), scores)

    def _observe(self, data: Any, segment: str | None, *options: Any) -> Observed:
        from vfl.review.observing import Observed, labelled_rows

        request, table, scores = self._score_alone(data)
        return Observed(
            labelled_rows(request.part, table, np.arange(len(table)), scores, segment),
            {},
            len(table),
            len(table),
            table.source,
        )

    def _score_alone(self, data: Any) -> tuple[PredictSpec, Table, Scores]:
        from vfl.horizontal.silos import family
        from vfl.runtime.output import Decisions

        if not isinstance(data, Mapping | list | Party):
            data = {self._own_part().name: data}
        requests, active = self.requests(cast(Any, data)), self.roster_.active
        if len(requests) != 1 and active not in requests:
            raise InputError("A FedAvg model scores one silo's rows at a time. Give one: --data NAME=FILE.")
        name = active if active in requests else next(iter(requests))
        part, table = requests[name].part, requests[name].read()
        ignored = [f'Only the rows of "{name}" are scored. Score each other silo\'s by themselves.']
        with watch(name, (), False) as observe:
            for note in table.notes + ignored * (len(requests) > 1):
                observe(name, Notice(note))
        scores = family.local_model(part, self._modules.get("module"))(table, np.arange(len(table)))
        return requests[name], table, Decisions.of(part).calibrated(scores)


def _refuse_masked_compression(level: Any) -> None:
    """P2 has no such option, and its own refusal would not say why."""
    kind = LEVELS.find(level.get("kind")) if isinstance(level, Mapping) and "compression" in level else None
    if kind in LEVELS.built_in and kind().masks_sums:
        raise InputError(
            "A masked update is uniformly random, so it cannot be compressed, and compressed ones cannot be "
            'added under masks. Set level = "P1", or remove compression.'
        )
