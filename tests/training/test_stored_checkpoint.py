"""A run that an earlier release left unfinished goes on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import vfl
from tests.tables import parties_of
from vfl.plan.events import Epoch

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint-1"


def fit(**how):
    """Two-valued columns prepare to the same bits on any CPU, as the stored hash of the data needs."""
    rng = np.random.RandomState(0)
    ids, (a, b) = [f"C{row}" for row in range(64)], rng.randint(0, 2, (2, 64))
    tables = {
        "bank": pd.DataFrame({"id": ids, "owner": np.where(a, "yes", "no"), "y": a ^ b}),
        "telco": pd.DataFrame({"id": ids, "prepaid": np.where(b, "yes", "no")}),
    }
    model = vfl.SplitVFL(level="P1", head=[3], embedding_size=2, epochs=4, batch_size=16, baseline=False)
    return model.fit(parties_of(tables), **how)


def test_checkpoints_of_format_1_resume_to_the_unbroken_model(tmp_path):
    events = []
    out = shutil.copytree(FIXTURE, tmp_path / "run")
    resumed = fit(out=out, resume=True, callbacks=[lambda party, event: events.append(event)])
    assert {event.row["epoch"] for event in events if isinstance(event, Epoch)} == {3, 4}
    unbroken = json.loads(FIXTURE.with_suffix(".json").read_text())  # as that release trains it
    for name, tensors in unbroken.items():
        for key, weights in tensors.items():
            np.testing.assert_allclose(resumed.parts_[name].tensors[key], weights, atol=1e-5)
