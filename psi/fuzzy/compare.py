"""Word-by-word comparison of candidate pairs, through the oblivious PRF.

Every key holds a handle, so a word is tested against that one row, and equal words of two rows look
unrelated. There are two rounds: for equal words, then for the `variants` of those left over. In each:

1. The active party learns F(h, w) for each candidate's handle h and each word w of its own row.
2. For each word w of each of its rows h, the passive party sends a tag of F(h, w), and the places of w in
   that row under a pad from F(h, w). Random entries fill each bucket, and it is sorted.

Every row has the empty word, whose places are all those that are filled.

Assumes:  parties follow the protocol; the PRF's assumptions.
Reveals:  to both, the other's keys a row in each round, rounded up to a multiple of 8. To the active party,
          the kind of each of the passive party's columns. And of each candidate, linked or not: its number
          of words in each column, and the places of each word or variant that the active party's row has.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from parties.crypto.randomness import Stream
from parties.crypto.symmetric import Blocks, Words, hash_rows
from parties.data.parse.hashed_ids import HashedIds
from parties.data.vectors import strings, to_numpy
from parties.net import ACTIVE, PASSIVE, Array, Message
from psi import oprf
from psi.buckets import Buckets
from psi.context import EITHER, AlignContext
from psi.fuzzy.fields import NO_WORD, ROW_WORDS, SHORT_CELL, Fields, Kind, places
from psi.fuzzy.scores import Pairs
from psi.keys import find, order
from psi.terms import Index

KINDS = Message("column_kinds", PASSIVE, ACTIVE, Array(np.int8))
KEYS = Message("keys_a_row", EITHER, EITHER, Array(np.int64))
ENTRIES = Message("word_entries", PASSIVE, ACTIVE, Array(np.uint64))

KEYS_STEP = 8
SHORT_ROW = 12  # words
LONGEST_WORD = 32  # characters that are searched for a typing error

_MAX_KEYS = 17 * ROW_WORDS * (LONGEST_WORD + KEYS_STEP)  # a row, for the most candidates


@dataclass(frozen=True)
class Comparison:
    """What the active party learns of each pair. A mask has a bit for each place in the other row."""

    kinds: list[Kind]  # of the passive party's columns
    filled: Words
    equal: list[Words]  # for each own column, (pairs, places): where each word is in the other row
    near: list[Words]  # likewise, for the words that have no equal

    @property
    def columns(self) -> Words:
        """The mask of each of the passive party's columns."""
        size = places(len(self.kinds))
        return np.array([(2**size - 1) << size * at for at in range(len(self.kinds))], np.uint64)


def ask(context: AlignContext, fields: Fields, pairs: Pairs) -> Comparison:
    kinds = _recv_kinds(context)
    cells = [column[pairs.rows] for column in fields.words]
    wholes = [column[pairs.rows, None] for column in fields.joined]
    grid = np.concatenate([*cells, *wholes, np.zeros((len(pairs.rows), 1), np.int32)], axis=1)
    masks = _ask_grid(context, "equal", _Spellings.exact(fields), pairs.handles, grid)
    *found, filled = np.split(masks, np.cumsum([each.shape[1] for each in cells + wholes]), axis=1)
    equal = [
        np.where((each == 0) & (cell != NO_WORD), whole, each)
        for cell, each, whole in zip(cells, found, found[len(cells) :], strict=False)
    ]
    # Only pairs that a typing error could decide are asked about again.
    hits, sizes = (sum((each > 0).sum(axis=1) for each in part) for part in (equal, cells))
    theirs, met = np.bitwise_count(filled[:, 0]), np.bitwise_or.reduce(np.hstack(equal), axis=1)
    hopeful = (2 * hits >= np.minimum(sizes, theirs)) | (pairs.counts * 16 >= context.terms.bands)
    hopeful &= met != filled[:, 0]
    left = np.where((np.hstack(equal) == 0) & hopeful[:, None], _short(cells), NO_WORD)
    masks = _ask_grid(context, "near", _Spellings.near(fields, "<>"), pairs.handles, left)
    near = np.split(masks & ~met[:, None], np.cumsum([cell.shape[1] for cell in cells])[:-1], axis=1)
    return Comparison(kinds, filled[:, 0], equal, near)


