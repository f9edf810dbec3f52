"""A model that has not learned says so."""

import numpy as np
import pytest

import vfl
from parties.data import Target
from tests.tables import frames, parties_of
from vfl.runtime.undertraining import poor_result

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def warnings_of(model, tables):
    return " ".join(model.fit(parties_of(tables)).report_["warnings"])


@pytest.mark.slow
def test_a_run_of_few_steps_names_the_epochs_that_would_do():
    assert "only 2 steps" in (text := warnings_of(vfl.AggVFL(level="P1", epochs=2), frames()))
    assert "Raise epochs to 100" in text
    assert warnings_of(vfl.AggVFL(level="P1", epochs=100), frames()) == ""
    assert "Raise epochs to 20" in warnings_of(vfl.SecureBoost(level="P1", epochs=3), frames())


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("kind", [vfl.AggVFL, vfl.SecureBoost])
def test_shuffled_labels_end_at_chance_and_true_ones_do_not(kind, task):
    tables, model = frames(1_500, task=task), kind(level="P1", epochs=20, baseline=False)
    assert warnings_of(model, tables) == ""
    tables["bank"]["y"] = np.random.default_rng(0).permutation(tables["bank"]["y"].to_numpy())
    assert "no better than chance" in warnings_of(model, tables)


@pytest.mark.parametrize(
    ("task", "key", "worse", "alone", "alike"),
    [("binary", "auc", 0.7, 0.8, 0.795), ("regression", "rmse", 0.4, 0.3, 0.302)],
)
def test_a_model_below_its_baseline_by_more_than_noise(task, key, worse, alone, alike):
    target, y = Target(task), np.arange(2_000) % 2
    (text,) = poor_result(target, y, {key: worse}, {key: alone})
    assert "worse than training alone" in text and "epochs" in text
    assert poor_result(target, y, {key: alike}, {key: alone}) == []
