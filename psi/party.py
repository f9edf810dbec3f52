"""One party's program: its IDs in, the positions of the common rows out."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from parties.crypto.symmetric import Blocks
from parties.data.parse.hashed_ids import HashedIds, Ids
from parties.errors import InputError
from parties.net import Network
from parties.workers import Workers
from psi import ecdh, many, oprf, pair, vole
from psi.buckets import Buckets
from psi.context import AlignContext, open_context
from psi.fuzzy import link, minhash
from psi.fuzzy.fields import ROW_WORDS, Fields
from psi.keys import order
from psi.terms import Alignment, Index, Terms

_PRFS: dict[str, tuple[oprf.Prf, oprf.Prf]] = {
    "ecdh": (ecdh.query, ecdh.serve),
    "ot": (oprf.query, oprf.serve),
    "vole": (vole.query, vole.serve),
}


def align(
    net: Network, ids: Ids, terms: Terms, workers: Workers, *, fields: pa.Table | None = None
) -> Alignment:
    """Finds the rows that all data holders share. Each of them calls this, and a dealer does not.

    `ids` holds distinct strings, and null for a row that must not match. Fuzzy matching compares the text
    columns `fields` instead, and uses the IDs only for order.
    """
    terms.check_run(len(net.roster.holders))
    if terms.hides_rows:
        raise InputError(
            'This would show each party which of its IDs are common, and reveal = "count" forbids that. '
            "Only training, scoring and vfl align --count-only run under it."
        )
    if terms.method == "fuzzy" and (fields is None or not fields.num_columns):
        raise InputError(
            f'Fuzzy matching needs columns to compare. List match_columns for party "{net.name}".'
        )
    ids = _hashed(net, ids, terms)
    keys, rows = ids.digests, len(ids.usable)
    if terms.method == "fuzzy" and fields is not None and len(fields) != rows:
        raise InputError(
            f'Party "{net.name}" has {rows:,} IDs and {len(fields):,} rows of fields. Give one each.'
        )
    with net.phase("align"):
        context = open_context(net, terms, workers, len(keys), count_only=False)
        method = terms.method_for(context.sizes)
        _check_sizes(context)
        if not min(context.sizes.values()):
            return _nothing(context, method)
        if method == "fuzzy":
            return _fuzzy(context, ids.rows(order(keys)), fields)
        common = _exact(context, keys, method)
    return Alignment(ids.rows(common[order(keys.take(common, axis=0))]), method, context.sizes)


def count(net: Network, ids: Ids, terms: Terms, workers: Workers) -> int:
    """The number of IDs that two parties share, without showing either party which they are."""
    terms.check_run(len(net.roster.holders), count_only=True)
    keys = _hashed(net, ids, terms).digests
    with net.phase("align"):
        context = open_context(net, replace(terms, min_overlap=0), workers, len(keys), count_only=True)
        if not min(context.sizes.values()):
            return 0
        return int((ecdh.ask if context.asks else ecdh.answer)(context, keys, count_only=True))


def _hashed(net: Network, ids: Ids, terms: Terms) -> HashedIds:
    hashed = HashedIds.of(ids)
    terms.check_size(net.name, len(hashed.digests))
    return hashed


def _nothing(context: AlignContext, method: str) -> Alignment:
    k = context.terms.top_k
    if method == "fuzzy" and context.net.is_active:
        return Alignment(np.empty(0, np.int64), method, context.sizes, strengths=np.empty(0))
    if k == 1:
        return Alignment(np.empty(0, np.int64), method, context.sizes)
    return Alignment(
        np.empty(0, np.int64), method, context.sizes, np.empty((0, k), np.int64), np.empty((0, k))
    )


def _fuzzy(context: AlignContext, rows: Index, table: pa.Table) -> Alignment:
    terms, workers, fields = context.terms, context.workers, None
    bands = np.empty((terms.bands, len(rows)), np.uint64)
    if terms.compare == "rows":
        minhash.fill(bands, partial(minhash.row_texts, table, rows), terms.band_size, workers)
    else:
        fields = Fields.of(table, rows)
        minhash.fill(bands[::2], fields.texts, terms.band_size, workers)
        # The other half finds people who have moved, or whose address only one party lists.
        minhash.fill(bands[1::2], partial(fields.texts, contact=False), terms.band_size, workers, "person")
    found = (link.active if context.net.is_active else link.passive)(context, bands, fields)
    candidates = None if found.candidates is None else rows[found.candidates]
    notes = found.notes
    if fields is not None and table.num_columns > ROW_WORDS:
        notes += (f"Only the first {ROW_WORDS} match_columns are compared. List fewer.",)
    return replace(found, positions=rows[found.positions], candidates=candidates, notes=notes)


def _check_sizes(context: AlignContext) -> None:
    """A set that is smaller than the minimum stops the run before anything derived from an ID is sent."""
    terms, sizes = context.terms, context.sizes
    name = (
        context.net.roster.active
        if terms.top_k > 1 and min(sizes.values())
        else min(sizes, key=sizes.__getitem__)
    )
    if sizes[name] < terms.min_overlap:
        context.refuse(
            f'Party "{name}" has only {sizes[name]:,} IDs, and min_overlap is {terms.min_overlap:,}. '
            "Check its file, or agree on a lower min_overlap."
        )


def _exact(context: AlignContext, keys: Blocks, method: str) -> Index:
    if len(context.sizes) == 2 and method == "ecdh":
        return np.asarray((ecdh.ask if context.asks else ecdh.answer)(context, keys, count_only=False))
    buckets = Buckets(keys, context.seed("buckets"), max(context.sizes.values()))
    query, serve = _PRFS[method]
    if len(context.sizes) == 2:
        return pair.ask(context, buckets, query) if context.asks else pair.answer(context, buckets, serve)
    if context.net.is_active:
        return many.active(context, buckets, query)
    return many.passive(context, buckets, serve)
