"""Each role's program for one connection. None returns: a connection ends when its links do."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from parties.data import Table
from parties.net import Network, Record
from vfl.plan.events import Notice
from vfl.runtime.dealer import NEEDED, dealer_program
from vfl.runtime.prediction import PredictSpec, common_index, open_scoring
from vfl.serving import protocol
from vfl.serving.batcher import RequestBatcher

COMMAND = "serve"


@dataclass(frozen=True)
class Ready:
    """The event of a party that has connected and aligned. A dealer has no rows."""

    common_rows: int | None = None


def active_program(request: PredictSpec, table: Table, batcher: RequestBatcher, net: Network) -> None:
    with open_scoring(request, table, net, COMMAND) as scoring:
        if not len(scoring.rows):
            net.notify(Notice(f"No ID of {table.source} is common to all parties, so none will be matched."))
        batcher.places = common_index(table, scoring.rows)
        net.notify(Ready(len(scoring.rows)))
        batcher.run(partial(protocol.active, net, scoring))


def standalone_program(request: PredictSpec, table: Table, batcher: RequestBatcher, net: Network) -> None:
    """The program of a party that holds the whole model, as after FedAvg, and so needs no partner."""
    model = replace(request, fallback=True).local_model()
    assert model is not None
    batcher.places = np.arange(len(table))
    net.notify(Ready(len(table)))
    batcher.run(partial(model, table))


def passive_program(request: PredictSpec, table: Table | None, net: Network) -> None:
    """A passive party's program. Without `table` it reads its own, as it must in a process of its own."""
    with open_scoring(request, table, net, COMMAND) as scoring:
        net.notify(Ready(len(scoring.rows)))
        protocol.passive(net, scoring)


def dealing_program(net: Network) -> None:
    def announce(record: Record) -> None:
        if record.name == NEEDED.name:  # the active party has found all terms equal
            net.notify(Ready())

    net.traffic.taps.append(announce)
    dealer_program(COMMAND, False, net)
