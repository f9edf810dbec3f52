import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import chi2_contingency
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from torch import nn

import vfl
from tests.methods.runs import fit, messages, same_weights, stopped_and_resumed
from tests.tables import frames, parties_of, write_job
from vfl.jobs.job import read_job
from vfl.methods import (
    METHODS,
    Distill,
    OneShot,
    Pretrain,
    SelectFeatures,
    SelectSamples,
    SemiSupervised,
    Transfer,
)
from vfl.methods.local import fitting, graph
from vfl.methods.select_features import chance, cut, information_value
from vfl.methods.select_samples import MEAN, leverage
from vfl.methods.semi_supervised import estimate
from vfl.objectives.losses import loss_for

pytestmark = pytest.mark.filterwarnings("ignore::vfl.estimators.progress.VflWarning")


@pytest.fixture(autouse=True)
def short_local_training(monkeypatch):
    monkeypatch.setattr(fitting, "LEAST_STEPS", 60)


def overlapping(task="binary", parties=2):
    """Each party lacks a fifth of the rows, and some rows have no label."""
    tables = {name: table.iloc[:400].copy() for name, table in frames(500, parties, task=task).items()}
    tables["bank"].iloc[:60, -1] = None
    return tables


@pytest.mark.slow
def test_reading_a_job_with_methods_needs_no_torch(tmp_path):
    listed = ", ".join(f'"{kind}"' for kind in METHODS if kind != "transfer")
    text = f'level = "P1"\nmethods = [{listed}, {{ kind = "transfer", to = "telco" }}]'
    text += '\n[level]\nschedule = "fedbcd"'
    code = "import sys, vfl.jobs.job as j; j.read_job(sys.argv[1]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, write_job(tmp_path, frames(20), text)]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_methods_combine_and_survive_saving(task, tmp_path):
    methods = [
        "select_samples",
        "select_features",
        "pretrain",
        "semi_supervised",
        "distill",
        Transfer(to="telco"),
    ]
    tables = overlapping(task)
    model = fit(tables, methods=methods)
    model.save(tmp_path)
    loaded = vfl.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.predict(tables, fallback=True), model.predict(tables, fallback=True))
    own = vfl.load(tmp_path / "telco").predict_alone("telco", tables["telco"])
    assert list(own.columns) == list(model.predict(tables).columns) and own["prediction"].notna().all()
    plain = set(str(fit(tables, epochs=1).disclosure_).splitlines())
    for method in model.terms_.methods:
        (fact, *_) = method.disclose(model.terms_, model.roster_)
        assert fact.text in model.disclosure_ and not any(fact.text[:60] in line for line in plain)


@pytest.mark.slow
@pytest.mark.parametrize("methods", [["select_samples", "pretrain", "semi_supervised"], ["one_shot"]])
def test_a_resumed_run_ends_bit_for_bit_alike(methods, tmp_path):
    tables = overlapping()
    assert same_weights(stopped_and_resumed(tables, tmp_path, methods=methods), fit(tables, methods=methods))


@pytest.mark.parametrize(
    ("method", "prepare", "train", "conclude"),
    [
        (OneShot(), [], ["embedding", "embedding"], []),
        (SelectSamples(), ["leverage", "drawn_rows"], ["embedding", "delta"], []),
        (SelectSamples(by="random"), [], ["embedding", "delta"], []),
        (
            SelectFeatures(),
            ["selection_key", "encrypted_classes", "encrypted_counts", "kept_columns"],
            ["embedding", "delta"],
            [],
        ),
        (Pretrain(), [], ["embedding", "delta"], []),
        (SemiSupervised(), [], ["neighbours", "embedding", "delta", "spare_embedding", "spare_delta"], []),
        (SemiSupervised(passive_rows=False), [], ["embedding", "delta"], []),
        (Distill(), [], ["embedding", "delta"], ["embedding"]),
        (
            Transfer(to="telco"),
            [],
            ["embedding", "delta"],
            ["embedding", "final_embedding", "readout", "target"],
        ),
    ],
)
def test_the_messages_of_each_method(method, prepare, train, conclude):
    model = fit(overlapping(), methods=[method], epochs=1, batch_size=400, record=True)
    found = [messages(model, "telco", phase) for phase in ("prepare", "train", "conclude")]
    assert found == [["labelled", "row_terms", "goal", *prepare, "outline", "shapes"], train, conclude]


