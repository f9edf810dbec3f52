"""How a party's columns, and the scores, were distributed in training. It stays in that party's folder."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from parties.data import Preprocessor, Table
from parties.data.parse.columns import Column
from parties.data.prepare.binned import STORED
from parties.data.vectors import Rows
from vfl.objectives.losses import Scores
from vfl.statistics.binning import bin_columns, fit_bins, stability

Reference = list[dict[str, object]]

_ROWS, _MOST_COLUMNS, _BINS = 10_000, 500, 10


def column_reference(preprocessor: Preprocessor, table: Table, rows: Rows) -> Reference:
    if len(preprocessor.encoders) > _MOST_COLUMNS:
        return []
    return [STORED.dump(binned) for binned, _ in bin_columns(preprocessor, table, rows[:_ROWS], _BINS)]


def column_stability(stored: Reference, table: Table, rows: Rows) -> dict[str, float]:
    columns = {column.name: column for column in table.columns}
    found = (binned for binned in map(STORED.parse, stored) if binned.name in columns)
    return {b.name: stability(np.array(b.shares), b.bins(columns[b.name], rows)) for b in found}


def score_reference(scores: Scores) -> dict[str, object]:
    return STORED.dump(fit_bins(_score_column(scores), np.arange(len(scores)), _BINS))


def score_stability(stored: Mapping[str, Any], scores: Scores) -> float:
    binned = STORED.parse(stored)
    return stability(np.array(binned.shares), binned.bins(_score_column(scores), np.arange(len(scores))))


def _score_column(scores: Scores) -> Column:
    """The value, the positive class's probability, or of many classes the likeliest one's."""
    return Column("score", "number", scores[:, -1] if scores.shape[1] <= 2 else scores.max(axis=1))
