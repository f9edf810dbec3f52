"""Weights, chosen validation rows, many rows for an ID, folds, searches and warm starts."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import vfl
from tests.modelling.lenders import book, deal, logits, opened
from vfl.jobs.job import read_job

pytestmark = pytest.mark.filterwarnings("ignore:.*steps", "ignore:.*stop far short", "ignore:.*chance")

QUICK = {"epochs": 3, "baseline": False}
HIDDEN = vfl.P2(hide_embeddings=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "task"),
    [
        (vfl.SplitVFL(level="P1"), "binary"),
        (vfl.SecureBoost(level="P1", epochs=30, max_depth=2), "binary"),
        (vfl.AggVFL(level="P4", epochs=12), "binary"),
        (vfl.AggVFL(level="P4", epochs=30, batch_size=2000), "regression"),
        (vfl.AggVFL(level=HIDDEN, epochs=12), "regression"),
    ],
    ids=["split", "trees", "P4", "P4 regression", "hidden regression"],
)
def test_weights_decide_between_rows_that_disagree(model, task):
    frame = book(1600, task=task)
    truth, heavy = frame["y"].copy(), np.arange(1600) % 2 == 0
    frame["y"] = truth.where(heavy, 1 - truth if task == "binary" else 1000 - truth)
    frame["w"] = np.where(heavy, 9, 0.1)
    model.set_params(baseline=False).fit(deal(frame, bank={"weight_column": "w"}))
    scores = model.predict(deal(frame.drop(columns="w")))
    predicted = scores["p_1" if task == "binary" else "prediction"]
    assert abs(predicted.mean() - np.average(frame["y"], weights=frame["w"])) < 0.1 * truth.std()
    assert np.corrcoef(predicted, truth)[0, 1] > 0.25
    assert "That rows have weights" in model.disclosure_


@pytest.mark.slow
def test_uneven_weights_make_batches_count_for_less():
    frame = book(4000)
    frame["w"] = np.where(np.arange(4000) % 10, 1, 30)
    model = vfl.SplitVFL(epochs=1, baseline=False, embedding_size=4)
    even = model.fit(deal(frame)).report_["batch_size"]
    assert model.fit(deal(frame, bank={"weight_column": "w"})).report_["batch_size"] > 5 * even
    with pytest.raises(vfl.InputError, match=r"Batches of 64 rows \(as good as \d+, given weights"):
        model.set_params(batch_size=64).fit(deal(frame, bank={"weight_column": "w"}))


@pytest.mark.parametrize(
    ("changes", "keys", "words"),
    [
        ({"w": -1}, {"weight_column": "w"}, 'the weight_column "w" should hold a weight of 0 or more'),
        ({"w": np.nan}, {"weight_column": "w"}, "should hold a weight"),
        ({"w": 0}, {"weight_column": "w"}, "has the weight 0"),
        ({"w": 2}, {"validation_column": "w"}, "should hold true or false"),
        ({"w": 0}, {"validation_column": "w"}, "none of the 300 labelled common rows"),
        ({"w": "soon"}, {"time_column": "w", "validation_from": "2025-01-01"}, "should hold a date"),
        ({}, {"validation_from": "2025-01-01"}, "validation_from goes with time_column"),
        ({}, {"time_column": "w", "validation_from": "July"}, "Give a date"),
        ({}, {"weight_column": "y"}, "which has another role"),
        ({}, {"share": ["all"]}, "share cannot be"),
        ({}, {"monotone": {"region": 1}}, "no feature with ordered values"),
        ({}, {"monotone": {"incme": 1}}, 'Did you mean "income"'),
        ({}, {"reasons": {"A": ["age"], "B": ["AGE"]}}, "lists a column twice"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*taken as missing")
def test_bad_keys_and_cells_are_refused(changes, keys, words):
    with pytest.raises(vfl.InputError, match=words):
        vfl.SecureBoost(level="P1", **QUICK).fit(deal(book(300).assign(**changes), bank=keys))


def test_only_the_active_party_says_how_rows_count():
    with pytest.raises(vfl.InputError, match='Only the active party, "bank", may set duplicates = "keep"'):
        vfl.AggVFL(level="P1").fit(deal(book(100), telco={"duplicates": "keep"}))


@pytest.mark.parametrize(
    ("cells", "keys"),
    [
        (["", "yes"], {"validation_column": "when"}),
        (["30.06.2025", "01.07.2025"], {"time_column": "when", "validation_from": "2025-07-01"}),
        ([202506, 202507], {"time_column": "when", "validation_from": 202507}),
        ([9, 10], {"time_column": "when", "validation_from": np.int64(10)}),
    ],
)
def test_a_validation_set_of_the_users_own(cells, keys):
    frame = book(900)
    late = np.arange(900) >= 700
    frame["when"] = np.array(cells)[late * 1]
    model = vfl.SplitVFL(level="P1", **QUICK).fit(deal(frame, bank={"weight_column": "w", **keys}))
    assert model.report_["rows"] == {"aligned": 900, "train": 700, "validation": 200, "unlabelled": 0}
    held, names = frame[late], [step["name"] for step in model.part("bank").preprocessor["steps"]]
    p = model.predict_proba(deal(held))[:, 1]
    assert model.metrics_["auc"] == pytest.approx(roc_auc_score(held["y"], p, sample_weight=held["w"]))
    assert names == ["income", "age", "region"]


def events(people=400):
    """Each person has one to five events, whose labels follow their amounts and the person's risk."""
    rng = np.random.default_rng(0)
    telco = pd.DataFrame({"id": range(people), "risk": rng.normal(size=people)})
    ids = rng.permutation(np.repeat(np.arange(people + 20), rng.integers(1, 6, people + 20)))
    bank = pd.DataFrame({"id": ids, "amount": rng.normal(size=len(ids))})
    bank["y"] = (bank["amount"] + bank["id"].map(telco["risk"]).fillna(0) > 0) * 1
    return bank, [
        vfl.ActiveParty("bank", bank, label_column="y", duplicates="keep"),
        vfl.PassiveParty("telco", telco),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [vfl.AggVFL(level="P1"), vfl.SecureBoost(level="P1", epochs=30), vfl.AggVFL(level="P4", epochs=6)],
    ids=["agg", "trees", "P4"],
)
def test_each_row_of_an_id_is_trained_on_and_scored_by_its_own_values(model):
    bank, parties = events()
    scores, known = model.fit(parties).predict(parties), bank["id"] < 400
    assert model.report_["rows"]["aligned"] == known.sum()
    assert (scores["status"] == "ok").equals(known)
    assert roc_auc_score(bank["y"][known], scores["p_1"][known]) > 0.98
    assert "How many rows" in model.part("telco").disclosure


