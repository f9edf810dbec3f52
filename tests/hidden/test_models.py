"""Training and scoring under reveal = "count"."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import vfl
from psi.hidden import match
from tests.tables import frames, parties_of, write_job
from vfl.estimators.fitted import NewRows
from vfl.jobs.job import read_job
from vfl.jobs.report import summary
from vfl.jobs.scoring import deploy
from vfl.plan.events import Epoch
from vfl.runtime import hidden_rows
from vfl.serving.service import _reload

HIDDEN = {"align": {"reveal": "count"}, "level": "P4"}
TREES = {"epochs": 3, "max_depth": 2, "learning_rate": 0.7, "max_bins": 6}


def tables(task="binary", start=100, unlabelled=0):
    """Of 600 rows at the bank and 500 at telco, `600 - start` are common, or 500."""
    whole = {name: table.sort_values("id") for name, table in frames(700, columns=2, task=task).items()}
    bank = whole["bank"][:600].copy()
    bank.loc[bank.index[unlabelled::5], "y"] = None
    return {"bank": bank, "telco": whole["telco"][start : start + 500][::-1]}


def visible(model):
    """The same model, scored on rows that both parties see."""
    twin = copy.copy(model)
    twin.terms_ = dataclasses.replace(
        model.terms_, align=dataclasses.replace(model.terms_.align, reveal="ids")
    )
    return twin


def quality(model, data):
    rows = data["bank"].merge(model.predict(data)).dropna()
    if "p_yes" in rows:
        return {"auc": roc_auc_score(rows["y"], rows["p_yes"])}
    if rows["y"].dtype.kind == "f":
        return {"rmse": ((rows["y"] - rows["prediction"]) ** 2).mean() ** 0.5}
    return {"accuracy": (rows["y"] == rows["prediction"]).mean()}


slow = pytest.mark.slow
MODELS = [
    (vfl.AggVFL, "P3", "binary", {}),
    (vfl.SecureBoost, "P4", "binary", TREES),
    pytest.param(vfl.AggVFL, "P4", "regression", {}, marks=slow),
    pytest.param(vfl.SplitVFL, "P4", "multiclass", {"epochs": 20}, marks=slow),
    pytest.param(vfl.SplitVFL, "P3", "binary", {"head": [4], "epochs": 15, "learning_rate": 0.3}, marks=slow),
    pytest.param(vfl.SecureBoost, "P3", "regression", TREES, marks=slow),
    pytest.param(vfl.SecureBoost, "P3", "multiclass", TREES, marks=slow),
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "level", "task", "keys"), MODELS)
def test_a_model_learns_from_hidden_rows_and_scores_as_on_visible_ones(
    tmp_path, monkeypatch, kind, level, task, keys
):
    data, matchings = tables(task, start=150), {}
    monkeypatch.setattr(
        hidden_rows, "match", lambda net, *rest: matchings.setdefault(net.name, match(net, *rest))
    )
    trained = kind(**HIDDEN | {"level": level}, **keys, validation_fraction=0.3).fit(
        parties_of(data), out=tmp_path
    )
    model = vfl.load(tmp_path)
    assert trained.report_["rows"] == {"aligned": 450, "train": 315, "validation": 135}
    ((name, value),) = quality(visible(model), data).items()
    sign = -1 / 60 if name == "rmse" else 1
    assert sign * (value - model.baseline_[name]) > 0.05
    held_out = data["bank"].iloc[matchings["bank"].order[matchings["telco"].picks[315:]]]
    expected = quality(visible(model), data | {"bank": held_out})[name]
    assert model.metrics_[name] == pytest.approx(expected, rel=0.02)
    some = data | {"bank": data["bank"][120:190]}
    scores = model.predict(some)
    assert scores["status"].tolist() == ["unmatched"] * 30 + ["ok"] * 40
    pd.testing.assert_frame_equal(scores, visible(model).predict(some), atol=1e-4, rtol=1e-5)


def shapes(view):
    return [(r.sent, r.name, r.array.shape, r.array.dtype) for r in view.records]


@pytest.mark.parametrize(
    ("kind", "keys"), [(vfl.AggVFL, {"epochs": 2}), pytest.param(vfl.SecureBoost, TREES, marks=slow)]
)
def test_messages_do_not_depend_on_which_rows_match_or_have_a_label(kind, keys):
    first = tables(start=150)
    second = tables(start=150, unlabelled=2)
    second["telco"] = second["telco"].assign(id=[f"C{row:05d}" for row in [*range(450), *range(900, 950)]])
    models = [
        kind(**HIDDEN, **keys, baseline=False).fit(parties_of(data), record=True) for data in (first, second)
    ]
    for name in first:
        assert shapes(models[0].views_[name]) == shapes(models[1].views_[name])
        opened = {
            record.name for record in models[0].views_[name].records if record.name.startswith("opened")
        }
        assert opened <= {"opened_metrics", "opened_overflow"}
    seen = []
    for rows in (slice(0, 30), slice(140, 170), slice(300, 330)):  # none, some and all are held
        scores = models[0].predict(first | {"bank": first["bank"][rows]}, record=True)
        seen.append(shapes(models[0].prediction_views_["telco"]))
        assert (scores["status"] == "ok").sum() == min(30, max(0, rows.stop - 150))
    assert seen[0] == seen[1] == seen[2]


@pytest.mark.parametrize(
    ("kind", "keys"), [(vfl.AggVFL, {"epochs": 4}), pytest.param(vfl.SecureBoost, TREES, marks=slow)]
)
def test_a_resumed_run_keeps_its_join(tmp_path, kind, keys):
    def stop(party, event):
        if party == "bank" and isinstance(event, Epoch) and event.row["epoch"] == 3:
            raise KeyError

    model, data = kind(**HIDDEN, **keys), tables()
    with pytest.raises(KeyError):
        model.fit(parties_of(data), out=tmp_path, callbacks=[stop])
    renamed = data | {"telco": data["telco"].replace({"id": {"C00100": "C00101x"}})}
    with pytest.raises(vfl.InputError, match="Cannot resume"):
        model.fit(parties_of(renamed), out=tmp_path, resume=True)
    model.fit(parties_of(data), out=tmp_path, resume=True, record=True)
    assert "join" not in {record.phase for record in model.views_["bank"].records}
    assert model.metrics_["auc"] > 0.8
    assert model.evaluate(data | {"bank": data["bank"][:250]}).metrics["auc"] > 0.8


@pytest.mark.slow
def test_weights_go_through_the_join_and_a_party_caps_the_queries():
    data = tables()
    flipped = data["bank"].index.isin(data["bank"].index[::3])
    bank = data["bank"].assign(w=np.where(flipped, 10, 0.1))
    bank["y"] = bank["y"].where(~flipped, bank["y"].map({"yes": "no", "no": "yes"}))
    parties = parties_of(data | {"bank": bank}, bank={"weight_column": "w"}, telco={"max_scores": 100})
    model = vfl.AggVFL(**HIDDEN, baseline=False).fit(parties)
    assert model.metrics_["auc"] > 0.8
    assert quality(visible(model), data)["auc"] < 0.2
    with pytest.raises(vfl.InputError, match="max_scores"):
        model.predict(parties)
    with pytest.raises(vfl.InputError, match="Explanations need rows that both"):
        model.explain(data)


@slow
def test_wide_rows_take_several_ciphertexts_and_inputs_may_be_untouched():
    data = tables()
    tokens = (data["telco"].iloc[:, 1:].to_numpy() + 4).clip(0, 7).astype(int) + np.array([0, 8])
    torch.manual_seed(0)
    bottom = nn.Sequential(nn.EmbeddingBag(16, 70).requires_grad_(False), nn.Linear(70, 1))
    telco = vfl.PassiveParty("telco", tokens, ids=data["telco"]["id"], bottom=bottom, preprocess=False)
    model = vfl.AggVFL(**HIDDEN, epochs=10, learning_rate=0.3).fit([parties_of(data)[0], telco])
    assert model.metrics_["auc"] > model.baseline_["auc"]
    some = [parties_of(data | {"bank": data["bank"][90:120]})[0], telco]
    pd.testing.assert_frame_equal(model.predict(some), visible(model).predict(some), atol=1e-4)
    wide = data | {
        "telco": pd.concat(
            [
                data["telco"],
                pd.DataFrame(np.random.default_rng(0).normal(size=(500, 70)), data["telco"].index).add_prefix(
                    "n"
                ),
            ],
            axis=1,
        )
    }
    trees = vfl.SecureBoost(**HIDDEN, epochs=1, max_depth=1, baseline=False).fit(parties_of(wide))
    assert trees.part("telco").tensors["shared.widths"][1] > 992
    wide["bank"] = wide["bank"][90:120]
    pd.testing.assert_frame_equal(trees.predict(wide), visible(trees).predict(wide))


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (vfl.AggVFL(**HIDDEN | {"level": "P2"}), {}, "needs level P3 or P4"),
        (vfl.SecureBoost(**HIDDEN | {"level": "P2"}), {}, "needs level P3 or P4"),
        (vfl.SplitVFL(**HIDDEN | {"level": vfl.P2(hide_embeddings=True)}), {}, "needs level P3 or P4"),
        (vfl.Scorecard(**HIDDEN), {}, "a scorecard"),
        (vfl.AggVFL(**HIDDEN, folds=2), {}, "folds"),
        (vfl.AggVFL(**HIDDEN, calibration=True), {}, "calibration"),
        (vfl.AggVFL(**HIDDEN, methods=["pretrain"]), {}, "the method pretrain"),
        (vfl.AggVFL(**HIDDEN), {"duplicates": "keep"}, "duplicates"),
        (vfl.AggVFL(**HIDDEN), {"validation_column": "bank_0"}, "validation_column"),
        (vfl.AggVFL(level="P4", align={"reveal": "count", "method": "ot"}), {}, "exact IDs"),
        (vfl.AggVFL(level="P4", align={"reveal": "none"}), {}, '"ids" or "count"'),
    ],
)
def test_what_needs_visible_rows_is_refused_by_name(model, keys, message):
    with pytest.raises(vfl.InputError, match=message):
        model.fit(parties_of(tables(), bank=keys))


def test_nothing_else_aligns_under_it():
    parties, model = parties_of(tables()), vfl.AggVFL(**HIDDEN)
    with pytest.raises(vfl.InputError, match="a dealer"):
        model.fit([*parties, vfl.Dealer()])
    with pytest.raises(vfl.InputError, match="two parties"):
        model.fit(parties_of(frames(parties=3)))
    with pytest.raises(vfl.InputError, match='reveal = "count"'):
        vfl.profile(parties, align=HIDDEN["align"])


@slow
def test_credit_with_hidden_members(make_job):
    job = read_job(make_job("credit"))
    model = job.estimator().set_params(**HIDDEN, baseline=False).fit(job.parties())
    assert sum(model.report_["bytes_sent"].values()) < 700e6
    tests = {name: job.path.with_name(f"{name}_test.csv") for name in ("bank", "telco")}
    rows = visible(model).predict(tests).merge(pd.read_csv(job.path.with_name("truth.csv"))).dropna()
    assert roc_auc_score(rows.iloc[:, -1], rows["p_1"]) >= 0.762


@pytest.mark.slow
def test_steps_keep_their_length_where_only_common_rows_have_labels():
    data = tables("regression")
    strangers = pd.concat([data["bank"].assign(id=f"{k}" + data["bank"]["id"], y=np.nan) for k in range(3)])
    model = vfl.AggVFL(**HIDDEN, baseline=False)
    assert model.fit(parties_of(data | {"bank": pd.concat([data["bank"], strangers])})).metrics_["rmse"] < 25


@slow
def test_an_error_too_small_to_measure_is_not_given_as_zero():
    data = tables("regression")
    data["bank"].iloc[1, -1] = 1e7  # in a row that is not common
    model = vfl.SecureBoost(**HIDDEN, **TREES | {"epochs": 1}, baseline=False).fit(parties_of(data))
    assert model.metrics_ == {}
    assert any("too small to measure" in text for text in model.report_["warnings"])


def test_a_job_or_a_service_that_hides_rows_takes_no_model_that_shows_them(tmp_path):
    path = write_job(tmp_path, tables(), 'level = "P4"\n[align]\nreveal = "count"')
    model = vfl.AggVFL(level="P1", epochs=1).fit(parties_of(tables()), out=tmp_path / "run")
    files = [f"{name}={tmp_path / name}.csv" for name in model.parts_]
    with pytest.raises(vfl.InputError, match="trained without it"):
        deploy(tmp_path / "run", files, read_job(path), None)
    with pytest.raises(vfl.InputError, match="would show who is asked about"):
        _reload(tmp_path / "run", "bank", NewRows(tmp_path / "bank.csv", {}), False, model.roster_, True)
    assert "alone, on all its own rows" in summary(model.report_ | {"reveal": "count"}, "bank")
