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
from vfl.mpc import comparison, curves
from vfl.mpc.arithmetic import Arithmetic, Computation, Inputs, MaskedValue, Selector
from vfl.mpc.backends.dealer import service
from vfl.mpc.backends.dealer.orders import Orders
from vfl.mpc.backends.dealer.service import Op
from vfl.mpc.fixed import FRACTION, Flags, Shared, Words, matmul, unpack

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
    def __init__(self, net: Network, link: Channel) -> None:
        super().__init__(net)
        self._seed = link.recv(service.SEED, SEED_BYTES).tobytes()
        self._orders = Orders(link, self._seed, self.leads)
        self._take = self._orders.take

    def run(self, task: Computation, compute: Callable[[], T], then: Computation | None = None) -> T:
        return self._orders.run(task, compute, then)

    def close(self) -> None:
        self._orders.close()

    def exchange(self, *parts: NDArray[Any]) -> list[NDArray[Any]]:
        return list(parts) if self._orders.rehearsing else super().exchange(*parts)

    def inputs(self, own: Words, widths: dict[str, int]) -> Inputs:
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
            else Blinded(x.words, x.bits, opened=next(opened), mask=masks[i][0], register=masks[i][1])
            for i, x in enumerate(values)
        ]

    def matmul(self, x: Shared, y: Shared, *, flip_x: bool = False, flip_y: bool = False) -> Shared:
        def product(left: Words, right: Words) -> Words:
            return matmul(left.T if flip_x else left, right.T if flip_y else right)

        return self._product(Op.MATMUL, product, x, y, flip_x + 2 * flip_y)

    def multiply(self, x: Shared, y: Shared) -> Shared:
        return self._product(Op.MULTIPLY, np.multiply, x, y)

    def _product(
        self, op: Op, product: Callable[[Words, Words], Words], x: Shared, y: Shared, option: int = 0
    ) -> Shared:
        """xy = opened(x)·y + mask(x)·opened(y) + mask(x)·mask(y)."""
        x, y = self.blind(x, y)
        words = product(x.opened, y.words)
        if x.mask is not None:
            words += product(x.mask, y.opened)
        words += self._take(op, words.shape, self._register(x), self._register(y), option)[0]
        return Shared(words, x.bits + y.bits)

    def _register(self, x: Blinded) -> int:
        return self._orders.name_input(x.register, x.shape) if x.is_input else x.register

    def split(self, x: Shared) -> MaskedValue:
        r, register = self._take(Op.MASK, x.shape)
        return MaskedValue(x.bits, x.shape, self.exchange(x.words + r)[0], register)

    def _mask_part(self, x: MaskedValue, by: int, clear_top: NDArray[np.bool_]) -> Words:
        high, _ = self._take(Op.HIGH, x.shape, x.register, option=by)
        top, _ = self._take(Op.SHORT_TOP if by <= 32 else Op.TOP, x.shape, x.register)
        words: Words = (top * clear_top).astype(np.uint64)
        words <<= np.uint64(64 - by)
        words -= high
        return words

    def look_up(self, x: MaskedValue, digits: NDArray[np.uint8]) -> NDArray[np.uint16]:
        shape = (comparison.DIGITS, x.known.size)
        tables, _ = self._take(Op.TABLES, shape, x.register, option=x.bits - FRACTION)
        entries: NDArray[np.uint16] = tables[:, None] >> digits
        return entries

    def bit_and(self, x: Flags, y: Flags) -> Flags:
        (a, first), (b, second) = self._take(Op.FLAGS, x.shape), self._take(Op.FLAGS, y.shape)
        both, _ = self._take(Op.AND, y.shape, first, second)
        (opened,) = self.exchange(np.concatenate([x ^ a, y ^ b]))
        d, e = opened[: len(x)], opened[len(x) :].reshape(2, *x.shape)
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
            return Shared(words, value.bits)

        return apply(x), apply

    def curve(self, name: str, x: MaskedValue) -> Shared:
        curve, by = curves.CURVES[name], x.bits - FRACTION
        number = list(curves.CURVES).index(name)
        terms, _ = self._take(Op.CURVE, (curve.terms, x.known.size), x.register, number, by)
        words = np.einsum("kn,kn->n", curves.public_terms(curve, x.known >> np.uint64(by)), terms)
        return Shared(words.reshape(x.shape), 2 * curves.BITS)
