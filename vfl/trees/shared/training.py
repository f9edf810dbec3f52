"""One party's training on shares, from its binned rows to what its folder keeps."""

from collections.abc import Callable
from typing import cast

import numpy as np

from parties.errors import InputError
from parties.net import Roster
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.backends import backend_for
from vfl.mpc.integers import WHOLE
from vfl.runtime.hidden_rows import HiddenRows
from vfl.runtime.loop import EpochTracker, run_epochs
from vfl.runtime.session import TrainingSession
from vfl.trees.bins import Tensors
from vfl.trees.boosting import Data, validation_metrics
from vfl.trees.objective import LabelledRows
from vfl.trees.shared.boosting import SharedBooster
from vfl.trees.shared.candidates import candidates
from vfl.trees.shared.forest import share_candidates
from vfl.trees.shared.gradients import Targets, check_weights
from vfl.trees.shared.hidden_rows import JoinedRows
from vfl.trees.shared.opening import open_importance, open_splits
from vfl.trees.shared.shapes import MAX_DEPTH, MAX_PENALTY, MAX_TREES, Outline, Shapes, agree_shapes
from vfl.trees.terms import BoostTerms


def check(terms: BoostTerms, roster: Roster) -> None:
    level = terms.level.name
    if terms.early_stopping:
        raise InputError(
            f"{level} opens no loss in training, so it cannot stop early: when it stopped would tell of the "
            "labels. Set epochs, or use P2."
        )
    if terms.goss:
        raise InputError(
            f"goss samples rows by their gradients, which {level} hides: "
            "the sample would tell of the labels. "
            "Remove it, or use P2."
        )
    if terms.level.tunes_optimizer:
        raise InputError("A level's momentum is for networks, and SecureBoost has no use for it. Remove it.")
    for name, value, most in (
        ("epochs", terms.rounds, MAX_TREES),
        ("max_depth", terms.max_depth, MAX_DEPTH),
        ("l1", terms.l1, MAX_PENALTY),
        ("l2", terms.l2, MAX_PENALTY),
    ):
        if value > most:
            raise InputError(f"At {level}, {name} can be {most:,} at most. Lower it, or use P2.")
    backend_for(roster).check(level)


def few_rows(shapes: Shapes) -> list[str]:
    """A warning where P3 may open more splits than there are labels."""
    splits = shapes.terms.rounds * (shapes.leaves - 1)
    if not shapes.terms.level.opens_final_weights or shapes.rows >= splits:
        return []
    return [
        f"P3 opens up to {splits:,} splits, which can say much of the labels of only {shapes.rows:,} "
        "training "
        "rows. Use level P4, which opens none, or lower epochs or max_depth."
    ]


def train(
    session: TrainingSession,
    terms: BoostTerms,
    data: Data,
    labels: tuple[LabelledRows, LabelledRows] | None,
    tracker: EpochTracker,
    show: Callable[[int], None],
) -> tuple[Tensors, dict[str, object]]:
    """This party's part of the model, and further keys of its report. Only the active party has `labels`."""
    net, (training, validation) = session.net, labels or (None, None)
    hidden = (
        cast(HiddenRows, session.division.common) if session.division and terms.align.hides_rows else None
    )
    if training and validation and hidden:
        training = training.followed_by(validation)
    if training:
        check_weights(training)
    own = Outline(
        (len(data.columns),), bool(data.columns.directions.any()), training.loss.classes if training else 0
    )
    details: dict[str, object] = {}
    with net.phase("prepare"):
        sizes = (
            (hidden.training, hidden.matching.sizes[net.roster.active]) if hidden else (data.training_rows, 0)
        )
        shapes = agree_shapes(net, terms, sizes[0], own, sizes[1])
    session.warn(few_rows(shapes) if training else [])
    with session.stage("train"):
        mpc = backend_for(net.roster).open(net, session.workers, WHOLE)
        booster, joined = _booster(session, mpc, shapes, data, training)
        run_epochs(booster, tracker, show)
        forest, gains = booster.forest(), booster.gains
        del booster  # and with it the encrypted candidates
        tracker.history[-1] |= joined.validate(forest) if joined else {}
        if terms.level.opens_final_weights:
            if importance := open_importance(mpc, shapes, forest, gains):
                details["importance"] = importance
            forest = open_splits(mpc, forest)
        # The one time that validation predictions are opened.
        held_out = data.x[len(data.x) if joined else data.training_rows :]
        scores = forest.scores(mpc, held_out, validation.loss if validation else None)
        mpc.close()
    if validation and scores is not None and len(scores):
        tracker.scores = scores
        tracker.history[-1] |= validation_metrics(validation, scores)
    return forest.tensors(), details


def _booster(
    session: TrainingSession, mpc: Arithmetic, shapes: Shapes, data: Data, labels: LabelledRows | None
) -> tuple[SharedBooster, JoinedRows | None]:
    net, x = session.net, data.x if shapes.joined_from else data.x[: shapes.rows]
    rules, _ = offered = candidates(x, data.columns, shapes.widths[net.roster.holders.index(net.name)])
    sides = np.hstack([rules.sides(x[s : s + 4096]) for s in range(0, len(x), 4096)]).view(np.uint8)
    uses = shapes.terms.rounds * (shapes.leaves - 1)
    if not shapes.joined_from:
        inputs = share_candidates(mpc, sides, shapes.widths, uses)
        return SharedBooster(mpc, shapes, offered, inputs, Targets.of(shapes, labels)), None
    joined = JoinedRows(session, mpc, shapes, sides, labels)
    return SharedBooster(mpc, shapes, offered, joined.inputs(uses), joined.targets()), joined
