"""The keys of the JSON in model folders and checkpoints, spelt out so that no rename can change them.

Terms and options are stored under their job keys, which are public and so never change. Preprocessing and
labels have their schema in `parties.data`. Changing a key makes a new format: see docs/architecture.md.
"""

from typing import Any

from parties.data.schema import Schema
from parties.net import Roster
from vfl.objectives.decisions import Calibration
from vfl.plan.batches import Plan
from vfl.plan.disclosure import Disclosure
from vfl.plan.shapes import Layer, LayerShapes, ModelShapes

# The keys of a `PartyModel`'s fields, in their order. Its tensors lie in a file of their own.
MODEL = (
    *("name", "roster", "run_id", "terms", "reading", "match_columns", "data_hash"),
    *("preprocessor", "target", "model", "report", "disclosure"),
)
ROSTER = Schema(Roster, "active passives dealer")
PLAN = Schema(
    Plan,
    "rows batches epochs learning_rate weight_decay random_state momentum is_stock is_recent edges worth",
)
CALIBRATION = Schema(Calibration, "slope intercepts")
_LAYER = Schema(Layer, "kind inputs outputs weights")


def read_disclosure(stored: Any) -> Disclosure:
    return Disclosure(stored["title"], stored["sections"], stored.get("summary", {}))  # none in format 1


def write_shapes(shapes: ModelShapes) -> dict[str, object]:
    def part(each: LayerShapes) -> dict[str, object]:
        layers = [_LAYER.dump(layer) for layer in each.layers]
        return {"inputs": each.inputs, "outputs": each.outputs, "layers": layers}

    bottoms = {name: part(bottom) for name, bottom in shapes.bottoms.items()}
    return {"task": shapes.task, "outputs": shapes.outputs, "bottoms": bottoms, "head": part(shapes.head)}


def read_shapes(stored: Any) -> ModelShapes:
    def part(each: Any) -> LayerShapes:
        return LayerShapes(each["inputs"], each["outputs"], tuple(map(_LAYER.parse, each["layers"])))

    bottoms = {name: part(bottom) for name, bottom in stored["bottoms"].items()}
    return ModelShapes(stored["task"], stored["outputs"], bottoms, part(stored["head"]))
