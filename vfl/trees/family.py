"""The family of SecureBoost: see `vfl.runtime.family`."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from parties.errors import InputError
from parties.net import Network, Roster
from parties.party import Holder
from parties.workers import Workers
from vfl.objectives.metrics import Metrics
from vfl.plan.events import Notice, Progress
from vfl.plan.level import built_in_levels
from vfl.plan.terms import Modules
from vfl.runtime.family import Scorer
from vfl.runtime.loop import EpochTracker, run_epochs
from vfl.runtime.rows import RowSplit, SelectsColumns, check_roles, common_rows
from vfl.runtime.session import Fitted, TrainingSession
from vfl.runtime.undertraining import poor_result
from vfl.store.checkpoints import Checkpoint
from vfl.store.folders import PartyModel
from vfl.trees import disclosure, prediction
from vfl.trees.bins import Bins, Tensors
from vfl.trees.boosting import (
    ActiveBooster,
    Data,
    PassiveBooster,
    check_own_trees,
    check_sample,
    few_trees,
)
from vfl.trees.columns import rarity, tree_columns, tree_values
from vfl.trees.importance import by_party
from vfl.trees.objective import LabelledRows
from vfl.trees.shared import training as on_shares
from vfl.trees.shared.prediction import SharedScorer
from vfl.trees.terms import BoostTerms

disclose = disclosure.disclose
local_model = prediction.local_model
fallback = local_model  # its released name


def check(terms: BoostTerms, roster: Roster, party: Holder, modules: Modules) -> None:
    # Another level's protocol is for networks, so trees could not keep its promises.
    level = terms.level
    if not (level.sends_gradients or level.shares_optimizer) or level.name not in built_in_levels():
        raise InputError(
            f"SecureBoost runs at P1, P2, P3 or P4, not at {level.name}. Set one of those, "
            'or model = "split", '
            "which runs at every level."
        )
    if level.on_shares:
        on_shares.check(terms, roster)
    for option in sorted(terms.level.exchange_options):
        raise InputError(f"A level's {option} is for networks, and SecureBoost has no use for it. Remove it.")
    given = {"bottom": party.bottom, "optimizer": party.optimizer, "defenses": party.defenses or None}
    for key, value in given.items():
        if value is not None:
            raise InputError(f'"{party.name}" sets {key}, which SecureBoost cannot honour. Remove it.')
    for method in terms.methods:
        if not isinstance(method, SelectsColumns):
            raise InputError(f"SecureBoost takes no method but select_features. Remove {method.kind}.")
    if terms.align.top_k > 1:
        raise InputError("SecureBoost needs one partner row for each row. Set top_k = 1.")
    check_roles(terms, roster, party)


def scorer(net: Network, workers: Workers, terms: BoostTerms, part: PartyModel, modules: Modules) -> Scorer:
    if terms.level.on_shares:
        return SharedScorer(net, workers, part)
    return prediction.TreeScorer(net, workers, terms, part, modules)


def train(session: TrainingSession) -> Fitted:
    net, terms, init = session.net, cast(BoostTerms, session.spec.terms), session.spec.init
    if init and (terms.level.on_shares or init.model["format"] == prediction.SHARED_FORMAT):
        raise InputError(
            "Trees at P3 and P4 can neither start from an earlier model nor be one. Leave init out."
        )
    rows = common_rows(session, rarity(session.spec.party), partial(_select, session, terms))
    check_sample(terms, rows.counts["train"])
    bins, data, checkpoint = _prepare(session, terms, rows)
    tracker = EpochTracker(terms, terms.rounds, session, checkpoint)

    def show(done: int) -> None:
        net.notify(Progress("Training", done, terms.rounds))

    labels, baseline = _labels(terms, rows) if net.is_active else None, Metrics()
    session.warn(few_trees(terms) if labels else [])
    grow = on_shares.train if terms.level.on_shares else _grow
    tensors, details = grow(session, terms, data, labels, tracker, show)
    trees = tracker.best_epoch + (int(init.model["trees"]) if init else 0)
    if labels:
        importance = cast(dict[str, dict[str, float]], details.get("importance"))
        if importance and not any(party["splits"] for party in importance.values()):
            net.notify(
                Notice("No tree found a split, so all rows score alike. Lower min_node_size or min_gain.")
            )
        if terms.baseline:
            baseline, alone = _train_alone(session, terms, data, labels)
            tensors |= {prediction.ALONE + name: array for name, array in alone.items()}
        rival = {} if terms.align.hides_rows else baseline  # which was then measured on other rows
        session.warn(poor_result(labels[1].target, labels[1].y, tracker.metrics, rival))
    scores, y = tracker.scores, rows.y_validation
    return Fitted(
        rows.preprocessor,
        rows.target,
        {"format": prediction.SHARED_FORMAT if terms.level.on_shares else prediction.FORMAT, "trees": trees},
        tensors | bins.tensors(),
        disclose(terms, net.roster, rows.common.method),
        rows.counts,
        tracker.history,
        tracker.metrics,
        baseline,
        {"trees": trees, **rows.task, **details},
        None if scores is None or y is None else (scores, y, rows.validation_weights),
    )


def _grow(
    session: TrainingSession,
    terms: BoostTerms,
    data: Data,
    labels: tuple[LabelledRows, LabelledRows] | None,
    tracker: EpochTracker,
    show: Callable[[int], None],
) -> tuple[Tensors, dict[str, object]]:
    """At P1 or P2: this party's part of the model, and further keys of its report."""
    net, init = session.net, session.spec.init
    earlier = int(init.model["trees"]) if init else 0
    first = prediction.TreeScorer(net, session.workers, terms, init, {}) if init else None
    with net.phase("prepare"):
        margins = first.margins(data.x) if first else None
    with session.stage("train"):
        if labels is None:
            passive = PassiveBooster(terms, data, net.active, session.workers)
            if first:
                passive.start_from(first.model.rules, earlier)
            run_epochs(passive, tracker, show)
            return passive.rules.first(earlier + tracker.best_epoch).tensors(), {}
        with closing(ActiveBooster(terms, data, labels, net.passives, session.workers)) as active:
            if first and first.model.forest and margins is not None:
                active.start_from(first.model.forest, first.model.rules, margins)
            run_epochs(active, tracker, show)
    trees = earlier + tracker.best_epoch
    return _model(active, trees), {"importance": by_party(active.forest.first(trees), net.roster)}


