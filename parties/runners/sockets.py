"""A link between two processes of one machine."""

import io
import select
import socket
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from parties.errors import PeerError
from parties.net.wire import MAX_FRAME

_PREFIX = 4  # a frame's length, little-endian
_POLL_MILLISECONDS = 1000  # after which a wait looks again whether its socket has been closed


class SocketLink:
    """Frames over a stream socket.

    The caller's thread reads, and writes whatever the socket takes at once, so that a round trip wakes no
    other thread. Only what is left over goes to a writer thread. The socket itself is non-blocking, since
    macOS ignores MSG_DONTWAIT on a send.
    """

    def __init__(self, stream: socket.socket, peer: str) -> None:
        stream.setblocking(False)
        with suppress(OSError):  # only a hint
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * MAX_FRAME)
        self._stream = stream
        self._reader = io.BufferedReader(_Incoming(stream), 1 << 16)
        self._peer = peer
        self._backlog: deque[memoryview] = deque()
        self._changed = threading.Condition()
        self._broken = False
        threading.Thread(target=self._drain, name=f"vfl-send-{peer}", daemon=True).start()

    def put(self, frame: bytes) -> None:
        data = memoryview(len(frame).to_bytes(_PREFIX, "little") + frame)
        with self._changed:
            if not self._backlog:
                try:
                    data = data[self._stream.send(data) :]
                except BlockingIOError:
                    pass
                except OSError:
                    self._broken = True
            if self._broken:
                raise PeerError(self._peer, "gone")
            if data:
                self._backlog.append(data)
                self._changed.notify_all()

    def get(self) -> bytes:
        size = int.from_bytes(self._read(_PREFIX), "little")
        if size > MAX_FRAME:
            raise PeerError(self._peer, "protocol", "a frame is too large")
        return self._read(size)

    def flush(self) -> None:
        """Waits until all that was put has left, or the peer is gone."""
        with self._changed:
            self._changed.wait_for(lambda: self._broken or not self._backlog)

    def close(self) -> None:
        """Ends every wait on this link, at both ends."""
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)
        with self._changed:
            self._broken = True
            self._changed.notify_all()
        self._reader.close()
        self._stream.close()

    def _read(self, size: int) -> bytes:
        with suppress(OSError, ValueError):  # the latter once this end is closed
            if len(data := self._reader.read(size)) == size:
                return data
        raise PeerError(self._peer, "gone")

    def _drain(self) -> None:
        while not self._broken:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._broken)
                if self._broken:
                    return
            try:
                self._send_all(self._backlog[0])
            except (OSError, ValueError):
                self._broken = True
            with self._changed:
                self._backlog.popleft()
                self._changed.notify_all()

    def _send_all(self, data: memoryview) -> None:
        while data:
            try:
                data = data[self._stream.send(data) :]
            except BlockingIOError:
                _wait(self._stream, select.POLLOUT)


class _Incoming(io.RawIOBase):
    """Blocking reads of a non-blocking socket."""

    def __init__(self, stream: socket.socket) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            _wait(self._stream, select.POLLIN)
            with suppress(BlockingIOError):
                return self._stream.recv_into(buffer)


def _wait(stream: socket.socket, event: int) -> None:
    poll = select.poll()
    poll.register(stream, event)
    poll.poll(_POLL_MILLISECONDS)
