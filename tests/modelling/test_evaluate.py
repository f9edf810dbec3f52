"""Evaluations against scikit-learn's metrics, calibration, cut-offs and the report."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

import vfl
from tests.modelling.lenders import EVERYTHING, book, deal, logits, received


@pytest.fixture(scope="module")
def model():
    return vfl.SplitVFL(level="P1", epochs=8).fit(deal(book()))


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
def test_the_metrics_of_two_classes(model, weighted):
    frame = book(1500, seed=1)
    parties, w = (
        deal(frame, bank={"weight_column": "w"} if weighted else {}),
        frame["w"] if weighted else None,
    )
    found, y, p = (
        model.evaluate(parties, threshold=0.3, segment="region"),
        frame["y"],
        model.predict_proba(parties)[:, 1],
    )
    false, true, _ = sk.roc_curve(y, p, sample_weight=w)
    expected = {
        "auc": (auc := sk.roc_auc_score(y, p, sample_weight=w)),
        "gini": 2 * auc - 1,
        "ks": max(true - false) if weighted else ks_2samp(p[y == 1], p[y == 0]).statistic,
        "brier": sk.brier_score_loss(y, p, sample_weight=w),
        "log_loss": sk.log_loss(y, p, sample_weight=w),
        "accuracy": sk.accuracy_score(y, p >= 0.3, sample_weight=w),
        "precision": sk.precision_score(y, p >= 0.3, sample_weight=w),
        "recall": sk.recall_score(y, p >= 0.3, sample_weight=w),
    }
    assert {name: found.metrics[name] for name in expected} == pytest.approx(expected)
    assert np.allclose(found.confusion, sk.confusion_matrix(y, p >= 0.3, sample_weight=w))
    alone = model.predict_alone("bank", frame)["p_1"]
    assert found.alone["auc"] == pytest.approx(sk.roc_auc_score(y, alone, sample_weight=w))
    west = frame["region"] == "west"
    assert found.segments.at["west", "auc"] == pytest.approx(
        sk.roc_auc_score(y[west], p[west], sample_weight=w[west] if weighted else None)
    )
    draws = np.random.default_rng(0).integers(0, 1500, (300, 1500))
    spread = np.std([sk.roc_auc_score(y[r], p[r], sample_weight=w[r] if weighted else None) for r in draws])
    assert found.metrics["auc_high"] - found.metrics["auc_low"] == pytest.approx(3.92 * spread, rel=0.15)
    if not weighted:
        tenths = pd.DataFrame({"p": p, "y": y}).groupby(pd.qcut(p, 10), observed=True).mean()
        assert np.allclose(found.calibration[["predicted", "observed"]], tenths)
        assert np.allclose(found.lift["lift"], tenths["y"][::-1] / y.mean())
        assert model.score(parties) == sk.accuracy_score(y, p >= 0.5)


@pytest.mark.slow
def test_the_errors_of_a_regression_and_of_many_classes():
    frame = book(900, task="regression")
    model = vfl.SecureBoost(level="P1", epochs=10).fit(parties := deal(frame))
    found, y, predicted = model.evaluate(parties), frame["y"], model.predict(parties)["prediction"]
    expected = [
        sk.root_mean_squared_error(y, predicted),
        sk.mean_absolute_error(y, predicted),
        sk.r2_score(y, predicted),
    ]
    assert [found.metrics[name] for name in ("rmse", "mae", "r2")] == pytest.approx(expected, rel=1e-5)
    assert np.average(found.residuals["residual"], weights=found.residuals["rows"]) == pytest.approx(
        (y - predicted).mean(), abs=1e-3
    )
    assert "Residuals" in found.to_html()
    assert not hasattr(model, "classes_")
    frame = book(900, task="multiclass")
    model.fit(parties := deal(frame))
    found = model.evaluate(parties)
    assert list(model.classes_) == ["low", "mid", "top"]
    assert found.metrics["log_loss"] == pytest.approx(sk.log_loss(frame["y"], model.predict_proba(parties)))
    assert np.array_equal(
        found.confusion, sk.confusion_matrix(frame["y"], model.predict(parties)["prediction"])
    )
    assert "predicted mid" in found.to_html()


def test_rows_without_a_partner_or_a_label_are_counted_and_left_out(model):
    frame = book(500, seed=1)
    bank = frame.assign(y=frame["y"].where(frame.index >= 50))
    found = model.evaluate({"bank": bank, "telco": frame[:400]})
    assert found.rows == {"read": 500, "matched": 400, "labelled": 350}
    assert found.metrics == pytest.approx(model.evaluate(deal(frame[50:400])).metrics)
    assert "150 of 500 rows" in found.notes[0]
    single = model.evaluate(deal(frame[frame["y"] == 0]))
    assert single.to_json()["metrics"]["auc"] is None
    assert "<h2>Quality" in single.to_html()
    for data, options, words in (
        (frame.drop(columns="y"), {}, 'has no labels to evaluate on. Add the column "y"'),
        (frame.assign(y=7), {}, "is not a class of the model"),
        (frame, {"segment": "income"}, "the limit is 100"),
        (frame, {"segment": "regoin"}, "which segment names"),
        (frame, {"threshold": 30}, "Give a probability"),
    ):
        with pytest.raises(vfl.InputError, match=words):
            model.evaluate({"bank": data, "telco": frame}, **options)


@pytest.mark.parametrize(
    ("share", "named"), [([], []), (["drift"], ["column 2"]), (["drift", "names"], ["spend"])]
)
def test_a_partners_drift_arrives_only_if_it_is_shared(model, share, named):
    frame = book(1000, seed=1).assign(spend=lambda f: f["spend"] + 100)
    found = model.evaluate(deal(frame, telco={"share": share}), record=True)
    assert found.stability.query("party == 'telco' and psi > 0.25")["column"].tolist() == named
    assert found.stability.query("party == 'bank'")["psi"].max() < 0.05
    assert (b"spend" in received(model.prediction_views_["bank"])) == ("names" in share)
    assert ("spend" in found.to_html()) == ("names" in share)
    model.evaluate(
        deal(frame.assign(y=1 - frame["y"]), telco={"share": share}),
        record=(sent := model.prediction_views_) and True,
    )
    shapes = [
        [(r.name, r.array.shape) for r in views["telco"].records] for views in (sent, model.prediction_views_)
    ]
    assert shapes[0] == shapes[1]


@pytest.mark.slow
def test_calibration_undoes_class_weights_and_is_saved(tmp_path):
    fresh = book(3000, seed=1)
    model = vfl.SecureBoost(level="P1", epochs=20, max_depth=2, class_weight="balanced").fit(deal(book()))
    before = logits(model.predict(parties := deal(fresh)))
    assert model.predict_proba(parties)[:, 1].mean() > fresh["y"].mean() + 0.1
    model.calibrate(parties).calibrate(parties).save(tmp_path)
    platt = (
        LogisticRegression(C=1e9, tol=1e-10)
        .fit(before.to_frame(), fresh["y"])
        .predict_proba(before.to_frame())
    )
    assert np.allclose(vfl.load(tmp_path).predict_proba(parties), platt, atol=0.003)
    assert model.evaluate(parties).stability["psi"][0] < 0.1


def test_the_cut_off_of_a_job_and_of_a_call():
    model = vfl.SplitVFL(level="P1", epochs=5, threshold=0.2).fit(parties := deal(book(1500)))
    for options, cut in (({}, 0.2), ({"threshold": 0.6}, 0.6), ({}, 0.2)):
        scores = model.predict(parties, **options)
        assert scores["prediction"].tolist() == (scores["p_1"] >= cut).tolist()
    assert model.part("telco").terms["threshold"] is None
    with pytest.raises(vfl.InputError, match="between two classes"):
        model.fit(deal(book(300, task="multiclass")))


def test_a_horizontal_model_is_evaluated_at_home():
    silos = [
        vfl.ActiveParty("a", book(300), label_column="y"),
        vfl.PassiveParty("b", book(300, 1), label_column="y"),
    ]
    model, frame = vfl.FedAvg(level="P1", rounds=5).fit(silos), book(400, 2)
    found = model.evaluate(frame)
    assert found.metrics["auc"] == pytest.approx(
        sk.roc_auc_score(frame["y"], model.predict_proba(frame)[:, 1])
    )
    assert "fedavg" in found.to_html()


@pytest.mark.slow
def test_the_report_stands_alone_and_keeps_names_as_text(tmp_path):
    odd = "<script>alert(1)</script>"
    frame = book(1500).rename(columns={"spend": odd, "age": f"a{odd}"}).replace({"region": {"west": odd}})
    columns = {"bank": ["income", f"a{odd}", "region"], "telco": ["arrears", odd]}
    parties = deal(
        frame.assign(y=frame["y"].map({0: "good", 1: f"z{odd}"})), columns, telco={"share": EVERYTHING}
    )
    model = vfl.Scorecard(level="P1", epochs=20, folds=2).fit(parties)
    page = model.evaluate(parties, segment="region").save(tmp_path).read_text()
    assert re.findall("<h2>(.*?)</h2>", page) == [
        "Data",
        "Terms",
        "Variables",
        "Quality",
        "Calibration",
        "Stability",
        "Disclosure",
    ]
    assert page.count("<svg") == 4
    assert "&lt;script&gt;" in page
    assert not re.search("<script|src=|href=|url\\(", page)
    assert "Coefficients of telco" in page
    assert json.loads((tmp_path / "report.json").read_text())["metrics"]["auc"] > 0.65


def test_the_drift_of_a_few_rows_is_never_sent(model):
    found = model.evaluate(deal(book(150, seed=1), telco={"share": EVERYTHING}), record=True)
    assert "telco" not in set(found.stability["party"])
    assert model.prediction_views_["bank"].received("shared_drift")[0].tobytes() == b"{}"
