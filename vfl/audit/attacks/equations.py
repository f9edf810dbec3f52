"""Batch gradients as linear equations in the rows' δ, whose coefficients their receiver knows.

Steps are stacked and padded to one length. Each layer's inputs are whitened, so that solvers converge.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from vfl.audit.knowledge import Floats
from vfl.audit.view import AttackerView, Step
from vfl.networks.modules.building import clone
from vfl.networks.modules.feeding import as_batch
from vfl.networks.modules.layers import split_frozen, trained
from vfl.networks.modules.model import Model
from vfl.networks.protocols.p2 import tape

MAX_PRODUCTS = 3e8  # in one pass over the equations; epochs are thinned to fit
MAX_VALUES = 4e6  # likewise, of δ
_RANK_CUT = 1e-5  # weaker directions of a layer's inputs hold only the gradient's rounding


@dataclass(frozen=True)
class _Stage:
    """One layer, in every step."""

    basis: Tensor | None = None  # (steps, rows, rank): δ to this layer's equations
    weight: Tensor | None = None  # (steps, outputs, inputs): δ to the δ below
    slopes: Tensor | None = None  # (steps, rows, outputs): likewise, for an activation


class Equations:
    """`self(delta) == self.targets` for the true δ of each row's own loss, shaped (steps, rows, outputs)."""

    def __init__(self, view: AttackerView, steps: Sequence[Step]) -> None:
        self.count = len(view.inputs)  # also the spare row that pads a short batch
        self.rows = stack([torch.from_numpy(step.rows) for step in steps], self.count)
        self.epochs = torch.tensor([step.epoch for step in steps]).unique(return_inverse=True)[1]
        embeddings, layers = zip(*map(Replay(view), steps), strict=True)
        self.h = stack(embeddings)
        self._stages: list[_Stage] = []
        targets, trust = [], []
        for parts in zip(*layers, strict=True):
            stacked, basis = {key: stack([part[key] for part in parts]) for key in parts[0]}, None
            if "factors" in stacked:
                basis, target, weight = _whiten(stacked["factors"], stacked["gradient"])
                targets.append(target)
                trust.append(weight.expand_as(target).flatten(1))
            self._stages.append(_Stage(basis, stacked.get("weight"), stacked.get("slopes")))
        # Each output of each lower layer is brought to the top layer's scale, as measured on random δ.
        probe = torch.randn(self.h.shape, generator=torch.Generator().manual_seed(0))
        sizes = [block.square().mean(dim=1, keepdim=True).sqrt() for block in self._blocks(probe)[1:]]
        self._scales = [torch.ones(()), *((size > 1e-12) / size.clamp(min=1e-12) for size in sizes)]
        self.targets, self.trust = self._join(targets), torch.cat(trust, dim=1)

    @classmethod
    def of(cls, view: AttackerView) -> "Equations | None":
        if not can_replay(view):
            return None
        steps = [step for step in view.steps if step.gradients]
        outline, epochs = view.shapes.bottoms[view.name], sorted({step.epoch for step in steps})
        room = min(MAX_PRODUCTS / outline.weights, MAX_VALUES / outline.outputs) / len(view.inputs)
        places = np.linspace(0, len(epochs) - 1, max(1, min(int(room), len(epochs))))
        chosen = {epochs[round(place)] for place in places}
        steps = [step for step in steps if step.epoch in chosen]
        return cls(view, steps[: max(1, int(4 * room * len(steps)))])  # at worst, part of an epoch

    def __call__(self, delta: Tensor) -> Tensor:
        return self._join(self._blocks(delta))

    def _blocks(self, delta: Tensor) -> list[Tensor]:
        blocks = []
        for stage in self._stages:
            if stage.basis is not None:
                blocks.append(stage.basis.mT @ delta)
            if stage.weight is not None:
                delta = delta @ stage.weight
            if stage.slopes is not None:
                delta = delta * stage.slopes
        return blocks

    def _join(self, blocks: Sequence[Tensor]) -> Tensor:
        return torch.cat(
            [(block * scale).flatten(1) for block, scale in zip(blocks, self._scales, strict=True)], 1
        )

    def series(self, delta: Tensor) -> Floats:
        """From (steps, rows of a batch, outputs) to (epochs, rows, outputs)."""
        series = torch.full((int(self.epochs.max()) + 1, self.count + 1, delta.shape[2]), torch.nan)
        series[self.epochs[:, None], self.rows] = delta
        return series[:, :-1].numpy()


def _whiten(factors: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """An orthonormal basis of the factors, the gradient in it, and how well each equation bears noise."""
    basis, strengths, turn = torch.linalg.svd(factors.double(), full_matrices=False)
    usable, power = strengths > _RANK_CUT * strengths[:, :1], strengths.square()
    target = turn @ gradient.double() * (usable / strengths.clamp(min=1e-30))[..., None]
    trust = power / (power + power.mean(dim=1, keepdim=True) + 1e-30)
    return (basis * usable[:, None]).float(), target.float(), trust[..., None].float()


def _top_layers(bottom: nn.Module) -> list[nn.Module]:
    """The layers at the top that are linear or elementwise, down to the lowest trained one."""
    layers = list(takewhile(tape.is_supported, reversed(split_frozen(bottom)[1])))
    while layers and not trained(layers[-1]):
        layers.pop()
    return layers[::-1]


def can_replay(view: AttackerView) -> bool:
    """Whether the party got gradients, and its bottom ends in linear layers."""
    if view.linked or view.bottom is None:
        return False
    return any(step.gradients for step in view.steps) and bool(_top_layers(view.bottom))


class Replay:
    """A step's forward pass again, with that step's weights and dropout."""

    def __init__(self, view: AttackerView) -> None:
        assert view.bottom is not None
        self._inputs = view.inputs
        self._model = Model(clone(view.bottom), seed=view.seed).train()
        self._layers, self._parameters = _top_layers(self._model.bottom), trained(self._model.bottom)

    def __call__(self, step: Step) -> tuple[Tensor, list[dict[str, Tensor]]]:
        """The embeddings, and each layer's coefficients from the top down."""
        for parameter, weight, gradient in zip(self._parameters, step.weights, step.gradients, strict=True):
            parameter.data, parameter.grad = weight, gradient
        self._model.steps = step.number
        with tape.recording(self._layers) as calls:
            h = self._model.embed(as_batch(self._inputs[step.rows]))
        return h.detach(), [_coefficients(call, call is calls[0]) for call in reversed(calls)]


def _coefficients(call: tape.Call, lowest: bool) -> dict[str, Tensor]:
    if not isinstance(layer := call.layer, nn.Linear):
        return {"slopes": torch.from_numpy(call.slopes()).float()}
    found = {} if lowest else {"weight": layer.weight.detach()}
    if gradients := [p.grad.reshape(layer.out_features, -1).T for p in trained(layer) if p.grad is not None]:
        found["factors"] = torch.from_numpy(call.factors()).float()
        found["gradient"] = torch.cat(gradients) * len(call.before)
    return found


def stack(tensors: Sequence[Tensor], padding: float = 0) -> Tensor:
    return pad_sequence(list(tensors), batch_first=True, padding_value=padding)
