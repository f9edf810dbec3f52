import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from parties.errors import InputError, PeerError
from parties.net import ACTIVE, PASSIVE, Array, Message, Roster
from parties.runners import Threads
from vfl.compression import CODECS, FadingFeedback, Feedback, Quantize, TopK, Tracker

UPDATE = Message("update", PASSIVE, ACTIVE, Array(np.uint8))

codecs = st.builds(Quantize, st.integers(1, 8)) | st.builds(TopK, st.floats(0.001, 1))
values = arrays(np.float32, st.integers(1, 200), elements=st.floats(-(2.0**20), 2.0**20, width=32))


def between(send, receive):
    programs = {"a": lambda net: receive(net.passives[0]), "b": lambda net: send(net.active)}
    return Threads().run(Roster("a", ("b",)), programs)["a"]


@given(codecs, values)
def test_size_is_fixed_and_the_error_never_exceeds_the_values(codec, x):
    data = codec.encode(x)
    assert (data.dtype, len(data)) == (np.uint8, codec.size(len(x)))
    error = codec.decode(data, len(x)).astype(float) - x
    assert np.linalg.norm(error) <= np.linalg.norm(x.astype(float)) * 1.001


@given(codecs, st.integers(1, 60), st.data())
def test_any_bytes_decode_to_finite_values_or_are_refused(codec, count, data):
    raw = data.draw(arrays(np.uint8, codec.size(count)))
    try:
        decoded = codec.decode(raw, count)
    except ValueError:
        return
    assert decoded.shape == (count,) and np.isfinite(decoded).all()


@pytest.mark.parametrize(("bits", "best"), [(1, 0.3634), (2, 0.1175), (3, 0.0345), (4, 0.0095)])
def test_quantisation_of_normal_values_is_near_the_least_possible_error(bits, best):
    x, codec = np.random.default_rng(0).normal(size=20_000), Quantize(bits)
    assert np.mean((codec.decode(codec.encode(x), len(x)) - x) ** 2) < 1.25 * best
    assert codec.size(len(x)) < 1.01 * len(x) * bits / 8


@pytest.mark.parametrize("fraction", [0.001, 0.1, 0.5, 1.0])
def test_top_k_keeps_the_largest(fraction):
    x, codec = np.random.default_rng(0).normal(size=(100, 30)), TopK(fraction)
    least = np.sort(np.abs(x), axis=None)[-round(fraction * x.size)]
    expected = np.where(np.abs(x) >= least, x, 0)
    np.testing.assert_allclose(codec.decode(codec.encode(x), 100, 30), expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("codec", [Quantize(1), TopK(0.1)])
def test_feedback_loses_nothing_in_the_long_run(codec):
    x = np.random.default_rng(0).normal(size=50).astype(np.float32)

    def exchange(kind, times):
        sender, receiver = kind(codec, UPDATE), kind(codec, UPDATE)
        return between(
            lambda peer: [sender.send(peer, x) for _ in range(times)],
            lambda peer: [receiver.recv(peer, 50) for _ in range(times)],
        )

    assert np.abs(exchange(Feedback, 1)[0] - x).max() > 0.5
    np.testing.assert_allclose(np.mean(exchange(Feedback, 300), axis=0), x, atol=0.1)
    np.testing.assert_allclose(exchange(Tracker, 60)[-1], x, atol=0.01)


@pytest.mark.parametrize("codec", [Quantize(), TopK()])
def test_bad_bytes_are_the_senders_fault(codec):
    with pytest.raises(PeerError, match='"b"'):
        between(
            lambda peer: peer.send(UPDATE, np.full(codec.size(40), 255, np.uint8)),
            lambda peer: codec.recv(peer, UPDATE, 40),
        )


def test_a_job_spells_codecs_as_tables():
    assert CODECS.choose({"kind": "quantize", "bits": 2}) == Quantize(2)
    with pytest.raises(InputError, match="bits = 9"):
        CODECS.choose({"kind": "quantize", "bits": 9})


def test_a_faded_error_never_outweighs_its_row():
    sender, x = FadingFeedback(TopK(0.25), UPDATE), np.array([[9, 8, 7, 6], [1, 2, 3, 4]], np.float32)
    later = np.array([[0, 0, 0, 0], [0, 0, 0, 0.1]], np.float32)
    _, second = between(
        lambda peer: [sender.send(peer, rows) for rows in (x, later)],
        lambda peer: [sender.codec.recv(peer, UPDATE, 2, 4) for _ in range(2)],
    )
    assert not second[0].any() and 0.1 < second[1, 3] < 0.2 and second[1, 2] > 0
