"""What a run costs each party, and how long it would take over a given link."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from parties.net import Network, Roster
from parties.net.channel import Record
from parties.runners import Observer, Processes, Program, Runner
from parties.workers import peak_memory
from vfl.plan.link import Link
from vfl.plan.options import to_json

T = TypeVar("T")

PROBE = "audit"  # the phase of the audit's own messages, which the job would not send


@dataclass
class Usage:
    """A tap on one party's messages."""

    bytes_sent: int = 0
    peak_bytes: int = 0
    _waits: dict[str, int] = field(default_factory=dict)  # for a peer, after a send to it
    _asked: set[str] = field(default_factory=set)

    @property
    def rounds(self) -> int:
        return max(self._waits.values(), default=0)

    def __call__(self, record: Record) -> None:
        if record.phase == PROBE:
            return
        if record.sent:
            self.bytes_sent += record.size
            self._asked.add(record.peer)
        elif record.peer in self._asked:
            self._asked.remove(record.peer)
            self._waits[record.peer] = self._waits.get(record.peer, 0) + 1


class Measured:
    """A runner that keeps each party's usage in the first run that it is given."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.usage: dict[str, Usage] = {}

    def report(self, link: Link, computing: float) -> dict[str, object]:
        """Keys for a run's report. `peak_bytes` is empty unless each party had a process of its own."""
        apart = isinstance(self._runner, Processes)
        return {
            "bytes_sent": {name: party.bytes_sent for name, party in self.usage.items()},
            "rounds": max(party.rounds for party in self.usage.values()),
            "peak_bytes": {name: party.peak_bytes for name, party in self.usage.items() if apart},
            "link": to_json(link) | {"seconds": link.seconds(computing, self.usage)},
        }

    def roster(self, given: Mapping[str, str]) -> Roster:
        return self._runner.roster(given)

    def run(
        self, roster: Roster, programs: Mapping[str, Program[T]], observe: Observer | None = None
    ) -> dict[str, T]:
        measured = {name: partial(_measure, program) for name, program in programs.items()}
        results = self._runner.run(roster, measured, observe)
        self.usage = self.usage or {name: usage for name, (_, usage) in results.items()}
        return {name: result for name, (result, _) in results.items()}


def _measure(program: Program[T], net: Network) -> tuple[T, Usage]:
    net.traffic.taps.append(usage := Usage())
    result = program(net)
    usage.peak_bytes = peak_memory()
    return result, usage
