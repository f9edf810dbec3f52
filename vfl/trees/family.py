"""The family of SecureBoost: see `vfl.training.family`."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, cast

import numpy as np

from parties.errors import InputError
from parties.net import Roster
from parties.party import Holder
from vfl.plan.events import Notice, Progress
from vfl.store.checkpoints import Checkpoint
from vfl.training.family import Fitted
from vfl.training.referee import Referee
from vfl.training.rows import Rows, check_roles, common_rows
from vfl.training.session import Session
from vfl.training.undertraining import poor_result
from vfl.trees import disclosure, prediction
from vfl.trees.bins import Bins, Tensors
from vfl.trees.boosting import (
    ActiveBooster,
    Data,
    PassiveBooster,
    boost,
    check_own_trees,
    check_sample,
    few_trees,
)
from vfl.trees.columns import rarity, tree_columns, tree_values
from vfl.trees.importance import by_party
from vfl.trees.objective import Objective
from vfl.trees.terms import BoostTerms

disclose = disclosure.disclose
scorer = prediction.TreeScorer
fallback = prediction.fallback


def check(terms: BoostTerms, roster: Roster, party: Holder, modules: Mapping[str, Any]) -> None:
    if terms.level.name not in ("P1", "P2"):
        raise InputError(
            f'SecureBoost runs at P1 or P2, not at {terms.level.name}. Set level = "P2", or model = "split", '
            "which runs at every level."
        )
    for option in ("compression", "schedule"):
        if getattr(terms.level, option, None) is not None:
            raise InputError(
                f"A level's {option} is for networks, and SecureBoost has no use for it. Remove it."
            )
    given = {"bottom": party.bottom, "optimizer": party.optimizer, "defenses": party.defenses or None}
    for key, value in given.items():
        if value is not None:
            raise InputError(f'"{party.name}" sets {key}, which SecureBoost cannot honour. Remove it.')
    if terms.align.top_k > 1:
        raise InputError("SecureBoost needs one partner row for each row. Set top_k = 1.")
    check_roles(terms, roster, party)


def train(session: Session) -> Fitted:
    net, terms = session.net, cast(BoostTerms, session.order.terms)
    rows = common_rows(session, rarity(session.order.party))
    check_sample(terms, len(rows.train))
    bins, data, checkpoint = _prepare(session, terms, rows)
    referee = Referee(terms, terms.rounds, session, checkpoint)
    state = checkpoint.tensors if checkpoint else None

    def show(done: int) -> None:
        net.notify(Progress("Training", done, terms.rounds))

    details: dict[str, Any] = {}
    baseline: dict[str, float] = {}
    if net.is_active:
        session.warn(few_trees(terms))
        objectives = _objectives(terms, rows)
        with (
            session.stage("train"),
            closing(ActiveBooster(terms, data, objectives, net.passives, session.workers, state)) as active,
        ):
            boost(active, referee, show)
        tensors = _model(active, referee)
        details["importance"] = by_party(active.forest.first(referee.best_epoch), net.roster)
        if not any(party["splits"] for party in details["importance"].values()):
            net.notify(
                Notice("No tree found a split, so all rows score alike. Lower min_node_size or min_gain.")
            )
        if terms.baseline:
            baseline, alone = _train_alone(session, terms, data, objectives)
            tensors |= {prediction.ALONE + name: array for name, array in alone.items()}
        session.warn(poor_result(objectives[1].target, objectives[1].y, _metrics(referee), baseline))
    else:
        with session.stage("train"):
            passive = PassiveBooster(terms, data, net.active, session.workers, state)
            boost(passive, referee, show)
        tensors = passive.rules.first(referee.best_epoch).tensors()
    return Fitted(
        rows.preprocessor,
        rows.target,
        {"format": prediction.FORMAT, "trees": referee.best_epoch},
        tensors | bins.tensors(),
        disclose(terms, net.roster, rows.alignment.method),
        rows.counts,
        referee.history,
        _metrics(referee),
        baseline,
        {"trees": referee.best_epoch, **rows.task, **details},
    )


def _prepare(session: Session, terms: BoostTerms, rows: Rows) -> tuple[Bins, Data, Checkpoint | None]:
    count, kinds = len(rows.train), tree_columns(rows.preprocessor)
    if session.net.is_active:
        check_own_trees(terms, session.net.name, len(kinds))
    positions = rows.alignment.positions[np.concatenate([rows.train, rows.validation])]
    x = tree_values(rows.preprocessor, session.table, positions)
    labels = [y for y in (rows.y_train, rows.y_validation) if y is not None]
    _, checkpoint = session.begin(x.T, *labels)
    del session.table  # its bins are all that is needed now
    bins = Bins.fit(x[:count], kinds, terms.max_bins)
    if session.order.record:
        session.kept |= {"x": x[:count], "y": rows.y_train, "columns": [kind.name for kind in kinds]}
    return bins, Data(bins.apply(x), bins.columns, count), checkpoint


def _objectives(terms: BoostTerms, rows: Rows) -> tuple[Objective, Objective]:
    target, y, y_validation = rows.target, rows.y_train, rows.y_validation
    assert target is not None
    assert y is not None
    assert y_validation is not None
    weights = target.weights(terms.class_weight, y)
    return Objective(target, y, weights), Objective(target, y_validation, weights)


def _train_alone(
    session: Session, terms: BoostTerms, data: Data, objectives: tuple[Objective, Objective]
) -> tuple[dict[str, float], Tensors]:
    booster, referee = ActiveBooster(terms, data, objectives), Referee(terms, terms.rounds)
    boost(
        booster,
        referee,
        lambda done: session.net.notify(Progress("Training alone, to compare", done, terms.rounds)),
    )
    return _metrics(referee), _model(booster, referee)


def _model(booster: ActiveBooster, referee: Referee) -> Tensors:
    trees = referee.best_epoch
    return booster.forest.first(trees).tensors() | booster.rules.first(trees).tensors()


def _metrics(referee: Referee) -> dict[str, float]:
    figures = referee.history[referee.best_epoch - 1]
    return {name: figures[name] for name in ("auc", "accuracy", "rmse") if name in figures}
