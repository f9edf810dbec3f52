"""Intersection of two large sets over an oblivious PRF, a bucket at a time.

1. The asker learns F(x) for its own IDs.
2. The answerer sends a short tag of F(y) for its IDs, padded with random tags and sorted.
3. The asker announces how many tags match and, if that is enough, which.

Assumes:  parties follow the protocol; the PRF's assumptions.
Reveals:  set sizes; the common IDs to the asker at step 2, and to the answerer at step 3.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import Stream
from parties.crypto.symmetric import Blocks
from parties.net import Array, Message
from psi.buckets import Buckets
from psi.context import EITHER, AlignContext, recv_flags, send_flags
from psi.keys import find, order, shorten, tag_bytes, widen
from psi.oprf import Prf
from psi.terms import Index

TAGS = Message("bucket_tags", EITHER, EITHER, Array(np.uint8))


def ask(context: AlignContext, buckets: Buckets, query: Prf) -> Index:
    peer, own = context.peers[0], context.sizes[context.net.name]
    capacity = buckets.capacity(context.sizes[peer.peer])
    size = tag_bytes(own * capacity)
    flags = np.zeros((buckets.count, capacity), np.bool_)
    common = []
    for number, values in enumerate(query(context, peer, buckets, own)):
        found = find(widen(shorten(values, size)), widen(peer.recv(TAGS, capacity, size)))
        flags[number, found[found >= 0]] = True
        common.append(buckets.rows[number][found >= 0])
    context.announce(sum(map(len, common)))
    send_flags(peer, flags)
    return np.concatenate(common)


def answer(context: AlignContext, buckets: Buckets, serve: Prf) -> Index:
    peer = context.peers[0]
    theirs, capacity = context.sizes[peer.peer], buckets.capacity(context.sizes[context.net.name])
    hide = partial(_padded_tags, Stream(), capacity, tag_bytes(theirs * capacity))
    owners = np.empty((buckets.count, capacity), np.int32)  # the row behind each tag; −1 for padding
    for number, values in enumerate(serve(context, peer, buckets, theirs)):
        tags, owners[number] = hide(values, buckets.rows[number])
        peer.send(TAGS, tags)
    common = owners.reshape(-1)[recv_flags(peer, owners.size, context.hear())]
    if np.any(common < 0):
        raise peer.broke_protocol("a match is on padding")
    return common.astype(np.int64)


def _padded_tags(
    stream: Stream, capacity: int, size: int, values: Blocks, rows: Index
) -> tuple[NDArray[np.uint8], Index]:
    padding = capacity - len(values)
    padded = np.concatenate([values, stream.words((padding, 2))])
    ranks = order(padded)
    return shorten(padded.take(ranks, axis=0), size), np.concatenate([rows, np.full(padding, -1)])[ranks]
