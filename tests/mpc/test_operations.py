"""Each operation against plain torch, within a bound in units of the last place."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.mpc.harness import PAIR, RESULT, evaluate, every, run, share
from vfl.mpc import fixed, functions
from vfl.mpc.arithmetic import Computation
from vfl.mpc.fixed import FRACTION, LIMIT, ULP, decode, encode
from vfl.mpc.sgd import half_cosine

scales = pytest.mark.parametrize("bits", [FRACTION, 2 * FRACTION])

POWERS = 2.0 ** np.arange(-FRACTION, 22)
SIZES = np.concatenate([[0, 100, LIMIT - ULP, 15 - ULP, 15, 15 + ULP], POWERS, POWERS - ULP, POWERS + ULP])
EDGES = np.concatenate([SIZES, -SIZES])[None]


def rounded(values):
    return decode(encode(values))


def sample(*shape, scale=1.0, seed=0):
    return rounded(np.random.default_rng(seed).normal(0, scale, shape))


@pytest.mark.slow
def test_ten_million_truncations_do_not_wrap():
    # Values up to the limit: truncating each share alone would wrap for about one in eight of them.
    values = np.random.default_rng(0).integers(-(2**62), 2**62, (10, 1, 1_000_000))
    values[0, 0, :2] = -(2**62), 2**62 - 1

    def body(mpc):
        errors = []
        for chunk in values:
            x = fixed.Shared(chunk.view(np.uint64) * np.uint64(mpc.leads), 2 * FRACTION)
            opened = mpc.reveal(RESULT, mpc.run(Computation("t"), lambda x=x: mpc.truncate(x)), "a")
            if opened is not None:
                errors.append(np.unique(encode(opened).view(np.int64) - (chunk >> FRACTION)))
        return errors

    assert set(np.concatenate(run(PAIR, body)["a"])) == {0, 1}


@every
def test_truncation_is_unbiased_and_exact_on_whole_places(roster):
    quarter = evaluate(roster, lambda s, x: s.truncate(x), np.full((1, 20_000), -ULP / 4), bits=40)
    assert set(quarter.ravel()) == {-ULP, 0}
    assert quarter.mean() / ULP == pytest.approx(-0.25, abs=0.02)  # over six standard errors
    assert np.array_equal(evaluate(roster, lambda s, x: s.truncate(x), EDGES, bits=40), EDGES)


@every
@scales
def test_comparison_is_exact(roster, bits):
    x = np.tile(EDGES, (8, 1))  # each copy gets another mask
    assert np.array_equal(evaluate(roster, functions.sign, x, bits=bits), np.sign(x))


@every
@pytest.mark.parametrize(("last", "outside"), [(4 - ULP, 0), (-4, 0), (4, 1), (-4 - ULP, 1), (LIMIT, 1)])
def test_one_bit_says_whether_any_entry_is_out_of_bounds(roster, last, outside):
    assert evaluate(roster, lambda s, x: functions.exceeds(s, x, 4), [[0, 1, -3, last]]) == outside


@every
@scales
def test_relu_and_its_gradient_are_exact(roster, bits):
    def both(mpc, x, delta):
        y, select = functions.relu(mpc, x)
        return fixed.join([y, select(delta)], 0)

    x = torch.tensor(np.hstack([EDGES, sample(1, 1001)]), requires_grad=True)
    delta = sample(*x.shape, seed=1)
    x.relu().backward(torch.tensor(delta))
    expected = torch.cat([x.detach().relu(), x.grad]).numpy()
    assert np.array_equal(evaluate(roster, both, x.detach().numpy(), delta, bits=bits), expected)


@every
@scales
def test_sigmoid(roster, bits):
    x = np.hstack([EDGES, rounded(np.linspace(-100, 100, 1001))[None], sample(1, 1000, scale=4)])
    error = evaluate(roster, functions.sigmoid, x, bits=bits) - torch.tensor(x).sigmoid().numpy()
    assert np.abs(error).max() < 5 * ULP


@every
@pytest.mark.parametrize("classes", [2, 3, 8, 10, 127])
def test_softmax(roster, classes):
    x = np.vstack([sample(10, classes, scale=scale) for scale in (0, 1, 5, 100, LIMIT / 8)])
    x[0, 0], x[1, :], x[2, :], x[2, -1] = 100, -100, -100, 100
    error = evaluate(roster, functions.softmax, x) - torch.tensor(x).softmax(1).numpy()
    assert np.abs(error).max() < (2 + classes / 2) * ULP  # each exponential is within half a place


@every
@pytest.mark.parametrize(("flip_x", "flip_y"), [(False, False), (True, False), (False, True), (True, True)])
def test_products_are_exact(roster, flip_x, flip_y):
    x, y = sample(7, 5, scale=10), sample(5, 19, seed=1)
    factors = x.T if flip_x else x, y.T if flip_y else y
    options = {"flip_x": flip_x, "flip_y": flip_y, "bits": 2 * FRACTION}
    assert np.array_equal(evaluate(roster, lambda s, a, b: s.matmul(a, b, **options), *factors), x @ y)
    assert np.array_equal(evaluate(roster, lambda s, a, b: s.multiply(a, b), x, x[:, :1]), x * x[:, :1])


@every
def test_products_with_inputs_at_their_bound_are_exact(roster):
    x = {name: sample(37, 3 + i, seed=i) for i, name in enumerate(roster.holders)}
    for matrix in x.values():
        matrix[0], matrix[1] = fixed.INPUT_BOUND, -fixed.INPUT_BOUND
    delta = sample(37, 1, seed=9)

    def body(mpc):
        inputs = mpc.inputs(encode(x[mpc.net.name]), {n: m.shape[1] for n, m in x.items()})
        d = share(mpc, delta)

        def compute():
            both = [(m, d[: m.shape[1]]) for m in inputs.matrices.values()]
            forward = [mpc.matmul(m, w, bits=2 * FRACTION) for m, w in both]
            return fixed.join(
                forward + [mpc.matmul(m, d, flip_x=True, bits=2 * FRACTION) for m, _ in both], 0
            )

        return mpc.reveal(RESULT, mpc.run(Computation(None, 37, inputs.number), compute), "b")

    expected = [m @ delta[: m.shape[1]] for m in x.values()] + [m.T @ delta for m in x.values()]
    assert np.array_equal(run(roster, body)["b"], np.vstack(expected))


@given(st.data(), st.integers(0, 9), st.sampled_from([0, 1, 5, 256, 259]), st.integers(0, 35), st.booleans())
def test_the_kernel_agrees_with_numpy(data, rows, depth, columns, transposed):
    left = data.draw(arrays(np.uint64, (rows, depth)))
    right = np.random.default_rng(rows).integers(0, 2**64, (depth, columns), np.uint64)
    if transposed:
        left, right = np.asfortranarray(left), np.asfortranarray(right)[::-1]
    assert np.array_equal(fixed.matmul(left, right), left @ right)


@given(st.floats(-LIMIT, LIMIT))
def test_encoding_rounds_to_the_nearest_place(value):
    assert abs(decode(encode([value]))[0] - value) <= ULP / 2


@pytest.mark.parametrize("value", [np.nan, np.inf, 2.0**43])
def test_encoding_refuses_what_would_wrap(value):
    with pytest.raises(OverflowError):
        encode([value])


def test_public_factors_do_not_depend_on_the_maths_library():
    for progress in np.linspace(0, 1, 50):
        assert half_cosine(progress) == pytest.approx((1 + np.cos(np.pi * progress)) / 2, abs=1e-14)
