"""A module whose shared numbers lie in one vector, so that they load, subtract and travel at once."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from parties.crypto.randomness import Stream, derive
from parties.errors import InputError
from vfl.horizontal.optimizers import Vector
from vfl.horizontal.terms import FedTerms
from vfl.networks.learner import PREDICTION_ROWS
from vfl.networks.modules.building import DEFAULT_HEAD, build_module
from vfl.networks.modules.layers import trained
from vfl.objectives.losses import Loss, Scores
from vfl.plan.terms import Modules

MAX_WEIGHTS = 1 << 28


class SharedModule:
    """A module whose trained weights, and then any running statistics, are views of `vector`."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.parameters = trained(module)
        tensors: list[Tensor] = [*self.parameters, *running_statistics(module)]
        self.trained = sum(parameter.numel() for parameter in self.parameters)
        if not 0 < self.trained <= MAX_WEIGHTS or any(tensor.dtype != torch.float32 for tensor in tensors):
            raise InputError(
                f"The module must have 1 to {MAX_WEIGHTS:,} weights to train, all float32. It has "
                f"{self.trained:,}."
            )
        flat = torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
        for tensor, piece in zip(tensors, torch.split(flat, [t.numel() for t in tensors]), strict=True):
            tensor.data = piece.view(tensor.shape)
        self.vector: Vector = flat.numpy()

    def pieces(self, vector: Vector) -> list[Tensor]:
        """Views of a vector like `self.vector`, one for each trained parameter."""
        parts = torch.split(torch.from_numpy(vector[: self.trained]), [p.numel() for p in self.parameters])
        return [part.view(parameter.shape) for part, parameter in zip(parts, self.parameters, strict=True)]


def running_statistics(module: nn.Module) -> list[Tensor]:
    """Such as batch normalisation keeps."""
    layers = [layer for layer in module.modules() if getattr(layer, "track_running_stats", False)]
    return [buffer for layer in layers for buffer in layer.buffers(False) if buffer.is_floating_point()]


def check_module(terms: FedTerms, modules: Modules, *, serves: bool) -> None:
    """Refuses what can be told of the user's own module and optimisers before there is any data."""
    given = modules.get("module")
    if isinstance(given, nn.Module) and running_statistics(given) and (terms.privacy or terms.compression):
        raise InputError(
            "Noise or compression could make a running variance negative. Replace the module's batch "
            "normalisation with nn.GroupNorm or nn.LayerNorm."
        )
    own = {"client_optimizer": terms.client_optimizer == "own"}
    own["server_optimizer"] = serves and terms.server_optimizer.kind == "own"
    for name in own:
        if own[name] and not callable(modules.get(name)):
            raise InputError(
                f'{name} = "own" stands for a factory, which only Python can pass, as in '
                f"{name}=lambda p: torch.optim.SGD(p, lr=0.1). Pass one, or name a built-in optimiser."
            )


def initial_module(given: Any, shape: tuple[int, ...], outputs: int, random_state: int) -> nn.Sequential:
    """The model that all clients start from. It is public, so `random_state` alone draws it."""
    stream, sample = Stream(derive("shared model", str(random_state).encode())), torch.zeros(2, *shape)
    weights = given.parameters() if isinstance(given, nn.Module) else ()
    if any(weight.dtype != torch.float32 or not weight.is_cpu for weight in weights):
        raise InputError("FedAvg averages float32 weights on the CPU. Pass module.float().cpu().")
    return build_module(DEFAULT_HEAD if given is None else given, sample, outputs, stream, "The module")


def outputs_of(module: nn.Module, shape: tuple[int, ...]) -> int:
    with torch.no_grad():
        return int(module.eval()(torch.zeros(2, *shape).float()).shape[1])


def scores_of(module: nn.Module, loss: Loss, x: NDArray[np.float32]) -> Scores:
    module.eval()
    with torch.no_grad():
        chunks = np.array_split(x, len(x) // PREDICTION_ROWS + 1)
        return loss.scores(torch.cat([module(torch.tensor(chunk)) for chunk in chunks]))
