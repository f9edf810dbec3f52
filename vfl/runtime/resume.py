"""Where a run starts: afresh, or at the newest checkpoint that every party holds.

Assumes:  parties follow the protocol.
Reveals:  which runs and epochs each party holds, to the active party; to all, who has lost its checkpoints.
"""

import secrets
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from parties.errors import InputError, PeerError
from parties.net import ACTIVE, PASSIVE, Json, Message, Network

RunId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


@dataclass(frozen=True)
class Holdings:
    checkpoints: tuple[tuple[RunId, int], ...] = ()
    finished: RunId | None = None
    staged: tuple[RunId, ...] = ()  # parts that wait to be committed: see vfl.store.folders

    def has_part_of(self, run_id: str) -> bool:
        return run_id in (self.finished, *self.staged)


@dataclass(frozen=True)
class Start:
    run_id: RunId
    step: Annotated[int, Field(ge=0)] = 0
    finished: bool = False
    lost: str | None = None  # a party that lacks the checkpoints which the others hold


HOLDINGS = Message("holdings", PASSIVE, ACTIVE, Json(Holdings, limit=1 << 12))
START = Message("start", ACTIVE, PASSIVE, Json(Start, limit=1 << 10))


def agree_start(net: Network, own: Holdings) -> Start:
    """`own` is empty unless this party was asked to resume."""
    if net.is_active:
        start = _choose(
            own.finished, {net.name: own} | {peer.peer: peer.recv(HOLDINGS) for peer in net.passives}
        )
        net.broadcast(START, start)
    else:
        net.active.send(HOLDINGS, own)
        start = net.active.recv(START)
        held = (
            own.has_part_of(start.run_id) if start.finished else (start.run_id, start.step) in own.checkpoints
        )
        if ((start.finished or start.step) and not held) or start.lost not in (None, *net.roster.holders):
            raise net.active.broke_protocol("it chose a start that this party did not offer")
    if start.lost == net.name:
        raise InputError(
            f'Cannot resume: "{net.name}" has no checkpoint in its folder, and its partners have. '
            "Give the --out of the stopped run, or start again without --resume."
        )
    if start.lost:
        raise PeerError(start.lost, "input", "it has no checkpoint to resume from")
    return start


def _choose(finished: str | None, everyone: dict[str, Holdings]) -> Start:
    """`finished` is the run that the active party has committed."""
    checkpoints = [set(holdings.checkpoints) for holdings in everyone.values()]
    begun = set.union(*checkpoints)
    is_whole = finished and all(holdings.has_part_of(finished) for holdings in everyone.values())
    if finished and is_whole and {run_id for run_id, _ in begun} <= {finished}:
        return Start(finished, finished=True)
    if common := set.intersection(*checkpoints):
        return Start(*max(common, key=lambda checkpoint: checkpoint[1]))
    # No break leaves parties two epochs apart. Starting again would cost the others their checkpoints.
    empty = (name for name, holdings in everyone.items() if holdings == Holdings())
    return Start(
        secrets.token_hex(16), lost=next(empty, None) if any(step > 1 for _, step in begun) else None
    )
