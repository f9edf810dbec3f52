"""Coefficients and standard errors against statsmodels on the pooled table."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import vfl
from tests.modelling.lenders import COLUMNS, THREE, book, deal, design, opened, received

PLAIN = {"weight_decay": 0, "validation_fraction": 0, "baseline": False}


def both(model):
    return pd.concat([model.coefficients(name) for name in model.roster_.holders])


def check(model, reference, reach=0.1):
    found = both(model)
    assert sorted(found.index) == sorted(reference.params.index)
    assert (abs(found["coefficient"] - reference.params) / reference.bse).max() < reach
    slopes = found.drop("(intercept)")
    assert np.allclose(slopes["std_error"], reference.bse[slopes.index], rtol=0.02)
    assert np.allclose(slopes["p_value"], reference.pvalues[slopes.index], atol=0.1)


@pytest.mark.parametrize(
    ("level", "columns"),
    [pytest.param("P2", COLUMNS, marks=pytest.mark.slow), ("P0", COLUMNS), ("P1", THREE)],
)
def test_weighted_logistic_regression(level, columns):
    frame = book()
    model = vfl.AggVFL(level=level, **PLAIN).fit(deal(frame, columns, bank={"weight_column": "w"}))
    check(model, sm.GLM(frame["y"], design(frame), sm.families.Binomial(), freq_weights=frame["w"]).fit())


@pytest.mark.slow
def test_weighted_least_squares_in_the_labels_units():
    frame = book(task="regression")
    model = vfl.AggVFL(level="P1", **PLAIN).fit(deal(frame, bank={"weight_column": "w"}))
    check(model, sm.WLS(frame["y"], design(frame), frame["w"]).fit())


@pytest.mark.slow
def test_the_correlated_columns_of_credit(make_job):
    """At P1, in the batches that P2 would take."""
    folder, label = make_job("credit"), "default_payment_next_month"
    bank, telco = (pd.read_csv(folder / f"{name}.csv") for name in ("bank", "telco"))
    pooled = bank.merge(telco).head(8000).rename(columns={label: "y"})
    pooled["w"] = 1 + pooled["AGE"] / 50
    columns = {"bank": list(bank.columns.drop(["id", label])), "telco": list(telco.columns.drop("id"))}
    model = vfl.AggVFL(level="P1", batch_size=530, **PLAIN).fit(
        deal(pooled, columns, bank={"weight_column": "w"})
    )
    x = pooled[columns["bank"] + columns["telco"]].assign(**{"(intercept)": 1.0})
    check(model, sm.GLM(pooled["y"], x, sm.families.Binomial(), freq_weights=pooled["w"]).fit())


def test_the_coefficients_of_a_penalised_model_rebuild_its_logits():
    frame = book(1000)
    model = vfl.AggVFL(level="P1", epochs=5).fit(deal(frame))
    found = both(model)["coefficient"]
    (tail,) = (name for name in found.index if name.startswith("asinh((arrears - "))
    centre, spread = map(float, tail.removeprefix("asinh((arrears - ").removesuffix(")").split(") / "))
    x = design(frame).assign(**{tail: np.arcsinh((frame["arrears"] - centre) / spread)})
    p = model.predict_proba(deal(frame))
    assert np.allclose(x[found.index] @ found, np.log(p[:, 1] / p[:, 0]), atol=1e-4)
    assert (both(model)["std_error"].drop("(intercept)") > 0).all()


@pytest.mark.slow
def test_a_column_that_two_parties_hold_has_no_standard_error():
    frame = book(1000).assign(copy=lambda f: f["age"])
    model = vfl.AggVFL(level="P1", **PLAIN).fit(
        deal(frame, {"bank": ["age", "income"], "telco": ["copy", "spend"]})
    )
    errors = both(model)["std_error"]
    assert errors[["age", "copy"]].isna().all()
    x = frame[["age", "income", "spend"]].assign(one=1.0)
    reference = sm.GLM(frame["y"], x, sm.families.Binomial()).fit().bse
    assert np.allclose(errors[["income", "spend"]], reference[["income", "spend"]], rtol=0.02)


@pytest.mark.parametrize(
    ("share", "features"),
    [
        ([], None),
        (["coefficients"], ["column 1", "column 2", "column 3"]),
        (["coefficients", "names"], COLUMNS["telco"]),
    ],
)
def test_the_active_party_gets_what_its_partner_shares(tmp_path, share, features):
    model = vfl.AggVFL(level="P1", epochs=3, **PLAIN).fit(
        deal(book(600), telco={"share": share}), record=True
    )
    model.save(tmp_path)
    alone, seen = vfl.load(tmp_path, party="bank"), received(model.views_["bank"])
    assert any(name.encode() in seen for name in COLUMNS["telco"]) == ("names" in share)
    assert not any(name.encode() in received(model.views_["telco"]) for name in ("income", "south"))
    assert ("(intercept)" in alone.coefficients("bank").index) == bool(share)
    if features is None:
        assert model.views_["bank"].received("shared_coefficients")[0].tobytes() == b"[]"
        with pytest.raises(vfl.InputError, match='list "coefficients" under its share'):
            alone.coefficients("telco")
    else:
        assert list(alone.coefficients("telco").index) == features
        assert np.allclose(alone.coefficients("telco"), model.coefficients("telco"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*steps")
def test_above_p2_standard_errors_are_opened_only_on_request():
    parties = deal(book(600))
    model = vfl.AggVFL(level="P3", epochs=2).fit(parties, record=True)
    assert opened(model.views_["telco"]) == {"opened_weights"}
    with pytest.warns(UserWarning, match="standard_errors = true"):
        assert model.coefficients("telco")["std_error"].isna().all()
    model.set_params(standard_errors=True).fit(parties, record=True)
    assert opened(model.views_["telco"]) == {"opened_weights", "opened_variances"}
    assert (model.coefficients("telco")["std_error"] > 0).all()
    assert "The standard error of each of its own coefficients" in model.disclosure_
    with pytest.raises(vfl.InputError, match="At P4 no party holds its weights"):
        model.set_params(level="P4").fit(parties).coefficients("bank")


@pytest.mark.slow
def test_many_classes_are_given_against_the_first():
    frame = book(task="multiclass")
    model = vfl.AggVFL(level="P1", **PLAIN).fit(deal(frame))
    reference = sm.MNLogit(frame["y"], design(frame)).fit(disp=False)
    with pytest.warns(UserWarning, match="no standard errors"):
        found = both(model)["coefficient"].unstack().loc[reference.params.index]
    assert np.all(abs(found.to_numpy() - reference.params.to_numpy()) < 0.1 * reference.bse.to_numpy())
