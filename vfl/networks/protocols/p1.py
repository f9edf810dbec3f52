"""P1: embeddings and their gradients in the clear.

Assumes:  parties follow the protocol.
Reveals:  H_k to the active party, and δ_k, row by row, to party k. Compression hides neither.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.net import ACTIVE, PASSIVE, Array, Channel, Message, Roster
from vfl.compression import Codec, FadingFeedback, Tracker
from vfl.networks.modules.model import Arrays, check_finite
from vfl.networks.protocols import visible
from vfl.networks.protocols.turns import ActiveTurns, Delta, PassiveTurns, ScheduleProtocol
from vfl.networks.role import Batch, LevelContext, Role
from vfl.plan.batches import Plan
from vfl.plan.disclosure import Fact, Topic, limits, names, passives_learn
from vfl.plan.terms import NetworkTerms

DELTA = Message("delta", ACTIVE, PASSIVE, Array(np.float32))
COMPRESSED_EMBEDDING = Message("compressed_embedding", PASSIVE, ACTIVE, Array(np.uint8))
COMPRESSED_DELTA = Message("compressed_delta", ACTIVE, PASSIVE, Array(np.uint8))


class Active(ActiveTurns):
    def tell(self, batch: Batch, own: Tensor, seen: Sequence[Tensor], parties: Sequence[int]) -> float:
        loss, deltas = self.head_gradients(batch, seen, own)
        for party in parties:
            delta = self.release(batch, deltas[party])
            check_finite(delta, "the gradient")
            self.send_delta(self.net.passives[party], batch, delta)
        return loss

    def send_delta(self, peer: Channel, batch: Batch, delta: Tensor) -> None:
        peer.send(DELTA, delta.numpy())


class _Extrapolated:
    """δ as it came, and for later local updates δ for an embedding that has moved since.

    With a fixed δ the loss would seem to fall for ever, and updates overshoot. So each row's own gradient g
    also gives its curvature, ggᵀ: the push ends once the row has gained what one Newton step promises.
    """

    def __init__(self, delta: Tensor) -> None:
        self._delta = delta
        self._first: Tensor | None = None

    def __call__(self, h: Tensor) -> Tensor:
        if self._first is None:
            self._first = h.detach()
            return self._delta
        change = len(h) * (self._delta * (h.detach() - self._first)).sum(dim=1, keepdim=True)
        return self._delta * (1 + change.clamp(-2, 2))


class Passive(PassiveTurns):
    def listen(self, batch: Batch) -> Delta:
        size = self.context.shapes.bottoms[self.net.name].outputs
        delta = torch.from_numpy(self.receive_delta(batch, len(batch.x), size))
        for observer in self.model.observers:
            observer.received(batch.index, self.net.roster.active, delta)
        return _Extrapolated(delta)

    def receive_delta(self, batch: Batch, *shape: int) -> NDArray[np.float32]:
        return self.net.active.recv(DELTA, *shape)


class _Compressed(visible.VisibleRole):
    """A role with a codec. Batches keep their rows, so what is lost of one is made up when it comes again."""

    def __init__(self, context: LevelContext, codec: Codec) -> None:
        super().__init__(context)
        self.embeddings = Tracker(codec, COMPRESSED_EMBEDDING)
        self.deltas = FadingFeedback(codec, COMPRESSED_DELTA)

    def state(self) -> Arrays:
        return super().state() | self.embeddings.state() | self.deltas.state()

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        super().restore(state)
        self.embeddings.restore(state)
        self.deltas.restore(state)


class CompressedActive(_Compressed, Active):
    def receive(self, batch: Batch, party: int) -> Tensor:
        peer, size = self.net.passives[party], self.forward.embeddings.sizes[party]
        return torch.from_numpy(self.embeddings.recv(peer, len(batch.x), size, key=batch.index))

    def send_delta(self, peer: Channel, batch: Batch, delta: Tensor) -> None:
        self.deltas.send(peer, delta.numpy(), batch.index)


class CompressedPassive(_Compressed, Passive):
    def send(self, batch: Batch, h: Tensor) -> None:
        check_finite(h, "the embedding")
        self.embeddings.send(self.net.active, h.detach().numpy(), batch.index)

    def receive_delta(self, batch: Batch, *shape: int) -> NDArray[np.float32]:
        return self.deltas.recv(self.net.active, *shape)


class PlainExchange(visible.VisibleProtocol):
    def __init__(self, schedule: ScheduleProtocol | None = None, compression: Codec | None = None) -> None:
        self.schedule = schedule or ScheduleProtocol()
        self.compression = compression

    def trainer(self, context: LevelContext, plan: Plan) -> Role:
        codec = self.compression
        if context.net.is_active:
            return self.schedule.active(CompressedActive(context, codec) if codec else Active(context), plan)
        return self.schedule.passive(CompressedPassive(context, codec) if codec else Passive(context), plan)

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        facts = visible.disclose_embeddings(terms, roster) + passives_learn(
            roster,
            "The gradient of the loss for every training row. Its sign, size and direction give away that "
            "row's label, and with it the class frequencies: treat the labels as shared. P2 hides these "
            "gradients.",
            "The model's error on every training row, and so the training loss and any class weights. In "
            "aggVFL that gives the sum of the other parties' outputs exactly (in regression, less the "
            "label), in every epoch, and so can give their columns away as embeddings do. In splitVFL the "
            "error comes multiplied by the head's slope, so the gradients can show something of the head and "
            "of the others' columns.",
        )
        labels = (
            f"Unless a defence hides it, {names(roster.passives)} can read the label of every training row "
            'from its gradient. level = "P2" narrows that to sums over batches, and level = "P4" closes it.'
        )
        extent = "can give away" if terms.additive else "show something of"
        columns = f'At P1, the gradients {extent} the columns of "{roster.active}" too.'
        facts += [Fact(Topic.LABELS, labels), Fact(Topic.COLUMNS, columns)]
        if self.compression:
            facts += limits(
                f"Training's embeddings and gradients are compressed ({self.compression.kind}). That is no "
                "defence: later messages make up for what earlier ones lost, and validation and prediction "
                "send embeddings in full."
            )
        return facts + self.schedule.disclose(roster)
