"""A party's own columns in bins, and what the bins' counts say. Nothing here is sent."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data import Binned, Preprocessor, Table, Target
from parties.data.parse.columns import Column
from parties.data.vectors import Rows
from vfl.objectives.binning import Integers, thresholds
from vfl.objectives.losses import Floats, Labels
from vfl.objectives.targets import ordered

FEWEST = 5  # rows of each class in a bin whose counts are opened
LEAST_SHARE = 0.02  # of the rows in a bin, by default

_LEAST_ROWS = 20


def fit_bins(column: Column, rows: Rows, bins: int, least_share: float = LEAST_SHARE) -> Binned:
    """At most `bins` quantiles or frequent categories, and one bin more for missing values."""
    values, least = column.values[rows], max(least_share * len(rows), min(_LEAST_ROWS, len(rows) / 4))
    cuts, levels = np.empty(0), list[str]()
    if column.kind == "category":
        counts = np.bincount(values[values >= 0], minlength=len(column.levels))
        kept = np.argsort(-counts, kind="stable")[: bins - (np.count_nonzero(counts) > bins)]
        levels = [column.levels[code] for code in kept if counts[code] >= least]
    else:
        cuts = _spaced(
            thresholds(values[np.isfinite(values)], bins), np.sort(values[~np.isnan(values)]), least
        )
    cells = len(cuts) + len(levels) + 2
    found = Binned(column.name, column.kind, tuple(cuts.tolist()), tuple(levels), tuple(range(cells)), ())
    counts = np.bincount(found.cells(column, rows), minlength=cells)
    found = replace(found, shares=tuple((counts / len(rows)).tolist()))
    return found.merged(np.where(counts >= least, np.arange(cells), counts.argmax()))


def _spaced(cuts: Floats, ordered: Floats, least: float) -> Floats:
    """Those that leave `least` values on either side."""
    kept, done = [], 0
    for cut, below in zip(cuts, np.searchsorted(ordered, cuts, side="right"), strict=True):
        if min(below - done, len(ordered) - below) >= least:
            kept.append(cut)
            done = below
    return np.array(kept)


def bin_columns(
    preprocessor: Preprocessor, table: Table, rows: Rows, bins: int, least_share: float = LEAST_SHARE
) -> list[tuple[Binned, Column]]:
    """Every column that a model reads, with its bins."""
    return [
        (encoder if isinstance(encoder, Binned) else fit_bins(column, rows, bins, least_share), column)
        for encoder, column in preprocessor.pairs(table)
    ]


def events_of(target: Target, y: Labels) -> tuple[Integers, str]:
    """1 for each row with the event that bins are compared by, and that event in words."""
    if y.ndim > 1:
        event = "a rate above the overall one" if target.is_rate else "an event sooner than usual"
        return (ordered(target, y) > 0).astype(
            np.int64
        ), f"the label {target.names[0]}" if target.names else event
    if not target.classes:
        return (y > np.median(y)).astype(np.int64), "a label above its median"
    chosen = 1 if len(target.classes) == 2 else int(np.bincount(y).argmax())
    return (y == chosen).astype(np.int64), f"the class {target.classes[chosen]}"


def count_events(bins: Rows, events: Integers, size: int, weights: Floats | None = None) -> NDArray[Any]:
    """(size, 2): each bin's rows without and with an event."""
    return np.bincount(2 * bins.astype(np.int64) + events, weights, 2 * size).reshape(size, 2)


def own_counts(bins: Rows, events: Integers, size: int, weights: Floats | None = None) -> NDArray[Any]:
    """The label holder's merged counts. Bins merge by their rows, which then count by their weights."""
    counted = slice(None) if weights is None else weights > 0
    merged = without_pure_bins(count_events(bins[counted], events[counted], size))
    if weights is None:
        return merged
    closed = np.flatnonzero(merged.any(axis=1))
    return count_events(closed[np.searchsorted(closed, bins)], events, size, weights)


def without_pure_bins(counts: Integers) -> Integers:
    """Each bin with too few rows of a class goes to the next, and the last ones to the one before."""
    merged, waiting, rest = np.zeros_like(counts), np.zeros(2, np.int64), counts.sum(axis=0)
    for place, here in enumerate(counts):
        waiting, rest = waiting + here, rest - here
        if place == len(counts) - 1 or min(*waiting, *rest) >= FEWEST:
            merged[place], waiting = waiting, np.zeros(2, np.int64)
    return merged


def merged_as(binned: Binned, counts: Integers) -> tuple[Binned, Integers]:
    """The bins that merged `counts` stand for, and those counts without their empty places."""
    closed = counts.any(axis=1)
    return binned.merged((np.cumsum(closed) - closed)[: len(binned.shares)]), counts[closed]


def monotone(binned: Binned, counts: Integers, direction: int) -> tuple[Binned, Integers]:
    """Merges neighbours until the events' rate only rises, or only falls. Missing values stay apart."""
    from scipy.optimize import isotonic_regression

    ordered, rows = binned.groups[-2] + 1, counts.sum(axis=1)
    rates = isotonic_regression(
        (counts[:, 1] / rows)[:ordered], weights=rows[:ordered], increasing=direction > 0
    )
    into = np.searchsorted(rates.blocks, np.arange(len(counts)), side="right") - 1
    merged = np.zeros((into[-1] + 1, 2), counts.dtype)
    np.add.at(merged, into, counts)
    return binned.merged(into), merged


def weight_of_evidence(counts: Integers) -> Floats:
    """ln(a bin's share of the rows without an event / its share of those with one). Higher is safer."""
    shares = counts / counts.sum(axis=0)
    return np.asarray(np.log(shares[:, 0] / shares[:, 1]))


def information_value(counts: Integers) -> float:
    shares = counts / counts.sum(axis=0)
    return float((shares[:, 0] - shares[:, 1]) @ weight_of_evidence(counts))


def stability(expected: Floats, bins: Rows) -> float:
    """The population stability index of rows in these bins. An empty bin counts as half a row."""
    if not len(bins):
        return np.nan
    actual = np.maximum(np.bincount(bins, minlength=len(expected)), 0.5) / len(bins)
    return float((actual - expected) @ np.log(actual / expected))
