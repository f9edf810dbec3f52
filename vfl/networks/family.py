"""The family of splitVFL and aggVFL: see `vfl.runtime.family`."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, cast

from parties.errors import InputError
from parties.net import Roster
from parties.party import Holder
from vfl.compat.hooks import hooks_of
from vfl.networks import explaining, hidden_rows, inference, learner, linear, prediction, scorecard
from vfl.networks.assembly import build, choose_defaults, prepare, weigh_classes
from vfl.networks.baseline import train_baseline
from vfl.networks.defending import Defended, chain_of, check_defenses, disclose_defenses
from vfl.networks.method import Hooks, Method
from vfl.networks.modules.building import DEFAULT_HEAD, stand_in
from vfl.networks.modules.layers import describe, flatten, split_frozen
from vfl.networks.placing import device_of
from vfl.networks.role import ModuleDesign, protocol_of
from vfl.networks.stages import Built, Prepared, Trained
from vfl.objectives.metrics import Metrics
from vfl.plan.batch_rule import equations, least_rows
from vfl.plan.batches import Plan
from vfl.plan.disclosure import EVERYONE, Disclosure, Fact, Topic, active_learns, limits
from vfl.plan.events import Progress
from vfl.plan.options import to_json
from vfl.plan.terms import AdditiveTerms, Modules, NetworkTerms, ScorecardTerms
from vfl.runtime.loop import EpochTracker
from vfl.runtime.rows import check_roles, disclose_rows
from vfl.runtime.session import Fitted, TrainingSession
from vfl.runtime.undertraining import few_steps, poor_result
from vfl.statistics import counts
from vfl.store import schemas
from vfl.store.folders import PartyModel

scorer = prediction.NetworkScorer
local_model = prediction.local_model

_COMMONEST, _FEWEST_STOCK_STEPS = 0.95, 8

_Stage = TypeVar("_Stage", bound=Prepared)


def check(terms: NetworkTerms, roster: Roster, party: Holder, modules: Modules) -> None:
    check_roles(terms, roster, party)
    if terms.early_stopping and terms.level.on_shares:
        raise InputError(
            f"{terms.level.name} opens no loss in training, so it cannot stop early. Set epochs, or use P2."
        )
    if terms.align.top_k > 1 and not terms.level.exchanges_plainly:
        raise InputError('One-to-many linkage (top_k above 1) runs at P1. Set level = "P1", or top_k = 1.')
    if isinstance(terms, ScorecardTerms):
        scorecard.check(terms, party)
    elif party.spec.monotone:
        raise InputError(
            f'"{party.name}" sets monotone, which only SecureBoost and Scorecard can keep. Remove it.'
        )
    head = []
    if party.name == roster.active and not terms.additive:
        given = modules.get("head")
        head = list(flatten(stand_in(DEFAULT_HEAD if given is None else given, "The head")))
    passes_through = party.bottom is None and party.name == roster.active and not terms.additive
    bottom = (
        [] if passes_through else split_frozen(stand_in(party.bottom, f'The bottom of "{party.name}"'))[1]
    )
    own_optimizer = party.optimizer is not None or party.lr_scheduler is not None
    design = ModuleDesign(party.name, bottom, head, own_optimizer, bool(party.defenses))
    protocol_of(terms.level).check(terms, roster, design)
    check_defenses(terms, roster, party)
    for method in _methods(terms):
        method.check(terms, roster)
    if party.device is not None:
        device_of(party.device, party.name)
    if not party.preprocess:
        _check_untouched(terms, party)


def _check_untouched(terms: NetworkTerms, party: Holder) -> None:
    readers = [f"the method {method.kind}" for method in _methods(terms) if method.reads_features]
    defenses = chain_of(party).defenses if party.role == "passive" else ()
    readers += [f"the defence {each.kind}" for each in defenses if each.reads_features]
    readers += ["fuzzy alignment"] * (not terms.matches_ids)
    for reader in readers:
        raise InputError(
            f'"{party.name}" sets preprocess=False, and {reader} needs its features. Remove one.'
        )


def train(session: TrainingSession) -> Fitted:
    net, terms = session.net, cast(NetworkTerms, session.spec.terms)
    methods: list[Hooks] = hooks_of(_methods(terms))
    with net.phase("prepare"):
        defended = Defended(prepare(session, chain_of(session.spec.party)))
        prepared = _through(weigh_classes(defended.stage), [method.on_prepared for method in methods])
        prepared = choose_defaults(prepared)
        if not methods:
            del session.table  # its prepared features are all that is needed now
        context, plan, exposed = build(prepared)
    terms = prepared.terms
    if net.is_active:
        y = prepared.data.y
        classes = y.bincount().tolist() if y is not None and prepared.loss.classes else []
        session.warn(short_run(terms, plan, classes))
    tracker = EpochTracker(terms, plan.epochs, session, session.resumed)
    defended.count_releases(tracker, plan)
    with session.stage("train"):
        role = protocol_of(terms.level).trainer(context, plan)
        built = Built(**vars(prepared), context=context, plan=plan, role=role)
        if session.spec.init:
            _start_from(built, session.spec.init)
        built = linear.converging(_through(built, [method.on_built for method in methods]))
        built.role.model.observers = built.observers
        (hidden_rows.train if terms.align.hides_rows else _run)(built, tracker)
    with net.phase("conclude"):
        trained = Trained(**vars(built)).reporting(**built.role.details())
        trained = _through(trained, [method.on_trained for method in methods])
        inferred = inference.conclude(trained)
        trained.role.close()
    trained, baseline = _with_baseline(
        dataclasses.replace(trained, data=defended.with_true_labels(trained.data))
    )
    rows = trained.rows
    if trained.data.target and trained.data.y_validation is not None:
        rival = {} if terms.align.hides_rows else baseline  # which was then measured on other rows
        session.warn(poor_result(trained.data.target, trained.data.y_validation, tracker.metrics, rival))
    model, tensors = prediction.stored_form(trained)
    plan, scores, held = trained.plan, tracker.scores, trained.data.y_validation
    edges = (*(plan.batch(index).start for index in range(plan.batches)), plan.rows)
    return Fitted(
        trained.preprocessor,
        rows.target,
        model | inferred,
        tensors,
        _disclosure(terms, net.roster, trained, limits(*exposed) + defended.facts()),
        rows.counts,
        tracker.history,
        tracker.metrics,
        baseline,
        {"batch_size": trained.plan.smallest_batch, **rows.task, **defended.report(), **trained.details},
        None if scores is None or held is None else (scores, held, trained.data.validation_weights),
        edges if terms.level.gradient_receivers else (),
    )


def _run(stage: Built, tracker: EpochTracker) -> None:
    learner.train(stage.role, stage.data, stage.plan, tracker)
    if stage.terms.level.on_shares:  # the one time that validation predictions are opened
        tracker.scores = learner.validation_scores(stage.role, stage.data)
        tracker.history[-1] |= learner.validation_metrics(stage.data, tracker.scores)


def _start_from(stage: Built, init: PartyModel) -> None:
    model, shapes = stage.context.model, stage.context.shapes
    layers = [describe(model.bottom), describe(model.head)]
    if shapes != schemas.read_shapes(init.model["shapes"]) or to_json(layers) != [
        init.model["bottom"],
        init.model["head"],
    ]:
        raise InputError(
            "init has other layers than this run would train. Give the head, bottom, embedding_size, "
            "methods, "
            "weight_decay and level that it was trained with."
        )
    stage.role.start_from(prediction.joint_weights(init))


def _through(stage: _Stage, hooks: Iterable[Callable[[_Stage], _Stage]]) -> _Stage:
    for hook in hooks:
        if type(result := hook(stage)) is not type(stage):
            raise InputError(
                f"{hook.__qualname__} returned {type(result).__name__}. A hook returns the stage that it was "
                "given, or dataclasses.replace(stage, ...)."
            )
        stage = result
    return stage


def short_run(terms: NetworkTerms, plan: Plan, classes: Sequence[int] = ()) -> list[str]:
    """`classes` counts each class's rows. The stock linear model needs few steps, unless one is rare."""
    is_balanced = max(classes, default=0) <= _COMMONEST * sum(classes)
    if plan.is_stock and terms.additive and is_balanced and plan.epochs * plan.batches >= _FEWEST_STOCK_STEPS:
        return []
    return few_steps(plan.epochs * plan.batches * terms.level.updates_per_step, plan.epochs)


