"""How far each field of each candidate pair agrees."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from parties.crypto.symmetric import Words, hash_rows
from parties.data.vectors import Floats
from psi.fuzzy.compare import Comparison
from psi.fuzzy.fields import NO_WORD, SHORT_CELL, Fields, Kind
from psi.fuzzy.rarity import joint_rarity, word_rarity
from psi.terms import Index

PAIRED_SHARE = 0.15  # of the likeliest pairs, in which two columns must have a word in common

_LASTING = (Kind.NAME, Kind.DATE)
_FILLER_SHARE = 0.15  # of the rows
_FEW_VALUES = 0.03  # the chance that two rows have the same


class Level(IntEnum):
    EQUAL = 0
    NEAR = 1  # but for typing errors; in long text, but for a few words
    PART = 2  # one side has more words
    MIXED = 3  # each side has words that the other lacks, and most words are common
    DIFFERENT = 4
    MISSING = 5


@dataclass(frozen=True)
class Agreement:
    """The agreement of the active party's columns that have a counterpart."""

    names: list[str]
    lasting: NDArray[np.bool_]  # which of them tell the members of a household apart
    prose: NDArray[np.bool_]  # which are long text, such as titles, that two sources often word differently
    levels: NDArray[np.int8]  # (pairs, fields)
    rarity: Floats  # for each pair, −log of the chance that a stranger's row has the words in common

    @classmethod
    def of(cls, fields: Fields, rows: Index, found: Comparison, likeliest: Index) -> "Agreement":
        """`rows` has each pair's row. Columns are paired by what the `likeliest` pairs have in common."""
        masks = [np.bitwise_or.reduce(a | b, axis=1) for a, b in zip(found.equal, found.near, strict=True)]
        unmet = found.filled & ~np.bitwise_or.reduce(masks)
        paired = _counterparts(fields, rows[likeliest], [mask[likeliest] for mask in masks], found, likeliest)
        levels, rarity = np.empty((len(rows), len(paired)), np.int8), np.zeros(len(rows))
        for at, (column, counterpart) in enumerate(paired.items()):
            levels[:, at] = _levels(fields, column, rows, found, unmet & counterpart)
            rarity += word_rarity(fields, column, rows, found)
        rarity = np.minimum(
            rarity, joint_rarity([fields.words[each] for each in paired], rows, levels < Level.DIFFERENT)
        )
        lasting = np.array([_lasts(fields, each) for each in paired], np.bool_)
        names, inner = [fields.names[each] for each in paired], []
        for column, counterpart in paired.items():  # a name or a date within one long cell is a field too
            if _is_long(fields, column) and not _lasts(fields, column):
                chosen = found.columns[np.isin(found.kinds, _LASTING) & (found.columns & counterpart != 0)]
                inner += [_inner_levels(fields, column, rows, found, mask) for mask in chosen]
                names += [fields.names[column]] * len(chosen)
        lasting = np.append(lasting, np.ones(len(inner), np.bool_))
        prose = np.array([_is_prose(fields, each) for each in paired] + [False] * len(inner), np.bool_)
        return cls(names, lasting, prose, np.column_stack([levels, *inner]).astype(np.int8), rarity)

    @property
    def conflicts(self) -> NDArray[np.bool_]:
        return np.isin(self.levels, (Level.MIXED, Level.DIFFERENT))


def _counterparts(
    fields: Fields, rows: Index, masks: list[Words], found: Comparison, pairs: Index
) -> dict[int, np.uint64]:
    """For each column that has any, the mask of the passive party's columns that hold the same thing."""
    theirs = found.columns
    filled, paired = found.filled[pairs, None] & theirs != 0, np.zeros((len(masks), len(theirs)), np.bool_)
    for column, mask in enumerate(masks):
        common = (mask[:, None] & theirs != 0).sum(axis=0)
        both = filled[fields.words[column][rows, 0] != NO_WORD].sum(axis=0)
        paired[column] = (common > PAIRED_SHARE * both) & (common > PAIRED_SHARE * common.max())
    # Names and dates that never agree are still compared: the tables may hold nothing but relatives.
    spare = ~paired.any(axis=0)
    for column in np.flatnonzero(~paired.any(axis=1)).tolist():
        if fields.kinds[column] in (*_LASTING, Kind.YEAR):
            paired[column] = spare & (np.array(found.kinds) == fields.kinds[column])
    return {at: np.bitwise_or.reduce(theirs[row]) for at, row in enumerate(paired) if row.any()}


