"""What the batch rule asks for, warns of and refuses."""

import warnings

import numpy as np
import pytest

import vfl
from parties.net import Roster
from tests.tables import frames, parties_of
from tests.training.test_plan import stack
from vfl.plan.batch_rule import default_rows, exposures, plain_widths
from vfl.plan.batches import Defaults, make_plan
from vfl.plan.shapes import ModelShapes

ROSTER = Roster("a", ("b",))
SPLIT = ModelShapes("binary", 1, {"a": stack(5), "b": stack(18, 8)}, stack(13, 64, 32, 1))
LINEAR = ModelShapes("binary", 1, {"a": stack(5, 1), "b": stack(18, 1)}, stack(1))
LABEL_ONLY = ModelShapes("binary", 1, {"a": stack(0, 1), "b": stack(18, 1)}, stack(1))
NARROW_LABEL_ONLY = ModelShapes("binary", 1, {"a": stack(0, 1), "b": stack(2, 1)}, stack(1))


def exposed(shapes, rows, classes=(), **terms):
    terms = vfl.SplitVFL(**terms).terms()
    plan = make_plan(terms, rows, default_rows(terms, ROSTER, shapes), Defaults())
    return exposures(terms, ROSTER, shapes, plan, classes)


@pytest.mark.parametrize(
    ("shapes", "rows"), [(SPLIT, 3040), (LINEAR, 380), (LABEL_ONLY, 760), (NARROW_LABEL_ONLY, 512)]
)
def test_default_batches_get_no_warning(shapes, rows):
    assert default_rows(vfl.SplitVFL().terms(), ROSTER, shapes) == rows
    assert default_rows(vfl.SplitVFL(level="P4").terms(), ROSTER, shapes) == 0
    assert exposed(shapes, 21_060, (16_400, 4_660)) == {}


def test_refusals_still_count_what_the_first_release_counted():
    assert plain_widths(vfl.SplitVFL().terms(), ROSTER, SPLIT) == {"b": 19}


@pytest.mark.parametrize(
    ("shapes", "least", "words"),
    [
        (SPLIT, 1216, "guess the labels"),
        (LABEL_ONLY, 304, "every label"),
        (NARROW_LABEL_ONLY, 256, "every label"),
    ],
)
def test_the_line_between_a_warning_and_none(shapes, least, words):
    assert exposed(shapes, 10 * least, batch_size=least) == {}
    (text,) = exposed(shapes, 10 * (least - 1), batch_size=least - 1).values()
    assert words in text and f"set it to {least} or more" in text


def test_the_embedding_size_that_a_warning_names_ends_it():
    assert "Set embedding_size to 5 or less" in exposed(SPLIT, 800)["b"]
    narrower = ModelShapes("binary", 1, {"a": stack(5), "b": stack(18, 5)}, stack(10, 64, 32, 1))
    assert exposed(narrower, 800) == {}


def test_a_rare_class_is_warned_of_until_batches_hold_enough_of_it():
    classes = (15_952, 48)
    assert "rarest class" in exposed(LINEAR, 16_000, classes)["b"]
    assert exposed(LINEAR, 16_000, classes, batch_size=2_000) == {}
    assert "rarest class" in exposed(LABEL_ONLY, 16_000, classes, batch_size=2_000)["b"]


def test_final_weights_count_in_full_under_a_nonlinear_head():
    assert "152 equations" in exposed(SPLIT, 607, level="P3")["b"]
    assert exposed(SPLIT, 608, level="P3") == exposed(SPLIT, 100, level="P4") == {}


@pytest.mark.slow
def test_a_job_that_the_first_release_took_runs_with_a_warning_that_the_report_lists():
    model = vfl.SplitVFL(epochs=10, batch_size=64, baseline=False)
    with pytest.warns(UserWarning, match='gives "telco" 32 equations') as caught:
        model.fit(parties_of(frames(400)))
    assert model.report_["warnings"] == [str(warning.message) for warning in caught]
    assert 'too small to hide rows from "telco"' in model.disclosure_.summary["Labels"]


@pytest.mark.slow
def test_a_run_that_is_fine_has_no_warning():
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = vfl.SplitVFL(level="P1").fit(parties_of(frames(400)))
    assert model.report_["warnings"] == []


@pytest.mark.slow
@pytest.mark.parametrize(("level", "c"), [("P1", 0.5), ("P4", 5.0)])
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_linear_model_reaches_the_pooled_optimum_with_a_rare_class(level, c):
    """On shares the loss is scaled by about ten here, which weakens the default weight decay as much."""
    from sklearn.linear_model import LogisticRegression

    tables, rng = frames(6_000, columns=2), np.random.default_rng(0)
    pooled = tables["bank"].merge(tables["telco"], on="id")
    x = pooled.drop(columns=["id", "y"]).to_numpy()
    y = rng.random(len(x)) < 1 / (1 + np.exp(6 - x @ [1, -0.5, 0.8, 0]))
    tables["bank"] = tables["bank"].assign(y=y)
    model = vfl.AggVFL(level=level, validation_fraction=0, baseline=False)
    found = model.fit([*parties_of(tables), vfl.Dealer()]).predict(tables)["p_True"].to_numpy()
    expected = LogisticRegression(C=c).fit(x, y).predict_proba(x)[:, 1]
    assert found.mean() == pytest.approx(y.mean(), rel=0.1)
    assert np.sqrt(np.mean((found - expected) ** 2)) < 0.1 * expected.std()
