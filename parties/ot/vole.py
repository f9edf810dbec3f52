"""Silent vector oblivious linear evaluation (VOLE) over GF(2¹²⁸), after Wolverine (Weng et al., S&P 2021).

The sender gets a secret Δ and a vector v. The receiver gets a pseudo-random vector u, and w = v + Δ·u.
A round turns k + t such correlations into a million:

1. For each of t trees, the receiver gets one side's sum at each level by a silent transfer, and so regrows
   all leaves but one, the hole. Each tree has a secret of its own. Both hash the leaves.
2. The sender sends the sum of a tree's hashed leaves, masked by one v. With its w, the receiver fills the
   hole with the sender's value plus Δ·u. That u is the noise: a random field element in each tree.
3. Both add a public sparse code of k further correlations, with a random field element for each term. With
   factors of 0 and 1, the 128 bits would be 128 binary instances of LPN that share their noisy places.

The first round packs each of its correlations from 128 of Ferret's, and each round keeps some outputs for
the next. All messages come first; pieces are then expanded apart, in any order and on any worker.

Assumes:  parties follow the protocol; regular LPN is hard at these sizes, over GF(2¹²⁸) and for Ferret; AES
          is an ideal cipher. The two ends ask for the same pieces.
Reveals:  nothing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from parties.crypto import field
from parties.crypto.randomness import Stream, derive
from parties.crypto.symmetric import Blocks, Words
from parties.net import ACTIVE, PASSIVE, Array, Channel, Message
from parties.ot import expansion, silent
from parties.ot.silent import Lpn, SilentReceiver, SilentSender
from parties.workers import Workers

SEED = Message("vole_seed", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
LEVELS = Message("vole_levels", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
TOTALS = Message("vole_totals", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))

# From emp-ot's analysis of recent attacks on regular LPN, which rates it at 148 bits over this field. A
# round that stops short shows a part of the same instance. Ferret keeps to its first sizes here: its
# later ones would save 1 MB, but their secret does not fit in a core's cache.
LPN = Lpn(1 << 16, 2400, 9)

_LEAVES = 1 << 62  # the tweaks of leaves, apart from those of transfers
_TASK = 128  # trees that a worker sums at once
_PACKED = 1 << 12  # correlations drawn at once, so that both ends pack while Ferret's sender plants


@dataclass(frozen=True, repr=False)
class _Trees:
    """Some trees, as one end knows them. The sender has no `holes`."""

    depth: int
    first: int  # their number among the trees of all rounds
    keys: Blocks
    nodes: Words  # the sender's top nodes, or the receiver's sums
    holes: NDArray[np.int64] | None = None

    def __getitem__(self, part: slice) -> "_Trees":
        holes = None if self.holes is None else self.holes[part]
        return _Trees(self.depth, self.first + part.start, self.keys[part], self.nodes[part], holes)

    def hash(self, leaves: Blocks) -> Blocks:
        """A half-tree's leaves sum to its secret, and their hashes are unrelated."""
        return expansion.pads(_LEAVES + (self.first << self.depth), leaves, np.zeros(2, np.uint64), 16).view(
            np.uint64
        )


@dataclass(frozen=True, repr=False)
class Piece:
    """Some correlations that are not yet expanded."""

    code: bytes
    secret: Words  # (k, 1, 2) of v, or (k, 2, 2) of u and w
    trees: _Trees
    noise: (
        Words  # for each tree, a correlation like those of the secret; the receiver's w has the total added
    )
    size: int

    def expand(self) -> Words:
        """The sender's v, as (1, size, 2), or the receiver's u and w, as (2, size, 2)."""
        trees = self.trees
        if trees.holes is None:
            out = trees.hash(expansion.grow(trees.depth, trees.keys, trees.nodes)[1])[None]
        else:
            leaves = trees.hash(expansion.regrow(trees.depth, trees.keys, trees.nodes, trees.holes))
            holes = (np.arange(len(trees.holes)) << trees.depth) + trees.holes
            leaves[holes] ^= _totals(leaves, len(holes)) ^ self.noise[:, 1]
            out = np.stack([np.zeros_like(leaves), leaves])
            out[0, holes] = self.noise[:, 0]
        field.encode(self.code, trees.first << trees.depth, self.secret, out)
        return out[:, : self.size]


def send(peer: Channel, workers: Workers, count: int, size: int) -> tuple[Words, Iterator[Piece]]:
    """Δ, and the sender's `count` pieces of `size` correlations each."""
    transfers, stream = _Sender(peer, workers, silent.FIRST), Stream()
    base, seed, pieces = transfers.base(), stream.words(2), []
    peer.send(SEED, seed)
    for each in _rounds(seed, count, size):
        trees = each.trees(stream.words((each.count, 2, 2)))
        parts = (trees[start : start + _TASK] for start in range(0, each.count, _TASK))
        lefts, totals = map(np.concatenate, zip(*workers.map(_sums, parts), strict=True))
        rights = lefts ^ (trees.nodes[:, :1] ^ trees.nodes[:, 1:])
        pads = np.stack(transfers.take(each.count * LPN.depth, 16)).view(np.uint64)
        peer.send(LEVELS, np.stack([lefts, rights]).reshape(pads.shape) ^ pads)
        peer.send(TOTALS, totals ^ base[LPN.length : LPN.length + each.count, 0])
        base, made = each.cut(base, trees)
        pieces += made
    return transfers.delta, iter(pieces)