@pytest.mark.slow
def test_an_ids_rows_stay_in_one_batch_one_fold_and_on_one_side():
    bank, parties = events()
    seen = []

    class Spy(vfl.methods.Method):
        kind = "spy_on_rows"

        def on_built(self, stage):
            if stage.net.is_active:
                ids, plan = bank["id"].to_numpy()[stage.rows.common.places()], stage.plan
                batches = [frozenset(ids[stage.rows.train[plan.batch(k)]]) for k in range(plan.batches)]
                seen.append((batches, frozenset(ids[stage.rows.validation])))
            return stage

    vfl.AggVFL(epochs=1, batch_size=130, folds=3, methods=[Spy()], baseline=False).fit(parties)
    (batches, validation), *folds = seen
    assert sum(map(len, [*batches, validation])) == 400
    assert len(batches) > len(folds) == 3
    for trained, held in folds:
        assert set(trained) < set(batches)
        assert held == frozenset().union(*set(batches) - set(trained))


def test_the_shared_case_of_many_events_for_one_person(shared_data):
    job = read_job(shared_data.parent / "cases" / "many-to-one" / "job.toml")
    with pytest.raises(vfl.InputError, match='can also "keep" them'):
        job.estimator().fit(job.parties())
    job.sections["a"]["duplicates"] = "keep"
    model = job.estimator().fit(job.parties())
    scores = model.predict(job.parties())
    assert model.report_["rows"]["aligned"] == (scores["status"] == "ok").sum() == 1200
    assert scores.groupby("id")["p_1"].nunique().max() > 1


