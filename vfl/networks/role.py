"""The one interface between the training loop and a level."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn

from parties.errors import InputError
from parties.net import Network, Roster
from parties.workers import Workers
from vfl.compat.levels import registered_protocol
from vfl.compat.members import ReleasedContext, ReleasedPredictor
from vfl.defenses.chain import DefenseChain
from vfl.networks.modules.feeding import Features
from vfl.networks.modules.model import Arrays, Model
from vfl.objectives.losses import Loss
from vfl.plan.batches import Defaults, Plan, adam_defaults
from vfl.plan.disclosure import Fact
from vfl.plan.level import Level
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import NetworkTerms


@dataclass(frozen=True)
class Batch:
    """One party's rows of one step."""

    index: int  # one index has the same rows in every epoch
    x: Features  # this party's
    y: Tensor | None  # the labels, at the active party
    progress: float  # the share of the run's steps that lie behind
    weights: Tensor | None = None  # of the rows, at the active party; their mean over all batches is 1

    def mean_loss(self, loss: Loss, outputs: Tensor) -> Tensor:
        assert self.y is not None
        return (
            loss.mean(outputs, self.y) if self.weights is None else loss.mean(outputs, self.y, self.weights)
        )


@dataclass(frozen=True)
class ModuleDesign:
    """What one party wants to train, known before alignment. The layers' sizes mean nothing yet."""

    party: str
    bottom: list[nn.Module]  # from its first trained layer on
    head: list[nn.Module]  # empty at a passive party, and in aggVFL
    own_optimizer: bool
    defenses: bool


@dataclass(frozen=True)
class LevelContext(ReleasedContext):
    """One party's links, modules and loss, as a level's protocol is given them."""

    net: Network
    workers: Workers
    terms: NetworkTerms
    shapes: ModelShapes
    model: Model
    loss: Loss  # class weights only at the active party
    defense_chain: DefenseChain
    head: Any = None  # the head as the user gave it, which every party needs at P0
    heaviest_row: float | None = None  # if rows have weights: the largest, or 1 at a passive party
    constrained: Mapping[str, int] = field(default_factory=dict)  # see `Prepared`


class Predictor(ReleasedPredictor, ABC):
    """One party's side of prediction. Every holder calls each method at the same point of a run."""

    @abstractmethod
    def predict(self, x: Tensor) -> Tensor | None:
        """Logits or standardised values at the active party, and None elsewhere."""

    def close(self) -> None:
        """The parties' last exchange. It is skipped after a failure."""
        return


class Role(Predictor):
    """One party's side of training. The defaults suit levels that keep their weights in `model`."""

    def __init__(self, context: LevelContext) -> None:
        self.context = context
        self.model = context.model

    @abstractmethod
    def step(self, batch: Batch) -> float | None:
        """One update. Returns the loss where this party may know it."""

    def end_epoch(self) -> None:
        """Settles whatever is in flight, before validation and a checkpoint."""
        return

    def finish(self) -> None:
        """Training is over. `predict`, `weights` and `close` may follow."""
        return

    def weights(self) -> Arrays:
        """What the model folder keeps, and `predictor` is given later."""
        return self.model.weights()

    def start_from(self, weights: Mapping[str, NDArray[Any]]) -> None:
        """Before the first step: takes over an earlier model's `weights`."""
        self.model.load(weights)

    def details(self) -> dict[str, object]:
        """Further keys of the report, once training is over."""
        return {}

    def state(self) -> Arrays:
        """What a checkpoint keeps: no key or mask, since a resumed run draws fresh ones."""
        return self.model.state()

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.model.restore(state)


class LevelProtocol(ABC):
    """How a level trains a network and predicts with it. `Level.protocol()` returns one."""

    def defaults(self, terms: NetworkTerms, shapes: ModelShapes) -> Defaults:
        return adam_defaults(shapes)

    def check(self, terms: NetworkTerms, roster: Roster, design: ModuleDesign) -> None:
        """Refuses what the level cannot run, naming a level that can."""
        return

    @abstractmethod
    def trainer(self, context: LevelContext, plan: Plan) -> Role: ...

    @abstractmethod
    def predictor(self, context: LevelContext, weights: Mapping[str, NDArray[Any]]) -> Predictor:
        """`context.model` has the trained shape, and no weights loaded."""

    @abstractmethod
    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]: ...


def protocol_of(level: Level) -> LevelProtocol:
    protocol: LevelProtocol | None = (
        registered_protocol(level.name) or getattr(level, "protocol", lambda: None)()
    )
    if protocol is None:
        raise InputError(
            f"The level {level.name} cannot train a network. Give its class a method protocol()."
        )
    return protocol
