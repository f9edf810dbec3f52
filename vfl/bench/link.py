"""A long link, emulated between parties on one machine."""

import asyncio
import struct
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from parties.net import Network, Roster
from parties.net.address import Address
from parties.net.channel import Link
from parties.runners import Observer, Program, Runner

T = TypeVar("T")


class SlowLink:
    """Frames queue for the line, and then travel for half a round trip.

    The sender says when each frame would arrive, and the receiver waits until then: all processes have one
    monotonic clock. So computing overlaps sending, as on a real link. Nothing is lost, and no window fills.
    """

    def __init__(self, link: Link, megabits: float, latency_ms: float) -> None:
        self._link, self._byte_seconds, self._delay = link, 8e-6 / megabits, latency_ms / 2e3
        self._busy_until = 0.0

    def put(self, frame: bytes) -> None:
        self._busy_until = max(self._busy_until, time.monotonic()) + len(frame) * self._byte_seconds
        self._link.put(struct.pack("d", self._busy_until + self._delay))
        self._link.put(frame)

    def get(self) -> bytes:
        (arrival,), frame = struct.unpack("d", self._link.get()), self._link.get()
        if (early := arrival - time.monotonic()) > 0:
            time.sleep(early)
        return frame


@dataclass(frozen=True)
class Emulated:
    """A local runner in which each pair of parties has a link of its own, with this speed each way."""

    runner: Runner
    megabits: float
    latency_ms: float  # of a round trip

    def roster(self, given: Mapping[str, str]) -> Roster:
        return self.runner.roster(given)

    def run(
        self, roster: Roster, programs: Mapping[str, Program[T]], observe: Observer | None = None
    ) -> dict[str, T]:
        slowed = {name: partial(self._slowly, program) for name, program in programs.items()}
        return self.runner.run(roster, slowed, observe)

    def _slowly(self, program: Program[T], net: Network) -> T:
        for channel in net.channels.values():
            channel._link = SlowLink(channel._link, self.megabits, self.latency_ms)
        return program(net)


@contextmanager
def delayed(address: Address, latency_ms: float) -> Iterator[Address]:
    """A loopback address that leads to `address` over a link with this round trip, for commands to dial."""

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(1 << 20):
                loop.call_later(latency_ms / 2e3, writer.write, data)
        loop.call_later(latency_ms / 2e3, writer.close)

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            back, onward = await asyncio.open_connection(*address)
        except OSError:  # it is not listening yet, and will be dialled again
            writer.close()
        else:
            await asyncio.gather(carry(reader, onward), carry(back, writer))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(join, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield Address(*server.sockets[0].getsockname())
    finally:
        loop.call_soon_threadsafe(server.close)
