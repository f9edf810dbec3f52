"""Random oblivious transfers for under one bit each (Ferret: Yang, Weng, Lan, Zhang and Wang, CCS 2020).

The sender has a secret Δ and a block K for each transfer. The receiver has K ⊕ cΔ, whose low bit is its
random choice c. A round turns a few such correlations into millions:

1. For each of t trees, the sender sends the sum of each level's left nodes, masked by one K.
2. The receiver unmasks the sum of one side, and so regrows all leaves but one. That is the regular noise.
3. Both add a public sparse code of k further correlations, which makes the choices pseudo-random.

The first round starts from IKNP, and each keeps its last outputs for the next. The receiver never answers.

Assumes:  parties follow the protocol; regular LPN is hard at these sizes; AES is an ideal cipher. The two
          ends take the same counts in the same order.
Reveals:  nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import Stream, derive
from parties.crypto.symmetric import Blocks, Words
from parties.net import ACTIVE, PASSIVE, Array, Channel, Message
from parties.ot import expansion, extension
from parties.workers import Workers

SEED = Message("silent_seed", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
TREES = Message("silent_trees", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))

Octets = NDArray[np.uint8]

_TASK = 1 << 16  # transfers that a worker makes at once, which stay in its cache


@dataclass(frozen=True)
class Lpn:
    """The sizes of a round: `trees` << `depth` outputs with one error a tree, from a secret of `length`."""

    length: int
    trees: int
    depth: int

    @property
    def spent(self) -> int:
        return self.length + self.trees * self.depth

    def __str__(self) -> str:
        return f"({self.trees << self.depth}, {self.length}, {self.trees})"


# From emp-ot's analysis of recent attacks on regular LPN, which rates both at 141 bits or more.
FIRST, LATER = Lpn(1 << 16, 2400, 9), Lpn(1 << 18, 3800, 11)
PARAMETERS = f"Ferret with LPN {FIRST}, then {LATER}"


@dataclass(frozen=True)
class _Trees:
    """Some trees of a round, as one end knows them. The sender has no `holes`."""

    depth: int
    first: int  # the number of their first leaf
    keys: Blocks
    nodes: Words  # the sender's top nodes, or the receiver's sums
    holes: NDArray[np.int64] | None

    def part(self, start: int, stop: int) -> "_Trees":
        holes = None if self.holes is None else self.holes[start:stop]
        return _Trees(
            self.depth,
            self.first + (start << self.depth),
            self.keys[start:stop],
            self.nodes[start:stop],
            holes,
        )


def _expand(code: bytes, secret: Blocks, trees: _Trees) -> Blocks:
    if trees.holes is None:
        _, blocks = expansion.grow(trees.depth, trees.keys, trees.nodes)
    else:
        blocks = expansion.regrow(trees.depth, trees.keys, trees.nodes, trees.holes)
    expansion.encode(code, trees.first, secret, blocks)
    return blocks


def _hash(offsets: Words, size: int, first: int, source: Callable[[], Blocks] | Blocks) -> list[Any]:
    """The choices, and the pads under each offset."""
    blocks = source() if callable(source) else source
    return [
        blocks.view(np.uint8)[:, 0] & 1,
        *(expansion.pads(first, blocks, offset, size) for offset in offsets),
    ]


class _End(ABC):
    """What both ends do alike. A round's trees are grown only as their transfers are taken."""

    def __init__(self, peer: Channel, workers: Workers, base: Blocks, later: Lpn | None) -> None:
        self._peer, self._workers, self._taken = peer, workers, 0
        self._later = later or LATER  # the sizes of every round but the first
        self._spare = base[:0]  # grown, and not yet taken
        self._begin(FIRST, base)

    @abstractmethod
    def _plant(self, lpn: Lpn, masks: Words) -> tuple[Words, Words, NDArray[np.int64] | None]:
        """A round's messages. Returns its public seed, and this end's nodes and holes."""

    def _begin(self, lpn: Lpn, base: Blocks) -> None:
        seed, nodes, holes = self._plant(lpn, base[lpn.length : lpn.spent].reshape(lpn.trees, lpn.depth, 2))
        self._grow = partial(_expand, derive("silent code", seed.tobytes())[:16], base[: lpn.length])
        trees = _Trees(lpn.depth, 0, _tree_keys(seed, lpn.trees), nodes, holes)
        usable = lpn.trees + (-self._later.spent >> lpn.depth)
        self._trees, self._reserved = trees.part(0, usable), trees.part(usable, lpn.trees)

    def _sources(self, count: int) -> list[tuple[int, Callable[[], Blocks] | Blocks]]:
        """The next `count` correlations in pieces, each with its size."""
        pieces: list[tuple[int, Callable[[], Blocks] | Blocks]] = []
        while True:
            taken, self._spare = self._spare[:count], self._spare[count:]
            if len(taken) or not pieces:
                pieces.append((len(taken), taken))
            if not (count := count - len(taken)):
                return pieces
            if not len(self._trees.keys):
                self._begin(self._later, self._grow(self._reserved))
            trees, depth = self._trees, self._trees.depth
            whole = min(min(count, _TASK) >> depth, len(trees.keys))
            some, self._trees = trees.part(0, whole or 1), trees.part(whole or 1, len(trees.keys))
            if whole:
                pieces.append((whole << depth, partial(self._grow, some)))
                count -= whole << depth
            else:
                self._spare = self._grow(some)

    def _take(self, count: int, size: int, offsets: Words) -> list[Octets]:
        sizes, sources = zip(*self._sources(count), strict=True)
        firsts = (self._taken + np.cumsum([0, *sizes[:-1]])).tolist()
        self._taken += count
        spread = self._workers.map if count > _TASK and self._workers.count > 1 else map
        return [
            np.concatenate(parts)
            for parts in zip(*spread(partial(_hash, offsets, size), firsts, sources), strict=True)
        ]


