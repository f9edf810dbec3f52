"""IDs as 128-bit keys: ordering, shortening and looking up."""

import math

import numpy as np
from numpy.typing import NDArray

from parties.crypto.sorting import sort
from parties.crypto.symmetric import Blocks
from psi.terms import Index

STATISTICAL_BITS = 40


def order(keys: Blocks) -> Index:
    """Sorts by the first word, then the second, then the position.

    A key's position stands in for its lowest bits, since sorting words is much quicker than `argsort`.
    """
    low = np.uint64((1 << len(keys).bit_length()) - 1)
    words = keys[:, 0] & ~low
    words |= np.arange(len(keys), dtype=np.uint64)
    sort(words)
    tied = flags_at(np.flatnonzero(words[1:] ^ words[:-1] <= low)[:, None] + np.arange(2), len(keys))
    words &= low
    rows = words.view(np.int64)
    close = rows[tied]
    rows[tied] = close[np.lexsort(keys[close].T[::-1])]
    return rows


def find(needles: Blocks, haystack: Blocks) -> Index:
    """The position of each needle in the haystack, or −1."""
    return Lookup(haystack).find(needles)


class Lookup:
    """Keys, sorted once for many searches."""

    def __init__(self, keys: Blocks) -> None:
        self._rows = order(keys)
        self._first, self._second = keys[:, 0][self._rows], keys[:, 1][self._rows]

    def find(self, needles: Blocks) -> Index:
        found = np.full(len(needles), -1)
        rows = order(needles)  # sorted needles keep the search in cache
        at = np.searchsorted(self._first, needles[:, 0][rows])
        while len(rows):  # goes round again only for keys that share a first word
            inside = at < len(self._first)
            rows, at = rows[inside], at[inside]
            near = self._first[at] == needles[:, 0][rows]
            rows, at = rows[near], at[near]
            equal = self._second[at] == needles[:, 1][rows]
            found[rows[equal]] = self._rows[at[equal]]
            rows, at = rows[~equal], at[~equal] + 1
        return found


def tag_bytes(comparisons: int) -> int:
    """The length at which so many comparisons of random tags make no false match."""
    return max(8, math.ceil((STATISTICAL_BITS + 2 + math.log2(max(comparisons, 1))) / 8))


def shorten(values: Blocks, size: int) -> NDArray[np.uint8]:
    return np.ascontiguousarray(values).view(np.uint8)[:, :size]


def widen(tags: NDArray[np.uint8]) -> Blocks:
    wide = np.zeros((len(tags), 16), np.uint8)
    wide[:, : tags.shape[1]] = tags
    return wide.view(np.uint64)


def flags_at(positions: Index, count: int) -> NDArray[np.bool_]:
    flags = np.zeros(count, np.bool_)
    flags[positions] = True
    return flags
