"""Who takes part, and one party's channels to the others."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from parties.net.channel import Channel, Link, Traffic
from parties.net.message import ACTIVE, DEALER, PASSIVE, Message, Role, T


@dataclass(frozen=True)
class Roster:
    """The parties' names. Passive parties are sorted, so that the order of a job's sections is no term."""

    active: str
    passives: tuple[str, ...]
    dealer: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "passives", tuple(sorted(self.passives)))

    @property
    def holders(self) -> tuple[str, ...]:
        """The parties that hold data, the active one first."""
        return (self.active, *self.passives)

    @property
    def names(self) -> tuple[str, ...]:
        return self.holders if self.dealer is None else (*self.holders, self.dealer)

    def role(self, name: str) -> Role:
        return ACTIVE if name == self.active else DEALER if name == self.dealer else PASSIVE

    def pairs(self) -> list[tuple[str, str]]:
        """The links: a star around the active party, and one from each holder to the dealer."""
        star = [(self.active, passive) for passive in self.passives]
        return star if self.dealer is None else star + [(holder, self.dealer) for holder in self.holders]

    def neighbours(self, name: str) -> list[str]:
        return [b if a == name else a for a, b in self.pairs() if name in (a, b)]


class Network:
    """All that a party's code is given of the outside: its channels, and a line to its own user."""

    def __init__(
        self,
        name: str,
        roster: Roster,
        links: Mapping[str, Link],
        notify: Callable[[object], None],
        ask: Callable[[object], object] = lambda question: None,
    ) -> None:
        self.name = name
        self.roster = roster
        self.role = roster.role(name)
        self.notify = notify  # progress and warnings; never reaches a peer
        self.ask = ask  # as `notify`, and waits for the observer's answer; None if the run is failing
        self.traffic = Traffic()
        self.channels = {
            peer: Channel(links[peer], self.role, peer, roster.role(peer), self.traffic)
            for peer in roster.neighbours(name)
        }

    @property
    def is_active(self) -> bool:
        return self.role is ACTIVE

    @property
    def active(self) -> Channel:
        return self.channels[self.roster.active]

    @property
    def passives(self) -> list[Channel]:
        return [self.channels[name] for name in self.roster.passives]

    @property
    def dealer(self) -> Channel | None:
        return self.channels.get(self.roster.dealer or "")

    @property
    def bytes_sent(self) -> int:
        return sum(channel.bytes_sent for channel in self.channels.values())

    @property
    def bytes_exchanged(self) -> int:
        return self.bytes_sent + sum(channel.bytes_received for channel in self.channels.values())

    @property
    def rounds(self) -> int:
        return max((channel.rounds for channel in self.channels.values()), default=0)

    def between(self, passive: str) -> "Network":
        """The same channel, as if the active party and this passive one were alone."""
        pair = copy.copy(self)
        pair.roster = Roster(self.roster.active, (passive,))
        pair.channels = {peer: self.channels[peer] for peer in pair.roster.neighbours(self.name)}
        return pair

    def broadcast(self, message: Message[T], value: T) -> None:
        """The active party sends one value to every passive party."""
        for peer in self.passives:
            peer.send(message, value)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Names the messages of a block, for ledgers and recorded views."""
        outer, self.traffic.phase = self.traffic.phase, name
        try:
            yield
        finally:
            self.traffic.phase = outer