@pytest.mark.slow
@pytest.mark.parametrize("model", [vfl.SplitVFL(level="P1", epochs=5), vfl.SecureBoost(level="P1", epochs=5)])
def test_folds_measure_the_model_and_leave_it_as_it_is(model):
    parties = deal(book(1500))
    plain = model.fit(parties).predict_proba(parties)
    model.set_params(folds=4).fit(parties, record=True)
    folds = model.report_["cross_validation"]["auc"]
    assert len(set(folds)) == 4
    assert abs(np.mean(folds) - model.metrics_["auc"]) < 0.1
    assert np.array_equal(model.predict_proba(parties), plain)
    assert len(model.views_["telco"].received("labelled")) == 1  # it aligned once
    assert model.part("telco").report["cross_validation"] == {}


def test_folds_at_p3_open_the_weights_once_with_a_dealer_too():
    model = vfl.AggVFL(level="P3", folds=2, **QUICK).fit([*deal(book(600)), vfl.Dealer()], record=True)
    assert len(model.views_["telco"].received("opened_weights")) == 1
    assert len(model.report_["cross_validation"]["auc"]) == 2
    assert "All but the last run at P4" in model.disclosure_


@pytest.mark.slow
def test_the_batch_rule_counts_the_folds_of_a_network():
    model = vfl.SplitVFL(epochs=1, folds=5, embedding_size=4, baseline=False)
    with pytest.warns(UserWarning, match='gives "telco" 80 equations.*5 runs'):
        model.fit(deal(book(2000)))
    assert "too small to hide rows" in model.disclosure_
    with pytest.raises(vfl.InputError, match="lower folds"):
        model.fit(deal(book(80)))
    with pytest.raises(vfl.InputError, match="counted for one run"):
        model.fit(deal(book(2000), bank={"defenses": [vfl.defenses.DecryptionNoise()]}))


@pytest.mark.slow
def test_a_search_aligns_once_and_keeps_the_best(tmp_path):
    parties, model = deal(book(1500)), vfl.SplitVFL(level="P1", epochs=4)
    found = vfl.search(
        model, parties, {"learning_rate": [1e-6, 0.02], "embedding_size": [2, 4]}, out=tmp_path, record=True
    )
    best = found.best_estimator_
    assert found.best_params_["learning_rate"] == best.learning_rate == 0.02
    assert len(found.results_) == 4
    assert best.metrics_["auc"] == found.results_["auc"].max()
    assert len(best.views_["telco"].received("labelled")) == 1
    again = vfl.SplitVFL(level="P1", epochs=4, **found.best_params_).fit(parties)
    assert np.array_equal(vfl.load(tmp_path).predict_proba(parties), again.predict_proba(parties))
    assert np.array_equal(best.predict_proba(parties), again.predict_proba(parties))
    assert not hasattr(model, "parts_")
    for grid, words in (
        ({"level": ["P1"]}, "cannot vary"),
        ({"l1": 0.1}, "a list"),
        ({"epoch": [1]}, "epochs"),
    ):
        with pytest.raises(vfl.InputError, match=words):
            vfl.search(model, parties, grid)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "standstill"),
    [
        (vfl.SplitVFL(level="P1", epochs=4), {"learning_rate": 1e-9}),
        (vfl.SecureBoost(level="P1", epochs=6), {"learning_rate": 1e-9}),
        (vfl.SplitVFL(level="P4", epochs=2, batch_size=400), {"learning_rate": 1e-6}),
        (vfl.AggVFL(level="P3", epochs=2), {"learning_rate": 1e-6}),
    ],
    ids=["split", "trees", "P4", "P3"],
)
def test_a_warm_start_begins_where_the_earlier_model_ended(model, standstill):
    consent = {"share": ["updates"]}
    old, new = (
        deal(
            book(800, seed).assign(income=lambda f, k=seed: f["income"] + 9000 * k),
            bank=consent,
            telco=consent,
        )
        for seed in (0, 1)
    )
    before = logits(model.fit(old).predict(new))
    still = type(model)(**model.get_params() | standstill).fit(new, init=model)
    assert np.allclose(logits(still.predict(new)), before, atol=2e-3)
    moved = type(model)(**model.get_params()).fit(new, init=model)
    assert not np.allclose(logits(moved.predict(new)), before, atol=0.01)
    assert "began from the model of run" in moved.disclosure_


