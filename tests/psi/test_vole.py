"""Silent VOLE between two ends, and alignment on it at the real sizes."""

from dataclasses import replace

import numpy as np
import pytest

import psi
from parties.crypto import field
from parties.errors import PeerError
from parties.net import Roster
from parties.net.view import View
from parties.ot import silent, vole
from parties.runners import Threads
from parties.workers import open_workers
from psi.context import OVERLAP, AlignContext
from psi.terms import VOLE_FROM
from tests.mpc.harness import assert_uniform
from tests.psi.running import common, named, run
from tests.psi.test_field import numbers, times


def correlate(count, size):
    """Δ, each end's pieces, and what the receiver recorded."""
    view = View()

    def send(net):
        with open_workers(3) as workers:
            delta, pieces = vole.send(net.passives[0], workers, count, size)
            return delta, list(pieces)

    def receive(net):
        net.traffic.taps.append(view)
        with open_workers(1) as workers:
            return list(vole.receive(net.active, workers, count, size))

    (delta, sent), received = Threads().run(Roster("a", ("b",)), {"a": send, "b": receive}).values()
    assert len(sent) == len(received) == count
    return delta, sent, received, view


def expand(pieces):
    """Last piece first, since none may depend on an earlier call."""
    return np.concatenate([piece.expand() for piece in pieces[::-1]], axis=1)


@pytest.mark.parametrize(("count", "size", "rounds"), [(1, 1, 1), (9, 128, 1), (10, 97, 2), (3, 1152, 3)])
def test_the_correlation_holds_and_nothing_repeats(short_rounds, backend, count, size, rounds):
    delta, sent, received, view = correlate(count, size)
    (v,), (u, w) = expand(sent), expand(received)
    assert len(u) == count * size
    assert np.array_equal(w ^ v, field.scale(delta, u))
    assert numbers((w ^ v)[:20]) == [times(*numbers(delta), each) for each in numbers(u[:20])]
    assert len(view.received("vole_totals")) == rounds
    assert len(np.unique([u, v, w])) == 3 * u.size


def test_the_noise_is_one_fresh_field_element_in_each_tree(short_rounds):
    """Without the code, what is left of u is the noise. None of it is in a secret, and no secret repeats."""
    _, _, pieces, _ = correlate(12, 1152)
    noise = expand([replace(piece, secret=0 * piece.secret) for piece in pieces])[0].reshape(-1, 32, 2)
    noisy = noise.any(axis=2)
    assert np.all(noisy.sum(axis=1) == 1)
    assert len(np.unique(noisy.argmax(axis=1))) > 24
    secrets = np.concatenate([noise[noisy], *(piece.secret[:, 0] for piece in pieces)])
    assert len(np.unique(secrets)) == secrets.size
    assert_uniform([secrets], "noise and secrets")
    firsts = np.array([piece.trees.first for piece in pieces])
    assert np.diff(firsts).min() >= 36  # so no column of the code is used twice


def test_a_piece_must_fit_a_round(short_rounds):
    with pytest.raises(ValueError, match="1 to 1,152 correlations"):
        next(vole._rounds(np.zeros(2, np.uint64), 1, 1153))


@pytest.mark.skipif(field.kernel is None, reason="slow without the C kernel")
def test_two_rounds_at_the_analysed_sizes_send_under_four_bytes_a_correlation():
    assert str(vole.LPN) == "(1228800, 65536, 2400)"
    delta, sent, received, view = correlate(64, 22_206)  # as for 2²⁰ IDs
    for number in (0, 50, 51, 63):
        (v,), (u, w) = sent[number].expand(), received[number].expand()
        assert np.array_equal(w ^ v, field.scale(delta, u))
    assert_uniform([u], "u")
    assert_uniform(view.received("vole_levels") + view.received("vole_totals"), "trees")
    assert {trees.shape for trees in view.received("silent_trees")} == {(2400, 9, 2)}
    assert [len(totals) for totals in view.received("vole_totals")] == [133 + 51 * 44, 13 * 44]
    assert sum(record.size for record in view.records) < 4 * 64 * 22_206


@pytest.mark.skipif(field.kernel is None, reason="slow without the C kernel")
def test_auto_aligns_large_sets_by_vole_in_fewer_bytes():
    sets = named(range(VOLE_FROM), range(VOLE_FROM - 500, 2 * VOLE_FROM - 500))
    auto, ot = run(sets), run(sets, method="ot")
    assert auto["b"].result.method == "vole"
    assert common(sets, auto) == common(sets, ot)
    assert set(common(sets, auto)) == set(sets["a"][-500:])
    lean, wide = (sum(record.size for record in each["a"].view.records) for each in (auto, ot))
    assert lean < 0.8 * wide


@pytest.mark.parametrize(
    ("sizes", "method"),
    [
        ((VOLE_FROM, VOLE_FROM), "vole"),
        ((10**7, VOLE_FROM - 1), "ot"),
        ((VOLE_FROM, 5, 5), "vole"),
        ((VOLE_FROM - 1, 10**7, 10**7), "ot"),
    ],
)
def test_auto_goes_by_the_party_that_asks(sizes, method):
    assert psi.Terms().method_for(dict(zip("abc", sizes, strict=False))) == method


def test_no_correlation_is_both_packed_and_hashed(short_rounds, monkeypatch):
    used, sources = [], silent._End._sources

    def record(self, count):
        pieces = [(size, each() if callable(each) else each) for size, each in sources(self, count)]
        if isinstance(self, silent.SilentSender):
            used.extend(blocks for _, blocks in pieces)
        return pieces

    monkeypatch.setattr(silent._End, "_sources", record)
    correlate(3, 1152)
    blocks = np.concatenate(used)
    assert len(np.unique(blocks, axis=0)) == len(blocks) > 128 * (vole.LPN.length + vole.LPN.trees)


def test_a_total_hides_its_trees_secret(short_rounds):
    """Bare leaves would sum to the secret, but for its low bit."""
    _, (piece,), _, view = correlate(1, 1152)
    (totals,) = view.received("vole_totals")
    secrets = piece.trees.nodes[:, 0] ^ piece.trees.nodes[:, 1]
    assert len(np.unique(secrets)) == secrets.size
    assert not np.any(totals ^ piece.noise[: len(totals), 0] == secrets)


def test_an_overlap_beyond_the_smaller_set_is_refused():
    def hear(net):
        AlignContext(net, psi.Terms(), None, {"a": 2, "b": 1000}, b"").hear()

    with pytest.raises(PeerError, match="overlap is out of range"):
        Threads().run(Roster("a", ("b",)), {"a": lambda net: net.broadcast(OVERLAP, np.array(3)), "b": hear})
