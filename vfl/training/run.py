"""One party's training of a network, as it takes shape: its rows, then its modules, then the plan.

Assumes:  parties follow the protocol.
Reveals:  the kind of task, and the kinds and sizes of every party's trained layers, to all data holders.
"""

import copy
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from parties.crypto.randomness import Stream, derive
from parties.data import Target
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Json, Message, Network
from vfl.defenses.guard import Guard
from vfl.levels.protocols import protocol_of
from vfl.levels.role import Side
from vfl.levels.visible import head_inputs
from vfl.nn.building import DEFAULT_HEAD, build_module
from vfl.nn.layers import flatten, outline
from vfl.nn.model import Model, Tuning
from vfl.nn.objective import Objective
from vfl.plan.batch_rule import check_batch_rule, default_rows, exposures, plain_widths
from vfl.plan.batches import Plan, make_plan
from vfl.plan.options import to_json
from vfl.plan.outline import Outline, Shapes, Task
from vfl.plan.terms import NetworkTerms
from vfl.store.checkpoints import Checkpoint
from vfl.training import checkpoint1
from vfl.training.loop import Feed
from vfl.training.rarity import rarity
from vfl.training.rows import Rows, common_rows, features
from vfl.training.session import Session


@dataclass(frozen=True)
class Goal:
    task: Task
    outputs: int


GOAL = Message("goal", ACTIVE, PASSIVE, Json(Goal))
OUTLINE = Message("outline", PASSIVE, ACTIVE, Json(Outline))
SHAPES = Message("shapes", ACTIVE, PASSIVE, Json(Shapes))

MAX_OUTPUTS = 1 << 16


@dataclass
class Run:
    session: Session
    terms: NetworkTerms
    rows: Rows
    feed: Feed
    goal: Goal
    guard: Guard
    seed: bytes  # secret, and the same for the same data and random_state
    checkpoint: Checkpoint | None
    bottom: Any  # as the user gave them
    head: Any
    encoder: list[nn.Module] = field(default_factory=list)  # layers that go below the bottom
    alone: nn.Module | None = None  # a model of this party's own columns, for its folder
    alone_target: Target | None = None  # what that model predicts, at a party without labels
    class_scale: Tensor | None = None  # undoes a method's change to the class frequencies
    details: dict[str, Any] = field(default_factory=dict)  # further keys of the report
    unused_columns: list[str] = field(default_factory=list)  # which prediction need not read
    exposures: list[str] = field(default_factory=list)  # what too small batches give away of this party's
    side: Side = field(init=False)  # these two are set by `build`
    plan: Plan = field(init=False)

    @property
    def net(self) -> Network:
        return self.session.net

    def stream(self, purpose: str) -> Stream:
        """Repeatable randomness that no peer can reproduce. Not for masks or privacy noise."""
        return Stream(derive(purpose, self.seed))

    def objective(self) -> Objective:
        target, weights = self.rows.target, None
        if target and self.rows.y_train is not None and self.terms.class_weight is not None:
            weights = torch.tensor(
                target.weights(self.terms.class_weight, self.rows.y_train), dtype=torch.float32
            )
        if self.class_scale is not None:
            weights = self.class_scale if weights is None else weights * self.class_scale
        return Objective(self.goal.task, weights)

    def build_bottom(self, stream: Stream) -> tuple[nn.Sequential, Tensor]:
        """A fresh bottom over the encoder, and a sample of its input."""
        linked = self.rows.alignment.candidates is not None
        sample = torch.tensor(self.feed.x[:2, 0, :-1] if linked else self.feed.x[:2])
        encoder = copy.deepcopy(nn.Sequential(*self.encoder)).eval()
        with torch.no_grad():
            encoded = encoder(sample)
        additive, given = self.terms.model == "agg", self.bottom
        if given is None and self.net.is_active and not additive:
            given = (
                nn.Flatten() if encoded.ndim > 2 else nn.Identity()
            )  # its features go straight to the head
        size = self.goal.outputs if additive else self.terms.embedding_size
        bottom = build_module(given, encoded, size, stream, f'The bottom of "{self.net.name}"')
        if additive and not isinstance(given, nn.Module):
            self._start_at_class_frequencies(bottom[-1])
        return nn.Sequential(*flatten(encoder), *bottom).eval(), sample

    def build_head(self, bottoms: dict[str, Outline], stream: Stream) -> tuple[nn.Sequential, Outline]:
        outputs = self.goal.outputs
        if self.terms.model == "agg":
            return nn.Sequential(), Outline(outputs, outputs, ())
        sample = torch.zeros(2, head_inputs(self.terms, bottoms))
        head = build_module(
            DEFAULT_HEAD if self.head is None else self.head, sample, outputs, stream, "The head"
        )
        if (found := outline(head, sample, whole=True)).outputs != outputs:
            raise InputError(
                f"The head gives {found.outputs} values a row, and this {self.goal.task} task needs "
                f"{outputs}. End it with nn.LazyLinear({outputs}), and no sigmoid or softmax."
            )
        if not isinstance(self.head, nn.Module):
            self._start_at_class_frequencies(head[-1])
        return head, found

    def tuning(self, plan: Plan) -> Tuning:
        terms, own = self.terms, self.session.order.party.optimizer
        return Tuning(plan.learning_rate, terms.learning_rate_decay, plan.weight_decay, terms.l1, own)

    def build(self) -> None:
        """Builds this party's modules, learns the others' shapes, and settles the plan."""
        net, terms, stream = self.net, self.terms, self.stream("weights")
        bottom, sample = self.build_bottom(stream)
        own, head = outline(bottom, sample), None
        if net.is_active:
            bottoms = {net.name: own} | {peer.peer: peer.recv(OUTLINE) for peer in net.passives}
            _check_sizes(terms, self.goal, bottoms)
            head, head_outline = self.build_head(bottoms, stream)
            shapes = Shapes(self.goal.task, self.goal.outputs, bottoms, head_outline)
        else:
            net.active.send(OUTLINE, own)
            shapes = net.active.recv(SHAPES)
            if tuple(shapes.bottoms) != net.roster.holders or shapes.bottoms[net.name] != own:
                raise net.active.broke_protocol("its shapes are not those of this run")
        self.plan = self._plan(shapes)
        self._apply_batch_rule(shapes)
        for peer in net.passives if net.is_active else []:
            peer.send(SHAPES, shapes)
        additive, tuning = terms.model == "agg", self.tuning(self.plan)
        model = Model(bottom, head, additive=additive, tuning=tuning, seed=terms.random_state)
        model.candidates = self.rows.alignment.candidates is not None
        self.side = Side(
            net, self.session.workers, terms, shapes, model, self.objective(), self.guard, self.head
        )

    def _plan(self, shapes: Shapes) -> Plan:
        terms, roster, settled, rows = self.terms, self.net.roster, self.session.settled, len(self.feed.x)
        defaults = protocol_of(terms.level).defaults(terms, shapes)
        if settled.plan is not None:
            return Plan(**settled.plan)
        if self.session.resumes_format_1:
            plan = checkpoint1.plan(terms, roster, shapes, rows, defaults)
        else:
            plan = make_plan(terms, rows, default_rows(terms, roster, shapes), defaults)
        settled.plan = to_json(plan)
        return plan

    def _apply_batch_rule(self, shapes: Shapes) -> None:
        """The active party guards its labels from every passive party. On shares, each guards against all."""
        net, terms, y = self.net, self.terms, self.feed.y
        if not (net.is_active or terms.level.on_shares):
            return
        classes = [] if y is None or shapes.task == "regression" else torch.bincount(y).tolist()
        found = exposures(terms, net.roster, shapes, self.plan, classes)
        self.exposures = [text for name, text in found.items() if name != net.name]
        if terms.allow_small_batches:
            return
        plain = plain_widths(terms, net.roster, shapes)
        for name in sorted(plain.keys() - {net.name}, key=lambda name: -plain[name]):
            check_batch_rule(self.plan, name, plain[name])
        self.session.warn(self.exposures)

    def _start_at_class_frequencies(self, last: nn.Module) -> None:
        """A rare class's log-odds lie further from zero than a short run can move a bias."""
        y, weights = self.feed.y, self.objective().class_weights
        if y is None or self.goal.task == "regression" or not isinstance(last, nn.Linear):
            return
        counts = torch.bincount(y, minlength=max(2, self.goal.outputs)) + 0.5
        logs = (counts if weights is None else counts * weights.clamp(min=1e-6)).log()
        with torch.no_grad():
            last.bias.add_(logs[1] - logs[0] if self.goal.task == "binary" else logs - logs.mean())


