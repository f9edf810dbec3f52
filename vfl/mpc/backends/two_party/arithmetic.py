"""Operations on shares for two parties with no dealer: enough for linear and logistic models.

A secret is already split as c - r: c is the active party's share, and r is minus the passive party's. Where
a dealer would share a function of r, here the passive party computes it, and the active party takes the part
that c selects by oblivious transfer.

Assumes:  parties follow the protocol. One factor of each product is a party's own, within the input bound.
Reveals:  shapes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parties.crypto.paillier import Ciphertexts
from parties.crypto.randomness import Stream
from parties.net import Network
from parties.workers import Workers
from vfl.mpc import comparison, curves
from vfl.mpc.arithmetic import Arithmetic, Computation, Inputs, MaskedValue, Selector
from vfl.mpc.backends.two_party.products import Products
from vfl.mpc.backends.two_party.transfers import Transfers
from vfl.mpc.fixed import FRACTION, INPUT_BITS, Flags, Shared, Words, decode, encode, matmul, pack, unpack

T = TypeVar("T")

# A curve is a polynomial on each of 64 cells, half a unit wide, which together cover its domain.
_CELLS, _CELL_BITS, _DEGREE = 64, FRACTION - 1, 4
_NODES = (1 + np.cos(np.pi * (np.arange(_DEGREE + 1) + 0.5) / (_DEGREE + 1))) / 4  # Chebyshev's, on a cell


@dataclass(frozen=True, eq=False, kw_only=True)
class Owned(Shared):
    """A matrix that one party knows. The other's share is zero."""

    mine: bool
    sent: dict[bool, Ciphertexts | None] = field(default_factory=dict)  # by whether it was transposed