def disclose(terms: NetworkTerms, roster: Roster, parties: Sequence[Holder] = ()) -> Disclosure:
    """Before any run. `parties` are those whose own keys the reader may know."""
    own = [fact for party in parties for fact in disclose_defenses(party)]
    sharing = [party.name for party in parties if "statistics" in party.spec.share]
    own += counts.disclose(roster) * (isinstance(terms, ScorecardTerms) and roster.active in sharing)
    return _disclosure(terms, roster, None, own)


def _disclosure(terms: NetworkTerms, roster: Roster, stage: Built | None, own: list[Fact]) -> Disclosure:
    facts = disclose_rows(terms, roster, stage.rows.common.method if stage else None)
    facts.append(
        Fact(
            EVERYONE,
            f"The agreed terms, each batch's {'size' if terms.align.hides_rows else 'rows'}, "
            "the kind of task and its number of classes or labels, the "
            "kinds and sizes of every party's trained layers (and so its number of prepared features), "
            "and how long "
            "each step takes.",
        )
    )
    validation = "" if terms.align.hides_rows else "validation rows and for "
    facts += active_learns(roster, f"The predictions for {validation}every row that it scores.")
    facts += protocol_of(terms.level).disclose(terms, roster)
    facts += inference.disclose(terms, roster) + explaining.disclose(terms, roster) * (
        not terms.align.hides_rows
    )
    if isinstance(terms, ScorecardTerms):
        facts += scorecard.disclose(terms, roster, bool(stage and stage.session.settled.opened_counts))
    elif terms.converges:
        facts += limits(
            "With weight_decay = 0 heavy tails stay as they are, so extreme values stand out more."
        )
    for method in _methods(terms):
        facts += method.disclose(terms, roster)
    if stage:
        facts += _disclose_batches(stage)
    elif terms.allow_small_batches and terms.level.gradient_receivers:
        facts += limits("allow_small_batches is set: a small batch's gradient gives away its rows.")
    if not stage and isinstance(terms, AdditiveTerms) and not terms.level.keeps_weights_shared:
        asked = terms.standard_errors
        facts += inference.disclose_errors(terms, roster) * (
            terms.level.shows_embeddings if asked is None else asked
        )
    model = "a scorecard" if isinstance(terms, ScorecardTerms) else "aggVFL" if terms.additive else "splitVFL"
    return Disclosure.of(f"Who learns what: {model} at {terms.level.name}", facts + own)