def prepare_run(session: Session, guard: Guard) -> Run:
    """Aligns, and prepares this party's rows."""
    net, order, terms = session.net, session.order, cast(NetworkTerms, session.order.terms)
    rows = common_rows(session, rarity(terms, net.roster, order.party, order.modules))
    x, x_validation = (
        features(rows.preprocessor, session.table, rows.alignment, indices, order.folder)
        for indices in (rows.train, rows.validation)
    )
    trained, held_out = (
        [array for array in arrays if array is not None]
        for arrays in ((x, rows.y_train), (x_validation, rows.y_validation))
    )
    seed, checkpoint = session.begin(np.array(x.shape), *trained, held_out=held_out)
    y = None
    if rows.target:
        goal, y = Goal(cast(Task, rows.target.task), rows.target.outputs), torch.tensor(rows.y_train)
        for peer in net.passives:
            peer.send(GOAL, goal)
    elif not 0 < (goal := net.active.recv(GOAL)).outputs <= MAX_OUTPUTS:
        raise net.active.broke_protocol("its number of classes is out of range")
    feed = Feed(x, x_validation, rows.target, y, rows.y_validation)
    head = order.modules.get("head")
    return Run(session, terms, rows, feed, goal, guard, seed, checkpoint, order.party.bottom, head)


def _check_sizes(terms: NetworkTerms, goal: Goal, bottoms: dict[str, Outline]) -> None:
    sizes = {name: bottom.outputs for name, bottom in bottoms.items()}
    listed = ", ".join(f'"{name}" {size}' for name, size in sizes.items())
    if terms.model == "agg" and set(sizes.values()) != {goal.outputs}:
        raise InputError(
            f"In aggVFL every bottom gives the task's {goal.outputs} output(s); these give: {listed}. "
            f"End each with nn.LazyLinear({goal.outputs})."
        )
    if terms.combine == "sum" and len(set(list(sizes.values())[1:])) > 1:
        raise InputError(
            f"The passive parties' embeddings are added, so they need one size; the bottoms give: {listed}. "
            'Make them equal, or set combine = "concat".'
        )
