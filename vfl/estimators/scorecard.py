"""Scorecard."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from vfl.estimators.networks import LinearModel
from vfl.plan.level import Level
from vfl.plan.options import OptionTable
from vfl.plan.terms import ScorecardTerms

if TYPE_CHECKING:
    import pandas as pd


class Scorecard(LinearModel):
    """Logistic regression on binned columns, whose scores come with points. It is for two classes.

    Args:
        level: "P0" to "P4", or a level object with options.
        bins: the most bins of a column, beside one for its missing values.
        min_bin_fraction: the least share of the training rows in a bin.
        base_score: the points of a row whose odds against the positive class are `base_odds`.
        base_odds: those odds, to 1.
        points_to_double: the points that double those odds.
        epochs: passes over the training rows; by default as many as reach the optimum.
        batch_size: rows in a step; by default what the level's batch rule asks for.
        weight_decay: a penalty on the whitened weights. 0 gives the plain maximum of the likelihood.
        validation_fraction: the share of the labelled rows that is held out.
        class_weight: "balanced", or a weight for each class.
        allow_small_batches: accept batches and class counts that give their rows away.
        baseline: also train the active party alone, for `baseline_` and for fallback scores.
        align: how IDs are matched: the keys of a job's `[align]` table, as a dict.
        id_format: "email", "phone" or "hex" gives such IDs one spelling before they are compared.
        methods: such as `["select_features"]`.
        random_state: orders the batches and, with each party's own data, seeds its weights.
        folds: also cross-validate on this many parts of the training rows, for `report_["cross_validation"]`.
        calibration: fit the probabilities to the validation rows, as class weights call for.
        threshold: of two classes, predict the second from this probability on; by default 0.5.
        standard_errors: work them out for `coefficients`. By default up to plain P2.
    """

    model = "scorecard"
    terms_class = ScorecardTerms

    def __init__(
        self,
        *,
        level: str | Level | OptionTable = "P2",
        bins: int = 10,
        min_bin_fraction: float = 0.02,
        base_score: float = 600.0,
        base_odds: float = 50.0,
        points_to_double: float = 20.0,
        epochs: int | None = None,
        batch_size: int | None = None,
        weight_decay: float | None = None,
        validation_fraction: float = 0.2,
        class_weight: str | Mapping[Any, float] | None = None,
        allow_small_batches: bool = False,
        baseline: bool = True,
        align: Any = None,
        id_format: str | None = None,
        methods: Sequence[Any] = (),
        random_state: int = 0,
        folds: int | None = None,
        calibration: bool = False,
        threshold: float | None = None,
        standard_errors: bool | None = None,
    ) -> None:
        self._store(locals())

    def points(self, party: str) -> pd.DataFrame:
        """One party's own table of `column`, `bin`, `share` of the training rows and `points`.

        A row's points are the sum, over all parties, of each one's `base` and of the bins that it falls in.
        """
        from vfl.review.variables import points

        self._own_part()
        return points(self.parts_, self.part(party))

    def _variables(self) -> dict[str, pd.DataFrame]:
        part = self._own_part()
        if self.terms_.level.keeps_weights_shared:
            return {}
        return {f"Points of {part.name}": self.points(part.name).set_index("column")} | super()._variables()
