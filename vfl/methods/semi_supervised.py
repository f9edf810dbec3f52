"""Training on spare rows, which lack a label or a partner, after FedCVT (Kang et al., arXiv 2008.10838).

The active party spreads its labels along each party's graph of nearest rows, which gives pseudo-labels.
After each step on common rows comes one on spare rows. The embeddings that a spare row lacks are estimated
from the one that it has, by ridge regression on the step's common rows.

Assumes:  parties follow the protocol.
Reveals:  with `passive_rows`, party k's graph and its spare rows' H_k to the active party, and their δ_k to
          party k; otherwise nothing.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from parties.net import ACTIVE, PASSIVE, Array, AtMost, Channel, Message, Roster
from vfl.methods.local.graph import NEIGHBOURS, neighbours, pseudo_labels
from vfl.methods.local.refusals import refuse_defenses
from vfl.methods.local.rows import as_targets, spare_rows
from vfl.networks.method import Hooks
from vfl.networks.modules.model import check_finite
from vfl.networks.protocols.visible import VisibleRole, output
from vfl.networks.role import Batch, Role
from vfl.networks.stages import Built, Prepared
from vfl.networks.wrapper import Wrapper
from vfl.plan.disclosure import Fact, Topic, active_learns, limits, passives_learn
from vfl.plan.events import Notice, Progress
from vfl.plan.terms import NetworkTerms

GRAPH = Message("neighbours", PASSIVE, ACTIVE, Array(np.int32))
SPARE_EMBEDDING = Message("spare_embedding", PASSIVE, ACTIVE, Array(np.float32))
SPARE_DELTA = Message("spare_delta", ACTIVE, PASSIVE, Array(np.float32))

LEAST_ROWS = 64  # spare ones in a step
RIDGE = 0.1  # of the mean eigenvalue


def estimate(known: Tensor, wanted: Tensor, query: Tensor) -> Tensor:
    """What `wanted` would be for the rows of `query`, from rows where both it and `known` are given."""
    centre, mean = known.mean(dim=0), wanted.mean(dim=0)
    u, s, v = torch.linalg.svd(known - centre, full_matrices=False)
    shrunk = s / (s**2 + RIDGE * (s**2).mean() + 1e-12)
    estimated: Tensor = ((query - centre) @ v.T * shrunk) @ (u.T @ (wanted - mean)) + mean
    return estimated


def _turn(role: Role, rows: int, size: int) -> Tensor:
    """The spare rows of this step. They follow from the count of steps, so a resumed run agrees."""
    return (role.model.steps // 2 * size + torch.arange(min(size, rows))) % rows


@dataclass(frozen=True)
class _Source:
    """One party's spare rows, at the active party."""

    place: int  # among the holders
    targets: Tensor
    peer: Channel | None = None
    x: Tensor | None = None


class _Active(Wrapper[Role]):
    def __init__(self, inner: Role, sources: list[_Source], size: int) -> None:
        super().__init__(inner)
        self._level, self._sources, self._size = cast(VisibleRole, self.innermost()), sources, size

    def step(self, batch: Batch) -> float | None:
        loss = self.inner.step(batch)
        for source in self._sources:
            self._backward(source, self._level.last_embeddings)
        self.model.step(batch.progress)
        return loss

    def _backward(self, source: _Source, common: list[Tensor]) -> None:
        rows, known = _turn(self, len(source.targets), self._size), common[source.place]
        if source.peer:
            h = torch.from_numpy(
                source.peer.recv(SPARE_EMBEDDING, len(rows), known.shape[1])
            ).requires_grad_()
        else:
            assert source.x is not None
            h = self.model.embed(source.x[rows])
        embeddings = list(estimate(known, torch.cat(common, dim=1), h).split([e.shape[1] for e in common], 1))
        embeddings[source.place] = h
        outputs = output(self.model, self.context.terms, embeddings)
        loss = self.context.loss.soft_mean(outputs, source.targets[rows])
        check_finite(loss, "the loss")
        if loss.requires_grad:
            torch.autograd.backward(loss)
        if source.peer:
            source.peer.send(SPARE_DELTA, (torch.zeros_like(h) if h.grad is None else h.grad).numpy())


