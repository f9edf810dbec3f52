"""Each operation against plain integers, in the narrowest ring that its values' bound allows."""

from functools import partial

import numpy as np
import pytest
import torch

from tests.mpc.harness import ALONE, RESULT, evaluate, every, run, share
from vfl.mpc import functions
from vfl.mpc.arithmetic import Computation
from vfl.mpc.backends.two_party import arithmetic as two_party
from vfl.mpc.backends.two_party.lattices import layouts
from vfl.mpc.backends.two_party.products import Route
from vfl.mpc.comparison import below
from vfl.mpc.fixed import Shared, bits_for, encode, join, pack
from vfl.mpc.precision import FINE, NARROW

precisions = pytest.mark.parametrize("precision", [FINE, NARROW], ids=["fine", "narrow"])

# Floats hold 53 bits, so the widest rings are filled by fractional bits in test_operations.py.
WIDTHS = [3, 4, 5, 8, 9, 12, 16, 17, 24, 31, 32, 33, 41, 54]


def edges(most, copies=8):
    """A row of the whole numbers up to `most` in size that lie near a power of two, or near `most`."""
    near = 2 ** np.arange(53)[:, None] + [-1, 0, 1]
    sizes = np.unique(np.append(near, [most - 1, most]).clip(0, most))
    return np.tile(np.concatenate([sizes, -sizes]), (1, copies))  # each copy gets other shares


def tight(mpc, numbers, bits=0):
    """Shares of whole `numbers` of places. With no dealer, the bits above the narrowest ring are noise."""
    bound = np.abs(numbers).max() / 2**bits
    x = share(mpc, numbers / 2**bits, bits, bound)
    if mpc.net.roster.dealer:
        return x
    ring = bits_for(bound, bits)
    noise = np.random.default_rng(int(mpc.leads)).integers(0, 2**64, x.shape, np.uint64) << np.uint64(ring)
    return Shared(x.words + noise, bits, bound, ring)


def results(roster, function, cases, precision=NARROW):
    """Each case with its opened result. `function(mpc, case)` makes the shares, and returns the task."""

    def body(mpc):
        return [mpc.reveal(RESULT, mpc.run(Computation(), function(mpc, case)), "a") for case in cases]

    return zip(cases, run(roster, body, precision)["a"], strict=True)


@pytest.mark.parametrize("more", [1, 7, 8, 9, 64])
def test_widening_keeps_every_value(more):
    def widen(mpc, width):
        x, ring = tight(mpc, edges(2 ** (width - 2) - 1, 32)), min(64, width + more)
        assert x.ring == width
        wide, also = mpc.widen(x, -x, ring=ring)
        assert (wide.ring, wide.bound) == (ring, x.bound)
        return lambda: join([wide, -also], 0)

    for width, found in results(ALONE, widen, WIDTHS):
        assert (found == edges(2 ** (width - 2) - 1, 32)).all(), width


@every
@pytest.mark.parametrize("by", [1, 6, 20])
def test_truncation_gives_a_neighbour_that_can_be_widened(roster, by):
    def truncate(mpc, most):
        x = tight(mpc, edges(most, 64), by)
        return lambda: mpc.widen(mpc.truncate(x, 0))[0]

    bounds = [most for width in (1, 2, 7, 30) for most in (2 ** (by + width), 2 ** (by + width) - 1)]
    for most, found in results(roster, truncate, bounds):
        assert np.abs(found - edges(most, 64) / 2**by).max() < 1, most


@every
def test_comparison_is_exact_at_every_width(roster):
    def thresholds(most):
        return [-most, -1, 0, 1, most]

    def compare(mpc, most):
        x = tight(mpc, edges(most))
        one = mpc.constant(np.ones(x.shape), 0, 1)
        return lambda: join(
            [mpc.select(row[None], one)[0] for row in below(mpc, mpc.split(x), thresholds(most), 0)], 0
        )

    for most, found in results(roster, compare, [2 ** (width - 2) - 1 for width in WIDTHS]):
        assert np.array_equal(found, edges(most) < np.array(thresholds(most))[:, None]), most


@every
def test_a_comparison_agrees_with_the_rounding_of_its_split(roster):
    def both(mpc, most):
        x = tight(mpc, np.arange(-most, most + 1)[None].repeat(8, 1), 4)

        def compute():
            split = mpc.split(x)
            flags, one = below(mpc, split, [1], 0), mpc.constant(np.ones(x.shape), 0, 1)
            return join([mpc.widen(mpc.truncate(split, 0))[0], mpc.select(flags, one)[0]], 0)

        return compute

    for _, (rounded, is_below) in results(roster, both, [32, 100]):
        assert np.array_equal(is_below, rounded < 1)


