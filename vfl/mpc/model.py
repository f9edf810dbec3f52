"""The whole split model mirrored on shares, forward and backward.

Its weights are one shared row. Each linear layer has a block of it: the transposed matrix, then the biases.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from vfl.mpc import functions
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.fixed import FRACTION, Shared, Words, join
from vfl.objectives.losses import Loss
from vfl.plan.shapes import Layer, LayerShapes

Backward = Callable[[Shared], Shared]


@dataclass(frozen=True)
class LinearWeights:
    """Where a layer's weights lie. A `SignedSum` has only biases."""

    owner: str
    layer: Layer
    start: int

    @property
    def matrix(self) -> slice:
        inputs = self.layer.inputs if self.layer.kind == "Linear" else 0
        return slice(self.start, self.start + inputs * self.layer.outputs)

    @property
    def bias(self) -> slice:
        return slice(self.matrix.stop, self.matrix.stop + self.layer.outputs)


# What a stack's backward pass needs: the input of each layer with weights, and each other one's derivative.
_Tape = list[tuple[LinearWeights, Shared] | Backward]


def _sigmoid(mpc: Arithmetic, x: Shared) -> tuple[Shared, Backward]:
    y, bits = functions.sigmoid(mpc, x), mpc.precision.gradients

    def backward(delta: Shared) -> Shared:
        (factor,) = mpc.blind(y)
        slope = mpc.add(y, -mpc.multiply(factor, factor)).within(1 / 2)
        return mpc.multiply(mpc.truncate(delta, bits), mpc.truncate(slope, bits))

    return y, backward


def _tanh(mpc: Arithmetic, x: Shared) -> tuple[Shared, Backward]:
    """tanh(x) = 2·sigmoid(2x) - 1."""
    y, backward = _sigmoid(mpc, _scaled(x, 1))
    return mpc.add(_scaled(y, 1), -mpc.constant(1.0, y.bits, bound=1)), lambda delta: _scaled(
        backward(delta), 2
    )


def _scaled(x: Shared, power: int) -> Shared:
    """x times 2 to a power, by moving the point."""
    return Shared(x.words, x.bits - power, x.bound * 2.0**power, x.ring)


ACTIVATIONS: dict[str, Callable[[Arithmetic, Shared], tuple[Shared, Backward]]] = {
    "ReLU": functions.relu,
    "Sigmoid": _sigmoid,
    "Tanh": _tanh,
    "Flatten": lambda mpc, x: (x, lambda delta: delta),
}
WEIGHTED = ("Linear", "SignedSum")
KINDS = (*WEIGHTED, "AddParts", *ACTIVATIONS)


class SharedModel:
    """Bottoms by party, the head's owner first. A group's embeddings are added, and the groups joined."""

    def __init__(
        self,
        bottoms: Mapping[str, LayerShapes],
        groups: Sequence[Sequence[str]],
        head: LayerShapes,
        loss: Loss,
    ) -> None:
        if head.layers and head.layers[0].kind == "AddParts":
            groups, head = (
                [[name for name in bottoms if bottoms[name].outputs]],
                replace(head, layers=head.layers[1:]),
            )
        self.bottoms, self.groups, self.link = bottoms, groups, loss.link_name
        self.blocks: list[LinearWeights] = []
        self.stacks = {name: list(self._lay_out(name, bottom)) for name, bottom in bottoms.items()}
        self.head = list(self._lay_out(next(iter(bottoms)), head))

    def _lay_out(self, owner: str, outline: LayerShapes) -> Iterator[LinearWeights | Layer]:
        for layer in outline.layers:
            if layer.kind in WEIGHTED:
                self.blocks.append(LinearWeights(owner, layer, self.size))
            yield self.blocks[-1] if layer.kind in WEIGHTED else layer

    @property
    def size(self) -> int:
        return self.blocks[-1].bias.stop if self.blocks else 0

    def owned_by(self, party: str) -> NDArray[np.bool_]:
        """Which weights are `party`'s."""
        chosen = np.zeros(self.size, bool)
        for block in self.blocks:
            chosen[block.start : block.bias.stop] = block.owner == party
        return chosen

    def trained_matrices(self) -> NDArray[np.float64]:
        """One for each weight that a regulariser acts on, and zero for the others."""
        chosen = np.zeros(self.size)
        for block in self.blocks:
            chosen[block.matrix] = block.layer.weights > 0
        return chosen

    def predict(self, mpc: Arithmetic, weights: Shared, inputs: Mapping[str, Shared]) -> Shared:
        """Logits or values. Logits of classes are taken relative to the first: probabilities tell no more."""
        outputs = _Pass(self, mpc, weights).forward(inputs, opened=True)
        outputs = mpc.add(outputs, -outputs[:, :1]) if self.link == "softmax" else outputs
        return mpc.truncate(outputs, mpc.precision.values)

    def gradient(
        self,
        mpc: Arithmetic,
        weights: Shared,
        inputs: Mapping[str, Shared],
        y: Shared,
        row_weights: Shared | None,
        opened: bool = False,
    ) -> Shared:
        """The loss's gradient, summed over rows. `y` is one-hot where there are more than two classes."""
        one = _Pass(self, mpc, weights)
        outputs = one.forward(inputs)
        if self.link == "identity":
            errors = mpc.add(outputs, -y)
            if row_weights is not None:
                errors = mpc.truncate(errors, mpc.precision.gradients).bounded()
        else:
            is_binary, degree = self.link == "sigmoid", mpc.precision.link_degree
            scores = functions.sigmoid(mpc, outputs, degree) if is_binary else functions.softmax(mpc, outputs)
            errors = mpc.add(scores, -y).within(1.5)
        return one.backward(errors if row_weights is None else mpc.multiply(row_weights, errors), opened)


