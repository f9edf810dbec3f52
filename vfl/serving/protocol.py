"""The orders that the active party gives while it serves, and what a passive party answers.

An order is a step and its numbers. To score, those are places: of the common rows, or in the `directory`.
Under partners = "any", -1 stands for a row that the party lacks.

Assumes:  parties follow the protocol.
Reveals:  to a passive party, which of its rows are scored, in what order and when, and then what the level
          reveals of a prediction. With several, which of them another could not score.
          To the active party, whether each row is still held, and a `Status`.
"""

import enum
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from parties.net import ACTIVE, PASSIVE, Array, Json, Message
from vfl.runtime.resume import RunId

MAX_PLACES = 200_000  # in one exchange

Problem = Literal["limit", "unreadable"]
PROBLEMS = {
    "limit": "has reached its limit of scores for now",
    "unreadable": "cannot read its rows or its count",
}


class Step(enum.IntEnum):
    SCORE = 0
    EXPLAIN = 1
    POLL = 2  # the party sends its new tags and its status
    LOOK_UP = 3  # of so many blinded IDs
    RENEW = 4  # the parties open a model, and align, again
    ASK = 5  # under reveal = "count": about so many IDs, in the snapshot


class State(enum.IntEnum):
    """Of a row. It is scored if every party says so, or under partners = "any" if one does."""

    SCORED = 0
    GONE = 1
    LIMIT = 2
    UNREADABLE = 3


@dataclass(frozen=True)
class Status:
    runs: list[RunId]  # the models that it could score with
    has_changed: bool  # its file or its model, since they aligned
    is_listed: bool  # all its IDs are in the directory
    is_stale: bool  # it failed to read its newest rows or model
    explains: bool
    problem: Problem | None
    drift: Annotated[float, Field(ge=0, le=1)] | None


ORDER = Message("places", ACTIVE, PASSIVE, Array(np.int64))
STATES = Message("row_states", PASSIVE, ACTIVE, Array(np.uint8))
KEPT = Message("rows_kept", ACTIVE, PASSIVE, Array(np.uint8))  # a lone partner knows them already
STATUS = Message("status", PASSIVE, ACTIVE, Json(Status, limit=1 << 12))
RUN = Message("next_run", ACTIVE, PASSIVE, Json(str, limit=1 << 8))
