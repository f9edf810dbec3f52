"""Whole runs on shares, against centralised torch under the same optimiser."""

import math
from functools import partial

import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import nn

import vfl
from parties.errors import DivergedError
from tests.tables import NAMES, frames, parties_of
from tests.training.central import Spy, replay
from vfl.jobs.job import read_job
from vfl.mpc.backends.two_party import TwoParty
from vfl.mpc.precision import FINE
from vfl.networks.modules.layers import linear
from vfl.networks.protocols.shares import prediction

SMALL = {"epochs": 2, "batch_size": 50, "baseline": False, "methods": [Spy()]}
TOLERANCE = 2e-4  # a rounding of 2⁻²⁰ for each step, which momentum can carry on tenfold


@pytest.fixture
def fine(monkeypatch):
    """Two parties train as finely as with a dealer, so that the same tolerance holds."""
    monkeypatch.setattr(TwoParty, "training_precision", lambda *_: FINE)


def assert_follows_torch(model, task, momentum=0.9, tolerance=TOLERANCE, **options):
    plan = model.kept_["bank"]["plan"]
    momentum = momentum if plan.momentum is None else plan.momentum
    steps = plan.epochs * plan.batches
    *_, (ours, theirs) = replay(
        model,
        task,
        partial(torch.optim.SGD, lr=plan.learning_rate, momentum=momentum),
        weight_decay=plan.weight_decay,
        schedule=partial(
            torch.optim.lr_scheduler.LambdaLR, lr_lambda=lambda t: math.cos(math.pi * t / steps / 2) ** 2
        ),
        **options,
    )
    # Until training ends the modules hold their first weights; the model's parts hold the opened ones.
    opened = [torch.tensor(w) for name in model.roster_.holders for w in model.parts_[name].tensors.values()]
    moved = max((a - b).abs().max() for a, b in zip(ours, theirs, strict=True) if a.numel())
    assert moved > max(100 * TOLERANCE, 10 * tolerance)
    for a, b in zip(opened, theirs, strict=True):
        torch.testing.assert_close(a, b, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("task", "parties", "combine"),
    [("binary", 2, "sum"), ("multiclass", 3, "sum"), ("regression", 4, "concat")],
)
def test_p3_follows_sgd(task, parties, combine):
    # Smooth layers: at a ReLU's kink, one rounding can part two runs by a whole row's gradient.
    head = nn.Sequential(nn.LazyLinear(6), nn.Tanh(), nn.LazyLinear(3 if task == "multiclass" else 1))
    model = vfl.SplitVFL(level="P3", head=head, embedding_size=4, combine=combine, weight_decay=0.05, **SMALL)
    assert_follows_torch(model.fit([*parties_of(frames(250, parties, task=task)), vfl.Dealer()]), task)


def test_deep_frozen_and_biasless_layers_follow_sgd_slice_by_slice(monkeypatch):
    monkeypatch.setattr(prediction, "SLICE_WORDS", 1000)
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(3, 5), nn.GELU()).requires_grad_(False)
    frozen = nn.Linear(4, 4).requires_grad_(False)
    bottom = nn.Sequential(
        encoder, nn.Linear(5, 4, bias=False), nn.Sigmoid(), frozen, nn.Flatten(), nn.Linear(4, 2)
    )
    head = nn.Sequential(nn.Tanh(), nn.Linear(5, 1))
    parties = parties_of(frames(250), bank={"bottom": nn.Linear(3, 3)}, telco={"bottom": bottom})
    model = vfl.SplitVFL(level=vfl.P3(momentum=0.5), head=head, class_weight={"no": 1, "yes": 3}, **SMALL)
    assert_follows_torch(
        model.fit([*parties, vfl.Dealer()]), "binary", 0.5, class_weights=torch.tensor([1.0, 3.0])
    )


@pytest.mark.parametrize(("task", "dealer"), [("binary", True), ("binary", False), ("regression", False)])
def test_linear_models_follow_sgd_with_or_without_a_dealer(task, dealer, fine):
    weights = {"class_weight": {"no": 2, "yes": 1}} if task == "binary" else {}
    model = vfl.AggVFL(level="P3", l1=0.01, **weights, **SMALL)
    model.fit(parties_of(frames(150, task=task)) + [vfl.Dealer()] * dealer)
    assert_follows_torch(model, task, l1=0.01, class_weights=torch.tensor([2.0, 1.0]))


def test_hidden_embeddings_follow_each_owners_optimiser_step_by_step():
    optimizer = partial(torch.optim.SGD, lr=0.1, momentum=0.5, nesterov=True)
    parties = parties_of(frames(250, 3), **{name: {"optimizer": optimizer} for name in NAMES})
    model = vfl.SplitVFL(
        level=vfl.P2(hide_embeddings=True), head=[4], weight_decay=0, allow_small_batches=True, **SMALL
    )
    for ours, theirs in replay(model.fit([*parties, vfl.Dealer()]), "binary", optimizer):
        torch.testing.assert_close(ours, theirs, atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("dealer", [True, False])
def test_an_active_party_needs_no_features(dealer, fine):
    tables = frames(250)
    tables["bank"] = tables["bank"][["id", "y"]]
    assert_follows_torch(
        vfl.AggVFL(level="P3", **SMALL).fit(parties_of(tables) + [vfl.Dealer()] * dealer), "binary"
    )


@pytest.mark.parametrize("level", ["P3", "P4"])
def test_overflow_is_reported_though_nothing_is_validated(level):
    model = vfl.AggVFL(level=level, learning_rate=20, epochs=8, batch_size=50, validation_fraction=0)
    with pytest.raises(DivergedError, match="a weight overflowed ±1024"):
        model.fit([*parties_of(frames(250, task="regression")), vfl.Dealer()])


def test_huge_features_are_clipped_with_a_warning():
    stretch = linear(3, 3).requires_grad_(False)
    stretch.weight += 1e9 * torch.eye(3)
    parties = parties_of(frames(100), telco={"bottom": nn.Sequential(stretch, linear(3, 1))})
    with pytest.warns(match="telco: Features beyond ±1024 are clipped"):
        vfl.AggVFL(level="P3", epochs=1, learning_rate=1e-4, baseline=False).fit([*parties, vfl.Dealer()])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Left out")
def test_digits_at_p4():
    pixels, y = load_digits(return_X_y=True, as_frame=True)
    left = [name for name in pixels if name[-1] in "0123"]
    halves = {"left": pixels[left].assign(y=y), "right": pixels.drop(columns=left)}
    parties = parties_of({name: half.reset_index(names="id") for name, half in halves.items()})
    assert vfl.SplitVFL(level="P4", baseline=False).fit([*parties, vfl.Dealer()]).metrics_["accuracy"] >= 0.94


@pytest.mark.slow
def test_credit_at_p3(make_job):
    folder = make_job("credit")
    parties = read_job(folder / "job.toml").parties(None)
    model = vfl.SplitVFL(level="P3", validation_fraction=0.1, baseline=False).fit([*parties, vfl.Dealer()])
    scores = model.predict({party.name: folder / f"{party.name}_test.csv" for party in parties})
    scored = scores[scores["status"] == "ok"].merge(pd.read_csv(folder / "truth.csv"))
    assert roc_auc_score(scored.iloc[:, -1], scored["p_1"]) >= 0.755
