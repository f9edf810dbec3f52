"""The default optimiser."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    """Torch's Adam through its functional form.

    Making any `torch.optim.Optimizer` imports torch's compiler, which costs every party seconds at start-up.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, momentum: float = 0.9) -> None:
        self.parameters = list(parameters)
        self.lr, self.momentum = lr, momentum
        self._state = [
            {"step": torch.zeros(()), "exp_avg": torch.zeros_like(p), "exp_avg_sq": torch.zeros_like(p)}
            for p in self.parameters
        ]

    def step(self) -> None:
        live = [
            (p, p.grad, s) for p, s in zip(self.parameters, self._state, strict=True) if p.grad is not None
        ]
        parameters: list[Tensor] = [p for p, _, _ in live]
        # The fused kernel reads raw memory, so a gradient must be laid out as its parameter is.
        gradients = [g if g.stride() == p.stride() else torch.empty_like(p).copy_(g) for p, g, _ in live]
        means, squares, steps = ([s[key] for *_, s in live] for key in ("exp_avg", "exp_avg_sq", "step"))
        with torch.no_grad():
            adam(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=self.momentum,
                beta2=0.999,
                lr=self.lr,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"state": dict(enumerate(self._state))}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for index, values in saved["state"].items():
            for key, value in values.items():
                self._state[index][key].copy_(value)
