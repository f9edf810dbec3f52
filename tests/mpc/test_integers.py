"""Exact operations on whole numbers and bits, against NumPy."""

import numpy as np
import pytest

from tests.mpc.harness import ALONE, RESULT, every, run, share
from vfl.mpc import bits, integers
from vfl.mpc.arithmetic import Computation
from vfl.mpc.backends.two_party import lattices
from vfl.mpc.fixed import Shared

RANDOM = np.random.default_rng(0)


def opened(mpc, x):
    if isinstance(x, Shared):
        return mpc.reveal(RESULT, x, "a")
    found = mpc.reveal(RESULT, Shared(x.astype(np.uint64), 0, ring=1), "a")
    return None if found is None else found != 0


def compute(roster, function, *values, bound):
    """Each result of `function`, opened."""

    def body(mpc):
        shares = integers.fit(mpc, bound, *(share(mpc, value, 0, bound) for value in values))
        return [opened(mpc, x) for x in mpc.run(Computation(), lambda: function(mpc, *shares))]

    return run(roster, body)["a"]


@every
def test_floors_clips_and_quotients_are_exact(roster):
    x, y = RANDOM.integers(-(2**20), 2**20, (3, 70)), RANDOM.integers(1, 900, (3, 70))
    x[0, :7], y[0, :7] = [0, -1, 1, 512, -512, 511, 2**20], 1

    def function(mpc, x, y):
        quotients = [integers.divide(mpc, x, y, width, 2**14) for width in (12, 8)]
        return integers.floor(mpc, x, 9), integers.clip(mpc, x, -y, y), *quotients

    found = compute(roster, function, x, y, bound=2**21)
    expected = [x >> 9, x.clip(-y, y), (x // y).clip(0, 4095), (x // y).clip(0, 255)]
    np.testing.assert_array_equal(found, expected)


@every
def test_logarithms_and_powers_keep_their_stated_errors(roster):
    x = np.concatenate(
        [np.arange(600), 2 ** np.arange(45), 2 ** np.arange(45) - 1, 2 ** RANDOM.uniform(0, 44, 300)]
    )
    x = np.floor(x)[None]

    def function(mpc, x):
        logs = integers.log2(mpc, x)
        return logs, integers.exp2(mpc, logs[:, 590:700], 44), integers.exp2(mpc, -logs[:, 2:9], 44)

    logs, powers, small = compute(roster, function, x, bound=2**44)
    assert np.abs(logs / 256 - np.log2(np.maximum(x, 1))).max() < 0.02
    np.testing.assert_allclose(powers / 256, 2 ** (logs[:, 590:700] / 256), rtol=0.002)
    assert not small.any()


@every
def test_the_first_greatest_entry_wins(roster):
    tables = [RANDOM.integers(-40, 8, (5, count)) for count in (1, 2, 9, 10, 83, 346)]
    for table in tables:
        table[:, 0] = 0
    found = compute(
        roster, lambda mpc, *xs: [r for x in xs for r in integers.argmax(mpc, x)], *tables, bound=50
    )
    for table, chosen, best in zip(tables, found[::2], found[1::2], strict=True):
        np.testing.assert_array_equal(chosen, np.eye(table.shape[1])[table.argmax(1)])
        np.testing.assert_array_equal(best[:, 0], table.max(1))


def products(roster, rows, widths, uses):
    matrices = {name: RANDOM.integers(0, 2, (rows, widths.get(name, 0)), np.uint8) for name in roster.holders}
    whole, y = np.hstack([*matrices.values()]), RANDOM.integers(-300, 300, (rows, 3))
    choices = np.eye(whole.shape[1] + 1, dtype=np.uint8)[[0, 3, -2, -1], :-1]

    def body(mpc):
        names = []
        mpc.net.traffic.taps.append(lambda record: names.append(record.name))
        x = mpc.inputs(matrices[mpc.net.name], widths, uses)
        (values,) = integers.fit(mpc, 300 * rows, share(mpc, y, 0, 300))
        chosen = bits.refreshed(mpc, choices * np.uint8(mpc.leads))
        found = mpc.run(Computation(), lambda: (mpc.totals(x, values), mpc.columns(x, chosen)))
        return [opened(mpc, each) for each in found], names

    (totals, columns), names = run(roster, body, integers.WHOLE)["a"]
    np.testing.assert_array_equal(totals, whole.T.astype(int) @ y)
    np.testing.assert_array_equal(columns, choices @ whole.T)
    return names


@every
@pytest.mark.parametrize("widths", [{"a": 5, "b": 19}, {"b": 6}, {"a": 6}], ids=["both", "passive", "active"])
def test_totals_and_chosen_columns_are_exact(roster, widths):
    products(roster, 37, widths, 1)


@pytest.mark.parametrize("widths", [{"a": 70, "b": 90}, {"b": 90}], ids=["both", "passive"])
def test_many_rows_choose_columns_by_lattices_and_upload_in_pieces(widths, monkeypatch):
    monkeypatch.setattr(lattices, "_MESSAGE", 100_000)
    names = products(ALONE, 4500, widths, 1000)
    assert names.count("masked_product") == 2 * len(widths)
    assert names.count("encrypted_matrix") > 10
