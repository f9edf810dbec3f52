"""What two hosts say to each other on one stream, with no I/O.

Each side's first packet is a greeting: `vfl`, the protocol version (u16), then JSON with its name, its
roster, and tokens by which a link that is dialled again knows its two ends. Every later packet is one byte
of `Kind` and that kind's body. Numbers are little-endian.
"""

import enum
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from parties.errors import KINDS, TermsError
from parties.net.network import Roster
from parties.net.wire import MAX_FRAME, WireError

VERSION = 2  # of greetings, packets and frames
PREFIX = 4  # a frame's length, inside a packet
MAX_PACKET = 1 + PREFIX + MAX_FRAME

_MAGIC = b"vfl"
_MAX_GREETING = 1 << 16


class Kind(enum.IntEnum):
    DATA = 0  # frames, each after its length
    CREDIT = 1  # all credit granted so far, and the count of packets received (u64s); also the heartbeat
    END = 2  # the sender's program has returned
    BYE = 3  # every party's program has returned
    ABORT = 4  # who failed (a place in the roster, u16) and the kind of failure


def greeting(name: str, roster: Roster, token: str = "", knows: str = "") -> bytes:
    """`token` stands for this end of the link, and `knows` for the other end, once they have met."""
    fields = {"name": name, **asdict(roster), "token": token, "knows": knows}
    return _MAGIC + VERSION.to_bytes(2, "little") + json.dumps(fields).encode()


def check_greeting(packet: bytes, peer: str, roster: Roster) -> tuple[str, str]:
    """Its two tokens. Raises WireError unless it is `peer`'s, and TermsError for other terms."""
    if not packet.startswith(_MAGIC) or not 5 <= len(packet) <= _MAX_GREETING:
        raise WireError("it did not begin with a greeting")
    if (version := int.from_bytes(packet[3:5], "little")) != VERSION:
        raise TermsError(
            f'The protocol version differs: {VERSION} here, {version} at "{peer}". '
            "Install the same release of vfl at both sites."
        )
    ours = json.loads(greeting(peer, roster)[5:])
    try:
        theirs = json.loads(packet[5:])
    except (ValueError, RecursionError):
        raise WireError("its greeting is malformed") from None
    if not isinstance(theirs, dict) or theirs.get("name") != peer:
        raise WireError("it gave another name than the one that its certificate is pinned for")
    for key, term in (("active", "active party"), ("passives", "passive parties"), ("dealer", "dealer")):
        if theirs.get(key) != ours[key]:
            raise TermsError(
                f"The jobs differ in their {term}: {json.dumps(ours[key])} here, "
                f'{json.dumps(theirs.get(key)):.200} at "{peer}". List the same parties in both.'
            )
    return str(theirs.get("token", "")), str(theirs.get("knows", ""))


def split(packet: bytes) -> tuple[Kind, bytes]:
    if not packet or packet[0] >= len(Kind) or len(packet) > MAX_PACKET:
        raise WireError("a packet is malformed")
    return Kind(packet[0]), packet[1:]


def pack(kind: Kind, body: bytes = b"") -> bytes:
    return bytes([kind]) + body


def pack_frames(frames: Iterable[bytes]) -> bytes:
    parts = [pack(Kind.DATA)]
    for frame in frames:
        parts += [len(frame).to_bytes(PREFIX, "little"), frame]
    return b"".join(parts)


def unpack_frames(body: bytes) -> list[bytes]:
    frames, end = [], 0
    while end < len(body):
        start = end + PREFIX
        end = start + int.from_bytes(body[end:start], "little")
        if end > len(body):
            raise WireError("a frame is cut short")
        frames.append(body[start:end])
    return frames


def pack_credit(amount: int, received: int = 0) -> bytes:
    return pack(Kind.CREDIT, amount.to_bytes(8, "little") + received.to_bytes(8, "little"))


def unpack_credit(body: bytes) -> tuple[int, int]:
    if len(body) != 16:
        raise WireError("a credit is malformed")
    return int.from_bytes(body[:8], "little"), int.from_bytes(body[8:], "little")


def pack_abort(party: str, kind: str, names: Sequence[str]) -> bytes:
    return pack(Kind.ABORT, names.index(party).to_bytes(2, "little") + kind.encode())


def unpack_abort(body: bytes, names: Sequence[str]) -> tuple[str, str]:
    """Who failed and how. Both come from our own lists, so no text of the peer's is ever shown."""
    place, kind = int.from_bytes(body[:2], "little"), body[2:].decode("ascii", "replace")
    if len(body) < 2 or place >= len(names):
        raise WireError("a report of failure is malformed")
    return names[place], kind if kind in KINDS else "internal"
