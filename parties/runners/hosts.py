"""One party on this machine, and the others on theirs, over mutual TLS."""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Annotated, Any, TypeVar

from pydantic import Field

from parties.errors import InputError, PeerError, VflError, blame, suggest
from parties.net import Network, Roster
from parties.net.stream import StreamLink
from parties.net.transport import FLUSH_SECONDS, Dialler, Endpoint, Listener
from parties.options import Refusal, check_fields
from parties.runners.base import Observer, Program, Seconds, Timeout
from parties.runners.sites import Routes, Site, plan_routes

T = TypeVar("T")

GRACE_SECONDS = 1.0  # for a program to notice a failure; a thread cannot be killed
LINGER_SECONDS = 5.0  # for a peer that is about to connect, so that it hears of a failure
LAST_WORD_SECONDS = 30.0  # for a link that breaks just as the run has succeeded
_TICK_SECONDS = 0.1

_POSITIVE = Refusal("`{name}` is {value}. Give a positive number of seconds.")
_SECONDS = Refusal("`{name}` is {value}. Give a number of seconds, or 0.")


@dataclass(frozen=True)
class Hosts:
    """Runs one party on this machine, and reaches the others on theirs over mutual TLS.

    Every site gives the same parties and its own name. While it waits, this runner passes lines of text to
    the observer.

    Args:
        name: the party that runs here.
        sites: a `Site` for every party of the run, by name.
        active: the name of the party that holds the labels.
        dealer: the name of the dealer, if the run has one. All other parties are passive.
        timeout: the seconds, from 1 to 86400, after which a peer that has sent no packet, heartbeats
            included, counts as gone.
        connect_timeout: the seconds within which every peer must appear.
        reconnect_timeout: the seconds for which a broken link is dialled again; 0 never does. By default five
            times `timeout`. Where it is given, a silent link is dialled again too.
    """

    name: str
    sites: Mapping[str, Site]
    _: KW_ONLY
    active: str
    dealer: str | None = None
    timeout: Timeout = 60.0
    connect_timeout: Annotated[Seconds, Field(gt=0), _POSITIVE] = 300.0
    reconnect_timeout: Annotated[Seconds | None, Field(ge=0), _SECONDS] = None

    def __post_init__(self) -> None:
        for party in (self.name, self.active, self.dealer):
            if party is not None and party not in self.sites:
                raise InputError(f'The job has no party "{party}". {suggest(party, self.sites)}')
        if self.active == self.dealer:
            raise InputError(f'"{self.active}" cannot be the dealer too: a dealer holds no data.')
        if not self.everyone.passives:
            raise InputError("A run needs two or more parties with data. Add a passive party.")
        check_fields(self, "timeout", "connect_timeout", "reconnect_timeout")

    @property
    def everyone(self) -> Roster:
        passives = tuple(name for name in self.sites if name not in (self.active, self.dealer))
        return Roster(self.active, passives, self.dealer)

    def roster(self, given: Mapping[str, str]) -> Roster:
        if list(given) != [self.name]:
            raise InputError(
                f'This host runs party "{self.name}" alone, but was given: {", ".join(given) or "none"}. '
                "Pass only that party; the others run at their own sites."
            )
        role = str(self.everyone.role(self.name).name).lower()
        if given[self.name] != role:
            raise InputError(
                f'"{self.name}" is the {role} party, but was given as the {given[self.name]} one. '
                "Correct `active` or `dealer`: only the active party has a label column."
            )
        return self.everyone

    def check(self) -> Routes:
        """Reads and checks this site's addresses, certificates and key, with no use of the network."""
        return plan_routes(self.name, self.everyone, self.sites)

    def run(
        self, roster: Roster, programs: Mapping[str, Program[T]], observe: Observer | None = None
    ) -> dict[str, T]:
        """Returns once every party's program has. After a failure, ours may still be computing."""
        run = _Run(self, roster, observe)
        with ExitStack() as stack:
            run.connect(stack)
            try:
                return {self.name: run.supervise(programs[self.name])}
            except BaseException as error:
                raise run.fail(error) from error.__cause__

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """For work before `run`: if it fails on this party's input, peers that are waiting are told so."""
        try:
            yield
        except InputError as error:
            run = _Run(self, self.everyone, None)
            with suppress(VflError), ExitStack() as stack:
                run.connect(stack)
                run.fail(error)
            raise


