import json

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_class_weight

import vfl
from parties.data import Target
from parties.errors import InputError
from tests.data.reading import column_file, frame, read


def fitted(data, task=None, **keys):
    table = read(data, label_column="x", **keys)
    rows = np.flatnonzero(table.labelled)
    target = Target.from_json(json.loads(json.dumps(Target.fit(table, rows, task).to_json())))
    return target, target.encode(table, rows).tolist()


@pytest.mark.parametrize(
    ("cells", "classes", "encoded"),
    [
        (["Yes", "no", "yes ", "Yes"], ["no", "Yes"], [1, 0, 1, 1]),
        ([">50K", "<=50K"], ["<=50K", ">50K"], [1, 0]),
        (["True", "False"], [False, True], [1, 0]),
        (["TRUE", "FALSE"], ["FALSE", "TRUE"], [1, 0]),
        (["ja", "nein"], ["nein", "ja"], [1, 0]),
        (["1", "-1"], [-1, 1], [1, 0]),
        (["1.0", "0.0", "1", "1.0"], [0.0, 1.0], [1, 0, 1, 1]),
        (["10", "9", "100"], [9, 10, 100], [1, 0, 2]),
        (["02", "01"], ["01", "02"], [1, 0]),
        (["1,5", "0,5"], ["0,5", "1,5"], [1, 0]),
        (["none", "mild", "severe"], ["mild", "none", "severe"], [1, 0, 2]),
        (["+", "-"], ["+", "-"], [0, 1]),
        (["1", "", "0", "NA", "None"], [0, 1], [1, 0]),
    ],
)
def test_classes_keep_their_spelling(tmp_path, cells, classes, encoded):
    target, found = fitted(column_file(tmp_path, cells))
    assert (repr(list(target.classes)), found) == (repr(classes), encoded)
    scores = target.decode(np.eye(len(classes)))
    assert list(scores) == ["prediction", *(f"p_{name}" for name in classes)]
    assert repr(scores["prediction"].tolist()) == repr(classes)


@pytest.mark.parametrize(
    "classes", [[0, 1], ["0", "1"], [False, True], [0.5, 2.0], ["False", "True"]], ids=repr
)
def test_a_dataframes_classes_keep_their_type(classes):
    assert repr(list(fitted(frame(x=classes[::-1]))[0].classes)) == repr(classes)


def test_rows_with_no_label_are_kept_and_told(tmp_path):
    path = column_file(tmp_path, ["EU", "", "NA", "AS"])
    table = read(path, label_column="x")
    assert table.labelled.tolist() == [True, False, False, True] and table.ids.null_count == 0
    assert "2 rows with no label" in table.notes[0] and 'If "NA" is a class' in table.notes[0]
    assert fitted(path, not_missing=["NA"])[0].classes == ("AS", "EU", "NA")
    assert fitted(frame(x=[0, 1, -9.0]), missing=[-9])[1] == [0, 1]
    assert read(path).labelled is None


def test_twenty_numbers_are_classes_and_more_are_a_quantity():
    few, many = frame(x=range(20)), frame(x=range(21))
    assert (fitted(few)[0].task, fitted(few)[0].outputs) == ("multiclass", 20)
    assert (fitted(many)[0].task, fitted(many)[0].outputs) == ("regression", 1)
    assert fitted(many)[0].reason == '"x" has 21 distinct numbers, and over 20 mean regression'
    assert fitted(few, "regression")[0].task == "regression"
    assert fitted(many, "classification")[0].outputs == 21


def test_regression_is_standardised_and_comes_back_in_its_units(tmp_path):
    prices = np.linspace(1e5, 1e15, 50).round()
    target, encoded = fitted(column_file(tmp_path, [f"${price:,.2f}" for price in prices]))
    assert (np.mean(encoded), np.std(encoded)) == pytest.approx((0, 1), abs=1e-6)
    np.testing.assert_allclose(target.decode(np.c_[encoded])["prediction"], prices, atol=1e8)


@pytest.mark.parametrize(
    ("cells", "task", "message"),
    [
        (["yes", "Yes"], None, "single class"),
        ([3, 3], "regression", "every label is 3"),
        ([None, None], None, "no aligned row has a label"),
        ([*range(30), "soon"], None, '"soon" on row 31 is not a finite number'),
        ([*range(30), np.inf], None, '"inf" on row 31'),
        (["a", "b"], "regression", "not a finite number"),
        (["a", "b", "c"], "binary", "3 classes"),
        ([f"c{row}" for row in range(1001)], None, "limit is 1,000"),
        ([0, 1], "clasification", 'Did you mean "classification"'),
    ],
)
def test_refusals(cells, task, message):
    with pytest.raises(InputError, match=message):
        fitted(frame(x=cells), task)