def answer(context: AlignContext, fields: Fields, handles: Index) -> None:
    context.peers[0].send(KINDS, np.array(fields.kinds + [-1] * (ROW_WORDS - len(fields.kinds)), np.int8))
    size = places(len(fields.kinds))
    bits = [
        (cell != NO_WORD).astype(np.uint64)
        << np.arange(cell.shape[1], dtype=np.uint64) + np.uint64(size * at)
        for at, cell in enumerate(fields.words)
    ]
    wholes = np.stack([np.bitwise_or.reduce(each, axis=1) for each in bits], axis=1)
    grid = np.column_stack([*fields.words, *fields.joined, np.zeros(len(fields), np.int32)])
    masks = np.column_stack([*bits, wholes, np.bitwise_or.reduce(wholes, axis=1)])
    _answer_grid(context, "equal", _Spellings.exact(fields), handles, grid, masks)
    grid = _short(fields.words)
    _answer_grid(context, "near", _Spellings.near(fields, "><"), handles, grid, masks[:, : grid.shape[1]])


def variants(word: str, marks: str) -> list[str]:
    """Spellings of which two words share one if they are a typing error apart, or one is the other's initial.

    The parties take the two `marks` in opposite orders, so that a common first letter alone does not match.
    """
    if len(word) < 3:
        return [marks[len(word) - 1] + word[0], word] if word.isalpha() and word < "\u1100" else []
    word = word[:LONGEST_WORD]
    found = [word, *[word[:at] + word[at + 1 :] for at in range(len(word))]]
    if word.isalpha():
        found.append(marks[1] + word[0])
    elif len(word) == 6 and word.isdigit():  # a date with day and month exchanged
        found.append(f"{word[:2]}/{min(word[2:4], word[4:])}/{max(word[2:4], word[4:])}")
    if len(word) >= 16 and word.isalpha():  # so long a word may have several errors
        found += [f"{word[:8]}*", f"*{word[-8:]}"]
    return found


