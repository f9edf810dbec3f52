"""Each loss's NumPy form against autograd, and the metrics against scikit-learn and plain counting."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from parties.data import IdRules, load
from tests.losses.cases import CASES, Case, pooled
from vfl import AggVFL
from vfl.objectives.metrics import concordance, loss_of, measure
from vfl.runtime.objective import target_of

FRAME = pooled(rows=200)
WEIGHTS = FRAME["weight"].to_numpy() / FRAME["weight"].mean()


def prepared(case):
    party, rows = case.parties(FRAME)[0], np.arange(len(FRAME))
    table = load(party.data, party.spec, IdRules(), name="bank")
    target = target_of(AggVFL(loss=case.loss).terms(), table, rows)
    outputs = np.random.default_rng(0).normal(size=(len(rows), target.outputs))
    return target, loss_of(target), target.encode(table, rows), outputs - outputs.mean()


@pytest.mark.parametrize("name", CASES)
def test_trees_and_networks_descend_the_same_loss(name):
    target, loss, y, outputs = prepared(CASES[name])
    leaf = torch.tensor(outputs, requires_grad=True)
    mean = loss.mean(leaf, torch.tensor(y), torch.tensor(WEIGHTS))
    g, h = loss.derivatives(outputs, y, WEIGHTS)
    expected = torch.autograd.grad(mean, leaf)[0] * len(y) * (len(target.names) or 1)
    np.testing.assert_allclose(g, expected, atol=1e-5)
    assert (h > 0).all()
    assert loss.mean_of_scores(loss.scores(outputs), y, WEIGHTS) == pytest.approx(mean.item(), rel=1e-5)


@pytest.mark.parametrize(
    "name", ["focal", "focal labels", "labels", "poisson", "tweedie", "huber", "quantile"]
)
def test_no_constant_near_the_start_is_better(name):
    _, loss, y, _ = prepared(CASES[name])
    near = [np.tile(loss.start(y, WEIGHTS) + shift, (len(y), 1)) for shift in (0, -0.01, 0.01)]
    best, *others = (loss.mean_of_scores(loss.scores(outputs), y, WEIGHTS) for outputs in near)
    assert best <= min(others)


@pytest.mark.parametrize(("label", "power"), [("claims", 1), ("visits", 1), ("cost", 1.3), ("visits", 2)])
def test_the_deviance_is_scikit_learns_in_the_labels_units(label, power):
    target, loss, y, outputs = prepared(
        Case({"kind": "tweedie", "power": power}, label, None, CASES["poisson"].keys)
    )
    predicted = target.decode(scores := loss.scores(outputs))["prediction"] * FRAME["years"]
    expected = metrics.mean_tweedie_deviance(FRAME[label], predicted, sample_weight=WEIGHTS, power=power)
    assert measure(target, y, scores, WEIGHTS)["deviance"] == pytest.approx(expected, rel=1e-5)


def test_the_pinball_loss_and_hubers_delta_are_in_the_labels_units():
    target, _, y, outputs = prepared(CASES["quantile"])
    predicted = target.decode(outputs)["prediction"]
    expected = metrics.mean_pinball_loss(FRAME["price"], predicted, sample_weight=WEIGHTS, alpha=0.8)
    assert measure(target, y, outputs, WEIGHTS)["pinball"] == pytest.approx(expected, rel=1e-5)
    target, loss, _, _ = prepared(Case({"kind": "huber", "delta": 7}, "price", None))
    assert loss.delta * target.scale == pytest.approx(7)


@pytest.mark.parametrize("rows", [1, 2, 3, 16, 17, 63, 150])
def test_concordance_counts_every_pair(rows):
    times, events, risks, weights = np.random.default_rng(rows).integers([[8], [2], [6], [4]], size=(4, rows))
    outlasts = (times > times[:, None]) | ((times == times[:, None]) & (events == 0))
    pairs = outlasts * np.outer(weights * events, weights)
    right = pairs * (np.sign(risks[:, None] - risks) + 1) / 2
    expected = right.sum() / pairs.sum() if pairs.any() else np.nan
    assert concordance(times, events, risks, weights) == pytest.approx(expected, nan_ok=True)


def test_a_weight_under_cox_counts_as_repeated_rows():
    _, loss, y, outputs = prepared(CASES["cox"])
    counts = FRAME["weight"].to_numpy()
    repeated = loss.derivatives(outputs.repeat(counts, 0), y.repeat(counts, 0), np.ones(counts.sum()))[0]
    expected = np.add.reduceat(repeated, np.cumsum(counts) - counts)
    np.testing.assert_allclose(loss.derivatives(outputs, y, counts.astype(float))[0], expected, atol=1e-9)


@pytest.mark.parametrize(
    "function",
    [
        lambda outputs, labels: (outputs - labels) ** 2,
        lambda outputs, labels: (outputs[:, 0] - labels) ** 2,
        lambda outputs, labels: ((outputs - labels) ** 2).mean(dim=1),
    ],
)
def test_an_own_squared_error_is_the_usual_one_however_it_is_spelt(function):
    _, loss, y, outputs = prepared(Case(function, "price", None))
    np.testing.assert_allclose(loss.of_scores(outputs, y), (outputs[:, 0] - y) ** 2 / 2, atol=1e-5)
