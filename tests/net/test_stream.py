"""Packets and flow control, with no transport."""

from itertools import takewhile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parties.errors import KINDS, PeerError, TermsError
from parties.net import Roster, packets
from parties.net.packets import Kind
from parties.net.stream import WINDOW, StreamLink
from parties.net.wire import CHUNK, MAX_FRAME, WireError

ROSTER = Roster("bank", ("telco", "insurer"))


def link_to(peer="telco"):
    failures = []
    return StreamLink(peer, ROSTER.names, lambda failure: failure and failures.append(failure)), failures


def until_idle(link):
    """The packets that a link sends between its opening credit and its first heartbeat."""
    outgoing = link.outgoing()
    next(outgoing)
    return list(takewhile(lambda packet: packet[0] != Kind.CREDIT, outgoing))


def test_the_format_is_pinned():
    assert packets.greeting("bank", ROSTER, "ab", "cd") == (
        b'vfl\x02\x00{"name": "bank", "active": "bank", "passives": ["insurer", "telco"], "dealer": null, '
        b'"token": "ab", "knows": "cd"}'
    )
    assert packets.pack_frames([b"ab", b""]) == bytes.fromhex("00 02000000 6162 00000000")
    assert packets.pack_credit(258, 3) == bytes.fromhex("01 0201000000000000 0300000000000000")
    assert packets.pack_abort("telco", "input", ROSTER.names) == b"\x04\x02\x00input"


@given(st.lists(st.binary(max_size=30), max_size=8))
def test_frames_survive_packing(frames):
    assert packets.unpack_frames(packets.split(packets.pack_frames(frames))[1]) == frames


@given(st.binary(min_size=1, max_size=30), st.data())
def test_a_packet_cut_inside_a_frame_is_refused(frame, data):
    body = packets.pack_frames([frame])[1:]
    with pytest.raises(WireError):
        packets.unpack_frames(body[: data.draw(st.integers(1, len(body) - 1))])


@given(st.sampled_from([b"", b"vfl", b"vfl\x02\x00", b'vfl\x02\x00{"name":"telco",']), st.binary(max_size=40))
def test_noise_is_no_greeting(start, rest):
    with pytest.raises((WireError, TermsError)):
        packets.check_greeting(start + rest, "telco", ROSTER)


def test_the_version_is_compared_before_anything_else_is_parsed():
    with pytest.raises(TermsError, match='2 here, 1 at "telco"'):
        packets.check_greeting(b"vfl\x01\x00\xff", "telco", ROSTER)


@given(
    st.lists(st.builds(lambda kind, body: bytes([kind]) + body, st.integers(0, 6), st.binary(max_size=16)))
)
def test_any_stream_ends_in_one_failure_that_quotes_nothing(stream):
    link, failures = link_to()
    link.receive(stream)
    (failure,) = failures
    assert failure.party in ROSTER.names
    assert failure.kind in KINDS
    assert link.closed.is_set()


def test_a_sender_stops_at_the_window_until_its_peer_has_read():
    (sender, _), (receiver, failures) = link_to("bank"), link_to("telco")
    frames = [bytes([number]) * CHUNK for number in range(WINDOW // CHUNK + 8)]
    for frame in frames:
        sender.put(frame)
    first = until_idle(sender)
    assert WINDOW - 2 * CHUNK < sum(map(len, first)) <= WINDOW
    assert max(map(len, first)) <= packets.MAX_PACKET

    def conversation():
        yield from first
        assert [receiver.get() for _ in first] == frames[: len(first)]
        sender.receive(exchange())
        yield from rest

    def exchange():
        yield next(receiver.outgoing())
        rest.extend(until_idle(sender))

    rest = []
    receiver.receive(conversation())
    assert [receiver.get() for _ in rest] == frames[len(first) :]
    assert [failure.kind for failure in failures] == ["gone"]


@pytest.mark.parametrize("frames", [[bytes(MAX_FRAME)], [b""] * 100_000])
def test_a_sender_that_ignores_the_window_is_refused(frames):
    link, failures = link_to()
    link.receive([packets.pack_frames(frames)] * 40)
    assert [(failure.party, failure.kind) for failure in failures] == [("telco", "protocol")]


@pytest.mark.parametrize("stream", [[Kind.BYE], [Kind.END, Kind.END], [Kind.END, Kind.DATA]])
def test_an_end_out_of_turn_is_refused(stream):
    link, failures = link_to()
    link.receive(map(packets.pack, stream))
    assert [failure.kind for failure in failures] == ["protocol"]


def test_last_words_arrive_before_the_failure_and_its_detail_does_not():
    (sender, _), (receiver, failures) = link_to("bank"), link_to("telco")
    sender.put(b"terms")
    sender.abort("insurer", "input", "C17")
    sent = list(sender.outgoing())
    assert b"C17" not in b"".join(sent)
    receiver.receive(sent)
    assert (failures[0].party, failures[0].kind) == ("insurer", "input")
    receiver.abort("insurer", "input")
    assert receiver.get() == b"terms"
    for attempt in (receiver.get, receiver.get, lambda: receiver.put(b"")):
        with pytest.raises(PeerError, match="insurer"):
            attempt()