def receive(peer: Channel, workers: Workers, count: int, size: int) -> Iterator[Piece]:
    """The receiver's pieces, for the peer's `send`. Nothing is read from the peer once this has returned."""
    transfers = _Receiver(peer, workers, silent.FIRST)
    base, rounds = transfers.base(), []
    for each in _rounds(peer.recv(SEED, 2), count, size):
        choices, pads = transfers.take(each.count * LPN.depth, 16)
        sums = peer.recv(LEVELS, 2, len(choices), 2)[choices, np.arange(len(choices))]
        sums ^= pads.view(np.uint64)
        holes = (1 - choices.reshape(-1, LPN.depth)) @ (1 << np.arange(LPN.depth))
        trees = each.trees(sums.reshape(-1, LPN.depth, 2), holes)
        rounds.append((each, trees, peer.recv(TOTALS, each.count, 2)))

    def pieces(base: Words) -> Iterator[Piece]:
        for each, trees, totals in rounds:
            base[LPN.length : LPN.length + each.count, 1] ^= totals
            base, made = each.cut(base, trees)
            yield from made

    return pieces(base)


@dataclass(frozen=True)
class _Round:
    """What both ends know of a round: `count` trees, of which the first `kept` start the next round."""

    seed: bytes
    first: int
    count: int
    kept: int
    size: int  # of a piece

    def trees(self, nodes: Words, holes: NDArray[np.int64] | None = None) -> _Trees:
        keys = Stream(derive("vole trees", self.seed, self.first.to_bytes(8, "little")))
        return _Trees(LPN.depth, self.first, keys.words((self.count, 2)), nodes, holes)

    def cut(self, base: Words, trees: _Trees) -> tuple[Words, list[Piece]]:
        """The next round's base, and this round's pieces."""
        piece = partial(Piece, derive("vole code", self.seed)[:16], base[: LPN.length])
        noise, step = base[LPN.length :], _trees_for(self.size)
        kept = piece(trees[0 : self.kept], noise[: self.kept], LPN.length + LPN.trees)
        parts = (slice(start, start + step) for start in range(self.kept, self.count, step))
        following = np.ascontiguousarray(kept.expand().swapaxes(0, 1)) if self.kept else base[:0]
        return following, [piece(trees[part], noise[part], self.size) for part in parts]


def _rounds(seed: Words, count: int, size: int) -> Iterator[_Round]:
    """A piece takes whole trees of one round."""
    step, kept, first = _trees_for(size), _trees_for(LPN.length + LPN.trees), 0
    if not 0 < step <= LPN.trees - kept:
        raise ValueError(f"A piece holds 1 to {LPN.trees - kept << LPN.depth:,} correlations, not {size:,}.")
    while count:
        pieces = min(count, (LPN.trees - kept) // step)
        count -= pieces
        each = _Round(seed.tobytes(), first, pieces * step + kept * bool(count), kept * bool(count), size)
        first += each.count
        yield each


def _trees_for(size: int) -> int:
    return -(-size >> LPN.depth)


def _sums(trees: _Trees) -> tuple[Words, Blocks]:
    """For each of the sender's trees, the sums of its levels' left nodes, and of its hashed leaves."""
    lefts, leaves = expansion.grow(trees.depth, trees.keys, trees.nodes)
    return lefts, _totals(trees.hash(leaves), len(lefts))


def _totals(leaves: Blocks, trees: int) -> Blocks:
    words = leaves.reshape(trees, -1)
    while half := words.shape[1] // 4 * 2:  # NumPy's own reduction is slow over rows of two words
        words = words[:, :half] ^ words[:, half:]
    return words


class _Sender(SilentSender):
    """Ferret, whose first correlations are packed and not hashed. None is used in both ways."""

    @property
    def delta(self) -> Words:
        return self._delta

    def base(self) -> Words:
        return _base(self._workers, self._sources, with_choices=False)


class _Receiver(SilentReceiver):
    def base(self) -> Words:
        return _base(self._workers, self._sources, with_choices=True)


_Source = Callable[[], Blocks] | Blocks


def _base(workers: Workers, take: Callable[[int], list[tuple[int, _Source]]], *, with_choices: bool) -> Words:
    """The first round's correlations. Their tasks are short and carry megabytes, so no cluster gets them."""
    count = LPN.length + LPN.trees
    steps = (min(_PACKED, count - start) for start in range(0, count, _PACKED))
    sources = (source for step in steps for _, source in take(128 * step))
    spread = workers.map if workers.local else map
    return np.concatenate(list(spread(partial(_pack, with_choices), sources)))


def _pack(with_choices: bool, source: _Source) -> Words:
    """Σ Xⁱ·(Kᵢ + cᵢΔ) = Σ Xⁱ·Kᵢ + Δ·u, where u has the bits cᵢ."""
    rows = (source() if callable(source) else source).reshape(128, -1, 2)
    if not with_choices:
        return field.pack(rows)[:, None]
    bits = rows.view(np.uint8)[..., 0].copy() & 1  # turned only once they are small
    choices = np.packbits(bits.T.copy(), axis=1, bitorder="little")
    return np.stack([choices.view(np.uint64), field.pack(rows)], axis=1)
