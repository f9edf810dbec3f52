"""The family of splitVFL and aggVFL: see `vfl.training.family`."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, cast

from parties.errors import InputError
from parties.net import Roster
from parties.party import Holder
from vfl.levels.protocols import protocol_of
from vfl.levels.role import Design
from vfl.nn.building import DEFAULT_HEAD, stand_in
from vfl.nn.layers import flatten, split_frozen
from vfl.plan.batch_rule import least_rows, widths
from vfl.plan.batches import Plan
from vfl.plan.disclosure import EVERYONE, Disclosure, Fact, Topic, active_learns, limits
from vfl.plan.events import Progress
from vfl.plan.terms import NetworkTerms
from vfl.training import loop, stored
from vfl.training.alone import train_alone
from vfl.training.defending import Defended, check_defenses, disclose_defenses, guard_of
from vfl.training.family import Fitted
from vfl.training.method import Method
from vfl.training.referee import Referee
from vfl.training.rows import check_roles, disclose_rows
from vfl.training.run import Run, prepare_run
from vfl.training.session import Session
from vfl.training.undertraining import few_steps, poor_result

scorer = stored.NetworkScorer
fallback = stored.fallback


def check(terms: NetworkTerms, roster: Roster, party: Holder, modules: Mapping[str, Any]) -> None:
    check_roles(terms, roster, party)
    if terms.early_stopping and terms.level.on_shares:
        raise InputError(
            f"{terms.level.name} opens no loss in training, so it cannot stop early. Set epochs, or use P2."
        )
    if terms.align.top_k > 1 and terms.level.name != "P1":
        raise InputError('One-to-many linkage (top_k above 1) runs at P1. Set level = "P1", or top_k = 1.')
    head = []
    if party.name == roster.active and terms.model == "split":
        given = modules.get("head")
        head = list(flatten(stand_in(DEFAULT_HEAD if given is None else given, "The head")))
    passes_through = party.bottom is None and party.name == roster.active and terms.model == "split"
    bottom = (
        [] if passes_through else split_frozen(stand_in(party.bottom, f'The bottom of "{party.name}"'))[1]
    )
    design = Design(party.name, bottom, head, party.optimizer is not None, bool(party.defenses))
    protocol_of(terms.level).check(terms, roster, design)
    check_defenses(terms, roster, party)
    for method in _methods(terms):
        method.check(terms, roster)


def train(session: Session) -> Fitted:
    net = session.net
    with net.phase("prepare"):
        run = prepare_run(session, guard_of(session.order.party))
        defended = Defended(run)
        methods = _methods(run.terms)
        for method in methods:
            method.prepare(run)
        if not methods:
            del session.table  # its prepared features are all that is needed now
        run.build()
    if net.is_active:
        session.warn(short_run(run.terms, run.plan))
    referee = Referee(run.terms, run.plan.epochs, session, run.checkpoint)
    defended.count_releases(referee)
    with session.stage("train"):
        role = protocol_of(run.terms.level).trainer(run.side, run.plan)
        for method in methods:
            role = method.wrap(run, role)
        loop.train(role, run.feed, run.plan, referee, run.checkpoint.tensors if run.checkpoint else None)
        if run.terms.level.on_shares:  # the one time that validation predictions are opened
            referee.history[-1] |= loop.validate(role, run.feed)
    with net.phase("conclude"):
        for method in methods:
            method.conclude(run, role)
        role.close()
    run.feed = defended.own_feed()
    metrics, baseline = _metrics(referee.history[referee.best_epoch - 1]), _baseline(run)
    if run.feed.target and run.feed.y_validation is not None:
        session.warn(poor_result(run.feed.target, run.feed.y_validation, metrics, baseline))
    model, tensors = stored.describe_run(run, role.weights())
    return Fitted(
        dataclasses.replace(run.rows.preprocessor, unused=tuple(run.unused_columns)),
        run.rows.target,
        model,
        tensors,
        _disclosure(run.terms, net.roster, run, defended.facts()),
        run.rows.counts,
        referee.history,
        metrics,
        baseline,
        {"batch_size": run.plan.smallest_batch, **run.rows.task, **defended.report(), **run.details},
    )


def short_run(terms: NetworkTerms, plan: Plan) -> list[str]:
    local_steps = getattr(getattr(terms.level, "schedule", None), "steps", 1)
    return few_steps(plan.epochs * plan.batches * local_steps, plan.epochs)


def disclose(terms: NetworkTerms, roster: Roster, parties: Iterable[Holder] = ()) -> Disclosure:
    """Before any run. `parties` are those whose own defences the reader may know."""
    return _disclosure(terms, roster, None, [fact for party in parties for fact in disclose_defenses(party)])


def _disclosure(terms: NetworkTerms, roster: Roster, run: Run | None, defenses: list[Fact]) -> Disclosure:
    facts = disclose_rows(terms, roster, run.rows.alignment.method if run else None)
    facts.append(
        Fact(
            EVERYONE,
            "The agreed terms, each batch's rows, the kind of task and its number of classes, the kinds and "
            "sizes of every party's trained layers (and so its number of prepared features), and how long "
            "each step takes.",
        )
    )
    facts += active_learns(roster, "The predictions for validation rows and for every row that it scores.")
    facts += protocol_of(terms.level).disclose(terms, roster)
    for method in _methods(terms):
        facts += method.disclose(terms, roster)
    if run:
        facts += _disclose_batches(run)
    elif terms.allow_small_batches and terms.level.gradient_receivers:
        facts += limits("allow_small_batches is set: a small batch's gradient gives away its rows.")
    model = "splitVFL" if terms.model == "split" else "aggVFL"
    return Disclosure.of(f"Who learns what: {model} at {terms.level.name}", facts + defenses)


def _disclose_batches(run: Run) -> list[Fact]:
    roster, shapes, rows, facts = run.net.roster, run.side.shapes, run.plan.smallest_batch, []
    for name, width in widths(run.terms, roster, shapes).items():
        text = f'Each batch has {rows:,} rows or more, and gives "{name}" {width:,} equations in them.'
        if rows < least_rows(roster, shapes, width):
            text += " That is too few rows: treat them as exposed to that party."
            topic = Topic.COLUMNS if name == roster.active else Topic.LABELS
            facts.append(Fact(topic, f'In this run the batches are too small to hide rows from "{name}".'))
        facts += limits(text)
    return facts + limits(*run.exposures)


def _baseline(run: Run) -> dict[str, float]:
    if not (run.net.is_active and run.terms.baseline):
        return {}
    run.net.notify(Progress("Training alone, to compare"))
    module, figures = train_alone(run)
    if run.alone is None and run.terms.level.name != "P4":  # whose folder holds only shares, unless asked
        run.alone = module
    return _metrics(figures)


def _metrics(figures: Mapping[str, float]) -> dict[str, float]:
    return {name: figures[name] for name in ("auc", "accuracy", "rmse") if name in figures}


def _methods(terms: NetworkTerms) -> tuple[Method, ...]:
    return cast(tuple[Method, ...], terms.methods)
