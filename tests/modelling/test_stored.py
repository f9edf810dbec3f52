"""Folders of a scorecard, and of trees of format 2, keep giving their stored explanations."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vfl

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("name", ["scorecard-2", "trees-2"])
def test_a_stored_model_explains_and_evaluates_as_it_did(tmp_path, name):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    model, rows = vfl.load(folder), dict.fromkeys(("bank", "telco"), folder / "rows.csv")
    stored, found = pd.read_csv(folder / "explained.csv"), model.explain(rows)
    assert list(found) == list(stored)
    assert np.allclose(
        found[numbers := stored.select_dtypes("number").columns].astype(float),
        stored[numbers],
        atol=1e-4,
        equal_nan=True,
    )
    assert found["reason_1"].fillna("").tolist() == stored["reason_1"].fillna("").tolist()
    assert set(model.evaluate(rows).stability["column"]) == {"score", "income", "age", "region"}


def test_released_trees_explain_and_evaluate(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "trees" / "format-1", tmp_path / "run")
    model, rows = vfl.load(folder), {name: folder / f"{name}.csv" for name in ("bank", "telco")}
    found = model.explain(rows).dropna(subset="base")
    total = found["base"] + found.filter(like="contribution_").sum(axis=1)
    assert np.allclose(total, np.log(found["p_yes"] / found["p_no"]))
    bank = pd.read_csv(rows["bank"]).assign(**{model.part("bank").reading["label_column"]: "yes"})
    assert "keeps no distribution" in model.evaluate(rows | {"bank": bank}).to_html()