@every
def test_selection_keeps_or_zeroes_and_serves_again_in_another_ring(roster):
    def bits(name, count):
        return np.random.default_rng(ord(name)).integers(0, 2, (1, count), np.uint8)

    def select(mpc, most):
        x, other = tight(mpc, edges(most)), tight(mpc, -1000 * np.sign(edges(most)))

        def compute():
            kept, again = mpc.select(pack(bits(mpc.net.name, x.shape[1])), x)
            return join(mpc.widen(kept, again(other)), 0)

        return compute

    for most, found in results(roster, select, [2 ** (width - 2) - 1 for width in WIDTHS]):
        x = edges(most)
        chosen = np.bitwise_xor.reduce([bits(name, x.size) for name in roster.holders])
        assert np.array_equal(found, np.vstack([x, -1000 * np.sign(x)]) * chosen), most


@every
def test_a_pick_takes_the_row_of_the_rounded_value(roster):
    def table(count, length, ring):
        most = 2 ** (ring - 2) - 1
        entries = np.random.default_rng(0).integers(-most, most, (count, length))
        entries[0], entries[-1] = most, -most
        return entries

    def pick(mpc, case):
        x = tight(mpc, np.arange(-600, 601)[:, None], 3)

        def compute():
            split = mpc.split(x)
            words, ring = mpc.pick(table(*case).view(np.uint64), split, case[2])
            assert ring >= case[2]
            return join(mpc.widen(mpc.truncate(split, 0), Shared(words, 0, 2 ** (case[2] - 2) - 1, ring)), 1)

        return compute

    for case, found in results(roster, pick, [(4, 1, 8), (32, 1, 16), (32, 2, 17), (64, 5, 28), (64, 1, 50)]):
        assert np.array_equal(found[:, 1:], table(*case)[found[:, 0].astype(int) % case[0]]), case


@every
@pytest.mark.parametrize("is_private", [False, True], ids=["shared", "private"])
def test_elementwise_products_are_exact(roster, is_private):
    def factors(case):
        return [side.reshape(1, -1) for side in np.meshgrid(*(edges(most, 1) for most in case))]

    def multiply(mpc, case):
        left, right = factors(case)
        x, y = mpc.constant(left, 0, case[0]) if is_private else tight(mpc, left), tight(mpc, right)
        return lambda: mpc.multiply(x, y)

    cases = [(1, 1), (64, 6144), (127, 127), (128, 1), (255, 2**20), (2**17, 3), (2**26 - 1, 2**26)]
    for case, found in results(roster, multiply, cases):
        assert np.array_equal(found, np.multiply(*factors(case))), case


def matrix_product(roster, precision, shape, *, is_private, flip=False, opened=False):
    """The errors of features times weights, in last places, where some sums reach their bound."""
    (rows, inner, columns), rng = shape, np.random.default_rng(0)
    bound = precision.weight_bound if precision is NARROW else 2**10 / inner
    most_x, most_w = precision.input_bound << precision.values, int(bound * 2**precision.weights)
    x, w = rng.integers(-most_x, most_x, (rows, inner)), rng.integers(-most_w, most_w, (inner, columns))
    x[0], x[-1], w[:, 0] = most_x, -most_x, most_w
    given, values = x.T if flip else x, precision.values

    def body(mpc):
        inputs = mpc.inputs(encode(given, 0), {"b": given.shape[1]}, 2)
        left = inputs.matrices["b"] if is_private else tight(mpc, given, values)
        right = tight(mpc, w, precision.weights)

        def twice():  # the second product of private features uses the first one's upload
            parts = [mpc.matmul(left, y, flip_x=flip, bits=values, opened=opened) for y in (right, -right)]
            return mpc.truncate(join([parts[0], -parts[1]], 0), values)

        return mpc.reveal(RESULT, mpc.run(Computation(None, len(given), inputs.number), twice), "a")

    whole, rest = np.divmod(np.tile(x @ w, (2, 1)), 2**precision.weights)
    return run(roster, body, precision)["a"] * 2**values - whole - rest / 2**precision.weights


@every
@precisions
@pytest.mark.parametrize("is_private", [False, True], ids=["shared", "private"])
def test_matrix_products_are_within_one_place(roster, precision, is_private):
    for shape, flip in [((2, 1, 1), False), ((300, 5, 3), False), ((5, 300, 3), True)]:
        assert np.abs(matrix_product(roster, precision, shape, is_private=is_private, flip=flip)).max() <= 1


@pytest.fixture
def taken(request, monkeypatch):
    """Sends every product by one route, with as many copies as follow a star, and lists the layouts."""
    used, (way, _, times) = [], request.param.partition("*")
    copies = int(times or 1)

    def route(rows, inner, columns, ring, exact, uses=1):
        ways = dict(zip(["rows", "inner"], layouts(copies * rows, copies * inner, ring, exact), strict=True))
        used.append(ways.get(way))
        return Route(used[-1], 0, copies)

    monkeypatch.setattr(two_party, "route", route)
    return used


@precisions
@pytest.mark.parametrize(
    "taken", ["rows", "rows*2", "rows*4", "inner", "inner*4", "transfers"], indirect=True
)
@pytest.mark.parametrize(("is_private", "opened"), [(False, False), (True, True)], ids=["shared", "opened"])
def test_every_route_gives_the_product(precision, taken, is_private, opened):
    errors = matrix_product(ALONE, precision, (9, 67, 5), is_private=is_private, opened=opened)
    assert np.abs(errors).max() <= 1
    assert taken
    if opened and precision is FINE:
        assert all(layout is None or layout.limbs > 1 for layout in taken)


