"""The dealer: a party that holds no data and makes correlated randomness to order.

Every party gets a seed, from which it draws its shares of each mask. For a value derived from masks the
passive parties draw their shares too, and the active party is sent the correction that completes them.

Assumes:  the dealer follows the protocol and colludes with nobody.
Reveals:  to the dealer, each operation with its shape, and the serial number of the rows that it works on.
"""

import enum
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import SEED_BYTES, Stream, derive
from parties.net import ACTIVE, DEALER, PASSIVE, Array, AtMost, Message, Network
from vfl.mpc import comparison
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.fixed import Size, Words, matmul, planes, unpack

SEED = Message("dealer_seed", DEALER, ACTIVE | PASSIVE, Array(np.uint8))
ORDER = Message("order", ACTIVE, DEALER, Array(np.int64))  # a row for each request; none means stop
CORRECTIONS = Message("corrections", DEALER, ACTIVE, Array(np.uint8))

MAX_REQUESTS = 1 << 16
MAX_ORDER_BYTES = 1 << 32


class Op(enum.IntEnum):
    """What may be ordered. `a` and `b` are earlier requests of the same order."""

    MASK = 0  # uniform words
    FLAGS = 1  # uniform bits, shared by XOR
    INPUT = 2  # the mask that party `a` put on its inputs number `option`
    MATMUL = 3  # a @ b; the bits of `option` say which are transposed
    MULTIPLY = 4  # a * b
    HIGH = 5  # a >> option
    TOP = 6  # a's top bit, shared mod 2⁶⁴
    SHORT_TOP = 7  # a's top bit, shared mod 2³²
    TABLES = 8  # the digit tables of the lowest `b` bits of a >> option, shared by XOR
    AND = 9  # a AND each block of b, shared by XOR
    LIFT = 10  # the flags a, a word each
    ONE_HOT = 11  # a row for each a, with a one at a >> option modulo its length
    PLANES = 12  # a row of flags for each of the lowest bits of a, shared by XOR


_FLAGS = (Op.FLAGS, Op.AND, Op.PLANES)
_NARROW = dict.fromkeys(_FLAGS, np.uint8) | {Op.TABLES: np.uint16, Op.SHORT_TOP: np.uint32}
DTYPES: dict[int, np.dtype[Any]] = {op: np.dtype(_NARROW.get(op, np.uint64)) for op in Op}
UNCORRECTED = (Op.MASK, Op.FLAGS, Op.INPUT)
_BY_XOR = (*_FLAGS, Op.TABLES)


class Request(NamedTuple):
    op: int
    rows: int
    columns: int
    a: int = 0
    b: int = 0
    option: int = 0

    @property
    def size(self) -> int:
        """Its bytes, rounded up to whole words."""
        return (self.rows * self.columns * DTYPES[self.op].itemsize + 7) & -8

    def view(self, octets: NDArray[np.uint8]) -> NDArray[Any]:
        return octets.view(DTYPES[self.op])[: self.rows * self.columns].reshape(self.rows, self.columns)


def order_stream(seed: bytes, number: int) -> Stream:
    """A party's shares for one order. No number serves twice."""
    return Stream(derive("order", seed, number.to_bytes(8, "little")))


def input_mask(seed: bytes, number: int, shape: Size) -> Words:
    return Stream(derive("inputs", seed, number.to_bytes(8, "little"))).words(shape)


def correction_bytes(requests: Sequence[Request]) -> int:
    return sum(request.size for request in requests if request.op not in UNCORRECTED)


def serve(net: Network) -> None:
    """The dealer's whole program, for training, prediction and serving alike."""
    seeds = [Stream().octets(SEED_BYTES).tobytes() for _ in net.roster.holders]
    for name, seed in zip(net.roster.holders, seeds, strict=True):
        net.channels[name].send(SEED, np.frombuffer(seed, np.uint8))
    for number in itertools.count():
        order = net.active.recv(ORDER, AtMost(MAX_REQUESTS), len(Request._fields))
        if not len(order):
            return
        try:
            corrections = _fill(_parse(order), seeds, number)
        except (ValueError, LookupError, TypeError, OverflowError):
            raise net.active.broke_protocol("its order cannot be filled") from None
        net.active.send(CORRECTIONS, corrections)


def _parse(order: NDArray[np.int64]) -> list[Request]:
    requests = [Request(*row) for row in order.tolist()]
    if order.min() < 0 or sum(request.size for request in requests) > MAX_ORDER_BYTES:
        raise ValueError("a size is out of range")
    return requests


def _fill(requests: Sequence[Request], seeds: Sequence[bytes], number: int) -> NDArray[np.uint8]:
    own, *others = (order_stream(seed, number) for seed in seeds)
    corrections, start = np.zeros(correction_bytes(requests), np.uint8), 0
    masks: dict[int, NDArray[Any]] = {}
    for register, request in enumerate(requests):
        op, size, dtype = request.op, request.size, DTYPES[request.op]
        if op == Op.INPUT:
            masks[register] = input_mask(seeds[request.a], request.option, (request.rows, request.columns))
            continue
        if op in UNCORRECTED:
            octets = own.octets(size)
            masks[register] = request.view(octets)
        else:
            octets = corrections[start : start + size]
            value = _derive(request, masks)
            request.view(octets)[:] = value.reshape(request.rows, request.columns)
            start += size
            if op == Op.LIFT:
                masks[register] = value.astype(np.uint64)
        total = octets.view(dtype)
        combine: np.ufunc = np.bitwise_xor if op in _BY_XOR else np.add if op in UNCORRECTED else np.subtract
        for stream in others:
            combine(total, stream.octets(size).view(dtype), out=total)
    return corrections


def _derive(request: Request, masks: dict[int, NDArray[Any]]) -> NDArray[Any]:
    op, rows, columns, first, second, option = request
    a = masks[first]
    result: NDArray[Any]
    match op:
        case Op.MATMUL:
            a, b = a.T if option & 1 else a, masks[second].T if option & 2 else masks[second]
            if (len(a), b.shape[1]) != (rows, columns):
                raise ValueError("the product is not of the stated shape")
            result = matmul(a, b)
        case Op.MULTIPLY:
            result = np.broadcast_to(a, (rows, columns)) * np.broadcast_to(masks[second], (rows, columns))
        case Op.HIGH:
            result = a >> np.uint64(option)
        case Op.TOP | Op.SHORT_TOP:
            result = a.view(np.int64) < 0
        case Op.TABLES:
            result = comparison.tables(a >> np.uint64(option), second, Arithmetic.digit_bits)
        case Op.AND:
            result = a & masks[second].reshape(-1, *a.shape)
        case Op.PLANES:
            result = planes(a, rows)
        case Op.LIFT:
            result = unpack(a, (rows, columns))
        case _:
            result = (a.reshape(-1, 1) >> np.uint64(option)) % np.uint64(columns) == np.arange(columns)
    return result
