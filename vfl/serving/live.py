"""A party's rows in a database, which are read when they are asked for."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pyarrow as pa

from parties.data import Preprocessor, Table, TableSpec, canonical_ids, load
from parties.data.read.database import Database
from parties.data.read.frames import to_column
from vfl.serving.id_index import Key

_ID_TYPES = (str, int, Decimal, uuid.UUID)  # those that an ID's text can be turned into


class LiveRows:
    """It knows each ID as the database stores it, since the parties may compare IDs in another spelling."""

    def __init__(self, database: Database, first: Table, preprocessor: Preprocessor, name: str) -> None:
        self._database, self._preprocessor, self._name = database, preprocessor, name
        self._spec: TableSpec = replace(first.spec, label_column=None)
        self._first, self._rules = first, first.rules
        self._columns = [first.origin.reader.header[position] for position in first.origin.id_positions]
        self.stored: dict[str, list[tuple[Any, ...]]] = {}  # in the order of the rows
        self.scan()

    def scan(self) -> None:
        """Reads which IDs there are now."""
        columns = self._database.read(self._columns)
        table = pa.table([to_column(values) for _, values in columns], self._spec.id_columns)
        ids = canonical_ids(table, self._spec, self._rules).to_pylist() if len(table) else []
        stored: dict[str, list[tuple[Any, ...]]] = {}
        for one, row in zip(ids, zip(*(values for _, values in columns), strict=True), strict=True):
            if one is not None:
                stored.setdefault(one, []).append(row)
        self.stored = stored

    def read(self, ids: Sequence[str | None], keys: Sequence[Key] = ()) -> tuple[Table | None, list[int]]:
        """A table, and each ID's row in it or -1. One that the last scan lacks is tried as spelled."""
        stored = self.stored
        chosen = {"first": slice(1), "last": slice(-1, None)}.get(self._spec.duplicates, slice(None))
        wanted = {spelling for one in ids if one in stored for spelling in stored[one][chosen]}
        sample = next(iter(stored.values()), [("",) * len(self._columns)])[0]
        for one, key in zip(ids, keys, strict=False):
            if one is not None and one not in stored and all(isinstance(part, _ID_TYPES) for part in sample):
                with suppress(ValueError, ArithmeticError):
                    typed = tuple(type(like)(text) for like, text in zip(sample, key, strict=True))
                    if all(map(_can_be_stored, typed)):
                        wanted.add(typed)
        columns = dict(self._database.look_up(self._columns, list(wanted))) if wanted else {}
        if not any(columns.values()):
            return None, [-1] * len(ids)
        table = load(
            columns,
            self._spec,
            self._rules,
            name=self._name,
            preprocessor=self._preprocessor,
            among=self._first,
        )
        rows = {one: row for row, one in enumerate(table.ids.to_pylist()) if one is not None}
        return table, [rows.get(one, -1) for one in ids]

    def check(self) -> None:
        """Raises InputError unless a row can be read now."""
        self.read([next((one for one, rows in self.stored.items() if not rows[1:]), None)])


def _can_be_stored(part: object) -> bool:
    if isinstance(part, Decimal):
        return part.is_finite() and abs(part.adjusted()) < 100
    return abs(part) < 2**63 if isinstance(part, int) else "\0" not in str(part)
