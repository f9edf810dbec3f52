"""Scoring without showing the passive party who is asked about, or whether it holds them.

1. The passive party sends all its rows once, encrypted under its own key and filed under a PRF of the ID.
2. The active party gets the PRF of an ID under a fresh blind, and takes that row, or zeros if there is none.
3. It adds a fresh encryption of a uniform mask r. The passive party decrypts the sum s.

So s - r is the row, as long numbers of `BLOCK_BYTES` each. A scorer turns those into shares of its values.

Assumes:  parties follow the protocol; one-more Diffie-Hellman; Paillier is semantically secure.
Reveals:  to the passive party, the number of IDs asked about; to the active party, the table's number of
          rows, and whether each of those IDs is held.
"""

from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from parties.crypto.paillier import MIN_KEY_BITS, Ciphertexts, PrivateKey, Reserve, Residues
from parties.crypto.paillier.words import from_words
from parties.data.parse.hashed_ids import HashedIds
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Channel, Message, Network
from parties.net.encrypted import CIPHERTEXTS, PUBLIC_KEY, recv_ciphertexts, recv_key
from parties.workers import Workers
from psi import ecdh
from psi.terms import MAX_IDS
from vfl.objectives.losses import Scores
from vfl.runtime.quota import Quota

QUERIES = Message("query_count", ACTIVE, PASSIVE, Array(np.int64))
KEY = Message("snapshot_key", PASSIVE, ACTIVE, PUBLIC_KEY)
SIZE = Message("snapshot_size", PASSIVE, ACTIVE, Array(np.int64))
TAGS = Message("snapshot_tags", PASSIVE, ACTIVE, Array(np.uint64))
ROWS = Message("snapshot_rows", PASSIVE, ACTIVE, CIPHERTEXTS)
MASKED = Message("masked_rows", ACTIVE, PASSIVE, CIPHERTEXTS)

MAX_CIPHERTEXTS = 4_000_000  # 2 GB at the active party

Octets = NDArray[np.uint8]

BLOCK_BYTES = MIN_KEY_BITS // 8 - 8  # of a row in one ciphertext, so that a sum wraps once in 2⁶³
_CHUNK = 2048  # rows in a message
_AHEAD = 32


@runtime_checkable
class ScoresHidden(Protocol):
    """What a scorer adds if it can score from a snapshot."""

    @property
    def row_bytes(self) -> int: ...

    def as_bytes(self, x: Any, /) -> Octets:
        """The passive party's rows. They come back with a carry of 0 or 1 into any byte."""

    def score_masked(self, x: Any, half: Octets, /) -> Scores | None:
        """`half` is r at the active party, and s at the passive one, whose `x` is None."""


