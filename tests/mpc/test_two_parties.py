"""Whole runs between two parties with no dealer, in narrow rings."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import vfl
from parties.errors import DivergedError
from parties.net.view import View
from parties.runners import Processes
from tests.hosts.sites import LoopbackTls
from tests.mpc.test_training import assert_follows_torch
from tests.mpc.test_views import LEVELS
from tests.released.runs import FOLDER, RUNS
from tests.released.test_runs import assert_scores_as_released
from tests.tables import frames, parties_of
from tests.training.central import Spy
from vfl.mpc.precision import FINE, NARROW
from vfl.mpc.sgd import Sgd
from vfl.networks.protocols.shares import roles

SMALL = {"epochs": 4, "batch_size": 200, "allow_small_batches": True, "baseline": False, "random_state": 0}
TABLES = frames(500)

levels = pytest.mark.parametrize("level", LEVELS.values(), ids=LEVELS)


def quality(model, tables):
    """The share of right classes, or of the variance explained."""
    scores = model.predict(tables).merge(tables["bank"])
    if scores["y"].dtype.kind == "f":
        return 1 - ((scores["prediction"] - scores["y"]) ** 2).mean() / scores["y"].var()
    return (scores["prediction"] == scores["y"]).mean()


@pytest.fixture
def steps(monkeypatch):
    """Lists the active party's steps with their precisions. A step from `steps.cut` on loses its power."""

    class Steps(list):
        cut = 1

    def watched(self, batch):
        if batch.progress >= seen.cut:
            raise OSError("power cut")
        seen.extend([(batch.progress, self.mpc.precision)] * self.mpc.leads)
        return compute(self, batch)

    seen, compute = Steps(), roles.OnShares.compute
    monkeypatch.setattr(roles.OnShares, "compute", watched)
    return seen


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "level", "task"),
    [
        (vfl.SplitVFL, "P3", "multiclass"),
        (vfl.SplitVFL, "P4", "regression"),
        (vfl.SplitVFL, "P2-hidden", "binary"),
        (vfl.AggVFL, "P3", "regression"),
        (vfl.AggVFL, "P4", "binary"),
        (vfl.AggVFL, "P2-hidden", "multiclass"),
    ],
)
def test_each_model_learns_each_task_and_scores_from_its_folder(kind, level, task, tmp_path):
    tables, rate = frames(500, task=task), {"learning_rate": 0.1} if level == "P2-hidden" else {}
    model = kind(level=LEVELS[level], **SMALL | rate | {"epochs": 10}).fit(parties_of(tables), out=tmp_path)
    assert quality(vfl.load(tmp_path), tables) > 0.85
    if level != "P4":
        on_shares = model.predict(tables).iloc[:, -1]
        model.terms_ = kind(level="P1").terms()  # the same weights, run by plain torch
        np.testing.assert_allclose(on_shares, model.predict(tables).iloc[:, -1], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("own", "other", "options"),
    [
        (3, 3, {"class_weight": {"no": 1, "yes": 3}}),
        (3, 3, {"l1": 0.03}),
        (0, 3, {}),
        (1, 1, {}),
    ],
    ids=["class weights", "l1", "labels only", "one column"],
)
def test_a_narrow_run_follows_sgd(own, other, options):
    tables = frames(2500)
    tables = {
        "bank": tables["bank"].drop(columns=[f"bank_{column}" for column in range(own, 3)]),
        "telco": tables["telco"].iloc[:, : 1 + other],
    }
    small = SMALL | {"epochs": 3, "batch_size": 1000, "learning_rate": 0.5, "methods": [Spy()]}
    weights = torch.tensor([1.0, 3.0]) if "class_weight" in options else None
    model = vfl.AggVFL(level="P3", **small, **options).fit(parties_of(tables))
    assert_follows_torch(model, "binary", tolerance=0.02, l1=options.get("l1", 0), class_weights=weights)


@pytest.mark.slow
@levels
@pytest.mark.parametrize("own", [0, 1], ids=["labels only", "one column"])
def test_the_default_network_takes_parties_of_one_column_or_none(level, own):
    tables = frames(500, columns=1)
    if not own:
        bank = tables["bank"].merge(tables["telco"])
        tables["bank"] = bank.assign(y=np.where(bank["telco_0"] > 0.5, "yes", "no"))[["id", "y"]]
    model = vfl.SplitVFL(level=level, class_weight="balanced", **SMALL | {"epochs": 8})
    assert quality(model.fit(parties_of(tables)), tables) > 0.8


