"""The warning of a column that gives the label away, as one does that was filled in after the outcome."""

import numpy as np

from parties.data import Preprocessor, Table, Target
from parties.data.names import quoted
from parties.data.vectors import Rows
from vfl.objectives.binning import Integers, cut
from vfl.objectives.losses import Labels
from vfl.objectives.metrics import auc_of_counts

NEARLY_ALL = 0.99

_ROWS, _FEWEST_ROWS, _ROWS_IN_BIN, _MOST_COLUMNS = 5_000, 200, 25, 2_000
_MOST_LABELS = 10


def leak_warning(column: str) -> str:
    return (
        f"The column {quoted(column)} alone predicts the label almost perfectly. If it is only known after "
        "the outcome, list it in drop."
    )


def separation(counts: Integers) -> float:
    """The AUC of bins that are ranked by their rate of events. `counts` is (bins, 2)."""
    ranked = counts[np.argsort(counts[:, 1] / np.maximum(counts.sum(axis=1), 1))]
    return auc_of_counts(ranked[:, 0], ranked[:, 1])


def own_leaks(preprocessor: Preprocessor, table: Table, rows: Rows, target: Target, y: Labels) -> list[str]:
    """Warnings of the label holder's own columns, going by some of its training rows."""
    rows, y, found = rows[:_ROWS], y[:_ROWS], []
    if y.ndim > 1:
        binary = Target("binary", "", (0, 1))
        each = (
            [(binary, column.astype(np.int64)) for column in y.T[:_MOST_LABELS]]
            if target.names
            else [(target, y[:, 0])]
        )
        each += [(binary, y[:, 1].astype(np.int64))] if target.task == "survival" else []
        return list(
            dict.fromkeys(text for one in each for text in own_leaks(preprocessor, table, rows, *one))
        )
    if len(y) < _FEWEST_ROWS or (
        target.task == "binary" and np.bincount(y, minlength=2).min() < _ROWS_IN_BIN
    ):
        return []
    for encoder, column in preprocessor.pairs(table)[:_MOST_COLUMNS]:
        bins = cut(encoder.raw(column, rows), len(y) // _ROWS_IN_BIN, encoder.kind == "category")
        if _predictability(np.unique(bins, return_inverse=True)[1], target, y) >= NEARLY_ALL:
            found.append(leak_warning(column.name))
    return found


def _predictability(bins: Integers, target: Target, y: Labels) -> float:
    """For a number, its correlation with its bin's mean; the AUC; or the share of the errors removed."""
    if not target.classes:
        return float(np.std((np.bincount(bins, y) / np.bincount(bins))[bins]) / max(float(np.std(y)), 1e-30))
    counts = np.zeros((bins.max() + 1, len(target.classes)), np.int64)
    np.add.at(counts, (bins, y), 1)
    if target.task == "binary":
        return separation(counts)
    return 1 - float(len(y) - counts.max(axis=1).sum()) / max(1, int(len(y) - counts.sum(axis=0).max()))
