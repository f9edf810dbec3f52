"""Scorecards, and monotone constraints."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import vfl
from parties.data import IdRules, Preprocessor, load
from tests.modelling.lenders import book, deal, logits, opened

COUNTS = {"share": ["statistics"]}


def features(model, party):
    preprocessor = Preprocessor.from_json(model.part(party.name).preprocessor)
    table = load(party.data, party.spec, IdRules(), name=party.name, preprocessor=preprocessor)
    return preprocessor.transform(table, np.arange(len(table)))


@pytest.mark.parametrize(
    ("level", "bank", "reach"),
    [("P1", {}, 0.01), ("P1", COUNTS, 0.01), pytest.param("P3", {}, 0.1, marks=pytest.mark.slow)],
    ids=["quantiles", "evidence", "P3"],
)
def test_it_is_the_pooled_logistic_regression_of_its_bins(level, bank, reach):
    frame = book()
    parties = deal(frame, bank=bank)
    model = vfl.Scorecard(
        level=level, validation_fraction=0, weight_decay=0, baseline=False, standard_errors=False
    )
    model.fit(parties, record=True)
    x = np.hstack([features(model, party) for party in parties])
    assert x.shape[1] == (6 if bank else 3 + 3 * 9)
    pooled = LogisticRegression(C=1e9, tol=1e-9, max_iter=1000).fit(x, frame["y"]).decision_function(x)
    assert np.sqrt(np.mean((logits(model.predict(parties)) - pooled) ** 2)) < reach
    assert ("opened_counts" in opened(model.views_["telco"])) == bool(bank)
    assert ("class counts of their own bins" in model.disclosure_) == bool(bank)


@pytest.mark.slow
def test_points_follow_the_odds_and_add_up_from_the_tables(tmp_path):
    frame = book(2000)
    frame.loc[:199, "tenure"] = np.nan
    model = vfl.Scorecard(
        level="P1",
        base_score=500,
        base_odds=20,
        points_to_double=30,
        class_weight="balanced",
        calibration=True,
    )
    model.fit(parties := deal(frame)).save(tmp_path)
    scores = (model := vfl.load(tmp_path)).predict(parties)
    assert np.allclose(scores["points"], 500 + 30 * np.log2(scores["p_0"] / scores["p_1"] / 20))
    assert abs(scores["p_1"].mean() - frame["y"].mean()) < 0.04
    total = np.zeros(len(frame))
    for party in parties:
        table, preprocessor = (
            model.points(party.name),
            Preprocessor.from_json(model.part(party.name).preprocessor),
        )
        bins = preprocessor.raw(
            load(party.data, party.spec, IdRules(), name="a"), np.arange(len(frame))
        ).astype(int)
        total += table["points"][0]
        for step, found in zip(preprocessor.encoders, bins.T, strict=True):
            total += table[table["column"] == step.name]["points"].to_numpy()[found]
    assert np.allclose(total, scores["points"], atol=0.01)
    assert model.points("telco").query("column == 'tenure'")["bin"].iloc[-1] == "missing"


def bent(rows=3000, seed=0):
    """Risk falls and then rises with both marked columns, so that a free model is not monotone in either."""
    frame = book(rows, seed)
    bend = ((frame["income"] - 44_000) / 12_000) ** 2 + ((frame["tenure"] - 4) / 2.2) ** 2
    return frame.assign(y=(bend / 2 - 1.5 + np.random.default_rng(seed).logistic(size=rows) > 0) * 1)


def sweeps(model, column, count=30, rows=60):
    """For each test row, its logits as one column rises through its range."""
    frame = bent(rows, seed=5)
    grid = frame.loc[frame.index.repeat(count)].assign(id=np.arange(rows * count))
    grid[column] = np.tile(np.linspace(*bent()[column].quantile([0, 1]), count), rows)
    return np.diff(logits(model.predict(deal(grid))).to_numpy().reshape(rows, count), axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "bank"),
    [
        (vfl.SecureBoost(level="P1", epochs=25), {}),
        (vfl.Scorecard(level="P1", standard_errors=False), {}),
        (vfl.Scorecard(level="P1", standard_errors=False), COUNTS),
        (vfl.Scorecard(level="P4"), {}),
    ],
    ids=["trees", "ranks", "evidence", "P4"],
)
def test_a_monotone_model_is_monotone_on_every_test_row(model, bank):
    model.fit(
        deal(
            bent(),
            bank={"monotone": {"income": -1, "age": 1}, **bank},
            telco={"monotone": {"tenure": 1, "spend": 1}},
        )
    )
    slack = 1e-4 if model.terms_.level.on_shares else 1e-6
    assert sweeps(model, "income").max() < slack
    assert sweeps(model, "income").sum(axis=1).max() < -0.3
    assert sweeps(model, "tenure").sum(axis=1).min() > 0.3
    for column in ("tenure", "spend", "age"):  # the truth pulls the last two the other way, or nowhere
        assert sweeps(model, column).min() > -slack


def test_a_free_model_is_not_monotone_on_those_rows():
    assert sweeps(vfl.Scorecard(level="P1", standard_errors=False).fit(deal(bent())), "tenure").min() < -0.1


def test_what_a_scorecard_and_monotone_cannot_do_is_refused():
    marked = {"monotone": {"age": 1}}
    for model, frame, bank, words in (
        (vfl.Scorecard(level="P1"), book(300, task="regression"), {}, "for two classes"),
        (vfl.Scorecard(level="P1"), book(300), {"bottom": [4]}, "cannot honour"),
        (vfl.SplitVFL(level="P1"), book(300), marked, "only SecureBoost and Scorecard"),
        (vfl.SecureBoost(level="P1"), book(300, task="multiclass"), marked, "over two classes"),
    ):
        with pytest.raises(vfl.InputError, match=words):
            model.fit(deal(frame, bank=bank))


@pytest.mark.slow
@pytest.mark.parametrize("level", ["P1", "P4"])
def test_a_run_resumes_with_its_bins(tmp_path, level):
    def stop(party, event):
        if getattr(event, "row", {}).get("epoch") == 3:
            raise KeyboardInterrupt

    parties = deal(book(1000), bank={**COUNTS, "monotone": {"income": -1}})
    model = vfl.Scorecard(level=level, epochs=6, calibration=True, standard_errors=False)
    with pytest.raises(KeyboardInterrupt):
        model.fit(parties, out=tmp_path, callbacks=[stop])
    resumed = logits(model.fit(parties, out=tmp_path, resume=True).predict(parties))
    assert "class counts of their own bins" in model.part("telco").disclosure
    assert np.allclose(
        resumed, logits(model.fit(parties).predict(parties)), atol=1e-6 if level == "P1" else 0.2
    )


@pytest.mark.slow
@pytest.mark.parametrize("level", ["P1", "P4"])
def test_the_scorecard_of_credit(make_job, level):
    """P2 takes minutes here, and is held to P1 on smaller tables."""
    folder = make_job("credit")
    job = vfl.jobs.job.read_job(folder / "job.toml")
    model = vfl.Scorecard(level=level, validation_fraction=0.1, standard_errors=False).fit(job.parties())
    bank = pd.read_csv(folder / "bank_test.csv").merge(pd.read_csv(folder / "truth.csv"))
    assert model.evaluate({"bank": bank, "telco": folder / "telco_test.csv"}).metrics["auc"] > 0.755
    assert model.report_["warnings"] == []


@pytest.mark.slow
def test_folds_do_not_see_their_own_labels_in_the_weights_of_evidence():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(1500, 24))).add_prefix("x")
    columns = {"bank": list(noise)[:14], "telco": list(noise)[14:]}
    parties = deal(noise.assign(id=range(1500), y=rng.integers(0, 2, 1500)), columns, bank=COUNTS)
    model = vfl.Scorecard(level="P1", folds=2, epochs=12, standard_errors=False, baseline=False)
    with pytest.warns(UserWarning, match="chance"):
        assert max(model.fit(parties).report_["cross_validation"]["auc"]) < 0.56
    assert "the counts of each fold" in model.disclosure_
    with pytest.raises(vfl.InputError, match="can be subtracted"):
        vfl.search(model, parties, {"bins": [5, 6]})


def test_the_label_holders_weights_of_evidence_follow_the_row_weights():
    frame = book(2000)
    frame.loc[:499, "w"] = 0
    model = vfl.Scorecard(level="P1", epochs=2, validation_fraction=0, standard_errors=False, baseline=False)
    with pytest.warns(UserWarning, match="steps"):
        model.fit(deal(frame, bank={"weight_column": "w"}))
    sums = frame.pivot_table("w", "region", "y", "sum")
    region = Preprocessor.from_json(model.part("bank").preprocessor).encoders[2]
    assert np.allclose(
        region.scores, np.log((shares := sums / sums.sum())[0] / shares[1])[list(region.levels)]
    )
