"""Linear bottoms whose outputs are added, run as one layer on all their inputs.

Where every party's rows are shared, each product takes a reply from both parties. This halves the products.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.fixed import Shared
from vfl.mpc.model import SharedModel
from vfl.plan.shapes import Layer, LayerShapes, ModelShapes

ALL = "all parties"  # the name of the one bottom, and of its inputs


class FusedModel:
    """It takes and gives weights as `model` lays them out."""

    def __init__(self, model: SharedModel, shapes: ModelShapes) -> None:
        inputs, outputs = sum(b.inputs for b in model.bottoms.values()), model.blocks[0].layer.outputs
        bottom = LayerShapes(inputs, outputs, (Layer("Linear", inputs, outputs, (inputs + 1) * outputs),))
        self._inner = SharedModel({ALL: bottom}, [[ALL]], shapes.head, shapes.loss)
        places, first, start = np.arange(self._inner.size), self._inner.blocks[0], 0
        parts = []
        for block in model.blocks[: len(model.bottoms)]:
            parts += [places[start : (start := start + block.layer.inputs * outputs)], places[first.bias]]
        self._places = np.concatenate([*parts, places[first.bias.stop :]])  # the biases share theirs

    @staticmethod
    def suits(model: SharedModel) -> bool:
        is_added = [len(group) for group in model.groups] == [len(model.bottoms)]
        return is_added and all(b.is_linear and b.layers[0].bias for b in model.bottoms.values())

    def predict(self, mpc: Arithmetic, weights: Shared, inputs: Mapping[str, Shared]) -> Shared:
        return self._inner.predict(mpc, self._fused(weights), inputs)

    def gradient(
        self,
        mpc: Arithmetic,
        weights: Shared,
        inputs: Mapping[str, Shared],
        y: Shared,
        row_weights: Shared | None,
        opened: bool = False,
    ) -> Shared:
        return self._inner.gradient(mpc, self._fused(weights), inputs, y, row_weights, opened)[
            :, self._places
        ]

    def _fused(self, weights: Shared) -> Shared:
        words = np.zeros((1, self._inner.size), np.uint64)
        np.add.at(words[0], self._places, weights.words[0])
        return replace(weights, words=words)
