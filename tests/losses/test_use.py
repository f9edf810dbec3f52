"""What follows training is right under each loss: folders, predictions, reasons, evaluation and the rest."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import vfl
from tests.losses.cases import CASES, COLUMNS, Case, pooled
from vfl.jobs.check import check
from vfl.jobs.findings import describe
from vfl.jobs.job import read_job
from vfl.plan.events import Epoch

pytestmark = pytest.mark.filterwarnings("ignore::vfl.plan.events.VflWarning")

FRAME, NEW = pooled(), pooled(rows=150, seed=1)
FIXTURE = Path(__file__).parents[1] / "fixtures" / "labels-2"


def network(name, **terms):
    return vfl.AggVFL(**{"level": "P1", "epochs": 6, "batch_size": 160, "loss": CASES[name].loss} | terms)


def tables(frame):
    return {"bank": frame.drop(columns=COLUMNS["telco"]), "telco": frame[["id", *COLUMNS["telco"]]]}


def expected_metric(name, scores):
    """From the columns that a user is given, by scikit-learn or by counting."""
    predicted = scores["prediction"]
    if name == "cox":
        time, risk = NEW["days"].to_numpy(), predicted.to_numpy()
        pairs = NEW["left"].to_numpy()[:, None] & (time + ~NEW["left"].to_numpy() / 2 > time[:, None])
        return "concordance", (np.sign(risk[:, None] - risk)[pairs].mean() + 1) / 2
    if name == "labels":
        truth = np.column_stack([NEW["late"] == "yes", NEW["fraud"]])
        return "auc", metrics.roc_auc_score(truth, scores[["p_late", "p_fraud"]])
    return {
        "poisson": lambda: ("deviance", metrics.mean_poisson_deviance(NEW["claims"], predicted)),
        "tweedie": lambda: ("deviance", metrics.mean_tweedie_deviance(NEW["cost"], predicted, power=1.3)),
        "huber": lambda: ("mae", metrics.mean_absolute_error(NEW["price"], predicted)),
        "quantile": lambda: ("pinball", metrics.mean_pinball_loss(NEW["price"], predicted, alpha=0.8)),
    }.get(name, lambda: ("log_loss", metrics.log_loss(NEW["late"], scores["p_yes"])))()


def assert_sound_after_loading(name, model, folder):
    model.save(folder)
    stored = vfl.load(folder)
    scores, evaluation = stored.explain(tables(NEW)), stored.evaluate(tables(NEW), segment="band")
    metric, expected = expected_metric(name, scores)
    assert evaluation.metrics[metric] == pytest.approx(expected, rel=1e-4)
    sign = 1 if metric in ("auc", "concordance") else -1
    assert sign * evaluation.metrics[metric] > sign * evaluation.alone[metric]
    assert json.dumps(evaluation.to_json(), allow_nan=False) and "Model report" in evaluation.to_html()
    if name in ("huber", "quantile"):
        explained = scores["prediction"]
    elif name in ("poisson", "tweedie", "cox"):
        explained = np.log(scores.get("rate", scores["prediction"]))
    else:
        p = scores.filter(regex="p_(yes|late|fraud)").max(axis=1)
        explained = np.log(p / (1 - p))
    np.testing.assert_allclose(scores.filter(regex="base|contribution").sum(axis=1), explained, atol=1e-3)


STORED = ["focal", "labels", "poisson", "tweedie", "huber", "quantile", "cox", "function"]


@pytest.mark.parametrize("name", STORED)
def test_a_stored_network_scores_explains_and_is_measured(name, tmp_path):
    assert_sound_after_loading(name, network(name).fit(CASES[name].parties(FRAME)), tmp_path)


@pytest.fixture(scope="module")
def poisson():
    return network("poisson").fit(CASES["poisson"].parties(FRAME))


def test_a_prediction_is_the_rate_times_the_exposure_also_in_a_fallback(poisson):
    new = tables(NEW.drop(columns="claims").assign(years=NEW["years"].where(NEW.index > 0, 0)))
    parties = [vfl.ActiveParty("bank", new["bank"]), vfl.PassiveParty("telco", new["telco"][:-5])]
    scores = poisson.predict(parties, fallback=True)
    assert scores["status"].value_counts().to_dict() == {"ok": 145, "fallback": 5}
    np.testing.assert_allclose(scores["prediction"], scores["rate"] * new["bank"]["years"])
    with pytest.raises(vfl.InputError, match=r'"years".*exposure_column'):
        poisson.predict(tables(NEW.drop(columns="years")))
    with pytest.raises(vfl.InputError, match='row 4, the exposure_column "years"'):
        poisson.predict(tables(NEW.assign(years=NEW["years"].where(NEW.index != 3))))


def test_a_warm_start_goes_on_under_a_loss_of_the_same_link(poisson):
    parties, still = CASES["poisson"].parties(NEW), {"epochs": 1, "learning_rate": 1e-9}
    further = network("tweedie", **still).fit(parties, init=poisson)
    pd.testing.assert_frame_equal(further.predict(parties), poisson.predict(parties), rtol=1e-5)
    with pytest.raises(vfl.InputError, match="init was trained with the loss poisson"):
        network("huber").fit(Case(None, "claims", None).parties(NEW), init=poisson)


def test_a_run_resumes_under_its_own_loss_alone(tmp_path):
    def breaking(party, event):
        if isinstance(event, Epoch) and event.row["epoch"] == 3:
            raise KeyboardInterrupt

    parties = CASES["focal"].parties(FRAME)
    with pytest.raises(KeyboardInterrupt):
        network("focal").fit(parties, out=tmp_path, callbacks=[breaking])
    with pytest.raises(vfl.InputError, match='loss is not set now and "focal" before'):
        network("focal", loss=None).fit(parties, out=tmp_path, resume=True)
    resumed = network("focal").fit(parties, out=tmp_path, resume=True)
    pd.testing.assert_frame_equal(resumed.predict(parties), network("focal").fit(parties).predict(parties))


def test_several_labels_are_listed_by_a_threshold_and_may_come_as_an_array():
    flags = np.column_stack([FRAME["late"] == "yes", FRAME["fraud"]])
    bank = vfl.ActiveParty("bank", FRAME[COLUMNS["bank"]].to_numpy(), ids=FRAME["id"], labels=flags)
    model = network("labels").fit(parties := [bank, CASES["labels"].parties(FRAME)[1]])
    assert model.classes_.tolist() == ["label1", "label2"]
    chosen = model.predict_proba(parties) >= 0.2
    listed = model.predict(parties, threshold=0.2)["prediction"]
    np.testing.assert_array_equal(listed.str.get_dummies("|")[model.classes_], chosen)
    evaluation = model.evaluate(parties, threshold=0.2)
    assert evaluation.metrics["accuracy"] == pytest.approx(metrics.accuracy_score(flags, chosen))
    np.testing.assert_allclose(evaluation.labels["recall"], metrics.recall_score(flags, chosen, average=None))
    assert model.coefficients("telco").loc[("b1", "label2"), "coefficient"] > 0.5


def test_labels_go_by_their_names():
    model = network("labels").fit(CASES["labels"].parties(FRAME))
    turned = model.evaluate(
        Case(None, ["FRAUD", "late"], None).parties(NEW.rename(columns={"fraud": "FRAUD"}))
    )
    assert turned.metrics == model.evaluate(tables(NEW)).metrics
    with pytest.raises(vfl.InputError, match='the model has the labels "late", "fraud"'):
        model.evaluate(Case(None, ["left", "more"], None).parties(NEW.assign(more=NEW["left"])))


def test_huge_outliers_hardly_move_a_huber_model():
    spoilt = FRAME.assign(price=FRAME["price"].where(FRAME.index % 50 > 0, 1e12))
    sound, found = (
        network("huber").fit(CASES["huber"].parties(each)).score(tables(NEW)) for each in (FRAME, spoilt)
    )
    assert found > sound - 0.02 > 0.5


def test_rows_without_an_event_have_a_report_and_no_concordance():
    evaluation = network("cox").fit(CASES["cox"].parties(FRAME)).evaluate(tables(NEW.assign(left=False)))
    assert np.isnan(evaluation.metrics["concordance"])
    assert "Stability" in evaluation.to_html()


@pytest.mark.slow
def test_own_metrics_are_in_the_history_the_folds_and_an_evaluation(tmp_path):
    own, parties = (
        {"ap": metrics.average_precision_score},
        CASES["focal"].parties(FRAME, bank={"weight_column": "weight"}),
    )
    model = network(
        "focal", loss=None, metrics=own, folds=2, methods=[{"kind": "transfer", "to": ["telco"]}], epochs=3
    ).fit(parties, out=tmp_path)
    assert model.metrics_["ap"] == model.history_["ap"].iloc[-1] > model.baseline_["ap"]
    assert len(model.report_["cross_validation"]["ap"]) == 2
    assert "metrics" not in model.part("telco").terms
    p = model.predict_proba(parties)[:, 1]
    expected = metrics.average_precision_score(FRAME["late"] == "yes", p, sample_weight=FRAME["weight"])
    stored = vfl.load(tmp_path)
    assert any('"ap" is left out' in note for note in stored.evaluate(parties).notes)
    assert stored.set_params(metrics=own).evaluate(parties).metrics["ap"] == pytest.approx(expected)


def test_a_search_prefers_the_lower_deviance_and_compares_no_unlike_losses():
    parties = CASES["poisson"].parties(FRAME)
    found = vfl.search(network("poisson", epochs=4), parties, {"learning_rate": [1e-6, 0.1]})
    assert found.best_params_ == {"learning_rate": 0.1}
    with pytest.raises(vfl.InputError, match="different metrics"):
        vfl.search(network("tweedie"), parties, {"loss__power": [1.2, 1.8]})


def test_check_reads_a_jobs_loss(tmp_path):
    for name, table in tables(FRAME[["id", "a0", "b0", "b1", "claims", "years"]]).items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    job = """job = {level = "P1", loss = {kind = "tweedie", power = POWER}}
    parties.bank = {data = "bank.csv", label_column = "claims", exposure_column = "years"}
    parties.telco = {data = "telco.csv"}"""
    (tmp_path / "job.toml").write_text(job.replace("POWER", "1"))
    found = check(read_job(tmp_path))
    assert (found.notes, found.problems, found.parties["bank"].features) == ([], [], 1)
    assert 'regression, since loss = "tweedie"' in describe(found)
    (tmp_path / "job.toml").write_text(job.replace("POWER", "2"))
    with pytest.raises(vfl.InputError, match='"claims" is "0", and the loss tweedie needs a number above 0'):
        check(read_job(tmp_path))


@pytest.mark.parametrize("name", ["poisson", "labels"])
def test_labels_of_format_2_keep_giving_their_stored_scores(name, tmp_path):
    shutil.copytree(FIXTURE / name, tmp_path / name)  # scoring writes ledgers
    rows = tables(pd.read_csv(FIXTURE / "rows.csv"))
    stored = pd.read_csv(FIXTURE / f"{name}.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(
        vfl.load(tmp_path / name).predict(rows), stored, check_dtype=False, rtol=1e-5
    )
