"""Secret randomness: the operating system's, or AES-CTR keyed by it."""

import hashlib
import math
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

SEED_BYTES = 32
Shape = int | tuple[int, ...]

_ZEROS = memoryview(bytes(1 << 16))


def derive(purpose: str, *parts: bytes | memoryview) -> bytes:
    """A seed for one purpose. Parts carry their lengths, so that no two lists of them collide.

    Stored runs depend on this hash and on each purpose, so neither may change. See also `sealing.derive_key`.
    """
    digest = hashlib.sha256()
    for part in (purpose.encode(), *parts):
        digest.update(memoryview(part).nbytes.to_bytes(8, "little"))
        digest.update(part)
    return digest.digest()


class Stream:
    """AES-256-CTR output. Two streams with one seed agree; without a seed it is the operating system's.

    Not for sharing between threads.
    """

    def __init__(self, seed: bytes | None = None) -> None:
        key = secrets.token_bytes(SEED_BYTES) if seed is None else seed
        self._cipher = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()

    def octets(self, shape: Shape) -> NDArray[np.uint8]:
        size = _size(shape)
        out = np.empty(size + 15, np.uint8)  # update_into may ask for a spare block
        for start in range(0, size, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: size - start], out[start:].data)
        return out[:size].reshape(shape)

    def words(self, shape: Shape) -> NDArray[np.uint64]:
        """Uniform mod 2⁶⁴."""
        return self.octets(8 * _size(shape)).view(np.uint64).reshape(shape)

    def below(self, bound: int) -> int:
        """Uniform in [0, bound), by rejection."""
        bits = (bound - 1).bit_length()
        while True:
            value = int.from_bytes(self.octets((bits + 7) // 8).tobytes(), "little") >> (-bits % 8)
            if value < bound:
                return value

    def uniform(self, shape: Shape) -> NDArray[np.float64]:
        """Uniform in the open interval (0, 1)."""
        return ((self.words(shape) >> np.uint64(12)) + 0.5) / 2.0**52

    def normal(self, shape: Shape) -> NDArray[np.float64]:
        """Standard normal, by Box and Muller's transform."""
        radius = np.sqrt(-2 * np.log(self.uniform(shape)))
        return np.asarray(radius * np.cos(2 * np.pi * self.uniform(shape)))

    def permutation(self, count: int) -> NDArray[np.int64]:
        while True:
            keys = self.words(count)
            order = np.argsort(keys)
            ranked = keys[order]
            if not np.any(ranked[1:] == ranked[:-1]):  # a tie would bias the order
                return order


def _size(shape: Shape) -> int:
    return math.prod(shape) if isinstance(shape, tuple) else int(shape)
