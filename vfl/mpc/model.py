"""The whole split model mirrored on shares, forward and backward.

Its weights are one shared row. Each linear layer has a block of it: the transposed matrix, then the biases.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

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
    """Where a linear layer's weights lie."""

    owner: str
    layer: Layer
    start: int

    @property
    def matrix(self) -> slice:
        return slice(self.start, self.start + self.layer.inputs * self.layer.outputs)

    @property
    def bias(self) -> slice:
        return slice(self.matrix.stop, self.matrix.stop + self.layer.outputs)


# What a stack's backward pass needs: each linear layer's input, and each activation's derivative.
_Tape = list[tuple[LinearWeights, Shared] | Backward]


def _sigmoid(mpc: Arithmetic, x: Shared) -> tuple[Shared, Backward]:
    y = functions.sigmoid(mpc, x)

    def backward(delta: Shared) -> Shared:
        (factor,) = mpc.blind(y)
        slope = y - mpc.multiply(factor, factor)
        return mpc.multiply(mpc.truncate(delta), mpc.truncate(slope))

    return y, backward


def _tanh(mpc: Arithmetic, x: Shared) -> tuple[Shared, Backward]:
    """tanh(x) = 2·sigmoid(2x) - 1."""
    y, backward = _sigmoid(mpc, x + x)
    return y + y - mpc.constant(1.0), lambda delta: backward(delta).times(4, 0)


ACTIVATIONS: dict[str, Callable[[Arithmetic, Shared], tuple[Shared, Backward]]] = {
    "ReLU": functions.relu,
    "Sigmoid": _sigmoid,
    "Tanh": _tanh,
    "Flatten": lambda mpc, x: (x, lambda delta: delta),
}


class SharedModel:
    """Bottoms by party, the head's owner first. A group's embeddings are added, and the groups joined."""

    def __init__(
        self,
        bottoms: Mapping[str, LayerShapes],
        groups: Sequence[Sequence[str]],
        head: LayerShapes,
        loss: Loss,
    ) -> None:
        self.bottoms, self.groups, self.link = bottoms, groups, loss.link_name
        self.blocks: list[LinearWeights] = []
        self.stacks = {name: list(self._lay_out(name, bottom)) for name, bottom in bottoms.items()}
        self.head = list(self._lay_out(next(iter(bottoms)), head))
        # The words that one row takes on its way through: they set a step's memory.
        self.row_words = sum(layer.outputs for part in (*bottoms.values(), head) for layer in part.layers)

    def _lay_out(self, owner: str, outline: LayerShapes) -> Iterator[LinearWeights | str]:
        for layer in outline.layers:
            if layer.kind == "Linear":
                self.blocks.append(LinearWeights(owner, layer, self.size))
            yield self.blocks[-1] if layer.kind == "Linear" else layer.kind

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
        outputs = _Pass(self, mpc, weights).forward(inputs)
        return mpc.truncate(outputs - outputs[:, :1] if self.link == "softmax" else outputs)

    def gradient(
        self, mpc: Arithmetic, weights: Shared, inputs: Mapping[str, Shared], y: Shared, row_weights: Shared
    ) -> Shared:
        """The loss's gradient, summed over rows. `y` is one-hot where there are more than two classes."""
        one = _Pass(self, mpc, weights)
        outputs = one.forward(inputs)
        if self.link == "identity":
            delta = outputs - y
        else:
            link = functions.sigmoid if self.link == "sigmoid" else functions.softmax
            delta = mpc.multiply(row_weights, link(mpc, outputs) - y)
        return mpc.truncate(one.backward(delta))


class _Pass:
    """One batch through the model. Values stay untruncated until a layer needs them short."""

    def __init__(self, model: SharedModel, mpc: Arithmetic, weights: Shared) -> None:
        self.model, self.mpc, self.weights = model, mpc, weights
        matrices = (weights[:, b.matrix].reshape(b.layer.inputs, b.layer.outputs) for b in model.blocks)
        self.matrices = dict(zip(model.blocks, mpc.blind(*matrices), strict=True))
        self.tapes: dict[str, _Tape] = {name: [] for name in model.stacks}
        self.head_tape: _Tape = []
        self.gradient: Words = np.zeros((1, model.size), np.uint64)

    def forward(self, inputs: Mapping[str, Shared]) -> Shared:
        h = {
            name: self._up(stack, inputs[name], self.tapes[name]) for name, stack in self.model.stacks.items()
        }
        joined = join([reduce(add, (h[name] for name in group)) for group in self.model.groups], 1)
        return self._up(self.model.head, joined, self.head_tape)

    def backward(self, delta: Shared) -> Shared:
        model, start = self.model, 0
        delta = self._down(self.head_tape, delta, onward=any(model.stacks.values()))
        for group in model.groups:
            stop = start + model.bottoms[group[0]].outputs
            if trained := [name for name in group if model.stacks[name]]:
                part = self.mpc.truncate(delta[:, start:stop])
                if len(trained) > 1:
                    (part,) = self.mpc.blind(part)
                for name in trained:
                    self._down(self.tapes[name], part, onward=False)
            start = stop
        return Shared(self.gradient, 2 * FRACTION)

    def _up(self, stack: Sequence[LinearWeights | str], x: Shared, tape: _Tape) -> Shared:
        mpc = self.mpc
        for layer in stack:
            if isinstance(layer, LinearWeights):
                (x,) = mpc.blind(mpc.truncate(x))
                tape.append((layer, x))
                x = mpc.matmul(x, self.matrices[layer]) + self.weights[:, layer.bias]
            else:
                x, backward = ACTIVATIONS[layer](mpc, x)
                tape.append(backward)
        return x

    def _down(self, tape: _Tape, delta: Shared, onward: bool) -> Shared:
        """Fills in the stack's gradients. The result is the gradient of its input only if `onward`."""
        mpc = self.mpc
        for depth, entry in reversed(list(enumerate(tape))):
            if callable(entry):
                delta = entry(delta)
                continue
            block, x = entry
            (delta,) = mpc.blind(mpc.truncate(delta))
            if block.layer.weights:
                self.gradient[0, block.matrix] = mpc.matmul(x, delta, flip_x=True).words.ravel()
            if block.layer.bias:
                self.gradient[:, block.bias] = delta.sum(0).at(2 * FRACTION)
            if not onward and all(map(callable, tape[:depth])):
                break
            delta = mpc.matmul(delta, self.matrices[block], flip_y=True)
        return delta