class TwoPartyArithmetic(Arithmetic):
    def __init__(self, net: Network, workers: Workers, key_bits: int) -> None:
        super().__init__(net)
        (peer,) = self.peers
        self._products = Products(peer, workers, key_bits)
        self._transfers = Transfers(peer, self.leads)
        self._random = Stream()

    def run(self, task: Computation, compute: Callable[[], T], then: Computation | None = None) -> T:
        return compute()

    def close(self) -> None:
        self._products.close()

    def constant(self, values: ArrayLike, bits: int = FRACTION) -> Shared:
        return Owned(super().constant(values, bits).words, bits, mine=self.leads)

    def inputs(self, own: Words, widths: dict[str, int]) -> Inputs:
        self.inputs_made += 1
        matrices: dict[str, Shared] = {
            name: Owned(own, mine=True)
            if name == self.net.name
            else Owned(np.broadcast_to(np.uint64(0), (len(own), width)), mine=False)
            for name, width in widths.items()
        }
        return Inputs(self.inputs_made - 1, len(own), matrices)

    def blind(self, *values: Shared) -> Sequence[Shared]:
        return values

    def matmul(self, x: Shared, y: Shared, *, flip_x: bool = False, flip_y: bool = False) -> Shared:
        x, products = _owned(x), self._products
        left, right = x.words.T if flip_x else x.words, y.words.T if flip_y else y.words
        shape = left.shape[0], left.shape[1]
        if not left.size:
            words = matmul(left, right)
        elif x.mine:
            if flip_x not in x.sent:
                products.send_matrix(left)
                x.sent[flip_x] = None
            words = matmul(left, right) + products.owner(shape, right.shape[1])
        else:
            matrix = x.sent[flip_x] = x.sent.get(flip_x) or products.recv_matrix(shape)
            words = products.helper(matrix, len(left), right)
        return Shared(words, x.bits + y.bits)

    def multiply(self, x: Shared, y: Shared) -> Shared:
        factors, values = np.broadcast_arrays(x.words, y.words)
        if _owned(x).mine:
            return Shared(factors * values + self._transfers.scale(factors, INPUT_BITS), x.bits + y.bits)
        return Shared(self._transfers.scaled(values, INPUT_BITS), x.bits + y.bits)

    def split(self, x: Shared) -> MaskedValue:
        words = self.refresh(x).words  # rounding is unbiased only where r is uniform
        return MaskedValue(x.bits, x.shape, words if self.leads else np.negative(words))

    def _mask_part(self, x: MaskedValue, by: int, clear_top: NDArray[np.bool_]) -> Words:
        if self.leads:
            return self._transfers.receiver.correlated(clear_top, 1, np.uint64)[..., 0]
        top = x.known >> np.uint64(63) << np.uint64(64 - by)
        words: Words = self._transfers.sender.correlated(top[..., None])[..., 0] - (x.known >> np.uint64(by))
        return words

    def look_up(self, x: MaskedValue, digits: NDArray[np.uint8]) -> NDArray[np.uint16]:
        if self.leads:
            shares = self._transfers.pick(digits.ravel(), 16, 1, np.uint8).reshape(digits.shape)
        else:
            shares = self._random.octets(digits.shape)
            tables = comparison.tables(x.known >> np.uint64(x.bits - FRACTION))
            entries = (tables[:, None, :, None] >> np.arange(16, dtype=np.uint16)).astype(np.uint8)
            self._transfers.offer((entries ^ shares[..., None]).reshape(-1, 16, 1))
        return shares.astype(np.uint16)

    def bit_and(self, x: Flags, y: Flags) -> Flags:
        halves = y.reshape(2, *x.shape)
        choices, bits = (np.unpackbits(flags, axis=-1).view(np.bool_) for flags in (x, halves))
        crossed = self._transfers.cross(choices, np.moveaxis(bits, 0, -1))
        result: Flags = ((x & halves) ^ pack(np.moveaxis(crossed, -1, 0))).reshape(y.shape)
        return result

    def select(self, flags: Flags, x: Shared) -> tuple[Shared, Selector]:
        """With the bit as b XOR b', its product with a share s is bs + b'(s - 2bs)."""
        bits = unpack(flags, x.shape)

        def apply(value: Shared) -> Shared:
            kept = value.words * bits
            crossed = self._transfers.cross(bits.view(np.bool_), (value.words - kept - kept)[..., None])
            return Shared(kept + crossed[..., 0], value.bits)

        return apply(x), apply

    def curve(self, name: str, x: MaskedValue) -> Shared:
        """c's cell picks shares of a polynomial's coefficients, for the powers of c's offset in the cell."""
        known = x.known.ravel() >> np.uint64(x.bits - FRACTION)
        if self.leads:
            cells = (known >> np.uint64(_CELL_BITS)) % np.uint64(_CELLS)
            own = self._transfers.pick(cells, _CELLS, _DEGREE + 1, np.uint64)
            offsets = decode(known % np.uint64(1 << _CELL_BITS))
            powers = encode(offsets[:, None] ** np.arange(1, _DEGREE + 1))
            terms = own[:, 1:] * powers + self._transfers.scale(powers, FRACTION)
        else:
            own = self._random.words((len(known), _DEGREE + 1))
            self._transfers.offer(_polynomials(curves.CURVES[name], known) - own[:, None])
            terms = self._transfers.scaled(own[:, 1:], FRACTION)
        words = (own[:, 0] << np.uint64(FRACTION)) + terms.sum(1)
        return Shared(words.reshape(x.shape), curves.BITS + FRACTION)


def _polynomials(curve: curves.Curve, r: Words) -> Words:
    """For each cell that c may lie in, the coefficients of the curve at c - r, in c's offset."""
    period = _CELLS << _CELL_BITS
    starts = (np.arange(_CELLS, dtype=np.uint64) << np.uint64(_CELL_BITS)) - r[:, None]
    wrapped = (starts + np.uint64(period // 2)) % np.uint64(period) - np.uint64(period // 2)
    values = curve.function(decode(wrapped).reshape(-1, 1) + _NODES)
    coefficients = values @ np.linalg.inv(np.vander(_NODES, increasing=True)).T
    return encode(coefficients, curves.BITS).reshape(len(r), _CELLS, -1)


def _owned(x: Shared) -> Owned:
    if not isinstance(x, Owned):
        raise TypeError("Without a dealer, the first factor of a product must be one party's own.")
    return x
