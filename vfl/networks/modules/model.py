"""One party's part of the model, and its optimiser."""

import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from parties.data.read.inputs import Inputs
from parties.errors import DivergedError, InputError
from vfl.networks.modules.adam import Adam
from vfl.networks.modules.feeding import Encodings, Features, as_array, run
from vfl.networks.modules.generator import own_generator
from vfl.networks.modules.layers import describe, flatten, split_frozen, trained
from vfl.networks.modules.observer import StepObserver
from vfl.networks.modules.optimizing import OptimizerConfig as OptimizerConfig
from vfl.networks.modules.optimizing import Stepper

Arrays = dict[str, NDArray[Any]]

# No sound run comes near this, and every level's fixed point is sized to hold it.
DIVERGED_ABOVE = 2.0**20


def check_finite(values: Tensor, what: str) -> None:
    if not np.abs(values.detach().numpy()).max(initial=0) <= DIVERGED_ABOVE:  # false for NaN too
        raise DivergedError(
            f"Training diverged: {what} is no longer a usable number. Lower learning_rate, or the rate of "
            "your own optimizer."
        )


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
        self.encodings: Encodings | None = None  # of the bottom's frozen layers, if they are run only once
        self.pads_encodings = False  # `Inputs` that the party lacks are zero below the trained layers
        self.observers: Sequence[StepObserver] = ()
        self.steps = 0
        self.seed = seed  # public: it drives dropout, never a weight
        self._random = any(
            describe(layer) is None or isinstance(layer, nn.Dropout)
            for part in (self.bottom, self.head)
            for layer in flatten(part)
        )

    def train(self, mode: bool = True) -> "Model":
        """Frozen layers below the first trained one stay in evaluation mode."""
        self.training = mode
        self.head.train(mode)
        live = False
        for layer in flatten(self.bottom):
            live = live or bool(trained(layer))
            layer.train(mode and live)
        return self

    def embed(self, x: Features) -> Tensor:
        """H = G(x). Under one-to-many linkage, the candidates' embeddings weighted by similarity."""
        if self.encodings:
            above = list(flatten(self.bottom))[len(self.encodings.encoder) :]
            return self._call(nn.Sequential(*above), self.encodings.of(x), 0)
        if self.pads_encodings and isinstance(x, Inputs):
            encoder, above = split_frozen(self.bottom)
            return self._call(nn.Sequential(*above), self._call(encoder, x, 0), 0)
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
        if self._stepper:
            self._stepper.step(progress)

    def end_epoch(self, validation_loss: float | None) -> None:
        if self.tuning and self.tuning.lr_scheduler and self._stepper:
            self._stepper.end_epoch(validation_loss)

    @cached_property
    def _stepper(self) -> Stepper | None:
        parameters = trained(self)
        return Stepper(parameters, self.tuning) if self.tuning and parameters else None

    @property
    def optimizer(self) -> Adam | torch.optim.Optimizer | None:
        """None where nothing is trained."""
        return self._stepper.optimizer if self._stepper else None

    def weights(self) -> Arrays:
        return weights_of(self)

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        load_weights(self, {k: v for k, v in weights.items() if k.startswith(("bottom.", "head."))})

    def state(self) -> Arrays:
        """All that a checkpoint needs: the weights, and the optimiser's state."""
        arrays, plain = self._stepper.state() if self._stepper else ({}, {})
        counters = np.frombuffer(json.dumps([self.steps, plain]).encode(), np.uint8)
        return self.weights() | arrays | {"counters": counters}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.load(arrays)
        self.steps, plain = json.loads(arrays["counters"].tobytes())
        if self._stepper:
            self._stepper.restore(arrays, plain)

    def _call(self, module: nn.Module, x: Features, which: int) -> Tensor:
        is_random = self._random or isinstance(x, Inputs)  # a Dataset may augment
        with own_generator((self.seed + 2 * self.steps + which) % 2**32) if is_random else nullcontext():
            return run(module, x)


def weights_of(module: nn.Module) -> Arrays:
    weights = module.state_dict()
    for name, value in weights.items():
        if not isinstance(value, Tensor) or value.is_quantized:
            raise InputError(f"A model folder holds plain tensors, and {name} is none. Leave it out.")
    return {name: as_array(tensor) for name, tensor in weights.items()}


def load_weights(module: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError as error:
        detail = " ".join(str(error).split())
        raise InputError(
            f"The stored weights do not fit the module. Pass the one that was trained. {detail}"
        ) from None
