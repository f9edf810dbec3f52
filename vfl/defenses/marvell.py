"""Noise that makes two classes' gradients look alike (Li et al., ICLR 2022, arXiv 2102.08504)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from parties.crypto.randomness import Stream
from vfl.defenses.base import Defense

Floats = NDArray[np.float64]

_LEAST_VARIANCE = 1e-9  # beside a squared distance of 1 between the classes' means


@dataclass(frozen=True, kw_only=True)
class MaxNorm(Defense):
    """Noise along each row's gradient, so that all have the expected squared length of the longest."""

    kind = "max_norm"

    def gradient(self, delta: Tensor, y: Tensor) -> Tensor:
        squares = delta.double().square().sum(dim=1, keepdim=True)
        spread = (squares.max() / squares - 1).sqrt().nan_to_num(0, 0)  # a zero row has no direction
        noise = torch.from_numpy(Stream().normal((len(delta), 1)))
        return (delta * (1 + spread * noise)).to(delta.dtype)

    def describe(self, role: str) -> str:
        return (
            "Noise along each row's gradient evens out their lengths. It does not hide their directions, and "
            "it averages out over the epochs."
        )


@dataclass(frozen=True, kw_only=True)
class Marvell(Defense):
    """The Gaussian noise for each class that leaves the two hardest to tell apart.

    The noise's power is `strength` times the squared distance between the classes' mean gradients.
    """

    kind = "marvell"
    tasks = ("binary",)
    dial = "strength"

    strength: Annotated[float, Field(ge=1e-3, le=1e6)] = 4.0

    def gradient(self, delta: Tensor, y: Tensor) -> Tensor:
        values, labels = delta.double().numpy(), y.numpy()
        classes = [values[labels == label] for label in (0, 1)]
        gap = classes[1].mean(axis=0) - classes[0].mean(axis=0) if all(map(len, classes)) else np.zeros(1)
        if not (distance := float(np.linalg.norm(gap))) > 0:
            return MaxNorm().gradient(delta, y)
        spreads = np.array([rows.var(axis=0).mean() for rows in classes]) / distance**2
        along, across = best_noise(spreads, float(labels.mean()), values.shape[1], self.strength)
        stream = Stream()
        noise = np.outer(np.sqrt(along - across)[labels] * stream.normal(len(values)), gap)
        noise += distance * np.sqrt(across)[labels, None] * stream.normal(values.shape)
        return torch.from_numpy(values + noise).to(delta.dtype)

    def describe(self, role: str) -> str:
        return (
            f"Marvell's noise, of strength {self.strength:g}, makes the two classes' gradients alike in each "
            "batch. It averages out over the epochs, and gives no guarantee."
        )


def divergence(along: Floats, across: Floats, size: int) -> float:
    """The symmetric KL divergence of two Gaussians one apart, from variances along and across the gap."""
    ratios = (size - 1) * (across / across[::-1]).sum() + ((along + 1) / along[::-1]).sum()
    return float(ratios / 2 - size)


def best_noise(spreads: Floats, positives: float, size: int, power: float) -> tuple[Floats, Floats]:
    """Each class's noise variance along the gap and across it: the paper's problem in four variables."""
    from scipy.optimize import minimize

    spreads, shares = np.maximum(spreads, _LEAST_VARIANCE), np.array([1 - positives, positives])

    def variances(parts: Floats) -> tuple[Floats, Floats]:
        """`parts` deals the power out: to each class's noise along the gap, and to its round noise."""
        extra, round_ = power * (parts / parts.sum()).reshape(2, 2) / shares
        return extra + round_ / size, round_ / size

    def objective(logs: Floats) -> float:
        along, across = variances(np.exp(logs))
        return float(np.log(divergence(along + spreads, across + spreads, size)))

    start = np.log(np.concatenate([shares, shares / 10]))
    return variances(np.exp(minimize(objective, start, method="L-BFGS-B", bounds=[(-30, 5)] * 4).x))
