"""Matching two lists of IDs so that each party learns the matches only in the other's shuffled list.

These are steps 1 to 3 of `ecdh`. The asker then knows the matches' places in the answerer's list. It flags
them among the points that came back, and the answerer undoes its shuffle of those, but keeps the result.

Assumes:  parties follow the protocol; what `ecdh` assumes.
Reveals:  set sizes and the size of the overlap. Each party's `picks` are uniform, given those.
"""

from dataclasses import dataclass

import numpy as np

from parties.data.parse.hashed_ids import HashedIds, Ids
from parties.net import Network
from parties.workers import Workers
from psi import ecdh
from psi.context import open_context, recv_flags, send_flags
from psi.terms import Index, Terms


@dataclass(frozen=True)
class Matching:
    """One party's result. Match k is row `order[picks[k]]`, by its owner's `order` and the peer's `picks`."""

    order: Index  # this party's rows that have an ID, shuffled
    picks: Index  # places in the peer's order
    sizes: dict[str, int]


def match(net: Network, ids: Ids, terms: Terms, workers: Workers) -> Matching:
    """Two parties call this. The matches come in an order that is uniform to each."""
    terms.check_run(len(net.roster.holders), count_only=True)
    hashed = HashedIds.of(ids)
    terms.check_size(net.name, len(keys := hashed.digests))
    with net.phase("align"):
        context = open_context(net, terms, workers, len(keys), count_only=True)
        peer = context.peers[0]
        if not min(context.sizes.values()):
            context.announce(0) if context.asks else context.hear()
            shuffle, picks = np.arange(len(keys)), np.empty(0, np.int64)
        elif context.asks:
            shuffle, found = ecdh.ask_count(context, keys)
            send_flags(peer, found >= 0)
            picks = found[found >= 0]
        else:
            shuffle, reshuffle, overlap = ecdh.answer_count(context, keys)
            picks = reshuffle[recv_flags(peer, len(reshuffle), overlap)]
    return Matching(hashed.rows(shuffle), picks, context.sizes)
