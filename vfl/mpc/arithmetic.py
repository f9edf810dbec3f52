"""One party's side of a computation on shares: what any source of correlated randomness must offer.

Assumes:  parties follow the protocol.
Reveals:  shapes, and what `reveal` is given, to the party that it names.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parties.crypto.randomness import derive
from parties.net import ACTIVE, PASSIVE, Array, Message, Network
from parties.secagg.pairwise import PairwiseMasks, agree_seeds
from vfl.compat.members import ReleasedArithmetic
from vfl.mpc.fixed import FRACTION, Flags, Shared, Size, Words, decode, encode

T = TypeVar("T")

MASKED_WORDS = Message("masked_words", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
MASKED_FLAGS = Message("masked_flags", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))

Selector = Callable[[Shared], Shared]  # keeps the entries whose secret bit is set, and zeroes the others


@dataclass(frozen=True, eq=False)
class MaskedValue:
    """A secret x as c - r mod 2⁶⁴, where nobody knows both c and r."""

    bits: int
    shape: Size
    known: Words  # c; without a dealer the passive party has r here
    register: int = -1  # the dealer's name for r


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some rows of every party's features, ready for any number of products."""

    number: int
    rows: int
    matrices: dict[str, Shared]


@dataclass(frozen=True)
class Computation:
    """A computation on some inputs. Those of one kind on as many rows must do the same operations."""

    kind: Hashable = None  # None for one that is like no other
    rows: int = 0
    inputs: int = 0  # their number


class Arithmetic(ReleasedArithmetic, ABC):
    """Operations on shares. Every party must make the same calls in the same order."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self.leads = net.is_active  # the one party that adds public numbers to its share
        self.peers = net.passives if self.leads else [net.active]
        self.inputs_made = 0  # also the number that the next inputs will get
        seeds = {peer: derive("shares of zero", seed) for peer, seed in agree_seeds(net).items()}
        self._masks = PairwiseMasks(net.name, seeds)

    def constant(self, values: ArrayLike, bits: int = FRACTION) -> Shared:
        """Numbers that the active party knows; the others need pass only their shape."""
        words = np.atleast_2d(encode(values, bits))
        return Shared(words if self.leads else np.zeros_like(words), bits)

    def refresh(self, x: Shared) -> Shared:
        """New shares of the same numbers, uniform to any group short of all parties."""
        return Shared(self._masks.hide(x.words), x.bits)

    def reveal(self, message: Message[Words], x: Shared, to: str) -> NDArray[np.float64] | None:
        """Opens x to one party. Its own share never leaves it, so the others' tell a relay nothing."""
        words, mine = self.refresh(x).words, to == self.net.name
        if self.leads:
            for peer in self.peers:
                if peer.peer != to:
                    words = words + peer.recv(message, *x.shape)
            if not mine:
                self.net.channels[to].send(message, words)
        elif mine:
            words = words + self.net.active.recv(message, *x.shape)
        else:
            self.net.active.send(message, words)
        return decode(words, x.bits) if mine else None

    def exchange(self, *parts: NDArray[Any]) -> list[NDArray[Any]]:
        """Opens masked values to all, in one round: words by their sum, flags by their XOR."""
        kinds = [
            (MASKED_FLAGS, np.bitwise_xor) if p.dtype == np.uint8 else (MASKED_WORDS, np.add) for p in parts
        ]
        pair = len(self.net.roster.passives) == 1  # two parties send at once; more go through the active one
        if pair or not self.leads:
            for (message, _), part in zip(kinds, parts, strict=True):
                self.peers[0].send(message, part)
        totals = []
        for (message, add), part in zip(kinds, parts, strict=True):
            for peer in self.peers:
                received = peer.recv(message, *part.shape)
                part = add(part, received, out=received) if pair or self.leads else received
            totals.append(part)
        if self.leads and not pair:
            for peer in self.peers:
                for (message, _), total in zip(kinds, totals, strict=True):
                    peer.send(message, total)
        return totals

    def truncate(self, x: Shared | MaskedValue, bits: int = FRACTION) -> Shared:
        """x with fewer fractional bits, rounded up or down at random and without bias. It cannot wrap.

        With |x| < 2⁶², x + 2⁶² has a clear top bit, so adding r wrapped exactly if r's top bit is set and
        the sum's is not (Dalskov, Escudero and Keller, PoPETs 2020).
        """
        if isinstance(x, Shared):
            if x.bits <= bits:
                return x if x.bits == bits else Shared(x.at(bits), bits)
            x = self.split(x)
        by = x.bits - bits
        c = x.known + np.uint64(1 << 62)
        words = self._mask_part(x, by, c.view(np.int64) >= 0)
        if self.leads:
            c >>= np.uint64(by)
            c -= np.uint64(1 << (62 - by))
            words += c
        return Shared(words, bits)

    @abstractmethod
    def run(self, task: Computation, compute: Callable[[], T], then: Computation | None = None) -> T:
        """Computes one task. `compute` must change nothing and reveal nothing: it may be rehearsed.

        `then` is the task that will probably come next.
        """

    @abstractmethod
    def close(self) -> None:
        """The parties' last call."""

    @abstractmethod
    def inputs(self, own: Words, widths: dict[str, int]) -> Inputs:
        """Takes in the same rows of every party that has a width."""

    @abstractmethod
    def blind(self, *values: Shared) -> Sequence[Shared]:
        """The same values, readied together for any number of products within this task."""

    @abstractmethod
    def matmul(self, x: Shared, y: Shared, *, flip_x: bool = False, flip_y: bool = False) -> Shared:
        """The matrix product, untruncated. A flipped factor is transposed."""

    @abstractmethod
    def multiply(self, x: Shared, y: Shared) -> Shared:
        """The elementwise product, untruncated."""

    @abstractmethod
    def split(self, x: Shared) -> MaskedValue:
        """The start of a truncation, of comparisons and of a curve, which may all share it."""

    @abstractmethod
    def look_up(self, x: MaskedValue, digits: NDArray[np.uint8]) -> NDArray[np.uint16]:
        """XOR shares, in the two lowest bits, of `comparison.tables` of r at each of c's digits."""

    @abstractmethod
    def bit_and(self, x: Flags, y: Flags) -> Flags:
        """XOR shares of x AND each half of y, which has twice x's rows."""

    @abstractmethod
    def select(self, flags: Flags, x: Shared) -> tuple[Shared, Selector]:
        """x where the XOR-shared bit is set and zero elsewhere; and a way to do that to another value."""

    @abstractmethod
    def curve(self, name: str, x: MaskedValue) -> Shared:
        """A function of `curves.CURVES`, untruncated. Outside the curve's domain the result is noise."""

    @abstractmethod
    def _mask_part(self, x: MaskedValue, by: int, clear_top: NDArray[np.bool_]) -> Words:
        """Shares of 2⁶⁴⁻ᵇʸ·(r's top bit AND `clear_top`) - (r >> by)."""
