"""Each extension point, added from outside the package. The classes are those of docs/extending.md."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import vfl
from tests.tables import frames, parties_of, write_job
from vfl.analysis.levels import compare
from vfl.defenses import DEFENSES
from vfl.methods import Method

RUNNERS = pytest.mark.parametrize(
    "runner",
    [vfl.Threads(), pytest.param(vfl.Processes(), marks=pytest.mark.slow)],
    ids=["threads", "processes"],
)
QUICK = {"epochs": 20, "batch_size": 64, "baseline": False}


def received(model, party, name):
    return [record.array for record in model.views_[party].records if record.name == name and not record.sent]


def new_rows():
    return {name: table.drop(columns="y", errors="ignore") for name, table in frames().items()}


def accuracy(model, runner):
    return np.mean(model.predict(new_rows(), runner=runner)["prediction"] == frames()["bank"]["y"])


@RUNNERS
def test_a_defence(mine, runner, tmp_path):
    parties = parties_of(frames(), telco={"defenses": [mine.Rounding(step=0.25)]})
    model = vfl.SplitVFL(level="P1", **QUICK).fit(parties, runner=runner, record=True, out=tmp_path)
    loaded = vfl.load(tmp_path)
    loaded.predict(new_rows(), runner=runner, record=True)
    loaded.views_ = loaded.prediction_views_
    for each in (model, loaded):
        steps = np.concatenate(received(each, "bank", "embedding")) / 0.25
        np.testing.assert_allclose(steps, steps.round(), atol=1e-5)
    assert "multiple of 0.25" in model.part("telco").disclosure


@RUNNERS
def test_a_codec(mine, runner, tmp_path):
    model = vfl.SplitVFL(level=vfl.P1(compression=mine.Half()), **QUICK)
    model.fit(parties_of(frames()), runner=runner, record=True, out=tmp_path)
    assert {len(array) for array in received(model, "bank", "compressed_embedding")} == {2 * 64 * 8}
    assert accuracy(vfl.load(tmp_path), runner) > 0.9


@RUNNERS
def test_a_method(mine, runner):
    def fit(limit):
        return vfl.SplitVFL(level="P1", methods=[mine.ClipFeatures(limit)], **QUICK).fit(
            parties_of(frames()), runner=runner, record=True
        )

    model = fit(0.0)
    assert model.report_["updates"] == 20 * 5
    assert np.ptp(received(model, "bank", "embedding")[0], axis=0).max() == 0  # all rows are alike


@RUNNERS
def test_a_level(mine, runner, tmp_path):
    model = vfl.SplitVFL(level=mine.Signs(), methods=["distill"], **QUICK)
    model.fit(parties_of(frames()), runner=runner, record=True, out=tmp_path)
    assert set(np.concatenate(received(model, "telco", "signs")).flat) <= {-1, 0, 1}
    assert not received(model, "telco", "delta")
    assert "signs of a row's gradient" in model.disclosure_
    assert accuracy(vfl.load(tmp_path), runner) > 0.85


@RUNNERS
def test_a_model(mine, runner, tmp_path):
    tables = frames(task="regression")
    mine.Stagewise(epochs=60).fit(parties_of(tables), runner=runner, out=tmp_path)
    model = vfl.load(tmp_path)
    scores = model.predict(tables | {"bank": tables["bank"].drop(columns="y")}, runner=runner)
    pooled = tables["bank"].merge(tables["telco"], on="id")
    x = pooled.drop(columns=["id", "y"])
    assert type(model) is mine.Stagewise
    np.testing.assert_allclose(
        scores["prediction"], LinearRegression().fit(x, pooled["y"]).predict(x), atol=4
    )


@pytest.mark.slow
def test_the_audit_takes_a_level(mine):
    frame = compare(
        vfl.SplitVFL(level=mine.Signs(), **QUICK),
        parties_of(frames(1000)),
        ["signs"],
        attacks=["reading", "inversion"],
    )
    assert frame["level"].tolist() == ["signs"]
    assert frame["label_auc"][0] > 0.97 > frame["label_auc_floor"][0]
    assert frame["feature_r2"][0] > 0.99


def test_the_audit_takes_a_defence(mine):
    model, parties = vfl.SplitVFL(level="P1", epochs=2, baseline=False), parties_of(frames(1000))
    frame = vfl.audit.sweep(model, parties, mine.Rounding(), [100.0], owner="telco", attacks=["inversion"])
    assert frame["feature_r2"][0] > 0.99
    assert frame["feature_r2"][1] < 0.1


def test_the_audit_takes_a_model(mine):
    found = vfl.audit.examine(
        mine.Stagewise(epochs=3), parties_of(frames(1000)), knowledge=vfl.audit.Knowledge(rows_per_batch=50)
    )
    assert found.leakage["label_auc"] > 0.99 > found.leakage["label_auc_floor"]
    assert found.leakage["feature_r2"] > found.leakage["feature_r2_floor"] + 0.2


def test_a_renamed_network_gets_the_attacks_on_networks():
    class Renamed(vfl.AggVFL):
        model = "renamed"

    found = vfl.audit.examine(Renamed(level="P1", **QUICK), parties_of(frames()), attacks=["sign"])
    assert found.leakage["label_auc"] == 1
    assert "aggVFL" in found.disclosure


@pytest.mark.parametrize("kind", [vfl.SecureBoost, vfl.FedAvg])
def test_other_families_refuse_a_level_whose_protocol_they_would_ignore(mine, kind):
    with pytest.raises(vfl.InputError, match="signs"):
        kind(level=mine.Signs()).fit(parties_of(frames()))


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "defenses"),
    [
        ('level = "signs"\nmethods = ["clip_features"]', 'defenses = [{ kind = "rounding", step = 0.1 }]'),
        ('level = { kind = "P1", compression = "half" }', ""),
        ('model = "stagewise"', ""),
    ],
)
def test_a_job_names_what_a_package_offers(installed, job, defenses, tmp_path):
    path = write_job(tmp_path, frames(), job)
    path.write_text(f"{path.read_text()}{defenses}\n")
    python("-m", "vfl", "check", path, cwd=tmp_path)
    report = json.loads(python("-m", "vfl", "train", path, "--out", "run", "--json", cwd=tmp_path))
    data = ["--data=bank=bank.csv", "--data=telco=telco.csv"]
    python("-m", "vfl", "predict", "run", *data, "--out", "scores.csv", cwd=tmp_path)
    assert report["metrics"]["auc"] > 0.9
    assert (
        np.mean(pd.read_csv(tmp_path / "scores.csv")["prediction"] == pd.read_csv(tmp_path / "bank.csv")["y"])
        > 0.85
    )


SCRIPT = """
bank = vfl.ActiveParty("bank", "bank.csv", id_column="id", label_column="y")
telco = vfl.PassiveParty("telco", "telco.csv", id_column="id", defenses=["rounding"])
vfl.SplitVFL(level="signs", methods=["clip_features"]).fit([bank, telco], runner=vfl.Processes(), out="run")
scores = vfl.load("run").predict({"bank": "bank.csv", "telco": "telco.csv"}, runner=vfl.Processes())
print((scores["prediction"] == __import__("pandas").read_csv("bank.csv")["y"]).mean())
"""


@pytest.mark.slow
def test_classes_of_a_script_reach_other_processes_also_when_named_by_kind(source, tmp_path):
    write_job(tmp_path, frames())
    classes = re.sub(r'if __name__ == "__main__":\n(    .*\n)+', "", source)  # an example's own run
    (tmp_path / "script.py").write_text(classes + SCRIPT, encoding="utf-8")
    assert float(python("script.py", cwd=tmp_path)) > 0.85


def test_an_entry_point_that_is_wrong_is_named(tmp_path, monkeypatch):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    lines = ["gone = no_such_module:X", "other = json:JSONDecoder", "alias = vfl.defenses:Gaussian"]
    (info / "entry_points.txt").write_text("\n".join(["[vfl.defenses]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)
    problems = {
        "gone": "cannot be loaded",
        "other": "no subclass",
        "alias": "another name",
        "gones": '"gone"',
    }
    for kind, problem in problems.items():
        with pytest.raises(vfl.InputError, match=problem):
            DEFENSES.choose(kind)


@pytest.mark.parametrize(
    ("name", "meant"), [("on_prepare", "on_prepared"), ("on_build", "on_built"), ("disclosed", "disclose")]
)
def test_a_misspelt_hook_gets_a_warning(name, meant):
    with pytest.warns(UserWarning, match=f"Did you mean {meant}"):
        type("Misspelt", (Method,), {name: lambda self, stage: stage})


def test_a_hook_must_return_its_stage_and_cannot_assign_to_it():
    @dataclass(frozen=True)
    class Forgets(Method):
        def on_prepared(self, stage):
            with pytest.raises(AttributeError):
                stage.data = None
            replace(stage, head=[3])

    with pytest.raises(vfl.InputError, match="on_prepared returned NoneType"):
        vfl.SplitVFL(level="P1", methods=[Forgets()]).fit(parties_of(frames()))


def test_a_defence_at_the_party_that_never_calls_it_gets_a_warning(mine):
    with pytest.warns(UserWarning, match="protects nothing"):
        vfl.SplitVFL(level="P1", **QUICK).fit(parties_of(frames(), bank={"defenses": [mine.Rounding()]}))
