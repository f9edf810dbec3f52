"""P0: labels and the head are public, so each party works out its own δ_k.

Assumes:  parties follow the protocol.
Reveals:  H_k to the active party; the labels, the head and every other embedding to each passive party.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from parties.crypto.randomness import Stream
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Message, Roster
from vfl.levels import visible
from vfl.levels.options import P0
from vfl.levels.role import Batch, Design, Role, Side
from vfl.levels.schedules import Schedule
from vfl.levels.schedules.turns import ActiveTurns, Delta, PassiveTurns, disclose_schedule, scheduled
from vfl.nn.building import DEFAULT_HEAD, build_module
from vfl.nn.layers import outline
from vfl.nn.model import Model
from vfl.nn.objective import Objective
from vfl.plan.batches import Defaults, Plan, adam_defaults
from vfl.plan.disclosure import Fact, Topic, names, passives_learn
from vfl.plan.outline import Shapes
from vfl.plan.terms import NetworkTerms

CLASS_WEIGHTS = Message("class_weights", ACTIVE, PASSIVE, Array(np.float32))
LABELS = Message("labels", ACTIVE, PASSIVE, Array(np.float32))
HEAD = Message("head", ACTIVE, PASSIVE, Array(np.float32))
OTHERS = Message("other_embeddings", ACTIVE, PASSIVE, Array(np.float32))


class Active(ActiveTurns):
    def __init__(self, side: Side) -> None:
        super().__init__(side)
        weights = side.objective.class_weights
        for peer in self.net.passives:
            peer.send(
                CLASS_WEIGHTS, (torch.ones(_classes(side.shapes)) if weights is None else weights).numpy()
            )

    def tell(self, batch: Batch, own: Tensor, seen: Sequence[Tensor], parties: Sequence[int]) -> float:
        assert batch.y is not None
        head = torch.cat([torch.empty(0), *(tensor.flatten() for tensor in _floats(self.model.head))])
        for index in parties:
            peer = self.net.passives[index]
            peer.send(LABELS, batch.y.float().numpy())
            peer.send(HEAD, head.numpy())
            peer.send(OTHERS, torch.cat([own.detach(), *seen[:index], *seen[index + 1 :]], dim=1).numpy())
        return self.head_gradients(batch, seen, own)[0]


class Passive(PassiveTurns):
    def __init__(self, side: Side) -> None:
        super().__init__(side)
        weights = torch.from_numpy(self.net.active.recv(CLASS_WEIGHTS, _classes(side.shapes)))
        self.objective = Objective(side.shapes.task, weights)
        # It has the active party's seed and step count, so that dropout in the head draws alike.
        self.public = Model(
            nn.Sequential(), _copy_of_head(side), additive=self.model.additive, seed=self.model.seed
        )
        self.public.requires_grad_(False).train()

    def listen(self, batch: Batch) -> Delta:
        y, others = self._receive(len(batch.x))
        return lambda h: self._delta(h, y, others)

    def _receive(self, rows: int) -> tuple[Tensor, list[Tensor]]:
        peer, shapes = self.net.active, self.side.shapes
        y = torch.from_numpy(peer.recv(LABELS, rows))
        if shapes.task != "regression":
            y = y.long()
            if y.min() < 0 or y.max() >= _classes(shapes):
                raise peer.broke_protocol("a label is no class")
        tensors = _floats(self.public.head)
        lengths = [tensor.numel() for tensor in tensors]
        head = torch.from_numpy(peer.recv(HEAD, sum(lengths)))
        for tensor, values in zip(tensors, head.split(lengths), strict=True):
            tensor.copy_(values.view_as(tensor))
        sizes = [shapes.bottoms[name].outputs for name in self.net.roster.holders if name != self.net.name]
        return y, list(torch.from_numpy(peer.recv(OTHERS, rows, sum(sizes))).split(sizes, dim=1))

    def _delta(self, h: Tensor, y: Tensor, others: list[Tensor]) -> Tensor:
        leaf = h.detach().requires_grad_()
        place = self.net.roster.holders.index(self.net.name)
        self.public.steps = self.model.steps
        output = visible.output(self.public, self.side.terms, [*others[:place], leaf, *others[place:]])
        return torch.autograd.grad(self.objective.loss(output, y), leaf)[0]


def _classes(shapes: Shapes) -> int:
    return 2 if shapes.task == "binary" else shapes.outputs


def _floats(head: nn.Module) -> list[Tensor]:
    return [tensor for tensor in head.state_dict().values() if tensor.is_floating_point()]


def _copy_of_head(side: Side) -> nn.Module:
    if side.model.additive:
        return nn.Sequential()
    sample = torch.zeros(2, visible.head_inputs(side.terms, side.shapes.bottoms))
    given = DEFAULT_HEAD if side.head is None else side.head
    head = build_module(given, sample, side.shapes.outputs, Stream(), "The head")
    if outline(head, sample, whole=True) != side.shapes.head:
        raise InputError("At P0 every party runs the head. Pass the same head= as the active party does.")
    return head


def defaults(terms: NetworkTerms, shapes: Shapes) -> Defaults:
    return adam_defaults(shapes)


def check(terms: NetworkTerms, roster: Roster, design: Design) -> None:
    if design.defenses and design.party == roster.active:
        raise InputError(
            "P0 makes the labels public, so the active party can have no defences. Use P1 or P2."
        )


def trainer(side: Side, plan: Plan) -> Role:
    return scheduled(Active(side) if side.net.is_active else Passive(side), _schedule(side.terms), plan)


predictor = visible.predictor


def disclose(terms: NetworkTerms, roster: Roster) -> list[Fact]:
    facts = visible.disclose_embeddings(terms, roster) + passives_learn(
        roster,
        "The label of every training row, any class weights, and the head's weights at every step. With the "
        "embeddings below, that gives it the model's prediction for each of those rows, and the loss.",
        "Every other party's embedding of every training row, with all that these give away. In splitVFL the "
        "active party's embedding is its prepared columns themselves, unless it has a bottom.",
    )
    labels = (
        f'The label of every training row is sent to {names(roster.passives)}. level = "P2" narrows that to '
        'sums over batches, and level = "P4" closes it.'
    )
    columns = f'At P0, the columns of "{roster.active}" and of any other party reach every passive party too.'
    facts += [Fact(Topic.LABELS, labels), Fact(Topic.COLUMNS, columns)]
    return facts + disclose_schedule(_schedule(terms), roster)


def _schedule(terms: NetworkTerms) -> Schedule | None:
    assert isinstance(terms.level, P0)
    return terms.level.schedule
