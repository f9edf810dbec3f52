"""P3, P4 and P2 with hidden embeddings: one protocol on secret shares, and three rules of opening."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from parties.net import Roster
from vfl.networks.protocols.shares.checks import check
from vfl.networks.protocols.shares.disclosure import disclose
from vfl.networks.protocols.shares.prediction import SharedPredictor
from vfl.networks.protocols.shares.roles import OpenGradients, OpenNothing, OpenWeights
from vfl.networks.role import LevelContext, LevelProtocol, ModuleDesign, Predictor, Role
from vfl.plan.batches import Defaults, Plan, adam_defaults
from vfl.plan.disclosure import Fact
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import NetworkTerms

_RATES = {"sigmoid": 0.2, "softmax": 0.1, "identity": 0.02}  # for up to _NARROW features
_NARROW = 64
_MOST_STEPS = 240
_SMALL = 2000  # weights


class _OnShares(LevelProtocol):
    def check(self, terms: NetworkTerms, roster: Roster, design: ModuleDesign) -> None:
        check(terms, roster, design)

    def predictor(self, context: LevelContext, weights: Mapping[str, NDArray[Any]]) -> Predictor:
        predictor = SharedPredictor(context)
        predictor.load(weights)
        return predictor

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        return disclose(terms, roster)


class HiddenEmbeddings(_OnShares):
    """P2 with hidden embeddings: each batch gradient is opened to its owner."""

    def defaults(self, terms: NetworkTerms, shapes: ModelShapes) -> Defaults:
        # Batches are large and few here, so a small network needs longer steps than usual, and more of them.
        if shapes.head.layers and shapes.weights < _SMALL:
            return Defaults(learning_rate=0.08, steps=300, prior=6.0)
        return adam_defaults(shapes)

    def trainer(self, context: LevelContext, plan: Plan) -> Role:
        return OpenGradients(context, plan)


@dataclass(frozen=True)
class SharedWeights(_OnShares):
    """P3 and P4: SGD runs on shares too."""

    momentum: float

    def defaults(self, terms: NetworkTerms, shapes: ModelShapes) -> Defaults:
        # SGD's safe rate falls as the loss's curvature rises, and correlated features add theirs up.
        features = max(_NARROW, sum(bottom.inputs for bottom in shapes.bottoms.values()))
        return Defaults(
            learning_rate=_RATES[shapes.loss.link_name] * _NARROW / features, most_steps=_MOST_STEPS
        )

    def trainer(self, context: LevelContext, plan: Plan) -> Role:
        role = OpenWeights if context.terms.level.opens_final_weights else OpenNothing
        return role(context, plan, self.momentum if plan.momentum is None else plan.momentum)
