"""One party's side of a computation on shares: what any source of correlated randomness must offer.

Assumes:  parties follow the protocol.
Reveals:  shapes, and what `reveal` is given, to the party that it names.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parties.crypto.randomness import derive
from parties.net import ACTIVE, PASSIVE, Array, Message, Network
from parties.secagg.pairwise import PairwiseMasks, agree_seeds
from vfl.compat.members import ReleasedArithmetic
from vfl.mpc.fixed import (
    FRACTION,
    Bits,
    Flags,
    Private,
    Shared,
    Words,
    bits_for,
    decode,
    encode,
    join,
    low_bits,
)
from vfl.mpc.precision import FINE, Precision

T = TypeVar("T")

MASKED_WORDS = Message("masked_words", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
MASKED_FLAGS = Message("masked_flags", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))

Selector = Callable[[Shared], Shared]  # keeps the entries whose secret bit is set, and zeroes the others


@dataclass(frozen=True, eq=False)
class MaskedValue:
    """A secret x as c - r in its ring, where nobody knows both c and r."""

    value: Shared
    known: Words  # c; without a dealer the passive party has r here
    register: int = -1  # the dealer's name for r

    @property
    def whole(self) -> Words:
        """`known` without its fractional bits, as one column."""
        return self.known.reshape(-1, 1) >> np.uint64(self.value.bits)


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some rows of every party's features, ready for any number of products."""

    number: int
    rows: int
    matrices: dict[str, Shared]
    is_joined: bool = False  # between two parties, the matrices are their shares of one that neither knows


@dataclass(frozen=True)
class Computation:
    """A computation on some inputs. Those of one kind on as many rows must do the same operations."""

    kind: Hashable = None  # None for one that is like no other
    rows: int = 0
    inputs: int = 0  # their number


