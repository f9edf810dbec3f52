"""Each loss follows centralised torch step by step, and linear models equal statsmodels'."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import vfl
from tests.losses.cases import CASES, FEATURES, YEARS, Case, pooled
from tests.training.central import Spy, replay
from tests.training.test_against_torch import TOLERANCE, assert_follows, sgd

pytestmark = pytest.mark.filterwarnings("ignore::vfl.plan.events.VflWarning")

EXACT = {"weight_decay": 0.0, "validation_fraction": 0.0, "baseline": False}


@pytest.mark.parametrize(
    ("name", "level"), [*product(CASES, ["P1", "P2"]), *product(["focal labels", "huber", "cox"], ["P0"])]
)
def test_every_step_matches(name, level):
    case, terms = CASES[name], {"epochs": 2, "batch_size": 130, "methods": [Spy()], **EXACT}
    model = vfl.SplitVFL(level=level, loss=case.loss, **terms).fit(case.parties(pooled(), optimizer=sgd))
    assert_follows(replay(model, case.reference, sgd), TOLERANCE[level])


def coefficients(model):
    return pd.concat([model.coefficients(name) for name in model.parts_])


@pytest.mark.parametrize(
    ("label", "level", "loss", "family"),
    [
        ("claims", "P1", "poisson", sm.families.Poisson()),
        pytest.param("visits", "P1", "poisson", sm.families.Poisson(), marks=pytest.mark.slow),
        pytest.param("cost", "P1", "tweedie", sm.families.Tweedie(var_power=1.5), marks=pytest.mark.slow),
    ],
)
def test_a_linear_model_of_rates_is_statsmodels(label, level, loss, family):
    frame = pooled(rows=600)
    parties = Case(loss, label, None, YEARS).parties(frame)
    model = vfl.AggVFL(level=level, loss=loss, **EXACT).fit(parties)
    x = frame[FEATURES].assign(**{"(intercept)": 1.0})
    reference, found = sm.GLM(frame[label], x, family, exposure=frame["years"]).fit(), coefficients(model)
    np.testing.assert_allclose(found["coefficient"][x.columns], reference.params, atol=1e-3)
    np.testing.assert_allclose(found["std_error"][FEATURES], reference.bse[FEATURES], rtol=0.01)
    np.testing.assert_allclose(model.predict(parties)["prediction"], reference.fittedvalues, rtol=2e-3)


@pytest.mark.slow
def test_a_linear_cox_model_of_one_batch_is_statsmodels():
    frame = pooled()
    model = vfl.AggVFL(level="P1", loss="cox", batch_size=len(frame), **EXACT).fit(
        CASES["cox"].parties(frame)
    )
    reference = sm.PHReg(frame["days"], frame[FEATURES], frame["left"].astype(int), ties="breslow").fit()
    found = coefficients(model)
    np.testing.assert_allclose(found["coefficient"], reference.params, atol=1e-3)
    assert found["std_error"].isna().all()
