"""The keys of the JSON in model folders and checkpoints, spelt out so that no rename can change them.

Terms and options are stored under their job keys, which are public and so never change. Preprocessing and
labels have their schema in `parties.data`. Changing a key makes a new format: see docs/architecture.md.
"""

from dataclasses import astuple
from typing import Any

from parties.net import Roster
from vfl.plan.batches import Plan
from vfl.plan.disclosure import Disclosure
from vfl.plan.shapes import Layer, LayerShapes, ModelShapes

# Each lists the keys of a dataclass's fields, in their order.
MODEL = (
    *("name", "roster", "run_id", "terms", "reading", "match_columns", "data_hash"),
    *("preprocessor", "target", "model", "report", "disclosure"),
)
SETTLED = ("preprocessor", "plan")
_ROSTER = ("active", "passives", "dealer")
_PLAN = ("rows", "batches", "epochs", "learning_rate", "weight_decay", "random_state")
_LAYER = ("kind", "inputs", "outputs", "weights")


def write_roster(roster: Roster) -> dict[str, object]:
    return dict(zip(_ROSTER, astuple(roster), strict=True))


def read_roster(stored: Any) -> Roster:
    return Roster(*(stored[key] for key in _ROSTER))


def read_disclosure(stored: Any) -> Disclosure:
    return Disclosure(stored["title"], stored["sections"], stored.get("summary", {}))  # none in format 1


def write_plan(plan: Plan) -> dict[str, object]:
    return dict(zip(_PLAN, astuple(plan), strict=True))


def read_plan(stored: Any) -> Plan:
    return Plan(*(stored[key] for key in _PLAN))


def write_shapes(shapes: ModelShapes) -> dict[str, object]:
    def part(each: LayerShapes) -> dict[str, object]:
        layers = [dict(zip(_LAYER, astuple(layer), strict=True)) for layer in each.layers]
        return {"inputs": each.inputs, "outputs": each.outputs, "layers": layers}

    bottoms = {name: part(bottom) for name, bottom in shapes.bottoms.items()}
    return {"task": shapes.task, "outputs": shapes.outputs, "bottoms": bottoms, "head": part(shapes.head)}


def read_shapes(stored: Any) -> ModelShapes:
    def part(each: Any) -> LayerShapes:
        layers = tuple(Layer(*(layer[key] for key in _LAYER)) for layer in each["layers"])
        return LayerShapes(each["inputs"], each["outputs"], layers)

    bottoms = {name: part(bottom) for name, bottom in stored["bottoms"].items()}
    return ModelShapes(stored["task"], stored["outputs"], bottoms, part(stored["head"]))
