"""A party's table as the columns that trees split on."""

import numpy as np

from parties.data import Preprocessor, Rarity, RawColumn, Table
from parties.party import Holder
from vfl.objectives.losses import Floats
from vfl.trees.bins import Ints
from vfl.trees.terms import MAX_BINS

_ENOUGH = 10  # rows: splits on rarer categories fit noise
_PIECE = MAX_BINS - 1  # categories of one column, beside a bin for all others


def rarity(party: Holder) -> Rarity:
    """No party is opened a sum over its own rare values, so pooling them would protect no partner."""
    share = party.spec.rare_threshold
    return Rarity(enough=_ENOUGH) if share is None else Rarity(share)


def tree_columns(preprocessor: Preprocessor) -> list[RawColumn]:
    """A category with more values than a byte has bins becomes several columns of one name."""
    return [
        RawColumn(column.name, column.categorical, codes)
        for column in preprocessor.raw_columns
        for codes in ([len(piece) + 1 for piece in _pieces(column)] or [column.codes])
    ]


def tree_values(preprocessor: Preprocessor, table: Table, rows: Ints) -> Floats:
    """One column for each of `tree_columns`."""
    x, columns = preprocessor.raw(table, rows), preprocessor.raw_columns
    if not any(map(_pieces, columns)):
        return x
    parts = []
    for values, column in zip(x.T, columns, strict=True):
        parts += [
            np.where((values < piece.start) | (values >= piece.stop), len(piece), values - piece.start)
            for piece in _pieces(column)
        ] or [values]
    return np.stack(parts).T


def _pieces(column: RawColumn) -> list[range]:
    starts = range(0, column.codes, _PIECE) if column.codes > MAX_BINS else ()
    return [range(start, min(start + _PIECE, column.codes)) for start in starts]
