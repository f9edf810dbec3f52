"""One party's end of a link to one peer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from numpy.typing import NDArray

from parties.errors import PeerError
from parties.net import wire
from parties.net.message import AtMost, Message, Role

T = TypeVar("T")


class Link(Protocol):
    """Ordered frames of at most `wire.MAX_FRAME` bytes. Both calls raise PeerError after a failure."""

    def put(self, frame: bytes) -> None:
        """Never waits for the peer, so two large sends at once cannot deadlock."""

    def get(self) -> bytes: ...


@dataclass(frozen=True)
class Record:
    """One message as it crossed the wire. A tap that keeps `array` must copy it."""

    peer: str
    sent: bool
    phase: str
    name: str
    array: NDArray[Any]
    size: int  # bytes, with the header
    # Where its party was in training, counted from 0; None where that does not apply.
    epoch: int | None = None
    step: int | None = None
    rows: NDArray[Any] | None = None  # of the step's batch, numbered among the training rows


@dataclass
class Traffic:
    """What the channels of one party share: the current phase, and who watches the messages."""

    phase: str = "start"
    epoch: int | None = None
    step: int | None = None
    rows: NDArray[Any] | None = None
    taps: list[Callable[[Record], None]] = field(default_factory=list)


class Channel:
    """Sends and receives declared messages. One thread may send while another receives."""

    def __init__(self, link: Link, own_role: Role, peer: str, peer_role: Role, traffic: Traffic) -> None:
        self.peer = peer
        self.bytes_sent = 0
        self.bytes_received = 0
        self.rounds = 0  # waits for the peer that followed a send
        self._link = link
        self._own_role = own_role
        self._peer_role = peer_role
        self._traffic = traffic
        self._sent = self._received = self._sent_at_last_wait = 0

    def send(self, message: Message[T], value: T) -> None:
        _check_direction(message, self._own_role, self._peer_role)
        array = message.payload.encode(value)
        size = 0
        for frame in wire.frames(wire.Header(self._sent, message.name, array.dtype, array.shape), array):
            self._link.put(frame)
            size += len(frame)
        self._sent += 1
        self.bytes_sent += size
        self._record(True, message.name, array, size)

    def recv(self, message: Message[T], *shape: int | AtMost) -> T:
        """The next message, which must be `message` with this shape."""
        _check_direction(message, self._peer_role, self._own_role)
        payload, before = message.payload, self.bytes_received
        try:
            array = wire.read(self._get, self._received, message.name, payload.dtype, shape or payload.shape)
            value = payload.decode(array)
        except ValueError as error:
            raise self.broke_protocol(f'message "{message.name}": {error}') from None
        self._received += 1
        self.rounds += self._sent > self._sent_at_last_wait
        self._sent_at_last_wait = self._sent
        self._record(False, message.name, array, self.bytes_received - before)
        return value

    def broke_protocol(self, detail: str) -> PeerError:
        """The error to raise when a received value is out of its range."""
        return PeerError(self.peer, "protocol", detail)

    def _get(self) -> bytes:
        frame = self._link.get()
        self.bytes_received += len(frame)
        return frame

    def _record(self, sent: bool, name: str, array: NDArray[Any], size: int) -> None:
        now = self._traffic
        for tap in now.taps:
            tap(Record(self.peer, sent, now.phase, name, array, size, now.epoch, now.step, now.rows))


def _check_direction(message: Message[Any], sender: Role, receiver: Role) -> None:
    if not isinstance(message, Message):
        raise TypeError(f"Only a declared Message can be sent or received, not a {type(message).__name__}.")
    if sender not in message.sender or receiver not in message.receiver:
        raise TypeError(f'Message "{message.name}" is not declared from {sender.name} to {receiver.name}.')
