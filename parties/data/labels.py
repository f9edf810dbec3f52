"""The label column: its values in the user's spelling, and as numbers where they are such."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from parties.data.cells import Cells, Gaps
from parties.data.names import counted, quoted
from parties.data.numbers import read_booleans, read_numbers
from parties.data.source import Source
from parties.data.styles import Styles
from parties.data.vectors import Floats, lengths, to_arrow, to_numpy

Label: TypeAlias = str | int | float | bool


@dataclass(frozen=True)
class Labels:
    name: str
    cells: Cells
    numbers: Floats  # one for each distinct cell; NaN for a word
    stored_as_text: bool  # in a source that has types, so that "1" is not the number 1


class LabelDraft:
    """Labels as read, less the spellings of a gap that suit their kind."""

    def __init__(self, name: str, cells: Cells, stored: pa.DataType, gaps: Gaps) -> None:
        self.name, self._stored, self._gaps = name, stored, gaps
        self._all = cells
        self.cells = cells.without(gaps.among_numbers)
        self.readings = read_numbers(self.cells.distinct)
        words = ~self.readings.readable & np.isnan(read_booleans(self.cells.distinct))
        self.is_numeric = self.readings.readable.sum() > words.sum()
        if words.any() or len(self.cells.distinct) < 2:  # "none" and "-" may then be classes
            self.cells = cells.without(gaps.anywhere)
            self.readings = read_numbers(self.cells.distinct)

    def finish(self, source: Source, styles: Styles) -> Labels:
        cells, typed = self.cells, source.reader.header_row == 0
        numbers = self.readings.styles["."]
        if self.is_numeric and not (pa.types.is_floating(self._stored) or pa.types.is_decimal(self._stored)):
            styles.witness(self.readings)
            numbers = styles.settle(self.name, cells, self.readings)
        if (absent := np.isin(numbers, self._gaps.numbers)).any():
            cells, numbers = (
                cells.without(np.array(cells.distinct.to_pylist())[absent].tolist()),
                numbers[~absent],
            )
        return Labels(self.name, cells, numbers, typed and pa.types.is_large_string(self._stored))

    def notes(self, source: str, labels: Labels) -> list[str]:
        gaps = ~to_numpy(pc.is_in(self._all.distinct, value_set=labels.cells.distinct), np.bool_)
        if not gaps.any():
            return []
        note = (
            f"{source}: {counted(self._all.counts[gaps].sum(), 'row')} with no label will not be trained on."
        )
        if words := sorted(
            self._all.distinct.filter(to_arrow(gaps & (lengths(self._all.distinct) > 0))).to_pylist()
        ):
            note += f" If {quoted(words[0])} is a class, list it in not_missing."
        return [note]
