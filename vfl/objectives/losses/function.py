"""A loss that the user has written with torch."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from parties.errors import InputError
from vfl.objectives.losses.base import (
    LEAST_HESSIAN,
    Floats,
    Labels,
    Scores,
    Variant,
    floats,
)

if TYPE_CHECKING:
    from torch import Tensor


# With one output: whether the outputs, and whether the labels, are handed over as a column.
_LAYOUTS = ((False, False), (True, True), (True, False))
_PROBED_ROWS = 7


@dataclass(frozen=True, kw_only=True)
class OwnLoss(Variant):
    """The user's `function(outputs, labels)`. In regression it gets both in the label's units."""

    largest_mean = math.inf  # its size is the user's

    function: Callable[[Tensor, Tensor], Tensor]
    centre: float = 0.0  # these two undo the labels' standardisation
    scale: float = 1.0
    size: float = 1.0  # its values are divided by this
    layout: tuple[bool, bool] = (False, False)

    def fitted(self, y: Labels) -> OwnLoss:
        """With a layout that the function takes; in regression, sized for first gradients near 1."""
        errors = []
        for layout in _LAYOUTS if self.outputs == 1 else _LAYOUTS[:1]:
            loss = dataclasses.replace(self, layout=layout)
            try:
                loss._differentiate(
                    np.zeros((_PROBED_ROWS, self.outputs)), y[np.arange(_PROBED_ROWS) % len(y)]
                )
                break
            except Exception as error:
                errors.append(error)
        else:
            causes = "; or ".join(dict.fromkeys(f"{type(e).__name__}: {e}" for e in errors))
            raise InputError(
                f"loss(outputs, labels) failed on {_PROBED_ROWS} rows of {self.outputs} output(s) each "
                f'({causes}). It must give a tensor with one value a row, as with reduction="none".'
            ) from errors[-1]
        values, g, _ = loss._differentiate(np.zeros((len(y), self.outputs)), y)
        if not (np.isfinite(values).all() and np.isfinite(g).all() and g.any()):
            raise InputError(
                "Where training starts, at logits of 0 or at the labels' mean, loss(outputs, labels) or its "
                "gradient is not finite, or the gradient is zero on every row. Correct the function."
            )
        return dataclasses.replace(loss, size=math.sqrt(np.mean(g**2))) if self.task == "regression" else loss

    def each(self, outputs: Tensor, y: Tensor) -> Tensor:
        import torch

        rows, labels = len(y), y if self.task == "multiclass" else y.to(outputs.dtype)
        if self.task == "regression":
            # In single precision, a label far from zero would lose its last digits.
            outputs, labels = (each.double() * self.scale + self.centre for each in (outputs, labels))
        if self.outputs == 1:
            outputs, labels = (
                each.reshape((rows, 1) if is_column else rows)
                for each, is_column in zip((outputs, labels), self.layout, strict=True)
            )
        values = self.function(outputs, labels)
        if not isinstance(values, torch.Tensor) or values.shape not in ((rows,), (rows, 1)):
            found = f"the shape {tuple(values.shape)}" if hasattr(values, "shape") else type(values).__name__
            raise InputError(f"the loss gave {found} for {rows} rows")
        return values.reshape(rows) / self.size

    def of_scores(self, scores: Scores, y: Labels) -> Floats:
        import torch

        outputs = scores
        if self.link_name != "identity":
            outputs = np.log(np.maximum(scores, 1e-300))
        if self.link_name == "sigmoid":
            outputs = np.diff(outputs) if self.classes else outputs - np.log(np.maximum(1 - scores, 1e-17))
        with torch.no_grad():
            return floats(self.each(torch.tensor(outputs, dtype=torch.float32), torch.tensor(y)))

    def derivatives(self, outputs: Floats, y: Labels, weights: Floats) -> tuple[Floats, Floats]:
        """A function that hardly curves, as an absolute error, takes steps of about 1."""
        values, g, h = self._differentiate(outputs, y, twice=True)
        if not (np.isfinite(values).all() and np.isfinite(g).all()):
            raise InputError("loss(outputs, labels), or its gradient, is not finite. Correct the function.")
        h = np.maximum(np.nan_to_num(h, posinf=0.0), 0)
        if h.mean() < 0.1 * abs(g).mean():
            h = np.full_like(g, math.sqrt(np.mean(g**2)))
        return g * weights[:, None], np.maximum(h, LEAST_HESSIAN) * weights[:, None]

    def start(self, y: Labels, weights: Floats, prior: float = 0.0) -> Floats:
        return self.usual.start(y, weights, prior)

    def _differentiate(
        self, outputs: Floats, y: Labels, twice: bool = False
    ) -> tuple[Floats, Floats, Floats]:
        import torch

        leaf, h = torch.tensor(outputs, dtype=torch.float32, requires_grad=True), np.zeros(outputs.shape)
        with torch.enable_grad():
            values = self.each(leaf, torch.tensor(y))
            (g,) = torch.autograd.grad(values.sum(), leaf, create_graph=twice)
            for k in range(self.outputs) if g.requires_grad else ():
                (second,) = torch.autograd.grad(
                    g[:, k].sum(), leaf, retain_graph=True, materialize_grads=True
                )
                h[:, k] = floats(second[:, k])
        return floats(values), floats(g), h
