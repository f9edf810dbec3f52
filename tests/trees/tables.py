"""Tables with all that trees treat specially: gaps, categories, and columns of few values."""

import numpy as np
import pandas as pd

import vfl
from tests.tables import frames, parties_of
from vfl.trees.prediction import Stored

SMALL = {"level": "P1", "epochs": 3, "max_depth": 3, "min_node_size": 10, "min_gain": 0.0, "baseline": False}
SHARED = {
    "epochs": 3,
    "max_depth": 3,
    "max_bins": 6,
    "min_node_size": 8,
    "learning_rate": 0.5,
    "baseline": False,
}


def mixed(rows=400, parties=2, task="binary"):
    tables, random = frames(rows, parties, task=task), np.random.default_rng(1)
    for name, table in tables.items():
        shuffled = np.array(list("dbfaec"))[pd.qcut(table[f"{name}_0"], 6, labels=False)]
        table[f"{name}_0"] = np.where(random.random(rows) < 0.1, None, shuffled)
        table[f"{name}_1"] = table[f"{name}_1"].mask(random.random(rows) < 0.15)
        table[f"{name}_2"] = table[f"{name}_2"].round()
    return tables


def fit(tables, out=None, record=False, **terms):
    return vfl.SecureBoost(**SMALL | terms).fit(parties_of(tables), out=out, record=record)


def assert_same_model(one, other):
    for name, part in one.parts_.items():
        assert part.tensors.keys() == other.parts_[name].tensors.keys()
        for key, array in part.tensors.items():
            np.testing.assert_array_equal(array, other.parts_[name].tensors[key], err_msg=f"{name}: {key}")


def forest_of(model):
    return Stored.read(model.part("bank")).forest