class Arithmetic(ReleasedArithmetic, ABC):
    """Operations on shares. Every party must make the same calls in the same order."""

    digit_bits: ClassVar[int] = 4  # of the digits that a comparison looks up

    def __init__(self, net: Network, precision: Precision = FINE) -> None:
        self.net, self.precision = net, precision
        self.leads = net.is_active  # the one party that adds public numbers to its share
        self.peers = net.passives if self.leads else [net.active]
        self.inputs_made = 0  # also the number that the next inputs will get
        seeds = {peer: derive("shares of zero", seed) for peer, seed in agree_seeds(net).items()}
        self._masks = PairwiseMasks(net.name, seeds)

    def constant(self, values: ArrayLike, bits: int = FRACTION, bound: float = math.inf) -> Shared:
        """Numbers that the active party knows; the others need pass only their shape, and their bound."""
        words = np.atleast_2d(encode(values, bits))
        return Private(words * np.uint64(self.leads), bits, bound, owner=self.net.roster.active)

    def refresh(self, x: Shared) -> Shared:
        """New shares of the same numbers, uniform to any group short of all parties."""
        return x.like(self._masks.hide(x.words))

    def reveal(self, message: Message[Words], x: Shared, to: str) -> NDArray[np.float64] | None:
        """Opens x to one party. Its own share never leaves it, so the others' tell a relay nothing."""
        x = x.at(x.bits + 64 - x.ring)  # bits above the ring must not leave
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
        """x with `bits` fractional bits, rounded up or down at random and without bias. It cannot wrap."""
        value = x if isinstance(x, Shared) else x.value
        if value.bits <= bits:
            return value.at(bits)
        words, ring = self._drop(self.split(x) if isinstance(x, Shared) else x, value.bits - bits)
        bound = math.ceil(value.bound * 2.0**bits) / 2.0**bits if value.bound < math.inf else math.inf
        # Rounding up can take one more bit, where the bound lies just under a power of two.
        return Shared(
            words, bits, bound if bits_for(min(bound, 2.0**64), bits) <= ring else value.bound, ring
        )

    def rescale(self, x: Shared) -> Shared:
        """x as it is kept between steps: with FRACTION bits, in the whole ring."""
        return self.widen(self.truncate(x))[0]

    def align(self, *values: Shared, growth: float | None = None) -> list[Shared]:
        """The values in rings that hold their sum, or else `growth` times the largest."""
        bits = max(x.bits for x in values)
        shifted, bounds = [x.at(bits) for x in values], [x.bound for x in values]
        bound = sum(bounds) if growth is None else growth * max(bounds)
        return self.widen(*shifted, ring=min(64, bits_for(min(bound, 2.0**64), bits)))

    def add(self, *values: Shared) -> Shared:
        """The sum, which takes a round only if it would outgrow a ring."""
        return reduce(operator.add, self.align(*values))

    def widen(self, *values: Shared, ring: int = 64) -> list[Shared]:
        """The same values, in rings of at least `ring` bits. That is no work where none is narrow."""
        return list(values)

    def ring_for(self, width: int) -> int:
        """The narrowest ring in which this back end keeps numbers of `width` bits."""
        return 64

    def totals(self, x: Inputs, y: Shared) -> Shared:
        """For each column of inputs that are zeros and ones, the exact sum of y's rows where it has a one.

        y holds whole numbers, and its bound must hold for the sums too.
        """
        (blinded,) = self.blind(y)
        parts = [self.matmul(matrix, blinded, flip_x=True, bits=0) for matrix in x.matrices.values()]
        return y.like(join(parts, 0).words)

    def columns(self, x: Inputs, choices: Bits) -> Bits:
        """XOR shares of columns of inputs that are zeros and ones, each as a row.

        `choices` has a row of XOR shares for each, with a one at the chosen column. No one gives zeros.
        """
        ends = np.cumsum([matrix.shape[1] for matrix in x.matrices.values()])
        parts = self.blind(*(Shared(part, 0) for part in np.split(choices.T.astype(np.uint64), ends[:-1])))
        products = (self.matmul(m, part, bits=0) for m, part in zip(x.matrices.values(), parts, strict=True))
        return low_bits(reduce(operator.add, products).words.T)

    @abstractmethod
    def run(self, task: Computation, compute: Callable[[], T], then: Computation | None = None) -> T:
        """Computes one task. `compute` must change nothing and reveal nothing: it may be rehearsed.

        `then` is the task that will probably come next.
        """

    @abstractmethod
    def close(self) -> None:
        """The parties' last call."""

    @abstractmethod
    def inputs(self, own: NDArray[Any], widths: dict[str, int], uses: int = 1) -> Inputs:
        """Takes in the same rows of every party that has a width, to go through the model `uses` times."""

    @abstractmethod
    def blind(self, *values: Shared) -> Sequence[Shared]:
        """The same values, readied together for any number of products within this task."""

    @abstractmethod
    def matmul(
        self,
        x: Shared,
        y: Shared,
        *,
        flip_x: bool = False,
        flip_y: bool = False,
        bits: int = FRACTION,
        opened: bool = False,
    ) -> Shared:
        """The matrix product, which may be truncated to `bits`. A flipped factor is transposed.

        A result that will be `opened` must say less of how it was rounded.
        """

    @abstractmethod
    def multiply(self, x: Shared, y: Shared, bound: float | None = None) -> Shared:
        """The elementwise product, untruncated. With a `bound`, it is taken in the ring that holds that."""

    @abstractmethod
    def split(self, x: Shared) -> MaskedValue:
        """The start of a truncation, of comparisons and of a pick, which may all share it."""

    @abstractmethod
    def look_up(
        self, x: MaskedValue, digits: NDArray[np.uint8], by: int = 0, width: int = 64
    ) -> NDArray[np.uint16]:
        """XOR shares, in the two lowest bits, of `comparison.tables` of r >> by, at each of c's digits."""

    @abstractmethod
    def mask_bits(self, x: MaskedValue, width: int) -> Flags:
        """XOR shares of the `planes` of r."""

    @abstractmethod
    def bit_and(self, x: Flags, y: Flags) -> Flags:
        """XOR shares of x AND each block of y's rows. y has from one to eight blocks of x's shape."""

    @abstractmethod
    def select(self, flags: Flags, x: Shared) -> tuple[Shared, Selector]:
        """x where the XOR-shared bit is set and zero elsewhere; and a way to do that to another value."""

    @abstractmethod
    def pick(self, table: Words, x: MaskedValue, ring: int) -> tuple[Words, int]:
        """Shares of a public table's rows, and their ring, which has `ring` bits or more.

        Each x is rounded to a whole number, and picks that row modulo the rows' count, a power of two.
        """

    @abstractmethod
    def _drop(self, x: MaskedValue, by: int) -> tuple[Words, int]:
        """Shares of (c >> by) - (r >> by), and their ring."""
