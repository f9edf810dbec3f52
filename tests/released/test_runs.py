"""A model of release 0.1.0 scores as it did, and a run that it left unfinished ends as it would have."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.released.commands import keys
from tests.released.runs import EPOCHS_LEFT, FOLDER, RUNS
from vfl.plan.events import Epoch

pytestmark = pytest.mark.filterwarnings("ignore")  # later releases may warn of what this one accepted


def assert_scores_as_released(name, model):
    scores, released = RUNS[name].score(model), pd.read_csv(FOLDER / name / "scores.csv")
    assert scores["id"].tolist() == released["id"].tolist()
    assert scores["status"].tolist() == released["status"].tolist()
    numbers = released.select_dtypes("number")
    scale = max(1, numbers.abs().max().max())
    found = scores[numbers.columns].to_numpy(float, na_value=np.nan)
    np.testing.assert_allclose(found, numbers, rtol=0, atol=RUNS[name].tolerance * scale)
    if "prediction" not in numbers:
        clear = (numbers.max(axis=1) > 0.51).to_numpy()
        assert scores["prediction"][clear].tolist() == released["prediction"][clear].tolist()


@pytest.mark.parametrize("name", RUNS)
def test_a_model_scores_as_it_did(name, tmp_path):
    assert_scores_as_released(name, vfl.load(shutil.copytree(FOLDER / name / "model", tmp_path / "run")))


@pytest.mark.parametrize("name", ["split-p2", "agg-p4", "boost-p1", "fedavg-p2", "fuzzy"])
def test_a_model_saved_again_scores_as_it_did(name, tmp_path):
    vfl.load(FOLDER / name / "model").save(tmp_path)
    assert_scores_as_released(name, vfl.load(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_resumes_to_the_unbroken_result(name, tmp_path):
    out, events = shutil.copytree(FOLDER / name / "stopped", tmp_path / "run"), []
    model = RUNS[name].fit(out=out, resume=True, callbacks=[lambda party, event: events.append(event)])

    released = json.loads((FOLDER / name / "model" / model.roster_.active / "model.json").read_text())[
        "report"
    ]
    last = len(released.pop("history"))
    trained = {event.row["epoch"] for event in events if isinstance(event, Epoch)}
    assert trained == set(range(last - EPOCHS_LEFT + 1, last + 1))
    assert keys(released) <= keys(model.report_)
    assert model.report_.get("batch_size") == released.get("batch_size")
    assert released["rows"].items() <= model.report_["rows"].items()
    assert_scores_as_released(name, vfl.load(out))


@pytest.mark.parametrize("name", ["split-p2", "boost-p1", "fedavg-p2", "fuzzy"])
def test_resuming_a_finished_run_trains_nothing(name, tmp_path):
    out, events = shutil.copytree(FOLDER / name / "model", tmp_path / "run"), []
    model = RUNS[name].fit(out=out, resume=True, callbacks=[lambda party, event: events.append(event)])
    assert not any(isinstance(event, Epoch) for event in events)
    assert_scores_as_released(name, model)
