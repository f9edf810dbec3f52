"""The defaults that a checkpoint of format 1 was written under, since it does not store them.

They must never change. Its preprocessing follows `parties.data.Rarity()`.
"""

from dataclasses import replace

from parties.net import Roster
from vfl.plan.batch_rule import plain_widths
from vfl.plan.batches import Defaults, Plan, make_plan
from vfl.plan.level import Level, built_in_levels
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import NetworkTerms

_SGD_RATES = {"binary": 0.2, "multiclass": 0.1, "regression": 0.02}


def plan(terms: NetworkTerms, roster: Roster, shapes: ModelShapes, rows: int, own: Defaults) -> Plan:
    """`own` are the level's defaults of today, which stand for a level that is not one of vfl's."""
    width = max(plain_widths(terms, roster, shapes).values(), default=0)
    return replace(make_plan(terms, rows, 16 * width, _defaults(terms.level, shapes) or own), is_recent=False)


def _defaults(level: Level, shapes: ModelShapes) -> Defaults | None:
    bottoms = shapes.bottoms.values()
    if level.name not in built_in_levels():
        return None
    if level.shares_optimizer:
        rate = _SGD_RATES[shapes.task] * 64 / max(64, sum(bottom.inputs for bottom in bottoms))
        return Defaults(rate, batch_size=256, epochs=10, steps=200, prior=4.0)
    if not shapes.head.layers and all(bottom.is_linear for bottom in bottoms):
        return Defaults(0.05, batch_size=256, epochs=10, steps=200, prior=2.0)
    weights = sum(part.weights for part in (*bottoms, shapes.head))
    if level.on_shares and shapes.head.layers and weights < 2000:
        return Defaults(0.08, batch_size=256, epochs=10, steps=300, prior=6.0)
    return Defaults(0.01, batch_size=256, epochs=10, steps=200, prior=12.0)
