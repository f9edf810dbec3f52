"""A step of P0 or P1, in the pieces that a schedule puts in its own order."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from parties.net import Roster
from vfl.networks.protocols.visible import VisibleRole
from vfl.networks.role import Batch, Role
from vfl.plan.batches import Plan
from vfl.plan.disclosure import Fact

Delta = Callable[[Tensor], Tensor]  # δ for an embedding of the batch, by what the active party last said


class ActiveTurns(VisibleRole):
    """The active party's pieces of a step. Passive parties go by their place in the roster."""

    def receive(self, batch: Batch, party: int) -> Tensor:
        return self.forward.embeddings.receive(party, len(batch.x))

    def take(self, batch: Batch, party: int) -> Tensor:
        """`receive`, as observers see it."""
        h = self.receive(batch, party)
        for observer in self.model.observers:
            observer.received(batch.index, self.net.roster.passives[party], h)
        return h

    @abstractmethod
    def tell(self, batch: Batch, own: Tensor, seen: Sequence[Tensor], parties: Sequence[int]) -> float:
        """Runs the head both ways, and tells `parties` what they need for their δ. Returns the loss."""

    def answer(
        self, batch: Batch, seen: Sequence[Tensor], parties: Sequence[int], own: Tensor | None = None
    ) -> float:
        """`tell`, then its own bottom's gradients, which nobody need wait for."""
        own = self.model.embed(batch.x) if own is None else own
        leaf = own.detach().requires_grad_(own.requires_grad)
        loss = self.tell(batch, leaf, seen, parties)
        if leaf.grad is not None:
            torch.autograd.backward(own, leaf.grad)
        return loss

    @property
    def everyone(self) -> range:
        return range(len(self.net.passives))

    def step(self, batch: Batch) -> float:
        own = self.model.embed(batch.x)  # while the others work on theirs
        loss = self.answer(batch, [self.take(batch, party) for party in self.everyone], self.everyone, own)
        self.model.step(batch.progress)
        return loss


class PassiveTurns(VisibleRole):
    """A passive party's pieces of a step."""

    def send(self, batch: Batch, h: Tensor) -> None:
        self.forward.embeddings.send(h)

    @abstractmethod
    def listen(self, batch: Batch) -> Delta:
        """Receives the active party's answer."""

    def embed(self, batch: Batch) -> Tensor:
        """H for sending: each call counts as a release."""
        return self.context.defense_chain.embedding(self.model.embed(batch.x))

    def update(self, batch: Batch, h: Tensor, delta: Delta) -> None:
        self.backward_bottom(batch, h, delta(h))
        self.model.step(batch.progress)

    def step(self, batch: Batch) -> None:
        h = self.embed(batch)
        self.send(batch, h)
        self.update(batch, h, self.listen(batch))


class ScheduleProtocol:
    """How a schedule orders the pieces. This one exchanges once for each update."""

    def active(self, inner: ActiveTurns, plan: Plan) -> Role:
        return inner

    def passive(self, inner: PassiveTurns, plan: Plan) -> Role:
        return inner

    def disclose(self, roster: Roster) -> list[Fact]:
        return []
