"""The columns that say how a row counts: its weight, time, exposure and event, and whether it is held out."""

import datetime
from dataclasses import dataclass

import numpy as np

from parties.data.names import quoted
from parties.data.parse.columns import Column
from parties.data.read.source import Source
from parties.data.spec import TableSpec
from parties.data.vectors import Flags, Floats, Rows
from parties.errors import InputError

_HEAVIEST = 1e100  # so that squares stay finite


def kind_of(key: str, spec: TableSpec) -> str | None:
    """How the column of a key is read. With no `validation_from`, a time may be a date or a number."""
    if key != "time_column":
        return "number" if key in ("weight_column", "exposure_column") else "boolean"
    return (
        None
        if spec.validation_from is None
        else "date"
        if isinstance(spec.validation_from, str)
        else "number"
    )


@dataclass(frozen=True)
class RowColumns:
    """Each method checks only the rows that it is asked about, and gives None if its column is not named."""

    source: Source
    spec: TableSpec
    columns: dict[str, Column]  # by their key

    def weights(self, rows: Rows) -> Floats | None:
        if (values := self._values("weight_column", rows)) is not None:
            self._require(
                "weight_column", rows, (values >= 0) & (values < _HEAVIEST), "a weight of 0 or more"
            )
        return values

    def exposures(self, rows: Rows, *, positive: bool = False) -> Floats | None:
        """A row to score may have none at all. One to learn from would then say nothing."""
        if (values := self._values("exposure_column", rows)) is not None:
            sound = ((values > 0) if positive else (values >= 0)) & (values < 1e30)
            self._require(
                "exposure_column", rows, sound, f"a number {'above 0' if positive else 'of 0 or more'}"
            )
        return values

    def events(self, rows: Rows) -> Floats | None:
        if (flags := self._values("event_column", rows)) is not None:
            self._require("event_column", rows, np.isin(flags, (0, 1)), "true or false")
        return flags

    def times(self, rows: Rows) -> Floats | None:
        if (values := self._values("time_column", rows)) is not None:
            kind = kind_of("time_column", self.spec)
            wanted = f"a {kind}, as validation_from does" if kind else "a date, or the number of a period"
            self._require("time_column", rows, ~np.isnan(values), wanted)
        return values

    def held_out(self, rows: Rows) -> Flags | None:
        """Which rows the user has set aside for validation. An empty flag counts as false."""
        if (flags := self._values("validation_column", rows)) is not None:
            self._require(
                "validation_column", rows, np.isnan(flags) | np.isin(flags, (0, 1)), "true or false"
            )
            return np.asarray(flags == 1)
        if (start := self.spec.validation_from) is None or (times := self.times(rows)) is None:
            return None
        if isinstance(start, str):
            moment = datetime.datetime.fromisoformat(start)
            start = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() / 86_400
        return times >= start

    def _values(self, key: str, rows: Rows) -> Floats | None:
        if (column := self.columns.get(key)) is None:
            return None
        is_numeric = column.kind != "category" and len(column.values)
        return np.asarray(column.values[rows], np.float64) if is_numeric else np.full(len(rows), np.nan)

    def _require(self, key: str, rows: Rows, sound: Flags, wanted: str) -> None:
        if not sound.all():
            raise InputError(
                f"{self.source.name}: on row {self.source.row_number(rows[~sound].min())}, the {key} "
                f"{quoted(self.columns[key].name)} should hold {wanted}. Correct it, or remove the row."
            )
