"""Each defence's arithmetic, against its definition or an independent reference."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from parties.crypto.randomness import Stream
from parties.errors import InputError
from vfl import defenses
from vfl.defenses import accounting, marvell, noise

ROWS = 4000
Y = torch.arange(ROWS) % 5 // 4


def gradients(rows=ROWS, size=3):
    """Of the mean loss. The rare class's are longer, and point the other way."""
    spread = 0.05 * torch.randn(rows, size, generator=torch.Generator().manual_seed(0))
    return ((0.2 - Y[:rows, None]) * torch.ones(size) + spread) / rows


@pytest.mark.parametrize(("kind", "law"), [(defenses.Gaussian, "norm"), (defenses.Laplace, "laplace")])
def test_noise_has_its_law_and_is_fresh_whatever_the_seeds(kind, law):
    defense, zeros = kind(noise=3, clip=0.5), torch.zeros(ROWS, 2)
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)
        draws.append(defense.embedding(zeros))
    assert not torch.equal(*draws)
    for drawn in (draws[0], defense.gradient(zeros, Y) * ROWS):
        assert stats.kstest(drawn.flatten() / 1.5, law).pvalue > 1e-7


@given(st.lists(st.floats(-1e4, 1e4), min_size=2, max_size=2), st.floats(0.01, 10), st.sampled_from([1, 2]))
def test_clipping_bounds_long_rows_and_leaves_short_ones(row, bound, order):
    values = torch.tensor([row], dtype=torch.float64)
    clipped, length = noise.clip_rows(values, bound, order), np.linalg.norm(row, order)
    assert np.linalg.norm(clipped[0], order) == pytest.approx(min(length, bound))
    assert torch.allclose(clipped * max(1, length / bound), values)


@pytest.mark.parametrize("kind", [defenses.Gaussian, defenses.Laplace, defenses.DecryptionNoise])
def test_clip_bounds_each_rows_own_gradient(kind):
    sent = kind(noise=1e-6, clip=0.1).gradient(gradients(), Y) * ROWS
    order = 1 if kind is defenses.Laplace else 2
    assert np.linalg.norm(sent, order, axis=1).max() == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize(("multiplier", "releases"), [(1, 1), (4, 10), (40, 10), (0.2, 200)])
def test_gaussian_epsilon_bounds_the_exact_one_with_no_gain_from_sampling(multiplier, releases):
    pytest.importorskip("opacus")
    mu = 2 * math.sqrt(releases) / multiplier  # Gaussians compose to one Gaussian; rows differ by two clips

    def excess(epsilon):
        upper, lower = (stats.norm.logcdf(side * mu / 2 - epsilon / mu) for side in (1, -1))
        return math.exp(upper) - math.exp(epsilon + lower) - 1e-5

    exact = optimize.brentq(excess, 0, 1e5)
    spent = defenses.Gaussian(noise=multiplier).spent("active", releases)
    assert exact <= spent.epsilon <= 1.2 * exact
    assert spent.unit == "one row's label"
    assert "no gain from sampling" in spent.covers


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5])
def test_epsilon_with_sampling_is_opacuss_own_and_falls_with_the_noise(rate):
    reference = pytest.importorskip("opacus.accountants").RDPAccountant()
    reference.history = [(2, rate, 1000)]
    found = [accounting.gaussian_epsilon(multiplier, 1000, 1e-5, rate) for multiplier in (2, 10, 50)]
    assert found[0] == pytest.approx(reference.get_epsilon(1e-5), rel=0.03)
    # Much noise tends to one Gaussian release of this size, whose ε is more than the size itself.
    assert found[0] > found[1] > found[2] > rate * math.sqrt(1000) / 50


def test_without_opacus_the_noise_works_and_no_epsilon_is_claimed(monkeypatch):
    monkeypatch.setattr(accounting.importlib.util, "find_spec", lambda name: None)
    assert defenses.Gaussian().spent("active", 3) is None
    assert "pip install opacus" in defenses.Gaussian().describe("active")
    with pytest.raises(InputError, match="Opacus"):
        accounting.gaussian_epsilon(1, 1, 1e-5)


