"""SecureBoost as a user meets it in Python."""

import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits

import vfl
from parties.errors import InputError
from tests.tables import frames, parties_of
from tests.trees.tables import SMALL, assert_same_model, fit, forest_of, mixed
from vfl.trees import Goss, boosting

FIXTURE = Path(__file__).with_name("format-1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "metric"), [("binary", "auc"), ("multiclass", "accuracy"), ("regression", "rmse")]
)
def test_partners_beat_the_baseline_and_prediction_repeats_training(task, metric):
    tables = mixed(1500, 3, task)
    model = fit(tables, epochs=20, learning_rate=0.4, baseline=True)
    ours, alone = model.metrics_[metric], model.baseline_[metric]
    assert ours < 0.8 * alone if task == "regression" else ours > alone + 0.1
    model = fit(tables, epochs=5, max_depth=5, validation_fraction=0.0, row_fraction=0.5)
    scores, y = model.predict(tables), tables["bank"]["y"].to_numpy()
    if task == "regression":
        loss = np.mean((scores["prediction"] - y) ** 2) / y.var() / 2
    else:
        loss = -np.mean(
            [np.log(row[f"p_{label}"]) for row, label in zip(scores.to_dict("records"), y, strict=True)]
        )
    assert loss == pytest.approx(model.history_["loss"].iloc[-1], rel=1e-5)


@pytest.mark.slow
def test_the_defaults_read_digits_from_two_halves():
    digits = load_digits()
    ids = np.arange(len(digits.target))
    bank = vfl.ActiveParty("bank", digits.images[:, :, :4], ids=ids, labels=digits.target)
    telco = vfl.PassiveParty("telco", digits.images[:, :, 4:], ids=ids)
    model = vfl.SecureBoost(level="P1", epochs=25, baseline=False).fit([bank, telco])
    assert model.metrics_["accuracy"] > 0.92


def test_one_split_takes_any_subset_of_categories_or_the_gaps():
    ids, random = np.arange(600), np.random.default_rng(0)
    kind, amount = random.choice(list("abcdef"), 600), np.where(ids % 3, random.normal(size=600), np.nan)
    for column, y in ((kind, np.isin(kind, list("bdf"))), (amount, np.isnan(amount) | (amount < -0.5))):
        tables = {"bank": pd.DataFrame({"id": ids, "y": y}), "telco": pd.DataFrame({"id": ids, "x": column})}
        model = fit(tables, epochs=1, max_depth=1, learning_rate=1.0)
        assert model.metrics_["accuracy"] > 0.98


def test_a_gap_or_category_that_training_never_saw_joins_the_larger_side():
    ids = np.arange(400)
    for common, rare, new in (("a", "b", "z"), (1.5, 0.5, np.nan), (0.5, 1.5, np.nan)):
        telco = pd.DataFrame({"id": ids, "x": np.where(ids % 4, common, rare)})
        tables = {"bank": pd.DataFrame({"id": ids, "y": ids % 4 > 0}), "telco": telco}
        model = fit(tables)
        telco.loc[0, "x"] = new
        scores = model.predict(tables)["p_True"]
        assert scores[0] == scores[1] != scores[4]


def test_class_weights_move_the_probabilities():
    tables = mixed()
    plain, weighted = (fit(tables, class_weight=w).predict(tables)["p_yes"] for w in (None, {"yes": 9}))
    assert abs(plain.mean() - 0.5) < 0.08 < 0.8 < weighted.mean()


def test_early_stopping_keeps_the_trees_up_to_the_best_round():
    tables, terms = mixed(), {"learning_rate": 1.0, "l2": 0.0}
    model = fit(tables, epochs=60, early_stopping=True, patience=2, **terms)
    best = int(model.history_["validation_loss"].idxmin()) + 1
    assert (model.report_["trees"], model.report_["epochs"]) == (best, best + 2)
    assert_same_model(model, fit(tables, epochs=best, **terms))


def test_min_gain_stops_splits_on_noise_at_any_scale():
    tables = frames(task="regression")
    tables["bank"]["y"] = np.random.default_rng(0).normal(size=400) * 1e6
    with pytest.warns(UserWarning, match="No tree found a split"):
        model = fit(tables, min_gain=8.0)
    assert model.predict(tables)["prediction"].nunique() == 1
    assert len(forest_of(fit(tables))) > 20


def test_importance_names_the_column_that_matters_to_its_owner_alone(tmp_path):
    tables = frames()
    tables["bank"]["y"] = tables["bank"]["id"].map(tables["telco"].set_index("id")["telco_2"] > 0)
    model = fit(tables, out=tmp_path)
    assert model.importance_.loc["telco", "gain"] > 0.95
    assert model.column_importance_.loc[0, ["party", "column"]].tolist() == ["telco", "telco_2"]
    assert model.column_importance_["gain"].sum() == pytest.approx(1)
    active, passive = (vfl.load(tmp_path, party=name) for name in ("bank", "telco"))
    assert set(active.column_importance_["party"]) == {"bank"}
    assert active.importance_.equals(model.importance_)
    assert passive.importance_.empty
    assert passive.column_importance_["gain"].isna().all()
    assert passive.column_importance_["splits"].sum() == model.importance_.loc["telco", "splits"]


