"""A link between two organisations, and the time that it adds to a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from vfl.plan.options import NonNegative, Option, Positive


class Sender(Protocol):
    bytes_sent: int

    @property
    def rounds(self) -> int: ...


@dataclass(frozen=True, kw_only=True)
class Link(Option):
    """A link between two organisations: its speed each way, and its round-trip time."""

    megabits: Positive = 100.0
    latency_ms: NonNegative = 20.0

    def __str__(self) -> str:
        return f"{self.megabits:,g} Mbit/s with a round trip of {self.latency_ms:,g} ms"

    def seconds(self, computing: float, usage: Mapping[str, Sender]) -> float:
        """As if nothing overlapped: computing, the busiest sender's bytes, and a round trip a round."""
        parties = usage.values()
        return computing + self.delay(max(p.bytes_sent for p in parties), max(p.rounds for p in parties))

    def delay(self, sent: float, rounds: float) -> float:
        """The seconds that the link adds for bytes in one direction, and for rounds."""
        return 8 * sent / (self.megabits * 1e6) + rounds * self.latency_ms / 1e3
