"""Coarser gradients (Fu et al., USENIX Security 2022). They save no bytes: that is `vfl.compression`."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from vfl.defenses.base import Defense


@dataclass(frozen=True, kw_only=True)
class Discretize(Defense):
    """A defence that rounds a batch's gradients to `bins` intervals, within two deviations of the mean."""

    kind = "discretize"
    dial = "bins"

    bins: Annotated[int, Field(ge=1, le=1 << 16)] = 12

    def gradient(self, delta: Tensor, y: Tensor) -> Tensor:
        deviation = delta.std(correction=0)
        if deviation == 0:
            return delta
        low, step = delta.mean() - 2 * deviation, 4 * deviation / self.bins
        return low + step * ((delta - low) / step).round().clamp(0, self.bins)

    def describe(self, role: str) -> str:
        return f"Each batch's gradients are rounded to {self.bins + 1:,} values. This gives no guarantee."


@dataclass(frozen=True, kw_only=True)
class Sparsify(Defense):
    """A defence that zeroes the share `drop` of a batch's gradient entries, the smallest ones."""

    kind = "sparsify"
    dial = "drop"

    drop: Annotated[float, Field(ge=0, lt=1)] = 0.95

    def gradient(self, delta: Tensor, y: Tensor) -> Tensor:
        flat = delta.flatten()
        kept = flat.abs().topk(max(1, round((1 - self.drop) * len(flat))), sorted=False).indices
        return torch.zeros_like(flat).index_copy(0, kept, flat[kept]).view_as(delta)

    def describe(self, role: str) -> str:
        return (
            f"The smallest {100 * self.drop:g}% of each batch's gradient entries are zeroed. The rows "
            "that are left are as exposed as before."
        )
