"""Scoring on demand: the active party names rows by their place in the common order.

Assumes:  parties follow the protocol, and have aligned once, when they connected.
Reveals:  to each passive party, which common rows are scored, and when; then what the level reveals of a
          prediction. An ID that is not common to all never leaves the active party.
"""

from typing import NoReturn

import numpy as np

from parties.net import ACTIVE, PASSIVE, Array, AtMost, Message, Network
from vfl.objectives.losses import Scores
from vfl.runtime.prediction import Scoring
from vfl.runtime.rowset import Indices

PLACES = Message("places", ACTIVE, PASSIVE, Array(np.int64))

MAX_PLACES = 200_000  # in one exchange


def active(net: Network, scoring: Scoring, places: Indices) -> Scores:
    for peer in net.passives:
        peer.send(PLACES, places)
    scores = scoring.score(places)
    assert scores is not None
    return scores


def passive(net: Network, scoring: Scoring) -> NoReturn:
    """Scores the rows that are asked for, until the link ends."""
    while True:
        places = net.active.recv(PLACES, AtMost(MAX_PLACES))
        if not len(places) or places.min() < 0 or places.max() >= len(scoring.rows):
            raise net.active.broke_protocol("it asked for a row that is not among the common ones")
        scoring.score(places)