def _lasts(fields: Fields, column: int) -> bool:
    """Where no header says which column is the name, any text may be, unless it has few values."""
    if fields.kinds[column] != Kind.TEXT:
        return fields.kinds[column] in _LASTING
    cells = fields.words[column]
    _, counts = np.unique(hash_rows(b"cell", cells[cells[:, 0] != NO_WORD])[:, 0], return_counts=True)
    return Kind.NAME not in fields.kinds and bool(counts @ (counts - 1) < _FEW_VALUES * counts.sum() ** 2)


def _levels(fields: Fields, column: int, rows: Index, found: Comparison, unmet: Words) -> Index:
    cells, equal, near = fields.words[column], found.equal[column], found.near[column]
    sizes = (cells != NO_WORD).sum(axis=1)
    if fields.kinds[column] == Kind.YEAR:
        near = np.zeros_like(near)
    size, common = sizes[rows], ((equal | near) != 0).sum(axis=1)
    ours = size - common
    theirs = np.bitwise_count(unmet | np.bitwise_or.reduce(found.near[column] ^ near, axis=1))
    distinct = np.bitwise_count(np.bitwise_or.reduce(equal | near, axis=1))
    ours = np.where(
        (theirs > 0) & (size <= SHORT_CELL), np.maximum(ours, size - distinct), ours
    )  # a word twice
    filler = (_fillers(fields, column)[cells[rows]] & ((equal | near) == 0)).sum(axis=1)
    alike = 2 * common / np.maximum(2 * common + ours + theirs, 1)
    long = _is_prose(fields, column)
    rules = {
        Level.MISSING: (size == 0) | ((common == 0) & (theirs == 0)),
        Level.EQUAL: (ours + theirs == 0) & ~near.any(axis=1),
        Level.NEAR: (ours + theirs == 0) | (long & (alike >= 0.7)),
        Level.PART: ((ours == filler) & (common > 0)) | (theirs == 0) | (long & (alike >= 0.45)),
        Level.MIXED: alike >= 0.5,
    }
    return np.select(list(rules.values()), list(rules), Level.DIFFERENT)


def _fillers(fields: Fields, column: int) -> NDArray[np.bool_]:
    """For each word, whether it is like "Ltd" or "Street", whose other spelling is no conflict."""
    cells = fields.words[column]
    counts = np.bincount(cells[cells != NO_WORD], minlength=len(fields.vocabulary) + 1)  # the last is NO_WORD
    fillers = counts > max(_FILLER_SHARE * len(cells), 10)
    fillers[fillers] = [len(fields.vocabulary[word]) > 1 for word in np.flatnonzero(fillers)]
    return np.asarray(fillers)


def _inner_levels(fields: Fields, column: int, rows: Index, found: Comparison, mask: np.uint64) -> Index:
    """Of the passive party's column with this mask, which is a part of this party's `column`."""
    equal, near = (np.bitwise_or.reduce(each[column], axis=1) & mask for each in (found.equal, found.near))
    theirs, spare = found.filled & mask, (fields.words[column][rows] != NO_WORD) & (found.equal[column] == 0)
    rules = {
        Level.MISSING: (theirs == 0) | ((equal == 0) & ~spare.any(axis=1)),
        Level.EQUAL: equal == theirs,
        Level.NEAR: equal | near == theirs,
        Level.PART: ~spare.any(axis=1),
    }
    return np.select(list(rules.values()), list(rules), Level.DIFFERENT)


def _is_prose(fields: Fields, column: int) -> bool:
    return fields.kinds[column] == Kind.TEXT and _is_long(fields, column)


def _is_long(fields: Fields, column: int) -> bool:
    filled = fields.words[column] != NO_WORD
    return bool(filled.sum() > SHORT_CELL * filled[:, 0].sum())