@precisions
@pytest.mark.parametrize(
    ("taken", "shape"),
    [("rows", (4096, 2, 1)), ("rows", (8193, 3, 2)), ("inner", (2, 4096, 1)), ("inner", (3, 8193, 2))],
    indirect=["taken"],
)
def test_a_side_may_span_several_polynomials(precision, taken, shape):
    errors = matrix_product(ALONE, precision, shape, is_private=True, flip=shape[1] > shape[0])
    assert np.abs(errors).max() <= 1
    assert abs(errors.mean()) < 3 / np.sqrt(errors.size)  # six standard errors: the rounding is unbiased
    assert all(layout.by_rows == (shape[0] > shape[1]) for layout in taken)


NARROW_SHARE = Shared(np.zeros((4, 4), np.uint64), 2, 3.75, 6)  # it just fills its ring


@pytest.mark.parametrize(
    "grow",
    [
        lambda x: x + x,
        lambda x: x - x,
        lambda x: x.times(2, 0),
        lambda x: x.times(1, 1),
        lambda x: x.sum(0),
        lambda x: x.like(x.words, 1.1),
        lambda x: join([x, Shared(x.words, 2, 4)], 0),
        lambda x: join([x, Shared(x.words, 2)], 0),
        lambda x: x + Shared(x.words, 2),
    ],
)
def test_shares_refuse_to_outgrow_their_ring(grow):
    with pytest.raises(OverflowError, match=r"Widen .* first"):
        grow(NARROW_SHARE)


def test_more_fractional_bits_take_a_wider_ring_and_a_bound_only_tightens():
    finer = NARROW_SHARE.at(5)
    assert (finer.ring, finer.width, finer.bound) == (9, 9, 3.75)
    assert (NARROW_SHARE.within(1).bound, NARROW_SHARE.within(100).bound) == (1, 3.75)
    assert Shared(finer.words, 2, ring=6).bounded().bound == 3.75


def test_a_sum_that_would_outgrow_its_ring_is_widened():
    def add(mpc, most):
        x = tight(mpc, edges(most))
        return lambda: mpc.add(x, x, x, x, x)

    for most, found in results(ALONE, add, [1, 127, 128, 2**40 - 1]):
        assert np.array_equal(found, 5 * edges(most))


GRID = np.hstack([edges(2**19, 1), np.arange(-12 * 256, 12 * 256, 3)[None]]) / 256


def narrowly(roster, function, x):
    ((_, found),) = results(roster, lambda mpc, x: partial(function, mpc, tight(mpc, 256 * x, 8)), [x])
    return found


@every
def test_the_narrow_sigmoid(roster):
    error = narrowly(roster, functions.sigmoid, GRID) - torch.tensor(GRID).sigmoid().numpy()
    assert np.abs(error).max() < 0.02
    assert np.sqrt(np.mean(error[np.abs(GRID) < 12] ** 2)) < 0.002


@every
def test_the_narrow_exponential(roster):
    x = -np.abs(GRID)
    error = narrowly(roster, lambda mpc, x: functions.curve(mpc, "exp", x, 18), x) - np.exp(x)
    assert np.abs(error).max() < 0.04


@every
@pytest.mark.parametrize("classes", [2, 3, 7, 10, 15, 127, 300])
def test_the_narrow_softmax(roster, classes):
    rng = np.random.default_rng(0)
    x = (
        np.rint(
            256 * np.vstack([rng.normal(0, scale, (600 // classes, classes)) for scale in (0, 1, 5, 500)])
        )
        / 256
    )
    found = narrowly(roster, functions.softmax, x)
    assert np.abs(found - torch.tensor(x).softmax(1).numpy()).max() < 0.04
    assert np.abs(found.sum(1) - 1).max() < 0.06


@every
def test_the_sigmoid_of_the_loss_is_noisy_but_unbiased(roster):
    points = np.rint(256 * np.array([-11, -6, -3.1, -1.3, -1, -0.3, 0, 0.5, 1.3, 1.7, 2.4, 5, 10.5])) / 256
    x = points[:, None].repeat(4000, 1)
    found = narrowly(roster, lambda mpc, x: functions.sigmoid(mpc, x, NARROW.link_degree), x)
    error = found - torch.tensor(x).sigmoid().numpy()
    assert np.abs(error).max() < 0.17  # one cell at the steepest
    # Where x lies in its cell leaves a small bias, which itself averages out over a cell.
    assert (np.abs(error.mean(1)) < 0.004 + 6 * error.std(1) / np.sqrt(4000)).all()
    cell = np.tile(np.arange(256, 256 + 171) / 256, (200, 1))  # where the curve bends most
    found = evaluate(
        roster, lambda mpc, x: functions.sigmoid(mpc, x, 0), cell, bits=8, bound=2, precision=NARROW
    )
    assert abs((found - torch.tensor(cell).sigmoid().numpy()).mean()) < 0.0018  # uncorrected, it is 0.0035
