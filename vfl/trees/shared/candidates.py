"""The splits that a party offers to the search. Only their number is known to the others.

A party has a fixed number for each of its columns. What a column of few values leaves over goes to the
others, and the rest is filled with splits that send every row right.
"""

import numpy as np

from vfl.trees.bins import WIDTH, Binned, Columns, Flags, Ints
from vfl.trees.forest import Rule, Rules


def candidates(x: Binned, columns: Columns, count: int) -> tuple[Rules, Flags]:
    """`count` splits for these training rows; and for each, whether its left side may not score higher."""
    offers = [
        _categories(counts) if categorical else _thresholds(counts, direction)
        for values, size, categorical, direction in zip(
            x.T, columns.sizes, columns.categorical, columns.directions, strict=True
        )
        for counts in [np.bincount(values, minlength=size)]
    ]
    # Columns take turns, so that each keeps its best if there are too many.
    turns = sorted((turn, column) for column, offer in enumerate(offers) for turn in range(len(offer)))
    rules, ordered = [Rule(0, np.zeros(WIDTH, bool)) for _ in range(count)], np.zeros(count, bool)
    for place, (column, turn) in enumerate(sorted((column, turn) for turn, column in turns[:count])):
        left, ordered[place] = offers[column][turn]
        rules[place] = Rule(column, np.pad(left, (0, WIDTH - len(left))))
    return Rules.of(0, rules), ordered


def _categories(counts: Ints) -> list[tuple[Flags, bool]]:
    """Each against all others, the most frequent first. Of two, one says it all."""
    seen = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return [(np.arange(len(counts)) == code, False) for code in seen[: len(seen) - (len(seen) < 3)]]


def _thresholds(counts: Ints, direction: int) -> list[tuple[Flags, bool]]:
    """From the median to ever finer ones, so that the first few are evenly spread.

    Missing values go alone; then to alternate sides of the thresholds; then to the other sides. Where
    training saw none, they join the larger side.
    """
    bins, offers = np.arange(len(counts)), [(np.arange(len(counts)) == len(counts) - 1, False)]
    for turn in range(2 if counts[-1] else 1):
        for place, cut in enumerate(_coarse_to_fine(len(counts) - 2)):
            left = bins > cut if direction < 0 else bins <= cut
            left[-1] = (place + turn) % 2 if counts[-1] else 2 * counts[left].sum() > counts.sum()
            offers.append((left, direction != 0))
    return offers if counts[-1] else offers[1:]


def _coarse_to_fine(count: int) -> list[int]:
    spans, order = [range(count)], []
    for span in spans:
        if span:
            order.append(span[middle := len(span) // 2])
            spans += [span[:middle], span[middle + 1 :]]
    return order
