"""Clipping and noise: on each row's gradient or embedding, or on the batch gradient that P2 opens."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from parties.crypto.randomness import Stream
from vfl.defenses.accounting import Spent, gaussian_epsilon, has_accountant
from vfl.defenses.base import Defense
from vfl.plan.level import Level

Scale = Annotated[float, Field(ge=1e-6, le=1e3)]


def clip_rows(values: Tensor, bound: float, order: int = 2) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(values, order, dim=1, keepdim=True)
    return values * (bound / lengths.clamp(min=bound))


@dataclass(frozen=True, kw_only=True)
class _RowNoise(Defense):
    """Noise on clipped rows. Any two of them differ by 2·clip at most, which is the sensitivity."""

    dial = "noise"
    order: ClassVar[int]  # of the norm

    noise: Scale = 1.0
    clip: Scale = 1.0

    @abstractmethod
    def draw(self, shape: tuple[int, ...]) -> NDArray[np.float64]:
        """Noise of scale 1."""

    def embedding(self, h: Tensor) -> Tensor:
        noise = torch.from_numpy(self.draw(tuple(h.shape)) * self.noise * self.clip)
        return (clip_rows(h.double(), self.clip, self.order) + noise).to(h.dtype)

    def gradient(self, delta: Tensor, y: Tensor) -> Tensor:
        return self.embedding(delta * len(delta)) / len(delta)

    def describe(self, role: str) -> str:
        return (
            f"Each row's {_released(role)} is clipped to L{self.order} length {self.clip:g}, and gets fresh "
            f"{self.kind.title()} noise of scale {self.noise * self.clip:g}."
        )

    def _guarantee(self, role: str, releases: int, epsilon: float, delta: float, accountant: str) -> Spent:
        secret, trained = ("label", "model") if role == "active" else ("features", "bottom")
        covers = (
            f"the {releases:,} release(s) of that row's own {_released(role)} to one partner in this run, "
            "with no gain from sampling, since partners know each batch. It takes the weights as given: the "
            f"{trained} trains on the data without noise. What a row does to other rows, through that or "
            "through anything computed over many rows (the preprocessing, an earlier defence, a penalty, "
            "batch normalisation, balanced class weights), is not covered."
        )
        if role == "passive":
            covers += " Each later prediction of a row is one more release."
        return Spent(epsilon, delta, f"one row's {secret}", covers, accountant)


@dataclass(frozen=True, kw_only=True)
class Gaussian(_RowNoise):
    """A defence that clips each row to L2 length `clip`, and adds noise of deviation `noise` · `clip`.

    It acts on the active party's gradients, or on a passive party's embeddings.
    """

    kind = "gaussian"
    order = 2

    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5

    def draw(self, shape: tuple[int, ...]) -> NDArray[np.float64]:
        return Stream().normal(shape)

    def describe(self, role: str) -> str:
        absent = " No ε is claimed, since Opacus is not installed: pip install opacus."
        return super().describe(role) + ("" if has_accountant() else absent)

    def spent(self, role: str, releases: int) -> Spent | None:
        if not has_accountant():
            return None
        epsilon = gaussian_epsilon(self.noise / 2, releases, self.delta)
        return self._guarantee(role, releases, epsilon, self.delta, "Opacus's Rényi accountant")


@dataclass(frozen=True, kw_only=True)
class Laplace(_RowNoise):
    """A defence that clips each row to L1 length `clip`, and adds Laplace noise of scale `noise` · `clip`.

    It acts on the active party's gradients, or on a passive party's embeddings.
    """

    kind = "laplace"
    order = 1

    def draw(self, shape: tuple[int, ...]) -> NDArray[np.float64]:
        stream = Stream()
        return np.log(stream.uniform(shape) / stream.uniform(shape))  # a difference of two exponentials

    def spent(self, role: str, releases: int) -> Spent:
        return self._guarantee(role, releases, releases * 2 / self.noise, 0.0, "sequential composition")


@dataclass(frozen=True, kw_only=True)
class DecryptionNoise(Defense):
    """A defence at P2 that clips each row's gradient, and adds noise to their sum as it is decrypted.

    One draw covers a whole batch, so it costs far less quality than the same noise on every row.
    """

    kind = "decryption_noise"
    dial = "noise"

    noise: Scale = 1.0
    clip: Scale = 1.0

    def gradient(self, delta: Tensor, y: Tensor) -> Tensor:
        return clip_rows(delta, self.clip / len(delta))

    @classmethod
    def acts_at(cls, role: str, level: Level) -> bool:
        return role == "active" and level.encrypts_gradients

    def opening_noise(self, shape: tuple[int, ...], rows: int) -> NDArray[np.float64]:
        return Stream().normal(shape) * (self.noise * self.clip / rows)

    def describe(self, role: str) -> str:
        return (
            f"Each row's gradient is clipped to length {self.clip:g}, and each sum over a batch gets fresh "
            f"Gaussian noise of scale {self.noise * self.clip:g} as it is decrypted. No ε is claimed: a row "
            "counts in that sum by the size of the partner's inputs, which only the partner knows. Batches "
            "keep their rows, so the noise partly averages out over the epochs."
        )


def _released(role: str) -> str:
    return "gradient" if role == "active" else "embedding"