def _select(session: TrainingSession, terms: BoostTerms, rows: RowSplit) -> RowSplit:
    for method in terms.methods:
        rows = cast(SelectsColumns, method).select(session, rows)
    return rows


def _prepare(
    session: TrainingSession, terms: BoostTerms, rows: RowSplit
) -> tuple[Bins, Data, Checkpoint | None]:
    count, kinds = len(rows.train), tree_columns(rows.preprocessor)
    if session.net.is_active:
        check_own_trees(terms, session.net.name, len(kinds))
    positions = rows.common.places(np.concatenate([rows.train, rows.validation]))
    x = tree_values(rows.preprocessor, session.table, positions)
    labels = [
        y for y in (rows.y_train, rows.y_validation, rows.weights, rows.validation_weights) if y is not None
    ]
    directions = np.array([session.table.directions.get(kind.name, 0) for kind in kinds], np.int64)
    _, checkpoint = session.begin(x.T, *labels)
    del session.table  # its bins are all that is needed now
    init = session.spec.init
    bins = Bins.read(init.tensors) if init else Bins.fit(x[:count], kinds, terms.max_bins)
    if session.spec.record:
        session.kept |= {"x": x[:count], "y": rows.y_train, "columns": [kind.name for kind in kinds]}
    return bins, Data(bins.apply(x), replace(bins.columns, monotone=directions), count), checkpoint


def _labels(terms: BoostTerms, rows: RowSplit) -> tuple[LabelledRows, LabelledRows]:
    target, y, y_validation = rows.target, rows.y_train, rows.y_validation
    assert target is not None
    assert y is not None
    assert y_validation is not None
    weights = target.weights(terms.class_weight, y)
    return LabelledRows(target, y, weights, rows.weights), LabelledRows(
        target, y_validation, weights, rows.validation_weights
    )


def _train_alone(
    session: TrainingSession, terms: BoostTerms, data: Data, labels: tuple[LabelledRows, LabelledRows]
) -> tuple[Metrics, Tensors]:
    booster, tracker = (
        ActiveBooster(terms, data, labels),
        EpochTracker(terms, session.last_epoch or terms.rounds),
    )
    run_epochs(
        booster,
        tracker,
        lambda done: session.net.notify(Progress("Training alone, to compare", done, terms.rounds)),
    )
    return tracker.metrics, _model(booster, tracker.best_epoch)


def _model(booster: ActiveBooster, trees: int) -> Tensors:
    return booster.forest.first(trees).tensors() | booster.rules.first(trees).tensors()
