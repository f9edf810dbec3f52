"""Each class's rows in each bin of the passive parties' columns, on shares.

1. The pair multiplies the active party's events by each party's indicators of its bins.
2. Still on shares, it merges every bin that has too few rows of a class with the next.
3. It opens a party's merged counts to those who may learn them. A bin that was merged shows zeros.

Assumes:  what `Pair` does.
Reveals:  the merged counts, and so which bins were all but pure.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Message, Roster
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.comparison import below
from vfl.mpc.fixed import Shared, join
from vfl.objectives.binning import Integers
from vfl.plan.batch_rule import LEAST_ROWS_PER_UNIT
from vfl.plan.disclosure import Fact, Topic, limits, names, passives_learn
from vfl.statistics.binning import FEWEST
from vfl.statistics.pair import Pair, blank, trust

COUNTS = Message("opened_counts", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))

MAX_COLUMNS = 1024  # of one party

_CHUNK_ROWS, _CHUNK_CELLS = 1 << 15, 64


def class_counts(
    pair: Pair,
    own: NDArray[np.integer],
    columns: Mapping[str, int],
    size: int,
    viewers: Mapping[str, Sequence[str]],
) -> dict[str, Integers]:
    """For each owner whose counts this party may see, its (columns, size, 2) rows without and with an event.

    Args:
        own: at the active party, 1 for each row with an event; elsewhere, each row's bin in each column.
        columns: each passive party's number of them.
        size: the most bins of a column.
        viewers: for each passive party, who is opened its counts.
    """
    owners = [name for name, count in columns.items() if count and viewers[name]]
    if not owners:
        return {}
    counts = join([_sums(pair, own, name, columns[name], size) for name in owners], 0)
    counts = _merge(pair.mpc, counts) if pair.mpc else counts
    found, start = {}, 0
    for name in owners:
        part, start = counts[start : start + 2 * columns[name]], start + 2 * columns[name]
        for viewer in viewers[name]:
            if (opened := pair.reveal(COUNTS, part, viewer)) is not None:
                found[name] = np.rint(opened).astype(np.int64).reshape(-1, 2, size).transpose(0, 2, 1)
    return found


def check_equations(party: str, equations: int, ids: Integers) -> None:
    """Run by the label holder, before it lets `party` learn counts of rows with these IDs."""
    if (rows := len(np.unique(ids))) < len(ids):
        raise InputError(
            f'With many rows for an ID, class counts could show "{party}" the labels of one person. Take '
            '"statistics" out of share, or accept the risk with allow_small_batches = true.'
        )
    if rows < LEAST_ROWS_PER_UNIT * equations:
        raise InputError(
            f'Class counts would give "{party}" up to {equations:,} exact equations in the labels of only '
            f'{rows:,} people. Lower bins, take "statistics" out of share, or accept the risk with '
            "allow_small_batches = true."
        )


def _sums(pair: Pair, own: NDArray[np.integer], owner: str, columns: int, size: int) -> Shared:
    """Two rows for each column: each bin's rows without an event, and with one."""
    net, mpc, total = pair.net, pair.mpc, np.zeros((2, columns, size), np.uint64)
    step = max(1, _CHUNK_CELLS // size)
    for rows in (slice(start, start + _CHUNK_ROWS) for start in range(0, len(own), _CHUNK_ROWS)):
        count = len(own[rows])
        events = pair.share(net.roster.active, own[rows], (1, count), 0, 1)
        for some in (slice(start, min(start + step, columns)) for start in range(0, columns, step)):
            marks = own[rows, some, None] == np.arange(size) if net.name == owner else None
            inside = pair.share(owner, marks, (count, (some.stop - some.start) * size), 0, 1)
            if mpc:
                (sums,) = mpc.widen(mpc.matmul(events, inside, bits=0, opened=True))
                total[:, some] += np.stack([(inside.sum(0) - sums).words, sums.words]).reshape(2, -1, size)
    return Shared(total.transpose(1, 0, 2).reshape(-1, size), 0, len(own))


def _merge(mpc: Arithmetic, counts: Shared) -> Shared:
    """As `binning.without_pure_bins`. A bin is closed once it and the rest have enough of both classes."""
    bound, ones = counts.bound, mpc.constant(np.ones((len(counts.words), 2)), 0, 1)
    rest, waiting, closed = counts.sum(1).within(bound), blank((len(counts.words), 1), 0).within(0), []
    for place in range(counts.shape[1] - 1):
        here = counts[:, place : place + 1]
        waiting, rest = (waiting + here).within(bound), (rest - here).within(bound)
        short, _ = mpc.select(below(mpc, mpc.split(join([waiting, rest], 1)), [FEWEST], 0), ones)
        faults = short.reshape(-1, 4).sum(1)
        twice = faults.like(np.repeat(faults.words, 2, axis=0))
        closed.append(mpc.select(below(mpc, mpc.split(twice), [1], 0), waiting)[0])
        waiting = (waiting - closed[-1]).within(bound)
    return join([*closed, (waiting + rest).within(bound)], 1)


def disclose(roster: Roster) -> list[Fact]:
    labels = (
        f'Since "{roster.active}" shares statistics, {names(roster.passives)} can also guess labels from the '
        "class counts of their own bins."
    )
    return [
        Fact(Topic.LABELS, labels),
        *passives_learn(
            roster,
            "The rows of each class in each bin of its own columns. A bin with under "
            f"{FEWEST} rows of a class is merged with the next first, which tells that it was all but pure.",
        ),
        *limits(
            "Class counts are exact equations in the labels. Two sets of bins that differ by a few rows, "
            "in two columns or in two runs, give away the labels of those rows.",
            *trust(roster),
        ),
    ]
