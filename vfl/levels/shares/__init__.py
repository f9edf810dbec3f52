"""P3, P4 and P2 with hidden embeddings: one protocol on secret shares, and three rules of opening."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from vfl.levels.role import Predictor, Role, Side
from vfl.levels.shares.checks import check
from vfl.levels.shares.disclosure import disclose
from vfl.levels.shares.roles import ROLES
from vfl.levels.shares.scoring import Scorer
from vfl.plan.batches import Defaults, Plan, adam_defaults
from vfl.plan.outline import Shapes
from vfl.plan.terms import NetworkTerms

__all__ = ["check", "defaults", "disclose", "predictor", "trainer"]

_RATES = {"binary": 0.2, "multiclass": 0.1, "regression": 0.02}  # for up to _NARROW features
_NARROW = 64
_SMALL = 2000  # weights


def defaults(terms: NetworkTerms, shapes: Shapes) -> Defaults:
    if terms.level.name == "P2-hidden":
        # Batches are large and few here, so a small network needs longer steps than usual, and more of them.
        if shapes.head.layers and shapes.weights < _SMALL:
            return Defaults(learning_rate=0.08, steps=300, prior=6.0)
        return adam_defaults(shapes)
    # SGD's safe rate falls as the loss's curvature rises, and correlated features add theirs up.
    features = max(_NARROW, sum(bottom.inputs for bottom in shapes.bottoms.values()))
    return Defaults(learning_rate=_RATES[shapes.task] * _NARROW / features)


def trainer(side: Side, plan: Plan) -> Role:
    return ROLES[side.terms.level.name](side, plan)


def predictor(side: Side, weights: Mapping[str, NDArray[Any]]) -> Predictor:
    scorer = Scorer(side)
    if side.terms.level.name == "P4":
        scorer.load_shares(weights)
    else:
        side.model.load(weights)
        scorer.share_own_weights()
    return scorer
