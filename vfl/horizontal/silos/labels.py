"""One task for all silos. A silo may lack some classes, or hold just one.

Assumes:  parties follow the protocol.
Reveals:  how many silos hold over 20 distinct numbers as labels. Then for regression the pooled mean and
          deviation; otherwise each silo's distinct labels to the server, and their union to all.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parties.data import Table, Target
from parties.data.limits import MAX_CLASSES
from parties.data.names import quoted
from parties.data.parse.cells import Cells
from parties.data.parse.columns import FEW
from parties.data.parse.labels import Labels
from parties.data.vectors import Floats, Rows, strings
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Json, Message
from vfl.horizontal.silos.pool import Pool, gather


@dataclass(frozen=True)
class Classes:
    numbers: dict[str, float | None]  # each spelling, with its number if it is one
    stored_as_text: bool


OWN_CLASSES = Message("own_classes", PASSIVE, ACTIVE, Json(Classes, limit=1 << 24))
CLASSES = Message("classes", ACTIVE, PASSIVE, Json(Classes, limit=1 << 26))

_LARGEST = 1e150  # no label is larger


def agree_target(pool: Pool, table: Table, rows: Rows, task: str | None) -> Target:
    """`rows` all have a label."""
    labels = table.labels
    assert labels is not None
    cells = np.unique(labels.cells.codes[rows])
    many = f"{quoted(labels.name)} has over {FEW} distinct numbers, which means regression"
    reason = f'task = "{task}"' if task else many
    if task == "regression" or (task is None and pool.count(_are_amounts(labels.numbers[cells]))):
        return _regression(pool, table, rows, reason)
    if len(cells) > MAX_CLASSES:
        Target.fit(table, rows, "classification")  # refuses too many classes before any is sent
    own = {
        labels.cells.distinct[c].as_py(): n if math.isfinite(n := labels.numbers[c].item()) else None
        for c in cells
    }
    union = gather(pool.net, OWN_CLASSES, CLASSES, Classes(own, labels.stored_as_text), _union)
    numbers = np.array(list(union.numbers.values()), np.float64)
    if task is None and _are_amounts(numbers):
        return _regression(pool, table, rows, reason)
    if len(numbers) < 2:
        raise InputError(
            f"Every label at every silo is {quoted(next(iter(own)))}. Training needs two classes: check "
            "label_column."
        )
    each_once = Cells(strings(list(union.numbers)), np.arange(len(numbers), dtype=np.int32))
    together = dataclasses.replace(
        table, labels=Labels(labels.name, each_once, numbers, union.stored_as_text)
    )
    return Target.fit(together, np.arange(len(numbers)), task)


def _are_amounts(numbers: Floats) -> bool:
    """The rule of `Target.fit`, for distinct labels with NaN for a word."""
    words = np.isnan(numbers)
    return bool(len(np.unique(numbers[~words])) > max(FEW, words.sum()))


def _union(everyone: Sequence[Classes]) -> Classes:
    numbers = {spelling: number for one in everyone for spelling, number in one.numbers.items()}
    return Classes(dict(sorted(numbers.items())), all(one.stored_as_text for one in everyone))


def _regression(pool: Pool, table: Table, rows: Rows, reason: str) -> Target:
    assert table.labels is not None
    Target("regression", scale=_LARGEST).encode(table, rows)  # names a label that is no number
    values = table.labels.numbers[table.labels.cells.codes[rows]]
    mean = float(pool.mean(values[0] + np.mean(values - values[0]), len(values)))  # exact, if all are equal
    variance = float(pool.mean(np.mean((values - mean) ** 2), len(values)))
    if not variance:
        raise InputError(f"Every label at every silo is {mean:g}. Training needs labels that differ.")
    return Target("regression", reason, (), mean, math.sqrt(variance))
