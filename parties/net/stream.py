"""A link to another host over any ordered stream of packets: flow control, heartbeats and the run's end.

A receiver always reads its stream, so heartbeats and reports of failure get through while its party
computes. Its memory is bounded all the same: the sender may be at most `WINDOW` ahead of the receiving
party, and keeps the rest to itself.

Packets other than credits are counted, and kept until the peer's credit says that they came. A new transport
begins with each side's count, and sends the same bytes again from there, so nothing is computed twice.
"""

import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from queue import SimpleQueue

from parties.errors import PeerError
from parties.net import packets
from parties.net.packets import Kind
from parties.net.wire import MAX_FRAME, WireError

WINDOW = 32 << 20
BEAT_SECONDS = 0.25
_OVERHEAD = 128  # what holding a frame costs beyond its bytes, so that empty ones count too


class StreamLink:
    """A `Link` whose transport sends `outgoing()` and feeds `receive()`, on a thread each.

    Frames may be put before there is a transport. `changed` is called with the failure that this link
    has met, or with None when its state has changed otherwise. If it `heals`, a transport that breaks is no
    failure: the link is `is_broken` until another one claims it, and whoever keeps the time gives up.
    """

    def __init__(
        self,
        peer: str,
        names: Sequence[str],
        changed: Callable[[PeerError | None], None],
        heals: bool = False,
    ) -> None:
        self.peer = peer
        self.heals, self.token, self.peer_token = heals, secrets.token_hex(16), ""
        self.connected = self.is_broken = False
        self.silence = 0.0  # seconds; whoever keeps the time adds to it, and every packet clears it
        self.outage = 0.0  # seconds broken, likewise; a transport that gets nothing across does not clear it
        self.peer_finished = False
        self.all_finished = False
        self.closed = threading.Event()  # nothing more will come
        self._names = names
        self._changed = changed
        self._lock = threading.Condition()
        self._inbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._backlog: deque[bytes] = deque()
        self._credit = WINDOW  # what we may still send
        self._allowance = WINDOW  # what the peer may still send
        self._owed = 0  # consumed, and not yet given back as credit
        self._granted = self._peer_granted = 0  # all credit so far, each way
        self._unconfirmed: deque[bytes] = deque()
        self._confirmed = self._received = 0  # packets: ours that the peer has, and its that we have
        self._turn = self._heard = 0  # the transport that counts, and the last one that brought a credit
        self._said_farewell = False
        self._finished = self._end_sent = self._peer_left = False
        self._farewell: bytes | None = None
        self._failure: tuple[str, str, str] | None = None

    def put(self, frame: bytes) -> None:
        with self._lock:
            if self._failure:
                raise PeerError(*self._failure)
            self._backlog.append(frame)
            self._lock.notify_all()

    def get(self) -> bytes:
        """The next frame. Those that came before a failure are still delivered."""
        frame = self._inbox.get()
        if frame is None:
            self._inbox.put(None)  # later waits must end too
            raise PeerError(*(self._failure or (self.peer, "gone")))
        with self._lock:
            self._give_back(_cost(frame))
        return frame

    def claim(self, peer_token: str = "") -> int:
        """A new transport's turn, or 0. Only the end that had the link may have it again."""
        with self._lock:
            if self.connected and not (
                self.heals and peer_token == self.peer_token and not self.closed.is_set()
            ):
                return 0
            self.connected, self.is_broken, self.peer_token, self.silence = True, False, peer_token, 0.0
            self._turn += 1
            self._lock.notify_all()
            return self._turn

    def drop(self) -> None:
        """Gives the transport up, so that another may come."""
        with self._lock:
            self.is_broken, self._turn = True, self._turn + 1
            self._lock.notify_all()

    @property
    def is_done(self) -> bool:
        """Whether the peer has our last packet, or needs none."""
        return self.closed.is_set() or (self._said_farewell and not self._unconfirmed)

    def finish(self) -> None:
        """Our program has returned. What it has not read no longer holds the peer up."""
        with self._lock:
            self._finished = True
            self._owed = WINDOW - self._allowance
            self._lock.notify_all()

    def close(self) -> None:
        """Ends a run in which every program has returned."""
        with self._lock:
            self._farewell = self._farewell or packets.pack(Kind.BYE)
            self._lock.notify_all()

    def abort(self, party: str, kind: str, detail: str = "") -> None:
        """Ends a failed run, and tells the peer who failed and how, but not `detail`."""
        with self._lock:
            self._failure = self._failure or (party, kind, detail)
            self._farewell = self._farewell or packets.pack_abort(party, kind, self._names)
            # Short last words, such as terms that differ, go first. Bulk would only delay the news.
            if sum(map(_cost, self._backlog)) > min(self._credit, MAX_FRAME):
                self._backlog.clear()
            self._lock.notify_all()
        self._inbox.put(None)

    def outgoing(self, turn: int | None = None) -> Iterator[bytes]:
        turn = self._turn if turn is None else turn
        with self._lock:
            packet = self._credit_packet()
        yield packet
        with self._lock:
            self._lock.wait_for(
                lambda: turn <= 1 or self._heard == turn or self._turn != turn or self._peer_left
            )
            again = list(self._unconfirmed) if self._turn == turn > 1 else []
        yield from again
        while True:
            with self._lock:
                self._lock.wait_for(lambda: self._turn != turn or self._has_news(), BEAT_SECONDS)
                if self._turn != turn or (self._said_farewell and not (self.heals and self._unconfirmed)):
                    return
                is_last = self._peer_left
                packet = self._credit_packet() if is_last else self._next_packet()
            yield packet
            if is_last:  # that credit told the peer that its farewell came
                return

    def receive(self, incoming: Iterable[bytes], turn: int | None = None) -> None:
        """Reads the stream to its end, which the transport must make of any error too."""
        turn, heeded = self._turn if turn is None else turn, not self._peer_left
        for packet in incoming:
            with self._lock:
                if self._turn != turn:
                    return
                self.silence = 0.0
                try:
                    heeded = heeded and self._handle(*packets.split(packet))
                except WireError as error:
                    heeded = False
                    self._changed(PeerError(self.peer, "protocol", str(error)))
        with self._lock:
            if self._turn != turn:
                return
            if heeded and self.heals and not self.is_done:
                self.drop()
                return self._changed(None)
            self._leave()
            self.closed.set()
        self._changed(PeerError(self.peer, "gone") if heeded else None)

    def _has_news(self) -> bool:
        ending = self._finished and not self._end_sent and not self._backlog
        if self._said_farewell:
            return self._peer_left or not self._unconfirmed
        return bool(
            self._can_send() or self._owed >= WINDOW // 4 or ending or self._farewell or self._peer_left
        )

    def _can_send(self) -> bool:
        return bool(self._backlog) and _cost(self._backlog[0]) <= self._credit

    def _next_packet(self) -> bytes:
        if self._owed >= WINDOW // 4 or self._said_farewell:
            return self._credit_packet()
        if self._can_send():
            packet = packets.pack_frames(self._take_frames())
        elif self._farewell:
            packet, self._said_farewell = self._farewell, True
        elif self._finished and not self._end_sent and not self._backlog:
            packet, self._end_sent = packets.pack(Kind.END), True
        else:
            return self._credit_packet()
        # Without healing only their number matters.
        self._unconfirmed.append(packet if self.heals else b"")
        return packet

    def _credit_packet(self) -> bytes:
        owed, self._owed = self._owed, 0
        self._allowance += owed
        self._granted += owed
        return packets.pack_credit(self._granted, self._received)

    def _take_credit(self, granted: int, received: int) -> None:
        if granted < self._peer_granted or not 0 <= received - self._confirmed <= len(self._unconfirmed):
            raise WireError("a credit is out of range")
        self._credit += granted - self._peer_granted
        for _ in range(received - self._confirmed):
            self._unconfirmed.popleft()
        if received > self._confirmed or not self._unconfirmed:
            self.outage = 0.0
        self._peer_granted, self._confirmed, self._heard = granted, received, self._turn
        self._lock.notify_all()

    def _take_frames(self) -> Iterator[bytes]:
        room = packets.MAX_PACKET - 1
        while self._can_send() and (room := room - packets.PREFIX - len(self._backlog[0])) >= 0:
            self._credit -= _cost(self._backlog[0])
            yield self._backlog.popleft()

    def _handle(self, kind: Kind, body: bytes) -> bool:
        """Acts on one packet. False if it is the peer's last."""
        self._received += kind is not Kind.CREDIT
        if kind is Kind.DATA:
            self._accept(packets.unpack_frames(body))
        elif kind is Kind.CREDIT:
            self._take_credit(*packets.unpack_credit(body))
        elif kind is Kind.END and not self.peer_finished:
            self.peer_finished = True
            self._inbox.put(None)
            self._changed(None)
        elif kind is Kind.BYE and self._finished:
            self.all_finished = True
            self._leave()
            self._changed(None)
        elif kind is Kind.ABORT:
            party, how = packets.unpack_abort(body, self._names)
            self._leave()
            self._changed(PeerError(party, how, "" if party == self.peer else f'reported by "{self.peer}"'))
        else:
            raise WireError("it ended the run out of turn")
        return kind not in (Kind.BYE, Kind.ABORT)

    def _accept(self, frames: list[bytes]) -> None:
        cost = sum(map(_cost, frames))
        with self._lock:
            if self.peer_finished or cost > self._allowance:
                raise WireError("it sent more than it was allowed to")
            self._allowance -= cost
            if self._finished:
                return self._give_back(cost)
        for frame in frames:
            self._inbox.put(frame)

    def _give_back(self, cost: int) -> None:
        self._owed += cost
        if self._owed >= WINDOW // 4:
            self._lock.notify_all()

    def _leave(self) -> None:
        with self._lock:
            self._peer_left = True
            self._lock.notify_all()


def _cost(frame: bytes) -> int:
    return len(frame) + _OVERHEAD
