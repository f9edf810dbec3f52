"""The terms of SecureBoost."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from parties.errors import InputError
from vfl.plan.options import Count, Fraction, NonNegative, Option
from vfl.plan.terms import Terms

DEFAULT_ROUNDS, SHARED_ROUNDS = 100, 40
# The defaults that depend on the level. On shares a tree is grown full, and every node of it costs.
DEFAULTS = {"learning_rate": 0.15, "max_depth": 6, "max_bins": 255}
SHARED_DEFAULTS = {"learning_rate": 0.3, "max_depth": 4, "max_bins": 64}
SHARED_CANDIDATES = 360  # by default, unless max_bins is given
MAX_BINS = 255  # and one for missing values, so that a bin is a byte
_LEAST_SAMPLE = 2_000  # by default; fewer rows are cheap enough to use all


@dataclass(frozen=True, kw_only=True)
class Goss(Option):
    """Gradient-based one-side sampling (Ke et al., NeurIPS 2017).

    Args:
        top: the share of the rows, those with the largest gradients, that every tree keeps.
        rest: the share of the rows that is drawn from the others, and weighted to stand for them.
    """

    top: Annotated[float, Field(gt=0, lt=1)] = 0.2
    rest: Annotated[float, Field(gt=0, lt=1)] = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top + self.rest > 1:
            raise InputError(
                f"goss takes top = {self.top} and rest = {self.rest} of the rows. Keep to 1 in all."
            )


@dataclass(frozen=True, kw_only=True)
class BoostTerms(Terms):
    """The terms of SecureBoost, which `vfl.SecureBoost` describes."""

    takes_init = True

    patience: Count = 10
    learning_rate: Fraction = 0.15
    max_depth: Annotated[int, Field(ge=1, le=12)] = 6
    max_bins: Annotated[int, Field(ge=2, le=MAX_BINS)] = MAX_BINS
    max_candidates: Count | None = None
    min_node_size: Count = 20
    min_gain: NonNegative = 2.0
    l2: NonNegative = 10.0
    l1: NonNegative = 0.0
    row_fraction: Fraction | None = None
    column_fraction: Fraction = 1.0
    goss: Goss | None = None
    own_trees: Annotated[int, Field(ge=0)] = 0
    methods: tuple[Option, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.goss and self.row_fraction is not None:
            raise InputError("goss and row_fraction both choose a tree's rows. Keep one.")
        if self.own_trees >= self.rounds:
            raise InputError(
                f"own_trees = {self.own_trees} leaves none of the {self.rounds} trees to the other parties. "
                "Lower it, or raise epochs."
            )

    @property
    def rounds(self) -> int:
        return self.epochs or (SHARED_ROUNDS if self.level.on_shares else DEFAULT_ROUNDS)

    @property
    def key_bits(self) -> int | None:
        """None where gradients go in the clear."""
        return self.level.paillier_bits if self.level.encrypts_gradients else None

    def sample_size(self, rows: int) -> int:
        """How many of the training rows choose one tree's splits."""
        if self.goss:
            return round((self.goss.top + self.goss.rest) * rows)
        if self.row_fraction is None:
            return max(2 * rows // 3 if self.level.on_shares else rows // 2, min(rows, _LEAST_SAMPLE))
        return round(self.row_fraction * rows)
