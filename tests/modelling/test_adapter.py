"""scikit-learn's tools over a pooled table."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from tests.modelling.lenders import COLUMNS, book
from vfl.sklearn import VerticalClassifier, VerticalRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.slow
def test_grid_search_and_cross_validation():
    frame = book(900).set_index("id").sample(frac=1, random_state=0)
    y = frame.pop("y").map({0: "repaid", 1: "bad"})
    model = VerticalClassifier(vfl.SplitVFL(level="P1", epochs=8, baseline=False), columns=COLUMNS)
    search = GridSearchCV(model, {"model__learning_rate": [1e-7, 0.02]}, scoring="roc_auc", cv=2).fit(
        frame, y
    )
    assert search.best_params_ == {"model__learning_rate": 0.02}
    assert search.best_score_ > 0.6
    assert list(search.classes_) == ["bad", "repaid"]
    assert set(search.predict(frame)) <= {"bad", "repaid"}
    assert is_classifier(model)
    assert model.model.learning_rate is None
    assert CalibratedClassifierCV(clone(model), cv=2).fit(frame, y).predict_proba(frame).shape == (900, 2)


@pytest.mark.slow
def test_a_regressor_of_an_array_in_a_pipeline_with_weights():
    x = np.random.default_rng(0).normal(size=(600, 4))
    y = np.round(x @ [1, 0, 2, -1])  # few whole numbers, which would otherwise be classes
    model = VerticalRegressor(
        vfl.SecureBoost(level="P1", epochs=25, baseline=False), {"a": [0, 1], "b": [2, 3]}
    )
    assert is_regressor(model)
    assert cross_val_score(make_pipeline(StandardScaler(), model), x, y, cv=2).min() > 0.6
    assert model.fit(x, y, sample_weight=np.where(y > 0, 1, 1e-6)).predict(x).min() > 0


def test_split_table_numbers_the_rows_and_names_its_faults():
    frame = book(50)
    bank, telco = vfl.split_table(frame, label_column="y", columns={"bank": ["id", "age"], "telco": "spend"})
    assert (bank.role, list(bank.data), list(telco.data)) == (
        "active",
        ["id", "age", "y", "id_"],
        ["spend", "id_"],
    )
    for columns, words in (
        ({"a": ["age"], "b": ["spent"]}, '"spend"'),
        ({"a": [], "b": ["y"]}, "The label"),
        ({"a": []}, "two or more"),
    ):
        with pytest.raises(vfl.InputError, match=words):
            vfl.split_table(frame, label_column="y", columns=columns)
