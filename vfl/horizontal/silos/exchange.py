"""A round's messages: the updates go up, in the clear or as a secure sum, and the new model comes down.

Assumes:  parties follow the protocol. No silo drops out: a party's failure stops them all.
Reveals:  the global model to all. To the server each update with its weight, or at P2 only their sum.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data.limits import MAX_ROWS
from parties.errors import PeerError, VflError
from parties.net import ACTIVE, PASSIVE, Array, Channel, Message, Network
from parties.secagg import secure_sum, shamir
from parties.secagg.secure_sum import KEYS_BYTES, SEALED_BYTES, Adder, Summand
from vfl.compression import Feedback
from vfl.horizontal.client import Update
from vfl.horizontal.optimizers import Vector
from vfl.horizontal.server import Server
from vfl.horizontal.terms import FedTerms

GLOBAL_MODEL = Message("global_model", ACTIVE, PASSIVE, Array(np.float32))

UPDATE = Message("update", PASSIVE, ACTIVE, Array(np.float32))
COMPRESSED_UPDATE = Message("compressed_update", PASSIVE, ACTIVE, Array(np.uint8))
UPDATE_WEIGHT = Message("update_weight", PASSIVE, ACTIVE, Array(np.int64))

OWN_KEYS = Message("own_sum_keys", PASSIVE, ACTIVE, Array(np.uint8))
KEYS = Message("sum_keys", ACTIVE, PASSIVE, Array(np.uint8))
DEALT_SHARES = Message("dealt_shares", PASSIVE, ACTIVE, Array(np.uint8))
HELD_SHARES = Message("held_shares", ACTIVE, PASSIVE, Array(np.uint8))
MASKED_UPDATE = Message("masked_update", PASSIVE, ACTIVE, Array(np.uint64))
ARRIVED = Message("arrived", ACTIVE, PASSIVE, Array(np.bool_))
REVEALED_SHARES = Message("revealed_shares", PASSIVE, ACTIVE, Array(np.uint8))

Work = Callable[[], Update]  # this silo's local training


class Exchange:
    """A round's exchange in the clear. `cohort` names its silos, the server first if it is one."""

    def __init__(self, net: Network, terms: FedTerms, length: int) -> None:
        self.net, self.length = net, length
        self._feedback = Feedback(terms.compression, COMPRESSED_UPDATE) if terms.compression else None

    def send(self, cohort: Sequence[str], work: Work) -> None:
        server, update = self.net.active, work()
        if self._feedback:
            self._feedback.send(server, update.delta)
        else:
            server.send(UPDATE, update.delta)
        server.send(UPDATE_WEIGHT, np.array(update.weight))

    def collect(self, cohort: Sequence[str], work: Work, server: Server) -> None:
        net = self.net
        server.take(work() if name == net.name else self._receive(net.channels[name]) for name in cohort)

    def _receive(self, peer: Channel) -> Update:
        delta = self._feedback.recv(peer, self.length) if self._feedback else peer.recv(UPDATE, self.length)
        if not 0 < (weight := int(peer.recv(UPDATE_WEIGHT))) <= MAX_ROWS:
            raise peer.broke_protocol("its number of rows is out of range")
        return Update(delta, weight)

    def spread(self, server: Server | None) -> Vector:
        """The global weights, at every silo."""
        if server is None:
            return self.net.active.recv(GLOBAL_MODEL, self.length)
        self.net.broadcast(GLOBAL_MODEL, server.shared.vector)
        return server.shared.vector.copy()

    def state(self) -> dict[str, NDArray[Any]]:
        return self._feedback.state() if self._feedback else {}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        if self._feedback:
            self._feedback.restore(state)


class MaskedExchange(Exchange):
    """The steps of `secure_sum`. Since none may drop out, the threshold is all silos of the round."""

    def send(self, cohort: Sequence[str], work: Work) -> None:
        server, n = self.net.active, len(cohort)
        own = Summand(cohort.index(self.net.name), n)
        server.send(OWN_KEYS, own.advertise())
        with _blaming(server.peer):
            server.send(DEALT_SHARES, own.share(server.recv(KEYS, n, KEYS_BYTES)))
        x = _encoded(work(), n)
        with _blaming(server.peer):
            server.send(MASKED_UPDATE, own.mask(server.recv(HELD_SHARES, n, SEALED_BYTES), x))
            server.send(REVEALED_SHARES, own.reveal(server.recv(ARRIVED, n)))

    def collect(self, cohort: Sequence[str], work: Work, server: Server) -> None:
        n, adder = len(cohort), Adder(len(cohort), len(cohort), self.length + 1)
        peers = {u: self.net.channels[name] for u, name in enumerate(cohort) if name != self.net.name}
        own = {0: Summand(0, n)} if self.net.name in cohort else {}

        def hear(message: Message[Any], *shape: int) -> dict[int, Any]:
            return {u: peer.recv(message, *shape) for u, peer in peers.items()}

        def tell(message: Message[Any], value: Callable[[int], Any]) -> None:
            for u, peer in peers.items():
                peer.send(message, value(u))

        suspects = " or ".join(peer.peer for peer in peers.values())
        with _blaming(suspects):
            keys = adder.publish({u: own[u].advertise() for u in own} | hear(OWN_KEYS, KEYS_BYTES))
            tell(KEYS, lambda _: keys)
            held = adder.route({u: own[u].share(keys) for u in own} | hear(DEALT_SHARES, n, SEALED_BYTES))
            tell(HELD_SHARES, held.__getitem__)
        vectors = {u: _encoded(work(), n) for u in own}
        with _blaming(suspects):
            for u, x in vectors.items():
                adder.add(u, own[u].mask(held[u], x))
            for u, peer in peers.items():
                adder.add(u, peer.recv(MASKED_UPDATE, self.length + 1))
            arrived = adder.close()
            tell(ARRIVED, lambda _: arrived)
            total = adder.unmask(
                {u: own[u].reveal(arrived) for u in own} | hear(REVEALED_SHARES, n, shamir.BYTES)
            )
        server.take_sum(*secure_sum.decode(total))


def _encoded(update: Update, clients: int) -> secure_sum.Words:
    return secure_sum.encode(update.delta, update.weight, clients)


@contextmanager
def _blaming(party: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if isinstance(error, VflError):
            raise
        raise PeerError(party, "protocol", f"secure aggregation: {error}") from None
