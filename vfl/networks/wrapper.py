"""A role around another, for schedules and methods that change only a part of it."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray
from torch import Tensor

from vfl.networks.modules.model import Arrays
from vfl.networks.role import Batch, Role

R = TypeVar("R", bound=Role)


class Wrapper(Role, Generic[R]):
    """A role that passes every call on to `inner`. A subclass overrides what it changes."""

    def __init__(self, inner: R) -> None:
        super().__init__(inner.context)
        self.inner = inner
        self.net = inner.context.net

    def innermost(self) -> Role:
        """The level's own role."""
        role: Role = self
        while isinstance(role, Wrapper):
            role = role.inner
        return role

    def step(self, batch: Batch) -> float | None:
        return self.inner.step(batch)

    def predict(self, x: Tensor) -> Tensor | None:
        return self.inner.predict(x)

    def end_epoch(self) -> None:
        self.inner.end_epoch()

    def finish(self) -> None:
        self.inner.finish()

    def close(self) -> None:
        self.inner.close()

    def weights(self) -> Arrays:
        return self.inner.weights()

    def start_from(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self.inner.start_from(weights)

    def details(self) -> dict[str, object]:
        return self.inner.details()

    def state(self) -> Arrays:
        return self.inner.state()

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.inner.restore(state)