class _Passive(Wrapper[Role]):
    def __init__(self, inner: Role, x: Tensor, size: int) -> None:
        super().__init__(inner)
        self._x, self._size = x, size

    def step(self, batch: Batch) -> None:
        self.inner.step(batch)
        if len(self._x):
            h = self.model.embed(self._x[_turn(self, len(self._x), self._size)])
            check_finite(h, "the embedding")
            self.net.active.send(SPARE_EMBEDDING, h.detach().numpy())
            delta = torch.from_numpy(self.net.active.recv(SPARE_DELTA, *h.shape))
            if h.requires_grad:
                torch.autograd.backward(h, delta)
        self.model.step(batch.progress)  # all parties count steps alike


def _sources(stage: Prepared, passive_rows: bool) -> list[_Source]:
    assert stage.data.y is not None
    known, loss, spare, sources = as_targets(stage, stage.data.y), stage.loss, spare_rows(stage), []
    if spare.x.numel():
        targets = as_targets(stage, spare.y)
        if len(targets) < len(spare.x):
            graph = neighbours(torch.cat([torch.tensor(stage.data.x), spare.x]))
            targets = torch.cat([targets, pseudo_labels(graph, torch.cat([known, targets]), loss)])
        mixed = torch.from_numpy(stage.stream("mixing").permutation(len(targets)))
        sources.append(_Source(0, targets[mixed], x=spare.x[mixed]))
    for place, peer in enumerate(stage.net.passives if passive_rows else [], start=1):
        links = peer.recv(GRAPH, AtMost(stage.rows.common.table_size(peer.peer)), AtMost(NEIGHBOURS))
        if len(links):
            if len(links) <= len(known) or not links.size or links.min() < 0 or links.max() >= len(links):
                raise peer.broke_protocol("its graph is not one of its rows")
            sources.append(_Source(place, pseudo_labels(torch.from_numpy(links).long(), known, loss), peer))
    return sources


@dataclass(frozen=True)
class SpareRowTraining(Hooks):
    """The hooks of `SemiSupervised`."""

    passive_rows: bool | None

    def _uses_passive_rows(self, terms: NetworkTerms) -> bool:
        return terms.level.shows_gradients if self.passive_rows is None else self.passive_rows

    def on_prepared(self, stage: Prepared) -> Prepared:
        if stage.net.is_active or self._uses_passive_rows(stage.terms):
            refuse_defenses("semi_supervised", stage)
        return stage

    def on_built(self, stage: Built) -> Built:
        net, passive_rows = stage.net, self._uses_passive_rows(stage.terms)
        size = max(LEAST_ROWS, stage.plan.smallest_batch)
        net.notify(Progress("Finding pseudo-labels"))
        if net.is_active:
            sources = _sources(stage, passive_rows)
            counts = {net.roster.holders[s.place]: len(s.targets) for s in sources}
            if not sources:
                net.notify(
                    Notice("semi_supervised found no row that lacks a label or a partner to train on.")
                )
            return replace(stage, role=_Active(stage.role, sources, size)).reporting(spare_rows=counts)
        x = spare_rows(stage).x if passive_rows else torch.empty(0)
        if passive_rows:
            graph = (
                neighbours(torch.cat([torch.tensor(stage.data.x), x])) if len(x) else torch.empty(0, 0).long()
            )
            net.active.send(GRAPH, graph.numpy())
        return replace(stage, role=_Passive(stage.role, x, size))

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        if not self._uses_passive_rows(terms):
            return limits(
                f'"{roster.active}" also trains on its rows that lack a label or a partner. That sends '
                "nothing, but those rows and their labels shape the head, and so every gradient."
            )
        spare = "With semi_supervised, that includes the rows of people whom the active party does not know."
        facts = [Fact(Topic.COLUMNS, spare)]
        facts += active_learns(
            roster,
            "For semi-supervised training, the embeddings of each passive party's other rows too, those that "
            f"it does not hold itself included, and each row's {NEIGHBOURS} nearest rows at that party. It "
            "gets no ID of those rows, but all that is said above of embeddings holds for them.",
        )
        return facts + passives_learn(
            roster,
            "A gradient for each of its other rows, which gives away the label that was guessed for it from "
            "the true labels of its nearest rows.",
        )
