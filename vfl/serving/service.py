"""The loop of `vfl serve`, which keeps this host's parties connected and the HTTP server up."""

import dataclasses
import gc
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, cast

from parties.errors import KINDS, InputError, PeerError, TermsError
from parties.net import Network, Record, Roster
from parties.runners import Processes, Program, Runner
from vfl.estimators import load
from vfl.estimators.base import Estimator
from vfl.estimators.fitted import NewRows
from vfl.jobs.scoring import deploy, read_job_for
from vfl.plan.events import Notice
from vfl.runtime.dealer import NEEDED, dealer_program
from vfl.runtime.prediction import PredictSpec
from vfl.serving.active import active_program, standalone_program
from vfl.serving.config import ServerConfig
from vfl.serving.connection import COMMAND, ConnectionState, Ready
from vfl.serving.passive import passive_program, process_program
from vfl.serving.responder import Responder
from vfl.serving.shelf import Shelf, Watch
from vfl.serving.web import WebServer

if TYPE_CHECKING:
    from parties.runners import Hosts

PAUSE_SECONDS = (0.25, 30.0)  # before connecting again: at first, and at most


class Started(TypedDict):
    """The object that `vfl serve --json` prints once it is ready."""

    party: str
    url: str | None  # only the active party has one
    rows: dict[str, int | None]


