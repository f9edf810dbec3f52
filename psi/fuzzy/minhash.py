"""MinHash bands of a row's character trigrams. They never leave the party.

Two rows whose trigram sets have Jaccard similarity j agree on a band of r MinHashes with probability jʳ. The
hashes are fixed and public, so that a run can be repeated.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from parties.crypto.randomness import Stream, derive
from parties.crypto.symmetric import Words
from parties.data.vectors import TEXT, to_arrow
from parties.workers import Workers
from psi.terms import Index

MAX_CHARACTERS = 2_000  # of a row; the rest is ignored
BLANK = 0  # the value of every band of a row with no text

_TASK_ROWS = 1_024
_ACCENTS = re.compile("[\u0300-\u036f]")
_ASCII_WORD = re.compile("[a-z0-9]+")


def words(text: str) -> list[str]:
    """Without case, accents and punctuation. Other marks stay, since many scripts write vowels with them."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return "".join(each if unicodedata.category(each)[0] in "LNM" else " " for each in plain).split()


def fill(
    out: Words, read: Callable[[slice], list[str]], size: int, workers: Workers, purpose: str = "minhash"
) -> None:
    """Fills `out`, of shape (bands, rows), with bands of `size` MinHashes of the texts that `read` gives."""
    starts = range(0, out.shape[1], _TASK_ROWS)
    texts = (read(slice(start, start + _TASK_ROWS)) for start in starts)
    for start, part in zip(
        starts, workers.map(partial(sketch, len(out), size, purpose=purpose), texts), strict=True
    ):
        out[:, start : start + _TASK_ROWS] = part


def sketch(count: int, size: int, texts: list[str], purpose: str = "minhash") -> Words:
    """`count` bands of `size` MinHashes for each text."""
    cleaned = [words(text[:MAX_CHARACTERS]) for text in texts]
    filled = np.array([bool(row) for row in cleaned], np.bool_)
    out = np.full((count, len(texts)), BLANK, np.uint64)
    if filled.any():
        grams, starts = _trigrams([row for row in cleaned if row])
        factors = Stream(derive(purpose)).words(count * size).astype(np.uint32) | np.uint32(1)
        for band, group in enumerate(factors.reshape(count, size)):
            value = np.zeros(len(starts), np.uint64)
            for factor in group:
                value = _mix(value ^ np.minimum.reduceat(grams * factor, starts))
            out[band, filled] = value | np.uint64(1)
    return out


def row_texts(fields: pa.Table, rows: Index, part: slice) -> list[str]:
    columns = [column.cast(TEXT).to_pylist() for column in fields.take(to_arrow(rows[part])).columns]
    return [" ".join(filter(None, cells)) for cells in zip(*columns, strict=True)]


def _trigrams(rows: list[list[str]]) -> tuple[NDArray[np.uint32], Index]:
    """A hash of every trigram of every word, and where each row's begin.

    No trigram spans two words, so the order of words and of columns does not matter.
    """
    texts = [" ".join(row) + " " for row in rows]
    codes = np.frombuffer((" " + "".join(texts)).encode("utf-32-le"), np.uint32).astype(np.uint64)
    centres = np.flatnonzero(codes != ord(" "))
    packed = codes[centres - 1] << np.uint64(42) | codes[centres] << np.uint64(21) | codes[centres + 1]
    starts = np.searchsorted(centres, np.cumsum([0, *map(len, texts[:-1])]))
    return _mix(packed).astype(np.uint32), starts


def _mix(values: Words) -> Words:
    """The finaliser of SplitMix64."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
