import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import nn

import vfl
from tests.tables import frames, parties_of
from tests.training.central import Spy
from vfl.objectives.losses import loss_for
from vfl.objectives.metrics import auc
from vfl.plan.events import Epoch
from vfl.runtime import rowset


def quick(kind=vfl.SplitVFL, **terms):
    return kind(**{"level": "P1", "epochs": 3, "batch_size": 64, "baseline": False} | terms)


def assert_same_model(one, other):
    for name, part in one.parts_.items():
        assert part.tensors.keys() == other.parts_[name].tensors.keys()
        for key, weights in part.tensors.items():
            np.testing.assert_array_equal(weights, other.parts_[name].tensors[key])


@pytest.mark.parametrize(
    ("task", "metric", "gain"),
    [("binary", "auc", 0.08), ("multiclass", "accuracy", 0.1), ("regression", "rmse", -40)],
)
def test_partners_add_to_the_baseline(task, metric, gain):
    model = quick(epochs=10, baseline=True).fit(parties_of(frames(1000, task=task)))
    assert (model.metrics_[metric] - model.baseline_[metric]) / gain > 1
    assert list(model.history_["epoch"]) == list(range(1, 11))
    assert model.history_[metric].iloc[-1] == model.metrics_[metric]


def test_agg_is_scikit_learns_logistic_regression():
    tables = frames(600)
    terms = {"epochs": 300, "batch_size": 600, "learning_rate": 0.1, "weight_decay": 0.01}
    model = quick(vfl.AggVFL, validation_fraction=0, methods=[Spy()], **terms).fit(parties_of(tables))
    bank, telco = (model.kept_[name]["batches"][0] for name in ("bank", "telco"))
    reference = LogisticRegression(C=1 / (0.01 * 600), tol=1e-8).fit(np.hstack([bank.x, telco.x]), bank.y)
    weights = np.hstack([model.parts_[name].tensors["bottom.0.weight"] for name in ("bank", "telco")])
    np.testing.assert_allclose(weights, reference.coef_, atol=5e-3)
    assert model.metrics_ == {}


def test_scores_come_back_in_the_active_partys_order_with_a_status():
    tables = frames()
    model = quick(epochs=8).fit(parties_of(tables))
    bank, telco = tables["bank"].iloc[:100], tables["telco"]
    telco = telco[telco["id"] != bank["id"].iloc[3]]
    scores = model.predict({"bank": bank.drop(columns="y"), "telco": telco})
    assert list(scores.columns) == ["id", "status", "prediction", "p_no", "p_yes"]
    assert list(scores["id"]) == list(bank["id"])
    assert list(np.flatnonzero(scores["status"] == "unmatched")) == [3]
    assert scores.iloc[3, 2:].isna().all()
    ok = (scores["status"] == "ok").to_numpy()
    assert roc_auc_score(bank["y"][ok] == "yes", scores["p_yes"][ok]) > 0.95


def test_whole_number_classes_stay_whole_beside_unmatched_rows():
    tables = frames()
    tables["bank"]["y"] = (tables["bank"]["y"] == "yes") * 7
    scores = quick().fit(parties_of(tables)).predict({**tables, "telco": tables["telco"].iloc[:200]})
    assert set(scores.to_csv(index=False, columns=["prediction"]).split()[1:]) == {"0", "7", '""'}


def test_fallback_scores_unmatched_rows_with_the_baseline():
    tables = frames(1000)
    model = quick(epochs=8, baseline=True).fit(parties_of(tables))
    scores = model.predict({**tables, "telco": tables["telco"].iloc[:500]}, fallback=True)
    alone = (scores["status"] == "fallback").to_numpy()
    assert alone.sum() == 500
    assert roc_auc_score(tables["bank"]["y"][alone] == "yes", scores["p_yes"][alone]) > 0.75
    with pytest.raises(vfl.InputError, match="no fallback"):
        quick().fit(parties_of(tables)).predict(tables, fallback=True)


@pytest.mark.slow
def test_threads_and_processes_give_the_same_model():
    tables = frames(parties=3)
    dropping = {"telco": {"bottom": nn.Sequential(nn.Dropout(0.2), nn.LazyLinear(8))}}
    terms = {"level": "P2", "epochs": 2, "batch_size": 100}
    threads = quick(**terms).fit(parties_of(tables, **dropping), record=True)
    processes = quick(**terms).fit(parties_of(tables, **dropping), runner=vfl.Processes(), record=True)
    assert_same_model(threads, processes)
    first, second = (model.views_["telco"].received("encrypted_delta")[0] for model in (threads, processes))
    assert first.shape == second.shape
    assert not (first == second).all(axis=-1).any()


def test_one_seed_gives_one_model_also_with_dropout_and_leaves_torchs_generator_alone():
    torch.manual_seed(0)
    options = {
        name: {"bottom": nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5))} for name in ("bank", "telco")
    }
    state = torch.get_rng_state()
    one, again, other = (quick(random_state=s).fit(parties_of(frames(), **options)) for s in (1, 1, 2))
    assert torch.equal(state, torch.get_rng_state())
    assert_same_model(one, again)
    with pytest.raises(AssertionError):
        assert_same_model(one, other)


