"""P2 grows P1's trees, P1 those of one party with all columns, and that party scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from parties.crypto.paillier import available_backends
from tests.tables import frames
from tests.trees.tables import assert_same_model, fit, forest_of, mixed
from vfl.trees import encrypted
from vfl.trees.prediction import ALONE, Stored

CASES = [
    ("binary", 2, {"class_weight": "balanced", "row_fraction": 0.6}),
    ("multiclass", 3, {"column_fraction": 0.4, "max_bins": 16}),
    ("regression", 3, {"goss": {"top": 0.3, "rest": 0.3}, "l1": 0.5, "max_depth": 4}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "parties", "terms"), CASES)
def test_p2_grows_the_trees_of_p1(task, parties, terms, monkeypatch):
    monkeypatch.setattr(encrypted, "_BLOCK", 100)
    monkeypatch.setattr(encrypted, "_HELD", 50)
    tables = mixed(parties=parties, task=task)
    clear, hidden = (fit(tables, level=level, **terms) for level in ("P1", "P2"))
    assert_same_model(clear, hidden)
    assert clear.metrics_ == hidden.metrics_
    assert (hidden.importance_["splits"] > 0).all()


def test_classes_that_need_several_ciphertexts_a_row():
    tables = frames(200, columns=1)
    tables["bank"]["y"] = [f"class {int(name[1:]) % 50}" for name in tables["bank"]["id"]]
    clear, hidden = (fit(tables, record=True, level=level, epochs=1, max_bins=4) for level in ("P1", "P2"))
    assert hidden.views_["telco"].received("encrypted_gradients")[0].shape[1] == 2
    assert_same_model(clear, hidden)


@pytest.mark.parametrize("backend", available_backends()[1:])
def test_every_back_end_grows_them(backend, monkeypatch):
    tables, terms = mixed(60), {"epochs": 1, "max_depth": 2, "min_node_size": 5}
    monkeypatch.setenv("VFL_BACKEND", backend)
    monkeypatch.setattr(encrypted.PrivateKey, "generate", encrypted.PrivateKey.generate.__wrapped__)
    assert_same_model(fit(tables, **terms), fit(tables, level="P2", **terms))


@pytest.mark.parametrize(("task", "parties", "terms"), CASES)
def test_p1_grows_the_trees_of_one_party_with_all_columns(task, parties, terms):
    """The baseline is that party: it trains with no peer."""
    tables = mixed(parties=parties, task=task)
    pooled = pd.concat([tables[name].set_index("id") for name in sorted(tables)], axis=1).reset_index()
    apart = fit(tables, epochs=8, **terms)
    one = fit({"bank": pooled, "telco": tables["telco"]}, epochs=8, baseline=True, **terms)
    ours, theirs = forest_of(apart), Stored.read(one.part("bank"), ALONE).forest
    np.testing.assert_array_equal(ours.column + 3 * ours.owner.clip(0), theirs.column)
    np.testing.assert_array_equal(ours.value, theirs.value)
    assert apart.metrics_ == one.baseline_
    scores = apart.predict(tables).set_index("id").drop(columns="status")
    alone = one.predict_alone("bank", pooled).set_index("id").drop(columns="status")
    pd.testing.assert_frame_equal(scores, alone.loc[scores.index], check_exact=True)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_the_trees_are_scikit_learns(task):
    tables, random = frames(1500, task=task), np.random.default_rng(0)
    for table in tables.values():
        columns = table.filter(like="_").columns
        table[columns] = table[columns].round(1).mask(random.random((1500, 3)) < 0.1)
    shared = {"learning_rate": 0.3, "max_depth": 3}
    model = fit(
        tables, epochs=6, min_node_size=30, l2=2.0, row_fraction=1.0, validation_fraction=0.0, **shared
    )
    whole = tables["bank"].merge(tables["telco"], on="id")
    kind = HistGradientBoostingClassifier if task == "binary" else HistGradientBoostingRegressor
    peer = kind(max_iter=6, min_samples_leaf=30, l2_regularization=2.0, early_stopping=False, **shared)
    x = whole.drop(columns=["id", "y"])
    peer.fit(x, whole["y"])
    expected = peer.predict_proba(x)[:, 1] if task == "binary" else peer.predict(x)
    np.testing.assert_allclose(model.predict(tables).iloc[:, -1], expected, rtol=1e-5)
