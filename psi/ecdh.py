"""Diffie-Hellman intersection of two sets, with the count known before the IDs.

1. The asker sends r·H(x) for its IDs, shuffled. The answerer returns k·r·H(x), shuffled again.
2. The answerer sends a short tag of k·H(y) for its own IDs, shuffled.
3. The asker removes r and counts equal tags. Neither party can yet tell which IDs they are.
4. To go on, the asker flags the matches in both lists, and the answerer undoes its shuffle of those.

Assumes:  parties follow the protocol; decisional Diffie-Hellman on Curve25519; hashes as random oracles.
Reveals:  set sizes and the size of the overlap; after step 4, the common IDs to both.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.crypto import curve
from parties.crypto.curve import POINT_BYTES, Points
from parties.crypto.randomness import Stream
from parties.crypto.symmetric import Blocks, hash_rows
from parties.net import Array, Channel, Message
from parties.workers import Workers
from psi.buckets import Buckets
from psi.context import EITHER, AlignContext, recv_flags, send_flags
from psi.keys import find, flags_at, shorten, tag_bytes, widen
from psi.terms import Index

BLINDED = Message("blinded", EITHER, EITHER, Array(np.uint8))
REBLINDED = Message("reblinded", EITHER, EITHER, Array(np.uint8))
TAGS = Message("tags", EITHER, EITHER, Array(np.uint8))

CHUNK = 1024  # points in a task and in a message


def ask(context: AlignContext, keys: Blocks, count_only: bool) -> Index | int:
    """This party's common rows, or only their number."""
    peer, (shuffle, found) = context.peers[0], ask_count(context, keys)
    overlap = int(np.count_nonzero(found >= 0))
    if count_only:
        return overlap
    send_flags(peer, flags_at(found[found >= 0], context.sizes[peer.peer]))
    send_flags(peer, found >= 0)
    return shuffle[recv_flags(peer, len(keys), overlap)]


def answer(context: AlignContext, keys: Blocks, count_only: bool) -> Index | int:
    peer, (shuffle, reshuffle, overlap) = context.peers[0], answer_count(context, keys)
    if count_only:
        return overlap
    common, theirs = shuffle[recv_flags(peer, len(keys), overlap)], len(reshuffle)
    send_flags(peer, flags_at(reshuffle[recv_flags(peer, theirs, overlap)], theirs))
    return common


def ask_count(context: AlignContext, keys: Blocks) -> tuple[Index, Index]:
    """Steps 1 to 3: this party's shuffle, and for each point that came back its tag's place, or -1."""
    peer, workers = context.peers[0], context.workers
    theirs = context.sizes[peer.peer]
    size = tag_bytes(len(keys) * theirs)
    shuffle = Stream().permutation(len(keys))
    undo = _send_blinded(peer, workers, keys[shuffle])
    tags = np.concatenate(list(_receive(peer, TAGS, theirs, size)))
    found = find(widen(shorten(_unblind(peer, workers, undo, len(keys)), size)), widen(tags))
    context.announce(int(np.count_nonzero(found >= 0)))
    return shuffle, found


def answer_count(context: AlignContext, keys: Blocks) -> tuple[Index, Index, int]:
    """The other side: its shuffles of its own list and of the asker's, and the size of the overlap."""
    peer, workers = context.peers[0], context.workers
    theirs = context.sizes[peer.peer]
    k, _ = curve.scalar_pair()
    shuffle, reshuffle = Stream().permutation(len(keys)), Stream().permutation(theirs)
    for values in workers.map(partial(_evaluate, k), _chunks(keys[shuffle])):
        peer.send(TAGS, shorten(values, tag_bytes(len(keys) * theirs)))
    _reblind(peer, workers, k, reshuffle)
    return shuffle, reshuffle, context.hear()


class Prf:
    """A fresh key for an oblivious PRF, whose values a peer can ask for at any time with `look_up`."""

    def __init__(self, peer: Channel, workers: Workers) -> None:
        self._peer, self._workers, self._key = peer, workers, curve.scalar_pair()[0]

    def of(self, keys: Blocks) -> Blocks:
        return np.concatenate(list(self._workers.map(partial(_evaluate, self._key), _chunks(keys))))

    def answer(self, count: int) -> None:
        _reblind(self._peer, self._workers, self._key, np.arange(count))


def look_up(peer: Channel, keys: Blocks) -> Blocks:
    """Each key has a blind of its own, so that a repeated one does not show."""
    blinds, undos = zip(*(curve.scalar_pair() for _ in keys), strict=True)
    for chunk in _chunks(np.concatenate([*map(_blind, blinds, keys[:, None])])):
        peer.send(BLINDED, chunk)
    points = np.concatenate(list(_receive(peer, REBLINDED, len(keys), POINT_BYTES)))
    try:
        return hash_rows(b"ecdh", np.concatenate([*map(curve.multiply, undos, points[:, None])]))
    except curve.PointError as error:
        raise peer.broke_protocol(str(error)) from None


def query(context: AlignContext, peer: Channel, buckets: Buckets, size: int) -> Iterator[Blocks]:
    """Step 1 as an oblivious PRF, without the second shuffle: the PRF of this party's keys, by bucket."""
    shuffle = Stream().permutation(size)
    undo = _send_blinded(peer, context.workers, np.concatenate(list(buckets))[shuffle])
    values = _unblind(peer, context.workers, undo, size)[np.argsort(shuffle)]
    yield from np.split(values, np.cumsum([len(rows) for rows in buckets.rows])[:-1])


def serve(context: AlignContext, peer: Channel, buckets: Buckets, size: int) -> Iterator[Blocks]:
    """The key holder's side of `query`, for a peer with `size` keys: the PRF of its own keys, by bucket."""
    k, _ = curve.scalar_pair()
    _reblind(peer, context.workers, k, np.arange(size))
    for keys in buckets:
        yield np.concatenate(list(context.workers.map(partial(_evaluate, k), _chunks(keys))))


def _send_blinded(peer: Channel, workers: Workers, keys: Blocks) -> bytes:
    r, undo = curve.scalar_pair()
    for points in workers.map(partial(_blind, r), _chunks(keys)):
        peer.send(BLINDED, points)
    return undo


def _reblind(peer: Channel, workers: Workers, k: bytes, order: Index) -> None:
    points = np.concatenate(list(_receive(peer, BLINDED, len(order), POINT_BYTES)))
    for product in _multiply(peer, workers, k, (points[rows] for rows in _chunks(order))):
        peer.send(REBLINDED, product)


def _unblind(peer: Channel, workers: Workers, undo: bytes, count: int) -> Blocks:
    products = _multiply(peer, workers, undo, _receive(peer, REBLINDED, count, POINT_BYTES))
    return np.concatenate([hash_rows(b"ecdh", points) for points in products])


def _multiply(peer: Channel, workers: Workers, scalar: bytes, chunks: Iterable[Points]) -> Iterator[Points]:
    try:
        yield from workers.map(partial(curve.multiply, scalar), chunks)
    except curve.PointError as error:
        raise peer.broke_protocol(str(error)) from None


def _blind(scalar: bytes, keys: Blocks) -> Points:
    return curve.multiply(scalar, curve.hash_to_group(keys))


def _evaluate(k: bytes, keys: Blocks) -> Blocks:
    return hash_rows(b"ecdh", _blind(k, keys))


def _chunks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (array[start : start + CHUNK] for start in range(0, max(len(array), 1), CHUNK))


def _receive(peer: Channel, message: Message[Points], count: int, width: int) -> Iterator[Points]:
    return (peer.recv(message, min(CHUNK, count - start), width) for start in range(0, count, CHUNK))
