"""The forward pass where the active party may see embeddings, or only their sum.

Assumes:  parties follow the protocol; for the masked sum, the active party colludes with no passive party.
Reveals:  each H_k to the active party; under the masked sum, only ΣH_k.
"""

import numpy as np
import torch
from torch import Tensor

from parties.net import ACTIVE, PASSIVE, Array, Message, Network
from parties.secagg.pairwise import PairwiseMasks, agree_seeds
from vfl.networks.modules.model import check_finite
from vfl.plan.shapes import ModelShapes

EMBEDDING = Message("embedding", PASSIVE, ACTIVE, Array(np.float32))
MASKED_EMBEDDING = Message("masked_embedding", PASSIVE, ACTIVE, Array(np.uint64))

# Coarser than a float32's last bit, or the sum's trailing zeros would show each summand's size.
SCALE = 2.0**20  # |H| ≤ 2²⁰ too, so no sum can wrap


class Embeddings:
    """The passage of embeddings in the clear."""

    def __init__(self, net: Network, shapes: ModelShapes) -> None:
        self.net = net
        self.sizes = [shapes.bottoms[name].outputs for name in net.roster.passives]

    def send(self, h: Tensor) -> None:
        check_finite(h, "the embedding")
        self.net.active.send(EMBEDDING, h.detach().numpy())

    def collect(self, rows: int) -> list[Tensor]:
        """What the active party sees: one tensor for each passive party."""
        return [self.receive(party, rows) for party in range(len(self.sizes))]

    def receive(self, party: int, rows: int) -> Tensor:
        """The embedding of one passive party, by its place in the roster."""
        return torch.from_numpy(self.net.passives[party].recv(EMBEDDING, rows, self.sizes[party]))


class MaskedSum(Embeddings):
    """A sum under masks, uniform mod 2⁶⁴. Of every two passive parties one adds theirs, and one subtracts."""

    def __init__(self, net: Network, shapes: ModelShapes) -> None:
        super().__init__(net, shapes)
        seeds = agree_seeds(net)
        self._masks = PairwiseMasks(
            net.name, {name: seeds[name] for name in seeds if name != net.roster.active}
        )

    def send(self, h: Tensor) -> None:
        check_finite(h, "the embedding")
        words = np.rint(h.detach().double().numpy() * SCALE).astype(np.int64).view(np.uint64)
        self.net.active.send(MASKED_EMBEDDING, self._masks.hide(words))

    def collect(self, rows: int) -> list[Tensor]:
        """What the active party sees: the sum alone."""
        total = np.sum(
            [peer.recv(MASKED_EMBEDDING, rows, self.sizes[0]) for peer in self.net.passives], axis=0
        )
        return [torch.from_numpy(total.view(np.int64) / SCALE).float()]