class _Run:
    """One run at one site. The program has its own thread, so that this one can always act on a failure."""

    def __init__(self, hosts: Hosts, roster: Roster, observe: Observer | None) -> None:
        self._hosts = hosts
        self._roster = roster
        self._tell = partial(observe or (lambda name, event: None), hosts.name)
        self._reports: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        self._answers: SimpleQueue[object] = SimpleQueue()
        self._changed = partial(self._report, "link")
        self._patience = 5 * hosts.timeout if hosts.reconnect_timeout is None else hosts.reconnect_timeout
        self._broken: set[str] = set()
        self._links = {
            peer: StreamLink(peer, roster.names, self._changed, self._patience > 0)
            for peer in roster.neighbours(hosts.name)
        }
        self._awaited = list(self._links)
        self._diallers: dict[str, Dialler] = {}
        self._thread: threading.Thread | None = None
        self._own_error: BaseException | None = None
        self._started = self._last_tick = time.monotonic()

    def connect(self, stack: ExitStack) -> None:
        self._routes = routes = self._hosts.check()
        own = Endpoint(self._hosts.name, self._roster, routes.identity, self._links, self._changed)
        if routes.bind:
            listener = Listener(own, routes.bind, {peer: routes.pinned[peer] for peer in routes.callers})
            stack.callback(listener.close)
        for peer, address in routes.dialled.items():
            self._diallers[peer] = Dialler(own, peer, address, routes.pinned[peer], routes.proxy)
            stack.callback(self._diallers[peer].close)

    def supervise(self, program: Program[T]) -> T:
        for peer in self._links:
            self._tell(f'Waiting for "{peer}" at {self._routes.dialled.get(peer, self._routes.bind)}')
        self._thread = threading.Thread(target=self._host, args=(program,), name="vfl-party", daemon=True)
        self._thread.start()
        results: list[T] = []
        while not (results and self._all_finished()):
            try:
                kind, value = self._reports.get(timeout=_TICK_SECONDS)
            except Empty:
                kind, value = "link", None
            if kind == "event":
                self._tell(value)
            elif kind == "question":
                self._answers.put(self._tell(value))
            elif kind == "result":
                results.append(value)
            elif value is not None:
                raise value
            self._keep_time()
        for link in self._links.values():
            link.close()
        self._flush(list(self._links.values()), 0, LAST_WORD_SECONDS)
        return results[0]

    def fail(self, error: BaseException) -> BaseException:
        """Stops the program and tells the peers. Returns the error to raise."""
        self._answers.put(None)
        party, kind = blame(error, self._hosts.name)
        if self._thread and isinstance(error, PeerError) and kind == "terms":
            self._thread.join(GRACE_SECONDS)  # it is about to find the difference too, and can name it
        for link in self._links.values():
            link.abort(party, kind, error.detail if isinstance(error, PeerError) else "")
        deadline = time.monotonic() + GRACE_SECONDS
        # A peer whose program returned too early is "gone" too, yet it is there to be told.
        is_lost = kind == "gone" and party in self._links and self._links[party].is_broken
        unreachable = party if is_lost or kind in ("silent", "absent", "untrusted") else None
        linger = min(LINGER_SECONDS, self._hosts.connect_timeout)
        # Parties that reconnect for ever would hand an old failure round and round.
        if kind in ("interrupted", "absent") or math.isinf(self._hosts.connect_timeout):
            linger = 0
        self._flush([link for link in self._links.values() if link.peer != unreachable], linger, linger)
        if self._thread:
            self._thread.join(max(0, deadline - time.monotonic()))
        own = self._own_error
        return own if isinstance(error, PeerError) and own and not isinstance(own, PeerError) else error

    def _host(self, program: Program[Any]) -> None:
        try:
            result = program(
                Network(
                    self._hosts.name, self._roster, self._links, partial(self._report, "event"), self._ask
                )
            )
        except BaseException as error:
            self._own_error = error
            self._report("error", error)
        else:
            for link in self._links.values():
                link.finish()
            self._report("result", result)

    def _ask(self, question: object) -> object:
        self._report("question", question)
        return self._answers.get()

    def _report(self, kind: str, value: object) -> None:
        self._reports.put((kind, value))

    def _all_finished(self) -> bool:
        """Only the active party has a link to everyone, so the word starts there."""
        if self._hosts.name == self._roster.active:
            return all(link.peer_finished for link in self._links.values())
        return any(link.all_finished for link in self._links.values())

    def _keep_time(self) -> None:
        now = time.monotonic()
        # Time in which this process did not run is not the peer's silence.
        elapsed, self._last_tick = min(now - self._last_tick, 5 * _TICK_SECONDS), now
        for peer, link in self._links.items():
            if not link.connected:
                if now - self._started > self._hosts.connect_timeout:
                    raise PeerError(peer, "absent", self._why_absent(peer))
            elif link.is_broken:
                self._wait_for(link, elapsed)
            elif not link.closed.is_set():
                if peer in self._awaited or peer in self._broken:
                    self._broken.discard(peer)
                    self._awaited = [name for name in self._awaited if name != peer]
                    self._tell(f'Connected to "{peer}"')
                link.silence += elapsed
                if link.silence > self._hosts.timeout:
                    if not self._hosts.reconnect_timeout:
                        raise PeerError(peer, "silent", f"{self._hosts.timeout:g} s")
                    link.drop()
                    self._hang_up(peer)

    def _hang_up(self, peer: str) -> None:
        if peer in self._diallers:
            self._diallers[peer].hang_up()

    def _wait_for(self, link: StreamLink, elapsed: float) -> None:
        peer, before = link.peer, link.outage
        if peer not in self._broken:
            self._broken.add(peer)
            self._tell(f'The link to "{peer}" broke. Waiting {self._patience:g} s for it to come back')
        link.outage += elapsed
        if link.outage // self._hosts.timeout > before // self._hosts.timeout:
            self._hang_up(peer)  # a new call can fall silent too
        if link.outage > self._patience:
            raise PeerError(peer, "gone", f"not back within reconnect_timeout, {self._patience:g} s")

    def _why_absent(self, peer: str) -> str:
        waited = f"waited {self._hosts.connect_timeout:g} s"
        if peer in self._diallers:
            return f"{waited} for {self._routes.dialled[peer]}: {self._diallers[peer].obstacle}"
        return f"{waited} on {self._routes.bind} for the certificate {self._routes.pinned[peer].path}"

    def _flush(self, links: list[StreamLink], linger: float, healing: float) -> None:
        """Waits until these peers have our last packet: `linger` for a first link, and `healing` more."""
        deadline = time.monotonic() + linger
        while not all(link.connected for link in links) and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS)
        began = time.monotonic()
        for link in (link for link in links if link.connected):
            most = FLUSH_SECONDS
            while not link.closed.wait(_TICK_SECONDS / 10) and time.monotonic() < began + most:
                if link.is_broken and not link.is_done:
                    most = FLUSH_SECONDS + min(healing, self._patience)
