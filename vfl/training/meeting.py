"""What every command does around its own protocol: keep a ledger, and end in step. It is quick to import."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from parties.net import ACTIVE, PASSIVE, Array, Message, Network
from parties.net.ledger import Ledger

READY = Message("ready", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))


def barrier(net: Network, commit: Callable[[], None] = lambda: None) -> None:
    """Returns once every data holder has called it. Each then runs `commit`, the active party first."""
    nothing = np.empty(0, np.uint8)
    if net.is_active:
        for peer in net.passives:
            peer.recv(READY, 0)
        commit()
        for peer in net.passives:
            peer.send(READY, nothing)
    else:
        net.active.send(READY, nothing)
        net.active.recv(READY, 0)
        commit()


@contextmanager
def keep_ledger(net: Network, folder: Path, command: str) -> Iterator[None]:
    """One file for each attempt, so that none replaces another."""
    name = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{command}-{secrets.token_hex(2)}.jsonl"
    with Ledger(folder / "ledgers" / name) as ledger:
        net.traffic.taps.append(ledger)
        try:
            yield
        finally:
            net.traffic.taps.remove(ledger)
