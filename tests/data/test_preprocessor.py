import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr

from parties.data import BOUND, Preprocessor, RawColumn, Target
from parties.data.prepare import preprocessor
from parties.errors import InputError
from tests.data.reading import column_file, customers, frame, prepared, read, saved

FIXTURE = Path(__file__).with_name("prepared-1.json")
RNG = np.random.default_rng(0)
NORMAL, SKEWED = RNG.normal(size=1000), RNG.lognormal(0, 3, 1000)


def applied(fitted, data, **keys):
    table = read(data, preprocessor=fitted, **keys)
    return fitted.transform(table, range(len(table)))


@pytest.mark.parametrize("x", [NORMAL, NORMAL * 1e15, NORMAL * 1e-15, 1e15 + (NORMAL * 1e3).round()])
def test_plain_numbers_become_z_scores_at_any_magnitude(x):
    shifted = x - x[0]
    np.testing.assert_allclose(
        prepared(read(frame(x=x)))[1][:, 0], (shifted - shifted.mean()) / shifted.std(), atol=1e-6
    )


@pytest.mark.parametrize("x", [SKEWED, -SKEWED, np.append(NORMAL, 1e15), np.append(NORMAL, [1e308, -1e308])])
def test_heavy_tails_are_tamed_and_the_bulk_keeps_its_order_and_spread(x):
    encoded = prepared(read(frame(x=x)))[1][:, 0]
    assert np.abs(encoded).max() <= BOUND
    assert spearmanr(x, encoded).statistic > 0.9999
    assert np.subtract(*np.percentile(encoded, [75, 25])) > (0.02 if x.max() > 1e300 else 0.3)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.floats(), min_size=1, max_size=30), st.lists(st.floats(), min_size=1, max_size=5))
@pytest.mark.filterwarnings("error")
def test_any_floats_give_bounded_features_and_valid_json(training, new):
    fitted, features = prepared(read(frame(x=training)))
    fitted = Preprocessor.from_json(json.loads(json.dumps(fitted.to_json(), allow_nan=False)))
    assert (np.abs(np.vstack([features, applied(fitted, frame(x=new))])) <= BOUND).all()


def test_gaps_take_the_median_and_infinities_the_ends():
    fitted, features = prepared(read(frame(x=[1, 2, 2, 7, 7, np.nan, np.nan, np.inf, -np.inf, 2])))
    assert fitted.feature_names == ["x", "x is missing"]
    np.testing.assert_array_equal(features[[5, 7, 8], 0], features[[1, 3, 0], 0])
    assert np.flatnonzero(features[:, 1]).tolist() == [5, 6]


def test_useless_columns_are_left_out_with_a_warning():
    given = frame(same=[3.5] * 1000, word="a", void=np.nan, flag=np.arange(1000) < 4, x=NORMAL)
    fitted, _ = prepared(read(given))
    assert fitted.feature_names == ["x"]
    assert fitted.notes == [
        'Left out "same", "word": in each case it is constant.',
        'Left out "void": it is empty.',
        'Left out "flag": under 0.5% of its rows differ from the rest. To keep it, lower rare_threshold: '
        "0 keeps whatever two rows share.",
    ]
    assert prepared(read(given, types={"flag": "boolean"}))[0].feature_names == ["flag", "x"]
    assert prepared(read(given[["id"]]))[1].shape == (1000, 0)


def test_rare_categories_are_pooled():
    fitted, features = prepared(read(frame(x=["a"] * 600 + ["b"] * 387 + [None] * 5 + ["c"] * 4 + ["d"] * 4)))
    assert fitted.feature_names == ["x=a", "x=b", "x is missing", "x is rare"]
    assert features.sum(axis=0).tolist() == [600, 387, 5, 8]
    assert applied(fitted, frame(x=["new", " B"])).tolist() == [[0, 0, 0, 1], [0, 1, 0, 0]]


def test_no_linear_map_of_the_features_singles_out_a_rare_row():
    cells = ["lone", None] + ["a"] * 600 + ["b"] * 300 + ["c"] * 98
    features = np.c_[prepared(read(frame(x=cells, z=np.append(np.nan, NORMAL[1:]))))[1], np.ones(1000)]
    leverage = np.diag(features @ np.linalg.pinv(features, rcond=1e-6))
    assert leverage.max() < 0.05


def test_only_training_rows_are_learned_from():
    given = customers(200)
    changed = given.copy()
    changed.loc[150:, ["age", "net worth", "city"]] = [900, np.nan, "Oslo"]
    first, second = (Preprocessor.fit(read(table), range(150)) for table in (given, changed))
    assert first == second != Preprocessor.fit(read(changed), range(200))


def test_the_order_of_rows_and_threads_make_no_difference(monkeypatch):
    given = customers(1000).assign(tail=SKEWED)
    order = np.random.default_rng(1).permutation(1000)
    fitted, features = prepared(read(given))
    monkeypatch.setattr(preprocessor, "_THREADED_ROWS", 0)
    monkeypatch.setattr(preprocessor, "_CHUNK_ROWS", 64)
    shuffled = read(given.iloc[order])
    assert prepared(shuffled)[0].to_json() == fitted.to_json()
    np.testing.assert_array_equal(fitted.transform(shuffled, np.argsort(order)), features)


