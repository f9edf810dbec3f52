"""What the parties agree on before they align, and what they get."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from parties.errors import InputError, suggest
from parties.options import Refusal, check_fields

METHODS = ("auto", "ecdh", "ot", "fuzzy", "vole")  # parties compare a method's place here
COMPARISONS = ("fields", "rows")
MAX_IDS = 100_000_000
MAX_FUZZY_ROWS = 250_000
MAX_HIDDEN_IDS = 4_000_000
ECDH_UP_TO = 400  # IDs in all; beyond this the fixed cost of oblivious transfer has paid for itself
VOLE_FROM = 100_000  # IDs of the party that asks; from here VOLE saves well more than its set-up's 4 MB

Index = NDArray[np.int64]

_GIVE = "{name} is {value}. Give "
_BANDS = _GIVE + "a whole number from 1 to {options.bands:,}."
_Comparison = Annotated[Literal["fields", "rows"], Refusal(_GIVE + '"fields" or "rows".')]
_Reveal = Annotated[Literal["ids", "count"], Refusal(_GIVE + '"ids" or "count".')]
_Strength = Annotated[float | None, Field(ge=0, le=1), Refusal(_GIVE + "a number from 0 to 1.")]


def _whole(least: int, most: int) -> tuple[object, Refusal]:
    return Field(ge=least, le=most), Refusal(_GIVE + f"a whole number from {least} to {most:,}.")


class OverlapError(InputError):
    """The parties have fewer IDs in common than they require."""


@dataclass(frozen=True)
class Terms:
    """How to align. Every party must give the same terms."""

    method: str = "auto"
    min_overlap: Annotated[int, *_whole(0, MAX_IDS)] = 1  # with fewer common rows, every party stops
    # The rest are for fuzzy matching.
    top_k: Annotated[int, *_whole(1, 16)] = 1  # candidates for each of the active party's rows
    bands: Annotated[int, *_whole(1, 1024)] = 128  # MinHash bands a row
    band_size: Annotated[int, *_whole(1, 16)] = 3  # MinHashes a band
    min_bands: Annotated[int, Field(ge=1), Refusal(_BANDS)] = 8  # agreeing ones make two rows candidates
    compare: _Comparison = "fields"  # or "rows", which goes by the agreeing bands alone
    min_strength: _Strength = None  # the least strength of a link; 0.5, or 0 for "rows"
    reveal: _Reveal = "ids"  # or "count", with which nobody learns which IDs are common

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(
                f'Unknown alignment method "{self.method}". {suggest(str(self.method), METHODS)}'
            )
        check_fields(self)
        if self.min_bands > self.bands:
            raise InputError(_BANDS.format(name="min_bands", value=self.min_bands, options=self))
        for name in ("top_k", "bands", "band_size", "min_bands", "compare", "min_strength"):
            if self.method != "fuzzy" and getattr(self, name) != getattr(Terms, name):
                raise InputError(
                    f'{name} applies to fuzzy matching only. Remove it, or set method = "fuzzy".'
                )

    @property
    def hides_rows(self) -> bool:
        return self.reveal == "count"

    @property
    def threshold(self) -> float:
        if self.min_strength is None:
            return 0.5 if self.compare == "fields" else 0.0
        return self.min_strength

    def as_stored(self, stored: Mapping[str, object]) -> "Terms":
        """These terms, for going on with a stored run. One that has no `compare` compared whole rows."""
        if self.method == stored["method"] == "fuzzy" and stored.get("compare", "rows") == "rows":
            return replace(self, compare="rows")
        return self

    @property
    def max_size(self) -> int:
        if self.hides_rows:
            return MAX_HIDDEN_IDS
        return MAX_FUZZY_ROWS if self.method == "fuzzy" else MAX_IDS

    def check_size(self, party: str, ids: int) -> None:
        if ids > self.max_size:
            way = 'reveal = "count"' if self.hides_rows else f'method "{self.method}"'
            raise InputError(
                f'Party "{party}" has {ids:,} rows, and {way} takes '
                f"{self.max_size:,} at most. Split the files by something agreed, such as a region."
            )

    def check_run(self, parties: int, count_only: bool = False) -> None:
        """Refuses a run that no protocol here serves."""
        if self.hides_rows and (parties > 2 or self.method not in ("auto", "ecdh")):
            raise InputError(
                'reveal = "count" is for two parties with exact IDs, under method "auto" or "ecdh". '
                "Change those, or remove it."
            )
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
        """ECDH costs a curve operation for every ID of every party, so one large set rules it out.

        VOLE saves bytes for each ID of the party that asks: the smaller of two, or else the active one,
        whose size comes first.
        """
        if self.method != "auto":
            return self.method
        counts = list(sizes.values())
        if count_only or sum(counts) <= ECDH_UP_TO:
            return "ecdh"
        return "vole" if (min(counts) if len(counts) == 2 else counts[0]) >= VOLE_FROM else "ot"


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
