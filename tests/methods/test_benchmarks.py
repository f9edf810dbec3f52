import json

import numpy as np
import pytest

from parties.errors import InputError
from vfl.bench import communication, communication_selection, effectiveness
from vfl.bench.trials import read_images, tuned
from vfl.methods.local import fitting


def test_the_best_setting_of_the_first_seed_runs_on_all():
    setting, runs = tuned(lambda rate, seed: seed - abs(rate - 2), [1, 2, 3], 3, float)
    assert (setting, runs) == (2, [0, 1, 2])


@pytest.mark.slow
def test_communication_on_bundled_data(monkeypatch):
    monkeypatch.setattr(communication, "RATES", [0.01])
    monkeypatch.setattr(communication_selection, "SETTINGS", [{}])
    monkeypatch.setattr(communication_selection, "EPOCHS", 2)
    monkeypatch.setattr(communication, "STEP_SECONDS", 0)
    monkeypatch.setattr(fitting, "LEAST_STEPS", 20)
    result = json.loads(
        json.dumps(communication.run(None, None, communication.PARTS, 1000, 1, print), default=vars)
    )
    assert result["rounds"]["sequential"]["accuracy"]["mean"] > 0.85
    assert result["bytes"]["quantize, 3 bits"]["fewer_bytes"] > 7
    assert len(result["asynchronous"]["asynchronous"]["curve"]) == 5
    assert result["selection"]["rows by leverage"]["traffic"] < 0.5
    assert result["selection"]["embeddings of 3"]["traffic"] < 0.4
    assert 0.6 < result["selection"]["3 of 8 components"]["traffic"] < 0.7
    assert result["selection"]["columns selected"]["dropped"]["planted"]["mean"] == 10


@pytest.mark.slow
def test_effectiveness_on_bundled_data(monkeypatch):
    monkeypatch.setattr(effectiveness, "DROPOUTS", [0.1])
    monkeypatch.setattr(fitting, "LEAST_STEPS", 100)
    result = json.loads(
        json.dumps(effectiveness.run(None, effectiveness.PARTS, 1000, 1, print), default=vars)
    )
    arms = [arm for part in ("together", "left", "right") for arm in result[part].values()]
    assert len(arms) == 9 and all(arm["accuracy"]["mean"] > 0.6 for arm in arms)


def test_other_files_and_parts_are_refused(tmp_path):
    np.savez(tmp_path / "flat.npz", x_train=np.zeros((1000, 9)), y_train=np.zeros(1000))
    for name in ("flat.npz", "absent.npz"):
        with pytest.raises(InputError, match="x_train"):
            read_images(tmp_path / name, 1000)
    with pytest.raises(InputError, match="alone"):
        effectiveness.run(None, ["alnoe"], 1000, 1, print)
