"""What every method shares: the opening, and the verdict on the size of the overlap.

Assumes:  parties follow the protocol.
Reveals:  every party's number of IDs, and the size of the overlap, to all.
"""

import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import derive
from parties.errors import PeerError, TermsError
from parties.net import ACTIVE, PASSIVE, Array, Channel, Message, Network
from parties.workers import Workers
from psi.terms import COMPARISONS, METHODS, OverlapError, Terms

EITHER = ACTIVE | PASSIVE

TERMS = Message("align_terms", EITHER, EITHER, Array(np.int64))
SIZE = Message("set_size", PASSIVE, ACTIVE, Array(np.int64))
SIZES = Message("set_sizes", ACTIVE, PASSIVE, Array(np.int64))
SALT = Message("salt", ACTIVE, PASSIVE, Array(np.uint8))
OVERLAP = Message("overlap", EITHER, EITHER, Array(np.int64))
FLAGS = Message("match_flags", EITHER, EITHER, Array(np.uint8))
REFUSAL = Message("refusal", EITHER, EITHER, Array(np.bool_))


@dataclass(frozen=True)
class AlignContext:
    """What one party's protocols share in one alignment: its links and workers, and what was agreed."""

    net: Network
    terms: Terms
    workers: Workers
    sizes: dict[str, int]
    salt: bytes  # public and fresh, so that no set is unlucky twice

    @property
    def peers(self) -> list[Channel]:
        return _peers(self.net)

    @property
    def asks(self) -> bool:
        """Whether this party's set is the smaller of two. Asking costs more an ID than answering."""
        return self.net.name == min(self.net.roster.holders, key=self.sizes.__getitem__)

    def seed(self, purpose: str) -> bytes:
        return derive(purpose, self.salt)[:16]

    def announce(self, overlap: int) -> None:
        """Tells the others the size of the overlap, and stops everyone if it is too small."""
        for peer in self.peers:
            peer.send(OVERLAP, np.array(overlap))
        self._judge(overlap)

    def hear(self) -> int:
        overlap = int(self.peers[0].recv(OVERLAP))
        bound = max if self.terms.method == "fuzzy" else min
        if not 0 <= overlap <= bound(self.sizes.values()):
            raise self.peers[0].broke_protocol("the overlap is out of range")
        self._judge(overlap)
        return overlap

    def refuse(self, reason: str) -> NoReturn:
        """Waits until all know the reason, so that each party reports it and not a peer's failure."""
        with suppress(PeerError):
            if self.net.is_active:
                for peer in self.peers:
                    peer.recv(REFUSAL)
            for peer in self.peers:
                peer.send(REFUSAL, np.array(True))
            if not self.net.is_active:
                self.net.active.recv(REFUSAL)
        raise OverlapError(reason)

    def _judge(self, overlap: int) -> None:
        if overlap >= self.terms.min_overlap:
            return
        if overlap:
            self.refuse(
                f"The parties have only {overlap:,} rows in common, and min_overlap is "
                f"{self.terms.min_overlap:,}. Check the files, or agree on a lower min_overlap."
            )
        if self.terms.method == "fuzzy":
            self.refuse(
                "The parties have no rows in common: none are alike enough. Check that both list the same "
                "kinds of match_columns, or lower min_strength or min_bands."
            )
        self.refuse(
            "The parties have no IDs in common. Check that their ID columns hold the same kind of ID, "
            "spelled alike (case, prefixes, leading zeros)."
        )


def open_context(net: Network, terms: Terms, workers: Workers, size: int, count_only: bool) -> AlignContext:
    numbered = {
        "method": METHODS.index(terms.method),
        "compare": COMPARISONS.index(terms.compare),
        "reveal": int(terms.hides_rows),
        "min_strength": round(terms.threshold * 1e9),
    }
    _compare_terms(net, {**asdict(terms), **numbered, "count-only": count_only})
    limit = terms.max_size
    if net.is_active:
        sizes = [size] + [_sizes(peer, peer.recv(SIZE, 1), limit)[0] for peer in net.passives]
        salt = secrets.token_bytes(16)
        for peer in net.passives:
            peer.send(SIZES, np.array(sizes))
            peer.send(SALT, np.frombuffer(salt, np.uint8))
    else:
        net.active.send(SIZE, np.array([size]))
        sizes = _sizes(net.active, net.active.recv(SIZES, len(net.roster.holders)), limit)
        if sizes[net.roster.holders.index(net.name)] != size:
            raise net.active.broke_protocol("this party's set size came back changed")
        salt = net.active.recv(SALT, 16).tobytes()
    return AlignContext(net, terms, workers, dict(zip(net.roster.holders, sizes, strict=True)), salt)


def send_flags(peer: Channel, flags: NDArray[np.bool_]) -> None:
    peer.send(FLAGS, np.packbits(flags))


def recv_flags(peer: Channel, count: int, raised: int) -> NDArray[np.bool_]:
    flags = np.unpackbits(peer.recv(FLAGS, -(-count // 8)), count=count).view(np.bool_)
    if np.count_nonzero(flags) != raised:
        raise peer.broke_protocol("the matches are not as many as the overlap")
    return flags


def _peers(net: Network) -> list[Channel]:
    return net.passives if net.is_active else [net.active]


def _compare_terms(net: Network, own: dict[str, int]) -> None:
    for peer in _peers(net):
        peer.send(TERMS, np.array(list(own.values())))
    for peer in _peers(net):
        theirs = dict(zip(own, peer.recv(TERMS, len(own)), strict=True))
        if differing := [name for name in own if theirs[name] != own[name]]:
            raise TermsError(
                f'Party "{peer.peer}" aligns on other terms: {", ".join(differing)}. Make them the same.'
            )


def _sizes(peer: Channel, sizes: NDArray[np.int64], limit: int) -> list[int]:
    if sizes.min() < 0 or sizes.max() > limit:
        raise peer.broke_protocol("a set size is out of range")
    return [int(size) for size in sizes]
