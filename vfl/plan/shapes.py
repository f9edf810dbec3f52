"""What a party tells the others of its modules: kinds and sizes of layers, never a weight."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from vfl.objectives.losses import Loss, Task, loss_for

Size = Annotated[int, Field(ge=0, le=1 << 32)]


@dataclass(frozen=True)
class Layer:
    kind: Annotated[str, Field(max_length=200)]  # a torch class name: "Linear", "ReLU", ...
    inputs: Size
    outputs: Size
    weights: Size  # trained ones, with biases

    @property
    def bias(self) -> bool:
        rows = {"Linear": self.inputs + 1, "SignedSum": 1}
        return self.kind in rows and self.weights == rows[self.kind] * self.outputs


@dataclass(frozen=True)
class LayerShapes:
    """The trained part of a module. A frozen encoder below it shows only in `inputs`."""

    inputs: Size
    outputs: Size
    layers: tuple[Layer, ...]

    @property
    def weights(self) -> int:
        return sum(layer.weights for layer in self.layers)

    @property
    def is_linear(self) -> bool:
        """One linear layer and nothing else."""
        return [layer.kind for layer in self.layers] == ["Linear"]


@dataclass(frozen=True)
class ModelShapes:
    """The shapes of the whole model, which every data holder knows."""

    task: Task
    outputs: Size  # 1, or the number of classes where there are more than two
    bottoms: dict[str, LayerShapes]  # by party, the active one first
    head: LayerShapes  # it has no layers in aggVFL

    @property
    def weights(self) -> int:
        return sum(part.weights for part in (*self.bottoms.values(), self.head))

    @property
    def loss(self) -> Loss:
        return loss_for(self.task, self.outputs)
