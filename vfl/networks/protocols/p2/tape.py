"""What backpropagation needs from a bottom's forward pass, in the clear and at its owner."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vfl.networks.protocols.p2.layout import Floats

# Each output depends on the input in its own place alone, so the Jacobian is one slope for each.
ELEMENTWISE = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SELU, nn.CELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus),
    *(nn.Sigmoid, nn.LogSigmoid, nn.Tanh, nn.Softsign, nn.Hardtanh, nn.Hardsigmoid, nn.Hardswish, nn.Dropout),
)


def is_supported(layer: nn.Module) -> bool:
    """Subclasses and reparametrised layers are not: they may compute anything."""
    if type(layer) in (nn.Linear, nn.LazyLinear):
        return {name for name, _ in layer.named_parameters()} <= {"weight", "bias"}
    return type(layer) in ELEMENTWISE


@dataclass(frozen=True)
class Call:
    """One layer's part in a forward pass."""

    layer: nn.Module
    before: Tensor
    after: Tensor

    def slopes(self) -> Floats:
        (slopes,) = torch.autograd.grad(self.after.sum(), self.before, retain_graph=True)
        return slopes.double().numpy()

    def factors(self) -> Floats:
        """The columns that δ multiplies for a linear layer's gradient: its inputs, and 1 for the bias."""
        assert isinstance(self.layer, nn.Linear)
        columns = [self.before.detach() if self.layer.weight.requires_grad else self.before.detach()[:, :0]]
        if self.layer.bias is not None and self.layer.bias.requires_grad:
            columns.append(torch.ones(len(self.before), 1))
        return torch.cat(columns, dim=1).double().numpy()


def add_gradient(layer: nn.Linear, gradient: Floats) -> None:
    """Adds a gradient that has a row for each of the layer's `factors`."""
    for parameter, rows in ((layer.weight, gradient[: layer.in_features].T), (layer.bias, gradient[-1])):
        if parameter is not None and parameter.requires_grad:
            values = torch.from_numpy(rows.copy()).to(parameter.dtype)
            parameter.grad = values if parameter.grad is None else parameter.grad + values


@contextmanager
def recording(layers: Sequence[nn.Module]) -> Iterator[list[Call]]:
    """Gives the calls of `layers`, the top of a bottom, in the one forward pass that the block makes."""
    inputs: list[Tensor] = []
    calls: list[Call] = []

    def enter(layer: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
        inputs.append(arguments[0])
        return arguments[0].clone()  # an in-place activation must not overwrite the record

    def leave(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        calls.append(Call(layer, inputs.pop(), output))
        return output.clone()

    with ExitStack() as hooks:
        for layer in set(layers):
            hooks.enter_context(layer.register_forward_pre_hook(enter))
            hooks.enter_context(layer.register_forward_hook(leave))
        yield calls
    del calls[: len(calls) - len(layers)]  # the frozen encoder may use one of the same activations
