"""A model's outputs and gradient between two parties with no dealer, against torch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tests.mpc.harness import ALONE, RESULT, run, share
from tests.training.central import loss_of
from vfl.mpc.fixed import encode
from vfl.mpc.model import KINDS, SharedModel
from vfl.mpc.precision import FINE, NARROW
from vfl.networks.modules.layers import AddParts, SignedSum, shapes_of
from vfl.objectives.losses import loss_for

# For some outputs: the two bottoms and the head.
MODELS = {
    "linear": lambda k: ([nn.Linear(3, k)], [nn.Linear(3, k, bias=False)], []),
    "stock": lambda k: (
        [nn.Linear(3, 4 * k)],
        [nn.Linear(3, 4 * k)],
        [AddParts(4 * k), nn.ReLU(), SignedSum(k)],
    ),
    "deep": lambda k: (
        [nn.Linear(3, 2), nn.Tanh()],
        [nn.Linear(3, 3), nn.Sigmoid(), nn.Flatten(), nn.Linear(3, 2)],
        [nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, k)],
    ),
}
# The noise of the loss's own sigmoid would hide small faults. It has a test of its own.
PRECISIONS = {"fine": (FINE, 48, 1e-4), "narrow": (replace(NARROW, link_degree=1), 512, 0.02)}


def test_the_models_have_every_kind_of_layer():
    assert {type(layer).__name__ for make in MODELS.values() for part in make(1) for layer in part} == {
        *KINDS
    }


def flat(tensors):
    return torch.cat([tensor.detach().t().reshape(-1) for tensor in tensors]).numpy()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("kind", MODELS)
def test_outputs_and_gradient_follow_torch(kind, task, precision):
    (precision, rows, tolerance), loss = (
        PRECISIONS[precision],
        loss_for(task, 3 if task == "multiclass" else 1),
    )
    torch.manual_seed(1)
    *bottoms, head = (nn.Sequential(*part).double() for part in MODELS[kind](loss.outputs))
    bottoms = dict(zip("ab", bottoms, strict=True))
    parameters = [p for module in (*bottoms.values(), head) for p in module.parameters()]
    for parameter in parameters:
        parameter.detach().mul_(2)
    x = {name: (256 * torch.randn(rows, 3).double()).round() / 256 for name in bottoms}
    if len(head):  # at a ReLU's kink, one rounding changes a whole row's gradient
        clear = head[0](torch.cat([bottoms[name](x[name]) for name in bottoms], 1)).abs().amin(1) > 0.1
        x, rows = {name: x[name][clear] for name in x}, int(clear.sum())
    signal = x["a"][:, 0] + x["b"].sum(1)
    y = {"binary": (signal > 1).long(), "multiclass": signal.round().clip(0, 2).long()}.get(task, signal)
    weights = torch.tensor([0.5, 1, 0.25]).double()[: loss.classes]
    parts = [bottoms[name](x[name]) for name in bottoms]
    outputs = head(joined := torch.cat(parts, 1)) if len(head) else (joined := sum(parts))
    (rows * loss_of(task, outputs, y, weights)).backward()

    shapes = {name: shapes_of(bottom, x[name]) for name, bottom in bottoms.items()}
    groups = [["a"], ["b"]] if len(head) else [["a", "b"]]
    model = SharedModel(shapes, groups, shapes_of(head, joined, whole=True), loss)
    # A layer with no biases keeps their place.
    used = np.ones(model.size, bool)
    for block in model.blocks:
        used[block.bias] = block.layer.bias
    row = np.zeros(model.size)
    row[used] = flat(parameters)

    def body(mpc):
        inputs = mpc.inputs(encode(x[mpc.net.name], precision.values), {"a": 3, "b": 3}).matrices
        targets = mpc.constant(loss.targets(y.numpy()), precision.gradients, 1 if loss.classes else 16)
        row_weights = mpc.constant(weights[y, None] if loss.classes else 1, precision.row_weights, 1)
        shared = share(mpc, row)
        found = model.predict(mpc, shared, inputs), model.gradient(mpc, shared, inputs, targets, row_weights)
        return [mpc.reveal(RESULT, each, "a") for each in found]

    predicted, (gradient,) = run(ALONE, body, precision)["a"]
    outputs = outputs - outputs[:, :1] if task == "multiclass" else outputs
    expected = flat(p.grad for p in parameters)
    assert np.abs(expected).mean() > 4 * tolerance * np.sqrt(rows)
    if task == "multiclass" and precision is not FINE:  # differences of logits, and a softmax, round more
        tolerance *= 2
    np.testing.assert_allclose(predicted, outputs.detach(), rtol=0, atol=3 * tolerance)
    np.testing.assert_allclose(gradient[used], expected, rtol=tolerance, atol=tolerance * np.sqrt(rows))
    assert not gradient[~used].any()
