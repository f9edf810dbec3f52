"""One party's table, read and typed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from parties.data.names import header_key
from parties.data.parse.cells import MissingValues
from parties.data.parse.columns import Column
from parties.data.parse.id_warnings import sample_ids, spelling_notes
from parties.data.parse.ids import id_hint
from parties.data.parse.labels import Labels
from parties.data.parse.row_columns import RowColumns
from parties.data.read.frames import Frame
from parties.data.read.source import Source
from parties.data.spec import IdRules, TableSpec
from parties.data.text import as_text, tidy
from parties.data.vectors import Flags, Rows, among, concatenate, nullify

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """What `load` gives. Rows are in the source's order, less its empty ones."""

    origin: Source
    spec: TableSpec
    rules: IdRules
    id_text: list[pa.Array]  # each ID column as read
    ids: pa.Array  # canonical; null where the row can never match
    representative: Rows  # for each row, the row whose score it takes, or -1
    columns: list[Column]
    labels: Labels | None
    styles: dict[str, str]  # the separator, encoding, decimal mark and date order, where known
    keyed: dict[str, Column] = field(default_factory=dict)  # the spec's row_columns, by their key
    more_labels: tuple[Labels, ...] = ()  # after the first

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Table {self.source}: {len(self):,} rows>"

    @property
    def source(self) -> str:
        return self.origin.name

    @property
    def notes(self) -> list[str]:
        """Warnings for the table's owner. They quote its values, so they are never sent."""
        return self.origin.notes

    @property
    def array(self) -> NDArray[Any] | None:
        """The features, where they are images or the like and not columns."""
        return self.origin.array

    @property
    def labelled(self) -> Flags | None:
        """A row needs all its labels."""
        return np.all([each.cells.codes >= 0 for each in self.label_columns], axis=0) if self.labels else None

    @property
    def label_columns(self) -> tuple[Labels, ...]:
        return (self.labels, *self.more_labels) if self.labels else ()

    @property
    def has_many_labels(self) -> bool:
        """A list of one label counts."""
        return bool(self.more_labels) or isinstance(self.spec.label_column, list)

    @property
    def row_columns(self) -> RowColumns:
        return RowColumns(self.origin, self.spec, self.keyed)

    @property
    def directions(self) -> dict[str, int]:
        """The spec's `monotone`, under the names that this table has for those columns."""
        header = self.origin.header
        return {header.names[header.find(k, "monotone names")]: v for k, v in self.spec.monotone.items()}

    def id_frame(self) -> "pd.DataFrame":
        """The ID columns as read: text from a file, and a DataFrame's own values."""
        import pandas as pd

        reader, positions = self.origin.reader, self.origin.id_positions
        values = [reader.columns[p] for p in positions] if isinstance(reader, Frame) else self.id_text
        series = [
            v.to_pandas() if isinstance(v, pa.Array | pa.ChunkedArray) else pd.Series(v) for v in values
        ]
        names = [self.origin.header.names[position] for position in positions]
        return pd.DataFrame({name: s.reset_index(drop=True) for name, s in zip(names, series, strict=True)})

    def indexed(self, frame: "pd.DataFrame", rows: Rows) -> "pd.DataFrame":
        """A frame with a row for each of `rows`, under their index if the table came from pandas.

        A level named like an ID column, or any other column of the frame, loses its name: pandas refuses to
        merge on a name that is both.
        """
        if self.origin.index is None:
            return frame
        index, taken = self.origin.index.take(rows), {header_key(name) for name in frame.columns}
        names = [None if header_key(str(name)) in taken else name for name in index.names]
        return frame.set_axis(index.set_names(names))

    def text(self, columns: Sequence[str], key: str = "match_columns") -> pa.Table:
        """Any of the source's columns as tidy text, with nulls where missing. The source is read again."""
        return read_text(self.origin, self.spec, columns, key)

    def id_hint(self) -> str:
        """A sentence on the look of this table's IDs, for when few or none matched."""
        return id_hint(self.source, self.id_text, self.rules)

    def spelling_notes(self) -> list[str]:
        """Warnings of IDs that are spelled in several ways, for when some rows did not match."""
        return spelling_notes(self.source, sample_ids(self.id_text, len(self)), self.rules)


def read_text(
    source: Source, spec: TableSpec, columns: Sequence[str], key: str = "match_columns"
) -> pa.Table:
    positions = [source.header.find(name, f"{key} names") for name in columns]
    chunks = [[tidy(as_text(batch[p])) for p in positions] for batch in source.batches()]
    missing = MissingValues(spec).anywhere
    texts = [concatenate(column) for column in zip(*chunks, strict=True)]
    return pa.table([nullify(text, among(pc.utf8_lower(text), missing)) for text in texts], list(columns))


def as_rows(rows: Any) -> Rows:
    return np.asarray(rows, np.int64)
