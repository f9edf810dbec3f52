"""Totals over all silos, whose parts travel under masks.

Assumes:  parties follow the protocol.
Reveals:  each total, exactly, to every silo. Those that collude can subtract their own parts from it.
          A total of few values, or a mean of small whole numbers, can give its parts away.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parties.net import ACTIVE, PASSIVE, Array, Message, Network
from parties.secagg.pairwise import PairwiseMasks, agree_seeds

T = TypeVar("T")
U = TypeVar("U")

MASKED_PART = Message("masked_part", PASSIVE, ACTIVE, Array(np.uint8))
TOTAL = Message("total", ACTIVE, PASSIVE, Array(np.uint8))

_UNIT = 1 << 1074  # every float is a whole multiple of 1 / _UNIT, so sums are exact at any scale
_FLOAT_BYTES = 272  # 2,098 bits of a float, and room for its weight, the silos and a sign
_COUNT_BYTES = 8


class Pool:
    """Secure totals. Of every two silos one adds their masks and one subtracts. All make the same calls."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self._masks = PairwiseMasks(net.name, agree_seeds(net))

    def count(self, counts: ArrayLike) -> NDArray[np.int64]:
        own = np.asarray(counts, np.int64)
        return np.array(self._total(own.reshape(-1).tolist(), _COUNT_BYTES), np.int64).reshape(own.shape)

    def mean(self, values: ArrayLike, weights: ArrayLike) -> NDArray[np.float64]:
        """The mean of the silos' finite `values` by their whole `weights`; 0 where all weights are."""
        own = np.asarray(values, np.float64)
        counts = np.broadcast_to(np.asarray(weights, np.int64), own.shape).reshape(-1).tolist()
        ratios = map(float.as_integer_ratio, own.reshape(-1).tolist())
        parts = [
            count * above * (_UNIT // below) for count, (above, below) in zip(counts, ratios, strict=True)
        ]
        totals = self._total(parts + counts, _FLOAT_BYTES)
        pairs = zip(totals[: own.size], totals[own.size :], strict=True)
        return np.array([total / (count * _UNIT) if count else 0.0 for total, count in pairs]).reshape(
            own.shape
        )

    def _total(self, own: list[int], width: int) -> list[int]:
        net, shape = self.net, (len(own), width)
        for sign, stream in self._masks.signed:
            own = _add(own, stream.octets(shape), sign)
        if not net.is_active:
            net.active.send(MASKED_PART, _pack(own, width))
            return _unpack(net.active.recv(TOTAL, *shape))
        for peer in net.passives:
            own = _add(own, peer.recv(MASKED_PART, *shape), 1)
        total = _pack(own, width)
        net.broadcast(TOTAL, total)
        return _unpack(total)


def gather(net: Network, up: Message[T], down: Message[U], own: T, merge: Callable[[Sequence[T]], U]) -> U:
    """Each silo shows `own` to the server, which shows all of them the merger, made in the roster's order."""
    if not net.is_active:
        net.active.send(up, own)
        return net.active.recv(down)
    merged = merge([own, *(peer.recv(up) for peer in net.passives)])
    net.broadcast(down, merged)
    return merged


def _add(numbers: list[int], others: NDArray[np.uint8], sign: int) -> list[int]:
    return [number + sign * other for number, other in zip(numbers, _unpack(others), strict=True)]


def _pack(numbers: list[int], width: int) -> NDArray[np.uint8]:
    modulus = 1 << 8 * width
    data = b"".join((number % modulus).to_bytes(width, "little") for number in numbers)
    return np.frombuffer(data, np.uint8).reshape(len(numbers), width)


def _unpack(rows: NDArray[np.uint8]) -> list[int]:
    data, width = rows.tobytes(), rows.shape[1]
    return [int.from_bytes(data[at : at + width], "little", signed=True) for at in range(0, len(data), width)]
