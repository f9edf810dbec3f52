"""Silos agree on columns, categories, scaling and classes."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vfl
from parties.data import BOUND, IdRules, Preprocessor, TableSpec, Target, load
from parties.errors import InputError, TermsError
from tests.horizontal.silos import NAMES, deal, quick, silos, table, together
from vfl.horizontal.silos.columns import agree_columns
from vfl.horizontal.silos.labels import agree_target
from vfl.horizontal.silos.pool import Pool
from vfl.horizontal.silos.validation import validate
from vfl.objectives.metrics import mean_loss, measure


def read(frame):
    return load(frame, TableSpec(label_column="y"), IdRules(), name="silo")


def agree(tables, task=None):
    """The one preprocessor and target, and all silos' features in order."""

    def program(frame):
        def run(net):
            pool, own, rows = Pool(net), read(frame), np.arange(len(frame))
            preprocessor, own = agree_columns(pool, own, rows, sum(map(len, tables.values())))
            return preprocessor, agree_target(pool, own, rows, task), preprocessor.transform(own, rows)

        return run

    results = together({name: program(frame) for name, frame in tables.items()})
    assert len({(repr(preprocessor.steps), target) for preprocessor, target, _ in results.values()}) == 1
    return *results[NAMES[0]][:2], np.concatenate([results[name][2] for name in tables])


FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=30)
@given(st.lists(st.tuples(FLOATS, st.integers(0, 10**8)), min_size=2, max_size=4))
def test_pooled_means_and_counts_are_exact_at_any_scale(parts):
    def program(value, weight):
        return lambda net: ((pool := Pool(net)).mean(value, weight).item(), pool.count([weight, -1]).tolist())

    weight = sum(weight for _, weight in parts)
    mean = float(sum(Fraction(value) * weight for value, weight in parts) / (weight or 1))
    results = together({name: program(*part) for name, part in zip(NAMES, parts, strict=False)})
    assert list(results.values()) == [(mean, [weight, -len(parts)])] * len(parts)


def test_features_are_those_of_the_pooled_table():
    frame = table(600).sort_values("a")  # so that no silo's own scaling would do
    frame["flag"] = np.arange(600) % 3 == 0
    frame["seconds"] = 1.7e12 + frame["b"]
    frame["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(600) % 90, "D")).astype(str)
    frame["town"] = ["Ely"] * 100 + ["Bath"] * 400 + [None] * 90 + [f"T{n}" for n in range(10)]
    frame["constant"] = 0.1
    ours, target, x = agree(deal(frame))
    pooled, rows = read(frame), np.arange(600)
    reference = Preprocessor.fit(pooled, rows)
    assert ours.feature_names == reference.feature_names
    assert ours.notes == reference.notes
    assert np.allclose(x, reference.transform(pooled, rows), atol=1e-4)
    assert target == Target.fit(pooled, rows)


def test_heavy_tails_gaps_and_wild_values_are_tamed():
    frame = table(600)
    frame["amount"] = np.exp(3 * frame["a"] / 10 - 30)
    frame.loc[[5, 300], "b"] = [1e300, -np.inf]
    frame.loc[::4, "c"] = np.nan
    preprocessor, _, x = agree(deal(frame))
    features = dict(zip(preprocessor.feature_names, x.T, strict=True))
    assert np.abs(x).max() <= BOUND
    assert np.median(np.abs(features["amount"])) > 0.3
    assert np.median(np.abs(features["b"])) > 0.01
    assert features["c is missing"].sum() == 150


def test_names_order_and_spelling_may_differ_and_a_column_may_be_empty_at_one_silo():
    tables = deal(table())
    reference = agree(tables)[2]
    east = tables["east"].assign(colour=tables["east"]["colour"].str.upper())
    tables["east"] = east.rename(columns={"a": "A ", "colour": "Colour"}).iloc[:, ::-1]
    assert np.array_equal(agree(tables)[2], reference)
    tables["north"] = tables["north"].assign(b=np.nan, colour=None)
    preprocessor, _, x = agree(tables)
    for name in ("b is missing", "colour is missing"):
        assert x[:, preprocessor.feature_names.index(name)].sum() == len(tables["north"])


def test_a_column_of_ids_at_one_silo_is_left_out_at_all():
    tables = deal(table())
    tables["east"] = tables["east"].assign(row=np.arange(len(tables["east"])))
    assert 'an ID or a row number at "east"' in agree(tables)[0].notes[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda frame: frame.drop(columns="b"), '"north" has a column "b", which "east" lacks'),
        (lambda frame: frame.assign(d=frame["b"]), '"east" has a column "d", which "north" lacks'),
        (lambda frame: frame.assign(b=frame["colour"]), 'a number at "north", a category at "east"'),
    ],
)
def test_columns_that_differ_are_named(change, words):
    tables = deal(table())
    with pytest.raises(TermsError, match=words):
        agree(tables | {"east": change(tables["east"])})