class SilentSender(_End):
    """The end with two pads a transfer. Making one runs IKNP with the peer's `SilentReceiver`."""

    def __init__(self, peer: Channel, workers: Workers, later: Lpn | None = None) -> None:
        self._delta, base = extension.start_sending(peer, FIRST.spent)
        super().__init__(peer, workers, base, later)

    def take(self, count: int, size: int) -> tuple[Octets, Octets]:
        """Two random pads of `size` bytes for each of `count` transfers."""
        _, zeros, ones = self._take(count, size, np.stack([0 * self._delta, self._delta]))
        return zeros, ones

    def _plant(self, lpn: Lpn, masks: Words) -> tuple[Words, Words, None]:
        seed, left = Stream().words(2), Stream().words((lpn.trees, 2))
        tops = np.stack([left, left ^ self._delta], axis=1)
        sums, _ = expansion.grow(lpn.depth, _tree_keys(seed, lpn.trees), tops, with_leaves=False)
        self._peer.send(SEED, seed)
        self._peer.send(TREES, sums ^ masks)
        return seed, tops, None


class SilentReceiver(_End):
    """The end with a choice a transfer. Making one runs IKNP with the peer's `SilentSender`."""

    def __init__(self, peer: Channel, workers: Workers, later: Lpn | None = None) -> None:
        super().__init__(peer, workers, extension.start_receiving(peer, FIRST.spent), later)

    def take(self, count: int, size: int) -> tuple[Octets, Octets]:
        """A random choice, 0 or 1, for each of `count` transfers, and the sender's pad of that number."""
        choices, pads = self._take(count, size, np.zeros((1, 2), np.uint64))
        return choices, pads

    def _plant(self, lpn: Lpn, masks: Words) -> tuple[Words, Words, NDArray[np.int64]]:
        seed, sums = self._peer.recv(SEED, 2), self._peer.recv(TREES, lpn.trees, lpn.depth, 2) ^ masks
        return seed, sums, (~masks[..., 0].view(np.int64) & 1) @ (1 << np.arange(lpn.depth))


def _tree_keys(seed: Words, count: int) -> Blocks:
    return Stream(derive("silent trees", seed.tobytes())).words((count, 2))
