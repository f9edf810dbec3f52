"""The local work of silent transfers. Each function gives the same bytes with the C kernel and without it.

A tree is a half-tree (Guo et al., EUROCRYPT 2023): a node s has the children H(s) and s ⊕ H(s), so every
level sums to Δ if the first does. A level holds all left children, and then all right ones. Each tree has its
own key for H, so that one guess can be tested against one tree only.
"""

from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import derive
from parties.crypto.symmetric import Blocks, Words, encrypt

kernel: ModuleType | None
try:
    from parties.crypto.native import _silent as kernel
except ImportError:
    kernel = None

GATHERED = 10

_HASH = derive("silent ot hash")[:16]
_CHUNK = 1 << 14


def grow(depth: int, keys: Blocks, tops: Words, *, with_leaves: bool = True) -> tuple[Words, Blocks]:
    """From each tree's two top nodes: the sum of each level's left nodes, and the leaves, low bit cleared."""
    sums = np.empty((len(keys), depth, 2), np.uint64)
    leaves = np.empty(((len(keys) << depth) * with_leaves, 2), np.uint64)
    if kernel:
        kernel.grow(depth, keys, tops, sums, leaves)
        return sums, leaves
    for tree, (key, nodes) in enumerate(zip(keys, tops, strict=True)):
        for level in range(depth):
            nodes = _descend(key, nodes) if level else nodes
            sums[tree, level] = _total(nodes[: 1 << level])
        if with_leaves:
            leaves[tree << depth : tree + 1 << depth] = nodes
    leaves[:, 0] &= ~np.uint64(1)
    return sums, leaves


def regrow(depth: int, keys: Blocks, sums: Words, holes: NDArray[np.int64]) -> Blocks:
    """The same leaves, but for each tree's hole, which is off by Δ and so has its low bit set.

    `sums` has, for each level, the sum of the side that the path to the hole does not take.
    """
    leaves = np.empty((len(keys) << depth, 2), np.uint64)
    if kernel:
        kernel.regrow(depth, keys, sums, holes, leaves)
        return leaves
    for tree, hole in enumerate(holes.tolist()):
        nodes = np.zeros((2, 2), np.uint64)
        for level in range(depth):
            count, nodes = 1 << level, _descend(keys[tree], nodes) if level else nodes
            unknown, side = hole % count, ~hole & count
            nodes[unknown] = nodes[count + unknown] = 0
            nodes[side + unknown] = sums[tree, level] ^ _total(nodes[side : side + count])
        nodes[:, 0] &= ~np.uint64(1)
        nodes[hole] = _total(nodes) | np.array([1, 0], np.uint64)
        leaves[tree << depth : tree + 1 << depth] = nodes
    return leaves


def encode(key: bytes, first: int, secret: Blocks, outputs: Blocks) -> None:
    """Adds to each output ten entries of the secret, at places that follow from the key and its number."""
    if kernel:
        kernel.encode(key, first, secret, outputs)
        return
    for start in range(0, len(outputs), _CHUNK):
        part = outputs[start : start + _CHUNK]
        counters = np.zeros((2 * len(part), 2), np.uint64)
        counters[:, 0] = np.arange(len(counters)) + 2 * (first + start)
        draws = np.ndarray((GATHERED, len(part)), "<u4", encrypt(key, counters), strides=(3, 32))
        for places in draws & np.uint32(len(secret) - 1):
            part ^= secret.take(places, axis=0)


def pads(first: int, blocks: Blocks, offset: Words, size: int) -> NDArray[np.uint8]:
    """`size` bytes for each block ⊕ offset: π(π(x) ⊕ i) ⊕ π(x), with the block's number in each tweak i."""
    if kernel:
        kernel.pads(_HASH, first, blocks, offset, out := np.empty((len(blocks), size), np.uint8))
        return out
    count = -(-size // 16)
    inner = np.repeat(encrypt(_HASH, blocks ^ offset)[:, None], count, axis=1)
    numbers = np.meshgrid(np.arange(len(blocks)) + first, np.arange(count), indexing="ij")
    hashed = encrypt(_HASH, inner ^ np.stack(numbers, axis=-1).astype(np.uint64)) ^ inner
    return np.ascontiguousarray(hashed.view(np.uint8).reshape(len(blocks), 16 * count)[:, :size])


def _descend(key: Words, nodes: Blocks) -> Blocks:
    mixed = np.stack([nodes[:, 1], nodes[:, 0] ^ nodes[:, 1]], axis=1)
    left = encrypt(key.tobytes(), mixed) ^ mixed
    return np.concatenate([left, left ^ nodes])


def _total(nodes: Blocks) -> Words:
    total: Words = np.bitwise_xor.reduce(nodes)
    return total
