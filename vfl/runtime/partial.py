"""Rows that only some passive parties hold, under partners = "any".

1. The active party aligns with each passive party alone.
2. It puts the rows that any of them holds in a secret order. The public order of the IDs' hashes would let
   a partner test a guessed ID against the gaps between its own rows.
3. It tells each partner the number of those rows, and where that partner's own lie among them.

Assumes:  parties follow the protocol.
Reveals:  to the active party, which of its IDs each partner holds; to a passive party, which of its IDs the
          active party holds, how many more rows the others add, and a check on any guess of all the active
          party's IDs and labels together.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

import psi
from parties.crypto.randomness import Stream, derive
from parties.crypto.symmetric import encrypt
from parties.data import Table
from parties.data.parse.hashed_ids import HashedIds
from parties.data.vectors import content, lengths, to_arrow
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Message, Network, Roster
from psi.keys import order
from vfl.plan.disclosure import EVERYONE, Fact, Topic, active_learns, limits, passives_learn
from vfl.plan.terms import Terms
from vfl.runtime.repeats import with_repeats
from vfl.runtime.rowset import Indices, PartialRows

SLOTS = Message("row_slots", ACTIVE, PASSIVE, Array(np.int64))  # the number of all rows comes first

REDRAWN = (
    'Under partners = "any", any change in the IDs or labels draws other validation rows, and init may have '
    "been trained on them. Set validation_column."
)


def check(terms: Terms, roster: Roster) -> None:
    if terms.is_partial(roster) and terms.level.on_shares:
        raise InputError(
            f'partners = "any" runs up to plain P2, and not on the shares of this {terms.level.name}. '
            'Set level = "P2", or partners = "all".'
        )
    for method in getattr(terms, "methods", ()) if terms.is_partial(roster) else ():
        if method.reads_features:
            raise InputError(f'The method {method.kind} needs partners = "all". Remove one of the two.')


def align_each(
    net: Network, table: Table, align: Callable[[Network], psi.Alignment], is_repeatable: bool
) -> PartialRows:
    """`align` runs between two parties. Training `is_repeatable`: the same labels give the same order."""
    if not net.is_active:
        own = align(net.between(net.name))
        told = net.active.recv(SLOTS, 1 + len(own.positions))
        count, slots = int(told[0]), told[1:]
        is_sound = len(slots) <= count <= own.sizes[net.roster.active] and len(np.unique(slots)) == len(slots)
        if not is_sound or np.any((slots < 0) | (slots >= count)):
            raise net.active.broke_protocol("its places for this party's rows are out of range")
        positions = np.full(count, len(table))
        positions[slots] = own.positions
        rows = with_repeats(net, table, replace(own, positions=positions))
        return PartialRows(rows, {net.name: positions < len(table)}, net.name)
    each = {name: align(net.between(name)) for name in net.roster.passives}
    union = np.unique(np.concatenate([alignment.positions for alignment in each.values()]))
    key = _key(table) if is_repeatable else Stream().octets(32).tobytes()
    union = union[order(encrypt(key, HashedIds.of(table.ids.take(to_arrow(union))).digests))]
    slots = np.full(len(table), -1)
    slots[union] = np.arange(len(union))
    for name, alignment in each.items():
        net.channels[name].send(SLOTS, np.append(len(union), slots[alignment.positions]))
    sizes = {name: size for alignment in each.values() for name, size in alignment.sizes.items()}
    rows = with_repeats(net, table, psi.Alignment(union, each[net.roster.passives[0]].method, sizes))
    holders = {name: np.isin(union, alignment.positions) for name, alignment in each.items()}
    return PartialRows(rows, holders, net.name)


def _key(table: Table) -> bytes:
    """From all IDs with their labels, in any order of the file. IDs alone may be easy to guess."""
    hashed = HashedIds.of(table.ids)
    ranked = order(hashed.digests)
    rows: Indices = hashed.rows(ranked)
    parts = [hashed.digests[ranked].tobytes()]
    for labels in table.label_columns:
        codes = labels.cells.codes[rows]
        cells: pa.Array = labels.cells.distinct.take(to_arrow(codes[codes >= 0]))
        parts += [(codes >= 0).tobytes(), lengths(cells).tobytes(), content(cells)]
    return derive("row order", *parts)


def disclose(terms: Terms, roster: Roster) -> list[Fact]:
    """In place of what one alignment of all parties shows."""
    pairs = [
        f'"{roster.active}" aligns with each partner alone, '
        'and in the next lines "all parties" are those two.',
        *psi.disclosure(terms.align, 2),
    ]
    summary = (
        f'"{roster.active}" learns which of its people each partner has, and so which of them any two share. '
        f'Each partner learns all of its people who are known to "{roster.active}", '
        "and which are scored later. "
        'partners = "all" narrows that to the people whom every party has.'
    )
    return [
        *(Fact(EVERYONE, text) for text in pairs),
        Fact(Topic.CUSTOMERS, summary),
        *active_learns(
            roster,
            "What a partner sends for a row that it lacks, which is the same for all such rows. "
            "So where only "
            "one partner holds a row, masks do not hide its embedding.",
        ),
        *passives_learn(
            roster,
            "How many rows it lacks of those that are trained on or scored, and when each is used. It learns "
            "of such a row all that it learns of its own, such as the label at P0 and P1, but not the ID. "
            "Labels and gradients may show it which of its own rows another partner lacks. Where the batch "
            "rule binds, it learns about what share of the rows the smallest partner holds.",
        ),
        *limits(
            f'The secret order of the rows follows from all IDs and labels of "{roster.active}". '
            "A partner that can guess all of those, or all but a few, learns the rest, and whose rows it "
            "lacks. These are the true labels, so no defence's ε covers that. Any change in them recuts the "
            "batches and the validation rows. That gives new equations, and under init it holds out rows "
            "that the earlier model was trained on.",
            "The batch rule counts only the rows that a partner holds. "
            "A tree's min_node_size counts all rows, "
            "so a node may have a single one that a partner holds.",
        ),
    ]
