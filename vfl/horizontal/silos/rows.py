"""From a silo's table to its prepared rows, in the features and classes that all silos agree on."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

import psi
from parties.data import Preprocessor, Table, Target
from parties.data.parse.hashed_ids import HashedIds
from parties.data.vectors import Rows
from parties.errors import InputError
from psi.keys import order
from vfl.horizontal.silos.columns import agree_columns
from vfl.horizontal.silos.labels import agree_target
from vfl.horizontal.silos.pool import Pool
from vfl.horizontal.terms import FedTerms
from vfl.nn.objective import Objective
from vfl.plan.outline import Task
from vfl.training.rows import features
from vfl.training.session import Session


@dataclass(frozen=True)
class Prepared:
    preprocessor: Preprocessor
    target: Target
    objective: Objective
    x: NDArray[np.float32]
    y: NDArray[Any]
    x_validation: NDArray[np.float32]
    y_validation: NDArray[Any]
    counts: dict[str, int]  # of all silos' rows


def prepare(session: Session, pool: Pool, terms: FedTerms) -> Prepared:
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
    as_they_are = psi.Alignment(np.arange(len(table)), "none", {})
    x, x_validation = (
        features(preprocessor, table, as_they_are, rows, session.order.folder) for rows in (train, validation)
    )
    y, y_validation = target.encode(table, train), target.encode(table, validation)
    objective = Objective(cast(Task, target.task), _class_weights(pool, target, terms.class_weight, y))
    return Prepared(preprocessor, target, objective, x, y, x_validation, y_validation, counts)


def _usable(table: Table) -> tuple[Rows, int]:
    """The rows with an ID and a label, in the order of a hash of the ID; and how many lack only the label."""
    assert table.labelled is not None
    hashed = HashedIds.of(table.ids)
    rows = hashed.rows(order(hashed.digests))
    if not (labelled := table.labelled[rows]).any():
        raise InputError(f"{table.source} has no row with a label. Fill its labels, or leave this silo out.")
    return rows[labelled], int((~labelled).sum())


def _class_weights(pool: Pool, target: Target, class_weight: Any, y: NDArray[Any]) -> torch.Tensor | None:
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and target.classes:  # "balanced" is by all silos' rows
        counts = pool.count(np.bincount(y, minlength=len(target.classes)))
        y = np.repeat(np.arange(len(counts), dtype=np.int16), counts)
    return torch.tensor(target.weights(class_weight, y), dtype=torch.float32)
