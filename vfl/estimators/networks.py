"""SplitVFL and AggVFL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from parties.errors import InputError
from parties.net import Roster
from vfl.estimators.base import Estimator
from vfl.methods import METHODS
from vfl.plan.level import Level
from vfl.plan.options import OptionTable
from vfl.plan.terms import AdditiveTerms, Modules, NetworkTerms

if TYPE_CHECKING:
    import pandas as pd

    from vfl.runtime.family import Family


class _Network(Estimator):
    terms_class = NetworkTerms

    @staticmethod
    def load_family() -> Family:
        from vfl.networks import family

        return family

    @classmethod
    def restored(cls, terms: dict[str, Any], *rest: Any) -> Self:
        # A user's own method did its work in training, and a folder holds no code.
        known = [method for method in terms["methods"] if method.get("kind") in METHODS]
        return super().restored({**terms, "methods": known}, *rest)


class LinearModel(_Network):
    """What aggVFL and a scorecard have in common."""

    def coefficients(self, party: str) -> pd.DataFrame:
        """By feature: one party's `coefficient`, `std_error` and `p_value`, in the units of its columns.

        They come from that party's own part where it is here, and else from what it shared in training.
        """
        from vfl.review.variables import coefficients

        self._own_part()
        return coefficients(self.parts_, party)

    def _variables(self) -> dict[str, pd.DataFrame]:
        from vfl.review.variables import known_coefficients

        return known_coefficients(self._own_part())


class AggVFL(LinearModel):
    """A model in which each party's bottom gives logits or values, and their sum is the prediction.

    With the default bottoms this is linear or logistic regression on the joined columns.

    Args:
        level: "P0" to "P4", or a level object with options, such as `P2(key_bits=3072)`.
        epochs: passes over the training rows; by default 10, or as many as give enough steps.
        batch_size: rows in a step; by default 256, or what the level's batch rule asks for.
        learning_rate: of the default optimiser. By default it follows from the model and the run's length.
        learning_rate_decay: let that rate fall to zero along a half cosine.
        weight_decay: adds weight_decay/2 · ‖W‖² to the loss. By default it shrinks as the rows grow.
        l1: adds l1 · ‖W‖₁ to the loss.
        validation_fraction: the share of the labelled rows that is held out.
        early_stopping: stop once the validation loss has not improved for a while, and keep the best model.
        patience: how many epochs that while lasts.
        task: "classification" or "regression", where the labels leave it open.
        class_weight: "balanced", or a weight for each class.
        allow_small_batches: accept batches whose gradients give their rows away.
        baseline: also train the active party alone, for `baseline_` and for fallback scores.
        align: how IDs are matched: the keys of a job's `[align]` table, as a dict.
        id_format: "email", "phone" or "hex" gives such IDs one spelling before they are compared.
        partners: "any" also trains on and scores the rows that only some passive parties hold.
        methods: training methods from `vfl.methods`, as objects, kinds or tables.
        random_state: orders the batches and, with each party's own data, seeds its weights.
        folds: also cross-validate on this many parts of the training rows, for `report_["cross_validation"]`.
        calibration: fit the probabilities to the validation rows, as class weights call for.
        threshold: of two classes, predict the second from this probability on; by default 0.5.
        standard_errors: work them out for `coefficients`. By default up to plain P2, for few features.
        loss: "focal", "poisson", "tweedie", "huber", "quantile" or "cox"; a table with `kind` and options; or
            a function of outputs and labels that gives one value a row. docs/losses.md explains each.
        metrics: your own, by name: functions of the labels and the predictions.
    """

    model = "agg"
    terms_class = AdditiveTerms

    def __init__(
        self,
        *,
        level: str | Level | OptionTable = "P2",
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        learning_rate_decay: bool = True,
        weight_decay: float | None = None,
        l1: float = 0.0,
        validation_fraction: float = 0.2,
        early_stopping: bool = False,
        patience: int = 3,
        task: str | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        allow_small_batches: bool = False,
        baseline: bool = True,
        align: Any = None,
        id_format: str | None = None,
        partners: str = "all",
        methods: Sequence[Any] = (),
        random_state: int = 0,
        folds: int | None = None,
        calibration: bool = False,
        threshold: float | None = None,
        standard_errors: bool | None = None,
        loss: Any = None,
        metrics: Mapping[str, Any] | None = None,
    ) -> None:
        self._store(locals())


class SplitVFL(_Network):
    """A network whose head, at the active party, takes its features and the passive parties' embeddings.

    Args:
        level: "P0" to "P4", or a level object with options, such as `P2(key_bits=3072)`.
        head: any torch module, or the widths of its hidden layers; by default (64, 32), and a smaller
            one on shares. It maps the active party's embedding and the others' to logits or values.
        embedding_size: the outputs of a default bottom. Left at 8, the stock model on shares has its own.
        combine: the head takes the "sum" of the passive parties' embeddings, or "concat" of them.
        epochs: passes over the training rows; by default 10, or as many as give enough steps.
        batch_size: rows in a step; by default 256, or what the level's batch rule asks for.
        learning_rate: of the default optimiser. By default it follows from the model and the run's length.
        learning_rate_decay: let that rate fall to zero along a half cosine.
        weight_decay: adds weight_decay/2 · ‖W‖² to the loss. By default it shrinks as the rows grow.
        l1: adds l1 · ‖W‖₁ to the loss.
        validation_fraction: the share of the labelled rows that is held out.
        early_stopping: stop once the validation loss has not improved for a while, and keep the best model.
        patience: how many epochs that while lasts.
        task: "classification" or "regression", where the labels leave it open.
        class_weight: "balanced", or a weight for each class.
        allow_small_batches: accept batches whose gradients give their rows away.
        baseline: also train the active party alone, for `baseline_` and for fallback scores.
        align: how IDs are matched: the keys of a job's `[align]` table, as a dict.
        id_format: "email", "phone" or "hex" gives such IDs one spelling before they are compared.
        partners: "any" also trains on and scores the rows that only some passive parties hold.
        methods: training methods from `vfl.methods`, as objects, kinds or tables.
        random_state: orders the batches and, with each party's own data, seeds its weights.
        folds: also cross-validate on this many parts of the training rows, for `report_["cross_validation"]`.
        calibration: fit the probabilities to the validation rows, as class weights call for.
        threshold: of two classes, predict the second from this probability on; by default 0.5.
        loss: "focal", "poisson", "tweedie", "huber", "quantile" or "cox"; a table with `kind` and options; or
            a function of outputs and labels that gives one value a row. docs/losses.md explains each.
        metrics: your own, by name: functions of the labels and the predictions.
    """

    model = "split"
    head: Any

    def __init__(
        self,
        *,
        level: str | Level | OptionTable = "P2",
        head: Any = None,
        embedding_size: int = 8,
        combine: str = "sum",
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        learning_rate_decay: bool = True,
        weight_decay: float | None = None,
        l1: float = 0.0,
        validation_fraction: float = 0.2,
        early_stopping: bool = False,
        patience: int = 3,
        task: str | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        allow_small_batches: bool = False,
        baseline: bool = True,
        align: Any = None,
        id_format: str | None = None,
        partners: str = "all",
        methods: Sequence[Any] = (),
        random_state: int = 0,
        folds: int | None = None,
        calibration: bool = False,
        threshold: float | None = None,
        loss: Any = None,
        metrics: Mapping[str, Any] | None = None,
    ) -> None:
        self._store(locals())

    def modules_for(self, name: str, roster: Roster) -> Modules:
        if "head" in roster.names:
            raise InputError('"head" names the head among a model\'s modules. Give that party another name.')
        level = self.terms().level
        if name != roster.active and not level.shows_labels:  # and with them the head
            return {}
        return {"head": self.head}
