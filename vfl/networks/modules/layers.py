"""Modules seen as lists of layers: to build them, measure them, and store them without code."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from parties.crypto.randomness import Stream
from parties.errors import InputError
from vfl.networks.modules.feeding import Features, read, through
from vfl.plan.shapes import Layer, LayerShapes


class Select(nn.Module):
    """A layer that keeps the chosen columns."""

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__()
        self.columns = list(columns)

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self.columns]


class Magnitudes(Select):
    """A layer that keeps every column, and appends the absolute values of the chosen ones."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x).abs()], dim=1)


class AddParts(nn.Module):
    """The sum of a row's parts, each `size` long. As a head's first layer it adds all embeddings."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), -1, self.size).sum(dim=1)


class SignedSum(nn.Module):
    """A linear layer that trains only its biases. Its inputs go to the outputs in turn, with weights of ±½.

    Every party knows those weights, so on shares it needs no product.
    """

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.outputs, self.bias = outputs, nn.Parameter(torch.zeros(outputs).float())

    def forward(self, x: Tensor) -> Tensor:
        pairs = x.reshape(len(x), -1, 2, self.outputs)
        return (pairs[:, :, 0] - pairs[:, :, 1]).sum(dim=1) / 2 + self.bias


# The layers that a model folder can name, with the attributes that are their constructors' arguments.
_STORABLE: dict[type[nn.Module], tuple[str, ...]] = {
    nn.Linear: ("in_features", "out_features"),
    nn.Flatten: ("start_dim", "end_dim"),
    nn.Identity: (),
    nn.ReLU: (),
    nn.LeakyReLU: ("negative_slope",),
    nn.ELU: ("alpha",),
    nn.GELU: ("approximate",),
    nn.SiLU: (),
    nn.Sigmoid: (),
    nn.Tanh: (),
    nn.Dropout: ("p",),
    nn.ConstantPad1d: ("padding", "value"),
    Select: ("columns",),
    Magnitudes: ("columns",),
    AddParts: ("size",),
    SignedSum: ("outputs",),
}


def linear(inputs: int, outputs: int, stream: Stream | None = None, bias: bool = True) -> nn.Linear:
    """A linear layer drawn from `stream`, or zero. It leaves torch's global generator alone."""
    layer = nn.Linear(1, 1, bias=bias, device="meta")
    layer.in_features, layer.out_features = inputs, outputs
    layer.weight = nn.Parameter(torch.zeros(outputs, inputs).float())
    if bias:
        layer.bias = nn.Parameter(torch.zeros(outputs).float())
    if stream:
        draw(layer, stream)
    return layer


def draw(layer: nn.Module, stream: Stream) -> None:
    """Redraws a linear or convolutional layer from torch's usual distribution, with secret randomness."""
    parameters = dict(layer.named_parameters(recurse=False))
    bound = 1 / math.sqrt(max(1, math.prod(parameters["weight"].shape[1:])))
    with torch.no_grad():
        for parameter in parameters.values():
            parameter.copy_(torch.from_numpy((2 * stream.uniform(tuple(parameter.shape)) - 1) * bound))


def perceptron(widths: Sequence[int], stream: Stream | None = None) -> nn.Sequential:
    """Linear layers from `widths[0]` inputs to `widths[-1]` outputs, with ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [linear(inputs, outputs, stream), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def flatten(module: nn.Module) -> Iterator[nn.Module]:
    """The layers of nested Sequentials in order. Any other module is one layer."""
    if type(module) is nn.Sequential:
        for child in module:
            yield from flatten(child)
    elif type(module) is not nn.Identity:
        yield module


def trained(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def split_frozen(module: nn.Module) -> tuple[nn.Sequential, list[nn.Module]]:
    """The frozen encoder (all that comes before the first trained layer), and the layers from there on."""
    layers = list(flatten(module))
    first = next((index for index, layer in enumerate(layers) if trained(layer)), len(layers))
    return nn.Sequential(*layers[:first]), layers[first:]


def shapes_of(module: nn.Module, sample: Features, *, whole: bool = False) -> LayerShapes:
    """Sizes, found by passing `sample` through a module that is in evaluation mode.

    A head is measured `whole`: its inputs come from others, so nothing in it can run ahead as an encoder.
    """
    encoder, layers = (nn.Sequential(), list(flatten(module))) if whole else split_frozen(module)
    found = []
    with torch.no_grad():
        x = through(encoder, read(sample))
        inputs = _width(x)
        for layer in layers:
            before, x = x, through(layer, x)
            weights = sum(parameter.numel() for parameter in trained(layer))
            found.append(Layer(type(layer).__name__, _width(before), _width(x), weights))
    return LayerShapes(inputs if layers else x[0].numel(), x[0].numel(), tuple(found))


def _width(x: object) -> int:
    """A row's values. Tokens and the like count as one, since their number may be a row's secret."""
    return x[0].numel() if isinstance(x, Tensor) and x.is_floating_point() else 1


def describe(module: nn.Module) -> list[dict[str, Any]] | None:
    """The module as JSON, or None if it has a layer that only its owner's code can build."""
    described = []
    for layer in flatten(module):
        if type(layer) not in _STORABLE or layer._forward_hooks or layer._forward_pre_hooks:
            return None
        entry = {"kind": type(layer).__name__} | {key: getattr(layer, key) for key in _STORABLE[type(layer)]}
        if isinstance(layer, nn.Linear):
            entry |= {"bias": layer.bias is not None, "frozen": not trained(layer)}
        described.append(entry)
    return described


def rebuild(described: Sequence[dict[str, Any]]) -> nn.Sequential:
    """The inverse of `describe`, with zero weights."""
    kinds = {kind.__name__: kind for kind in _STORABLE}
    layers: list[nn.Module] = []
    for entry in described:
        if entry["kind"] not in kinds:
            raise InputError(f'This model has a "{entry["kind"]}" layer, from a later vfl. Upgrade vfl.')
        arguments = [entry[key] for key in _STORABLE[kinds[entry["kind"]]]]
        if entry["kind"] == "Linear":
            inputs, outputs = arguments
            layers.append(linear(inputs, outputs, bias=entry["bias"]).requires_grad_(not entry["frozen"]))
        else:
            layers.append(kinds[entry["kind"]](*arguments))
    return nn.Sequential(*layers)
