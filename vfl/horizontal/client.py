"""A client's round: from the global weights and its own rows to an update (McMahan et al., 2017)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from parties.errors import DivergedError, InputError
from vfl.horizontal.optimizers import Vector
from vfl.horizontal.terms import FedTerms
from vfl.horizontal.weights import SharedModule
from vfl.networks.modules.generator import own_generator
from vfl.networks.modules.model import DIVERGED_ABOVE, Model
from vfl.objectives.losses import Loss

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "momentum": partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
}


@dataclass(frozen=True)
class Update:
    delta: Vector  # the client's weights less the global ones
    weight: int  # in the mean: the client's rows, or 1 under privacy


class Client:
    """A client's training. It keeps nothing between rounds, not even an optimiser, so one can play many."""

    def __init__(
        self, module: nn.Module, loss: Loss, terms: FedTerms, factory: Callable[..., Any] | None
    ) -> None:
        self.shared = SharedModule(module)
        self._loss, self._terms, self._factory = loss, terms, factory
        self._model = Model(module)

    def train(
        self, weights: Vector, x: Tensor, y: Tensor, seed: int, progress: float, effort: float = 1.0
    ) -> tuple[Update, float]:
        """The update and the mean loss. `progress` is the run's; `effort` is the share of steps to take."""
        terms, shared = self._terms, self.shared
        shared.vector[:] = weights
        self._model.train()  # which leaves a frozen encoder in evaluation mode
        anchors = shared.pieces(weights) if terms.proximal else []
        step, losses = self._stepper(progress), []
        steps = max(1, round(effort * terms.local_epochs * batches_of(terms, len(x))))
        with own_generator(seed):
            for rows, labels in islice(self._batches(x, y), steps):
                loss = self._loss.mean(shared.module(rows), labels)
                torch.autograd.backward(loss)
                if terms.weight_decay or terms.proximal:
                    self._regularise(anchors)
                step()
                for parameter in shared.parameters:
                    parameter.grad = None
                losses.append(loss.item())
        delta, mean = shared.vector - weights, sum(losses) / steps
        if not all(size <= DIVERGED_ABOVE for size in (mean, -delta.min(), delta.max())):  # nor is NaN
            raise DivergedError(
                "Training diverged: a client's loss or update is no longer a usable number. Lower "
                "learning_rate, or the rate of the server's optimiser."
            )
        return Update(terms.privacy.clipped(delta), 1) if terms.privacy else Update(delta, len(x)), mean

    def _batches(self, x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Epoch after epoch. Rows are dealt evenly, since a last batch of one row would make a wild step."""
        count = batches_of(self._terms, len(x))
        while count == 1:
            yield x, y
        while True:
            for rows in torch.randperm(len(x)).tensor_split(count):
                yield x.index_select(0, rows), y.index_select(0, rows)

    @torch.no_grad()
    def _regularise(self, anchors: list[Tensor]) -> None:
        for index, weight in enumerate(self.shared.parameters):
            if weight.grad is not None and weight.ndim > 1:  # biases go free
                weight.grad.add_(weight, alpha=self._terms.weight_decay)
            if weight.grad is not None and anchors:  # FedProx (Li et al., 2020): μ/2 · ‖w - w₀‖²
                weight.grad.add_(weight - anchors[index], alpha=self._terms.proximal)

    def _stepper(self, progress: float) -> Callable[[], Any]:
        terms, parameters = self._terms, self.shared.parameters
        if self._factory:
            return own_optimizer(self._factory, parameters).step
        rate = terms.learning_rate * (
            (1 + math.cos(math.pi * progress)) / 2 if terms.learning_rate_decay else 1
        )
        if terms.client_optimizer != "sgd":
            return _OPTIMIZERS[terms.client_optimizer](parameters, lr=rate).step

        def descend() -> None:  # torch.optim.SGD would cost each silo seconds of imports
            for parameter in parameters:
                if parameter.grad is not None:
                    parameter.data.add_(parameter.grad, alpha=-rate)

        return descend


def batches_of(terms: FedTerms, rows: int) -> int:
    return 1 if terms.batch_size == "all" else math.ceil(rows / terms.batch_size)


def own_optimizer(factory: Callable[..., Any], parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    if not isinstance(optimizer := factory(parameters), torch.optim.Optimizer):
        raise InputError("An optimiser's factory must return a torch.optim.Optimizer for its argument.")
    return optimizer
