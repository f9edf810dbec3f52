"""vfl's models as scikit-learn estimators over one pooled table, for `GridSearchCV` and the like.

Every `fit` deals the columns to parties and runs the real protocol. All the data lies in one place, so this
is for choosing settings on rows that may be pooled, and protects nobody.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from parties.errors import InputError
from parties.party import Party
from vfl.analysis.levels import with_dealer_if_needed
from vfl.estimators.base import Estimator
from vfl.estimators.pooled import split_table

__all__ = ["VerticalClassifier", "VerticalRegressor"]

_LABEL, _WEIGHT = "vfl label", "vfl weight"


class _Vertical(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[str]

    def __init__(
        self,
        model: Estimator,
        columns: Mapping[str, Sequence[str | int]],
        options: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self.model, self.columns, self.options = model, columns, options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit(self, model: Estimator, x: Any, y: NDArray[Any], weights: Any) -> Self:
        check_consistent_length(x, y, weights)
        if "task" in model.parameter_names():
            model.set_params(task=model.get_params()["task"] or self._task)
        parties: list[Party] = self._parties(
            x, {_LABEL: y} | ({} if weights is None else {_WEIGHT: np.asarray(weights)})
        )
        self.model_ = model.fit(
            with_dealer_if_needed(parties) if model.terms().level.on_shares else parties, progress=False
        )
        self.n_features_in_ = np.shape(x)[1]
        return self

    def _scores(self, x: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self.model_.predict(self._parties(x, {}), progress=False)

    def _parties(self, x: Any, more: dict[str, NDArray[Any]]) -> list[Any]:
        frame = pd.DataFrame(x).infer_objects().reset_index(drop=True)
        if not isinstance(self.columns, Mapping):
            raise InputError('Give the columns by party, as in columns={"a": [...], "b": [...]}.')
        columns = {
            name: [_name(frame, c) for c in ([listed] if isinstance(listed, str | int) else listed)]
            for name, listed in self.columns.items()
        }
        options = dict(self.options or {})
        if _WEIGHT in more:
            active = next(iter(columns))
            options[active] = {**options.get(active, {}), "weight_column": _WEIGHT}
        return split_table(
            frame.rename(columns=str).assign(**more), label_column=_LABEL, columns=columns, options=options
        )


def _name(frame: pd.DataFrame, column: str | int) -> str:
    if column in frame or not isinstance(column, int | np.integer):
        return str(column)
    if not -frame.shape[1] <= column < frame.shape[1]:
        raise InputError(f"X has {frame.shape[1]} columns, so none is at position {column}. Count from 0.")
    return str(frame.columns[column])


class VerticalClassifier(ClassifierMixin, _Vertical):  # type: ignore[misc]
    """A vfl model as a scikit-learn classifier. Its parameters nest, as in `model__epochs`.

    Args:
        model: an estimator of vfl, which is cloned. The fitted one is `model_`.
        columns: each party's columns, by name or position. The first party is the active one.
        options: further keywords for each party, by its name.
    """

    _task = "classification"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_classification_targets(y := column_or_1d(y))
        self.classes_, codes = np.unique(y, return_inverse=True)
        model = clone(self.model)
        if isinstance(weights := model.get_params().get("class_weight"), Mapping):  # classes go in by number
            numbers = {name: code for code, name in enumerate(self.classes_.tolist())}
            model.set_params(class_weight={numbers.get(name, f"{name}?"): w for name, w in weights.items()})
        return self._fit(model, X, codes, sample_weight)

    def predict(self, X: Any) -> NDArray[Any]:
        chosen = self._scores(X)["prediction"].to_numpy(np.int64)
        return np.asarray(self.classes_[chosen])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        scores = self._scores(X)
        return np.asarray(scores[[f"p_{code}" for code in range(len(self.classes_))]], np.float64)


class VerticalRegressor(RegressorMixin, _Vertical):  # type: ignore[misc]
    """A vfl model as a scikit-learn regressor. It takes what `VerticalClassifier` does."""

    _task = "regression"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(clone(self.model), X, column_or_1d(y), sample_weight)

    def predict(self, X: Any) -> NDArray[np.float64]:
        return np.asarray(self._scores(X)["prediction"], np.float64)
