"""Each loss in SecureBoost, in a service, and in the tools that train for themselves."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import max_error

import vfl
from tests.hosts.conftest import shell  # noqa: F401
from tests.hosts.test_serving import LOCAL, assert_rows_equal, call
from tests.losses.cases import CASES, COLUMNS, pooled
from tests.losses.test_callbacks import stopping
from tests.losses.test_use import FRAME, NEW, STORED, assert_sound_after_loading, network, tables
from vfl.analysis.valuation import appraise

pytestmark = pytest.mark.filterwarnings("ignore::vfl.plan.events.VflWarning")


def boost(name, **terms):
    usual = {"level": "P1", "epochs": 8, "learning_rate": 0.4, "max_depth": 2, "loss": CASES[name].loss}
    return vfl.SecureBoost(**usual | terms)


@pytest.mark.parametrize("name", ["labels", "poisson", "quantile", "cox", "function"])
def test_stored_trees_score_explain_and_are_measured(name, tmp_path):
    assert_sound_after_loading(name, boost(name).fit(CASES[name].parties(FRAME)), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED)
def test_p2_grows_the_trees_of_p1(name):
    parties = CASES[name].parties(FRAME)
    plain, encrypted = (
        boost(name, level=level, epochs=2, baseline=False).fit(parties) for level in ("P1", "P2")
    )
    assert plain.importance_["splits"]["telco"] > 0
    pd.testing.assert_frame_equal(encrypted.predict(parties), plain.predict(parties))


def test_trees_reach_the_rate_of_each_group():
    frame = FRAME.assign(a0=1.0, a1=1.0, b0=FRAME["b0"] > 0, b1=1.0)
    parties = CASES["poisson"].parties(frame)
    model = boost("poisson", epochs=12, learning_rate=1, l2=0, min_gain=0, validation_fraction=0).fit(parties)
    sums = frame.groupby("b0")[["claims", "years"]].transform("sum")
    np.testing.assert_allclose(model.predict(parties)["rate"], sums["claims"] / sums["years"], rtol=1e-5)


def test_stopped_trees_have_the_baseline_and_own_metrics_of_a_shorter_run():
    parties, own = CASES["huber"].parties(FRAME), {"metrics": {"worst": max_error}}
    stopped = boost("huber", **own).fit(parties, callbacks=[stopping(2)])
    assert stopped.baseline_ == boost("huber", epochs=2, **own).fit(parties).baseline_
    assert stopped.metrics_["worst"] > stopped.metrics_["rmse"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["poisson", "labels"])
def test_a_service_scores_as_predict_does(name, tmp_path, shell):  # noqa: F811
    model = network(name).fit(CASES[name].parties(FRAME), out=tmp_path / "run")
    for party, table in tables(NEW).items():
        table.to_csv(tmp_path / f"{party}.csv", index=False)
    url, rows = shell(LOCAL).report["url"], NEW[["id", *COLUMNS["bank"]]][:3].astype({"id": str})
    expected = model.predict({party: tmp_path / f"{party}.csv" for party in COLUMNS})[:3]
    assert_rows_equal(call(url, {"ids": rows["id"].tolist()})[1]["scores"], expected)
    if name == "poisson":
        assert call(url, {"rows": rows.to_dict("records")})[0] == 400
        served = call(url, {"rows": rows.assign(years=10).to_dict("records")})[1]["scores"]
        assert_rows_equal(served, expected.assign(prediction=10 * expected["rate"]), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric"), [("poisson", "deviance"), ("cox", "concordance"), ("labels", "auc")]
)
def test_a_partner_is_profiled_and_valued(name, metric):
    parties = CASES[name].parties(pooled(rows=600))
    assert set(vfl.profile(parties)) == set(COLUMNS)
    found = appraise(network(name, epochs=6), parties, importance=False)
    assert found["metric"] == metric and found["gain"] > 0.03
