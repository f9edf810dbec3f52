"""Operations on shares for two parties with no dealer, in rings as narrow as the values' bounds allow.

The active party's share is c, and the passive party's is -r. Truncating is local, and narrows the ring.
Widening takes a transfer, as does all else that is not linear; large products go through lattices.

Assumes:  parties follow the protocol.
Reveals:  nothing but shapes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import Stream
from parties.net import Network
from parties.workers import Workers
from vfl.mpc import comparison
from vfl.mpc.arithmetic import Arithmetic, Computation, Inputs, MaskedValue, Selector
from vfl.mpc.backends.two_party.indicators import Indicators, wants_lattices
from vfl.mpc.backends.two_party.lattices import MOST_BITS
from vfl.mpc.backends.two_party.products import CrossTerms, route
from vfl.mpc.backends.two_party.transfers import Choose, Give, Transfers, from_bytes, to_bytes
from vfl.mpc.fixed import (
    FRACTION,
    LIMIT,
    Bits,
    Flags,
    Kept,
    Private,
    Shared,
    Words,
    bits_for,
    low_bits,
    matmul,
    planes,
    unpack,
)
from vfl.mpc.precision import Precision

T = TypeVar("T")

# The bits between a lattice product's noise and its last place: for any result, and for one that is opened.
MARGIN, OPENED_MARGIN = 20, 40

_SPARE = 3  # bits in a product's ring, so that a few sums need no widening; a total over rows gets none
# A digit's table has two halves of eight bits. These are the entries whose index has each bit.
_DIGIT_PLACES = np.array([[0xAAAA], [0xCCCC], [0xF0F0]], np.uint16)


class TwoPartyArithmetic(Arithmetic):
    digit_bits = 3  # whole tables are sent, so these cost least for each bit at as few rounds

    def __init__(self, net: Network, workers: Workers, precision: Precision) -> None:
        super().__init__(net, precision)
        self.transfers = Transfers(self.peers[0], workers, self.leads)
        self._cross = CrossTerms(self.peers[0], workers, self.transfers)
        self._indicators = Indicators(self.peers[0], workers, self.transfers)
        self._own = Stream()

    def run(self, task: Computation, compute: Callable[[], T], then: Computation | None = None) -> T:
        return compute()

    def close(self) -> None:
        pass

    def inputs(self, own: NDArray[Any], widths: dict[str, int], uses: int = 1) -> Inputs:
        """Nothing is sent yet: the first product of each kind uploads what it needs."""
        self.inputs_made += 1
        bits, bound, matrices = self.precision.values, self.precision.input_bound, dict[str, Shared]()
        for name, width in widths.items():
            words = own if name == self.net.name else np.broadcast_to(np.uint64(0), (len(own), width))
            matrices[name] = Private(words, bits, bound, owner=name, uses=uses)
        return Inputs(self.inputs_made - 1, len(own), matrices)

    def blind(self, *values: Shared) -> Sequence[Shared]:
        return values

    def split(self, x: Shared) -> MaskedValue:
        words = self.refresh(x).words  # a common offset, without which rounding could be biased
        return MaskedValue(x, words if self.leads else -words)

    def _drop(self, x: MaskedValue, by: int) -> tuple[Words, int]:
        high = x.known >> np.uint64(by)
        return high if self.leads else -high, x.value.ring - by

    def widen(self, *values: Shared, ring: int = 64) -> list[Shared]:
        """With an offset, x has a clear top bit, so its shares wrap exactly if either's top bit is set.

        That holds for -1 too, which leaves room for a value that a truncation rounded up past its bound.
        """
        narrow = [x for x in values if x.ring < ring]
        if not narrow:
            return list(values)
        low, tops, offsets = [], [], {x: np.uint64(self.leads * (2 ** (x.ring - 2) - 1)) for x in narrow}
        for x in narrow:
            low.append(x.words + offsets[x] & np.uint64(2**x.ring - 1))
            tops.append(low[-1].reshape(-1, 1) >> np.uint64(x.ring - 1))
        pairs = [(top, ring - x.ring) for top, x in zip(tops, narrow, strict=True)]
        if self.leads:
            both, _ = self.transfers.products(
                [Choose(top[:, 0].astype(np.uint8), 1, by) for top, by in pairs], []
            )
        else:
            _, both = self.transfers.products([], [Give(top, by) for top, by in pairs])
        wide = {}
        for x, words, top, product in zip(narrow, low, tops, both, strict=True):
            words -= ((top - product).reshape(x.shape) << np.uint64(x.ring)) + offsets[x]
            wide[x] = Shared(words, x.bits, x.bound, ring)
        return [wide.get(x, x) for x in values]

    def ring_for(self, width: int) -> int:
        return width

    def totals(self, x: Inputs, y: Shared) -> Shared:
        top = Shared(self._indicators.totals(x, y.words, y.ring), 64 - y.ring)
        words = self.truncate(top, 0).words
        return y.like(np.add(*np.split(words, 2)) if x.is_joined else words)

    def columns(self, x: Inputs, choices: Bits) -> Bits:
        choices = np.tile(choices, 1 + x.is_joined)
        if not wants_lattices(x, len(choices)):
            return self._indicators.columns_by_transfers(x, choices)
        top = Shared(self._indicators.columns_by_lattices(x, choices), 63)
        return low_bits(self.truncate(top, 0).words)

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
        (rows, inner), columns = x.shape[:: -1 if flip_x else 1], y.shape[not flip_y]
        fraction, margin = x.bits + y.bits, OPENED_MARGIN if opened else MARGIN
        bits, bound = min(bits, fraction), x.bound * y.bound * max(1, inner)
        if not rows * inner * columns:
            return Shared(np.zeros((rows, columns), np.uint64), bits, bound)
        most = min(64, MOST_BITS - margin + fraction - bits)
        if not isinstance(x, Kept) or bits_for(min(bound, 2.0**64), fraction) > most:
            # From layer to layer the worst case grows too fast to pay for, so a limit is taken on trust.
            bound = min(bound, (LIMIT if flip_x else self.precision.value_bound) - 1)
        ring, bound = _product_ring(bound, fraction, most, 0 if flip_x else _SPARE)
        x, y = self.widen(x, y, ring=ring)
        left, right = x.words.T if flip_x else x.words, y.words.T if flip_y else y.words
        words, exact = matmul(left, right) << np.uint64(64 - ring), ring - fraction + bits + margin
        if isinstance(x, Kept):
            chosen, owner = route(rows, inner, columns, ring, exact, x.uses), getattr(x, "owner", None)
            owns, helps = owner in (None, self.net.name), owner != self.net.name
            words += self._cross.matrices(
                left, right, ring, chosen, owns, helps, x.sent.setdefault(flip_x, {})
            )
        else:
            straight = route(rows, inner, columns, ring, exact)
            if straight.cost <= (turned := route(columns, inner, rows, ring, exact)).cost:
                words += self._cross.matrices(left, right, ring, straight, True, True, {})
            else:
                words += self._cross.matrices(right.T, left.T, ring, turned, True, True, {}).T
        return self.truncate(Shared(np.ascontiguousarray(words), fraction + 64 - ring, bound), bits)

    def multiply(self, x: Shared, y: Shared, bound: float | None = None) -> Shared:
        spare, bound = (_SPARE, x.bound * y.bound) if bound is None else (0, bound)
        ring, bound = _product_ring(bound, x.bits + y.bits, 64, spare)
        x, y = self.widen(x, y, ring=ring)
        factors, values = np.broadcast_arrays(x.words, y.words)
        bits, chooses, gives = ring, True, True
        if isinstance(x, Private):
            bits, chooses, gives = min(ring, x.width - 1), x.owner == self.net.name, x.owner != self.net.name
        column = values.reshape(-1, 1)
        cross = self._cross.scaled(
            factors if chooses else None, column if gives else None, (len(column), 1), bits, ring
        )
        return Shared(factors * values + cross.reshape(values.shape), x.bits + y.bits, bound, ring)

    def look_up(
        self, x: MaskedValue, digits: NDArray[np.uint8], by: int = 0, width: int = 64
    ) -> NDArray[np.uint16]:
        """The passive party offers each table twice, the second time shifted, and each under a mask bit."""
        if self.leads:
            entries = (
                self.transfers.read(digits.reshape(-1), self.digit_bits, 1).reshape(digits.shape) >> digits
            )
            return (entries & 1 | entries >> 7 & 2).astype(np.uint16)
        tables = comparison.tables(x.known >> np.uint64(by), width, self.digit_bits)[:, None]
        masks = self._own.octets(digits.shape) & 3
        flips = np.array([0, 0x00FF, 0xFF00, 0xFFFF], np.uint16).take(masks)
        both = tables & np.uint16(0x00FF) | tables << np.uint16(7) & np.uint16(0xFF00)
        self.transfers.offer((flips ^ both).reshape(-1, 1), _DIGIT_PLACES)
        return masks.astype(np.uint16)

    def mask_bits(self, x: MaskedValue, width: int) -> Flags:
        return planes(x.known * np.uint64(not self.leads), width)

    def bit_and(self, x: Flags, y: Flags) -> Flags:
        flat, blocks = x.reshape(-1), y.reshape(-1, x.size)
        shares: Flags = self.transfers.bit_products(flat, blocks) ^ (flat & blocks)
        return shares.reshape(y.shape)

    def select(self, flags: Flags, x: Shared) -> tuple[Shared, Selector]:
        """For the bit a XOR b, the share x of a's holder gives a·x + b·(1 - 2a)·x."""
        own = unpack(flags, x.shape).reshape(-1)
        is_set = -own.astype(np.uint64)[:, None]

        def apply(value: Shared) -> Shared:
            words = value.words.reshape(-1, 1)
            signed = Give((words ^ is_set) - is_set, value.ring)
            owner = value.owner if isinstance(value, Private) else None  # the other's share is zero
            chosen, given = self.transfers.products(
                [Choose(own, 1, value.ring)] * (owner != self.net.name),
                [signed] * (owner in (None, self.net.name)),
            )
            return value.like(sum(chosen + given, words & is_set).reshape(value.shape))

        return apply(x), apply

    def pick(self, table: Words, x: MaskedValue, ring: int) -> tuple[Words, int]:
        """The passive party turns the table by r and takes its own share off every entry; c picks one."""
        (count, length), ring = table.shape, -(-ring // 8) * 8
        index, depth = (
            (x.whole[:, 0] % np.uint64(count)).astype(np.uint8),
            count.bit_length() - 1,
        )
        size = length * ring // 8
        if self.leads:
            tables = (
                self.transfers.read(index, depth, count * size // 2).view(np.uint8).reshape(-1, count, size)
            )
            return from_bytes(tables[np.arange(len(index)), index].reshape(-1), ring).reshape(
                -1, length
            ), ring
        own, turns = self._own.words((len(index), length)), np.arange(count) - np.arange(count)[:, None]
        entries = to_bytes(table[turns].take(index, axis=0) - own[:, None], ring)
        places = np.repeat(-(np.arange(count) >> np.arange(depth)[:, None] & 1), size, axis=1).astype(
            np.uint8
        )
        self.transfers.offer(entries.view(np.uint16).reshape(len(index), -1), places.view(np.uint16))
        return own, ring


def _product_ring(bound: float, bits: int, most: int, spare: int = _SPARE) -> tuple[int, float]:
    """A product's ring, and its bound, which is given up where no ring would hold it."""
    width, most = bits_for(min(bound, 2.0**64), bits), min(64, most)
    return min(most, width + spare), bound if width <= most else math.inf
