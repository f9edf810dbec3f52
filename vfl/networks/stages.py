"""The stages of one party's training of a network. Each is immutable, and a hook returns a new one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import nn

from parties.crypto.randomness import Stream, derive
from parties.data import Preprocessor, Target
from parties.data.read.inputs import Inputs
from parties.errors import InputError
from parties.net import Network
from vfl.defenses.chain import DefenseChain
from vfl.networks.learner import TrainingData
from vfl.networks.modules.building import DEFAULT_HEAD, build_module, clone
from vfl.networks.modules.feeding import Features, run
from vfl.networks.modules.generator import own_generator
from vfl.networks.modules.layers import SignedSum, flatten, shapes_of
from vfl.networks.modules.model import Model, OptimizerConfig
from vfl.networks.modules.observer import StepObserver
from vfl.networks.placing import keep_encodings, place
from vfl.networks.protocols.visible import head_inputs
from vfl.networks.role import LevelContext, Role
from vfl.objectives.losses import Floats, Loss
from vfl.plan.batches import Plan
from vfl.plan.shapes import LayerShapes
from vfl.plan.terms import NetworkTerms
from vfl.runtime.rows import RowSplit
from vfl.runtime.session import TrainingSession


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """The stage at which rows are aligned and encoded, and no module is built yet."""

    session: TrainingSession
    terms: NetworkTerms
    rows: RowSplit
    data: TrainingData  # what the loop will train on
    loss: Loss  # with class weights only at the active party
    defense_chain: DefenseChain
    seed: bytes  # secret, and the same for the same data and random_state
    bottom: Any  # these two as the user gave them: a module, widths or None
    head: Any
    encoder: tuple[nn.Module, ...] = ()  # layers that go below the bottom
    unused_columns: tuple[str, ...] = ()  # which prediction need not read
    is_stock: bool = False  # the modules are the defaults for long links
    constrained: Mapping[str, int] = field(default_factory=dict)  # a bottom's last weights, which stay ≥ 0
    details: Mapping[str, object] = field(default_factory=dict)  # further keys of the report

    @property
    def net(self) -> Network:
        return self.session.net

    @property
    def preprocessor(self) -> Preprocessor:
        """As the model folder keeps it."""
        return replace(self.rows.preprocessor, unused=self.unused_columns)

    def stream(self, purpose: str) -> Stream:
        """Repeatable randomness that no peer can reproduce. Not for masks or privacy noise."""
        return Stream(derive(purpose, self.seed))

    def reporting(self, **details: object) -> Self:
        """This stage, with further keys for the report."""
        return replace(self, details={**self.details, **details})

    @property
    def sample(self) -> Features:
        """Two rows of this party's features."""
        x = self.data.x
        if isinstance(x, Inputs):
            return x.sample
        return torch.tensor(x[:2, 0, :-1] if self.rows.common.has_candidates else x[:2])

    def build_bottom(self, stream: Stream) -> tuple[nn.Sequential, Features]:
        """A fresh bottom over the encoder, and a sample of its input."""
        sample, encoder = self.sample, clone(nn.Sequential(*self.encoder)).eval()
        with torch.no_grad():
            encoded = run(encoder, sample) if encoder else sample
        additive, given = self.terms.additive, self.bottom
        if given is None and self.net.is_active and not additive:
            # Its features go straight to the head.
            given = nn.Flatten() if isinstance(encoded, Inputs) or encoded.ndim > 2 else nn.Identity()
        size = self.loss.outputs if additive else self.terms.embedding_size
        bottom = build_module(given, encoded, size, stream, f'The bottom of "{self.net.name}"')
        if additive and not isinstance(given, nn.Module):
            self.start_at_class_frequencies(bottom[-1])
        return nn.Sequential(*flatten(encoder), *bottom).eval(), sample

    def build_head(
        self, bottoms: dict[str, LayerShapes], stream: Stream
    ) -> tuple[nn.Sequential, LayerShapes]:
        outputs = self.loss.outputs
        if self.terms.additive:
            return nn.Sequential(), LayerShapes(outputs, outputs, ())
        sample = torch.zeros(2, head_inputs(self.terms, bottoms))
        head = build_module(
            DEFAULT_HEAD if self.head is None else self.head, sample, outputs, stream, "The head"
        )
        if (found := shapes_of(head, sample, whole=True)).outputs != outputs:
            raise InputError(
                f"The head gives {found.outputs} values a row, and this {self.loss.task} task needs "
                f"{outputs}. End it with nn.LazyLinear({outputs}), and no sigmoid or softmax."
            )
        if not isinstance(self.head, nn.Module):
            self.start_at_class_frequencies(head[-1])
        return head, found

    def model_of(self, bottom: nn.Module, head: nn.Module | None, plan: Plan, additive: bool) -> Model:
        """These modules, ready to train."""
        model = Model(bottom, head, additive=additive, tuning=self.tuning(plan), seed=self.terms.random_state)
        place(model, self.session.spec.party.device, self.net.name, self.terms.level, self.net.is_active)
        with own_generator(0):
            keep_encodings(model, self.session, self.sample)
        return model

    def tuning(self, plan: Plan) -> OptimizerConfig:
        """A party's own optimiser gets no weight decay that it did not ask for."""
        terms, party = self.terms, self.session.spec.party
        is_unasked = party.optimizer is not None and terms.weight_decay is None and plan.is_recent
        return OptimizerConfig(
            plan.learning_rate,
            terms.learning_rate_decay,
            0.0 if is_unasked else plan.weight_decay,
            terms.l1,
            party.optimizer,
            plan.momentum or 0.9,
            party.lr_scheduler,
        )

    def start_at_class_frequencies(self, last: nn.Module) -> None:
        """A rare class's log-odds, or a far quantile, lie further from zero than a short run moves a bias."""
        is_far = self.loss.link_name in ("sigmoid", "softmax") or self.loss.metric == "pinball"
        if self.data.y is not None and is_far and isinstance(last, nn.Linear | SignedSum):
            with torch.no_grad():
                last.bias.add_(
                    torch.tensor(self.loss.start(self.data.y.numpy(), self.loss_weights, prior=0.5))
                )

    @property
    def loss_weights(self) -> Floats:
        """At the active party: each training row's weight, times its class's."""
        assert self.data.y is not None
        weights = self.loss.row_weights(self.data.y.numpy())
        return weights if self.data.weights is None else weights * self.data.weights.numpy()


@dataclass(frozen=True, kw_only=True)
class Built(Prepared):
    """The stage at which the modules exist, the plan is settled, and the level has made this party's role."""

    context: LevelContext
    plan: Plan
    role: Role  # what the loop will drive
    observers: tuple[StepObserver, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Trained(Built):
    """The stage after training, at which `role.predict` still works."""

    local_model: nn.Module | None = None  # of this party's own columns, for its folder
    local_target: Target | None = None  # what that model predicts, at a party without labels
