"""What every codec offers, and the two layouts that they build on."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.net import Channel, Message
from vfl.plan.options import Option

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Codec(Option, ABC):
    """A lossy encoding of floats. Its size follows from their number alone, and so says nothing."""

    @abstractmethod
    def size(self, count: int) -> int:
        """The bytes that `count` values take."""

    @abstractmethod
    def _encode(self, values: Floats) -> list[Bytes]: ...

    @abstractmethod
    def _decode(self, data: Bytes, count: int) -> Floats: ...

    def encode(self, values: NDArray[Any]) -> Bytes:
        """`values` must be finite, and at least one."""
        return np.concatenate(self._encode(np.asarray(values, np.float32).reshape(-1)))

    def decode(self, data: Bytes, *shape: int) -> Floats:
        """Raises ValueError for bytes that `encode` cannot have made."""
        if data.shape != (self.size(math.prod(shape)),):
            raise ValueError("it has the wrong length")
        return self._decode(data, math.prod(shape)).reshape(shape)

    def recv(self, peer: Channel, message: Message[Bytes], *shape: int) -> Floats:
        """Receives and decodes a message that is declared as `Array(np.uint8)`."""
        data = peer.recv(message, self.size(math.prod(shape)))
        try:
            return self.decode(data, *shape)
        except ValueError as error:
            raise peer.broke_protocol(f'message "{message.name}": {error}') from None


def halves_size(count: int) -> int:
    return 4 + 2 * count


def pack_halves(values: NDArray[Any]) -> Bytes:
    """The largest magnitude as float32, then each value's ratio to it as float16."""
    scale = np.array([np.abs(values).max()], "<f4")
    ratios = np.clip(values / (scale[0] or 1), -1, 1).astype("<f2")
    return np.concatenate([scale.view(np.uint8), ratios.view(np.uint8)])


def unpack_halves(data: Bytes) -> Floats:
    scale, ratios = np.frombuffer(data[:4].tobytes(), "<f4"), np.frombuffer(data[4:].tobytes(), "<f2")
    if not (0 <= scale[0] < np.inf and np.all(np.abs(ratios) <= 1)):
        raise ValueError("a value is out of range")
    return np.asarray(ratios.astype(np.float32) * scale)


def bits_size(count: int, width: int) -> int:
    return (count * width + 7) // 8


def pack_bits(numbers: NDArray[Any], width: int) -> Bytes:
    """The low `width` bits of each number, one bit plane after another."""
    planes = np.empty((width, len(numbers)), np.uint8)
    for bit in range(width):
        planes[bit] = (numbers >> bit) & 1
    return np.packbits(planes)


def unpack_bits(data: Bytes, count: int, width: int) -> NDArray[np.int64]:
    numbers = np.zeros(count, np.int64)
    for bit, plane in enumerate(np.unpackbits(data, count=count * width).reshape(width, count)):
        numbers |= plane.astype(np.int64) << bit
    return numbers
