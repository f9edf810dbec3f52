"""Bins, histograms, packing and the choice of a split, against plain loops."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parties.crypto.randomness import Stream
from parties.data.prepare.preprocessor import RawColumn
from vfl.levels import P1
from vfl.objectives.binning import thresholds
from vfl.trees.bins import Bins, Columns
from vfl.trees.encrypted import Packing
from vfl.trees.histograms import complete, histogram, needed, total
from vfl.trees.sampling import PRECISION, draw_sample
from vfl.trees.splits import Splitter
from vfl.trees.terms import BoostTerms, Goss

SEEDS = st.integers(0, 2**32)


def terms(**given):
    return BoostTerms(model="boost", level=P1(), **given)


@given(st.lists(st.floats(allow_infinity=False), min_size=1, max_size=60), st.integers(2, 20))
def test_bins_keep_the_order_and_part_all_values_that_they_can(values, most):
    x = np.array(values)[:, None]
    bins = Bins.fit(x, [RawColumn("x", False, 0)], most)
    binned, gaps = bins.apply(x)[:, 0].astype(int), np.isnan(x[:, 0])
    assert bins.columns.sizes[0] <= most + 1
    np.testing.assert_array_equal(binned == bins.columns.sizes[0] - 1, gaps)
    assert np.all(np.diff(binned[~gaps][np.argsort(x[~gaps, 0])]) >= 0)
    if (distinct := len(set(x[~gaps, 0]))) <= most:
        assert len(set(binned[~gaps])) == distinct


def test_a_common_value_takes_one_bin_and_leaves_the_others_even():
    values = np.concatenate([np.zeros(90_000), np.random.default_rng(0).lognormal(size=9_900)])
    assert np.bincount(np.searchsorted(thresholds(values, 100), values)).tolist() == [90_000] + [100] * 99


@given(SEEDS)
def test_a_histogram_is_whole_again_from_the_cells_that_are_sent(seed):
    random = np.random.default_rng(seed)
    columns = Columns(random.integers(2, 9, 3), np.zeros(3, bool))
    x, values = random.integers(0, columns.sizes, (25, 3)).astype(np.uint8), random.integers(-99, 99, (25, 2))
    whole = histogram(x, columns, values)
    by_hand = [total(values[x[:, c] == b]) for c in range(3) for b in range(columns.sizes[c])]
    np.testing.assert_array_equal(whole, by_hand)
    sent = needed(whole[:, 0], columns)
    assert whole[sent, 0].max(initial=0) <= 25 // 2  # which the slots' width relies on
    np.testing.assert_array_equal(complete(whole[:, 0], whole[sent, 1:], columns, total(values)), whole)


@given(st.integers(2, 10**8), st.integers(1, 120), st.sampled_from([-1, 1]))
def test_the_largest_sums_fit_their_slots(rows, outputs, sign):
    packing = Packing.fit(2047, rows, outputs)
    row = np.array([sign << PRECISION] * outputs + [1 << PRECISION] * outputs)
    sums = np.tile(packing.row.pack(row) * (rows // 2), 3)
    opened = packing.bins.unpack(packing.bins.pack(sums), len(sums)).reshape(3, packing.per_row)
    assert packing.row.unpack(opened, 2 * outputs).tolist() == [(row * (rows // 2)).tolist()] * 3


@given(SEEDS, st.booleans(), st.sampled_from([0.0, 3.0]))
def test_the_split_is_the_best_of_all(seed, categorical, l1):
    """Sorting finds the best subset of categories only where no size is forbidden, and no penalty applies."""
    random = np.random.default_rng(seed)
    least, l2, l1 = (1, 0.0, 0.0) if categorical else (4, 2.0, l1)
    columns = Columns(np.array([6, 4]), np.array([categorical, False]))
    x = random.integers(0, columns.sizes, (30, 2)).astype(np.uint8)
    values = np.stack([random.integers(-50, 50, 30), random.integers(1, 9, 30)], axis=1)

    def score(rows):
        return max(abs(values[rows, 0].sum()) - l1, 0) ** 2 / (values[rows, 1].sum() + l2) / 2

    gains = []
    for column, size in enumerate(columns.sizes):
        for bins in map(np.array, product([False, True], repeat=size)):
            left = bins[x[:, column]]
            one_threshold = np.all(bins[1:-1] <= bins[:-2])
            if (one_threshold or columns.categorical[column]) and least <= left.sum() <= 30 - least:
                gains.append(score(left) + score(~left) - score(left | ~left))
    splitter = Splitter(terms(min_node_size=least, l2=l2, l1=l1, min_gain=0.0), columns, np.ones(2), 1.0)
    split = splitter.best(histogram(x, columns, values))
    assert (split.gain if split else 0.0) == pytest.approx(max(*gains, 0.0))
    if split:
        np.testing.assert_array_equal(total(values[split.left[x[:, split.column]]]), split.left_total)


def test_goss_keeps_the_largest_gradients_and_the_sums():
    g = np.random.default_rng(0).lognormal(size=(20_000, 1))
    sample = draw_sample(terms(goss=Goss(top=0.1, rest=0.2)), g, np.ones_like(g), Stream(bytes(32)))
    assert len(sample.rows) == 6_000
    assert set(np.argsort(-g[:, 0])[:2_000]) < set(sample.rows)
    assert np.abs(sample.values).max() == 1 << PRECISION
    np.testing.assert_allclose(sample.values.sum(axis=0) * sample.units, [g.sum(), len(g)], rtol=0.02)
