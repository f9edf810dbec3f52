"""Fuzzy linkage of two tables: MinHash bands through the oblivious PRF.

The passive party gives each row a random handle. For each group of bands:

1. The active party learns F(b) for each of its distinct band values b.
2. For the c-th of its rows with value b, the passive party sends H(F(b), c) with the handle XORed into its
   last four bytes. Random entries fill the list up to rows × bands, and it is sorted.
3. The active party looks up H(F(b), 0), H(F(b), 1), ... and so opens the handles of the rows that share b.

Then the active party counts agreeing bands for each pair. Unless whole rows are compared, the best pairs go
through `compare`, which reveals more. The active party picks links, and sends their handles.

Assumes:  parties follow the protocol; the PRF's assumptions.
Reveals:  row counts. To the active party, which of its bands agree with which handles, near misses included,
          and the order of the rows that share a band. To the passive party, its linked rows, in the active
          party's order; with several candidates a row, also their counts of agreeing bands.
"""

from collections.abc import Iterator

import numpy as np

from parties.crypto.randomness import Stream
from parties.crypto.symmetric import Blocks, Words, hash_rows
from parties.data.vectors import Floats
from parties.net import ACTIVE, PASSIVE, Array, Message
from psi import oprf
from psi.buckets import Buckets
from psi.context import AlignContext
from psi.fuzzy import compare
from psi.fuzzy.agreement import Agreement
from psi.fuzzy.fields import Fields
from psi.fuzzy.minhash import BLANK
from psi.fuzzy.scores import MAX_SHARED, Pairs, agreements
from psi.fuzzy.strength import Strengths
from psi.keys import Lookup, order
from psi.terms import Alignment, Index

ENTRIES = Message("band_entries", PASSIVE, ACTIVE, Array(np.uint64))
LINKS = Message("linked_handles", ACTIVE, PASSIVE, Array(np.int32))
COUNTS = Message("agreeing_bands", ACTIVE, PASSIVE, Array(np.int16))

GROUP_ENTRIES = 1 << 18

_TAG = np.array([2**64 - 1, 2**32 - 1], np.uint64)
_HANDLE_SHIFT = np.uint64(32)


def active(context: AlignContext, bands: Words, fields: Fields | None) -> Alignment:
    """`bands` has shape (bands, rows). The result keeps the order of these rows."""
    peer, terms, pairs = context.peers[0], context.terms, _candidates(context, bands)
    strengths, notes = pairs.counts / terms.bands, list[str]()
    if fields is not None:
        pairs, strengths, notes = _weigh(context, fields, pairs.shortlist(terms.top_k))
    strong = np.flatnonzero(strengths >= terms.threshold)
    pairs, strengths = pairs.take(strong), strengths[strong]
    if terms.top_k == 1:
        chosen = pairs.one_to_one()[:, None]
    else:
        chosen, real = pairs.top(terms.top_k)
    context.announce(len(chosen))
    peer.send(LINKS, pairs.handles[chosen])
    if terms.top_k > 1:
        peer.send(COUNTS, pairs.counts[chosen] * real)
    best = chosen[:, 0]
    return Alignment(pairs.rows[best], "fuzzy", context.sizes, strengths=strengths[best], notes=tuple(notes))


def _weigh(context: AlignContext, fields: Fields, pairs: Pairs) -> tuple[Pairs, Floats, list[str]]:
    """The pairs, the strongest first; their strengths; and any warnings."""
    found = compare.ask(context, fields, pairs)
    if not len(pairs.rows):
        return pairs, np.empty(0), []
    best = pairs.one_to_one()
    likeliest = best[4 * pairs.counts[best] >= np.quantile(pairs.counts[best], 0.95)]
    agreement = Agreement.of(fields, pairs.rows, found, likeliest)
    strengths = Strengths.fit(pairs, agreement, (len(fields), context.sizes[context.peers[0].peer]))
    ranking = strengths.ranking
    pairs = pairs.take(ranking)
    notes = strengths.notes(ranking[pairs.one_to_one()], context.terms.threshold)
    return pairs, strengths.values[ranking], notes


def _candidates(context: AlignContext, bands: Words) -> Pairs:
    peer, size = context.peers[0], bands.shape[1]
    runs = []
    for group in _groups(context):
        numbers, rows, keys, distinct = _entries(bands, group)
        buckets = _buckets(context, group, distinct)
        values = _by_key(buckets, oprf.query(context, peer, buckets, size * len(group)))[keys]
        run = [
            agreements(rows[hits], handles, numbers[hits], place)
            for place, hits, handles in _open(context, group, values)
        ]
        runs.append(np.sort(np.concatenate(run)))
    return Pairs.of(runs, size, context.terms.min_bands)


