"""A party's rows beyond those that training uses."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.errors import InputError
from vfl.networks.stages import Prepared
from vfl.runtime.rowset import Indices


@dataclass(frozen=True)
class Spare:
    """Rows in a secret order. The first `len(y)` have a label."""

    x: Tensor
    y: Tensor


def spare_rows(stage: Prepared, *, unlabelled_common: bool = True) -> Spare:
    """The rows that a partner lacks, and the common ones with no label. Never a validation row."""
    table, rows = stage.session.table, stage.rows
    free = table.representative == np.arange(len(table))
    free[rows.common.places()] = False
    free[rows.common.places(rows.unlabelled)] = unlabelled_common
    places = np.flatnonzero(free)
    places = places[stage.stream("spare rows").permutation(len(places))]
    known = _has_label(stage, places)
    y = rows.target.encode(table, places[known]) if rows.target else np.empty(0)
    return Spare(features_at(stage, np.concatenate([places[known], places[~known]])), torch.tensor(y))


def features_at(stage: Prepared, places: Indices) -> Tensor:
    return torch.from_numpy(stage.rows.preprocessor.transform(stage.session.table, places))


def unlabelled_common(stage: Prepared) -> Tensor:
    return features_at(stage, stage.rows.common.places(stage.rows.unlabelled))


def _has_label(stage: Prepared, places: Indices) -> NDArray[np.bool_]:
    """A class that no common row has is no class of the model, and counts as no label."""
    table, target = stage.session.table, stage.rows.target
    if target is None or table.labels is None:
        return np.zeros(len(places), bool)
    codes = table.labels.cells.codes[places]
    if not target.classes:
        return np.asarray((codes >= 0) & np.isfinite(table.labels.numbers[codes]))
    usable = []
    for code, first in zip(*np.unique(codes, return_index=True), strict=True):
        try:
            target.encode(table, places[first : first + 1])
            usable.append(code)
        except InputError:
            continue
    return np.isin(codes, usable)


def as_targets(stage: Prepared, y: Tensor) -> Tensor:
    """Labels in the form of the link's results."""
    return torch.from_numpy(stage.loss.targets(y.numpy())).float()
