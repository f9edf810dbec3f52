"""Each loss's NumPy form against its torch form and autograd, and binning against pandas."""

import numpy as np
import pandas as pd
import pytest
import torch

from vfl.objectives.binning import cut
from vfl.objectives.losses import loss_for


@pytest.fixture(params=[("binary", 1), ("multiclass", 4), ("regression", 1)], ids=lambda each: each[0])
def case(request):
    loss, rng = loss_for(*request.param), np.random.default_rng(0)
    y = rng.integers(loss.classes, size=50) if loss.classes else rng.normal(size=50)
    return (
        loss.weighted(rng.uniform(1, 3, loss.classes) if loss.classes else None),
        rng.normal(size=(50, loss.outputs)),
        y,
    )


def test_the_gradient_and_hessian_are_those_of_the_mean(case):
    loss, outputs, y = case
    leaf, weights = torch.tensor(outputs, requires_grad=True), loss.row_weights(y)[:, None] / len(y)
    mean = loss.mean(leaf, torch.tensor(y))
    (gradient,) = torch.autograd.grad(mean, leaf, create_graph=True)
    second = [
        torch.autograd.grad(column.sum(), leaf, retain_graph=True)[0][:, k]
        for k, column in enumerate(gradient.T)
    ]
    assert mean.item() == pytest.approx(weights[:, 0] @ loss.of_scores(loss.scores(outputs), y))
    np.testing.assert_allclose(loss.gradient(outputs, y) * weights, gradient.detach())
    np.testing.assert_allclose(loss.hessian(outputs) * weights, torch.stack(second, dim=1))
    np.testing.assert_allclose(loss.link(leaf).detach() - loss.targets(y), loss.gradient(outputs, y))
    assert loss.soft_mean(leaf, torch.tensor(loss.targets(y))).item() == pytest.approx(mean.item())


def test_the_start_is_the_best_constant(case):
    loss, _, y = case
    weights = loss.row_weights(y)
    np.testing.assert_allclose(
        weights @ loss.gradient(np.tile(loss.start(y, weights), (len(y), 1)), y), 0, atol=1e-9
    )


def test_quantile_bins_are_those_of_pandas_and_missing_values_have_their_own():
    values = np.random.default_rng(0).normal(size=900)
    found = cut(np.append(values, np.nan), 10)
    assert found.tolist() == [*pd.qcut(values, 9, labels=False), 9]
