"""Lattice products between an owner and a helper: their noise, and what the two send."""

import numpy as np
import pytest

from parties.crypto import lattice
from parties.net.view import View
from parties.runners import Threads
from parties.workers import open_workers
from tests.mpc.harness import ALONE, assert_uniform
from vfl.mpc.backends.two_party.lattices import MOST_BITS, Helper, Owner, layouts


def product(layout, m, w, threads=1, times=1):
    """The sums of the two shares less m·w, in the top word; and the messages."""
    view = View()

    def own(net):
        net.traffic.taps.append(view)
        with open_workers(threads) as workers:
            owner = Owner(net.passives[0], workers, layout, m)
            return np.array([owner.share(w.shape[1]) for _ in range(times)])

    def assist(net):
        with open_workers(threads) as workers:
            helper = Helper(net.active, workers, layout)
            return np.array([helper.share(w) for _ in range(times)])

    shares = Threads().run(ALONE, {"a": own, "b": assist})
    return (shares["a"] + shares["b"] - (m @ w << np.uint64(64 - layout.ring))).view(np.int64), view.records


def factors(rows, inner, columns):
    rng = np.random.default_rng(0)
    return rng.integers(0, 2**64, (rows, inner), np.uint64), rng.integers(
        0, 2**64, (inner, columns), np.uint64
    )


# Moduli grow by whole bytes, so eight widths in a row include the one with the least to spare.
@pytest.mark.parametrize("exact", range(49, 57))
@pytest.mark.parametrize(("way", "shape", "ring"), [(0, (2048, 23, 1), 36), (1, (24, 2048, 24), 44)], ids=str)
def test_four_deviations_of_the_noise_lie_under_the_margin(way, shape, ring, exact):
    layout = layouts(*shape[:2], ring, exact)[way]
    noise = product(layout, *factors(*shape))[0] / 2.0 ** (64 - exact)
    assert layout.size <= lattice.MOST_BYTES
    assert 0 < np.sqrt(np.mean(noise**2)) < 1 / 4


def test_a_product_of_bits_keeps_its_margin_under_a_modulus_of_one_word():
    layout = layouts(4100, 300, 1, 41)[0]
    noise, records = product(layout, *factors(4100, 300, 2))
    assert layout.size == 7
    assert 0 < np.sqrt(np.mean((noise / 2.0 ** (64 - 41)) ** 2)) < 1 / 4
    assert_uniform([record.array for record in records], "ciphertexts")


@pytest.mark.parametrize("exact", [66, 70, MOST_BITS])
@pytest.mark.parametrize(("way", "shape"), [(0, (4096, 5, 2)), (1, (32, 300, 32))], ids=str)
def test_noise_under_the_top_word_seldom_carries_into_it(way, shape, exact):
    layout = layouts(*shape[:2], 64, exact)[way]
    carries = np.abs(product(layout, *factors(*shape))[0])
    assert layout.limbs > 1
    assert carries.max() <= 1
    assert carries.sum() <= 2 + carries.size * 2.0 ** (64 - exact) / 3


@pytest.mark.parametrize(("way", "shape"), [(0, (4100, 130, 9)), (1, (70, 4100, 9))], ids=str)
def test_several_workers_give_the_product(way, shape):
    noise, _ = product(layouts(*shape[:2], 30, 50)[way], *factors(*shape), threads=3)
    assert np.abs(noise).max() < 2 * 2 ** (64 - 50)


@pytest.mark.parametrize("way", [0, 1])
def test_the_twins_give_the_product(way, monkeypatch):
    monkeypatch.setattr(lattice, "kernel", None)
    noise, _ = product(layouts(3, 4, 40, 50)[way], *factors(3, 4, 2))
    assert np.abs(noise).max() < 2 * 2 ** (64 - 50)


@pytest.mark.parametrize(("way", "shape"), [(0, (8192, 66, 2)), (1, (66, 8192, 2))], ids=str)
def test_zeros_look_uniform_and_a_repeated_reply_is_fresh(way, shape):
    layout, (m, w) = layouts(*shape[:2], 30, 50)[way], factors(*shape)
    _, (upload, *replies) = product(layout, 0 * m, 0 * w, threads=2, times=2)
    assert [(r.name, r.sent) for r in replies] == [("masked_product", False)] * 2
    assert (upload.name, upload.array.size) == ("encrypted_matrix", layout.upload_bytes)
    # Under a pair (a, s) or a u that served twice, two coefficients would differ only in their low bytes.
    numbers = [lattice.from_bytes(upload.array[32:], layout.size)]
    numbers += [lattice.from_bytes(reply.array, layout.reply) for reply in replies]
    assert np.diff(np.sort(np.concatenate(numbers)[:, 1] >> np.uint64(8))).astype(bool).mean() > 1 - 2e-6
    assert_uniform([record.array for record in (upload, *replies)], "ciphertexts")
