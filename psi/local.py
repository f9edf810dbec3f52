"""All parties on this machine: for trying alignment out, and for tests."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from parties import data
from parties.data.parse.hashed_ids import HashedIds
from parties.data.read.frames import Frame
from parties.data.vectors import concatenate
from parties.errors import InputError
from parties.net import Network, Roster
from parties.runners import Runner, Threads
from parties.workers import open_workers
from psi.party import align
from psi.terms import Index, Terms


def intersect(
    sets: Mapping[str, Iterable[Any]],
    *,
    method: str = "auto",
    min_overlap: int = 0,
    runner: Runner | None = None,
) -> dict[str, Index]:
    """For each name, the positions of the IDs that all sets hold, in one common order.

    The first set is the active party's. IDs are compared as a table's are, so 7 matches "7", and a missing
    or blank ID matches nothing. A set may not repeat an ID.
    """
    if not isinstance(sets, Mapping) or len(sets) < 2:
        raise InputError('Give two or more sets of IDs by name, as in intersect({"a": ids_a, "b": ids_b}).')
    if method == "fuzzy":
        raise InputError(
            "intersect compares exact IDs. For fuzzy matching, give psi.align the fields to compare."
        )
    terms = Terms(method=method, min_overlap=min_overlap)
    active, *passives = sets
    programs = {name: partial(_party, _read(name, ids), terms) for name, ids in sets.items()}
    found = (runner or Threads()).run(Roster(active, tuple(passives)), programs)
    return {name: found[name] for name in sets}


def _read(name: str, ids: Iterable[Any]) -> HashedIds:
    def refuse(first: int, second: int) -> InputError:
        return InputError(
            f'Set "{name}": ID "{text[second]}" is at positions {first} and {second}. Remove one.'
        )

    if (
        isinstance(ids, str | bytes | set | frozenset)
        or not isinstance(ids, Iterable)
        or getattr(ids, "ndim", 1) != 1
    ):
        raise InputError(
            f'Set "{name}" has no positions to give. Pass its IDs as a list, an array or a Series.'
        )
    column = ids if isinstance(ids, list | pa.Array | pa.ChunkedArray) or hasattr(ids, "dtype") else list(ids)
    spec, rules = data.TableSpec(), data.IdRules()
    text = concatenate(
        [data.canonical_ids(batch, spec, rules) for batch in Frame([("id", column)]).batches()]
    )
    hashed = HashedIds.of(text)
    if len(hashed.suspects()):
        data.representatives(data.group_ids(text), "error", refuse)
    return hashed


def _party(ids: HashedIds, terms: Terms, net: Network) -> Index:
    with open_workers() as workers:
        return align(net, ids, terms, workers).positions
