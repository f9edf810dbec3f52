"""Cutting a column into bins of about equally many rows."""

import numpy as np
from numpy.typing import NDArray

from vfl.objectives.losses import Floats

Integers = NDArray[np.int64]


def thresholds(values: Floats, most: int, *, cap_ties: bool = True) -> Floats:
    """Between all distinct values if at most `most` bins come of that, and else at quantiles.

    With `cap_ties`, a value that fills many bins' worth of rows, as zero often does, counts for one bin only.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    after = np.arange(len(distinct) - 1)
    if len(distinct) > most:
        bins = (2 * np.cumsum(counts) - counts) * most // (2 * counts.sum())
        if cap_ties:
            falling = np.sort(counts)[::-1][:most]
            share = np.min((counts.sum() - np.cumsum(falling) + falling) / np.arange(most, 0, -1))
            weights = np.minimum(counts, share)
            bins = np.minimum((np.cumsum(weights) - weights / 2) // share, most - 1)
        after = np.flatnonzero(np.diff(bins))
    low, high = distinct[after], distinct[after + 1]
    middle = low / 2 + high / 2
    return np.where((low <= middle) & (middle < high), middle, low)  # neighbouring floats have no middle


def assign(values: Floats, cuts: Floats, missing: int) -> Integers:
    """Each value's bin, which is the number of cuts below it. Missing values get the bin `missing`."""
    return np.where(np.isnan(values), missing, np.searchsorted(cuts, values))


def cut(values: Floats, bins: int, categorical: bool = False) -> Integers:
    """Quantile bins of numbers, or bins of the most frequent categories. Missing values have the last."""
    known = ~np.isnan(values)
    room = bins - (not known.all())
    if not categorical:
        return assign(values, thresholds(values, room, cap_ties=False), bins - 1)
    _, codes, sizes = np.unique(values[known], return_inverse=True, return_counts=True)
    found = np.full(len(values), bins - 1)
    found[known] = np.minimum(np.argsort(np.argsort(-sizes, kind="stable")), room - 1)[codes]
    return found
