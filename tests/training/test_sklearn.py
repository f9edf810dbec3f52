"""The estimators keep scikit-learn's contract, and explain their parameters."""

import inspect
import re

import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import ParameterGrid
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted

import vfl
from tests.tables import frames, parties_of
from vfl.estimators import MODELS
from vfl.levels import FedBCD

KINDS = pytest.mark.parametrize("kind", MODELS.built_in)


@KINDS
@pytest.mark.parametrize(
    "check", ["get_params_invariance", "no_attributes_set_in_init", "set_params", "estimator_cloneable"]
)
def test_scikit_learns_own_checks(kind, check):
    getattr(estimator_checks, f"check_{check}")(kind.__name__, kind())


@KINDS
def test_an_unfitted_model_says_so(kind):
    with pytest.raises(NotFittedError):
        check_is_fitted(kind())
    with pytest.raises(NotFittedError) as raised:
        kind().save("nowhere")
    assert isinstance(raised.value, vfl.InputError)
    assert not hasattr(kind(), "metrics_")


@pytest.mark.slow
def test_a_fitted_or_loaded_model_is_fitted_and_its_clone_is_not(tmp_path):
    model = vfl.AggVFL(level=vfl.P1()).fit(parties_of(frames()), out=tmp_path)
    check_is_fitted(model)
    check_is_fitted(vfl.load(tmp_path))
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        check_is_fitted(clone(model))


@pytest.mark.parametrize("level", ["P2", vfl.P2(), {"kind": "P2"}])
def test_a_nested_parameter_is_set_however_its_option_was_spelt(level):
    model = vfl.SplitVFL(level=level)
    for point in ParameterGrid({"level__key_bits": [3072, 4096], "align__min_overlap": [5]}):
        terms = clone(model).set_params(**point).terms()
        assert (terms.level, terms.align.min_overlap) == (vfl.P2(key_bits=point["level__key_bits"]), 5)
    assert model.terms().level == vfl.P2()


def test_nested_parameters_go_to_any_depth_and_after_the_plain_ones():
    model = vfl.SplitVFL().set_params(level__schedule__steps=2, level=vfl.P1(schedule="fedbcd"))
    assert model.level == vfl.P1(schedule=FedBCD(steps=2))
    assert vfl.SecureBoost(goss=True).set_params(goss__top=0.3).terms().goss.top == 0.3


@pytest.mark.parametrize("level", ["P2", {"kind": "P2"}])
@pytest.mark.parametrize(
    "name", ["epoch", "levle__key_bits", "level__bits", "epochs__most", "level__key_bits__x"]
)
def test_an_unknown_parameter_is_refused_and_changes_nothing(level, name):
    model = vfl.SplitVFL(level=level)
    with pytest.raises(vfl.InputError):
        model.set_params(patience=9, **{name: 1})
    assert model.get_params() == vfl.SplitVFL(level=level).get_params()


@KINDS
def test_help_explains_every_parameter(kind):
    assert set(re.findall(r"^    (\w+): ", inspect.getdoc(kind), re.MULTILINE)) == set(kind.parameter_names())
