"""Trees on shares under every command, with their constraints and refusals."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vfl
from parties.errors import InputError, PeerError
from tests.hosts.test_serving import SERVE, assert_rows_equal, batch, scores, trained
from tests.tables import frames, parties_of
from tests.trees.tables import SHARED, mixed
from vfl.bench import boost as bench
from vfl.runtime.session import TrainingSession
from vfl.trees.bins import Columns
from vfl.trees.shared import shapes
from vfl.trees.shared.candidates import candidates

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FIXTURE = Path(__file__).parent / "format-3"
DEALER = [vfl.Dealer()]


def boost(level="P4", **terms):
    return vfl.SecureBoost(level=level, **SHARED | terms)


@pytest.mark.parametrize(
    ("level", "dealer"), [("P3", DEALER), pytest.param("P4", [], marks=pytest.mark.slow)]
)
def test_a_resumed_run_gives_the_model_of_an_unbroken_one(level, dealer, tmp_path, monkeypatch):
    parties, save, steps = parties_of(mixed(200)) + dealer, TrainingSession.checkpoint, []

    def fail_once(session, step, *rest):
        if session.net.name == "telco":
            steps.append(step)
            if steps == [1, 2]:
                raise InputError("The disk is full.")
        save(session, step, *rest)

    monkeypatch.setattr(TrainingSession, "checkpoint", fail_once)
    with pytest.raises((InputError, PeerError)):
        boost(level).fit(parties, out=tmp_path)
    resumed = boost(level).fit(parties, out=tmp_path, resume=True)
    assert steps == [1, 2, 2, 3]
    unbroken = boost(level).fit(parties)
    assert (resumed.metrics_, resumed.report_.get("importance")) == (
        unbroken.metrics_,
        unbroken.report_.get("importance"),
    )
    pd.testing.assert_frame_equal(vfl.load(tmp_path).predict(parties), unbroken.predict(parties))


@pytest.mark.parametrize("level", ["P3", "P4"])
def test_the_stored_format_still_reads(level, tmp_path):
    model = vfl.load(shutil.copytree(FIXTURE / level, tmp_path / "model"))
    found = model.predict({name: FIXTURE / f"{name}.csv" for name in ("bank", "telco")}, fallback=True)
    expected = pd.read_csv(FIXTURE / "scores.csv")
    assert found["status"].tolist() == expected["status"].tolist()
    np.testing.assert_allclose(found["p_yes"], expected["p_yes"], rtol=1e-12)


@pytest.mark.parametrize("level", ["P4", pytest.param("P3", marks=pytest.mark.slow)])
def test_the_rounds_of_a_prediction_do_not_grow_with_the_trees(level):
    parties, counts = parties_of(frames(100)) + DEALER, []
    for trees in (1, 6):
        model = boost(level, epochs=trees, max_depth=2).fit(parties)
        model.predict(parties, record=True)
        counts.append(sum(record.phase == "predict" for record in model.prediction_views_["telco"].records))
    assert counts[0] == counts[1] > 4


@pytest.mark.slow
def test_served_scores_equal_batch_scores(tmp_path, shell):
    names = ("bank", "telco")
    expected = batch(trained(tmp_path, names, boost(epochs=2)), tmp_path)
    url = shell.each(SERVE, names)["bank"].report["url"]
    assert_rows_equal(scores(url, *expected["id"]), expected, 1e-12)
    assert_rows_equal(scores(url, "customer-7"), expected.query("id == 'customer-7'"), 1e-12)


def test_monotone_columns_hold_against_the_data():
    tables = frames(500, columns=2)
    both = tables["bank"].merge(tables["telco"], on="id")
    tables["bank"]["y"] = (
        np.sin(3 * both["telco_0"]) + both["telco_0"] + both["bank_0"] ** 2 - both["bank_1"]
    ).to_numpy()
    options = {"bank": {"monotone": {"bank_0": -1}}, "telco": {"monotone": {"telco_0": 1}}}
    model = boost(epochs=6, max_bins=12, min_gain=0).fit(parties_of(tables, **options) + DEALER)
    grid = (
        both.head(20).merge(pd.DataFrame({"step": np.linspace(-2, 2, 15)}), how="cross").assign(id=range(300))
    )
    for column, direction in (("bank_0", -1), ("telco_0", 1)):
        moved = grid.assign(**{column: grid["step"]})
        scored = model.predict({name: moved[list(table)] for name, table in tables.items()})
        steps = direction * np.diff(scored["prediction"].to_numpy().reshape(20, 15))
        assert steps.min() >= 0
        assert steps.max() > 0.05


@pytest.mark.slow
def test_evaluate_and_importance_give_what_the_level_opens(tmp_path):
    parties = parties_of(mixed(300)) + DEALER
    opened, shared = (boost(level, baseline=True).fit(parties) for level in ("P3", "P4"))
    assert opened.metrics_ == shared.metrics_
    few = boost("P3", epochs=2, max_depth=5).fit(parties_of(frames(70)) + DEALER)
    assert [
        "opens up to 62 splits" in str(few.report_["warnings"]),
        "opens up" in str(opened.report_["warnings"]),
    ] == [True, False]
    assert (
        opened.column_importance_.groupby("party")["splits"].sum().to_dict()
        == opened.importance_["splits"].to_dict()
    )
    for model in (opened, shared):
        assert model.evaluate(parties).metrics["auc"] > 0.8
        assert ("ends, its own splits" in model.disclosure_) == (model is opened)
        with pytest.raises(InputError, match="cannot explain"):
            model.explain(parties)
        with pytest.raises(InputError, match="earlier model"):
            boost(model.level).fit(
                parties_of(mixed(300), bank={"share": ["updates"]}, telco={"share": ["updates"]}) + DEALER,
                init=model,
            )
    with pytest.raises(InputError, match="splits stay shared"):
        _ = shared.importance_


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"early_stopping": True}, "opens no loss"),
        ({"goss": True}, "tell of the labels"),
        ({"loss": "focal"}, "loss focal"),
        ({"max_depth": 9}, "max_depth can be 8"),
        ({"l2": 1e6}, "l2 can be"),
        ({"level": vfl.levels.P4(momentum=0.5)}, "momentum"),
        ({"max_bins": 255, "max_depth": 8}, "gains to compare"),
    ],
)
def test_refusals_come_before_any_share(terms, words, monkeypatch):
    monkeypatch.setattr("vfl.trees.shared.training.SharedBooster", None)
    with pytest.raises(InputError, match=words):
        boost(**terms).fit(parties_of(frames(100)))


def test_three_parties_need_a_dealer_and_a_row_may_not_outweigh_all():
    with pytest.raises(InputError, match="dealer"):
        boost().fit(parties_of(frames(100, 3)))
    tables = frames(1500)
    tables["bank"]["w"] = np.where(np.arange(1500) < 1, 1e6, 1)
    with pytest.raises(InputError, match="cap the weights"):
        boost(validation_fraction=0).fit(parties_of(tables, bank={"weight_column": "w"}))


@pytest.mark.parametrize(
    ("rows", "outline", "words"),
    [
        (500_001, shapes.Outline((1, 1), False), "training rows"),
        (250_000, shapes.Outline((5, 18), False), "candidate splits times"),
        (1000, shapes.Outline((1, 1), False, 17), "16 classes"),
        (100_000, shapes.Outline((1, 1), False, 16), "values in a tree's leaves"),
        (1000, shapes.Outline((1, 1), True, 3), "monotone"),
    ],
)
def test_sizes_beyond_the_limits_are_refused(rows, outline, words):
    terms = vfl.SecureBoost(level="P4").terms()
    shapes.Shapes(terms, 210_600, shapes.Outline((5, 18), True, 2)).check()
    with pytest.raises(InputError, match=words):
        shapes.Shapes(terms, rows, outline).check()


def test_candidates_share_a_fixed_number_between_columns():
    x = np.stack(
        [np.arange(640) % 32, np.arange(640) % 2, np.minimum(np.arange(640) % 40, 9)], axis=1
    ).astype(np.uint8)
    columns = Columns(np.array([33, 3, 11]), np.array([False, False, True]))
    rules, _ = candidates(x, columns, 15)
    left = rules.sides(x).sum(axis=1)
    assert sorted(left[rules.column == 0]) == list(range(80, 640, 80))
    assert left[rules.column == 1].tolist() == [320]
    assert left[rules.column == 2].tolist() == [496, *[16] * 6]
    assert np.count_nonzero(candidates(x, columns, 60)[0].sides(x).any(axis=1)) == 31 + 1 + 10


@pytest.mark.slow
def test_the_benchmark_counts_bytes_and_rounds():
    result = bench.run(None, 200, 100, 4, 2, [], lambda _: None, "P4", 2, 4)
    assert result.vfl["auc"] > 0.7
    assert 100 < result.vfl["rounds"] < 250
    assert "bytes a row" in bench.describe(result)
