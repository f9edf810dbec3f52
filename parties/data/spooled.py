"""A table of any length, for `vfl align`: a hash of each ID stays in memory, and the rows wait on disk."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from parties.data.parse.hashed_ids import HashedIds
from parties.data.parse.id_warnings import sample_ids, spelling_notes
from parties.data.parse.ids import Scan, combine, duplicate_error, id_hint, id_notes, representatives
from parties.data.parse.table import read_text
from parties.data.read.source import Source
from parties.data.spec import IdRules, TableSpec
from parties.data.spool import Spool
from parties.data.vectors import concatenate
from parties.errors import InputError


class SpooledTable:
    """What `load_spooled` gives: a `Table` whose cells are not parsed, and whose IDs are hashed."""

    def __init__(self, origin: Source, spec: TableSpec, rules: IdRules, rows: Spool) -> None:
        self.origin, self.spec, self.rules, self.rows = origin, spec, rules, rows
        parts, samples = [], []
        for batch in Scan(origin):
            columns = batch.select(origin.id_positions).columns
            parts.append(HashedIds.of(combine(columns, rules)))
            rows.append(batch)
            samples.append(sample_ids(columns, rows.rows))
        sample = [concatenate(chunks) for chunks in zip(*samples, strict=True)]
        self._sample = sample_ids(sample, len(sample[0]))
        ids = HashedIds(np.concatenate([p.digests for p in parts]), np.concatenate([p.usable for p in parts]))
        del parts
        if not (filled := len(ids.digests)):
            raise InputError(f"{origin.name}: every ID is blank. Check id_column.")
        self.ids = self._without_repeats(ids)
        repeated = filled - len(self.ids.digests)
        self.notes = origin.notes + id_notes(origin.name, spec.duplicates, rows.rows - filled, repeated)

    def text(self, columns: Sequence[str]) -> pa.Table:
        return read_text(self.origin, self.spec, columns)

    def id_hint(self) -> str:
        return id_hint(self.origin.name, self._sample, self.rules)

    def spelling_notes(self) -> list[str]:
        return spelling_notes(self.origin.name, self._sample, self.rules)

    def _without_repeats(self, ids: HashedIds) -> HashedIds:
        def refuse(first: int, second: int) -> InputError:
            rows = ids.rows(suspects[[first, second]])
            row = next(self.rows.take(rows[1:])).select(self.origin.id_positions)
            parts = [column[0].as_py() for column in row.columns]
            return duplicate_error(self.origin.name, parts, *map(self.origin.row_number, rows))

        if not len(suspects := ids.suspects()):
            return ids
        chosen = representatives(ids.groups(suspects), self.spec.duplicates, refuse)
        return ids.without(suspects[chosen != np.arange(len(suspects))])


@contextmanager
def load_spooled(data: Any, spec: TableSpec, rules: IdRules, *, name: str) -> Iterator[SpooledTable]:
    """Reads party `name`'s table as `load` does, in some tens of bytes of memory a row."""
    with closing(Spool()) as rows:
        yield SpooledTable(Source(data, spec, name), spec, rules, rows)
