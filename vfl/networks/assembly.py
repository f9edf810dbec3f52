"""From a party's table to its modules and the plan: the messages before training.

Assumes:  parties follow the protocol.
Reveals:  the kind of task, and the kinds and sizes of every party's trained layers, to all data holders; and
          the loss, at a level that shows the labels.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import nn

from parties.crypto.randomness import derive
from parties.data.read.inputs import Inputs
from parties.data.vectors import content, to_arrow
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Channel, Json, Message
from parties.party import Holder
from vfl.defenses.chain import DefenseChain
from vfl.mpc.fixed import INPUT_BOUND
from vfl.networks import checkpoint1, hidden_rows, linear, long_links, scorecard
from vfl.networks.learner import TrainingData
from vfl.networks.modules.feeding import Features, digest
from vfl.networks.modules.generator import own_generator
from vfl.networks.modules.layers import shapes_of
from vfl.networks.rarity import rarity
from vfl.networks.role import LevelContext, protocol_of
from vfl.networks.stages import Prepared
from vfl.objectives.losses import Floats, Loss, Task, loss_for
from vfl.objectives.metrics import loss_of
from vfl.plan.batch_rule import check_batch_rule, default_rows, exposures, plain_widths
from vfl.plan.batches import Defaults, Plan, make_plan
from vfl.plan.events import Exposure
from vfl.plan.level import built_in_levels
from vfl.plan.losses import choose_loss
from vfl.plan.options import to_json
from vfl.plan.shapes import LayerShapes, ModelShapes
from vfl.plan.terms import NetworkTerms, ScorecardTerms
from vfl.runtime.division import counted_weights, effective_rows
from vfl.runtime.rows import RowSplit, common_rows
from vfl.runtime.session import TrainingSession
from vfl.store import schemas


@dataclass(frozen=True)
class Goal:
    task: Task
    outputs: int
    loss: dict[str, str | float | None] = field(default_factory=dict)  # only where the labels are sent too


GOAL = Message("goal", ACTIVE, PASSIVE, Json(Goal))
OUTLINE = Message("outline", PASSIVE, ACTIVE, Json(LayerShapes))
SHAPES = Message("shapes", ACTIVE, PASSIVE, Json(ModelShapes))

MAX_OUTPUTS = 1 << 16
_LEAST_CURVATURE, _LARGEST_SCALE = 0.05, 100.0  # the first is that of a class with about 5% of the rows


def prepare(session: TrainingSession, defense_chain: DefenseChain) -> Prepared:
    """Aligns, and prepares this party's rows."""
    net, spec, terms = session.net, session.spec, cast(NetworkTerms, session.spec.terms)
    refine = partial(scorecard.bin_rows, session, terms) if isinstance(terms, ScorecardTerms) else None
    rows = common_rows(session, rarity(terms, net.roster, spec.party, spec.modules), refine)
    x, x_validation = (
        rows.common.features(rows.preprocessor, session.table, indices, spec.folder)
        for indices in (rows.train, rows.validation)
    )
    seed = _begin(session, rows, x, x_validation)
    y = None
    if rows.target:
        loss, y = loss_of(rows.target), torch.tensor(rows.y_train)
        told = rows.target.loss if terms.level.shows_labels else {}
        net.broadcast(GOAL, Goal(loss.task, loss.outputs, told))
    else:
        loss = _recv_loss(net.active)
    weights = None if rows.weights is None else torch.tensor(rows.weights / rows.weights.mean()).float()
    data = TrainingData(x, x_validation, rows.target, y, rows.y_validation, weights, rows.validation_weights)
    return Prepared(
        session=session,
        terms=terms,
        rows=rows,
        data=data,
        loss=loss,
        defense_chain=defense_chain,
        seed=seed,
        bottom=spec.party.bottom,
        head=spec.modules.get("head"),
    )


def _recv_loss(peer: Channel) -> Loss:
    if not 0 < (goal := peer.recv(GOAL)).outputs <= MAX_OUTPUTS:
        raise peer.broke_protocol("its number of classes is out of range")
    try:
        return loss_for(goal.task, goal.outputs, to_json(choose_loss(goal.loss or None)))
    except InputError:
        raise peer.broke_protocol("its loss is none that this party knows") from None


def _begin(session: TrainingSession, rows: RowSplit, x: Features, x_validation: Features) -> bytes:
    """Binds the run to its data, and returns its secret seed."""
    trained, held_out = (
        [array for array in arrays if isinstance(array, np.ndarray)]
        for arrays in (
            (x, rows.y_train, rows.weights),
            (x_validation, rows.y_validation, rows.validation_weights),
        )
    )
    if not isinstance(x, Inputs):
        session.warn(_scaled_tokens(session.spec.party))
        return session.begin(np.array(x.shape), *trained, held_out=held_out)[0]
    # An augmented Dataset may never give the same values twice, so a resumed run cannot be held to them.
    ids = np.frombuffer(content(session.table.ids.take(to_arrow(x.rows[x.held]))), np.uint8)
    return derive("inputs", session.begin(ids, *trained, held_out=held_out)[0], digest(x))


