"""The hidden join alone: its bytes, time and memory, with a process for each party."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

import psi
from parties.data.vectors import strings
from parties.net import Network, Roster
from parties.runners import Processes
from parties.workers import open_workers, peak_memory
from psi.hidden import match
from vfl.bench.trials import Say
from vfl.mpc.backends import backend_for
from vfl.runtime.hidden_rows import Forms, shuffle

_PAIR = Roster("active", ("passive",))


@dataclass(frozen=True)
class Result:
    ids: int  # at each party, of which four in five are common
    columns: int
    bytes: int
    match_seconds: float
    shuffle_seconds: float
    peak_bytes: int  # of the larger party


def run(sizes: Sequence[int], columns: int, say: Say) -> list[Result]:
    results = []
    for ids in sizes:
        say(f"Joining {ids:,} IDs a side")
        outcomes = Processes().run(_PAIR, dict.fromkeys(_PAIR.names, partial(_party, ids, columns)))
        sent, matching, shuffling, peak = zip(*outcomes.values(), strict=True)
        results.append(Result(ids, columns, sum(sent), max(matching), max(shuffling), max(peak)))
    return results


def describe(results: Sequence[Result]) -> str:
    return "\n".join(
        f"{each.ids:,} IDs and {each.columns} columns a side: {each.bytes / 1e6:,.0f} MB, matched in "
        f"{each.match_seconds:.1f} s and shuffled in {each.shuffle_seconds:.1f} s, "
        f"with {each.peak_bytes / 1e6:,.0f} MB of memory"
        for each in results
    )


def _party(count: int, columns: int, net: Network) -> tuple[int, float, float, int]:
    """The tables are those of a network for two classes: its features, and the active party's labels."""
    first = 0 if net.is_active else count // 5
    ids = strings([f"customer-{number}" for number in range(first, first + count)])
    forms: Forms = {
        "active": [(columns, np.uint16), (2, np.uint32), (2, np.uint32)],
        "passive": [(columns, np.uint16)],
    }
    with open_workers(None) as workers:
        began = time.perf_counter()
        matching = match(net, ids, psi.Terms(reveal="count"), workers)
        matched = time.perf_counter()
        own = [np.ones((count, width), kind) for width, kind in forms[net.name]]
        shuffle(backend_for(net.roster).open(net, workers), matching, forms, own)
    return net.bytes_sent, matched - began, time.perf_counter() - matched, peak_memory() or 0
