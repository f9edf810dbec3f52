"""A party's table read once for alignment: only a hash of each ID stays in memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from parties import data
from parties.crypto.symmetric import Blocks
from parties.data.names import Header
from parties.data.parse.cells import MissingValues
from parties.data.parse.id_warnings import sample_ids, spelling_notes
from parties.data.parse.ids import combine
from parties.data.text import tidy
from parties.data.vectors import among, concatenate, nullify
from parties.errors import InputError
from psi.keys import HashedIds, order
from psi.spool import Spool
from psi.terms import MAX_FUZZY_ROWS, Index


@dataclass(frozen=True)
class ScannedTable:
    ids: HashedIds
    rows: Spool  # every cell as it was read
    fields: pa.Table | None
    notes: list[str]
    hint: str  # the look of the IDs, for when none match
    id_columns: list[int]
    spelling_notes: Callable[[], list[str]]  # for when some rows do not match


@contextmanager
def open_table(
    scan: data.Scan, spec: data.TableSpec, rules: data.IdRules, match_columns: Sequence[str] = ()
) -> Iterator[ScannedTable]:
    header = Header(scan.source, scan.names)
    id_columns = [header.find(name, "id_column names") for name in spec.id_columns]
    matched = [header.find(name, "match_columns names") for name in match_columns]
    with closing(Spool()) as spool:
        parts, samples = [], []
        for batch in scan:
            parts.append(HashedIds.of(combine(batch.select(id_columns).columns, rules)))
            spool.append(batch)
            samples.append(sample_ids(batch.select(id_columns).columns, spool.rows))
            if matched and spool.rows > MAX_FUZZY_ROWS:
                raise InputError(
                    f"{scan.source} has over {MAX_FUZZY_ROWS:,} rows, the limit for fuzzy matching. "
                    "Split the files by something that the parties agree on, such as a region."
                )
        ids = HashedIds(np.concatenate([p.digests for p in parts]), np.concatenate([p.usable for p in parts]))
        del parts
        filled = len(ids.digests)
        if not filled:
            raise InputError(f"{scan.source}: every ID is blank. Check id_column.")
        ids = _without_repeats(ids, spec.duplicates, scan, spool, id_columns)
        notes = data.id_notes(scan.source, spec.duplicates, spool.rows - filled, filled - len(ids.digests))
        fields = _fields(spool, matched, spec).rename_columns(list(match_columns)) if matched else None
        hint = data.id_hint(scan.source, spool[0].select(id_columns).columns, rules)
        sample = [concatenate(chunks) for chunks in zip(*samples, strict=True)]
        spellings = partial(spelling_notes, scan.source, sample_ids(sample, len(sample[0])), rules)
        yield ScannedTable(ids, spool, fields, scan.notes + notes, hint, id_columns, spellings)


def _fields(spool: Spool, columns: list[int], spec: data.TableSpec) -> pa.Table:
    """As `Table.text` gives them, so that `align` and `train` make the same links."""
    missing = MissingValues(spec).anywhere
    texts = [tidy(concatenate([batch.column(column) for batch in spool])) for column in columns]
    cells = [nullify(text, among(pc.utf8_lower(text), missing)) for text in texts]
    return pa.Table.from_arrays(cells, [str(column) for column in columns])


def _without_repeats(
    ids: HashedIds, policy: str, scan: data.Scan, spool: Spool, columns: list[int]
) -> HashedIds:
    def refuse(first: int, second: int) -> InputError:
        rows = ids.rows(suspects[[first, second]])
        parts = [column[0].as_py() for column in next(spool.take(rows[1:])).select(columns).columns]
        return data.duplicate_error(scan.source, parts, *map(scan.row_number, rows))

    suspects = ids.suspects()
    if not len(suspects):
        return ids
    chosen = data.representatives(_groups(ids.digests[suspects]), policy, refuse)
    return ids.without(suspects[chosen != np.arange(len(suspects))])


def _groups(keys: Blocks) -> Index:
    """A number for each key, the same for equal keys."""
    rows = order(keys)
    groups = np.zeros(len(keys), np.int64)
    groups[rows[1:]] = np.cumsum(np.any(keys[rows[1:]] != keys[rows[:-1]], axis=1))
    return groups