def _disclose_batches(stage: Built) -> list[Fact]:
    roster, shapes, rows, facts = stage.net.roster, stage.context.shapes, stage.plan.smallest_batch, []
    for name, width in equations(
        stage.terms, roster, shapes, stage.plan, stage.session.settled.opened_counts
    ).items():
        text = f'Each batch has {rows:,} rows or more, and gives "{name}" {width:,} equations in them.'
        if stage.plan.counted(rows) < least_rows(roster, shapes, width):
            text += " That is too few rows: treat them as exposed to that party."
            topic = Topic.COLUMNS if name == roster.active else Topic.LABELS
            facts.append(Fact(topic, f'In this run the batches are too small to hide rows from "{name}".'))
        facts += limits(text)
    return facts


def _with_baseline(stage: Trained) -> tuple[Trained, Metrics]:
    if not (stage.net.is_active and stage.terms.baseline):
        return stage, {}
    stage.net.notify(Progress("Training alone, to compare"))
    module, metrics = train_baseline(stage)
    # Where weights stay shared, the folder holds only shares unless a method was asked for more.
    if stage.local_model is None and not stage.terms.level.keeps_weights_shared:
        stage = dataclasses.replace(stage, local_model=module)
    return stage, metrics


def _methods(terms: NetworkTerms) -> tuple[Method, ...]:
    return cast(tuple[Method, ...], terms.methods)
