"""A linear model that is run to its optimum: a scorecard, or aggVFL with `weight_decay = 0`.

Each party whitens its features at home, so that correlated columns do not slow the run. Where it steps its
own weights, it also corrects each batch's gradient by those that it has seen before, as in SAGA (Defazio
et al., 2014), so that the batches' noise dies away. Neither changes what is opened.

Assumes:  parties follow the protocol.
Reveals:  where the weights are stepped on shares, how many monotone columns each party has.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from parties.data import Binned
from parties.net import ACTIVE, PASSIVE, Json, Message
from vfl.networks.long_links import MOST_FEATURES
from vfl.networks.modules.layers import linear, trained
from vfl.networks.modules.model import Arrays
from vfl.networks.modules.observer import StepObserver
from vfl.networks.role import Batch, Role
from vfl.networks.stages import Built, Prepared
from vfl.networks.wrapper import Wrapper
from vfl.objectives.losses import Floats
from vfl.plan.batches import Defaults
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import NetworkTerms, ScorecardTerms
from vfl.statistics.gram import whitening

CONSTRAINED = Message("constrained", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Json(dict[str, int]))

_WHITENED_ROWS = 1 << 15
_LARGEST_VARIANCE = 1.5  # along any direction of the constrained features, which keeps the rates safe
_SEEN = "seen_gradients"


def defaults(terms: NetworkTerms, shapes: ModelShapes, usual: Defaults) -> Defaults:
    """Corrected gradients come late, which Adam's usual momentum would turn into swings."""
    if not (terms.converges and all(bottom.is_linear for bottom in shapes.bottoms.values())):
        return usual
    steps = 200 if isinstance(terms, ScorecardTerms) else 400  # bins correlate less than the columns do
    return Defaults(0.1, steps=steps, prior=2.0, most_batches=12, momentum=0.65)


def is_conditioned(stage: Prepared) -> bool:
    """Whether this party leaves its bottom and its optimiser to vfl."""
    party, x = stage.session.spec.party, stage.data.x
    is_plain = party.bottom is None and party.optimizer is None and not (party.defenses or party.network_keys)
    return is_plain and x.ndim == 2 and x.shape[1] <= MOST_FEATURES


def condition(stage: Prepared) -> Prepared:
    """The stage with a frozen layer that whitens this party's features, and the monotone ones last."""
    net, on_shares = stage.net, stage.terms.level.shares_optimizer
    counts = {net.name: 0}
    if is_conditioned(stage) and stage.data.x.shape[1]:
        encoder = nn.Sequential(*stage.encoder).eval()
        steps = stage.rows.preprocessor.encoders
        marks = [isinstance(step, Binned) and step.is_monotone for step in steps for _ in step.feature_names]
        with torch.no_grad():
            x = (
                encoder(torch.tensor(stage.data.x[:: 1 + len(stage.data.x) // _WHITENED_ROWS]))
                .double()
                .numpy()
            )
            is_monotone = encoder(torch.tensor([marks]).float())[0].numpy() > 0 if any(marks) else None
        matrix = _conditioner(
            x - x.mean(axis=0), np.zeros(x.shape[1], bool) if is_monotone is None else is_monotone
        )
        layer = linear(*matrix.shape).requires_grad_(False)
        layer.weight.copy_(torch.from_numpy(matrix.T))
        layer.bias.copy_(torch.from_numpy(-x.mean(axis=0) @ matrix))
        counts[net.name] = 0 if is_monotone is None else int(is_monotone.sum())
        stage = replace(stage, encoder=(*stage.encoder, layer))
    if on_shares and net.is_active:
        counts |= {peer.peer: peer.recv(CONSTRAINED).get(peer.peer, 0) for peer in net.passives}
        net.broadcast(CONSTRAINED, counts)
    elif on_shares:
        net.active.send(CONSTRAINED, counts)
        counts = net.active.recv(CONSTRAINED) | counts
    return replace(stage, constrained=counts, is_stock=on_shares)


def _conditioner(x: Floats, is_monotone: NDArray[np.bool_]) -> Floats:
    """A monotone feature is only freed of the others and scaled, so that its sign stays one weight's.

    It is also turned round: a score's weight must not be positive, and so its new one not negative.
    """
    free, held, matrix = (
        np.flatnonzero(~is_monotone),
        np.flatnonzero(is_monotone),
        np.zeros((x.shape[1],) * 2),
    )
    matrix[free, : len(free)] = whitening(x[:, free])
    if len(held):
        white = x @ matrix[:, : len(free)]
        rest = np.eye(len(matrix))[:, held] - matrix[:, : len(free)] @ (white.T @ x[:, held] / len(x))
        rest /= np.maximum((x @ rest).std(axis=0), 0.05 * x[:, held].std(axis=0) + 1e-9)
        variance = np.linalg.norm(x @ rest, 2) ** 2 / len(x)
        matrix[:, len(free) :] = -rest / np.sqrt(max(1, variance / _LARGEST_VARIANCE))
    return matrix


def converging(stage: Built) -> Built:
    """Comes after the methods, whose observers should see each gradient as it arrives."""
    is_exact = stage.terms.converges and stage.plan.is_recent and is_conditioned(stage)
    if not is_exact or stage.terms.level.shares_optimizer:
        return stage
    role = _Corrected(keeping_signs(stage.role, stage.constrained[stage.net.name]), stage.plan.batches)
    return replace(stage, role=role, observers=(*stage.observers, role))


def keeping_signs(role: Role, constrained: int) -> Role:
    return _Projected(role, constrained) if constrained else role


class _Projected(Wrapper[Role]):
    """A role that sets any of its last weights that a step has made negative to zero."""

    def __init__(self, inner: Role, constrained: int) -> None:
        super().__init__(inner)
        self._weights = trained(self.model)[0].detach()[:, -constrained:]

    def step(self, batch: Batch) -> float | None:
        loss = self.inner.step(batch)
        self._weights.clamp_(min=0)
        return loss


class _Corrected(Wrapper[Role], StepObserver):
    """A role that steps by a batch's gradient, less its last one, plus the mean of all batches' last ones."""

    def __init__(self, inner: Role, batches: int) -> None:
        super().__init__(inner)
        self._seen = torch.full((batches, sum(p.numel() for p in trained(self.model))), torch.nan).float()
        self._index = 0

    def step(self, batch: Batch) -> float | None:
        self._index = batch.index
        return self.inner.step(batch)

    def updating(self) -> None:
        gradients = [parameter.grad for parameter in trained(self.model) if parameter.grad is not None]
        now = torch.cat([gradient.flatten().to(self._seen) for gradient in gradients])
        correction = (
            self._seen.mean(dim=0) - self._seen[self._index]
        ).nan_to_num()  # none in the first epoch
        self._seen[self._index] = now
        for gradient, part in zip(gradients, correction.split([g.numel() for g in gradients]), strict=True):
            gradient.add_(part.view(gradient.shape).to(gradient))

    def state(self) -> Arrays:
        return self.inner.state() | {_SEEN: self._seen.numpy().copy()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._seen = torch.tensor(state[_SEEN]) if _SEEN in state else self._seen
        self.inner.restore({name: array for name, array in state.items() if name != _SEEN})
