"""How one party turns gradients into steps: the regulariser, the optimiser and its schedule."""

import inspect
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from parties.errors import InputError
from vfl.networks.modules.adam import Adam
from vfl.networks.modules.feeding import as_array

_SCHEDULE = "schedule"


@dataclass(frozen=True)
class OptimizerConfig:
    """How a party turns gradients into steps."""

    learning_rate: float
    decay: bool = True  # along a half cosine; a party's own optimiser or scheduler takes its place
    weight_decay: float = 0.0
    l1: float = 0.0
    optimizer: Callable[..., Any] | None = None
    momentum: float = 0.9  # Adam's β₁
    lr_scheduler: Callable[..., Any] | None = None


class Stepper:
    """An optimiser and any scheduler, over some parameters."""

    def __init__(self, parameters: list[nn.Parameter], config: OptimizerConfig) -> None:
        self._parameters, self._config = parameters, config
        self.optimizer = _optimizer(parameters, config)
        self._scheduler = config.lr_scheduler(self.optimizer) if config.lr_scheduler else None
        if config.lr_scheduler and not isinstance(self._scheduler, LRScheduler):
            raise InputError("lr_scheduler must return one of torch's schedulers for its argument.")
        self._is_stepwise = isinstance(self._scheduler, OneCycleLR | CyclicLR)  # as torch documents them
        self._ticks: list[float | None] = []  # the scheduler's steps, each with any validation loss

    def step(self, progress: float) -> None:
        config, optimizer = self._config, self.optimizer
        with torch.no_grad():
            for weight in self._parameters:
                if weight.grad is not None:
                    weight.grad = self._regularised(weight, weight.grad)
        if config.decay and isinstance(optimizer, Adam):
            optimizer.lr = config.learning_rate * (1 + math.cos(math.pi * progress)) / 2
        optimizer.step()
        optimizer.zero_grad()
        if self._is_stepwise:
            self._tick(None)

    def end_epoch(self, validation_loss: float | None) -> None:
        if self._scheduler and not self._is_stepwise:
            self._tick(validation_loss)

    def state(self) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        """The arrays, and what JSON can hold."""
        arrays, plain = {}, {}
        for index, values in self.optimizer.state_dict()["state"].items():
            for key, value in values.items():
                if isinstance(value, Tensor):
                    arrays[f"optimizer.{index}.{key}"] = as_array(value)
                else:
                    plain[f"optimizer.{index}.{key}"] = value
        if self._scheduler:
            arrays[_SCHEDULE] = np.frombuffer(json.dumps(self._ticks).encode(), np.uint8)
        return arrays, plain

    def restore(self, arrays: Mapping[str, NDArray[Any]], plain: Mapping[str, Any]) -> None:
        if (_SCHEDULE in arrays) != bool(self._scheduler):
            raise InputError("Cannot resume: lr_scheduler was added or removed. Put it back as it was.")
        if self._scheduler:  # its state may hold functions, so its steps are taken again
            self.optimizer.step()  # with no gradients; torch warns of a scheduler that steps first
            for tick in json.loads(arrays[_SCHEDULE].tobytes()):
                self._tick(tick)
        tensors = {key: torch.tensor(array) for key, array in arrays.items() if key.startswith("optimizer.")}
        state: dict[int, dict[str, Any]] = {}
        for name, value in {**plain, **tensors}.items():
            _, index, key = name.split(".", 2)
            state.setdefault(int(index), {})[key] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})

    def _tick(self, validation_loss: float | None) -> None:
        assert self._scheduler is not None
        self._ticks.append(validation_loss)
        if not isinstance(self._scheduler, ReduceLROnPlateau):
            try:
                self._scheduler.step()
            except ValueError as error:
                raise InputError(f"lr_scheduler ran out: {error}. Give it the run's steps.") from error
        elif validation_loss is None:
            raise InputError(
                "ReduceLROnPlateau needs the validation loss, which only the active party has, up to plain "
                "P2 and with validation rows. Use another lr_scheduler."
            )
        else:
            self._scheduler.step(validation_loss)

    def _regularised(self, weight: Tensor, gradient: Tensor) -> Tensor:
        config = self._config
        if gradient.is_sparse and config.optimizer is None:
            gradient = gradient.to_dense()
        if weight.ndim < 2 or not (config.weight_decay or config.l1):  # biases go free
            return gradient
        if gradient.is_sparse:  # only the rows that this batch used
            gradient = gradient.coalesce()
            weight = weight.sparse_mask(gradient)
        gradient.add_(weight, alpha=config.weight_decay)
        return gradient.add_(weight.sgn(), alpha=config.l1) if config.l1 else gradient


def _optimizer(parameters: list[nn.Parameter], config: OptimizerConfig) -> Adam | torch.optim.Optimizer:
    if config.optimizer is None and config.lr_scheduler is None:
        return Adam(parameters, config.learning_rate, config.momentum)
    if config.optimizer is None:
        return torch.optim.Adam(parameters, config.learning_rate, (config.momentum, 0.999))
    if not isinstance(optimizer := config.optimizer(parameters), torch.optim.Optimizer):
        raise InputError(
            "optimizer must return a torch.optim.Optimizer for its argument. "
            "A scheduler goes in lr_scheduler."
        )
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    if closure and closure.default is closure.empty:
        raise InputError(
            f"{type(optimizer).__name__} needs a closure that works the loss out again, and no party can do "
            "that alone. Use an optimizer without one, such as Adam or SGD."
        )
    return optimizer
