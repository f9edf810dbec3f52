"""Model folders, prediction and resuming, on shares."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import vfl
from tests.hosts.sites import LoopbackTls
from tests.mpc.harness import assert_uniform
from tests.tables import frames, parties_of
from vfl.mpc.fixed import decode
from vfl.networks.protocols.shares import roles

TABLES = frames(200)
ROWS = {name: table.drop(columns="y", errors="ignore") for name, table in TABLES.items()}
CLOSE = 1e-4  # two runs differ by their random roundings


def fit(level, runner=None, **options):
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(3, 6), nn.ELU()).requires_grad_(False)
    parties = parties_of(TABLES, telco={"bottom": nn.Sequential(encoder, nn.Linear(6, 4))})
    head = nn.Sequential(nn.LazyLinear(8), nn.Tanh(), nn.LazyLinear(1))
    model = vfl.SplitVFL(level=level, head=head, epochs=3, batch_size=80, allow_small_batches=True)
    return model.fit([*parties, vfl.Dealer()], runner=runner, **options)


def assert_same_scores(first, second):
    np.testing.assert_allclose(first.predict(ROWS)["p_yes"], second.predict(ROWS)["p_yes"], atol=CLOSE)


def test_a_p4_folder_holds_only_shares_of_the_model_that_p3_opens(tmp_path):
    fit("P4").save(tmp_path)
    shared, opened = vfl.load(tmp_path), fit("P3")
    bank, telco = (shared.parts_[name].tensors for name in TABLES)
    assert set(bank) == {"shares"}
    assert set(telco) == {"shares", "encoder.0.weight", "encoder.0.bias"}
    for tensors in (bank, telco):
        assert_uniform([tensors["shares"]], "shares")
    matrix = opened.parts_["telco"].tensors["bottom.2.weight"]
    np.testing.assert_allclose(decode(bank["shares"] + telco["shares"])[0, :24], matrix.T.ravel(), atol=CLOSE)
    assert_same_scores(shared, opened)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_prediction_on_shares_is_that_of_the_opened_weights(task):
    tables = frames(200, 3, task=task)
    model = vfl.SplitVFL(level="P3", head=[8], epochs=2, baseline=False).fit(
        [*parties_of(tables), vfl.Dealer()]
    )
    on_shares = model.predict(tables, record=True)
    assert not model.prediction_views_["bank"].received("embedding")
    model.terms_ = vfl.SplitVFL(level="P1").terms()  # the same weights, run by plain torch
    in_the_clear = model.predict(tables)
    np.testing.assert_allclose(on_shares.iloc[:, -1], in_the_clear.iloc[:, -1], atol=1e-5, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*finished already")
@pytest.mark.parametrize("level", ["P3", "P4", vfl.P2(hide_embeddings=True)], ids=["P3", "P4", "hidden"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(level, tmp_path, monkeypatch):
    compute, seen = roles.OnShares.compute, []

    def failing(self, batch):
        if batch.progress > 0.7:
            raise OSError("power cut")
        return compute(self, batch)

    monkeypatch.setattr(roles.OnShares, "compute", failing)
    with pytest.raises(OSError, match="power cut"):
        fit(level, out=tmp_path)
    monkeypatch.setattr(roles.OnShares, "compute", lambda s, b: (seen.append(b.progress), compute(s, b))[1])
    resumed = fit(level, out=tmp_path, resume=True)
    assert min(seen) == pytest.approx(2 / 3)
    seen.clear()
    fit(level, out=tmp_path, resume=True)
    assert not seen  # a finished run is not trained on: two openings would give away the update
    assert_same_scores(resumed, fit(level))


def test_a_stored_p4_model_still_scores(tmp_path):
    # A copy, since prediction adds its ledger to the folder.
    model = vfl.load(shutil.copytree(Path(__file__).with_name("p4_model"), tmp_path / "model"))
    scores = model.predict(ROWS).merge(TABLES["bank"])
    assert (scores["prediction"] == scores["y"]).mean() > 0.9


@pytest.mark.slow
def test_the_dealer_works_across_hosts(tmp_path):
    assert_same_scores(fit("P4", LoopbackTls(tmp_path)), fit("P4"))
