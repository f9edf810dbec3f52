"""Callbacks see each step's loss, and can stop all parties in step."""

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.horizontal.silos import silos
from tests.hosts.sites import LoopbackTls
from tests.tables import frames, parties_of
from vfl.plan.events import Epoch, Progress, Step

pytestmark = pytest.mark.filterwarnings("ignore::vfl.plan.events.VflWarning")

TABLES = frames()


def network(**terms):
    return vfl.AggVFL(
        **{"level": "P1", "epochs": 50, "batch_size": 100, "learning_rate_decay": False} | terms
    )


def stopping(epoch, at="bank", kind=Epoch):
    def callback(party, event):
        if party == at and isinstance(event, kind) and getattr(event, "row", vars(event))["epoch"] == epoch:
            raise vfl.StopTraining

    return callback


def epochs(model):
    return {name: part.report["epochs"] for name, part in model.parts_.items()}


def test_only_the_active_party_sees_each_steps_loss_and_a_result_stops_nothing():
    events = []
    model = network(epochs=3).fit(parties_of(TABLES), callbacks=[lambda *event: events.append(event) or True])
    steps = pd.DataFrame(
        [{"party": party, **vars(event)} for party, event in events if isinstance(event, Step)]
    )
    assert set(steps["party"]) == {"bank"}
    assert steps["step"].tolist() == list(range(1, 10))
    np.testing.assert_allclose(steps.groupby("epoch")["loss"].mean(), model.history_["loss"])
    assert "stopped_after" not in model.report_
    assert "callback" not in str(model.disclosure_)


@pytest.mark.parametrize(
    "runner", ["threads", *(pytest.param(name, marks=pytest.mark.slow) for name in ("hosts", "processes"))]
)
def test_a_stopped_run_stores_the_model_of_a_shorter_one(runner, tmp_path):
    runner = {"threads": vfl.Threads(), "processes": vfl.Processes(), "hosts": LoopbackTls(tmp_path)}[runner]
    model = network(learning_rate=0.05, folds=2).fit(
        parties_of(TABLES), runner=runner, out=tmp_path / "run", callbacks=[stopping(2, kind=Step)]
    )
    short = network(learning_rate=0.05, folds=2, epochs=2).fit(parties_of(TABLES))
    stored = vfl.load(tmp_path / "run")
    assert epochs(stored) == {"bank": 2, "telco": 2}
    pd.testing.assert_frame_equal(stored.predict(TABLES), short.predict(TABLES))
    for key in ("baseline", "cross_validation"):
        assert model.report_[key] == short.report_[key]
    assert "a callback stopped the run after epoch 2" in stored.part("telco").disclosure


def test_a_passive_partys_callback_stops_the_run_an_epoch_later():
    model = network().fit(parties_of(frames(parties=3)), callbacks=[stopping(2, at="shop")])
    assert epochs(model) == {"bank": 3, "telco": 3, "shop": 3}
    assert model.report_["stopped_after"] == 3


def test_a_run_that_breaks_after_its_stop_resumes_as_stopped(tmp_path):
    def breaking(party, event):
        if event == Progress("Training alone, to compare"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        network().fit(parties_of(TABLES), out=tmp_path, callbacks=[stopping(2), breaking])
    assert epochs(network().fit(parties_of(TABLES), out=tmp_path, resume=True)) == {"bank": 2, "telco": 2}


def test_shares_stop_too_and_show_no_loss():
    events = []
    model = vfl.AggVFL(level="P4", epochs=30, batch_size=160).fit(
        [*parties_of(TABLES), vfl.Dealer()], callbacks=[stopping(2), lambda _, event: events.append(event)]
    )
    assert epochs(model) == {"bank": 2, "telco": 2}
    assert model.metrics_["auc"] > 0.8
    assert not any(isinstance(event, Step) for event in events)


def test_a_tree_is_a_step():
    model = vfl.SecureBoost(level="P1", baseline=False).fit(
        parties_of(TABLES), callbacks=[stopping(3, kind=Step)]
    )
    assert model.report_["trees"] == model.part("telco").model["trees"] == 3


def test_silos_stop_in_step():
    tables = {name: frames(seed=seed)["bank"] for seed, name in enumerate(("north", "east"))}
    model = vfl.FedAvg(level="P1", rounds=30).fit(silos(tables), callbacks=[stopping(2, at="north")])
    assert epochs(model) == {"north": 2, "east": 2}