def _scaled_tokens(party: Holder) -> list[str]:
    layers = party.bottom.modules() if isinstance(party.bottom, nn.Module) else ()
    return [
        f'The bottom of "{party.name}" looks up embeddings, and its inputs are rescaled first. To pass '
        "token IDs as they are, set preprocess=False."
    ] * any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in layers)


def weigh_classes(stage: Prepared) -> Prepared:
    """By the labels that training will see, which a defence may have randomised."""
    target, y, asked = stage.rows.target, stage.rows.y_train, stage.terms.class_weight
    if target is None or y is None or asked is None:
        return stage
    return replace(stage, loss=stage.loss.weighted(target.weights(asked, y)))


def choose_defaults(stage: Prepared) -> Prepared:
    """The modules that the user left open suit an exact linear fit, or on shares a long link."""
    stored = stage.session.settled.plan
    is_recent = schemas.PLAN.parse(stored).is_recent if stored else not stage.session.resumes_format_1
    if stage.terms.converges and is_recent:
        return linear.condition(stage)
    return long_links.adapt(stage, is_recent) if stage.terms.level.on_shares else stage


def build(stage: Prepared) -> tuple[LevelContext, Plan, list[str]]:
    """Builds this party's modules, learns the others' shapes, and settles the plan.

    The list says what too small batches give away of this party's data.
    """
    net, terms, stream = stage.net, stage.terms, stage.stream("weights")
    bottom, sample = stage.build_bottom(stream)
    with own_generator(0):
        own, head = shapes_of(bottom, sample), None
    if net.is_active:
        bottoms = {net.name: own} | {peer.peer: peer.recv(OUTLINE) for peer in net.passives}
        _check_sizes(terms, stage.loss.outputs, bottoms)
        head, head_shapes = stage.build_head(bottoms, stream)
        shapes = ModelShapes(stage.loss.task, stage.loss.outputs, bottoms, head_shapes)
    else:
        net.active.send(OUTLINE, own)
        shapes = net.active.recv(SHAPES)
        if tuple(shapes.bottoms) != net.roster.holders or shapes.bottoms[net.name] != own:
            raise net.active.broke_protocol("its shapes are not those of this run")
    plan = _plan(stage, shapes)
    exposed = _apply_batch_rule(stage, shapes, plan)
    if net.is_active:
        net.broadcast(SHAPES, shapes)
    model = stage.model_of(bottom, head, plan, terms.additive)
    model.candidates = stage.rows.common.has_candidates
    context = LevelContext(
        net,
        stage.session.workers,
        terms,
        shapes,
        model,
        _paced_loss(stage, plan),
        stage.defense_chain,
        stage.head,
        _heaviest_row(stage),
        stage.constrained,
    )
    return context, plan, exposed


def _heaviest_row(stage: Prepared) -> float | None:
    if stage.terms.align.hides_rows:
        return float(own[1].max()) if (own := hidden_rows.labelled(stage)) else 1.0
    if not stage.rows.told.is_weighted:
        return None
    if stage.terms.level.name not in built_in_levels():
        raise InputError(f"The level {stage.terms.level.name} may ignore weights. Remove weight_column.")
    if (weights := stage.data.weights) is not None and len(weights) == len(stage.data.x):
        return float(weights.max())
    if stage.net.is_active:
        raise InputError("A method changed the training rows, and not their weights. Remove weight_column.")
    return 1.0


def _paced_loss(stage: Prepared, plan: Plan) -> Loss:
    """A rare class flattens the loss, and SGD on shares would stop far short of its minimum.

    The rate is public and the classes' frequencies are not, so the active party scales its loss instead.
    """
    terms, loss, y = stage.terms, stage.loss, stage.data.y
    is_tuned = terms.learning_rate or terms.l1 or terms.weight_decay is not None
    if y is None or not terms.level.shares_optimizer or is_tuned or not plan.is_recent:
        return loss
    weights = stage.loss_weights
    curvature = weights.mean() * loss.hessian(loss.start(y.numpy(), weights)[None]).max()
    scale = min(
        _LEAST_CURVATURE / curvature,
        _LARGEST_SCALE / loss.largest_weight,
        INPUT_BOUND / (loss.largest_weight * (_heaviest_row(stage) or 1)) - 1,
    )
    return loss.weighted(np.full(loss.classes, scale)) if scale > 1 else loss