@pytest.mark.slow
@levels
def test_a_run_resumes_twice(level, steps, tmp_path):
    model = vfl.SplitVFL(level=level, **SMALL | {"epochs": 8})
    for steps.cut in (0.25, 0.75):
        with pytest.raises(OSError, match="power cut"):
            model.fit(parties_of(TABLES), out=tmp_path, resume=bool(steps))
    steps.cut = 1
    resumed, broken = model.fit(parties_of(TABLES), out=tmp_path, resume=True).predict(TABLES), steps[:]
    steps.clear()
    unbroken = model.fit(parties_of(TABLES)).predict(TABLES)
    assert broken == steps
    assert {precision for _, precision in steps} == {replace(NARROW, value_bound=2.0**14)}
    assert (resumed["p_yes"] - unbroken["p_yes"]).abs().mean() < 0.03


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # later releases may warn of what that one accepted
@pytest.mark.parametrize("name", ["agg-p4-no-dealer", "split-p4"])
def test_a_released_run_keeps_its_defaults_and_precision_when_resumed_twice(name, steps, tmp_path):
    out = shutil.copytree(FOLDER / name / "stopped", tmp_path / "run")
    steps.cut = 0.975 if name == "agg-p4-no-dealer" else 0.9
    with pytest.raises(OSError, match="power cut"):
        RUNS[name].fit(out=out, resume=True)
    steps.cut, before = 1, len(steps)
    assert_scores_as_released(name, RUNS[name].fit(out=out, resume=True))
    assert steps[before][0] > steps[0][0]  # from a checkpoint of this release's
    assert {precision for _, precision in steps} == {FINE}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runner", "level"), [("processes", "P4"), ("hosts", "P3"), ("hosts", "P4"), ("hosts", "P2-hidden")]
)
def test_other_runners_train_and_predict_as_threads_do(runner, level, tmp_path):
    runner = Processes() if runner == "processes" else LoopbackTls(tmp_path)
    model = vfl.SplitVFL(level=LEVELS[level], **SMALL)
    there = model.fit(parties_of(TABLES), runner=runner).predict(TABLES, runner=runner)["p_yes"]
    np.testing.assert_allclose(there, model.predict(TABLES)["p_yes"], rtol=0, atol=1e-5)
    assert there.std() > 0.05
    assert (there - model.fit(parties_of(TABLES)).predict(TABLES)["p_yes"]).abs().mean() < 0.03


def stray(monkeypatch, by):
    """Moves one weight for the length of the second step, and then puts all back as they were before."""
    step, kept = Sgd.step, {}

    def straying(self, mpc, *arguments):
        history = kept.setdefault(mpc.net.name, [])
        history.append(step(self, mpc, *arguments))
        weights, velocity = history[-1]
        if len(history) == 1:
            return weights + mpc.constant(by * np.eye(1, weights.shape[1])), velocity
        return history[0] if len(history) == 2 else history[-1]

    monkeypatch.setattr(Sgd, "step", straying)


@pytest.mark.parametrize(
    ("level", "by", "way"),
    [("P3", 40, "plain"), ("P4", -40, "plain"), ("P4", 40, "folded"), ("P4", 40, "resumed")],
)
def test_a_weight_that_leaves_its_bound_and_comes_back_is_reported(
    level, by, way, monkeypatch, steps, tmp_path
):
    model = vfl.AggVFL(level=level, validation_fraction=0, **SMALL | {"epochs": 2})
    stray(monkeypatch, by)
    if way == "folded":
        monkeypatch.setattr(roles, "_UNCHECKED", 10)
    if way == "resumed":
        steps.cut = 0.5
        with pytest.raises(OSError, match="power cut"):
            model.fit(parties_of(frames(600)), out=tmp_path)
        steps.cut = 1
    with pytest.raises(DivergedError, match="overflowed ±32"):
        model.fit(parties_of(frames(600)), out=tmp_path, resume=way == "resumed")
    assert len(steps) == 6


def test_a_weight_that_strays_within_its_bound_is_not_reported(monkeypatch):
    stray(monkeypatch, 25)
    monkeypatch.setattr(roles, "_UNCHECKED", 10)
    assert quality(vfl.AggVFL(level="P4", **SMALL).fit(parties_of(TABLES)), TABLES) > 0.85


LETTERS = {
    "encrypted_matrix": "e",
    "masked_product": "p",
    "transfer_corrections": "c",
    "masked_tables": "t",
    "opened_gradient": "g",
}


@pytest.mark.parametrize(
    ("kind", "level", "expected"),
    [
        (vfl.AggVFL, "P4", "pPCtCcCcCcCtCcCcCcCcpPCcCcCcCc"),
        (vfl.SplitVFL, "P4", "pPCtCcCcCcCcCcCcCtCcCcCcCtCcCcCcCcCcpPCcCcCcCc"),
        (
            vfl.SplitVFL,
            "P2-hidden",
            "PCcEePpCtCcCcCcCcCcEePpCtCcCcCcCtCcCcCcCcCcEePpEePpCcCcCcEePpEePpCcPCcgG",
        ),
    ],
    ids=["linear", "network", "hidden"],
)
def test_the_messages_of_a_step_are_pinned(kind, level, expected, monkeypatch):
    """As the active party sees a step whose features are uploaded already. Capitals are what it sends."""
    role = roles.OpenNothing if level == "P4" else roles.OpenGradients
    step, view = role.step, View()

    def recorded(self, batch):
        taps = self.context.net.traffic.taps
        taps.extend([view] * (self.mpc.leads and batch.progress > 0))
        step(self, batch)
        taps[:] = [tap for tap in taps if tap is not view]

    monkeypatch.setattr(role, "step", recorded)
    kind(level=LEVELS[level], **SMALL | {"epochs": 2, "batch_size": 1000}).fit(
        parties_of(frames(1000, columns=6))
    )
    records = [
        record for record in view.records if not record.name.startswith("silent_")
    ]  # as transfers run out
    assert "".join(LETTERS[r.name].upper() if r.sent else LETTERS[r.name] for r in records) == expected
