"""The parties' tables in memory, so that every coalition is trained and scored on the same rows."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from parties.data import Table, load
from parties.data.read.frames import to_array
from parties.data.read.inputs import ONLY_FOR_MODULES
from parties.errors import InputError
from parties.net import Network, Roster
from parties.party import Holder
from parties.runners import Threads
from parties.workers import open_workers
from vfl.plan.terms import Terms
from vfl.runtime.rows import align
from vfl.runtime.rowset import Indices

FEWEST_HELD_OUT = 20

_PARTY_KEYS = ("bottom", "optimizer", "lr_scheduler", "device", "defenses", "threads")
_FILE_KEYS = dict.fromkeys(("separator", "encoding", "sheet", "header_row"))


class Pool:
    """One party's table, from which parties with other rows and IDs are made."""

    def __init__(self, party: Holder, terms: Terms) -> None:
        spec = party.spec
        if (
            spec.weight_column
            or spec.validation_column
            or spec.validation_from is not None
            or spec.duplicates == "keep"
        ):
            raise InputError(
                "Valuation holds out rows by their IDs, and counts each once. Remove weight_column, "
                f'validation_column, validation_from and duplicates = "keep" from "{party.name}" for it.'
            )
        self.party = party
        self.table: Table = load(
            party.data, party.spec, terms.ids, name=party.name, ids=party.ids, labels=party.labels
        )
        origin = self.table.origin
        if origin.inputs is not None:
            raise InputError(f"{self.table.source}: {ONLY_FOR_MODULES}")
        self._columns = [pa.chunked_array(chunks) for chunks in zip(*origin.batches(), strict=True)]
        self._array = None if origin.row_shape is None else to_array(party.data, origin.name)

    @property
    def features(self) -> list[str]:
        """The columns that can be shuffled one by one. Images have none."""
        return [column.name for column in self.table.columns if column.reason is None]

    def take(self, rows: Indices, ids: Sequence[str], shuffled: tuple[str, Indices] | None = None) -> Holder:
        """The party with only `rows`, under new IDs. `shuffled` has one column come from other rows."""
        origin, columns = self.table.origin, [column.take(rows) for column in self._columns]
        names = origin.header.names
        if self._array is not None:
            array = self._array[rows]
            if shuffled:
                place = [column.name for column in self.table.columns].index(shuffled[0])
                others = self._array[shuffled[1]].reshape(len(rows), -1)
                array.reshape(len(rows), -1)[:, place] = others[:, place]
            found = {name: columns[names.index(name)] for name in origin.label_names}
            labels = pa.table(found).to_pandas() if found else None
            return self._party(array, ids=list(ids), labels=labels, id_column="id")
        for position in origin.id_positions:
            columns[position] = pa.array(ids)
        if shuffled:
            position = names.index(shuffled[0])
            columns[position] = self._columns[position].take(shuffled[1])
        return self._party(pa.table(columns, names))

    def widened(self, more: Mapping[str, NDArray[Any]]) -> Holder:
        """The party with more columns."""
        return self._party(
            pa.table([*self._columns, *more.values()], [*self.table.origin.header.names, *more])
        )

    def _party(self, data: Any, **given: Any) -> Holder:
        party, origin = self.party, self.table.origin
        keys = {key: getattr(party, key) for key in _PARTY_KEYS}
        keys |= dataclasses.asdict(party.spec) | _FILE_KEYS
        labels = origin.label_names if self.table.has_many_labels else next(iter(origin.label_names), None)
        keys |= {"id_column": list(origin.id_names), "label_column": labels}
        keys["decimal"] = party.spec.decimal or self.table.styles.get("decimal")
        return type(party)(party.name, data, **keys | given)


@dataclass(frozen=True)
class ValuationRows:
    """For each party, its rows among those common to all. The held-out ones are those of `fit`."""

    pools: dict[str, Pool]
    train: dict[str, Indices]
    held_out: dict[str, Indices]

    def for_training(self, name: str, common: Indices | None = None) -> Holder:
        """Its other rows stay, for methods that use them, under IDs that match nobody's."""
        pool, common = self.pools[name], self.train[name] if common is None else common
        free = pool.table.representative == np.arange(len(pool.table))
        free[np.concatenate([common, self.held_out[name]])] = False
        others = np.flatnonzero(free)
        return pool.take(np.concatenate([common, others]), _ids("", common) + _ids(name, others))

    def for_scoring(self, name: str, copies: int = 1, shuffled: tuple[str, Indices] | None = None) -> Holder:
        rows = np.tile(self.held_out[name], copies)
        return self.pools[name].take(rows, _ids("", rows), shuffled)


def split_rows(holders: dict[str, Holder], roster: Roster, terms: Terms) -> ValuationRows:
    pools = {name: Pool(party, terms) for name, party in holders.items()}
    programs = {name: partial(_positions, pool, terms) for name, pool in pools.items()}
    positions = Threads().run(dataclasses.replace(roster, dealer=None), programs)
    labelled = pools[roster.active].table.labelled
    assert labelled is not None
    usable = np.flatnonzero(labelled[positions[roster.active]])
    count = round(terms.validation_fraction * len(usable))
    if count < FEWEST_HELD_OUT:
        raise InputError(
            f"Values are measured on validation rows, and there are {count} of {len(usable):,} labelled "
            f"common rows. At least {FEWEST_HELD_OUT} are needed: raise validation_fraction."
        )
    held_out = usable[-count:]
    return ValuationRows(
        pools,
        {name: np.delete(places, held_out) for name, places in positions.items()},
        {name: places[held_out] for name, places in positions.items()},
    )


def _positions(pool: Pool, terms: Terms, net: Network) -> Indices:
    with open_workers(pool.party.threads) as workers:
        return align(net, workers, pool.party, pool.table, terms.align).places()


def _ids(owner: str, rows: NDArray[Any]) -> list[str]:
    return [f"row {owner}:{number}" for number in range(len(rows))]
