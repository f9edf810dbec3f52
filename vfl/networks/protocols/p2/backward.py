"""Backpropagation on ciphertexts. It is linear in δ, and the passive party knows every coefficient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import nn

from parties.crypto.paillier import Ciphertexts
from parties.workers import Workers
from vfl.networks.protocols.p2.layout import INPUT, WEIGHT, Fixed, Format, Layout, slope_format
from vfl.networks.protocols.p2.tape import Call

_HELD = 1 << 15  # ciphertexts of one layer's δ at one time: about 20 MB


@dataclass(frozen=True)
class _Stage:
    """One layer's coefficients, in fixed point."""

    factors: Fixed | None = None  # (rows, inputs + 1): δ to the layer's own gradient
    weight: Fixed | None = None  # (outputs, inputs): δ to the δ below
    slopes: Fixed | None = None  # (rows, outputs): likewise, for an activation


class Backward:
    """The map from [[δ]] to the packed gradients of one forward pass."""

    def __init__(
        self, calls: Sequence[Call], layout: Layout, workers: Workers, clipped: Callable[[Format], None]
    ) -> None:
        self._layout = layout
        self._workers = workers
        self._stages = [_stage(call, call is calls[0], clipped) for call in reversed(calls)]
        widest = max(call.after.shape[1] for call in calls) if len(calls) > 1 else layout.delta_shape[1]
        self._chunk = max(1, _HELD // widest)

    def __call__(self, delta: Ciphertexts) -> Ciphertexts:
        totals: list[Ciphertexts] = []
        for start in range(0, len(delta), self._chunk):
            rows = slice(start, start + self._chunk)
            sums = self._propagate(delta[rows], rows)
            totals = [total + part for total, part in zip(totals, sums, strict=True)] if totals else sums
        pairs = zip(totals, self._layout.blocks, strict=True)
        return Ciphertexts.concatenate(
            [total.reshape(-1).pack(block.outer, self._workers) for total, block in pairs]
        )

    def _propagate(self, delta: Ciphertexts, rows: slice) -> list[Ciphertexts]:
        sums = []
        for stage in self._stages:
            if stage.factors is not None:
                sums.append(delta.combine(stage.factors[rows].T, self._workers))
            if stage.weight is not None:
                delta = delta.T.combine(stage.weight.T, self._workers).T
            if stage.slopes is not None:
                delta = delta.scale(stage.slopes[rows], self._workers)
        return sums


def _stage(call: Call, lowest: bool, clipped: Callable[[Format], None]) -> _Stage:
    if not isinstance(call.layer, nn.Linear):
        return _Stage(slopes=slope_format(type(call.layer).__name__).encode(call.slopes(), clipped))
    factors = call.factors()
    return _Stage(
        factors=INPUT.encode(factors, clipped) if factors.size else None,
        weight=None if lowest else WEIGHT.encode(call.layer.weight.detach().double().numpy(), clipped),
    )
