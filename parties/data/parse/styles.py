"""Deciding a column's decimal mark or date order: by the job, its own cells, or the rest of the file."""

from collections.abc import Mapping

import numpy as np

from parties.data.names import quoted
from parties.data.parse.candidates import CandidateParses
from parties.data.parse.cells import Cells
from parties.data.read.source import Source
from parties.data.spec import TableSpec
from parties.data.vectors import Flags, Floats
from parties.errors import InputError

_QUESTIONS = {
    "decimal": ("may be a fraction or a whole number with a thousands separator", '"." or ","'),
    "date_order": ("may have the day or the month first", '"dmy" or "mdy"'),
}


class Styles:
    """How one file writes numbers and dates. `learned` is how the training file did."""

    def __init__(
        self, source: Source, spec: TableSpec, learned: Mapping[str, str], proved: Mapping[str, str]
    ) -> None:
        self._source = source
        self._given = {"decimal": spec.decimal, "date_order": spec.date_order}
        # Another separator suggests another locale.
        same = learned.get("separator") == (source.separator or "")
        self._learned = learned if same else {}
        self._proved = {key: {proved[key]} if key in proved else set() for key in _QUESTIONS}

    def add_evidence(self, parses: CandidateParses | None, mark: str | None = None) -> None:
        """Takes one column's evidence: its candidate parses, or the decimal mark of its plain numbers."""
        if parses is not None:
            self._proved[parses.key].update(parses.evidence)
        if mark is not None:
            self._proved["decimal"].add(mark)

    def known(self) -> dict[str, str]:
        """The separator, any older encoding, and the styles that the job gives or all columns agree on."""
        agreed = {key: min(styles) for key, styles in self._proved.items() if len(styles) == 1}
        agreed["separator"] = self._source.separator or ""
        if not self._source.encoding.startswith("utf"):
            agreed["encoding"] = self._source.encoding
        return agreed | {key: style for key, style in self._given.items() if style}

    def where(self, name: str, cells: Cells, which: Flags | int) -> str:
        """The first of some distinct cells, with its place."""
        row = cells.first_row(np.arange(len(cells.distinct)) == which if isinstance(which, int) else which)
        value = quoted(cells.distinct[cells.codes[row]].as_py())
        return f"{value} on row {self._source.row_number(row)} of column {quoted(name)}"

    def resolve(self, name: str, cells: Cells, parses: CandidateParses) -> Floats:
        """The value of each distinct cell. Call `add_evidence` for every column first."""
        key, evidence, ambiguous = parses.key, parses.evidence, parses.ambiguous
        question, choices = _QUESTIONS[key]
        if given := self._given[key]:
            return parses.styles[given]
        if ambiguous is None:
            return np.asarray(np.fmax.reduce(list(parses.styles.values())))
        if len(evidence) > 1:
            first, second = (self.where(name, cells, cell) for cell in evidence.values())
            raise InputError(
                f"{self._source.name}: {first} and {second} are written in different styles. "
                f"Make them alike, or set {key} = {choices} to take the others as missing."
            )
        if style := next(iter(evidence), None) or self.known().get(key):
            return parses.styles[style]
        cell = cells.distinct[ambiguous].as_py()
        problem = f"{self._source.name}: {self.where(name, cells, ambiguous)} {question}"
        style = self._conventional(key, cell) or self._learned.get(key)
        if style not in parses.styles:
            raise InputError(f"{problem}. Set {key} = {choices}.")
        self._source.notes.append(
            f'{problem}. It was read with {key} = "{style}"; set {key} if that is wrong.'
        )
        return parses.styles[style]

    def _conventional(self, key: str, cell: str) -> str | None:
        if key == "date_order":
            return "dmy" if cell.split()[0].count(".") >= 2 else None
        # Where commas separate cells they rarely mark decimals, and programs write a point.
        separator = self._source.separator
        return "." if separator == "," or ("." in cell and separator != ";") else None
