"""A party's torch modules as its part of the shared model, and prediction on shares.

Assumes:  parties follow the protocol; a dealer colludes with nobody.
Reveals:  each row's prediction, to the active party.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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
from vfl.mpc.fixed import Kept, Shared, Words, bits_for, encode
from vfl.mpc.fusion import ALL, FusedModel
from vfl.mpc.model import LinearWeights, SharedModel
from vfl.mpc.precision import FINE, Precision
from vfl.networks.modules.feeding import Features, as_batch, run
from vfl.networks.modules.generator import own_generator
from vfl.networks.modules.layers import SignedSum, split_frozen
from vfl.networks.modules.model import Arrays, check_finite, load_weights, weights_of
from vfl.networks.protocols.shares.checks import check_sizes, own_layers
from vfl.networks.role import LevelContext, Predictor
from vfl.plan.events import Notice
from vfl.plan.shapes import ModelShapes

PREDICTION = Message("opened_prediction", PASSIVE, ACTIVE, Array(np.uint64))

SLICE_WORDS = 1 << 19  # rows go through in slices whose layers hold this many values, to bound memory
_CHUNK = 1 << 14


def slice_count(shapes: ModelShapes, rows: int) -> int:
    parts = (*shapes.bottoms.values(), shapes.head)
    words = sum(layer.outputs for part in parts for layer in part.layers if layer.kind != "AddParts")
    width = words + sum(bottom.inputs for bottom in shapes.bottoms.values()) // 4
    return min(rows, -(-rows * width // SLICE_WORDS))


@dataclass(frozen=True)
class SharedRows:
    """Rows under reveal = "count", of which a party may hold only shares of its own values too."""

    shares: dict[str, NDArray[Any]]  # by party
    own: Features = None  # the features of a party that is not among those
    labels: NDArray[np.uint32] | None = None  # in training: shares of a row's weight, then of its targets

    def __len__(self) -> int:
        return len(next(iter(self.shares.values())))

    def __getitem__(self, rows: slice) -> "SharedRows":
        own, labels = (None if each is None else each[rows] for each in (self.own, self.labels))
        return SharedRows({name: each[rows] for name, each in self.shares.items()}, own, labels)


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
        self._fused = FusedModel(self.model, shapes) if FusedModel.suits(self.model) else None
        self.mpc = backend_for(roster).open(self.net, context.workers, precision)

    def predict(self, x: Features) -> Tensor | None:
        opened = [np.empty((0, self.context.shapes.outputs))]
        for outputs in self.outputs(x):
            if (values := self.mpc.reveal(PREDICTION, outputs, self.net.roster.active)) is not None:
                opened.append(values)
        if not self.net.is_active:
            return None
        result = torch.from_numpy(np.concatenate(opened)).float()
        check_finite(result, "a prediction")
        return result

    def outputs(self, x: Features) -> Iterator[Shared]:
        """A slice at a time."""
        mpc, slices = self.mpc, self.slices(len(x))
        for index, rows in enumerate(slices):
            inputs = self.inputs(x[rows])
            then = (Computation("predict", s.stop - s.start, inputs.number + 1) for s in slices[index + 1 :])
            compute = partial(self.model_for(inputs).predict, mpc, self.weights, inputs.matrices)
            yield mpc.run(Computation("predict", inputs.rows, inputs.number), compute, next(then, None))

    def close(self) -> None:
        self.mpc.close()

    def slices(self, rows: int) -> list[slice]:
        count = slice_count(self.context.shapes, rows)
        return [slice(index * rows // count, (index + 1) * rows // count) for index in range(count)]

    def inputs(self, x: Features, uses: int = 1) -> Inputs:
        """Every party's rows, from this party's features or from `SharedRows`."""
        shared = x.shares if isinstance(x, SharedRows) else {}
        bits, bound = self.mpc.precision.values, self.mpc.precision.input_bound
        own = np.empty((len(x), 0), np.uint64)
        if self.net.name not in shared:
            own = self.encoded(x.own if isinstance(x, SharedRows) else x, bound)
        bottoms = {name: bottom for name, bottom in self.model.bottoms.items() if name not in shared}
        inputs = self.mpc.inputs(own, {name: b.inputs for name, b in bottoms.items() if b.layers}, uses)
        for name, bottom in bottoms.items():
            if not bottom.layers:  # these go straight to the head, which masks its whole input
                absent = np.broadcast_to(np.uint64(0), (len(own), bottom.inputs))
                inputs.matrices[name] = Shared(own if name == self.net.name else absent, bits, bound)
        if self._fused and not bottoms:
            shared = {ALL: np.hstack([shared[name] for name in self.model.bottoms])}
        narrow = [
            Shared(each.astype(np.uint64), bits, self.narrow_bound, 8 * each.itemsize)
            for each in shared.values()
        ]
        for name, wide in zip(shared, self.mpc.widen(*narrow), strict=True):
            inputs.matrices[name] = Kept(wide.words, bits, bound, uses=uses)
        return inputs

    def model_for(self, inputs: Inputs) -> SharedModel | FusedModel:
        return self._fused if self._fused and ALL in inputs.matrices else self.model

    @property
    def narrow_bound(self) -> float:
        """On the values of `SharedRows`. One place under the usual bound, they fit 16 or 32 bits."""
        return self.mpc.precision.input_bound - 2.0**-self.mpc.precision.values

    @property
    def narrow_type(self) -> type[np.unsignedinteger[Any]]:
        return np.uint16 if bits_for(self.narrow_bound, self.mpc.precision.values) <= 16 else np.uint32

    def encoded(self, x: Features, bound: float) -> Words:
        """This party's own rows as words. Its frozen encoder runs in the clear, at home."""
        with torch.no_grad(), own_generator(0):
            values = run(self.encoder, x).flatten(1).double().numpy()
        if not np.isfinite(values).all():
            raise InputError(f'The frozen layers of "{self.net.name}" gave a value that is not finite.')
        if np.abs(values).max(initial=0) > (most := self.mpc.precision.input_bound) and not self._clipped:
            self._clipped = True
            self.net.notify(Notice(f"Features beyond ±{most} are clipped on shares. Rescale them."))
        return encode(values.clip(-bound, bound), self.mpc.precision.values)

    def narrowed(self, x: Features) -> NDArray[Any]:
        """This party's prepared rows, in the form that `SharedRows` holds shares of."""
        chunks = (as_batch(x[start : start + _CHUNK]) for start in range(0, len(x), _CHUNK))
        none = np.empty((0, self.model.bottoms[self.net.name].inputs), self.narrow_type)
        return np.concatenate(
            [none, *(self.encoded(chunk, self.narrow_bound).astype(none.dtype) for chunk in chunks)]
        )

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
