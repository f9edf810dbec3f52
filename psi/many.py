"""Intersection of three or more sets (Kolesnikov, Matania, Pinkas, Rosulek and Trieu, CCS 2017).

1. Each two passive parties agree on a key, through the active party. From these keys passive party j has a
   share z_j(x) for any ID x, and the shares of all passive parties XOR to zero.
2. With each passive party, the active party learns F_j(x) for its own IDs, by an oblivious PRF.
3. Party j sends a table in which each of its IDs y decodes to F_j(y) ⊕ z_j(y). The active party so gets
   z_j(x) where j holds x, and a random value elsewhere; one share alone looks random too.
4. The IDs whose values XOR to zero are common. The active party announces their number, then the IDs.

Assumes:  parties follow the protocol; the active party colludes with no passive party; the PRF's assumptions.
Reveals:  set sizes; the IDs that all hold, to the active party at step 3 and to the others at step 4.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from parties.crypto import okvs
from parties.crypto.randomness import Stream
from parties.crypto.sealing import derive_key
from parties.crypto.symmetric import Blocks, encrypt
from parties.net import ACTIVE, PASSIVE, Array, AtMost, Channel, Message
from parties.secagg.pairwise import agree_seeds
from psi.buckets import WINDOW, Buckets
from psi.context import AlignContext
from psi.keys import find, order
from psi.oprf import Prf
from psi.terms import Index

SHARES = Message("share_table", PASSIVE, ACTIVE, Array(np.uint64))
COMMON = Message("common_keys", ACTIVE, PASSIVE, Array(np.uint64))


def active(context: AlignContext, buckets: Buckets, query: Prf) -> Index:
    peers = context.peers
    agree_seeds(context.net)
    answers = zip(*(_answers(context, peer, buckets, query) for peer in peers), strict=True)
    flags = list(context.workers.map(partial(_cancel, context.seed("share slots")), answers, buckets))
    context.announce(int(sum(map(np.count_nonzero, flags))))
    for keys, common in zip(buckets, flags, strict=True):
        ranked = keys[common][order(keys[common])]  # so that the order of the file does not show
        for peer in peers:
            peer.send(COMMON, ranked)
    return buckets.order[np.concatenate(flags)]


def passive(context: AlignContext, buckets: Buckets, serve: Prf) -> Index:
    net, peer = context.net, context.net.active
    cells = okvs.table_size(buckets.capacity(context.sizes[net.name]))
    pair_keys = [
        derive_key("zero shares", seed) for name, seed in agree_seeds(net).items() if name != peer.peer
    ]
    program = partial(_program, context.seed("share slots"), pair_keys, cells)
    values = serve(context, peer, buckets, context.sizes[peer.peer])
    for table in context.workers.map(program, values, buckets, ahead=WINDOW // 2):
        peer.send(SHARES, table)
    overlap, common = context.hear(), []
    for keys, rows in zip(buckets, buckets.rows, strict=True):
        found = find(peer.recv(COMMON, AtMost(len(keys)), 2), keys)
        if np.any(found < 0) or len(np.unique(found)) < len(found):
            raise peer.broke_protocol("a common ID is repeated, or is not this party's")
        common.append(rows[found])
    if sum(map(len, common)) != overlap:
        raise peer.broke_protocol("the matches are not as many as the overlap")
    return np.concatenate(common)


def _answers(
    context: AlignContext, peer: Channel, buckets: Buckets, query: Prf
) -> Iterator[tuple[Blocks, Blocks]]:
    cells = okvs.table_size(buckets.capacity(context.sizes[peer.peer]))
    for values in query(context, peer, buckets, context.sizes[context.net.name]):
        yield values, peer.recv(SHARES, cells, 2)


def _program(seed: bytes, pair_keys: list[bytes], cells: int, values: Blocks, keys: Blocks) -> Blocks:
    for pair_key in pair_keys:
        values = values ^ encrypt(pair_key, keys)
    table = Stream().words((cells, 2))  # random free cells make the table uniform
    okvs.encode(table, okvs.Slots.of(seed, keys, cells), values)
    return table


def _cancel(seed: bytes, answers: tuple[tuple[Blocks, Blocks], ...], keys: Blocks) -> NDArray[np.bool_]:
    total = np.zeros_like(keys)
    for values, table in answers:
        total ^= values ^ okvs.decode(table, okvs.Slots.of(seed, keys, len(table)))
    cancelled: NDArray[np.bool_] = (total[:, 0] | total[:, 1]) == 0
    return cancelled