@pytest.mark.slow
def test_fallback_scores_unmatched_rows_with_the_baseline(tmp_path):
    tables = mixed()
    fit(tables, out=tmp_path, baseline=True, goss=Goss(top=0.4, rest=0.4))
    model, fewer = vfl.load(tmp_path), tables | {"telco": tables["telco"][:300]}
    scores = model.predict(fewer, fallback=True)
    alone = scores["status"] == "fallback"
    assert alone.sum() == 100
    assert scores[alone].equals(model.predict_alone("bank", tables["bank"])[alone])
    with pytest.raises(InputError, match="baseline = true"):
        fit(tables).predict(fewer, fallback=True)


def test_it_clones_and_another_random_state_samples_other_rows():
    tables, model = mixed(), vfl.SecureBoost(**SMALL, row_fraction=0.5)
    assert_same_model(clone(model).fit(parties_of(tables)), model.fit(parties_of(tables)))
    assert clone(model).set_params(random_state=1).fit(parties_of(tables)).metrics_ != model.metrics_


def test_images_are_split_by_pixel_and_a_dealer_is_let_go():
    images, ids = np.random.default_rng(0).integers(0, 256, (300, 3, 3), dtype=np.uint8), np.arange(300)
    bank = vfl.ActiveParty("bank", images[:, 0], ids=ids, labels=images[:, 2, 2] > 99)
    model = vfl.SecureBoost(**SMALL).fit(
        [bank, vfl.PassiveParty("telco", images[:, 1:], ids=ids), vfl.Dealer()]
    )
    assert model.metrics_["auc"] > 0.97


def test_the_first_format_still_reads(tmp_path):
    model = vfl.load(shutil.copytree(FIXTURE, tmp_path / "model"))  # predicting adds a ledger
    tables = {name: FIXTURE / f"{name}.csv" for name in ("bank", "telco")}
    found, expected = model.predict(tables, fallback=True), pd.read_csv(FIXTURE / "scores.csv")
    assert found["status"].tolist() == expected["status"].tolist()
    np.testing.assert_allclose(found["p_yes"], expected["p_yes"], rtol=1e-12)
    model.parts_["telco"] = dataclasses.replace(model.part("telco"), model={"format": 4})
    with pytest.raises(InputError, match=r"format 4.*Upgrade"):
        model.predict(tables)


def test_the_disclosure_follows_the_terms():
    tables = mixed(100)
    clear, hidden = fit(tables, goss=True).disclosure_, fit(tables, level="P2", own_trees=1).disclosure_
    assert ["give away the labels" in clear, "rare class" in clear, "Paillier" in clear] == [
        True,
        True,
        False,
    ]
    assert ["give away the labels" in hidden, "rare class" in hidden, "Paillier" in hidden] == [
        False,
        False,
        True,
    ]
    assert "after the first 1" in hidden


@pytest.mark.parametrize(
    ("terms", "options", "complaint"),
    [
        ({"level": "P0"}, {}, "P3 or P4, not at P0"),
        ({"level": {"kind": "P2", "hide_embeddings": True}}, {}, "not at P2-hidden"),
        ({"level": {"kind": "P1", "compression": "topk"}}, {}, "compression is for networks"),
        ({"level": {"kind": "P1", "schedule": "fedbcd"}}, {}, "schedule is for networks"),
        ({}, {"bottom": [8]}, '"telco" sets bottom'),
        ({}, {"optimizer": list}, '"telco" sets optimizer'),
        ({}, {"defenses": ["gaussian"]}, '"telco" sets defenses'),
        ({"align": {"method": "fuzzy", "top_k": 2}}, {}, "top_k = 1"),
        ({"max_bins": 256}, {}, "max_bins = 256"),
        ({"max_depth": 13}, {}, "max_depth = 13"),
        ({"goss": True, "row_fraction": 0.5}, {}, "Keep one"),
        ({"goss": {"top": 0.6, "rest": 0.6}}, {}, "1 in all"),
        ({"goss": {"tip": 0.1}}, {}, 'Did you mean "top"'),
        ({"goss": 0.2}, {}, "Give true, or its keys"),
        ({"own_trees": 3}, {}, "leaves none of the 3 trees"),
        ({"min_node_size": 41}, {}, "80 of the 80 training rows"),
        ({"early_stopping": True, "validation_fraction": 0.0}, {}, "validation_fraction above 0"),
    ],
)
def test_what_cannot_be_honoured_is_refused(terms, options, complaint):
    with pytest.raises(InputError, match=complaint):
        vfl.SecureBoost(**SMALL | terms).fit(parties_of(frames(100), telco=options))


def test_own_trees_need_own_columns_and_histograms_need_room(monkeypatch):
    tables = frames(100)
    with pytest.raises(InputError, match='"bank", which has none'):
        fit(tables | {"bank": tables["bank"][["id", "y"]]}, own_trees=1)
    monkeypatch.setattr(boosting, "MAX_HISTOGRAM_BYTES", 1000)
    with pytest.raises(InputError, match="Lower max_depth"):
        fit(tables)


@pytest.mark.slow
def test_trees_need_no_torch():
    program = (
        "import sys; from tests.trees.tables import fit, mixed; tables = mixed(100);"
        "fit(tables, level='P2', epochs=1, baseline=True).predict(tables); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2]).returncode == 0
