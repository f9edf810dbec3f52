"""The latest rows that a party has helped to score, to compare with its training rows."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from parties.data import Table
from parties.data.prepare.binned import STORED
from vfl.runtime.drift import FEWEST
from vfl.statistics.binning import stability
from vfl.store.folders import PartyModel

SIZE = 300  # different people
STEP = 50  # different people between two updates


class Window:
    """`indices` has each column's stability index, once enough people have been scored."""

    def __init__(self, part: PartyModel) -> None:
        self.indices: dict[str, float] = {}
        self._columns = [STORED.parse(stored) for stored in part.model.get("column_reference", [])]
        self._waiting: dict[Hashable, tuple[Table, int]] = {}
        self._bins: OrderedDict[Hashable, list[int]] = OrderedDict()

    def add(self, people: Iterable[Hashable], table: Table, rows: Iterable[int]) -> None:
        self._waiting.update([(one, (table, row)) for one, row in zip(people, rows, strict=True)][-SIZE:])
        if len(self._waiting) >= STEP:
            self._update()

    def _update(self) -> None:
        tables: dict[Table, list[tuple[Hashable, int]]] = defaultdict(list)
        for one, (table, row) in self._waiting.items() if self._columns else ():
            tables[table].append((one, row))
        for table, each in tables.items():
            columns, rows = (
                {column.name: column for column in table.columns},
                np.array([row for _, row in each]),
            )
            self._columns = [binned for binned in self._columns if binned.name in columns]
            bins = np.array([binned.bins(columns[binned.name], rows) for binned in self._columns])
            for (one, _), found in zip(each, bins.T.tolist(), strict=False):
                self._bins[one] = found
                self._bins.move_to_end(one)
        self._waiting = {}
        while len(self._bins) > SIZE:
            self._bins.popitem(last=False)
        if len(self._bins) >= FEWEST:
            pairs = zip(self._columns, np.array(list(self._bins.values())).T, strict=True)
            self.indices = {binned.name: stability(np.array(binned.shares), found) for binned, found in pairs}