def test_first_weights_depend_on_the_owners_data_and_not_on_a_partners():
    def first(tables):
        kept = quick(epochs=1, methods=[Spy()]).fit(parties_of(tables)).kept_
        return kept["bank"]["head"][0].weight, kept["telco"]["bottom"][0].weight

    tables = frames()
    changed = copy.deepcopy(tables)
    changed["telco"].iloc[0, 1] += 1
    (head, bottom), (same_head, other_bottom) = first(tables), first(changed)
    assert torch.equal(head, same_head)
    assert (bottom != other_bottom).all()


def test_batches_keep_their_rows_whatever_the_seed_and_only_their_order_changes():
    def batches(seed):
        model = quick(epochs=4, random_state=seed, methods=[Spy()]).fit(parties_of(frames()))
        return model.kept_["telco"]["batches"]

    one, other = batches(0), batches(1)
    rows = {batch.index: batch.x for batch in one}
    assert all(torch.equal(batch.x, rows[batch.index]) for batch in one + other)
    assert len({tuple(b.index for b in one[start : start + 5]) for start in range(0, 20, 5)}) > 1
    assert [b.index for b in one] != [b.index for b in other]


def test_early_stopping_keeps_the_best_epoch():
    tables = frames(200)
    tables["bank"]["y"] = np.random.default_rng(0).choice(["no", "yes"], 200)
    terms = {"weight_decay": 0.0, "learning_rate_decay": False}
    model = quick(epochs=60, early_stopping=True, patience=2, **terms).fit(parties_of(tables))
    best = int(model.history_["validation_loss"].idxmin()) + 1
    assert len(model.history_) == model.report_["epochs"] == best + 2
    plain = quick(epochs=best, **terms).fit(parties_of(tables))
    assert_same_model(model, plain)
    assert model.metrics_ == plain.metrics_
    assert "early stopping" in model.disclosure_
    assert "early stopping" not in plain.disclosure_


def test_rows_without_a_label_are_aligned_and_not_trained_on():
    tables = frames()
    tables["bank"].iloc[:100, -1] = None
    counts = quick().fit(parties_of(tables)).report_["rows"]
    assert counts == {"aligned": 400, "train": 240, "validation": 60, "unlabelled": 100}


def test_images_with_a_convolution():
    rng = np.random.default_rng(0)
    y, ids = rng.integers(0, 2, 300), np.arange(300)
    images = (rng.integers(0, 100, (300, 1, 6, 6)) + 100 * y[:, None, None, None]).astype(np.uint8)
    bottom = nn.Sequential(nn.LazyConv2d(2, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(4))
    noise = torch.tensor(rng.normal(size=(300, 2, 2)))
    parties = [
        vfl.ActiveParty("a", noise, ids=ids, labels=y),
        vfl.PassiveParty("b", images, ids=ids, bottom=bottom),
    ]
    model = quick(epochs=15).fit(parties)
    scores = model.predict({"a": (noise, ids), "b": (images[::-1], ids[::-1])})
    assert (scores["prediction"] == y).mean() > 0.95


def test_training_from_a_file_on_disk_gives_the_same_model(monkeypatch):
    in_memory = quick().fit(parties_of(frames()))
    monkeypatch.setattr(rowset, "IN_MEMORY_BYTES", 100)
    assert isinstance(rowset._allocate((320, 3), None), np.memmap)
    assert_same_model(in_memory, quick().fit(parties_of(frames())))


def test_it_follows_scikit_learns_conventions():
    head, tables = nn.Sequential(nn.Linear(11, 1)), frames()
    before, weights = copy.deepcopy(tables), head[0].weight.clone()
    model = quick(level="p1", head=head)
    assert not hasattr(model, "metrics_")
    parameters = model.get_params()
    assert model.fit(parties_of(tables)) is model
    assert model.get_params() == parameters
    assert model.level == "p1"
    assert torch.equal(head[0].weight, weights)
    for name in tables:
        pd.testing.assert_frame_equal(tables[name], before[name])
    twin = clone(model)
    assert not hasattr(twin, "metrics_")
    assert_same_model(model, twin.fit(parties_of(tables)))
    assert repr(vfl.AggVFL().set_params(epochs=4)) == "AggVFL(epochs=4)"


def test_callbacks_see_every_epoch_and_a_passive_party_no_figure_of_the_labels():
    events = []
    quick().fit(parties_of(frames()), callbacks=[lambda *event: events.append(event)])
    rows = {
        name: [e.row for who, e in events if who == name and isinstance(e, Epoch)]
        for name in ("bank", "telco")
    }
    assert [row["epoch"] for row in rows["bank"]] == [1, 2, 3]
    assert set(rows["telco"][0]) == {"epoch", "bytes", "rounds", "seconds"}


def test_scores_are_torchs_link_functions_also_far_out():
    logits = torch.tensor([[-800.0, 0.0, 3.0], [0.5, 900.0, -2.0], [0.0, 1.0, 2.0]]).double()
    np.testing.assert_allclose(loss_for("multiclass", logits.shape[1]).scores(logits), logits.softmax(dim=1))
    column = logits.reshape(-1, 1)
    np.testing.assert_allclose(
        loss_for("binary", 1).scores(column), torch.cat([-column, column], 1).sigmoid()
    )


@pytest.mark.parametrize("seed", range(5))
def test_auc_is_scikit_learns_also_with_ties(seed):
    rng = np.random.default_rng(seed)
    y, scores = rng.integers(0, 2, 200), rng.integers(0, 3 + 40 * seed, 200)
    assert auc(y, scores) == pytest.approx(roc_auc_score(y, scores))
    assert np.isnan(auc(np.ones(3), scores[:3]))
