"""A model folder and checkpoints of format 2, with preprocessing 2, keep giving their stored scores.

The fixtures are bound to these tables and settings, so neither may change. Batch size, epochs, rates and
decay are left unset: a checkpoint holds them, and resumes under them whatever the defaults have become.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.released.runs import draw
from tests.tables import parties_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS, NEW_ROWS, TOWNS = 3000, 40, 120
EPOCHS_LEFT = 4  # after the stored checkpoints


def tables(rows, seed, towns):
    """`town` and `trade` have too many values for a feature each, and one of each is common."""

    def column(name, below):
        return draw(f"{seed} {name}", rows, below)

    ids, age, calls = [f"{seed}{row:05d}" for row in range(rows)], column("age", 60), column("calls", 40)
    town, trade = (column(name, towns) * (column(f"common {name}", 10) > 0) for name in ("town", "trade"))
    signal = age - calls + 40 * (town % 2) + 40 * (trade % 3 == 0) + column("noise", 30)
    bank = {
        "age": 18 + age,
        "trade": [f"trade {k}" for k in trade],
        "vip": np.where(column("vip", 300) == 0, "yes", "no"),
        "y": np.where(signal > 60, "yes", "no"),
    }
    telco = {
        "calls": np.where(column("missing", 10) == 0, np.nan, calls),
        "town": [f"town {k}" for k in town],
        "since": [f"2020-{month + 1:02d}-15" for month in column("since", 12)],
    }
    return {"bank": pd.DataFrame({"id": ids} | bank), "telco": pd.DataFrame({"id": ids} | telco)}


def fit(**how):
    return vfl.SplitVFL(head=[3], embedding_size=2).fit(parties_of(tables(ROWS, "C", TOWNS)), **how)


def score(model):
    """Some of the new rows have unseen values, and the partner lacks two."""
    new = tables(NEW_ROWS, "N", TOWNS + 20)
    return model.predict({"bank": new["bank"].drop(columns="y"), "telco": new["telco"][2:]}, fallback=True)


def assert_stored_scores(model):
    scores = score(model)
    assert set(scores["status"]) == {"ok", "fallback"}
    stored = pd.read_csv(FIXTURES / "model-2" / "scores.csv")
    pd.testing.assert_frame_equal(scores, stored, check_dtype=False, rtol=0, atol=1e-5)


def test_a_folder_of_format_2_scores_as_it_did_also_when_saved_again(tmp_path):
    model = vfl.load(shutil.copytree(FIXTURES / "model-2", tmp_path / "run"))
    assert_stored_scores(model)
    model.save(tmp_path / "again")
    assert_stored_scores(vfl.load(tmp_path / "again"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # later releases may warn of what this one accepted
def test_checkpoints_of_format_2_resume_to_the_unbroken_model(tmp_path):
    out, events = shutil.copytree(FIXTURES / "checkpoint-2", tmp_path / "run"), []
    model = fit(out=out, resume=True, callbacks=[lambda party, event: events.append(event)])

    last = vfl.load(FIXTURES / "model-2").report_["epochs"]
    trained = {event.row["epoch"] for event in events if hasattr(event, "row")}
    assert trained == set(range(last - EPOCHS_LEFT + 1, last + 1))
    assert_stored_scores(model)
    assert_stored_scores(vfl.load(out))