def test_prediction_takes_columns_in_any_order_and_form(tmp_path):
    given = customers()
    fitted, features = prepared(read(given, label_column="y"))
    new = (
        given.drop(columns="y")
        .iloc[:, ::-1]
        .assign(extra="01/02/03")
        .rename(columns={"net worth": "Net_Worth"})
    )
    path = saved(tmp_path, new.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y"))
    np.testing.assert_array_equal(applied(fitted, path, label_column="y"), features)
    for row in range(5):
        np.testing.assert_array_equal(applied(fitted, new[row : row + 1]), features[row : row + 1])
    with pytest.raises(InputError, match='no column "age", which the model was trained on'):
        applied(fitted, new.drop(columns="age"))


def test_prediction_survives_wild_values():
    fitted, _ = prepared(read(frame(x=NORMAL, c=["a", "b", "b", "c"] * 250)))
    features = applied(fitted, frame(x=[1e300, "-1e30", None, "oops"], c=["new", None, 5, "a"]))
    assert features[:, 0] == pytest.approx([BOUND, -BOUND, 0, 0], abs=0.1)
    assert features[:, 1:].tolist() == [[0.25, 0.5, 0.25]] * 3 + [[1, 0, 0]]


def test_prediction_warns_of_a_column_unlike_training():
    fitted, _ = prepared(read(frame(x=NORMAL, c=["a", "b"] * 500)))
    assert read(frame(x=NORMAL[:50], c="a"), preprocessor=fitted).notes == []
    notes = read(frame(x=NORMAL[:50] * 1000, c="1"), preprocessor=fitted).notes
    assert ['"x"' in notes[0], '"c"' in notes[1]] == [True, True]


def test_a_doubtful_date_at_prediction_is_read_as_in_training(tmp_path):
    fitted, features = prepared(read(column_file(tmp_path, ["01/02/2024", "25/12/2024", "03/03/2024"])))
    fitted = Preprocessor.from_json(fitted.to_json())
    assert applied(fitted, column_file(tmp_path, ["01/02/2024"])) == features[:1]
    with pytest.raises(InputError, match="date_order"):
        applied(fitted, column_file(tmp_path, ["01/02/2024"], ";"))


def test_raw_values_for_trees():
    table = read(frame(x=[5.0, np.nan, np.inf, 1e9, 1, 1], c=["b", "a", "a", "b", None, "lone"]))
    fitted, _ = prepared(table)
    assert fitted.raw_columns == [RawColumn("x", False, 0), RawColumn("c", True, 3)]
    expected = [[5, 1], [np.nan, 0], [1e9, 0], [1e9, 1], [1, np.nan], [1, 2]]
    np.testing.assert_array_equal(fitted.raw(table, range(6)), expected)


def test_a_matrix_keeps_its_shape():
    matrix = np.c_[NORMAL * 50, np.ones(1000), np.arange(1000), np.full(1000, np.nan)]
    fitted, features = prepared(read(matrix, ids=np.arange(1000)))
    assert features.std(axis=0) == pytest.approx([1, 0, 1, 0], abs=1e-5)
    assert applied(fitted, np.full((1, 4), 1e9), ids=["a"]).tolist() == [[BOUND, 0, BOUND, 0]]
    with pytest.raises(InputError, match=r"shape \(3,\), and training had \(4,\)"):
        applied(fitted, matrix[:1, :3], ids=["a"])


def test_images_keep_their_shape():
    import torch

    images = np.random.default_rng(0).integers(256, size=(6, 1, 4, 4), dtype=np.uint8)
    tensor = torch.tensor(images / 100, requires_grad=True)
    fitted, features = prepared(table := read(images, ids=torch.arange(6), labels=torch.arange(6) % 2))
    assert fitted.shape == (1, 4, 4) and len(json.dumps(fitted.to_json())) < 200
    np.testing.assert_allclose(features, images / 255, rtol=1e-6)
    np.testing.assert_allclose(prepared(read(tensor, ids=list("abcdef")))[1], images / 100, rtol=1e-6)
    assert prepared(read(images * 1e9, ids=list("abcdef")))[1].max() == 1
    assert Target.fit(table, range(6)).classes == (0, 1)
    with pytest.raises(InputError, match="training had"):
        applied(fitted, frame(x=[1]))


@pytest.mark.parametrize(
    ("data", "beside", "message"),
    [
        (np.zeros((3, 2)), {}, "ids="),
        (np.zeros((3, 2, 2)), {"ids": [1, 2]}, '2 values of "id" and 3 rows'),
        (np.zeros((2, 2)), {"ids": [1, 2], "labels": [0]}, 'values of "label"'),
        (np.zeros((2, 2)), {"ids": 5}, "ids"),
        ([[1, 2], [3]], {"ids": [1, 2]}, "cannot be read"),
        (io.StringIO("id"), {}, "Give a path"),
        ({"id": 1}, {}, "Give a path"),
        (pd.DataFrame({"id": []}), {}, "no rows"),
        ("t.csv", {"ids": [1]}, "id_column"),
    ],
)
def test_arrays_that_do_not_fit(data, beside, message):
    with pytest.raises(InputError, match=message):
        read(data, **beside)


def test_the_stored_format_still_loads():
    stored = json.loads(FIXTURE.read_text())
    fitted = Preprocessor.from_json(stored["preprocessor"])
    steps = zip(stored["preprocessor"]["steps"], fitted.to_json()["steps"], strict=True)
    assert all(before.items() <= now.items() for before, now in steps)
    assert Preprocessor.from_json(fitted.to_json()) == fitted
    np.testing.assert_allclose(applied(fitted, pd.DataFrame(stored["rows"])), stored["features"], atol=1e-6)
    assert Target.from_json(stored["target"]).classes == ("no", "yes")
    with pytest.raises(InputError, match="format 3"):
        Preprocessor.from_json(stored["preprocessor"] | {"version": 3})
    with pytest.raises(InputError, match="damaged"):
        Preprocessor.from_json(stored["preprocessor"] | {"steps": [{"step": "Number"}]})
