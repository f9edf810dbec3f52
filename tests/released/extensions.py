"""A method, a defence, a level and a model, written as release 0.1.0 had them written. Never port them.

Run as a script, at that release or today, it prints what each of them gave.
"""

import json
import sys
import types
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import nn

import vfl
from parties.data import Preprocessor, Target
from parties.net import ACTIVE, PASSIVE, Array, Message
from tests.tables import frames, parties_of
from vfl.defenses import DEFENSES, Defense
from vfl.estimators import MODELS
from vfl.estimators.base import Estimator
from vfl.levels import LEVELS, p1, protocols
from vfl.levels.wrapper import Wrapper
from vfl.methods import METHODS, Distill
from vfl.nn.objective import Objective
from vfl.plan.disclosure import Disclosure
from vfl.plan.terms import Terms
from vfl.training.family import Fitted
from vfl.training.method import Method
from vfl.training.metrics import measure
from vfl.training.referee import Referee
from vfl.training.rows import check_roles, common_rows, disclose_rows, features


class Counting(Wrapper):
    def __init__(self, inner, run):
        super().__init__(inner)
        self.run = run

    def step(self, batch):
        self.run.details["rows_seen"] = self.run.details.get("rows_seen", 0) + len(batch.x)
        self.run.details["task_seen"] = self.side.objective.task
        return self.inner.step(batch)


@dataclass(frozen=True)
class Halving(Method):
    kind = "released_halving"

    def prepare(self, run):
        run.feed.x = run.feed.x[:100]
        run.feed = replace(run.feed, y=None if run.feed.y is None else run.feed.y[:100])
        run.encoder.append(nn.Tanh())
        run.head, run.class_scale = [5], torch.tensor([1.0, 3.0])
        run.details["aligned"], run.note = len(run.rows.alignment.positions), run.session.order.party.name

    def wrap(self, run, role):
        return Counting(role, run)

    def conclude(self, run, role):
        run.details |= {"note": run.note, "batches": run.plan.batches, "outputs": run.goal.outputs}
        if run.net.is_active:
            run.details["weights"] = run.side.objective.class_weights.tolist()
            run.alone = nn.Linear(3, 1)
            nn.init.zeros_(run.alone.weight), nn.init.ones_(run.alone.bias)


@dataclass(frozen=True, kw_only=True)
class Noting(Distill):
    def conclude(self, run, role):
        super().conclude(run, role)
        run.details["taught"] = run.alone is not None


@dataclass(frozen=True)
class Blank(Defense):
    kind = "released_blank"
    levels: ClassVar = {"passive": ("P1",)}

    def embedding(self, h):
        return 0 * h

    def describe(self, role):
        return "It sends zeros."


@dataclass(frozen=True, kw_only=True)
class Flat(vfl.P1):
    kind = "released_flat"


class Seven(Objective):
    def loss(self, outputs, y):
        return 0 * super().loss(outputs, y) + 7


def module(name, **members):
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(members)


module(
    "vfl.levels.released_flat",
    trainer=lambda side, plan: p1.trainer(replace(side, objective=Seven(side.shapes.task)), plan),
    **{name: getattr(p1, name) for name in ("defaults", "check", "predictor", "disclose")},
)

SUMS = Message("row_sums", PASSIVE, ACTIVE, Array(np.float32))


class RowSums:
    """Scores a row by the sum of the passive party's features."""

    def __init__(self, net, workers, terms, part, modules):
        self.net, self.preprocessor = net, Preprocessor.from_json(part.preprocessor)

    def prepare(self, table, alignment):
        return features(self.preprocessor, table, alignment, np.arange(len(alignment.positions)))

    def score(self, x):
        if not self.net.is_active:
            return self.net.active.send(SUMS, x.sum(axis=1))
        return Objective("binary").scores(torch.tensor(self.net.passives[0].recv(SUMS, len(x)))[:, None])

    def close(self):
        pass


def disclose(terms, roster):
    return Disclosure.of("Sums", disclose_rows(terms, roster))


def train(session):
    terms, rows = session.order.terms, common_rows(session)
    _, checkpoint = session.begin(features(rows.preprocessor, session.table, rows.alignment, rows.train))
    referee, metrics = Referee(terms, 2, session, checkpoint), {}
    if rows.target:
        metrics = measure(rows.target, rows.y_validation, np.eye(2)[rows.y_validation])
    while not referee.done:
        referee.judge(metrics)
        referee.save(dict)
    disclosure = disclose(terms, session.net.roster)
    return Fitted(rows.preprocessor, rows.target, {}, {}, disclosure, rows.counts, referee.history, metrics)


class Sums(Estimator):
    model, family, terms_class = "released_sums", "released_sums_family", Terms

    def __init__(self, *, level="P1"):
        self._store(locals())


module(
    "released_sums_family",
    check=lambda terms, roster, party, modules: check_roles(terms, roster, party),
    disclose=disclose,
    train=train,
    scorer=RowSums,
    fallback=lambda part: (
        lambda table, rows: np.full((len(rows), len(Target.from_json(part.target).classes)), 0.5)
    ),
)
module("vfl.estimators.released_sums", Sums=Sums)

METHODS[Halving.kind], DEFENSES[Blank.kind], LEVELS[Flat.kind] = Halving, Blank, Flat
protocols._MODULES[Flat.kind], MODELS[Sums.model] = "released_flat", "released_sums.Sums"


def results(folder):
    tables, quick, found = frames(), {"epochs": 2, "batch_size": 50}, {}
    new = {"bank": tables["bank"].sort_values("id")[:3], "telco": tables["telco"].sort_values("id")[:2]}

    def stored(model, name, **how):
        model.save(f"{folder}/{name}")
        return vfl.load(f"{folder}/{name}").predict(new, **how)

    model = vfl.SplitVFL(level="P1", methods=["released_halving"], **quick).fit(parties_of(tables))
    keys = ("rows_seen", "task_seen", "aligned", "note", "batches", "outputs", "weights")
    found["method"] = {key: model.report_[key] for key in keys}
    found["layers"] = [len(model.part("bank").model[key]) for key in ("encoder", "head")]
    found["fallback"] = round(stored(model, "method", fallback=True)["p_yes"].iloc[-1], 4)
    found["subclass"] = (
        vfl.SplitVFL(level="P1", methods=[Noting()], **quick).fit(parties_of(tables)).report_["taught"]
    )

    defended = parties_of(tables, telco={"defenses": ["released_blank"]})
    views = vfl.SplitVFL(level="P1", **quick).fit(defended, record=True).views_
    found["defence"] = [float(abs(r.array).max()) for r in views["bank"].records if r.name == "embedding"][:2]
    try:
        vfl.SplitVFL(level="P0", **quick).fit(defended)
    except vfl.InputError as error:
        found["refused"] = "use level P1" in str(error)

    model = vfl.SplitVFL(level="released_flat", baseline=False, **quick).fit(parties_of(tables))
    found["level"] = [model.history_["loss"].tolist(), stored(model, "level")["status"].tolist()]

    model = Sums().fit(parties_of(tables))
    scores = stored(model, "model", fallback=True)
    found["model"] = [model.metrics_, len(model.history_), scores["p_yes"].round(3).tolist()]
    return found


if __name__ == "__main__":
    print(json.dumps(results(sys.argv[1])))
