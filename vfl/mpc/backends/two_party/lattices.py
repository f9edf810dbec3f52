"""Shares of M·W, where the owner has the matrix M and the helper has W, by ring-LWE.

1. The owner encrypts M under fresh secrets s, as C = a·s + e + M, with P = p·s + e. A seed gives a and p.
2. The helper keeps C·W + u·P as its share, and sends only a′ = a·W + u·p + e′, for a fresh u and e′.
3. The owner's share is -a′·s.

This is Cheetah's step from ciphertexts to shares (Huang et al., USENIX Security 2022), but the half that
holds the result is never sent. One upload serves any number of products. M lies in the polynomials in one of
two ways:

- By rows: a polynomial holds a column's entries in a block of N rows. Blocks share each a under secrets of
  their own, so one a′ for each column of W serves all rows.
- By the inner side: a polynomial holds a block of one row, and the result is a product's constant term. Rows
  share each a under secrets of their own.

Assumes:  parties follow the protocol; ring-LWE is hard at these sizes.
Reveals:  shapes. The shares add up to M·W plus noise that depends on secrets, far under the last place.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.crypto import lattice
from parties.crypto.lattice import N, Small, Wide
from parties.crypto.randomness import SEED_BYTES, Stream, derive
from parties.net import ACTIVE, PASSIVE, Array, Channel, Message
from parties.workers import Workers
from vfl.mpc.fixed import Words, matmul

UPLOAD = Message("encrypted_matrix", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))
REPLY = Message("masked_product", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint8))

MOST_BITS = 84  # of a result and its margin; the rest of q is left to the noise

_TAIL = 4  # deviations of the noise that must stay under the margin
_ROUNDING_BITS = 6  # that dropping a′'s low bytes adds, once a secret multiplies it
_PUBLIC = 16  # polynomials a, or secrets, at a time, to bound memory
_MESSAGE = 1 << 21  # coefficients in one message of an upload, likewise
_WORK = 4096  # the bytes that take as long on a fast link as one more polynomial takes to multiply

_Piece = tuple[int, Small, Words]  # the number of its first a, its secrets, and its part of M


@dataclass(frozen=True)
class Layout:
    """How one product is laid out, which follows from public shapes alone.

    W is cut into `limbs` of `limb_bits`, and M is encrypted once for each, since the noise grows with W.
    """

    rows: int
    inner: int
    ring: int  # the product is taken mod 2 to this power
    by_rows: bool
    limbs: int
    size: int  # bytes of a coefficient of C and P
    reply: int  # and of a′

    @property
    def limb_bits(self) -> int:
        return -(-self.ring // self.limbs)

    @property
    def depth(self) -> int:
        return self.inner * self.limbs

    @property
    def secrets(self) -> int:
        return -(-self.rows // N) if self.by_rows else self.rows

    @property
    def coefficients(self) -> int:
        return self.rows * self.depth + self.secrets * N

    @property
    def upload_bytes(self) -> int:
        return SEED_BYTES + self.size * self.coefficients

    @property
    def messages(self) -> list[int]:
        """The bytes of each message of the upload. The first starts with the seed."""
        starts = range(0, self.coefficients, _MESSAGE)
        return [self.size * min(_MESSAGE, self.coefficients - s) + SEED_BYTES * (not s) for s in starts]

    def bytes(self, columns: int, uses: int = 1) -> float:
        return self.upload_bytes / uses + columns * N * self.reply

    def cost(self, columns: int, uses: int = 1) -> float:
        """The bytes, and the work in their equivalent."""
        public = self.depth if self.by_rows else -(-self.depth // N)
        return self.bytes(columns, uses) + _WORK * (public + self.secrets) * (1 + columns / 16)


@cache
def layouts(rows: int, inner: int, ring: int, exact: int) -> tuple[Layout, Layout]:
    """Both, with the least modulus that keeps the noise out of the product's top `exact` bits."""
    for limbs in range(1, ring + 1):
        from_weights = inner * limbs * 4.0 ** -(-ring // limbs) / 12
        # Two such products may be added, and u·e and e′·s each sum N terms.
        noise = _TAIL * lattice.DEVIATION * math.sqrt(2 * (from_weights + 4 * N / 3))
        if (size := math.ceil((exact + math.log2(noise)) / 8)) <= lattice.MOST_BYTES:
            reply = min(size, math.ceil((exact + _ROUNDING_BITS + 1) / 8))
            by_rows, by_inner = (Layout(rows, inner, ring, way, limbs, size, reply) for way in (True, False))
            return by_rows, by_inner
    raise ValueError(f"No modulus keeps {exact} bits of a sum of {inner} products.")


class Owner:
    """Making one encrypts and sends M, whose words count mod 2^ring."""

    def __init__(self, peer: Channel, workers: Workers, layout: Layout, matrix: NDArray[Any]) -> None:
        self._peer, self._workers, self._layout = peer, workers, layout
        seed, secrets = Stream().octets(SEED_BYTES), lattice.ternary(Stream(), layout.secrets)
        p, pieces = _public(seed.tobytes(), layout, -1, 1), _pieces(layout, matrix, secrets, workers)
        keys = (
            _noisy(layout, lattice.convolve(p, secrets[s : s + _PUBLIC]))
            for s in range(0, len(secrets), _PUBLIC)
        )
        encrypted = workers.map(partial(_encrypt, seed.tobytes(), layout), pieces)
        for message in _cut(itertools.chain([seed], keys, encrypted), layout.messages):
            peer.send(UPLOAD, message)
        self._secrets = (secrets if layout.by_rows else lattice.adjoint(secrets)).astype(np.int8)

    def share(self, columns: int) -> Words:
        """The top word of this party's share of each entry."""
        layout, size = self._layout, self._layout.reply
        replies = lattice.from_bytes(self._peer.recv(REPLY, columns * N * size), size).reshape(columns, N, 2)
        if size < layout.size:
            replies.view(np.uint8)[..., 15 - size] = 0x80  # the middle of what was dropped
        parts = (replies[part] for part in _shares_of_work(columns, self._workers))
        return np.hstack(
            list(self._workers.map(partial(_unmask, layout, self._secrets.astype(np.int64)), parts))
        )


class Helper:
    """Making one receives the encrypted M."""

    def __init__(self, peer: Channel, workers: Workers, layout: Layout) -> None:
        self._peer, self._workers, self._layout = peer, workers, layout
        numbers = np.empty((layout.coefficients, 2), np.uint64)
        for place, size in enumerate(layout.messages):
            octets = peer.recv(UPLOAD, size)
            if not place:
                seed, octets = octets[:SEED_BYTES].tobytes(), octets[SEED_BYTES:]
            numbers[place * _MESSAGE : (place + 1) * _MESSAGE] = lattice.from_bytes(octets, layout.size)
        keys, encrypted = np.split(numbers, [layout.secrets * N])
        encrypted = encrypted.reshape(layout.depth if layout.by_rows else layout.rows, -1, 2)
        self._multiply = partial(_multiply, seed, layout, keys.reshape(-1, N, 2), encrypted)

    def share(self, matrix: Words) -> Words:
        """The top word of this party's share of each entry, for a W whose words count mod 2^ring."""
        small = _limbs(matrix, self._layout).T
        parts = (small[part] for part in _shares_of_work(len(small), self._workers))
        kept, replies = zip(*self._workers.map(self._multiply, parts), strict=True)
        self._peer.send(REPLY, np.concatenate(replies))
        return np.vstack(kept).T


def _shares_of_work(count: int, workers: Workers, most: int = 32) -> list[slice]:
    step = min(most, max(4, -(-count // workers.count)))
    return [slice(start, start + step) for start in range(0, count, step)]


def _public(seed: bytes, layout: Layout, start: int, count: int) -> Wide:
    """Some of the polynomials a, from a multiple of _PUBLIC on; or from -1, p."""
    return lattice.uniform(Stream(derive("lattice", seed, str(start).encode())), count, layout.size)


def _noisy(layout: Layout, wide: Wide) -> lattice.Octets:
    return lattice.to_bytes(
        lattice.add(wide, lattice.errors(Stream(), wide.shape[:-1], layout.size)), layout.size
    )


def _pieces(layout: Layout, matrix: NDArray[Any], secrets: Small, workers: Workers) -> Iterator[_Piece]:
    """M once for each limb, side by side and in the top bits, a few polynomials at a time."""
    shifts = (64 - layout.ring + np.arange(layout.limbs) * layout.limb_bits).astype(np.uint64)
    if layout.by_rows:
        for start in range(0, layout.depth, _PUBLIC):
            limbs, columns = np.divmod(np.arange(start, min(start + _PUBLIC, layout.depth)), layout.inner)
            yield start, secrets, matrix.T[columns] << shifts[limbs, None]
    else:
        for rows in _shares_of_work(layout.rows, workers, _PUBLIC):
            yield 0, secrets[rows], np.hstack([matrix[rows] << shift for shift in shifts])


def _cut(parts: Iterator[lattice.Octets], sizes: Iterable[int]) -> Iterator[lattice.Octets]:
    """The same bytes in pieces of other sizes."""
    held = [next(parts)]
    for size in sizes:
        while sum(map(len, held)) < size:
            held.append(next(parts))
        whole = np.concatenate(held) if len(held) > 1 else held[0]
        held = [whole[size:]]
        yield whole[:size]


def _encrypt(seed: bytes, layout: Layout, piece: _Piece) -> lattice.Octets:
    """Each row of `plain` runs along the polynomials. Coefficients beyond its end are left out."""
    start, secrets, plain = piece
    count, length = plain.shape
    public = _public(seed, layout, start, count if layout.by_rows else -(-length // N))
    masks = lattice.convolve(public, secrets)
    masks = (masks if layout.by_rows else masks.swapaxes(0, 1)).reshape(count, -1, 2)[:, :length]
    masks[..., 1] += plain
    return _noisy(layout, masks)


def _limbs(matrix: Words, layout: Layout) -> Small:
    """W's limbs, one below the other. Each is centred on zero, which halves the noise."""
    rest, limbs, spare = matrix.view(np.int64), [], 64 - layout.limb_bits
    for _ in range(layout.limbs):
        limbs.append(rest << spare >> spare)
        rest = (rest - limbs[-1]) >> min(63, layout.limb_bits)
    return np.vstack(limbs)


def _multiply(
    seed: bytes, layout: Layout, keys: Wide, encrypted: Wide, small: Small
) -> tuple[Words, lattice.Octets]:
    """The helper's share and its a′, for some columns of W, which are the rows of `small`."""
    stream, count, p = Stream(), len(small), _public(seed, layout, -1, 1)
    u = lattice.ternary(stream, count)
    if layout.by_rows:
        fresh = lattice.convolve(np.concatenate([p, keys]), u)
        masks = fresh[1:].swapaxes(0, 1).reshape(count, -1, 2)[:, : layout.rows]
        kept, masked = lattice.add(_times(layout, small, encrypted), masks), fresh[0]
        for start in range(0, layout.depth, _PUBLIC):
            some = small[:, start : start + _PUBLIC]
            masked = lattice.add(masked, _times(layout, some, _public(seed, layout, start, some.shape[1])))
    else:
        kept = lattice.add(
            lattice.matmul(small, encrypted, across=True), lattice.matmul(u, keys, across=True)
        )
        blocks = lattice.adjoint(np.pad(small, ((0, 0), (0, -layout.depth % N))).reshape(count, -1, N))
        public = _public(seed, layout, 0, blocks.shape[1])
        products = (
            lattice.convolve(a[None], blocks[:, b], layout.limb_bits)[0] for b, a in enumerate(public)
        )
        masked = reduce(lattice.add, products, lattice.convolve(p, lattice.adjoint(u))[0])
    masked = lattice.add(masked, lattice.errors(stream, (count, N), layout.size))
    return kept[..., 1], lattice.to_bytes(masked, layout.reply)


def _times(layout: Layout, small: Small, wide: Wide) -> Wide:
    """Where the modulus fits the top word, a product of words is several times as fast."""
    if layout.size > 8:
        return lattice.matmul(small, wide)
    top = matmul(small.view(np.uint64), wide[..., 1])
    return np.stack([np.zeros_like(top), top], axis=-1)


def _unmask(layout: Layout, secrets: Small, replies: Wide) -> Words:
    """Negating after the low word is dropped rounds up, where the helper rounds down."""
    if layout.by_rows:
        return -lattice.convolve(replies, secrets)[..., 1].reshape(len(replies), -1)[:, : layout.rows].T
    return -lattice.matmul(secrets, replies, across=True)[..., 1]
