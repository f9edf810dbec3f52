"""Cells that can be read in more than one style, such as 1,234 and 01/02/2024."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from parties.data.vectors import Flags, Floats


@dataclass(frozen=True)
class CandidateParses:
    """A column's distinct cells as numbers, in each style. NaN where a style cannot read a cell."""

    key: str  # the job key that names the style
    styles: dict[str, Floats]

    @cached_property
    def _count(self) -> Floats:
        return np.asarray(sum(~np.isnan(values) for values in self.styles.values()), np.float64)

    @property
    def readable(self) -> Flags:
        return self._count > 0

    @cached_property
    def evidence(self) -> dict[str, int]:
        """For each style that alone can read some cell, such a cell."""
        alone = {style: ~np.isnan(values) & (self._count == 1) for style, values in self.styles.items()}
        return {style: int(cells.argmax()) for style, cells in alone.items() if cells.any()}

    @property
    def ambiguous(self) -> int | None:
        """A cell whose value depends on the style."""
        first, *others = self.styles.values()
        differs = np.any([values != first for values in others], axis=0) & (self._count > 1)
        return int(differs.argmax()) if differs.any() else None
