import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge as Reference
from sklearn.metrics import roc_auc_score

from parties.net.channel import Record
from vfl.audit.findings import Attack
from vfl.audit.knowledge import Knowledge, Known
from vfl.audit.learners import Ridge, blend, linear
from vfl.audit.reading import read
from vfl.audit.scoring import LabelCase, feature_r2, label_accuracy, label_auc
from vfl.audit.usage import Usage
from vfl.mpc.fixed import encode
from vfl.plan.link import Link

RNG = np.random.default_rng
ATTACK = Attack("test", "labels", "")


@given(st.integers(0, 1000), st.sampled_from([1, -1]))
def test_auc_is_scikit_learns_with_a_flip_counted_as_a_hit(seed, sign):
    y, guess = np.arange(30) % 3 == 0, RNG(seed).integers(0, 5, 30)
    expected = roc_auc_score(y, guess)
    assert label_auc(sign * guess[:, None], y[:, None]) == pytest.approx(max(expected, 1 - expected))


@given(st.permutations(range(4)), st.sampled_from([1, -1]))
def test_permuted_classes_and_columns_count_as_hits(order, sign):
    truth, features = np.eye(4)[np.arange(40) % 4], RNG(0).normal(size=(40, 4))
    assert label_auc(sign * truth[:, order], truth > 0) == 1
    assert label_accuracy(sign * truth[:, order], truth > 0) == 1
    assert feature_r2(3 + sign * 2 * features[:, order], features) == pytest.approx(np.ones(4))


def test_known_rows_are_at_most_half_and_are_never_scored():
    y = RNG(0).integers(0, 2, 300)
    case = LabelCase("a", "b", np.zeros((300, 0)), y, 2, Knowledge())
    parrot = np.full((300, 1), np.nan)
    parrot[case.known.rows] = case.known.values
    floor, found = case.findings({ATTACK: [parrot]})
    assert (len(case.known), found.rows, found.score, floor.score) == (150, 150, 0.5, 0.5)


@pytest.mark.parametrize("seed", range(5))
def test_the_combined_attack_never_scores_below_a_part(seed):
    y = RNG(seed).integers(0, 2, 300)
    case = LabelCase("a", "b", np.zeros((300, 0)), y, 2, Knowledge(labels=20))
    good = y[:, None] + RNG(seed + 1).normal(size=(300, 1))
    flatterer = RNG(seed + 2).normal(size=(300, 1))
    flatterer[case.known.rows] = 9 * case.known.values  # it fits the known rows, and no other
    *parts, combined = case.findings({ATTACK: [good], Attack("other", "labels", ""): [flatterer]})
    assert combined.attack.name == "combined"
    assert combined.score >= max(part.score for part in parts) > 0.65


def test_columns_that_a_guess_lacks_score_nothing():
    features = RNG(0).normal(size=(40, 3))
    assert feature_r2(features[:, [2]], features) == pytest.approx([0, 0, 1])


def test_ridge_residuals_are_those_of_leaving_each_row_out():
    x = RNG(0).normal(size=(20, 3))
    y = x @ [[1.0], [2.0], [0.0]] + 1e-7 * RNG(1).normal(size=(20, 1))
    ridge = Ridge.fit(x, y)
    assert ridge.weights[:, 0] == pytest.approx([1, 2, 0], abs=1e-5)
    left_out = Reference(alpha=20e-9).fit(x[1:], y[1:, 0]).predict(x[:1])
    assert ridge.residuals[0] == pytest.approx(y[0] - left_out, abs=1e-9)


def test_a_fit_to_noise_does_not_spoil_a_blend():
    y = RNG(0).integers(0, 2, (2000, 1)).astype(float)
    known, good = Known(np.arange(200), y[:200]), y + RNG(1).normal(size=y.shape)
    for seed in range(2, 12):
        useless = linear(RNG(seed).normal(size=(2000, 2)), known)
        assert roc_auc_score(y[200:], blend([good, useless], known)[200:]) > 0.7


def test_shares_are_read_only_where_an_exchange_opens_them_even_in_slices():
    values, (mask, other) = RNG(0).normal(size=(40, 2)), RNG(1).integers(0, 2**64, (2, 40, 2), np.uint64)

    def exchange(sent, received):
        return [
            Record("peer", way, "train", "m", words, 0) for way, words in ((True, sent), (False, received))
        ]

    assert read(exchange(mask, other), 40) == ([], 0)
    halves = [exchange(mask[rows], (encode(values) - mask)[rows]) for rows in (slice(20), slice(20, 40))]
    (reading,), lost = read([*halves[0], *exchange(mask[:20], other[:20]), *halves[1]], 40)
    assert (reading.values == pytest.approx(values, abs=1e-5)) and not lost
    assert read(halves[0], 40) == ([], 1)


def test_the_link_estimate_adds_computing_sending_and_waiting():
    usage = Usage()
    for sent, phase in [(True, "train"), (False, "train"), (False, "train")] * 5 + [(True, "audit")]:
        usage(Record("peer", sent, phase, "m", np.empty(0), 250_000))
    assert Link(megabits=10, latency_ms=100).seconds(2, {"a": usage, "b": Usage()}) == pytest.approx(3.5)
