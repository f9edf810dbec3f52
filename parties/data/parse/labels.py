"""The label column: its values in the user's spelling, and as numbers where they are such."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from parties.data.names import counted, quoted
from parties.data.parse.cells import Cells, MissingValues
from parties.data.parse.numbers import read_booleans, read_numbers
from parties.data.parse.styles import Styles
from parties.data.read.source import Source
from parties.data.vectors import Floats, lengths, to_arrow, to_numpy

Label: TypeAlias = str | int | float | bool


@dataclass(frozen=True)
class Labels:
    name: str
    cells: Cells
    numbers: Floats  # one for each distinct cell; NaN for a word
    stored_as_text: bool  # in a source that has types, so that "1" is not the number 1


class PendingLabels:
    """Labels as read, less the spellings of a missing value that suit their kind."""

    def __init__(self, name: str, cells: Cells, stored: pa.DataType, missing: MissingValues) -> None:
        self.name, self._stored, self._missing = name, stored, missing
        self._all = cells
        self.cells = cells.without(missing.among_numbers)
        self.parses = read_numbers(self.cells.distinct)
        words = ~self.parses.readable & np.isnan(read_booleans(self.cells.distinct))
        self.is_numeric = self.parses.readable.sum() > words.sum()
        if words.any() or len(self.cells.distinct) < 2:  # "none" and "-" may then be classes
            self.cells = cells.without(missing.anywhere)
            self.parses = read_numbers(self.cells.distinct)

    def finish(self, source: Source, styles: Styles) -> Labels:
        cells, typed = self.cells, source.reader.header_row == 0
        numbers = self.parses.styles["."]
        if self.is_numeric and not (pa.types.is_floating(self._stored) or pa.types.is_decimal(self._stored)):
            styles.add_evidence(self.parses)
            numbers = styles.resolve(self.name, cells, self.parses)
        if (absent := np.isin(numbers, self._missing.numbers)).any():
            cells = cells.without(np.array(cells.distinct.to_pylist())[absent].tolist())
            numbers = numbers[~absent]
        return Labels(self.name, cells, numbers, typed and pa.types.is_large_string(self._stored))

    def notes(self, source: str, labels: Labels) -> list[str]:
        missing = ~to_numpy(pc.is_in(self._all.distinct, value_set=labels.cells.distinct), np.bool_)
        if not missing.any():
            return []
        rows = counted(self._all.counts[missing].sum(), "row")
        note = f"{source}: {rows} with no label will not be trained on."
        spelled = missing & (lengths(self._all.distinct) > 0)
        if words := sorted(self._all.distinct.filter(to_arrow(spelled)).to_pylist()):
            note += f" If {quoted(words[0])} is a class, list it in not_missing."
        return [note]
