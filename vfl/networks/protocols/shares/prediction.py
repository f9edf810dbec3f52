"""A party's torch modules as its part of the shared model, and prediction on shares.

Assumes:  parties follow the protocol; a dealer colludes with nobody.
Reveals:  each row's prediction, to the active party.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Message
from vfl.mpc.arithmetic import Computation, Inputs
from vfl.mpc.backends import backend_for
from vfl.mpc.fixed import Shared, encode
from vfl.mpc.model import LinearWeights, SharedModel
from vfl.mpc.precision import FINE, Precision
from vfl.networks.modules.feeding import run
from vfl.networks.modules.generator import own_generator
from vfl.networks.modules.layers import SignedSum, split_frozen
from vfl.networks.modules.model import Arrays, check_finite, load_weights, weights_of
from vfl.networks.protocols.shares.checks import check_sizes, own_layers
from vfl.networks.role import LevelContext, Predictor
from vfl.plan.events import Notice
from vfl.plan.shapes import ModelShapes

PREDICTION = Message("opened_prediction", PASSIVE, ACTIVE, Array(np.uint64))

SLICE_WORDS = 1 << 19  # rows go through in slices whose layers hold this many values, to bound memory


def slice_count(shapes: ModelShapes, rows: int) -> int:
    parts = (*shapes.bottoms.values(), shapes.head)
    words = sum(layer.outputs for part in parts for layer in part.layers if layer.kind != "AddParts")
    width = words + sum(bottom.inputs for bottom in shapes.bottoms.values()) // 4
    return min(rows, -(-rows * width // SLICE_WORDS))


class SharedPredictor(Predictor):
    def __init__(self, context: LevelContext, precision: Precision = FINE) -> None:
        check_sizes(context)
        self.context, self.net = context, context.net
        shapes, roster = context.shapes, context.net.roster
        bottoms = {name: shapes.bottoms[name] for name in roster.holders}
        others = (
            [roster.passives] if context.terms.combine == "sum" else [(name,) for name in roster.passives]
        )
        groups = [roster.holders] if context.model.additive else [(roster.active,), *others]
        self.model = SharedModel(bottoms, groups, shapes.head, shapes.loss)
        self.weights = Shared(np.zeros((1, self.model.size), np.uint64))
        self.encoder = split_frozen(context.model.bottom)[0].eval()
        blocks = (block for block in self.model.blocks if block.owner == self.net.name)
        linears = (layer for layer in own_layers(context) if isinstance(layer, nn.Linear | SignedSum))
        self._layers: list[tuple[LinearWeights, nn.Linear | SignedSum]] = list(
            zip(blocks, linears, strict=True)
        )
        self._clipped = False
        self.mpc = backend_for(roster).open(self.net, context.workers, precision)

    def predict(self, x: Tensor) -> Tensor | None:
        mpc, opened = self.mpc, [np.empty((0, self.context.shapes.outputs))]
        slices = self.slices(len(x))
        for index, rows in enumerate(slices):
            inputs = self.inputs(x[rows])
            then = (Computation("predict", s.stop - s.start, inputs.number + 1) for s in slices[index + 1 :])
            compute = partial(self.model.predict, mpc, self.weights, inputs.matrices)
            outputs = mpc.run(Computation("predict", inputs.rows, inputs.number), compute, next(then, None))
            if (values := mpc.reveal(PREDICTION, outputs, self.net.roster.active)) is not None:
                opened.append(values)
        if not self.net.is_active:
            return None
        result = torch.from_numpy(np.concatenate(opened)).float()
        check_finite(result, "a prediction")
        return result

    def close(self) -> None:
        self.mpc.close()

    def slices(self, rows: int) -> list[slice]:
        count = slice_count(self.context.shapes, rows)
        return [slice(index * rows // count, (index + 1) * rows // count) for index in range(count)]

    def inputs(self, x: Tensor, uses: int = 1) -> Inputs:
        """Every party's rows, from this party's features. Its frozen encoder runs in the clear, at home."""
        with torch.no_grad(), own_generator(0):
            values = run(self.encoder, x).flatten(1).double().numpy()
        if not np.isfinite(values).all():
            raise InputError(f'The frozen layers of "{self.net.name}" gave a value that is not finite.')
        bits, bound = self.mpc.precision.values, self.mpc.precision.input_bound
        if np.abs(values).max(initial=0) > bound and not self._clipped:
            self._clipped = True
            self.net.notify(Notice(f"Features beyond ±{bound} are clipped on shares. Rescale them."))
        own = encode(values.clip(-bound, bound), bits)
        bottoms = self.model.bottoms
        inputs = self.mpc.inputs(own, {name: b.inputs for name, b in bottoms.items() if b.layers}, uses)
        for name, bottom in bottoms.items():
            if not bottom.layers:  # these go straight to the head, which masks its whole input
                absent = np.broadcast_to(np.uint64(0), (len(own), bottom.inputs))
                inputs.matrices[name] = Shared(own if name == self.net.name else absent, bits, bound)
        return inputs

    def parameters(self) -> Iterator[tuple[Tensor, slice]]:
        """This party's parameters, with their places in the shared row. Matrices lie transposed."""
        for block, layer in self._layers:
            if isinstance(layer, nn.Linear):
                yield layer.weight, block.matrix
            if layer.bias is not None:
                yield layer.bias, block.bias

    def share_own_weights(self) -> None:
        """Makes the shared weights those of every party's modules."""
        values = np.zeros((1, self.model.size))
        for parameter, place in self.parameters():
            values[0, place] = parameter.detach().t().reshape(-1).double().numpy()
        if not np.abs(values).max() <= (bound := self.mpc.precision.weight_bound):
            raise InputError(
                f'A weight of "{self.net.name}" lies beyond ±{bound}, which shares cannot hold. '
                "Rescale its module, or lower learning_rate."
            )
        self.weights = self.mpc.refresh(Shared(encode(values)))

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        """Takes the weights of a model folder."""
        if self.context.terms.level.keeps_weights_shared:
            self.load_shares(weights)
        else:
            self.context.model.load(weights)
            self.share_own_weights()

    def shares(self) -> Arrays:
        """This party's share of all weights, and its frozen encoder, which was never shared or trained."""
        encoder = {f"encoder.{name}": array for name, array in weights_of(self.encoder).items()}
        return {"shares": self.weights.words} | encoder

    def load_shares(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.weights = self.stored(arrays, "shares")
        encoder = {k.removeprefix("encoder."): v for k, v in arrays.items() if k.startswith("encoder.")}
        load_weights(self.encoder, encoder)

    def stored(self, arrays: Mapping[str, NDArray[Any]], name: str) -> Shared:
        words = arrays.get(name)
        if words is None or words.dtype != np.uint64 or words.shape != self.weights.shape:
            raise InputError("The stored shares do not fit the model. Pass the modules that were trained.")
        return Shared(words)
