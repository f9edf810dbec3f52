"""The rarity of what two rows have in common: −log of the chance that a stranger's row has it too.

The chances come from the active party's own table, so nothing is sent for them.
"""

import numpy as np
from numpy.typing import NDArray

from parties.crypto.symmetric import hash_rows
from parties.data.vectors import Floats
from psi.fuzzy.compare import Comparison
from psi.fuzzy.fields import NO_WORD, Fields, Kind
from psi.terms import Index

_NEAR_WORDS, _NEAR_DATES = 10, 100  # strangers nearly have a value so many times as often as they have it
_UNSEEN_ROWS = 20  # so that two rows of a tiny table do not make a word common
_JOINT_FIELDS, _JOINT_PATTERNS = 4, 64


def word_rarity(fields: Fields, column: int, rows: Index, found: Comparison) -> Floats:
    """Of the words in common in one column, taken as independent."""
    cells = fields.words[column]
    filled = cells != NO_WORD
    words, index, counts = np.unique(cells[filled], return_inverse=True, return_counts=True)
    size = int(filled[:, 0].sum()) + _UNSEEN_ROWS
    lengths = np.array([min(len(fields.vocabulary[word].encode()), 16) for word in words.tolist()])
    chance = _expected(counts) / size + np.minimum(1 / size**2, 4.0**-lengths)
    rarity = np.zeros(cells.shape)
    rarity[filled] = np.maximum(-np.log(chance), 0)[index]
    nearly = np.maximum(rarity - np.log(_NEAR_DATES if fields.kinds[column] == Kind.DATE else _NEAR_WORDS), 0)
    total: Floats = (
        rarity[rows] * (found.equal[column] != 0) + nearly[rows] * (found.near[column] != 0)
    ).sum(1)
    return total


def joint_rarity(columns: list[NDArray[np.int32]], rows: Index, agree: NDArray[np.bool_]) -> Floats:
    """A bound from the party's own rows that agree in the same fields, as a town and its postcode do."""
    bound = np.full(len(rows), np.inf)
    few = np.flatnonzero(np.isin(agree.sum(axis=1), range(1, _JOINT_FIELDS + 1)))
    patterns, index, counts = np.unique(agree[few], axis=0, return_inverse=True, return_counts=True)
    hashes = [hash_rows(b"cell", cells)[:, 0] * np.uint64(2 * at + 1) for at, cells in enumerate(columns)]
    for at in np.flatnonzero(counts >= np.sort(counts)[-_JOINT_PATTERNS:][:1]):
        chosen, pairs = np.flatnonzero(patterns[at]), few[index.reshape(-1) == at]
        filled = np.all([columns[each][:, 0] != NO_WORD for each in chosen], axis=0)
        values = np.bitwise_xor.reduce([hashes[each] for each in chosen])
        distinct, sizes = np.unique(values[filled], return_counts=True)
        chance = _expected(sizes)[np.searchsorted(distinct, values[rows[pairs]])] / (
            filled.sum() + _UNSEEN_ROWS
        )
        bound[pairs] = -np.log(np.maximum(chance, 1e-300))
    return bound


def _expected(counts: Index) -> Floats:
    """How often each value would come in as many other rows: Good and Turing's estimate, smoothed."""
    with_count = np.bincount(counts, minlength=counts.max(initial=0) + 2)
    estimate = ((counts + 1) * with_count[counts + 1] + 2 * (counts - 1)) / (with_count[counts] + 1)
    return np.where(counts > 4, counts - 0.5, np.minimum(estimate, counts))
