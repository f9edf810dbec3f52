"""One party's part of the model, and its optimiser."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from parties.errors import DivergedError, InputError
from vfl.networks.modules.adam import Adam
from vfl.networks.modules.generator import own_generator
from vfl.networks.modules.layers import describe, flatten, trained
from vfl.networks.modules.observer import StepObserver

Arrays = dict[str, NDArray[Any]]

# No sound run comes near this, and every level's fixed point is sized to hold it.
DIVERGED_ABOVE = 2.0**20


def check_finite(values: Tensor, what: str) -> None:
    if not np.abs(values.detach().numpy()).max(initial=0) <= DIVERGED_ABOVE:  # false for NaN too
        raise DivergedError(
            f"Training diverged: {what} is no longer a usable number. Lower learning_rate, or the rate of "
            "your own optimizer."
        )


@dataclass(frozen=True)
class OptimizerConfig:
    """How a party turns gradients into steps."""

    learning_rate: float
    decay: bool = True  # along a half cosine; a party's own optimiser is stepped as it is
    weight_decay: float = 0.0
    l1: float = 0.0
    optimizer: Callable[..., Any] | None = None
    momentum: float = 0.9  # Adam's β₁


class Model(nn.Module):
    """A bottom and, at the active party, the head.

    The head's input is the active party's embedding followed by the passive parties' (or by their sum).
    With `additive`, as in aggVFL, all embeddings are added instead and the head is empty.
    """

    def __init__(
        self,
        bottom: nn.Module,
        head: nn.Module | None = None,
        *,
        additive: bool = False,
        tuning: OptimizerConfig | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.bottom = bottom
        self.head = nn.Sequential() if head is None else head
        self.additive = additive
        self.tuning = tuning
        self.candidates = False  # rows come as (candidates, features + weight): see `embed`
        self.observers: Sequence[StepObserver] = ()
        self.steps = 0
        self.seed = seed  # public: it drives dropout, never a weight
        self._random = any(
            describe(layer) is None or isinstance(layer, nn.Dropout)
            for part in (self.bottom, self.head)
            for layer in flatten(part)
        )
        self._optimizer: Adam | torch.optim.Optimizer | None = None

    def train(self, mode: bool = True) -> "Model":
        """Frozen layers below the first trained one stay in evaluation mode."""
        self.training = mode
        self.head.train(mode)
        live = False
        for layer in flatten(self.bottom):
            live = live or bool(trained(layer))
            layer.train(mode and live)
        return self

    def embed(self, x: Tensor) -> Tensor:
        """H = G(x). Under one-to-many linkage, the candidates' embeddings weighted by similarity."""
        if not self.candidates:
            return self._call(self.bottom, x, 0)
        each = self._call(self.bottom, x[..., :-1].flatten(0, 1), 0).unflatten(0, x.shape[:2])
        weighted: Tensor = (each * x[..., -1:]).sum(dim=1)
        return weighted

    def output(self, embeddings: Sequence[Tensor]) -> Tensor:
        """Logits or values, from the active party's embedding and then the others."""
        if self.additive:
            return torch.stack(list(embeddings)).sum(dim=0)
        return self._call(self.head, torch.cat(list(embeddings), dim=1), 1)

    def step(self, progress: float) -> None:
        """Adds the regulariser to the gradients in `.grad`, steps, and clears them. 0 ≤ progress < 1."""
        assert self.tuning is not None, "a model that was loaded for prediction cannot train"
        for observer in self.observers:
            observer.updating()
        self.steps += 1
        if (optimizer := self.optimizer) is None:
            return
        with torch.no_grad():
            for weight in trained(self):
                if weight.ndim > 1 and weight.grad is not None:  # biases go free
                    weight.grad.add_(weight, alpha=self.tuning.weight_decay)
                    if self.tuning.l1:
                        weight.grad.add_(weight.sign(), alpha=self.tuning.l1)
        if self.tuning.decay and isinstance(optimizer, Adam):
            optimizer.lr = self.tuning.learning_rate * (1 + math.cos(math.pi * progress)) / 2
        optimizer.step()
        optimizer.zero_grad()

    @property
    def optimizer(self) -> Adam | torch.optim.Optimizer | None:
        """None where nothing is trained."""
        if self._optimizer is None and self.tuning and (parameters := trained(self)):
            if self.tuning.optimizer is None:
                self._optimizer = Adam(parameters, self.tuning.learning_rate, self.tuning.momentum)
            else:
                self._optimizer = self.tuning.optimizer(parameters)
                if not isinstance(self._optimizer, torch.optim.Optimizer):
                    raise InputError("optimizer must return a torch.optim.Optimizer for its argument.")
        return self._optimizer

    def weights(self) -> Arrays:
        return weights_of(self)

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        load_weights(self, {k: v for k, v in weights.items() if k.startswith(("bottom.", "head."))})

    def state(self) -> Arrays:
        """All that a checkpoint needs: the weights, and the optimiser's state."""
        arrays = self.weights()
        saved = self.optimizer.state_dict() if self.optimizer else {"state": {}, "param_groups": []}
        plain: dict[str, Any] = {}
        for index, values in saved["state"].items():
            for key, value in values.items():
                if isinstance(value, Tensor):
                    arrays[f"optimizer.{index}.{key}"] = value.detach().numpy().copy()
                else:
                    plain[f"optimizer.{index}.{key}"] = value
        arrays["counters"] = np.frombuffer(json.dumps([self.steps, plain]).encode(), np.uint8)
        return arrays

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.load(arrays)
        self.steps, values = json.loads(arrays["counters"].tobytes())
        values |= {key: torch.tensor(array) for key, array in arrays.items() if key.startswith("optimizer.")}
        if self.optimizer:
            state: dict[int, dict[str, Any]] = {}
            for name, value in values.items():
                _, index, key = name.split(".", 2)
                state.setdefault(int(index), {})[key] = value
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})

    def _call(self, module: nn.Module, x: Tensor, which: int) -> Tensor:
        with own_generator((self.seed + 2 * self.steps + which) % 2**32) if self._random else nullcontext():
            result: Tensor = module(x)
        return result


def weights_of(module: nn.Module) -> Arrays:
    return {name: tensor.detach().numpy().copy() for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError as error:
        detail = " ".join(str(error).split())
        raise InputError(
            f"The stored weights do not fit the module. Pass the one that was trained. {detail}"
        ) from None
