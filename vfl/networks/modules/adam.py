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
        self._is_fused = all(p.is_floating_point() and (p.is_cpu or p.is_cuda) for p in self.parameters)
        self._state = [_first_state(parameter) for parameter in self.parameters]

    def step(self) -> None:
        live = [
            (p, s.get("precise", p), s)
            for p, s in zip(self.parameters, self._state, strict=True)
            if p.grad is not None
        ]
        parameters: list[Tensor] = [precise for _, precise, _ in live]
        gradients = [_laid_out(p.grad, precise) for p, precise, _ in live if p.grad is not None]
        means, squares, steps = ([s[key] for *_, s in live] for key in ("exp_avg", "exp_avg_sq", "step"))
        with torch.no_grad():
            adam(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=self._is_fused,
                has_complex=any(p.is_complex() for p in parameters),
                amsgrad=False,
                beta1=self.momentum,
                beta2=0.999,
                lr=self.lr,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
            for parameter, precise, _ in live:
                if precise is not parameter:
                    parameter.copy_(precise)

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"state": dict(enumerate(self._state))}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for index, values in saved["state"].items():
            for key, value in values.items():
                self._state[index][key].copy_(value)


def _first_state(parameter: Tensor) -> dict[str, Tensor]:
    """Sixteen bits would round small steps away, so such weights are stepped in a `precise` copy."""
    state = {"precise": parameter.detach().float()} if parameter.element_size() < 4 else {}
    like = state.get("precise", parameter)
    step = torch.zeros((), dtype=torch.float32, device=parameter.device)
    return state | {"step": step, "exp_avg": torch.zeros_like(like), "exp_avg_sq": torch.zeros_like(like)}


def _laid_out(gradient: Tensor, parameter: Tensor) -> Tensor:
    """The fused kernel reads raw memory, so a gradient must be laid out as its parameter is."""
    if (gradient.stride(), gradient.dtype) == (parameter.stride(), parameter.dtype):
        return gradient
    return torch.empty_like(parameter).copy_(gradient)
