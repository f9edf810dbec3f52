"""The dealer's side of a command. It has no data, no terms and no folder."""

from dataclasses import dataclass

import numpy as np

from parties.net import ACTIVE, DEALER, Array, Message, Network
from parties.net.view import View
from vfl.plan.handshake import shake_hands

NEEDED = Message("dealer_needed", ACTIVE, DEALER, Array(np.uint16))  # for how many runs


@dataclass(frozen=True)
class DealerOutcome:
    bytes_sent: int
    view: View | None


def record_view(net: Network) -> View:
    net.traffic.taps.append(view := View())
    return view


def call_dealer(net: Network, runs: int) -> None:
    """A job may keep its dealer at a level that has no use for one."""
    if net.is_active and net.dealer:
        net.dealer.send(NEEDED, np.array(runs, np.uint16))


def dealer_program(command: str, record: bool, net: Network) -> DealerOutcome:
    view = record_view(net) if record else None
    shake_hands(net, command, {})
    for _ in range(net.active.recv(NEEDED)):
        from vfl.mpc.backends.dealer.service import serve

        with net.phase(command):
            serve(net)
    return DealerOutcome(net.bytes_sent, view)
