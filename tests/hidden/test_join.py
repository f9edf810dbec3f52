"""The hidden join against pandas, and metrics on shares against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, mean_squared_error, roc_auc_score

import psi
from parties.data.vectors import strings
from parties.workers import open_workers
from psi.hidden import match
from tests.mpc.harness import ALONE, RESULT, assert_uniform, run, share
from vfl.bench import join
from vfl.mpc import metrics
from vfl.mpc.backends.two_party import shuffling
from vfl.mpc.fixed import Kept
from vfl.mpc.fusion import ALL, FusedModel
from vfl.mpc.model import SharedModel
from vfl.plan.shapes import Layer, LayerShapes, ModelShapes
from vfl.runtime.hidden_rows import shuffle

FORMS = {"a": [(2, np.uint16), (3, np.uint8)], "b": [(1, np.uint32), (0, np.uint16)]}


@given(st.integers(0, 70).flatmap(lambda size: st.permutations(range(size))))
def test_the_switches_give_any_permutation(permutation):
    rows, wanted = np.arange(len(permutation)), np.array(permutation, np.int64)
    for stride, swaps in zip(shuffling.strides(len(rows)), shuffling.route(wanted), strict=True):
        low = shuffling.lows(len(rows), stride)[swaps]
        rows[low], rows[low + stride] = rows[low + stride], rows[low]
    assert rows.tolist() == permutation


def tables_of(name, ids):
    """Values that follow from the ID and the party."""
    each = (
        np.array(
            [
                np.random.default_rng([one, k, ord(name)]).integers(np.iinfo(kind).max, size=width)
                for one in ids
            ],
            kind,
        ).reshape(len(ids), width)
        for k, (width, kind) in enumerate(FORMS[name])
    )
    return list(each)


def cases():
    yield from [
        ([], []),
        ([], [1, 2]),
        ([1], [2]),
        ([7], [7]),
        (range(40), range(40)),
        (range(50), range(50, 99)),
    ]
    yield from [(range(300), [299, 5, 1000]), ([64, 1000], range(65)), (range(33), range(32, 64))]
    random = np.random.default_rng(0)
    for _ in range(8):
        yield [random.choice(150, random.integers(1, 130), replace=False) for _ in "ab"]


def test_the_joined_shares_add_up_to_the_join_of_pandas():
    def body(mpc):
        name, found = mpc.net.name, []
        for ids in (list(case["ab".index(name)]) for case in cases()):
            with open_workers(1) as workers:
                terms = psi.Terms(reveal="count", min_overlap=0)
                matching = match(mpc.net, strings([*map(str, ids)]), terms, workers)
            found.append(shuffle(mpc, matching, FORMS, [t[matching.order] for t in tables_of(name, ids)]))
        return found

    shares = run(ALONE, body)
    for case, first, second in zip(cases(), shares["a"], shares["b"], strict=True):
        pairs = (pair for name in "ab" for pair in zip(first[name], second[name], strict=True))
        joined = np.hstack([x ^ y if x.dtype == np.uint8 else x + y for x, y in pairs])
        left, right = (
            pd.DataFrame(np.hstack(tables_of(name, list(ids))), list(ids)).add_prefix(name)
            for name, ids in zip("ab", case, strict=True)
        )
        assert sorted(joined.tolist()) == sorted(left.join(right, how="inner").to_numpy().tolist())


def test_a_partys_shares_of_its_own_zeros_are_uniform():
    def body(mpc):
        matching = psi.hidden.Matching(np.arange(900), np.arange(900), {"a": 900, "b": 900})
        return shuffle(mpc, matching, FORMS, [np.zeros((900, w), kind) for w, kind in FORMS[mpc.net.name]])

    for name, joined in run(ALONE, body).items():
        assert_uniform(joined[name], name)


def measured(*cases):
    def body(mpc):
        found = []
        for outputs, y, weights, classes in cases:
            given = metrics.answers(y, weights, classes) * np.uint32(mpc.leads)
            whole = share(mpc, np.rint(outputs * 2**metrics.OUTPUT_BITS), 0, 2**23)
            found.append(
                metrics.measure(mpc, whole, given, classes, metrics.least_weight(weights[weights > 0]))
            )
        return found

    found = run(ALONE, body)
    assert not any(found["b"])
    return found["a"]


@pytest.mark.slow
def test_metrics_on_shares_are_scikit_learns():
    random = np.random.default_rng(0)
    z, weights = random.normal(size=(1500, 3)), random.choice([0, 1, 5.0], 1500)
    two, three = (
        (z[:, 0] + random.normal(size=1500) > 0.5).astype(int),
        (z + random.normal(size=z.shape)).argmax(1),
    )
    value, tied = z[:, 0] + random.normal(size=1500), z[:, :1].round()
    exact, many, ties, classes, errors = measured(
        (z[:300, :1], two[:300], weights[:300], 2),
        (z[:, :1], two, weights, 2),
        (tied, two, weights, 2),
        (z - z[:, :1], three, weights, 3),
        (z[:, :1], value, weights, 0),
    )
    assert exact["auc"] == pytest.approx(
        roc_auc_score(two[:300], z[:300, 0], sample_weight=weights[:300]), abs=1e-3
    )
    assert many["auc"] == pytest.approx(roc_auc_score(two, z[:, 0], sample_weight=weights), abs=0.005)
    assert ties["auc"] == pytest.approx(roc_auc_score(two, tied[:, 0], sample_weight=weights), abs=0.005)
    assert ties["accuracy"] == pytest.approx(
        accuracy_score(two, tied[:, 0] > 0, sample_weight=weights), abs=1e-3
    )
    assert classes == {
        "accuracy": pytest.approx(accuracy_score(three, z.argmax(1), sample_weight=weights), abs=2e-3)
    }
    assert errors == {
        "squared_error": pytest.approx(mean_squared_error(value, z[:, 0], sample_weight=weights), abs=2e-3)
    }


def test_no_metric_is_opened_of_a_few_labelled_rows_and_no_auc_of_one_class():
    z, y = np.linspace(-1, 1, 60)[:, None], np.arange(60) % 2
    few, enough, one_class = measured(
        (z, y, 1.0 * (np.arange(60) < 19), 2),
        (z, y, 1.0 * (np.arange(60) < 20), 2),
        (z, 0 * y, np.ones(60), 2),
    )
    assert (few, list(enough), one_class) == ({}, ["auc", "accuracy"], {"accuracy": 0.5})


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_gradient_on_shared_rows_is_that_of_numpy(is_fused):
    random = np.random.default_rng(0)
    x, y, weights = random.normal(size=(300, 5)), random.normal(size=(300, 1)), random.normal(size=7)
    bottoms = {name: LayerShapes(n, 1, (Layer("Linear", n, 1, n + 1),)) for name, n in (("a", 2), ("b", 3))}
    shapes = ModelShapes("regression", 1, bottoms, LayerShapes(1, 1, ()))
    model = SharedModel(bottoms, [["a", "b"]], shapes.head, shapes.loss)
    assert FusedModel.suits(model)
    parts = {ALL: x} if is_fused else {"a": x[:, :2], "b": x[:, 2:]}

    def body(mpc):
        inputs = {name: Kept(share(mpc, part).words, bound=64, uses=1000) for name, part in parts.items()}
        used = FusedModel(model, shapes) if is_fused else model
        found = [used.gradient(mpc, share(mpc, weights), inputs, share(mpc, y), None) for _ in range(2)]
        return mpc.reveal(RESULT, found[1], "a")

    design = np.c_[x[:, :2], np.ones(300), x[:, 2:], np.ones(300)]
    np.testing.assert_allclose(run(ALONE, body)["a"][0], (design @ weights - y[:, 0]) @ design, atol=2e-3)


@pytest.mark.slow
def test_the_benchmark_counts_a_switch_for_each_row_and_layer():
    small, large = join.run([512, 1024], 18, print)
    switches = 512 * 19 - 256 * 17
    assert large.bytes - small.bytes == pytest.approx(switches * (36 + 52) + 512 * 75, rel=0.05)
    assert "1,024 IDs and 18 columns" in join.describe([large])
