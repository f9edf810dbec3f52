"""Scores come back under the index of the DataFrame that was scored."""

import numpy as np
import pandas as pd
import pytest

import vfl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
BANK = pd.DataFrame({"id": [f"C{row}" for row in range(200)], "u": RNG.normal(size=200)})
TELCO = pd.DataFrame({"id": BANK["id"], "v": RNG.normal(size=200)})
BANK["y"] = (BANK["u"] + TELCO["v"] > 0) * 1
SHAPES = {
    "filtered": lambda x: x[x["u"] > 0],
    "sorted": lambda x: x.sort_values("u"),
    "repeated": lambda x: x.set_axis(np.arange(200) % 7),
    "dates": lambda x: x.set_axis(pd.date_range("2024-01-01", periods=200, name="day")[::-1]),
    "the ID": lambda x: x.set_index("id")[::-2],
    "the ID in capitals": lambda x: x.set_index("id").rename_axis("ID"),
    "the ID twice": lambda x: x.set_index("id", drop=False)[::-2],
    "two levels": lambda x: x.set_index([np.arange(200) % 3, "id"]).rename_axis(["shop", "id"])[::-2],
}


@pytest.fixture(scope="module")
def model():
    parties = [vfl.ActiveParty("bank", BANK, label_column="y"), vfl.PassiveParty("telco", TELCO)]
    return vfl.AggVFL(level="P1", epochs=2).fit(parties)


@pytest.mark.parametrize("shape", SHAPES)
def test_assigned_scores_land_on_their_rows(model, shape):
    by_value = dict(zip(BANK["u"], model.predict({"bank": BANK, "telco": TELCO})["p_1"], strict=True))
    x = SHAPES[shape](BANK).copy()
    scores = model.predict({"bank": x, "telco": TELCO})
    x["p"] = scores["p_1"]
    np.testing.assert_allclose(x["p"], x["u"].map(by_value), atol=1e-6)
    assert scores.index.names == [None if name in ("id", "ID") else name for name in x.index.names]
    assert len(scores.merge(TELCO, left_on=scores.columns[0], right_on="id")) == len(x)
    assert model.predict_alone("bank", x).index.equals(x.index)


def test_unmatched_rows_keep_their_place(model):
    scores = model.predict({"bank": BANK[::-1], "telco": TELCO[:150]})
    assert scores.index[scores["p_1"].isna()].tolist() == list(range(199, 149, -1))