def passive(context: AlignContext, bands: Words, fields: Fields | None) -> Alignment:
    peer, stream = context.peers[0], Stream()
    handles = stream.permutation(bands.shape[1])
    for group in _groups(context):
        _, rows, keys, distinct = _entries(bands, group)
        buckets = _buckets(context, group, distinct)
        values = _by_key(buckets, oprf.serve(context, peer, buckets, context.sizes[peer.peer] * len(group)))
        places = np.arange(len(keys)) - np.searchsorted(keys, keys)
        kept = np.bincount(keys)[keys] <= MAX_SHARED
        entries = _pads(values[keys[kept]], places[kept])
        entries[:, 1] ^= handles[rows[kept]].astype(np.uint64) << _HANDLE_SHIFT
        entries = np.concatenate([entries, stream.words((len(handles) * len(group) - len(entries), 2))])
        peer.send(ENTRIES, entries[order(entries)])
    if fields is not None:
        compare.answer(context, fields, handles)
    return _links(context, np.argsort(handles))


def _groups(context: AlignContext) -> list[range]:
    step = max(1, GROUP_ENTRIES // max(context.sizes.values()))
    return [range(context.terms.bands)[start : start + step] for start in range(0, context.terms.bands, step)]


def _entries(bands: Words, group: range) -> tuple[Index, Index, Index, Blocks]:
    """The band, row and key number of each entry, sorted by key and then row; and the distinct keys."""
    part = bands[group.start : group.stop]
    rows = np.argsort(part, axis=1, kind="stable")
    values = np.take_along_axis(part, rows, axis=1)
    filled = values != BLANK
    numbers, rows, values = np.nonzero(filled)[0] + group.start, rows[filled], values[filled]
    first = np.ones(len(values), np.bool_)
    first[1:] = (values[1:] != values[:-1]) | (numbers[1:] != numbers[:-1])
    distinct = hash_rows(b"band", numbers[first, None].astype(np.uint64), values[first, None])
    return numbers, rows, np.cumsum(first) - 1, distinct


def _buckets(context: AlignContext, group: range, keys: Blocks) -> Buckets:
    return Buckets(keys, context.seed(f"bands from {group.start}"), max(context.sizes.values()) * len(group))


def _by_key(buckets: Buckets, by_bucket: Iterator[Blocks]) -> Blocks:
    values = np.empty((len(buckets.order), 2), np.uint64)
    values[buckets.order] = np.concatenate(list(by_bucket))
    return values


def _pads(values: Blocks, places: Index) -> Blocks:
    return hash_rows(b"entry", values, places[:, None].astype(np.uint64))


def _open(context: AlignContext, group: range, values: Blocks) -> Iterator[tuple[int, Index, Index]]:
    """For each place within a band: which of `values` have an entry there, and its handle."""
    peer = context.peers[0]
    entries = peer.recv(ENTRIES, context.sizes[peer.peer] * len(group), 2)
    tags, hits = Lookup(entries & _TAG), np.arange(len(values))
    for place in range(MAX_SHARED):
        pads = _pads(values[hits], np.full(len(hits), place))
        found = tags.find(pads & _TAG)
        hits, opened = hits[found >= 0], (entries[found, 1] ^ pads[:, 1])[found >= 0]
        handles = (opened >> _HANDLE_SHIFT).astype(np.int64)
        if np.any(handles >= context.sizes[peer.peer]):
            raise peer.broke_protocol("a handle is out of range")
        yield place, hits, handles


def _links(context: AlignContext, rows: Index) -> Alignment:
    """`rows` gives the row of each handle."""
    peer, k = context.peers[0], context.terms.top_k
    handles = peer.recv(LINKS, context.hear(), k)
    if np.any(handles < 0) or np.any(handles >= len(rows)):
        raise peer.broke_protocol("a handle is out of range")
    if k == 1:
        if len(np.unique(handles)) < len(handles):
            raise peer.broke_protocol("a row is linked twice")
        return Alignment(rows[handles[:, 0]], "fuzzy", context.sizes)
    counts = peer.recv(COUNTS, len(handles), k)
    if np.any(counts < 0) or not counts[:, 0].all():
        raise peer.broke_protocol("a count of agreeing bands is out of range")
    weights = counts / counts.sum(axis=1, keepdims=True)
    return Alignment(rows[handles[:, 0]], "fuzzy", context.sizes, rows[handles], weights)
