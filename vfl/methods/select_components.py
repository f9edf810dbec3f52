"""Selection among the components of the embeddings, after LESS-VFL (Castiglia et al., ICML 2023).

After a warm-up the active party picks the components that best explain what each embedding gives the head's
first layer. From then on only those components of H and δ travel in training. The others' weights in that
layer are zero, so validation, prediction and the stored model need know nothing of the choice.

Assumes:  parties follow the protocol.
Reveals:  to party k, which components of H_k (or of the sum) are kept; otherwise what P1 does.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Channel, Message, Roster
from vfl.methods.local.refusals import refuse_defenses
from vfl.networks.method import Hooks
from vfl.networks.modules.layers import flatten
from vfl.networks.modules.model import Arrays
from vfl.networks.protocols import p1
from vfl.networks.protocols.embeddings import EMBEDDING
from vfl.networks.protocols.visible import VisibleRole
from vfl.networks.role import Batch
from vfl.networks.stages import Built, Prepared
from vfl.plan.disclosure import Fact, limits, passives_learn
from vfl.plan.terms import NetworkTerms

KEPT = Message("kept_components", ACTIVE, PASSIVE, Array(np.bool_))

MAX_COMPONENTS = 1024
SAMPLE_ROWS = 2048  # the warm-up's last ones: earlier embeddings are out of date


def choose(h: Tensor, weight: Tensor, count: int) -> Tensor:
    """Flags `count` columns of `h`: each is the one that adds most to a regression of `h @ weight.T`."""
    left = h.T @ h  # what the kept columns leave unexplained
    effect, floor = weight @ left, 1e-9 * float(left.trace()) + 1e-30
    kept = torch.zeros(h.shape[1], dtype=torch.bool)
    for _ in range(count):
        variance = left.diagonal().clamp(min=floor)
        best = int((effect.square().sum(dim=0) / variance).masked_fill(kept, -1).argmax())
        kept[best] = True
        slopes = left[best] / variance[best]
        left, effect = left - left[:, best].outer(slopes), effect - effect[:, best].outer(slopes)
    return kept


def prune(layer: nn.Linear, columns: slice, h: Tensor, count: int) -> Tensor:
    """Chooses among the inputs `columns`, and has the kept ones stand in for the rest as best they can."""
    weight, h = layer.weight.detach()[:, columns], h.double()
    has_bias = "bias" in dict(layer.named_parameters()) and layer.bias.requires_grad
    mean = h.mean(dim=0) * has_bias
    h, before = h - mean, weight.double()
    kept = choose(h, before, count)
    slopes = torch.linalg.pinv(h[:, kept], rtol=1e-3) @ h[:, ~kept]
    weight[:, kept] += (before[:, ~kept] @ slopes.T).float()
    weight[:, ~kept] = 0
    if has_bias:
        layer.bias.detach().add_(((before - weight) @ mean).float())
    return kept


class _Narrowed(VisibleRole):
    """A role of P1 that sends only some components. `kept` flags them, for each party that it knows of."""

    def __init__(self, method: ComponentSelection, stage: Built) -> None:
        super().__init__(stage.context)
        self._method = method
        self._batches, self._warm_up = stage.plan.batches, method.after * stage.plan.batches
        names = self.net.roster.passives if self.net.is_active else (self.net.name,)
        self.kept = {
            name: torch.ones(stage.context.shapes.bottoms[name].outputs, dtype=torch.bool) for name in names
        }

    def _count(self, name: str) -> int:
        return max(1, round(self._method.keep * len(self.kept[name])))

    def _widened(self, peer: Channel, message: Message[NDArray[Any]], rows: int, name: str) -> Tensor:
        """Receives the kept components, and puts zeros for the rest."""
        kept = self.kept[name]
        whole = torch.zeros(rows, len(kept)).float()
        whole[:, kept] = torch.from_numpy(peer.recv(message, rows, int(kept.sum())))
        return whole

    def details(self) -> dict[str, object]:
        return {
            "kept_components": {name: kept.nonzero().flatten().tolist() for name, kept in self.kept.items()}
        }

    def state(self) -> Arrays:
        return super().state() | {f"kept.{name}": kept.numpy() for name, kept in self.kept.items()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        super().restore(state)
        self.kept = {name: torch.tensor(state[f"kept.{name}"]) for name in self.kept}


class _Active(_Narrowed, p1.Active):
    def __init__(self, method: ComponentSelection, stage: Built) -> None:
        super().__init__(method, stage)
        layer = next(flatten(self.model.head), None)
        if type(layer) is not nn.Linear or not layer.weight.requires_grad:
            raise InputError(
                "select_components needs a head that starts with an nn.Linear, not frozen. Give the head "
                "one, or remove the method."
            )
        self._layer = layer
        self._recent: deque[Tensor] = deque(maxlen=math.ceil(SAMPLE_ROWS / stage.plan.smallest_batch))
        # Embeddings that are added share their inputs of the head, and so one choice.
        names, self._summed = tuple(self.kept), stage.terms.combine == "sum"
        self._own = start = stage.context.shapes.bottoms[self.net.name].outputs
        self._blocks: list[tuple[tuple[str, ...], slice]] = []
        for group in [names] if self._summed else [(name,) for name in names]:
            size = len(self.kept[group[0]])
            self._blocks.append((group, slice(start, start + size)))
            start += size

    def receive(self, batch: Batch, party: int) -> Tensor:
        peer = self.net.passives[party]
        return self._widened(peer, EMBEDDING, len(batch.x), peer.peer)

    def send_delta(self, peer: Channel, batch: Batch, delta: Tensor) -> None:
        super().send_delta(peer, batch, delta[:, self.kept[peer.peer]])

    def step(self, batch: Batch) -> float:
        loss = super().step(batch)
        if self._warm_up - self._batches < self.model.steps <= self._warm_up:
            seen = self.last_embeddings[1:]
            self._recent.append(torch.stack(seen).sum(dim=0) if self._summed else torch.cat(seen, dim=1))
        return loss

    def end_epoch(self) -> None:
        if self.model.steps == self._warm_up:
            self._select()
        for names, columns in self._blocks:  # the optimiser's momentum moves even weights with no gradient
            self._layer.weight.detach()[:, columns][:, ~self.kept[names[0]]] = 0

    def _select(self) -> None:
        recent = torch.cat(list(self._recent))
        self._recent.clear()
        for names, columns in self._blocks:
            h = recent[:, columns.start - self._own : columns.stop - self._own]
            self.kept |= dict.fromkeys(names, prune(self._layer, columns, h, self._count(names[0])))
        for peer in self.net.passives:
            peer.send(KEPT, self.kept[peer.peer].numpy())


class _Passive(_Narrowed, p1.Passive):
    def send(self, batch: Batch, h: Tensor) -> None:
        super().send(batch, h[:, self.kept[self.net.name]])

    def receive_delta(self, batch: Batch, *shape: int) -> NDArray[np.float32]:
        return self._widened(self.net.active, p1.DELTA, len(batch.x), self.net.name).numpy()

    def end_epoch(self) -> None:
        if self.model.steps == self._warm_up:
            name, active = self.net.name, self.net.active
            kept = torch.tensor(active.recv(KEPT, len(self.kept[name])))
            if int(kept.sum()) != self._count(name):
                raise active.broke_protocol("it kept another number of components than was agreed")
            self.kept[name] = kept


@dataclass(frozen=True)
class ComponentSelection(Hooks):
    """The hooks of `SelectComponents`."""

    keep: float
    after: int

    def on_prepared(self, stage: Prepared) -> Prepared:
        refuse_defenses("select_components", stage)
        return stage

    def on_built(self, stage: Built) -> Built:
        if type(stage.role) not in (p1.Active, p1.Passive):
            raise InputError(
                "select_components replaces P1's step. Use level P1, and list it before any method that "
                "wraps that."
            )
        if self.after >= stage.plan.epochs:
            raise InputError(
                f"select_components would choose after {self.after} of {stage.plan.epochs} epochs, and save "
                "nothing. Lower after, or raise epochs."
            )
        for name in stage.net.roster.passives:
            if (size := stage.context.shapes.bottoms[name].outputs) > MAX_COMPONENTS:
                raise InputError(
                    f'select_components takes embeddings of at most {MAX_COMPONENTS:,} values, and "{name}" '
                    f"gives {size:,}. Make its embedding smaller."
                )
        return replace(stage, role=(_Active if stage.net.is_active else _Passive)(self, stage))

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        choice = (
            "Which components of its embedding the head needs most. That choice depends on the labels and on "
            "the other parties' features."
        )
        if terms.combine == "sum" and len(roster.passives) > 1:
            choice += (
                " It is made for the sum of the passive parties' embeddings, and is the same for them all."
            )
        return passives_learn(roster, choice) + limits(
            f"After epoch {self.after}, training sends only the kept components of embeddings and gradients. "
            "That is no defence: they still give away what is said above, and the warm-up, validation and "
            "prediction send embeddings in full."
        )
