"""P0: labels and the head are public, so each party works out its own δ_k.

Assumes:  parties follow the protocol.
Reveals:  H_k to the active party; the labels, the head and every other embedding to each passive party.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from parties.crypto.randomness import Stream
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Message, Roster
from vfl.networks.modules.building import DEFAULT_HEAD, build_module
from vfl.networks.modules.layers import shapes_of
from vfl.networks.modules.model import Model
from vfl.networks.protocols import visible
from vfl.networks.protocols.turns import ActiveTurns, Delta, PassiveTurns, ScheduleProtocol
from vfl.networks.role import Batch, LevelContext, ModuleDesign, Role
from vfl.plan.batches import Plan
from vfl.plan.disclosure import Fact, Topic, names, passives_learn
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import NetworkTerms

CLASS_WEIGHTS = Message("class_weights", ACTIVE, PASSIVE, Array(np.float32))
LABELS = Message("labels", ACTIVE, PASSIVE, Array(np.float32))
ROW_WEIGHTS = Message("row_weights", ACTIVE, PASSIVE, Array(np.float32))
HEAD = Message("head", ACTIVE, PASSIVE, Array(np.float32))
OTHERS = Message("other_embeddings", ACTIVE, PASSIVE, Array(np.float32))


class Active(ActiveTurns):
    def __init__(self, context: LevelContext) -> None:
        super().__init__(context)
        weights = context.loss.row_weights(np.arange(_classes(context.shapes)))
        self.net.broadcast(CLASS_WEIGHTS, weights.astype(np.float32))

    def tell(self, batch: Batch, own: Tensor, seen: Sequence[Tensor], parties: Sequence[int]) -> float:
        assert batch.y is not None
        head = torch.cat([torch.empty(0), *(each.flatten() for each in _floats(self.model.head))]).float()
        for index in parties:
            peer = self.net.passives[index]
            peer.send(LABELS, batch.y.float().numpy())
            if batch.weights is not None:
                peer.send(ROW_WEIGHTS, batch.weights.numpy())
            peer.send(HEAD, head.numpy())
            peer.send(OTHERS, torch.cat([own.detach(), *seen[:index], *seen[index + 1 :]], dim=1).numpy())
        return self.head_gradients(batch, seen, own)[0]


class Passive(PassiveTurns):
    def __init__(self, context: LevelContext) -> None:
        super().__init__(context)
        weights = self.net.active.recv(CLASS_WEIGHTS, _classes(context.shapes))
        self.loss = replace(
            context.loss, class_weights=weights.astype(np.float64) if context.loss.classes else None
        )
        # It has the active party's seed and step count, so that dropout in the head draws alike.
        self.public = Model(
            nn.Sequential(), _copy_of_head(context), additive=self.model.additive, seed=self.model.seed
        )
        self.public.requires_grad_(False).train()

    def listen(self, batch: Batch) -> Delta:
        labelled, others = self._receive(batch)
        return lambda h: self._delta(h, labelled, others)

    def _receive(self, batch: Batch) -> tuple[Batch, list[Tensor]]:
        peer, shapes, rows = self.net.active, self.context.shapes, len(batch.x)
        y = torch.from_numpy(peer.recv(LABELS, rows, *self.loss.label_shape))
        if self.loss.classes:
            y = y.long()
            if y.min() < 0 or y.max() >= _classes(shapes):
                raise peer.broke_protocol("a label is no class")
        weights = torch.from_numpy(peer.recv(ROW_WEIGHTS, rows)) if self.context.heaviest_row else None
        tensors = _floats(self.public.head)
        lengths = [tensor.numel() for tensor in tensors]
        head = torch.from_numpy(peer.recv(HEAD, sum(lengths)))
        for tensor, values in zip(tensors, head.split(lengths), strict=True):
            tensor.copy_(values.view_as(tensor))
        sizes = [shapes.bottoms[name].outputs for name in self.net.roster.holders if name != self.net.name]
        others = torch.from_numpy(peer.recv(OTHERS, rows, sum(sizes)))
        return replace(batch, y=y, weights=weights), list(others.split(sizes, dim=1))

    def _delta(self, h: Tensor, batch: Batch, others: list[Tensor]) -> Tensor:
        leaf = h.detach().requires_grad_()
        place = self.net.roster.holders.index(self.net.name)
        self.public.steps = self.model.steps
        output = visible.output(self.public, self.context.terms, [*others[:place], leaf, *others[place:]])
        return torch.autograd.grad(batch.mean_loss(self.loss, output), leaf)[0]


def _classes(shapes: ModelShapes) -> int:
    return shapes.loss.classes or 1


def _floats(head: nn.Module) -> list[Tensor]:
    return [tensor for tensor in head.state_dict().values() if tensor.is_floating_point()]


def _copy_of_head(context: LevelContext) -> nn.Module:
    if context.model.additive:
        return nn.Sequential()
    sample = torch.zeros(2, visible.head_inputs(context.terms, context.shapes.bottoms))
    given = DEFAULT_HEAD if context.head is None else context.head
    head = build_module(given, sample, context.shapes.outputs, Stream(), "The head")
    if shapes_of(head, sample, whole=True) != context.shapes.head:
        raise InputError("At P0 every party runs the head. Pass the same head= as the active party does.")
    return head.cpu()


class PublicLabels(visible.VisibleProtocol):
    def __init__(self, schedule: ScheduleProtocol | None = None) -> None:
        self.schedule = schedule or ScheduleProtocol()

    def check(self, terms: NetworkTerms, roster: Roster, design: ModuleDesign) -> None:
        if design.defenses and design.party == roster.active:
            raise InputError(
                "P0 makes the labels public, so the active party can have no defences. Use P1 or P2."
            )

    def trainer(self, context: LevelContext, plan: Plan) -> Role:
        if context.net.is_active:
            return self.schedule.active(Active(context), plan)
        return self.schedule.passive(Passive(context), plan)

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        facts = visible.disclose_embeddings(terms, roster) + passives_learn(
            roster,
            "The label of every training row, any class weights, and the head's weights at every step. With "
            "the embeddings below, that gives it the model's prediction for each of those rows, and the "
            "loss.",
            "Every other party's embedding of every training row, with all that these give away. In splitVFL "
            "the active party's embedding is its prepared columns themselves, unless it has a bottom.",
        )
        labels = (
            f'The label of every training row is sent to {names(roster.passives)}. level = "P2" narrows that '
            'to sums over batches, and level = "P4" closes it.'
        )
        columns = (
            f'At P0, the columns of "{roster.active}" and of any other party reach every passive party too.'
        )
        facts += [Fact(Topic.LABELS, labels), Fact(Topic.COLUMNS, columns)]
        return facts + self.schedule.disclose(roster)
