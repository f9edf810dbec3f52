"""A network's training under reveal = "count": see `vfl.runtime.hidden_rows`."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from vfl.mpc import metrics
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.fixed import Shared, join
from vfl.mpc.integers import divide, fit, known, plus
from vfl.networks import learner
from vfl.networks.learner import TrainingData
from vfl.networks.protocols.shares.prediction import SharedRows
from vfl.networks.protocols.shares.roles import OnShares
from vfl.networks.role import Batch
from vfl.networks.stages import Built, Prepared
from vfl.objectives.losses import Floats, Labels
from vfl.plan.batches import Plan
from vfl.runtime import hidden_rows
from vfl.runtime.loop import EpochTracker

_FACTOR_BITS = 12


@dataclass(frozen=True)
class _JoinedData(TrainingData):
    def batch(self, plan: Plan, index: int, progress: float = 0.0) -> Batch:
        return Batch(index, self.x[plan.batch(index)], None, progress)


def labelled(stage: Prepared) -> tuple[Labels, Floats] | None:
    """The active party's labels and weights. Those average 1 over all its rows, with 0 for no label."""
    rows = stage.rows
    if rows.y_train is None or rows.y_validation is None:
        return None
    y, weights = hidden_rows.labelled(
        (rows.y_train, rows.y_validation), (rows.weights, rows.validation_weights)
    )
    return y, weights * len(rows.common) / weights.sum()


def _lightened(mpc: Arithmetic, labels: NDArray[np.uint32], expected: float) -> NDArray[np.uint32]:
    """Scales the weights down where they add up to more than the active party `expected`.

    They do where the common rows hold most of the labels, and every step would then be too long.
    """
    heaviest = (1 << 11) - 1
    (weights,) = fit(mpc, len(labels) * heaviest, Shared(labels[:, :1].astype(np.uint64), 0, heaviest, 32))
    total = plus(mpc, weights.like(weights.words.sum(keepdims=True)), 1)
    wanted = known(mpc, [[round(expected * 2**_FACTOR_BITS)]], total.bound * 2**_FACTOR_BITS)
    factor = divide(mpc, wanted, total, _FACTOR_BITS, 2**_FACTOR_BITS)
    product = mpc.multiply(weights, factor, heaviest << _FACTOR_BITS)
    (scaled,) = mpc.widen(mpc.truncate(replace(product, bits=_FACTOR_BITS, bound=heaviest), 0))
    return np.hstack([scaled.words.astype(np.uint32), labels[:, 1:]])


def train(stage: Built, tracker: EpochTracker) -> None:
    role, net, loss, own = cast(OnShares, stage.role), stage.net, stage.loss, labelled(stage)
    predictor, session = role.predictor, stage.session
    forms: dict[str, list[tuple[int, type[np.generic]]]] = {
        name: [(bottom.inputs, predictor.narrow_type)]
        for name, bottom in stage.context.shapes.bottoms.items()
    }
    forms[net.roster.active] += [
        (1 + loss.outputs, np.uint32),
        (metrics.answer_columns(loss.classes), np.uint32),
    ]

    def tables() -> hidden_rows.Tables:
        x = np.concatenate([predictor.narrowed(part) for part in (stage.data.x, stage.data.x_validation)])
        return [x] if own is None else [x, role.label_table(*own), metrics.answers(*own, loss.classes)]

    joined = hidden_rows.join(session, role.mpc, forms, tables)
    _, labels, answers = joined[net.roster.active]
    count = stage.plan.rows
    mean = 0.0 if own is None else float(role.label_table(*own)[:, 0].sum()) / len(stage.rows.common)
    labels = np.r_[_lightened(role.mpc, labels[:count], count * mean), labels[count:]]
    rows = SharedRows({name: tables[0] for name, tables in joined.items()}, labels=labels)
    learner.train(role, _JoinedData(rows, rows[:0]), stage.plan, tracker)

    def outputs(held_out: slice) -> Shared:
        parts = [role.mpc.truncate(part, metrics.OUTPUT_BITS) for part in predictor.outputs(rows[held_out])]
        whole = join(role.mpc.widen(*parts), 0)
        return replace(whole, bits=0, bound=whole.bound * 2**metrics.OUTPUT_BITS)

    unit = stage.rows.target.scale if stage.rows.target else 1.0
    tracker.history[-1] |= hidden_rows.validate(
        session, role.mpc, outputs, answers, loss.classes, own and own[1], unit
    )
