"""What every command does around its own protocol: open the party, and end in step. It is quick to import."""

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np

from parties.files import occupy
from parties.net import ACTIVE, PASSIVE, Array, Message, Network
from parties.net.ledger import Ledger
from parties.party import Holder, Limits
from parties.workers import Workers, limit_threads, open_workers
from vfl.plan.events import Notice
from vfl.plan.handshake import shake_hands

READY = Message("ready", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))

_READERS = ("predict", "serve", "evaluate")  # the commands that need not write in the folder
_served: defaultdict[Path, list[Path]] = defaultdict(list)  # by folder, as parties may share a process


@dataclass(frozen=True)
class OpenParty:
    workers: Workers
    offer: int  # the place of the terms that were agreed


@contextmanager
def open_party(
    net: Network,
    party: Holder,
    command: str,
    *offers: Mapping[str, object],
    folder: Path | None,
    exclusive: bool = False,
) -> Iterator[OpenParty]:
    """A data holder that keeps its ledger, has agreed on one of the `offers` of terms, and has its workers.

    Args:
        exclusive: the command stores a run in `folder`, so no other may use it meanwhile.
    """
    with ExitStack() as stack:
        stack.enter_context(limit_threads(party.threads))
        is_optional = command in _READERS and not party.limits.ledger_required
        if folder and is_optional and not os.access(folder, os.W_OK):
            net.notify(Notice(f"{folder} is read-only, so no ledger is kept."))
        elif folder:
            stack.enter_context(_keep_ledger(net, folder, command, party.limits, is_optional))
        if folder and exclusive:
            stack.enter_context(occupy(folder))
        offer = shake_hands(net, command, *offers)
        yield OpenParty(stack.enter_context(open_workers(party.threads, party.scheduler)), offer)


def barrier(net: Network, commit: Callable[[], None] = lambda: None) -> None:
    """Returns once every data holder has called it. Each then runs `commit`, the active party first."""
    nothing = np.empty(0, np.uint8)
    if net.is_active:
        for peer in net.passives:
            peer.recv(READY, 0)
        commit()
        net.broadcast(READY, nothing)
    else:
        net.active.send(READY, nothing)
        net.active.recv(READY, 0)
        commit()


@contextmanager
def _keep_ledger(
    net: Network, folder: Path, command: str, limits: Limits, is_optional: bool
) -> Iterator[None]:
    """One file for each attempt, so that none replaces another."""
    name = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{command}-{secrets.token_hex(2)}.jsonl"
    warn = (lambda text: net.notify(Notice(text))) if is_optional else None
    path = folder / "ledgers" / name
    if command == "serve":
        ledger = Ledger(path, 1e6 * limits.ledger_megabytes, partial(_prune, limits), warn)
    else:
        ledger = Ledger(path, warn=warn)
    with ledger:
        net.traffic.taps.append(ledger)
        try:
            yield
        finally:
            net.traffic.taps.remove(ledger)


def _prune(limits: Limits, newest: Path) -> None:
    """Only those that this process wrote, and by size, or a peer could erase them by aligning often."""
    written = _served[newest.parent]
    if newest not in written:
        written.append(newest)
    room = (limits.ledgers_kept - 1) * 1e6 * limits.ledger_megabytes
    while written[limits.ledgers_kept :] and sum(p.stat().st_size for p in written if p.exists()) > room:
        written.pop(0).unlink(missing_ok=True)
