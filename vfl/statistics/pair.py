"""Statistics on shares among any number of parties, with no dealer.

The active party and the first passive one, its helper, hold the shares and compute. Any other party hands in
its numbers under a mask that only the helper knows too, and takes its results back the same way.

Assumes:  parties follow the protocol; with three or more, the active party and the helper do not collude.
Reveals:  shapes, and what `reveal` is given, to the party that it names.
"""

import copy

import numpy as np
from numpy.typing import ArrayLike

from parties.crypto.randomness import Stream, derive
from parties.net import ACTIVE, PASSIVE, Array, Message, Network, Roster
from parties.secagg.pairwise import agree_seeds
from parties.workers import Workers
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.backends.two_party.arithmetic import TwoPartyArithmetic
from vfl.mpc.fixed import Private, Shared, Size, Words, decode, encode
from vfl.mpc.precision import FINE
from vfl.objectives.losses import Floats

HANDED_IN = Message("masked_statistics", PASSIVE, ACTIVE, Array(np.uint64))


class Pair:
    """Every holder makes the same calls. A party that does not compute has no `mpc`, and shares of zero."""

    def __init__(self, net: Network, workers: Workers) -> None:
        self.net, roster = net, net.roster
        self._helper, *others = roster.passives
        seeds = agree_seeds(net) if others else {}
        linked = {name: name for name in others} if net.name == self._helper else {net.name: self._helper}
        self._masks = {name: Stream(derive("pair", seeds[peer])) for name, peer in linked.items() if others}
        self.mpc: Arithmetic | None = None
        if net.name not in others:
            both = copy.copy(net)
            both.roster = Roster(roster.active, (self._helper,))
            self.mpc = TwoPartyArithmetic(both, workers, FINE)

    def share(self, owner: str, values: ArrayLike | None, shape: Size, bits: int, bound: float) -> Shared:
        """Only the owner's `values` are read."""
        net, words = self.net, np.zeros(shape, np.uint64)
        if net.name == owner:
            assert values is not None
            words = encode(values, bits).reshape(shape)
        if owner in (net.roster.active, self._helper):
            return Private(words, bits, bound, owner=owner)
        if net.name == owner:
            net.active.send(HANDED_IN, words - self._masks[owner].words(shape))
        elif net.name == self._helper:
            words = self._masks[owner].words(shape)
        elif net.is_active:
            words = net.channels[owner].recv(HANDED_IN, *shape)
        return Shared(words, bits, bound)

    def reveal(self, message: Message[Words], x: Shared, to: str) -> Floats | None:
        """Opens x to one party. Where there is no `mpc`, x needs only its shape and its fractional bits."""
        net, mpc = self.net, self.mpc
        if mpc is None:
            if net.name != to:
                return None
            return decode(net.active.recv(message, *x.shape) - self._masks[to].words(x.shape), x.bits)
        if to in (net.roster.active, self._helper):
            return mpc.reveal(message, x, to)
        words = mpc.refresh(mpc.widen(x)[0]).words
        if net.is_active:
            net.channels[to].send(message, words + net.channels[self._helper].recv(message, *x.shape))
        else:
            net.active.send(message, words + self._masks[to].words(x.shape))
        return None


def blank(shape: Size, bits: int) -> Shared:
    """What stands for a result at a party that does not compute."""
    return Shared(np.zeros(shape, np.uint64), bits)


def trust(roster: Roster) -> list[str]:
    """What a disclosure must add where some parties hand their numbers to others."""
    if len(roster.passives) < 2:
        return []
    return [
        f'For these statistics "{roster.active}" and "{roster.passives[0]}" hold the shares of every '
        "party's columns, also where the job has a dealer. Together, those two could read them."
    ]