@pytest.mark.parametrize(("level", "parties"), [("P1", 2), ("P2", 3)])
def test_one_shot_sends_nothing_more_for_more_epochs(level, parties):
    tables = frames(400, parties)
    model = fit(tables, level=level, methods=["one_shot"], epochs=15, record=True)
    assert model.history_["bytes"].sum() == 0 and messages(model, "telco", "validate") == []
    assert model.metrics_["auc"] > 0.93
    assert roc_auc_score(tables["bank"]["y"], model.predict(tables)["p_yes"]) > 0.93


def test_selected_samples_cut_the_traffic():
    tables = frames(800)
    whole, half = (fit(tables, methods=methods) for methods in ([], [SelectSamples(fraction=0.5)]))
    assert half.history_["bytes"].sum() * 2 == whole.history_["bytes"].sum()
    assert half.report_["selected_rows"] == 320 and half.metrics_["auc"] > 0.95


def test_a_draw_by_class_keeps_the_rare_one_and_the_calibration():
    tables = frames(800)
    tables["bank"]["y"] = np.where(np.random.default_rng(0).random(800) < 0.1, "yes", "no")
    model = fit(
        tables,
        kind=vfl.AggVFL,
        level="P0",
        methods=[SelectSamples(by="class")],
        epochs=30,
        learning_rate=0.2,
        record=True,
    )
    assert np.concatenate(model.views_["telco"].received("labels")).mean() > 0.16
    assert model.predict(tables)["p_yes"].mean() == pytest.approx(
        (tables["bank"]["y"] == "yes").mean(), abs=0.025
    )


def test_the_draw_depends_on_neither_labels_nor_seed():
    tables = frames(200)
    flipped = tables | {"bank": tables["bank"].assign(y=tables["bank"]["y"].to_numpy()[::-1])}
    runs = (
        fit(each, methods=["select_samples"], epochs=1, random_state=seed, record=True)
        for seed, each in enumerate([tables, flipped])
    )
    np.testing.assert_array_equal(*(model.views_["telco"].received("drawn_rows") for model in runs))


def test_the_batch_rule_binds_a_readout():
    with pytest.raises(vfl.InputError, match="321 weights fitted to 160 rows"):
        fit(frames(200), level="P2", methods=[Transfer(to="telco")])


def test_leverage_is_the_diagonal_of_the_hat_matrix():
    x = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    expected = (np.linalg.qr(x - x.mean(axis=0))[0] ** 2).sum(axis=1)
    np.testing.assert_allclose(leverage(x), MEAN * expected / expected.mean(), atol=0.7)


@pytest.mark.slow
def test_planted_columns_are_dropped_and_encrypted_counts_are_the_plain_ones():
    tables, random = frames(1000, columns=2), np.random.default_rng(1)
    for name, table in tables.items():
        tables[name] = table.assign(noise=random.normal(size=1000), word=random.choice(list("abcd"), 1000))
    model = fit(tables, methods=["select_features"], validation_fraction=0, epochs=1)
    assert [part.report["dropped_columns"] for part in model.parts_.values()] == [["noise", "word"]] * 2
    joined = tables["telco"].merge(tables["bank"][["id", "y"]])
    expected = []
    for bins in [*(pd.qcut(joined[c], 10) for c in ("telco_0", "telco_1", "noise")), joined["word"]]:
        shares = (counts := pd.crosstab(bins, joined["y"]) + 0.5) / counts.sum()
        expected.append(((shares["yes"] - shares["no"]) * np.log(shares["yes"] / shares["no"])).sum())
    np.testing.assert_allclose(model.report_["information_value"]["telco"], sorted(expected, reverse=True))
    assert "information_value" not in model.part("telco").report
    changed = tables | {"telco": tables["telco"].assign(noise=-tables["telco"]["noise"])}
    pd.testing.assert_frame_equal(model.predict(changed), model.predict(tables))