def test_laplace_epsilon_is_the_sum_of_its_releases():
    assert defenses.Laplace(noise=4).spent("passive", 10).epsilon == 10 * 2 / 4


@pytest.mark.parametrize("classes", [2, 5])
def test_randomised_response_has_the_odds_that_it_claims(classes):
    y = torch.ones(60_000, dtype=torch.long)
    counts = defenses.RandomizedResponse(epsilon=1.5).labels(y, classes, Stream(bytes(32))).bincount().numpy()
    assert counts[1] / np.delete(counts, 1) == pytest.approx([math.exp(1.5)] * (classes - 1), rel=0.05)


def test_discretised_gradients_take_few_values_near_the_true_ones():
    delta = gradients()
    sent = defenses.Discretize(bins=6).gradient(delta, Y)
    assert 2 <= len(sent.unique()) <= 7
    inside = (delta - delta.mean()).abs() < 2 * delta.std()
    assert (sent - delta)[inside].abs().max() <= 2.01 * delta.std() / 6


def test_sparsified_gradients_keep_only_the_largest_entries():
    delta = gradients()
    sent = defenses.Sparsify(drop=0.9).gradient(delta, Y)
    kept = sent != 0
    assert kept.sum() == delta.numel() // 10
    assert torch.equal(sent[kept], delta[kept])
    assert delta[kept].abs().min() >= delta[~kept].abs().max()


def test_max_norm_evens_out_the_expected_lengths():
    delta = gradients()
    squares = defenses.MaxNorm().gradient(delta, Y).square().sum(dim=1) / delta.square().sum(dim=1).max()
    assert [squares[label == Y].mean() for label in (0, 1)] == pytest.approx([1, 1], abs=0.25)


def test_marvell_spends_its_power_and_mixes_the_classes():
    delta = gradients()
    gap = delta[Y == 1].mean(dim=0) - delta[Y == 0].mean(dim=0)
    sent = defenses.Marvell(strength=16).gradient(delta, Y)
    assert (sent - delta).square().sum(dim=1).mean() / gap.square().sum() == pytest.approx(16, rel=0.15)
    along = (sent @ gap).numpy()
    assert roc_auc_score(Y, along) < 0.63


def test_marvells_noise_beats_every_other_split_of_the_same_power():
    spreads, shares, size, power = np.array([0.01, 0.2]), np.array([0.8, 0.2]), 8, 4.0
    along, across = marvell.best_noise(spreads, 0.2, size, power)
    assert shares @ (along + (size - 1) * across) == pytest.approx(power)
    best = marvell.divergence(along + spreads, across + spreads, size)
    for parts in np.random.default_rng(0).dirichlet([0.5] * 4, 2000):
        extra, round_ = power * parts.reshape(2, 2) / shares
        other = marvell.divergence(extra + round_ / size + spreads, round_ / size + spreads, size)
        assert best <= other * 1.001


def test_distance_correlation_follows_its_definition():
    x, h = (torch.randn(60, 3, generator=torch.Generator().manual_seed(seed)) for seed in (0, 1))
    h = h + x**2
    centring = np.eye(60) - 1 / 60
    a, b = (centring @ cdist(values, values) @ centring for values in (x, h))
    expected = (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())
    assert defenses.DistanceCorrelation(weight=2).penalty(x, h, None) == pytest.approx(2 * expected, rel=1e-4)


@pytest.mark.parametrize("kind", defenses.DEFENSES)
def test_zero_gradients_of_one_class_stay_finite(kind):
    defense, y = defenses.DEFENSES[kind](), torch.zeros(8, dtype=torch.long)
    h = torch.zeros(8, 2, requires_grad=True)
    assert defense.gradient(h.detach(), y).isfinite().all()
    if (penalty := defense.penalty(h.detach(), h, y)) is not None:
        assert torch.autograd.grad(penalty, h)[0].isfinite().all()