class Publisher:
    """The passive party's side. Making one sends the rows `x`, which have the distinct `ids`."""

    def __init__(self, peer: Channel, workers: Workers, scorer: ScoresHidden, ids: pa.Array, x: Any) -> None:
        self._peer, self._workers, self._scorer, self.size = peer, workers, scorer, len(ids)
        if len(ids) * _blocks(scorer) > MAX_CIPHERTEXTS:
            raise InputError(
                f"A snapshot of {len(ids):,} rows takes {len(ids) * _blocks(scorer):,} ciphertexts, and the "
                f"limit is {MAX_CIPHERTEXTS:,}. Serve fewer rows."
            )
        self._key, self._prf = PrivateKey.generate(), ecdh.Prf(peer, workers)
        peer.send(KEY, self._key.public)
        peer.send(SIZE, np.array(len(ids)))
        tags = self._prf.of(HashedIds.of(ids).digests)
        ranked = np.argsort(_sortable(tags))  # which hides the order of the file
        for rows in (ranked[start : start + _CHUNK] for start in range(0, len(ids), _CHUNK)):
            octets = np.pad(scorer.as_bytes(x[rows]), ((0, 0), (0, -scorer.row_bytes % BLOCK_BYTES)))
            numbers = from_words(octets.view(np.uint64).reshape(len(rows), -1, BLOCK_BYTES // 8))
            peer.send(TAGS, tags[rows])
            peer.send(ROWS, self._key.encrypt(numbers, workers))

    def answer(self, count: int) -> None:
        for rows in (min(_CHUNK, count - start) for start in range(0, count, _CHUNK)):
            self._prf.answer(rows)
            masked = recv_ciphertexts(self._peer, MASKED, self._key.public, rows, _blocks(self._scorer))
            self._scorer.score_masked(None, _octets(self._key.decrypt(masked, self._workers), self._scorer))

    def close(self) -> None:
        return


class Snapshot:
    """The active party's side. Making one receives the rows."""

    def __init__(self, peer: Channel, workers: Workers, scorer: ScoresHidden) -> None:
        self._peer, self._scorer, blocks = peer, scorer, _blocks(scorer)
        self._key, self.size = recv_key(peer, KEY, MIN_KEY_BITS), int(peer.recv(SIZE))
        if not 0 <= self.size * blocks <= MAX_CIPHERTEXTS:
            raise peer.broke_protocol("its snapshot's size is out of range")
        self._reserve = Reserve(self._key, workers, _AHEAD * blocks)
        tags = np.zeros((self.size + 1, 2), np.uint64)
        self._rows = np.zeros((self.size + 1, blocks, self._key.ring.width), np.uint64)
        self._rows[-1] = self._key.zeros(blocks).words()  # for a miss: of full size, to take as long
        for start in range(0, self.size, _CHUNK):
            rows = slice(start, min(start + _CHUNK, self.size))
            tags[rows] = peer.recv(TAGS, rows.stop - start, 2)
            self._rows[rows] = recv_ciphertexts(peer, ROWS, self._key, rows.stop - start, blocks).words()
        self._tags = _sortable(tags)
        if np.any(self._tags[1:-1] <= self._tags[:-2]):
            raise peer.broke_protocol("its snapshot's tags are out of order")

    def score(self, ids: pa.Array, x: Any) -> tuple[NDArray[np.bool_], Scores]:
        """Which of one or more IDs are held, and the scores of those. `x` has this party's own rows."""
        keys, flags, found = HashedIds.of(ids).digests, [], []
        for rows in (slice(start, start + _CHUNK) for start in range(0, len(keys), _CHUNK)):
            tags = _sortable(ecdh.look_up(self._peer, keys[rows]))
            places = np.searchsorted(self._tags[:-1], tags)
            flags.append(is_held := self._tags[places] == tags)
            chosen = Ciphertexts.from_words(self._key, self._rows[np.where(is_held, places, -1)])
            mask = self._key.uniform(*chosen.shape)
            self._peer.send(MASKED, chosen + self._reserve.encrypt(mask))
            scores = self._scorer.score_masked(x[rows], _octets(mask, self._scorer))
            assert scores is not None
            found.append(scores[is_held])
        return np.concatenate(flags), np.concatenate(found)

    def close(self) -> None:
        self._reserve.close()


def announce_queries(net: Network, own: int, quota: Quota) -> int:
    """The number of IDs in the active party's file, which the passive party counts against its cap."""
    if net.is_active:
        net.broadcast(QUERIES, np.array(own))
        return own
    if not 0 <= (count := int(net.active.recv(QUERIES))) <= MAX_IDS:
        raise net.active.broke_protocol("its number of IDs is out of range")
    quota.require(count)
    return count


def _blocks(scorer: ScoresHidden) -> int:
    return -(-scorer.row_bytes // BLOCK_BYTES)


def _sortable(tags: NDArray[np.uint64]) -> NDArray[np.bytes_]:
    return np.ascontiguousarray(tags).view("S16")[:, 0]


def _octets(numbers: Residues, scorer: ScoresHidden) -> Octets:
    low = np.ascontiguousarray(numbers.words()[..., : BLOCK_BYTES // 8]).view(np.uint8)
    return np.ascontiguousarray(low.reshape(len(numbers), -1)[:, : scorer.row_bytes])
