"""A penalty on the distance correlation (Székely et al., 2007) between embeddings and a party's secret."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from parties.crypto.randomness import Stream
from vfl.defenses.base import Defense

MAX_ROWS = 512  # the cost is quadratic, so a larger batch is sampled


@dataclass(frozen=True, kw_only=True)
class DistanceCorrelation(Defense):
    """A penalty that has embeddings say less of a passive owner's features, or an active owner's labels."""

    kind = "distance_correlation"
    dial = "weight"
    reads_features = True

    weight: Annotated[float, Field(gt=0, le=1e3)] = 0.1

    def penalty(self, x: Tensor, h: Tensor, y: Tensor | None) -> Tensor:
        rows = torch.from_numpy(Stream().permutation(len(h))[:MAX_ROWS]) if len(h) > MAX_ROWS else slice(None)
        if y is None:
            secret = _distances(x[rows].flatten(1))
        elif y.is_floating_point():
            secret = _distances(y.reshape(len(y), -1)[rows])
        else:
            secret = (y[rows, None] != y[None, rows]).to(h.dtype)
        return self.weight * squared_correlation(_distances(h[rows]), secret)

    def describe(self, role: str) -> str:
        secret, limit = (
            ("labels", "It hinders guesses from the trained bottom, and none from the gradients.")
            if role == "active"
            else ("features", "A linear bottom can be inverted all the same.")
        )
        return f"A penalty of weight {self.weight:g} decorrelates embeddings and {secret}. {limit}"


def squared_correlation(first: Tensor, second: Tensor) -> Tensor:
    """From two matrices of pairwise distances. It is 0 where either variable is constant."""
    a, b = (d - d.mean(dim=0) - d.mean(dim=1, keepdim=True) + d.mean() for d in (first, second))
    return (a * b).mean() / (a.square().mean() * b.square().mean()).clamp(min=1e-24).sqrt()


def _distances(values: Tensor) -> Tensor:
    return torch.cdist(values, values, compute_mode="donot_use_mm_for_euclid_dist")
