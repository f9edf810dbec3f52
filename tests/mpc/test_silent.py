"""Silent transfers between two ends."""

import numpy as np
import pytest
from scipy.stats import binomtest

from parties.net.view import View
from parties.ot import SilentReceiver, SilentSender, expansion, silent
from parties.runners import Threads
from parties.workers import open_workers
from tests.mpc.harness import ALONE, assert_uniform


def transfer(takes, threads=(1, 1)):
    """What the sender and the receiver take for each count and size, and what the receiver recorded."""
    view = View()

    def end(kind, peer, count):
        with open_workers(count) as workers:
            made = kind(peer, workers)
            return [made.take(*take) for take in takes]

    def receive(net):
        net.traffic.taps.append(view)
        return end(SilentReceiver, net.active, threads[1])

    ends = Threads().run(
        ALONE, {"a": lambda net: end(SilentSender, net.passives[0], threads[0]), "b": receive}
    )
    for take, (zeros, ones), (choices, pads) in zip(takes, ends["a"], ends["b"], strict=True):
        assert pads.shape == take
        assert np.array_equal(pads, np.where(choices[:, None], ones, zeros))
    return ends["a"], ends["b"], view.records


@pytest.fixture
def short_rounds(monkeypatch):
    """Sizes with no security, at which a round gives a few thousand transfers."""
    monkeypatch.setattr(silent, "FIRST", silent.Lpn(1 << 8, 200, 4))
    monkeypatch.setattr(silent, "LATER", silent.Lpn(1 << 9, 100, 6))
    monkeypatch.setattr(silent, "_TASK", 256)


def rounds(records):
    return sum(record.name == "silent_trees" for record in records)


@pytest.mark.parametrize("threads", [(1, 1), (3, 1), (2, 4)])
def test_transfers_stay_right_and_fresh_over_many_rounds(short_rounds, threads):
    counts = [0, 1, 15, 16, 17, 2031, 0, 1, 63, 64, 65, 12_000, 1, 5000]  # the sixth ends the first round
    sent, received, records = transfer([(count, 8) for count in counts], threads)
    assert rounds(records) == 5
    assert_uniform([pads for pair in sent for pads in (*pair, pair[0] ^ pair[1])], "pads")
    choices = np.concatenate([choices for choices, _ in received])
    assert binomtest(int(choices.sum()), len(choices)).pvalue > 1e-9


def test_the_twins_make_transfers_too(short_rounds, monkeypatch):
    monkeypatch.setattr(expansion, "kernel", None)
    assert rounds(transfer([(3, 1), (2500, 33)])[2]) == 2


def test_a_round_at_full_size_ends_in_the_next_for_under_a_bit_a_transfer():
    _, received, records = transfer([(700_000, 1), (300_000, 4), (5, 20)], threads=(2, 3))
    assert binomtest(int(received[1][0].sum()), 300_000).pvalue > 1e-9
    first = next(index for index, record in enumerate(records) if record.name == "silent_seed")
    assert [(record.name, record.sent, record.array.shape) for record in records[first:]] == [
        ("silent_seed", False, (2,)),
        ("silent_trees", False, (2400, 9, 2)),
        ("silent_seed", False, (2,)),
        ("silent_trees", False, (3800, 11, 2)),
    ]
    assert_uniform([record.array for record in records[first:]], "trees")
    assert 8 * records[-1].array.nbytes < (silent.LATER.trees << silent.LATER.depth) - silent.LATER.spent


def test_the_sizes_are_the_analysed_ones():
    assert silent.PARAMETERS == "Ferret with LPN (1228800, 65536, 2400), then (7782400, 262144, 3800)"
