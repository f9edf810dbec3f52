import copy
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import vfl
from tests.methods.runs import fit, messages, same_weights, stopped_and_resumed
from tests.tables import frames, parties_of, write_job
from vfl.compression import Quantize, TopK
from vfl.jobs.job import read_job
from vfl.levels import Asynchronous, FedBCD
from vfl.networks.protocols import asynchronous

TABLES = frames(400, 3)


@pytest.mark.parametrize("level", [vfl.P0, vfl.P1])
@pytest.mark.parametrize("schedule", [FedBCD(1), Asynchronous(0)])
def test_one_step_or_no_staleness_is_plain_training(level, schedule):
    assert same_weights(fit(TABLES, level=level(schedule=schedule)), fit(TABLES, level=level()))


@pytest.mark.parametrize("order", ["parallel", "sequential"])
def test_fedbcd_at_p0_is_block_coordinate_descent(order):
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 60, 1, 2)).astype(np.float32)
    y = x.sum(axis=(0, 2, 3)) > 0
    torch.manual_seed(0)
    bottoms = [nn.Sequential(nn.Flatten(), nn.Linear(2, 1)) for _ in range(3)]
    own = [
        {"ids": np.arange(60), "bottom": bottom, "optimizer": lambda p: torch.optim.SGD(p, lr=0.5)}
        for bottom in copy.deepcopy(bottoms)
    ]
    parties = [vfl.ActiveParty("a", x[0], labels=y, **own[0])]
    parties += [vfl.PassiveParty(name, x[k], **own[k]) for k, name in ((1, "b"), (2, "c"))]
    level = vfl.P0(schedule=FedBCD(3, order))
    model = vfl.AggVFL(level=level, epochs=2, weight_decay=0, validation_fraction=0, baseline=False).fit(
        parties
    )

    x, y = torch.tensor(x), torch.tensor(y).float()[:, None]
    for _ in range(2):
        known = [bottom(rows).detach() for bottom, rows in zip(bottoms, x, strict=True)]
        for k, bottom in enumerate(bottoms):
            optimizer = torch.optim.SGD(bottom.parameters(), lr=0.5)
            for _ in range(3):
                optimizer.zero_grad()
                functional.binary_cross_entropy_with_logits(
                    bottom(x[k]) + sum(known) - known[k], y
                ).backward()
                optimizer.step()
            if order == "sequential":
                known[k] = bottom(x[k]).detach()
    for name, bottom in zip("abc", bottoms, strict=True):
        trained = model.part(name).tensors["bottom.1.weight"]
        np.testing.assert_allclose(trained, bottom[1].weight.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("level", "first", "last"),
    [
        (vfl.P1(schedule=FedBCD(4)), ["embedding", "delta"], ["embedding", "delta"]),
        (
            vfl.P1(schedule=FedBCD(4, "sequential")),
            ["embedding", "delta", "embedding"],
            ["embedding", "delta"],
        ),
        (vfl.P1(schedule=Asynchronous(0)), ["turn", "embedding", "delta"], ["turn", "embedding", "delta"]),
        (vfl.P1(compression="topk"), *[["compressed_embedding", "compressed_delta"]] * 2),
    ],
)
def test_the_messages_of_a_step(level, first, last):
    model = fit(TABLES, level=level, epochs=1, batch_size=320, record=True)
    assert (messages(model, "shop", "train"), messages(model, "telco", "train")) == (first, last)


@pytest.mark.parametrize(("codec", "saving"), [(Quantize(3), 8), (TopK(0.3), 4)])
def test_compression_saves_real_bytes_and_still_learns(codec, saving):
    plain, small = (
        fit(TABLES, level=level, epochs=20, batch_size=160, embedding_size=16)
        for level in ("P1", vfl.P1(compression=codec))
    )
    assert plain.history_["bytes"].sum() > saving * small.history_["bytes"].sum()
    assert small.metrics_["auc"] > plain.metrics_["auc"] - 0.02
    assert "compressed" in small.disclosure_


@pytest.mark.slow
@pytest.mark.parametrize(
    "level",
    [
        vfl.P1(compression=Quantize(2), schedule=FedBCD(2, "sequential")),
        vfl.P1(compression=TopK(0.2), schedule=Asynchronous(0)),
    ],
)
def test_error_feedback_survives_resuming(level, tmp_path):
    assert same_weights(stopped_and_resumed(TABLES, tmp_path, level=level), fit(TABLES, level=level))


@pytest.mark.parametrize("level", [vfl.P0, vfl.P1])
def test_a_slow_party_skips_batches_within_the_bound(level, monkeypatch):
    """The shop answers only when the active party cannot go on without it."""
    gate, needed, take = threading.Semaphore(0), [], asynchronous.Active._take

    class Slow(nn.Linear):
        def forward(self, x):
            assert not (self.training and torch.is_grad_enabled()) or gate.acquire(timeout=60)
            return super().forward(x)

    def take_when_stuck(active, timeout=None):
        shop = [peer.peer for peer in active.net.passives].index("shop")
        offer = active._open.get(shop)
        stuck = offer and (active._is_due(shop) or active._step == active.steps)
        if stuck and not any(offer is each for each in needed):
            needed.append(offer)
            gate.release()
        return take(active, timeout)

    monkeypatch.setattr(asynchronous.Active, "_take", take_when_stuck)
    model = vfl.SplitVFL(level=level(schedule=Asynchronous(3)), epochs=2, batch_size=16, baseline=False)
    model.fit(parties_of(TABLES, shop={"bottom": Slow(3, 8)}), record=True)
    turns = [int(turn) for turn in model.views_["shop"].received("turn")]
    assert turns == [0, 1, 5, 9, 13, 17, 20, 0, 4, 8, 12, 16, 20]  # 20 ends an epoch
    assert model.metrics_["auc"] > 0.85


def test_a_party_that_fails_ends_an_asynchronous_run():
    class Broken(torch.optim.Adam):
        def step(self):
            raise RuntimeError("out of order")

    with pytest.raises(RuntimeError, match="out of order"):
        vfl.SplitVFL(level=vfl.P1(schedule="asynchronous")).fit(
            parties_of(TABLES, shop={"optimizer": Broken})
        )


def test_local_steps_spend_no_privacy():
    def spent(level):
        noise = {"defenses": [{"kind": "laplace"}]}
        model = vfl.SplitVFL(level=level, epochs=2, baseline=False).fit(
            parties_of(TABLES, bank=noise, shop=noise)
        )
        return [model.part(name).report["defenses"] for name in ("bank", "shop")]

    plain = spent("P1")
    assert spent(vfl.P1(schedule=FedBCD(4))) == plain
    assert spent(vfl.P1(schedule=FedBCD(4, "sequential")))[1] != plain[1]


def test_a_job_sets_them_and_a_folder_keeps_them(tmp_path):
    text = 'level = "P1"\nepochs = 1\n[level]'
    text += '\ncompression = { kind = "quantize", bits = 4 }\nschedule = "fedbcd"'
    job = read_job(write_job(tmp_path, TABLES, text))
    job.estimator().fit(job.parties()).save(tmp_path / "run")
    assert vfl.load(tmp_path / "run").terms_.level == vfl.P1(compression=Quantize(4), schedule=FedBCD())


def test_levels_that_cannot_honour_them_refuse():
    with pytest.raises(TypeError):
        vfl.P0(compression=TopK())
    with pytest.raises(vfl.InputError, match='no key "schedule"'):
        vfl.SplitVFL(level={"kind": "P2", "schedule": "fedbcd"}).terms()
    with pytest.raises(vfl.InputError, match="quantize, topk"):
        vfl.P1(compression="zip")