class Service:
    """A scoring service, which reconnects its parties whenever a link fails.

    It runs all parties with `hosts=None`, else the one that `hosts` names. A dealer watches nothing.
    """

    def __init__(
        self,
        roster: Roster,
        watches: Mapping[str, Watch],
        config: ServerConfig,
        hosts: "Hosts | None" = None,
    ) -> None:
        self._roster = roster
        self._watches = watches
        self._config = config
        # A service reconnects by itself, and must know at once that a partner is gone.
        self._hosts = hosts and dataclasses.replace(hosts, reconnect_timeout=0)
        self._on_ready: Callable[[Started], None] | None = None
        self._name = hosts.name if hosts else roster.active  # the party of this very process
        self._connection = ConnectionState(roster.neighbours(self._name))
        self._shelf: Shelf | None = None
        self._server: WebServer | None = None
        self._falls_back = self._was_ready = False
        self._pause = PAUSE_SECONDS[0]

    def run(self, on_ready: Callable[[Started], None] | None = None) -> None:
        """Serves until SIGINT or SIGTERM, so call it from the main thread. `on_ready` is called once."""
        self._on_ready = on_ready
        with ExitStack() as stack:
            stack.enter_context(self._stopping_on_signals())
            with self._hosts.preparing() if self._hosts else nullcontext():
                self._prepare(stack)
            runner: Runner = self._hosts or Processes(resident=self._name)
            while True:
                self._connect(runner)
                if self._hosts:  # a partner that has been there is waited for as long as it takes
                    runner = dataclasses.replace(self._hosts, connect_timeout=math.inf)
                time.sleep(self._pause)
                self._pause = min(2 * self._pause, PAUSE_SECONDS[1])

    def _prepare(self, stack: ExitStack) -> None:
        if (watch := self._watches.get(self._name)) is None:
            return
        self._shelf = stack.enter_context(Shelf(watch, lambda text: self._observe(self._name, Notice(text))))
        if self._name == self._roster.active:
            responder = Responder(self._connection, self._shelf)
            self._server = stack.enter_context(WebServer(self._config, responder))
            self._falls_back = responder.falls_back
            _log(f"Listening on {self._server.url}")

    def _connect(self, runner: Runner) -> None:
        """Runs one connection to its end. A service that never worked gives up, unless it can fall back."""
        reason = "The server is stopping."
        try:
            runner.run(self._roster, self._programs(), self._observe)
        except (PeerError, TermsError) as error:
            if not (self._was_ready or (self._falls_back and isinstance(error, PeerError))):
                raise
            reason = "The parties' terms or models differ."
            if self._shelf and isinstance(
                error, TermsError
            ):  # a partner may have come back with the new model
                self._shelf.in_use = self._shelf.newest
            if isinstance(error, PeerError):
                reason = f'Party "{error.party}" {KINDS[error.kind]}.'
            _log(f"{reason if isinstance(error, PeerError) and not error.detail else error} Reconnecting.")
        finally:
            self._connection.disconnect(reason)

    def _programs(self) -> dict[str, Program[None]]:
        programs: dict[str, Program[None]] = dict.fromkeys(self._roster.names, _dealing_program)
        batcher = self._connection.batcher
        for name, watch in self._watches.items():
            if name == self._roster.active:
                assert self._shelf is not None
                if self._roster.passives:
                    programs[name] = partial(active_program, self._shelf, self._connection, batcher)
                else:
                    programs[name] = partial(standalone_program, self._shelf, batcher)
            elif self._shelf and name == self._name:
                programs[name] = partial(passive_program, self._shelf)
            else:
                programs[name] = partial(process_program, watch, self._was_ready)
        return programs

    def _observe(self, party: str, event: object) -> None:
        if isinstance(event, Notice):
            _log(f"Warning: {party}: {event.text}")
        elif isinstance(event, str):
            _log(event)
        elif isinstance(event, Ready) and party == self._name:
            _log(
                "Ready"
                if event.run_id is None
                else f"Ready to score {event.common_rows:,} rows with run {event.run_id}"
            )
            self._connection.alignments += 1
            if not self._was_ready:
                gc.freeze()  # or a request would now and then wait for a sweep of all torch's objects
            if self._on_ready and not self._was_ready:
                url = self._server.url if self._server else None
                self._on_ready({"party": party, "url": url, "rows": {"aligned": event.common_rows}})
                sys.stdout.flush()
            self._was_ready, self._pause = True, PAUSE_SECONDS[0]

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        def stop(*_: object) -> None:
            for number in before:
                signal.signal(number, signal.SIG_DFL)  # a second signal does not wait
            if self._server:
                self._server.stop()  # first, while the partners can still score what is in progress
            raise KeyboardInterrupt

        before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            for number in before:
                signal.signal(number, stop)
            yield
        except KeyboardInterrupt:
            _log("Stopped")
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def open_service(
    folder: Path,
    data: Sequence[str],
    job_file: Path | None,
    only: str | None,
    config: ServerConfig,
    *,
    fallback: bool = False,
) -> Service:
    """The service that the arguments of `vfl serve` describe."""
    job = read_job_for(job_file, only)
    hosts = cast("Hosts", job.runner(only)) if job and only and _aligns(job.estimator()) else None
    if hosts and only == hosts.dealer:
        return Service(hosts.everyone, {}, config, hosts)
    with hosts.preparing() if hosts else nullcontext():
        setup = deploy(folder, data, job, only)
        roster, requests = setup.model.roster_, setup.model.requests(setup.parties, fallback=fallback)
        if not _aligns(setup.model):
            if len(requests) != 1:
                raise InputError("Each party holds this whole model, and serves it alone. Give one --data.")
            roster = Roster(next(iter(requests)), ())
        elif hosts is None:
            setup.model.check_complete(requests)
        elif hosts.everyone != roster:
            raise InputError(f"This model was trained by {', '.join(roster.names)}. Name the same parties.")
    watches = {
        name: Watch(
            spec,
            partial(
                _reload,
                folder,
                name,
                setup.parties[name],
                fallback,
                spec.part.roster,
                spec.terms.align.hides_rows,
            ),
            config.refresh,
        )
        for name, spec in requests.items()
    }
    return Service(roster, watches, config, hosts)


def _reload(
    folder: Path, name: str, rows: NewRows, fallback: bool, roster: Roster, hides_rows: bool
) -> PredictSpec:
    model = load(folder, party=name).trained_by(roster)
    if model.roster_ != roster:
        raise InputError(f"The new model in {folder} is of other parties. Restart the service to use it.")
    if hides_rows and not all(each.terms_.align.hides_rows for each in (model, *model.staged_)):
        raise InputError(
            f"The new model in {folder} would show who is asked about. Restart the service to use it."
        )
    return model.requests({name: rows}, fallback=fallback)[name]


def _dealing_program(net: Network) -> None:
    def announce(record: Record) -> None:
        if record.name == NEEDED.name:  # the active party has found all terms equal
            net.notify(Ready())

    net.traffic.taps.append(announce)
    while True:  # once for each alignment
        dealer_program(COMMAND, False, net)


def _aligns(model: Estimator) -> bool:
    return "align" in model.parameter_names()


def _log(text: str) -> None:
    print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}", file=sys.stderr, flush=True)