@dataclass(frozen=True)
class _Spellings:
    """For each word of a vocabulary, the strings under which it is offered or sought."""

    starts: Index  # of each word's run in `numbers`
    numbers: Index
    digests: Blocks  # by number

    @classmethod
    def exact(cls, fields: Fields) -> "_Spellings":
        count = len(fields.vocabulary)
        return cls(np.arange(count + 1), np.arange(count), HashedIds.of(strings(fields.vocabulary)).digests)

    @classmethod
    def near(cls, fields: Fields, marks: str) -> "_Spellings":
        used = np.zeros(len(fields.vocabulary) + 1, np.bool_)  # the spare last entry answers for NO_WORD
        used[_short(fields.words)] = True
        lists = [
            variants(word, marks) if use else [] for word, use in zip(fields.vocabulary, used, strict=False)
        ]
        encoded = strings([each for found in lists for each in found]).dictionary_encode()
        numbers = to_numpy(encoded.indices, np.int64)
        return cls(np.cumsum([0, *map(len, lists)]), numbers, HashedIds.of(encoded.dictionary).digests)

    def keys(self, handles: Index, grid: NDArray[np.int32]) -> tuple[Index, Index, Blocks]:
        """For each spelling of each word of `grid`, its flat place and its key's number; and the keys."""
        cells = np.flatnonzero(grid != NO_WORD)
        words = grid.reshape(-1)[cells]
        counts = np.diff(self.starts)[words]
        cells = np.repeat(cells, counts)
        codes = self.numbers[
            np.repeat(self.starts[words] - counts.cumsum() + counts, counts) + np.arange(len(cells))
        ]
        codes, numbers = np.unique(codes | handles[cells // grid.shape[1]] << 32, return_inverse=True)
        keys = self.digests[codes & 0xFFFFFFFF]
        keys[:, 1] ^= (codes >> 32).astype(np.uint64)
        return cells, numbers, keys


def _short(cells: list[NDArray[np.int32]]) -> NDArray[np.int32]:
    """Columns side by side, less the long cells of long rows, where one mistyped word matters little."""
    sizes = [(cell != NO_WORD).sum(axis=1, keepdims=True) for cell in cells]
    long = np.sum(sizes, axis=0) > SHORT_ROW
    return np.hstack(
        [np.where(long & (size > SHORT_CELL), NO_WORD, cell) for cell, size in zip(cells, sizes, strict=True)]
    )


def _recv_kinds(context: AlignContext) -> list[Kind]:
    kinds = [kind for kind in context.peers[0].recv(KINDS, ROW_WORDS).tolist() if kind != -1]
    if not kinds or not set(kinds) <= set(Kind):
        raise context.peers[0].broke_protocol("a kind of column is unknown")
    return list(map(Kind, kinds))


def _ask_grid(
    context: AlignContext, name: str, spellings: _Spellings, handles: Index, grid: NDArray[np.int32]
) -> Words:
    """The mask of each word of `grid` in the row of its handle."""
    peer = context.peers[0]
    cells, numbers, keys = spellings.keys(handles, grid)
    buckets, own, theirs = _buckets(context, name, keys)
    opened = np.zeros(len(keys), np.uint64)
    for rows, (tags, pads) in zip(buckets.rows, _seal(oprf.query(context, peer, buckets, own)), strict=True):
        entries = peer.recv(ENTRIES, buckets.capacity(theirs), 3)
        found = find(tags, entries[:, :2])
        opened[rows] = np.where(found >= 0, entries[found, 2] ^ pads, 0)
    masks = np.zeros(grid.size, np.uint64)
    np.bitwise_or.at(masks, cells, opened[numbers])
    return masks.reshape(grid.shape)


def _answer_grid(
    context: AlignContext,
    name: str,
    spellings: _Spellings,
    handles: Index,
    grid: NDArray[np.int32],
    masks: Words,
) -> None:
    peer, stream = context.peers[0], Stream()
    cells, numbers, keys = spellings.keys(handles, grid)
    merged = np.zeros(len(keys), np.uint64)
    np.bitwise_or.at(merged, numbers, masks.reshape(-1)[cells])
    del cells, numbers
    buckets, own, theirs = _buckets(context, name, keys)
    for rows, (tags, pads) in zip(
        buckets.rows, _seal(oprf.serve(context, peer, buckets, theirs)), strict=True
    ):
        padding = stream.words((buckets.capacity(own) - len(rows), 3))
        entries = np.concatenate([np.column_stack([tags, merged[rows] ^ pads]), padding])
        peer.send(ENTRIES, entries[order(entries[:, :2])])


def _buckets(context: AlignContext, name: str, keys: Blocks) -> tuple[Buckets, int, int]:
    """The buckets of this party's keys, and the public bounds on its own number of keys and on its peer's."""
    peer, rows = context.peers[0], context.sizes[context.net.name]
    own = KEYS_STEP * max(1, -(-len(keys) // (rows * KEYS_STEP)))
    peer.send(KEYS, np.array(own))
    theirs = int(peer.recv(KEYS))
    if not 0 < theirs <= _MAX_KEYS:
        raise peer.broke_protocol("a number of keys is out of range")
    own, theirs = own * rows, theirs * context.sizes[peer.peer]
    return Buckets(keys, context.seed(f"{name} words"), max(own, theirs)), own, theirs


def _seal(buckets: Iterator[Blocks]) -> Iterator[tuple[Blocks, Words]]:
    """A tag and a pad from each value of the PRF."""
    return ((hash_rows(b"word tag", values), hash_rows(b"word pad", values)[:, 0]) for values in buckets)