def defaults_for(terms: NetworkTerms, shapes: ModelShapes, rows: int, is_stock: bool) -> Defaults:
    if is_stock:
        return long_links.stock_defaults(terms, shapes, rows)
    usual = protocol_of(terms.level).defaults(terms, shapes)
    is_partial = terms.partners == "any" and len(shapes.bottoms) > 2
    if is_partial and shapes.head.layers and terms.level.gradient_receivers:
        usual = replace(usual, momentum=0.7)  # batches grow, and the few steps left should lag less
    return linear.defaults(terms, shapes, usual)


def _plan(stage: Prepared, shapes: ModelShapes) -> Plan:
    terms, roster, settled, rows = stage.terms, stage.net.roster, stage.session.settled, len(stage.data.x)
    if terms.align.hides_rows:
        rows = stage.rows.counts["train"]
    if settled.plan is not None:
        return schemas.PLAN.parse(settled.plan)
    if stage.session.resumes_format_1:
        plan = checkpoint1.plan(terms, roster, shapes, rows, protocol_of(terms.level).defaults(terms, shapes))
    else:
        defaults = defaults_for(terms, shapes, rows, stage.is_stock)
        grouping = stage.rows.grouping
        if rows != len(stage.rows.train) and (terms.folds or stage.rows.common.has_repeats):
            raise InputError(
                'A method that selects rows does not go with folds or duplicates = "keep". Remove one.'
            )
        plan = make_plan(terms, rows, default_rows(terms, roster, shapes), defaults, grouping)
    settled.plan = schemas.PLAN.dump(plan)
    return plan


def _apply_batch_rule(stage: Prepared, shapes: ModelShapes, plan: Plan) -> list[str]:
    """The active party protects its labels from every passive party. On shares, each does so from all."""
    net, terms, y = stage.net, stage.terms, stage.data.y
    if not (net.is_active or terms.level.on_shares):
        return []
    held = stage.rows.common.holders(stage.rows.train)
    classes = {
        name: [] if y is None else stage.loss.class_counts(y.numpy()[held.get(name, slice(None))])
        for name in net.roster.holders
    }
    weights = None if stage.data.weights is None else stage.data.weights.numpy()
    each = counted_weights(stage.rows.common, stage.rows.train, weights)
    plans = {name: _as_counted(stage, plan, each.get(name, weights)) for name in net.roster.holders}
    exposed = [
        text
        for name, counted in plans.items()
        if name != net.name
        and (
            text := exposures(
                terms, net.roster, shapes, counted, classes[name], stage.session.settled.opened_counts
            ).get(name)
        )
    ]
    if terms.allow_small_batches:
        return exposed
    plain = plain_widths(terms, net.roster, shapes)
    for name in sorted(plain.keys() - {net.name}, key=lambda name: -plain[name]):
        check_batch_rule(plans[name], name, plain[name] * (1 + terms.searched), terms.folds)
    for text in exposed:
        net.notify(Exposure(text))
    return exposed


def _as_counted(stage: Prepared, plan: Plan, weights: Floats | None) -> Plan:
    """The plan with the worth of its poorest batch, which only the holder of the weights can tell."""
    common = stage.rows.common
    if stage.terms.align.hides_rows:  # the common rows are taken to be like the others
        own = hidden_rows.labelled(stage)
        return (
            replace(plan, worth=effective_rows(own[1], np.arange(len(own[1]))) / len(common)) if own else plan
        )
    if weights is None and not common.has_repeats:
        return plan
    ids = common.ids(stage.rows.train) if common.has_repeats else np.arange(plan.rows)
    batches = map(plan.batch, range(plan.batches if stage.terms.level.gradient_receivers else 0))
    each = [effective_rows(None if weights is None else weights[rows], ids[rows]) for rows in batches]
    if not any(each):
        return replace(plan, worth=effective_rows(weights, ids) / plan.rows)
    return replace(plan, worth=min(1.0, min(filter(None, each)) / plan.smallest_batch))


def _check_sizes(terms: NetworkTerms, outputs: int, bottoms: dict[str, LayerShapes]) -> None:
    sizes = {name: bottom.outputs for name, bottom in bottoms.items()}
    listed = ", ".join(f'"{name}" {size}' for name, size in sizes.items())
    if terms.additive and set(sizes.values()) != {outputs}:
        raise InputError(
            f"In aggVFL every bottom gives the task's {outputs} output(s); these give: {listed}. "
            f"End each with nn.LazyLinear({outputs})."
        )
    if terms.combine == "sum" and len(set(list(sizes.values())[1:])) > 1:
        raise InputError(
            f"The passive parties' embeddings are added, so they need one size; the bottoms give: {listed}. "
            'Make them equal, or set combine = "concat".'
        )
