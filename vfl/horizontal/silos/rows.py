"""From a silo's table to its prepared rows, in the features and classes that all silos agree on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data import Preprocessor, Table, Target
from parties.data.parse.hashed_ids import HashedIds
from parties.data.vectors import Rows
from parties.errors import InputError
from psi.keys import order
from vfl.horizontal.silos.columns import agree_columns
from vfl.horizontal.silos.labels import agree_target
from vfl.horizontal.silos.pool import Pool
from vfl.horizontal.terms import FedTerms
from vfl.objectives.losses import Floats, Loss
from vfl.objectives.metrics import loss_of
from vfl.runtime.rowset import prepared_features
from vfl.runtime.session import TrainingSession


@dataclass(frozen=True)
class SiloRows:
    preprocessor: Preprocessor
    target: Target
    loss: Loss
    x: NDArray[np.float32]
    y: NDArray[Any]
    x_validation: NDArray[np.float32]
    y_validation: NDArray[Any]
    counts: dict[str, int]  # of all silos' rows


def prepare(session: TrainingSession, pool: Pool, terms: FedTerms) -> SiloRows:
    usable, unlabelled = _usable(session.table)
    held_out = min(round(terms.validation_fraction * len(usable)), len(usable) - 1)
    train, validation = np.split(usable.astype(np.int64), [len(usable) - held_out])
    totals = pool.count([len(train), held_out, unlabelled]).tolist()
    counts = {"aligned": 0} | dict(zip(("train", "validation", "unlabelled"), totals, strict=True))
    if terms.early_stopping and not counts["validation"]:
        raise InputError(
            "early_stopping watches the validation rows, and there are none. Raise validation_fraction."
        )
    preprocessor, table = agree_columns(pool, session.table, train, counts["train"])
    session.warn(preprocessor.notes)
    target = agree_target(pool, table, usable, terms.task)
    session.warn(target.doubts(table, usable, terms.task))
    x, x_validation = (
        prepared_features(preprocessor, table, rows, session.spec.folder) for rows in (train, validation)
    )
    y, y_validation = target.encode(table, train), target.encode(table, validation)
    loss = loss_of(target).weighted(_class_weights(pool, target, terms.class_weight, y))
    return SiloRows(preprocessor, target, loss, x, y, x_validation, y_validation, counts)


def _usable(table: Table) -> tuple[Rows, int]:
    """The rows with an ID and a label, in the order of a hash of the ID; and how many lack only the label."""
    assert table.labelled is not None
    hashed = HashedIds.of(table.ids)
    rows = hashed.rows(order(hashed.digests))
    if not (labelled := table.labelled[rows]).any():
        raise InputError(f"{table.source} has no row with a label. Fill its labels, or leave this silo out.")
    return rows[labelled], int((~labelled).sum())


def _class_weights(pool: Pool, target: Target, class_weight: Any, y: NDArray[Any]) -> Floats | None:
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and target.classes:  # "balanced" is by all silos' rows
        counts = pool.count(np.bincount(y, minlength=len(target.classes)))
        y = np.repeat(np.arange(len(counts), dtype=np.int16), counts)
    return target.weights(class_weight, y)
