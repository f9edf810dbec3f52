"""The server's round: from the clients' updates, or their sum, to the next global weights."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from vfl.horizontal.client import Update
from vfl.horizontal.optimizers import Vector
from vfl.horizontal.terms import FedTerms
from vfl.horizontal.weights import SharedModule
from vfl.networks.modules.model import Arrays, Model, OptimizerConfig, check_finite


class Server:
    """The global model's keeper. `expected`, a round's mean number of clients, divides a private sum."""

    def __init__(
        self, module: nn.Module, terms: FedTerms, expected: float, factory: Callable[..., Any] | None
    ) -> None:
        self.shared = SharedModule(module)
        self._terms, self._expected = terms, expected
        self._state: dict[str, Vector] = {}
        self._own = Model(module, tuning=OptimizerConfig(1.0, optimizer=factory)) if factory else None

    def take(self, updates: Iterable[Update]) -> int:
        """Steps by updates in the clear. Returns how many counted. For a mean, it holds one at a time."""
        terms = self._terms
        if terms.is_robust:
            deltas = [update.delta for update in updates]
            if len(deltas) < terms.aggregation.fewest:
                return 0
            self._step(terms.aggregation.combine(np.stack(deltas)))
            return len(deltas)
        total, weight, count = torch.zeros(len(self.shared.vector)), 0, 0
        for update in updates:
            if terms.privacy:  # ε must not rest on the client's word, nor on what compression did
                update = Update(terms.privacy.clipped(update.delta), 1)
            total.add_(torch.from_numpy(update.delta), alpha=update.weight)
            weight, count = weight + update.weight, count + 1
        self.take_sum(total.numpy(), weight)
        return count

    def take_sum(self, total: NDArray[np.floating], weight: float) -> None:
        """Steps by Σ weight · delta. Under privacy an empty round gets its noise too, or it would show."""
        if privacy := self._terms.privacy:
            total, weight = privacy.noised(total), self._expected
        if weight:
            self._step(np.asarray(total / weight, np.float32))

    def _step(self, delta: Vector) -> None:
        check_finite(torch.from_numpy(delta), "the combined update")
        shared, trained = self.shared, self.shared.trained
        if self._own:
            for parameter, gradient in zip(shared.parameters, shared.pieces(-delta), strict=True):
                parameter.grad = gradient
            self._own.step(0.0)
        else:
            shared.vector[:trained] += self._terms.server_optimizer.move(delta[:trained], self._state)
        shared.vector[trained:] += delta[trained:]  # running statistics are averaged, never optimised
        check_finite(torch.from_numpy(shared.vector), "the global model")

    def state(self) -> Arrays:
        """The optimiser's, for a checkpoint."""
        return self._own.state() if self._own else dict(self._state)

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        if self._own:
            self._own.restore(arrays)
        else:
            self._state = {name: array.copy() for name, array in arrays.items()}