def test_class_weights():
    target, encoded = fitted(frame(x=[0, 1, 1, 1, 2, 2]))
    expected = compute_class_weight("balanced", classes=np.arange(3), y=encoded)
    np.testing.assert_allclose(target.weights("balanced", encoded), expected)
    assert target.weights({"1": 5, 2.0: 0.5}, encoded).tolist() == [1, 5, 0.5]
    assert target.weights(None, encoded) is None
    for wrong in ({7: 1}, {1: -1}, {1: "5"}, "even"):
        with pytest.raises(InputError, match="class_weight"):
            target.weights(wrong, encoded)


def doubts(data, task=None):
    table = read(data, label_column="x")
    rows = np.arange(len(table))
    return " ".join(Target.fit(table, rows, task).doubts(table, rows, task))


@pytest.mark.parametrize(
    ("cells", "taken_as"),
    [
        ([0, 1, 2, 5] * 9, "classes"),
        ([0.0, 1.0, 2.0] * 9, "classes"),
        ([-1, 0, 1], "classes"),
        (list(range(100, 130)) * 3, "amounts"),
        ([0, 1] * 9, None),
        (["a", "1", "2"], None),
        (["01", "02", "03"], None),
        (list(range(100)), None),
        (list(np.arange(30) / 4) * 9, None),
    ],
)
def test_whole_numbers_that_could_be_counts_or_codes_get_a_warning(tmp_path, cells, taken_as):
    for data in (column_file(tmp_path, cells), frame(x=cells)):
        found = doubts(data)
        assert (f"taken as {taken_as}" in found and "set task" in found) if taken_as else not found
        assert not doubts(data, "classification")


def test_a_pandas_category_declares_classes():
    assert not doubts(frame(x=[0, 1, 2]).astype({"x": "category"}))


@pytest.mark.parametrize(
    ("cells", "classes", "encoded"),
    [
        (["1.2", "1.10", "1.1", "1.10"], ["1.1", "1.10", "1.2"], [2, 1, 0, 1]),
        (["1,10", "1,1"], ["1,1", "1,10"], [1, 0]),
        (["250.0", "250", "250.10", "250.1", "V58"], ["250", "250.1", "250.10", "V58"], [0, 0, 2, 1, 3]),
        (["01.5", "1.5"], ["01.5", "1.5"], [0, 1]),
    ],
)
def test_dotted_codes_stay_apart(tmp_path, cells, classes, encoded):
    for data in (column_file(tmp_path, cells, ";"), frame(x=cells)):
        target, found = fitted(data)
        assert (list(target.classes), found) == (classes, encoded)
        assert list(target.decode(np.eye(len(classes))))[1:] == [f"p_{name}" for name in classes]
        assert "stay separate classes" in doubts(data) and not doubts(data, "classification")


def test_many_dotted_codes_that_pass_for_amounts_get_a_warning(tmp_path):
    assert '"1.1" and "1.10"' in doubts(
        column_file(tmp_path, [f"1.{part}" for part in range(1, 20)] + [2, 3, 4])
    )


def test_a_model_whose_classes_were_merged_reads_labels_as_it_did():
    released = Target("binary", classes=(1.1, 1.2), keys=("1.1", "1.2"))
    assert released.encode(read(frame(x=["1.10", "1.20", "1.1"]), label_column="x"), [0, 1, 2]).tolist() == [
        0,
        1,
        0,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [vfl.AggVFL, vfl.FedAvg])
def test_dotted_codes_and_the_warning_reach_a_stored_model(tmp_path, kind):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 3, 300)
    table = frame(u=x + rng.normal(0, 0.05, 300), y=np.array(["1.1", "1.10", "1.2"])[x])
    own = {"label_column": "y"} if kind is vfl.FedAvg else {"drop": "y"}
    parties = [vfl.ActiveParty("a", table, label_column="y"), vfl.PassiveParty("b", table, **own)]
    with pytest.warns(UserWarning, match="stay separate classes"):
        kind(level="P1", epochs=40, batch_size=32, learning_rate=0.3).fit(parties, out=tmp_path)
    scores = vfl.load(tmp_path).predict(parties[:1] if kind is vfl.FedAvg else parties)
    assert list(scores)[-3:] == ["p_1.1", "p_1.10", "p_1.2"]
    assert scores["prediction"].tolist() == table["y"].tolist()
