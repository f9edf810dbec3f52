"""Stored runs under reveal = "count", and with inputs as they are, keep opening.

The fixtures are bound to these tables and settings, so neither may change.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.released.runs import draw

FIXTURES = Path(__file__).parents[1] / "fixtures" / "hidden-2"
IDS = [f"C{row}" for row in range(200)]
AGE, CALLS = (draw(name, 200, 40) for name in ("age", "calls"))
BANK = pd.DataFrame({"id": IDS, "age": AGE, "y": AGE + 2 * CALLS > 60})[:170]
MODELS = {
    "linear": lambda: vfl.AggVFL(level="P4", align={"reveal": "count"}, epochs=8, baseline=False),
    "trees": lambda: vfl.SecureBoost(
        level="P4", align={"reveal": "count"}, epochs=3, max_depth=2, max_bins=8, baseline=False
    ),
}


def parties(kind):
    telco = np.float32(CALLS[20:, None] / 10 - 2)
    return [
        vfl.ActiveParty("bank", BANK, label_column="y"),
        vfl.PassiveParty("telco", telco, ids=IDS[20:], preprocess=kind == "trees"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_a_stored_model_scores_as_it_did_and_its_checkpoints_resume_to_it(tmp_path, kind):
    folder = shutil.copytree(FIXTURES / kind, tmp_path / kind)
    stored = pd.read_csv(folder / "scores.csv")["p_True"]
    np.testing.assert_allclose(vfl.load(folder / "model").predict(parties(kind))["p_True"], stored, atol=1e-4)
    resumed = MODELS[kind]().fit(parties(kind), out=folder / "stopped", resume=True)
    np.testing.assert_allclose(resumed.predict(parties(kind))["p_True"], stored, atol=0.02)
    assert stored.std() > 0.03
