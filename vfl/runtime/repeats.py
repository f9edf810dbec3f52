"""Many rows for one ID at the active party. Each passive party repeats its own row as often.

Assumes:  parties follow the protocol.
Reveals:  to the passive parties, each common ID's number of rows, if any has several.
"""

from dataclasses import replace
from typing import Any

import numpy as np

import psi
from parties.data import Table
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, AtMost, Message, Network
from vfl.runtime.rowset import RevealedRows, row_set

ROWS_PER_ID = Message("rows_per_id", ACTIVE, PASSIVE, Array(np.int64))  # empty where each has one

MAX_ROWS = 50_000_000


def with_repeats(net: Network, table: Table, alignment: psi.Alignment) -> RevealedRows:
    ids, counts, positions = len(alignment.positions), np.empty(0, np.int64), None
    if not net.is_active:
        counts = net.active.recv(ROWS_PER_ID, AtMost(ids))
        if len(counts) and (len(counts) != ids or counts.min() < 1 or counts.sum(dtype=float) > MAX_ROWS):
            raise net.active.broke_protocol("its numbers of rows for each ID are out of range")
    else:
        if table.spec.duplicates == "keep":
            number = np.full(len(table) + 1, -1)  # the spare last entry answers for -1
            number[alignment.positions] = np.arange(ids)
            each = number[table.representative]
            positions = np.argsort(each, kind="stable")[np.sum(each < 0) :]
            counts = np.bincount(each[positions]) if len(positions) > ids else counts
        if counts.sum() > MAX_ROWS:
            raise InputError(
                f'{table.source}: duplicates = "keep" takes {MAX_ROWS:,} rows at most. Use fewer.'
            )
        net.broadcast(ROWS_PER_ID, counts)
    if not len(counts):
        return row_set(alignment)
    numbers = np.repeat(np.arange(ids), counts)
    arrays: dict[str, Any] = {
        name: array[numbers] for name, array in vars(alignment).items() if isinstance(array, np.ndarray)
    }
    arrays |= {} if positions is None else {"positions": positions}
    return row_set(replace(alignment, **arrays), numbers)