class _Pass:
    """One batch through the model. Values stay untruncated until a layer needs them short."""

    def __init__(self, model: SharedModel, mpc: Arithmetic, weights: Shared) -> None:
        self.model, self.mpc, self.precision = model, mpc, mpc.precision
        self.weights = mpc.truncate(weights, self.precision.weights).within(self.precision.weight_bound)
        linear = [block for block in model.blocks if block.layer.kind == "Linear"]
        matrices = (self.weights[:, b.matrix].reshape(b.layer.inputs, b.layer.outputs) for b in linear)
        self.matrices = dict(zip(linear, mpc.blind(*matrices), strict=True))
        self.tapes: dict[str, _Tape] = {name: [] for name in model.stacks}
        self.head_tape: _Tape = []
        self.totals: list[tuple[slice, Shared]] = []  # parts of the gradient, by their places

    def forward(self, inputs: Mapping[str, Shared], opened: bool = False) -> Shared:
        model, mpc = self.model, self.mpc
        h = {
            name: self._up(stack, inputs[name], self.tapes[name], opened)
            for name, stack in model.stacks.items()
        }
        sums = [mpc.add(*(h[name] for name in group)) for group in model.groups]
        return self._up(model.head, join(mpc.align(*sums, growth=1), 1), self.head_tape, opened)

    def backward(self, delta: Shared, opened: bool = False) -> Shared:
        model, mpc, start = self.model, self.mpc, 0
        delta = self._down(self.head_tape, delta, any(model.stacks.values()), opened)
        for group in model.groups:
            stop = start + model.bottoms[group[0]].outputs
            if trained := [name for name in group if model.stacks[name]]:
                part = self._ready(delta[:, start:stop])
                for name in trained:
                    self._down(self.tapes[name], part, False, opened)
            start = stop
        bits = max((total.bits for _, total in self.totals), default=FRACTION)
        gradient = np.zeros((1, model.size), np.uint64)
        totals = mpc.widen(*(total.at(bits) for _, total in self.totals))
        for (place, _), total in zip(self.totals, totals, strict=True):
            gradient[0, place] = total.words.ravel()
        return mpc.rescale(Shared(gradient, bits))

    def _up(self, stack: Sequence[LinearWeights | Layer], x: Shared, tape: _Tape, opened: bool) -> Shared:
        mpc, bits = self.mpc, self.precision.values
        for layer in stack:
            if isinstance(layer, LinearWeights) and layer in self.matrices:
                (x,) = mpc.blind(mpc.truncate(x, bits))
                tape.append((layer, x))
                product = mpc.matmul(x, self.matrices[layer], bits=bits, opened=opened)
                x = mpc.add(product, self.weights[:, layer.bias])
            elif isinstance(layer, LinearWeights):
                tape.append((layer, x))
                x = mpc.add(
                    _scaled(self._signed_sum(x, _signs(layer.layer)), -1), self.weights[:, layer.bias]
                )
            else:
                x, backward = ACTIVATIONS[layer.kind](mpc, x)
                tape.append(backward)
        return x

    def _signed_sum(self, x: Shared, signs: Words) -> Shared:
        (x,) = self.mpc.align(x, growth=len(signs))
        return x.like(np.einsum("ijk,jk->ik", x.words.reshape(-1, *signs.shape), signs), len(signs))

    def _ready(self, delta: Shared) -> Shared:
        return self.mpc.blind(self._roomy(self.mpc.truncate(delta, self.precision.gradients)))[0]

    def _roomy(self, delta: Shared) -> Shared:
        """δ in a ring that will hold its products with features, summed over the rows."""
        growth = delta.shape[0] * self.precision.input_bound * 2**self.precision.values
        return self.mpc.align(delta, growth=growth)[0]

    def _down(self, tape: _Tape, delta: Shared, onward: bool, opened: bool) -> Shared:
        """Adds the stack's totals. The result is the gradient of its input only if `onward`."""
        mpc, bits = self.mpc, self.precision.gradients
        for depth, entry in reversed(list(enumerate(tape))):
            if callable(entry):
                delta = entry(delta)
                continue
            block, x = entry
            is_linear = block in self.matrices
            delta = self._ready(delta) if is_linear else self._roomy(mpc.truncate(delta, bits - 1))
            if block.layer.weights and is_linear:
                kept = min(FRACTION, max(0, self.precision.means - delta.shape[0].bit_length()))
                self.totals.append(
                    (block.matrix, mpc.matmul(x, delta, flip_x=True, bits=kept, opened=opened))
                )
            if block.layer.bias:
                self.totals.append((block.bias, delta.sum(0)))
            if not onward and all(map(callable, tape[:depth])):
                break
            if is_linear:
                delta = mpc.matmul(delta, self.matrices[block], flip_y=True, bits=bits)
            else:
                spread = delta.words[:, None] * _signs(block.layer)
                delta = _scaled(delta.like(spread.reshape(-1, block.layer.inputs)), -1)
        return delta


def _signs(layer: Layer) -> Words:
    """Of a `SignedSum`, with a column for each output."""
    rows = 1 - 2 * (np.arange(layer.inputs // layer.outputs) % 2)
    return np.repeat(rows[:, None], layer.outputs, axis=1).view(np.uint64)