def test_empty_bins_change_no_score():
    counts = np.random.default_rng(0).integers(5, 40, (1, 6, 3))
    padded = np.concatenate([counts, np.zeros((1, 2, 3), int)], axis=1)
    assert chance(padded)[0] == pytest.approx(chi2_contingency(counts[0]).pvalue)
    assert information_value(padded) == pytest.approx(information_value(counts))


def test_gaps_and_rare_categories_get_bins():
    assert cut(np.array([5, 5, 5, 1, 1, 2, 3, np.nan]), 4, categorical=True).tolist() == [
        0,
        0,
        0,
        1,
        1,
        2,
        2,
        3,
    ]
    assert cut(np.array([np.nan, np.nan]), 2).tolist() == [1, 1]


@pytest.mark.parametrize("rows", [2, 9, 700])
def test_neighbours_are_exact(rows):
    x = torch.tensor(np.random.default_rng(0).normal(size=(rows, 5)))
    search = NearestNeighbors(n_neighbors=min(8, rows - 1)).fit(graph._directions(x))
    np.testing.assert_array_equal(graph.neighbours(x), search.kneighbors(return_distance=False))


def test_pseudo_labels_stay_near_the_mean_where_neighbours_say_nothing():
    random = np.random.default_rng(0)
    x, y = torch.tensor(random.normal(size=(1500, 4))), torch.tensor(random.random((500, 1)) < 0.2).float()
    assert (graph.pseudo_labels(graph.neighbours(x), y, loss_for("binary", 1)) - y.mean()).abs().mean() < 0.04


def test_pseudo_labels_follow_rings_that_no_line_parts():
    y, angle = np.arange(800) % 2, np.random.default_rng(0).uniform(0, 2 * np.pi, 800)
    x = torch.tensor((1 + y) * [np.cos(angle), np.sin(angle)]).T
    found = graph.pseudo_labels(
        graph.neighbours(x), torch.tensor(y[:60, None]).float(), loss_for("binary", 1)
    )
    assert np.mean((found[:, 0].numpy() > 0.5) == y[60:]) > 0.95


def test_estimated_embeddings_follow_a_linear_relation():
    known, query = torch.randn(2, 200, 4, generator=torch.Generator().manual_seed(0))
    weights = torch.arange(12.0).view(4, 3)
    error = estimate(known, known @ weights + 5, query) - (query @ weights + 5)
    assert error.norm() < 0.15 * (query @ weights).norm()


@pytest.mark.slow
def test_labelled_rows_that_the_partner_lacks_are_learned_from():
    tables = frames(900, columns=8)
    tables["bank"]["y"] = np.where(tables["bank"].filter(like="bank_").sum(axis=1) > 0, "yes", "no")
    few = tables | {"telco": tables["telco"].iloc[:24]}
    plain, semi = (fit(few, methods=m, epochs=60, validation_fraction=0) for m in ([], ["semi_supervised"]))
    aucs = [roc_auc_score(tables["bank"]["y"], model.predict(tables)["p_yes"]) for model in (plain, semi)]
    assert aucs[1] > aucs[0] + 0.1
    assert semi.report_["spare_rows"] == {"bank": 876}


def test_a_class_that_only_unaligned_rows_have_counts_as_no_label():
    tables = overlapping()
    tables["bank"].loc[~tables["bank"]["id"].isin(tables["telco"]["id"]), "y"] = "perhaps"
    assert fit(tables, methods=["semi_supervised"], epochs=1).report_["task"] == "binary"


@pytest.mark.slow
def test_a_frozen_encoder_gives_p2_a_deep_bottom():
    tables = frames(400)
    model = fit(tables, level="P2", methods=[Pretrain(hidden=(12,))], epochs=6)
    layers = [layer for layer in model.part("telco").model["bottom"] if layer["kind"] == "Linear"]
    assert [(layer["out_features"], layer["frozen"]) for layer in layers] == [(12, True), (8, False)]
    assert model.metrics_["auc"] > 0.85


