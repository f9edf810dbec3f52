"""What the parties agree on before they align, and what they get."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.errors import InputError, suggest

METHODS = ("auto", "ecdh", "ot", "fuzzy")
COMPARISONS = ("fields", "rows")
MAX_IDS = 100_000_000
MAX_FUZZY_ROWS = 250_000
ECDH_UP_TO = 400  # IDs in all; beyond this the fixed cost of oblivious transfer has paid for itself

Index = NDArray[np.int64]


class OverlapError(InputError):
    """The parties have fewer IDs in common than they require."""


@dataclass(frozen=True)
class Terms:
    """How to align. Every party must give the same terms."""

    method: str = "auto"
    min_overlap: int = 1  # with fewer common rows, every party stops
    top_k: int = 1  # fuzzy: candidates for each of the active party's rows; 1 links one to one
    bands: int = 128  # fuzzy: MinHash bands a row
    band_size: int = 3  # fuzzy: MinHashes a band
    min_bands: int = 8  # fuzzy: agreeing bands that make two rows candidates
    compare: str = "fields"  # fuzzy: or "rows", which goes by the agreeing bands alone
    min_strength: float | None = None  # fuzzy: the least strength of a link; 0.5, or 0 for "rows"

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(
                f'Unknown alignment method "{self.method}". {suggest(str(self.method), METHODS)}'
            )
        self._check("min_overlap", 0, MAX_IDS)
        self._check("top_k", 1, 16)
        self._check("bands", 1, 1024)
        self._check("band_size", 1, 16)
        self._check("min_bands", 1, self.bands)
        if self.compare not in COMPARISONS:
            raise InputError(f'compare is {self.compare!r}. Give "fields" or "rows".')
        strength = self.min_strength
        if strength is not None and not (isinstance(strength, int | float) and 0 <= strength <= 1):
            raise InputError(f"min_strength is {strength!r}. Give a number from 0 to 1.")
        for name in ("top_k", "bands", "band_size", "min_bands", "compare", "min_strength"):
            if self.method != "fuzzy" and getattr(self, name) != getattr(Terms, name):
                raise InputError(
                    f'{name} applies to fuzzy matching only. Remove it, or set method = "fuzzy".'
                )

    def _check(self, name: str, least: int, most: int) -> None:
        value = getattr(self, name)
        if type(value) is not int or not least <= value <= most:
            raise InputError(f"{name} is {value!r}. Give a whole number from {least} to {most:,}.")

    @property
    def threshold(self) -> float:
        if self.min_strength is None:
            return 0.5 if self.compare == "fields" else 0.0
        return self.min_strength

    def as_stored(self, stored: Mapping[str, Any]) -> "Terms":
        """These terms, for going on with a stored run. One that has no `compare` compared whole rows."""
        if self.method == stored["method"] == "fuzzy" and stored.get("compare", "rows") == "rows":
            return replace(self, compare="rows")
        return self

    @property
    def max_size(self) -> int:
        return MAX_FUZZY_ROWS if self.method == "fuzzy" else MAX_IDS

    def check_run(self, parties: int, count_only: bool = False) -> None:
        """Refuses a run that no protocol here serves."""
        if parties > 2 and self.method == "fuzzy":
            raise InputError(f"Fuzzy matching is for two parties, not {parties}. Align on exact IDs instead.")
        if parties > 2 and count_only:
            raise InputError(
                f"Counting alone is for two parties, not {parties}. Count for one pair at a time."
            )
        if count_only and self.method not in ("auto", "ecdh"):
            raise InputError(
                f'Method "{self.method}" shows a party which rows match, so it cannot only count. '
                'Set method = "auto" or "ecdh".'
            )

    def method_for(self, sizes: Mapping[str, int], count_only: bool = False) -> str:
        """ECDH costs a curve operation for every ID of every party, so one large set rules it out."""
        if self.method != "auto":
            return self.method
        return "ecdh" if count_only or sum(sizes.values()) <= ECDH_UP_TO else "ot"


@dataclass(frozen=True)
class Alignment:
    """One party's result. All parties' rows are in one order, which comes from a public hash of the ID."""

    positions: Index  # of the common rows; in one-to-many linkage a passive party's best candidates
    method: str
    sizes: dict[str, int]  # each party's number of IDs
    candidates: Index | None = None  # one-to-many linkage, at the passive party: (rows, top_k) positions
    weights: NDArray[np.float64] | None = None  # of the candidates: each row sums to 1, and padding has 0
    strengths: NDArray[np.float64] | None = None  # fuzzy, at the active party: of each link, from 0 to 1
    notes: tuple[str, ...] = ()  # warnings for this party's user

    @property
    def is_partial(self) -> bool:
        """Whether every party has exact IDs that did not match, so that their spelling may have cost rows."""
        return self.method != "fuzzy" and len(self.positions) < min(self.sizes.values(), default=0)