def test_each_silo_may_hold_a_single_class_in_its_own_spelling():
    frame = table(task="multiclass")
    tables = {
        name: frame[frame["y"] == label] for name, label in zip(NAMES, ("top", "low", "mid"), strict=False)
    }
    tables["west"] = tables["east"].assign(y="low ")
    assert agree(tables)[1].classes == ("low", "mid", "top")


@pytest.mark.parametrize("rows", [30, 240])  # in 30 rows no one silo has over 20 distinct labels
def test_regression_is_scaled_by_all_labels(rows):
    frame = table(rows, "regression")
    target = agree(deal(frame))[1]
    assert target.task == "regression"
    assert (target.mean, target.scale) == pytest.approx((frame["y"].mean(), frame["y"].std(ddof=0)))


@pytest.mark.parametrize(("label", "task"), [("yes", None), (0.1, "regression")])
def test_one_label_everywhere_is_refused(label, task):
    with pytest.raises(InputError, match="Every label at every silo"):
        agree(deal(table().assign(y=label)), task)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_pooled_figures_are_those_of_all_rows(task):
    random, target = np.random.default_rng(0), Target(task, scale=3.0)
    scores = (
        random.normal(size=(900, 1))
        if task == "regression"
        else random.dirichlet([1] * (2 + (task != "binary")), 900)
    )
    y = (
        scores[:, 0] + random.normal(size=900)
        if task == "regression"
        else (scores * random.random(scores.shape)).argmax(1)
    )

    def program(rows):
        return lambda net: validate(Pool(net), target, y[rows], scores[rows])

    results = together(dict(zip(NAMES, map(program, np.split(np.argsort(y), [0, 200])), strict=False)))
    expected = {"validation_loss": mean_loss(target, y, scores), **measure(target, y, scores)}
    assert list(results.values()) == [pytest.approx(expected, abs=3e-4)] * 3


def test_arrays_and_images():
    random = np.random.default_rng(0)

    def parties(*shapes, dtype):
        arrays = [random.integers(200, size=(20, *shape)).astype(dtype) for shape in shapes]
        for array in arrays:
            array[:, 0] = 7
        kinds = zip((vfl.ActiveParty, vfl.PassiveParty), NAMES, arrays, strict=False)
        return [kind(name, x, ids=np.arange(20), labels=np.arange(20) % 2) for kind, name, x in kinds]

    for shape, dtype in (((4, 4), np.uint8), ((3,), float)):
        given = parties(shape, shape, dtype=dtype)
        model = quick(level="P1").fit(given)
        assert Preprocessor.from_json(model.part("east").preprocessor).shape == shape
        assert len(model.predict({"east": (given[1].data, np.arange(20))})) == 20
    with pytest.raises(TermsError, match=r'"east" has images with rows of shape \(4, 5\)'):
        quick(level="P1").fit(parties((4, 4), (4, 5), dtype=np.uint8))


def test_the_order_of_a_files_rows_does_not_matter():
    tables = deal(table())
    turned = {name: frame.iloc[::-1] for name, frame in tables.items()}
    assert quick().fit(silos(tables)).predict(table()).equals(quick().fit(silos(turned)).predict(table()))
