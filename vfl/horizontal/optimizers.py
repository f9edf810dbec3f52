"""How the server moves the model, given Δ, the clients' mean update (Reddi et al., 2021, algorithm 2)."""

from dataclasses import dataclass
from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from vfl.plan.options import Option, Positive
from vfl.plan.registry import Registry

Vector: TypeAlias = NDArray[np.float32]
Decay = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class ServerOptimizer(Option):
    def move(self, delta: Vector, state: dict[str, Vector]) -> Vector:
        """What to add to the weights. `state` starts empty, and is kept from round to round."""
        raise NotImplementedError


@dataclass(frozen=True)
class ServerSGD(ServerOptimizer):
    """Plain steps. At a rate of 1 this is FedAvg: the new model is the mean of the clients' models."""

    kind = "sgd"
    learning_rate: Positive = 1.0

    def move(self, delta: Vector, state: dict[str, Vector]) -> Vector:
        return np.float32(self.learning_rate) * delta


@dataclass(frozen=True, kw_only=True)
class FedAvgM(ServerOptimizer):
    """Server momentum (Hsu et al., 2019)."""

    kind = "fedavgm"
    learning_rate: Positive = 1.0
    momentum: Decay = 0.9

    def move(self, delta: Vector, state: dict[str, Vector]) -> Vector:
        state["m"] = np.float32(self.momentum) * state.get("m", 0) + delta
        return np.float32(self.learning_rate) * state["m"]


@dataclass(frozen=True, kw_only=True)
class _Adaptive(ServerOptimizer):
    """Steps of η·m / (√v + τ). As in the paper, v starts at τ² and nothing corrects a bias."""

    learning_rate: Positive = 0.01
    beta1: Decay = 0.9
    tau: Annotated[float, Field(ge=1e-15, le=1e15)] = 1e-3  # so that τ² is a float32

    def move(self, delta: Vector, state: dict[str, Vector]) -> Vector:
        if not state:
            state |= {"m": np.zeros_like(delta), "v": np.full_like(delta, self.tau**2)}
        state["m"] += (1 - self.beta1) * (delta - state["m"])
        state["v"] += self._growth(state["v"], delta * delta)
        return np.asarray(self.learning_rate * state["m"] / (np.sqrt(state["v"]) + self.tau), np.float32)

    def _growth(self, v: Vector, square: Vector) -> Vector:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class FedAdagrad(_Adaptive):
    kind = "fedadagrad"
    learning_rate: Positive = 0.1
    beta1: Decay = 0.0

    def _growth(self, v: Vector, square: Vector) -> Vector:
        return square


@dataclass(frozen=True, kw_only=True)
class FedAdam(_Adaptive):
    kind = "fedadam"
    beta2: Decay = 0.99

    def _growth(self, v: Vector, square: Vector) -> Vector:
        return np.float32(1 - self.beta2) * (square - v)


@dataclass(frozen=True, kw_only=True)
class FedYogi(_Adaptive):
    kind = "fedyogi"
    beta2: Decay = 0.99

    def _growth(self, v: Vector, square: Vector) -> Vector:
        return np.asarray((1 - self.beta2) * square * np.sign(square - v), np.float32)


@dataclass(frozen=True)
class OwnOptimizer(ServerOptimizer):
    """The terms' stand-in for a torch optimiser, whose factory is code and so is never sent or stored."""

    kind = "own"


SERVER_OPTIMIZERS: Registry[ServerOptimizer] = Registry(
    ServerOptimizer, "server optimiser", "vfl.server_optimizers"
)
SERVER_OPTIMIZERS.add(ServerSGD, FedAvgM, FedAdagrad, FedAdam, FedYogi, OwnOptimizer)
