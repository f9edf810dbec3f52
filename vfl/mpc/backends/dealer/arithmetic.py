"""Operations on shares for two or more parties, with a dealer's correlated randomness.

A factor is opened once under a uniform mask, x = opened + mask. Every product of two such factors is then
local, given shares of the masks' product (Beaver's triples, with a mask kept for as long as its value).

Assumes:  parties follow the protocol; the dealer colludes with nobody.
Reveals:  nothing but shapes, to any group short of all parties: every opened value has a mask of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import SEED_BYTES
from parties.net import ACTIVE, PASSIVE, Array, Channel, Message, Network
from vfl.mpc.arithmetic import Arithmetic, Computation, Inputs, MaskedValue, Selector
from vfl.mpc.backends.dealer import service
from vfl.mpc.backends.dealer.orders import Orders
from vfl.mpc.backends.dealer.service import Op
from vfl.mpc.fixed import FRACTION, Flags, Shared, Words, matmul, unpack
from vfl.mpc.precision import Precision

T = TypeVar("T")

MASKED_INPUTS = Message("masked_inputs", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))


@dataclass(frozen=True, eq=False, kw_only=True)
class Blinded(Shared):
    """A value that all know under a mask."""

    opened: Words
    mask: Words | None  # this party's share of it; of an input's mask only the owner has any
    register: int  # the dealer's name for the mask; for an input, the owner's place among the parties
    is_input: bool = False


class DealerArithmetic(Arithmetic):
    def __init__(self, net: Network, link: Channel, precision: Precision) -> None:
        super().__init__(net, precision)
        self._seed = link.recv(service.SEED, SEED_BYTES).tobytes()
        self._orders = Orders(link, self._seed, self.leads)
        self._take = self._orders.take

    def run(self, task: Computation, compute: Callable[[], T], then: Computation | None = None) -> T:
        return self._orders.run(task, compute, then)

    def close(self) -> None:
        self._orders.close()

    def exchange(self, *parts: NDArray[Any]) -> list[NDArray[Any]]:
        return list(parts) if self._orders.rehearsing else super().exchange(*parts)

    def inputs(self, own: NDArray[Any], widths: dict[str, int], uses: int = 1) -> Inputs:
        number, rows, me = self.inputs_made, len(own), self.net.name
        self.inputs_made += 1
        mask = service.input_mask(self._seed, number, (rows, widths.get(me, 0)))
        opened = {me: own - mask} if me in widths else {}
        if self.leads:
            opened |= {
                p.peer: p.recv(MASKED_INPUTS, rows, widths[p.peer]) for p in self.peers if p.peer in widths
            }
            for peer in self.peers:
                for name in widths:
                    if name != peer.peer:
                        peer.send(MASKED_INPUTS, opened[name])
        else:
            if me in widths:
                self.net.active.send(MASKED_INPUTS, opened[me])
            opened |= {n: self.net.active.recv(MASKED_INPUTS, rows, widths[n]) for n in widths if n != me}
        matrices: dict[str, Shared] = {
            name: Blinded(
                own if name == me else np.broadcast_to(np.uint64(0), (rows, width)),
                self.precision.values,
                self.precision.input_bound,
                opened=opened[name],
                mask=mask if name == me else None,
                register=self.net.roster.holders.index(name),
                is_input=True,
            )
            for name, width in widths.items()
        }
        return Inputs(number, rows, matrices)

    def blind(self, *values: Shared) -> Sequence[Blinded]:
        masks = {i: self._take(Op.MASK, x.shape) for i, x in enumerate(values) if not isinstance(x, Blinded)}
        opened = iter(self.exchange(*(values[i].words - mask for i, (mask, _) in masks.items())))
        return [
            x
            if isinstance(x, Blinded)
            else Blinded(
                x.words, x.bits, x.bound, opened=next(opened), mask=masks[i][0], register=masks[i][1]
            )
            for i, x in enumerate(values)
        ]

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
        def product(left: Words, right: Words) -> Words:
            return matmul(left.T if flip_x else left, right.T if flip_y else right)

        result = self._product(Op.MATMUL, product, x, y, flip_x + 2 * flip_y)
        return result.like(result.words, max(1, x.shape[not flip_x]))

    def multiply(self, x: Shared, y: Shared, bound: float | None = None) -> Shared:
        product = self._product(Op.MULTIPLY, np.multiply, x, y)
        return product if bound is None else Shared(product.words, product.bits, bound)

    def _product(
        self, op: Op, product: Callable[[Words, Words], Words], x: Shared, y: Shared, option: int = 0
    ) -> Shared:
        """xy = opened(x)·y + mask(x)·opened(y) + mask(x)·mask(y)."""
        x, y = self.blind(x, y)
        words = product(x.opened, y.words)
        if x.mask is not None:
            words += product(x.mask, y.opened)
        words += self._take(op, words.shape, self._register(x), self._register(y), option)[0]
        return Shared(words, x.bits + y.bits, x.bound * y.bound)

    def _register(self, x: Blinded) -> int:
        return self._orders.name_input(x.register, x.shape) if x.is_input else x.register

    def split(self, x: Shared) -> MaskedValue:
        r, register = self._take(Op.MASK, x.shape)
        return MaskedValue(x, self.exchange(x.words + r)[0], register)

    def _drop(self, x: MaskedValue, by: int) -> tuple[Words, int]:
        """With |x| < 2⁶², x + 2⁶² has a clear top bit, so adding r wrapped exactly if r's top bit is set and
        the sum's is not (Dalskov, Escudero and Keller, PoPETs 2020).
        """
        c = x.known + np.uint64(1 << 62)
        high, _ = self._take(Op.HIGH, c.shape, x.register, option=by)
        top, _ = self._take(Op.SHORT_TOP if by <= 32 else Op.TOP, c.shape, x.register)
        words: Words = (top * (c.view(np.int64) >= 0)).astype(np.uint64)
        words <<= np.uint64(64 - by)
        words -= high
        if self.leads:
            c >>= np.uint64(by)
            c -= np.uint64(1 << (62 - by))
            words += c
        return words, 64

    def look_up(
        self, x: MaskedValue, digits: NDArray[np.uint8], by: int = 0, width: int = 64
    ) -> NDArray[np.uint16]:
        tables, _ = self._take(Op.TABLES, (len(digits), x.known.size), x.register, width, by)
        entries: NDArray[np.uint16] = tables[:, None] >> digits
        return entries

    def mask_bits(self, x: MaskedValue, width: int) -> Flags:
        return self._take(Op.PLANES, (width, -(-x.known.size // 8)), x.register)[0]

    def bit_and(self, x: Flags, y: Flags) -> Flags:
        (a, first), (b, second) = self._take(Op.FLAGS, x.shape), self._take(Op.FLAGS, y.shape)
        both, _ = self._take(Op.AND, y.shape, first, second)
        (opened,) = self.exchange(np.concatenate([x ^ a, y ^ b]))
        d, e = opened[: len(x)], opened[len(x) :].reshape(-1, *x.shape)
        result: Flags = ((d & y.reshape(e.shape)) ^ (a & e)).reshape(y.shape) ^ both
        return result

    def select(self, flags: Flags, x: Shared) -> tuple[Shared, Selector]:
        """With the bit opened as e = bit XOR t, the result is tx where e is 0, and x - tx where it is 1."""
        t_flags, source = self._take(Op.FLAGS, flags.shape)
        t, t_register = self._take(Op.LIFT, x.shape, source)
        flipped: list[Words] = []  # e, once it is opened: all ones or all zeros

        def apply(value: Shared) -> Shared:
            mask, register = self._take(Op.MASK, value.shape)
            opened, *e = self.exchange(value.words - mask, *(() if flipped else (flags ^ t_flags,)))
            flipped.extend(-unpack(bits, value.shape).astype(np.uint64) for bits in e)
            words = opened * t
            words += self._take(Op.MULTIPLY, value.shape, t_register, register)[0]
            words += (value.words - words - words) & flipped[0]
            return value.like(words)

        return apply(x), apply

    def pick(self, table: Words, x: MaskedValue, ring: int) -> tuple[Words, int]:
        """The dealer shares a one at r's place, and c says how far to turn that row."""
        count, c = len(table), x.whole.view(np.int64)
        one_hot, _ = self._take(Op.ONE_HOT, (len(c), count), x.register, option=x.value.bits)
        return matmul(np.take_along_axis(one_hot, (c - np.arange(count)) & (count - 1), 1), table), 64