@pytest.mark.slow
def test_pretraining_changes_a_copy_of_a_given_bottom_and_reads_unaligned_rows():
    torch.manual_seed(0)
    bottom = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 8))
    before, tables = bottom[0].weight.detach().clone(), overlapping()
    common = tables | {"telco": tables["telco"][tables["telco"]["id"].isin(tables["bank"]["id"])]}
    model = vfl.SplitVFL(level="P1", epochs=1, methods=["pretrain"], baseline=False)
    first, second = (
        model.fit(parties_of(each, telco={"bottom": bottom})).part("telco").tensors["bottom.0.weight"]
        for each in (tables, common)
    )
    assert torch.equal(bottom[0].weight, before)
    assert not np.allclose(first, before, atol=1e-3) and not np.allclose(first, second, atol=1e-3)


def test_distillation_runs_on_shares_and_serves_the_fallback():
    tables = overlapping()
    model = fit(
        tables, kind=vfl.AggVFL, level="P4", methods=["distill"], learning_rate=None, more=[vfl.Dealer()]
    )
    scores = model.predict(tables, fallback=True)
    alone = ((scores["status"] == "fallback") & tables["bank"]["y"].notna().to_numpy()).to_numpy()
    assert roc_auc_score(tables["bank"]["y"][alone], scores["p_yes"][alone]) > 0.7
    assert model.report_["distilled"]["auc"] > 0.7


@pytest.mark.slow
def test_only_a_named_party_gets_a_predictor(tmp_path):
    tables = frames(500, 3)
    job = read_job(
        write_job(tmp_path, tables, 'level = "P1"\nmethods = [{ kind = "transfer", to = ["telco"] }]')
    )
    job.estimator().set_params(epochs=20).fit(job.parties(), out=tmp_path / "run")
    scores = vfl.load(tmp_path / "run" / "telco").predict_alone("telco", tmp_path / "telco.csv")
    scores = scores.merge(tables["bank"])
    assert roc_auc_score(scores["y"], scores["p_yes"]) > 0.72
    assert '"yes"' not in (tmp_path / "run" / "shop" / "model.json").read_text()
    with pytest.raises(vfl.InputError, match="transfer"):
        vfl.load(tmp_path / "run" / "shop").predict_alone("shop", tables["shop"])


@pytest.mark.parametrize(
    ("level", "methods", "words"),
    [
        ("P3", ["one_shot"], "P1 or P2"),
        ("P1", ["one_shot", "pretrain"], "List it after"),
        ("P1", ["one_shot", "semi_supervised"], "Remove one"),
        (vfl.P1(compression="topk"), ["one_shot"], "compression"),
        ("P1", ["pretrain", "select_features"], "select_features first"),
        ("P1", ["distill", "distill"], "twice"),
        ("P2", [Pretrain(frozen=False)], "stay frozen"),
        ("P2", [SelectSamples(by="class")], "speaks of the labels"),
        ("P2", ["select_samples"], "random"),
        ("P2", [SemiSupervised(passive_rows=True)], "P2 hides"),
        (vfl.P1(schedule="fedbcd"), ["semi_supervised"], "schedule"),
        ("P1", ["transfer"], 'needs "to"'),
        ("P1", [Transfer(to="telko")], "telco"),
        ("P2", [Transfer(to="telco")], "only their sum"),
    ],
)
def test_refusals(level, methods, words):
    with pytest.raises(vfl.InputError, match=words):
        fit(frames(40, 3), level=level, methods=methods, more=[vfl.Dealer()])


@pytest.mark.parametrize(
    "method", ["select_samples", "select_features", "semi_supervised", Transfer(to="telco")]
)
def test_no_method_goes_around_a_defence(method):
    with pytest.raises(vfl.InputError, match="do not cover"):
        vfl.SplitVFL(level="P1", methods=[method]).fit(
            parties_of(frames(40), telco={"defenses": ["laplace"]})
        )


@pytest.mark.slow
def test_an_active_party_with_only_labels():
    tables = overlapping()
    tables["bank"] = tables["bank"][["id", "y"]]
    methods = ["select_samples", "select_features", "pretrain", "semi_supervised", Transfer(to="telco")]
    assert fit(tables, methods=methods, epochs=10).metrics_["auc"] > 0.65
    with pytest.raises(vfl.InputError, match="no columns of its own"):
        fit(tables, methods=["distill"])