def test_a_warm_start_refuses_what_it_cannot_go_on_from():
    parties = deal(book(600))
    model = vfl.AggVFL(level="P3", **QUICK).fit(parties)
    for later, words in (
        (vfl.AggVFL(level="P3"), 'add "updates" to its share'),
        (vfl.AggVFL(level="P4"), "Train at P3"),
        (vfl.SplitVFL(level="P3"), "the same kind of model"),
    ):
        with pytest.raises(vfl.InputError, match=words):
            later.fit(parties, init=model)
    model = vfl.SplitVFL(level="P1", **QUICK).fit(parties)
    with pytest.raises(vfl.InputError, match="init has other layers"):
        vfl.SplitVFL(level="P1", head=[4]).fit(parties, init=model)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_column_that_gives_the_label_away_gets_a_warning(task):
    frame = book(2500, task=task)
    frame["outcome"] = frame["y"] if task != "regression" else frame["y"] * 2 + 1
    columns = {"bank": ["income", "outcome"], "telco": ["spend"]}
    with pytest.warns(UserWarning, match='"outcome" alone predicts the label almost perfectly'):
        model = vfl.SplitVFL(level="P1", **QUICK).fit(deal(frame, columns))
    assert not any("income" in text for text in model.report_["warnings"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [vfl.SecureBoost, vfl.Scorecard])
def test_any_model_can_select_features(kind):
    frame = book().assign(noise=np.random.default_rng(1).random(3000))
    columns = {"bank": ["income"], "telco": ["arrears", "noise"]}
    with pytest.warns(UserWarning, match="select_features dropped 'noise'"):
        model = kind(level="P1", methods=["select_features"], **QUICK).fit(deal(frame, columns), record=True)
    assert model.part("telco").report["dropped_columns"] == ["noise"]
    assert "opened_counts" not in opened(model.views_["telco"])
    assert model.evaluate(deal(frame, columns | {"telco": ["arrears"]})).metrics["auc"] > 0.65


@pytest.mark.slow
def test_a_search_discloses_and_warns_of_the_candidates_that_lose():
    model = vfl.SecureBoost(level="P1", epochs=8, baseline=False)
    found = vfl.search(
        model, deal(book(1000)), [{"goss": [True], "learning_rate": [1e-6], "min_gain": [1e6]}, {}]
    )
    assert found.best_params_ == {}
    assert (
        "From a candidate of the search: From the samples" in found.best_estimator_.part("telco").disclosure
    )
    with pytest.warns(UserWarning, match="Candidate 2: Each batch of"):
        vfl.search(
            vfl.SplitVFL(epochs=1, embedding_size=2, baseline=False),
            deal(book(1000)),
            {"batch_size": [800, 100]},
        )


def test_repeated_ids_get_neither_standard_errors_nor_counts_unasked():
    bank, parties = events()
    assert "std_errors" not in vfl.AggVFL(level="P1", **QUICK).fit(parties).part("bank").model
    parties[0] = vfl.ActiveParty("bank", bank, label_column="y", duplicates="keep", share=["statistics"])
    with pytest.raises(vfl.InputError, match="the labels of one person"):
        vfl.Scorecard(level="P1").fit(parties)


@pytest.mark.slow
def test_the_audit_finds_no_more_after_five_folds_than_the_disclosure_admits():
    """A linear model's folds are said to repeat its equations, and a network's to add to them."""
    parties, skip = deal(book(6000)), ["backdoor", "inversion", "weight trajectory"]

    def leak(model):
        found = vfl.audit.audit(model, parties, skip=skip).query("secret == 'labels' and attacker == 'telco'")
        return found["score"].max()

    once, folded = (
        leak(vfl.AggVFL(epochs=4, batch_size=480, folds=k, standard_errors=False)) for k in (None, 5)
    )
    assert folded < once + 0.02
    model = vfl.SplitVFL(epochs=4, batch_size=480, folds=5)
    with pytest.warns(UserWarning, match="5 runs"):
        assert "too small to hide rows" in model.fit(parties).disclosure_
