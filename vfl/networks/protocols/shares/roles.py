"""Training on shares, under each rule of opening. Every party runs the same program.

Assumes:  parties follow the protocol; a dealer colludes with nobody.
Reveals:  with hidden embeddings, each batch gradient to its owner; at P3, the final weights to their owners;
          at P4, whether the weights overflowed, to the active party.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.crypto.randomness import Stream
from parties.errors import DivergedError, InputError
from parties.net import ACTIVE, PASSIVE, Array, Message
from vfl.mpc.arithmetic import Computation, Inputs
from vfl.mpc.backends import backend_for
from vfl.mpc.fixed import INPUT_BOUND, Shared, Words, encode, join
from vfl.mpc.functions import exceeds
from vfl.mpc.precision import FINE
from vfl.mpc.sgd import Sgd, clamp, half_cosine
from vfl.networks.modules.model import Arrays, check_finite
from vfl.networks.protocols.shares.checks import check_opening
from vfl.networks.protocols.shares.prediction import SharedPredictor, SharedRows
from vfl.networks.role import Batch, LevelContext, Role
from vfl.objectives.losses import Floats, Labels
from vfl.plan.batches import Plan

GRADIENT = Message("opened_gradient", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
WEIGHTS = Message("opened_weights", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
OVERFLOW = Message("opened_overflow", PASSIVE, ACTIVE, Array(np.uint64))

_OVERFLOWED = (
    "Training diverged: a weight overflowed ±{}, the most that these shares hold. Lower learning_rate."
)
_MOST_ROWS = 1 << 30  # no standardised label is larger than the root of their number
_UNCHECKED = 1 << 16  # weights that wait for their range check
_SHARED_BITS = 10  # of labels and weights that are shared, and so are rounded only once


class OnShares(Role):
    def __init__(self, context: LevelContext, plan: Plan) -> None:
        super().__init__(context)
        heaviest = context.loss.largest_weight * max(1, context.heaviest_row or 1)
        if heaviest > INPUT_BOUND:
            raise InputError(
                f"On shares, a class weight can be {INPUT_BOUND} at most, "
                "times a row's weight over their mean. "
                "Lower class_weight, or cap the weights."
            )
        self._weighs = bool(context.loss.classes or context.heaviest_row)
        self.plan = plan
        narrow = backend_for(context.net.roster).training_precision(context.shapes, plan.is_stock)
        self.predictor = SharedPredictor(context, narrow if plan.is_recent else FINE)
        # Rows are weighted by at most one, so that δ stays small, and the total is scaled back. An opened
        # total would show that scale, by being a multiple of it.
        self._opens = bool(context.terms.level.gradient_receivers)
        self._scale = 1 if self._opens else 2 ** math.ceil(math.log2(heaviest))
        self.mpc = self.predictor.mpc
        self.predictor.share_own_weights()
        self._inputs: dict[tuple[int, int], Inputs] = {}  # by batch and slice: masked and sent only once
        self._order: Callable[[int], list[int]] = lru_cache(1)(plan.order)

    def predict(self, x: Tensor) -> Tensor | None:
        return self.predictor.predict(x)

    def close(self) -> None:
        self.predictor.close()

    def start_from(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self.predictor.load(weights)

    @abstractmethod
    def conclude(self, total: Shared, batch: Batch) -> tuple[Shared, ...]:
        """What a step computes on shares from the gradient's total over the batch."""

    def compute(self, batch: Batch) -> tuple[Shared, ...]:
        """`conclude`, after a pass over each slice of the batch."""
        result: tuple[Shared, ...] = (Shared(np.zeros_like(self.predictor.weights.words)),)
        slices = self.predictor.slices(len(batch.x))
        for index, rows in enumerate(slices):
            if (batch.index, index) not in self._inputs:
                self._inputs[batch.index, index] = self.predictor.inputs(batch.x[rows], self.plan.epochs)
            last = index == len(slices) - 1
            inputs = self._inputs[batch.index, index]
            result = self.mpc.run(
                self._task(batch.index, slices, index),
                partial(self._pass, batch, rows, inputs, result[0], last),
                self._next_batch(batch) if last else self._task(batch.index, slices, index + 1),
            )
        return result

    def _pass(
        self, batch: Batch, rows: slice, inputs: Inputs, total: Shared, last: bool
    ) -> tuple[Shared, ...]:
        mpc, predictor = self.mpc, self.predictor
        y, weights = (
            self._shared_labels(batch.x[rows])
            if isinstance(batch.x, SharedRows)
            else self._labels(batch, rows, inputs.rows)
        )
        total += predictor.model_for(inputs).gradient(
            mpc, predictor.weights, inputs.matrices, y, weights if self._weighs else None, opened=self._opens
        )
        if not last:
            return (total,)
        if self._weighs and not self._opens:
            total = mpc.multiply(mpc.constant(self._scale, 0, INPUT_BOUND), total)
        return self.conclude(total, batch)

    @property
    def _label_bound(self) -> float:
        return 1 if self.context.loss.classes else math.sqrt(_MOST_ROWS)

    def _rounded(self, labels: Labels, row_weights: Floats | None, bits: int) -> tuple[Floats, Floats]:
        """Targets and weights. Rows are weighted even by ones: whether classes have weights is a secret."""
        loss, heaviest = self.context.loss, INPUT_BOUND if self._opens else 1
        weights = loss.row_weights(labels) * (1 if row_weights is None else row_weights) / self._scale
        whole = np.floor(weights * 2**bits + Stream().uniform(weights.shape)).clip(0, heaviest << bits)
        return loss.targets(labels), whole[:, None] / 2**bits

    def _labels(self, batch: Batch, rows: slice, count: int) -> tuple[Shared, Shared]:
        mpc, bits = self.mpc, self.mpc.precision.row_weights
        y, weights = np.zeros((count, self.context.loss.outputs)), np.zeros((count, 1))
        if batch.y is not None:
            given = None if batch.weights is None else batch.weights[rows].numpy()
            y, weights = self._rounded(batch.y[rows].numpy(), given, bits)
        return (
            mpc.constant(y, mpc.precision.gradients, self._label_bound),
            mpc.constant(weights, bits, INPUT_BOUND if self._opens else 1),
        )

    def label_table(self, labels: Labels, row_weights: Floats) -> NDArray[np.uint32]:
        """What `SharedRows.labels` holds shares of."""
        y, weights = self._rounded(labels, row_weights, _SHARED_BITS)
        return encode(np.c_[weights, y], _SHARED_BITS).astype(np.uint32)

    def _shared_labels(self, x: SharedRows) -> tuple[Shared, Shared]:
        assert x.labels is not None
        weights, y = np.hsplit(x.labels.astype(np.uint64), [1])
        return Shared(y, _SHARED_BITS, self._label_bound, 32), Shared(weights, _SHARED_BITS, 1, 32)

    def _task(self, batch: int, slices: list[slice], index: int) -> Computation:
        kept = self._inputs.get((batch, index))
        kind = "step" if index == len(slices) - 1 else "slice"
        rows = slices[index].stop - slices[index].start
        return Computation(kind, rows, kept.number if kept else self.mpc.inputs_made)

    def _next_batch(self, batch: Batch) -> Computation | None:
        """The first task of the step that the plan has next. A wrong guess costs time and nothing else."""
        plan = self.plan
        epoch, place = divmod(round(batch.progress * plan.epochs * plan.batches) + 1, plan.batches)
        if epoch >= plan.epochs:
            return None
        index = self._order(epoch)[place]
        rows = plan.batch(index)
        return self._task(index, self.predictor.slices(rows.stop - rows.start), 0)

    def open_to_owners(self, message: Message[Words], x: Shared) -> Iterator[tuple[Tensor, Tensor]]:
        """Opens to each party its part of x. Gives this party's trained parameters, each with its part."""
        own = np.zeros(x.shape[1])
        for name in self.context.net.roster.holders:
            owned = self.predictor.model.owned_by(name)
            if (values := self.mpc.reveal(message, x[:, owned], name)) is not None:
                own[owned] = values[0]
        return (
            (parameter, torch.from_numpy(own[place]).reshape(parameter.shape[::-1]).t().float().contiguous())
            for parameter, place in self.predictor.parameters()
            if parameter.requires_grad
        )


class OpenGradients(OnShares):
    """P2 with hidden embeddings: each owner keeps its weights, and steps its own optimiser."""

    def conclude(self, total: Shared, batch: Batch) -> tuple[Shared, ...]:
        return (total,)

    def step(self, batch: Batch) -> None:
        self.predictor.share_own_weights()
        for parameter, total in self.open_to_owners(GRADIENT, *self.compute(batch)):
            check_finite(total / len(batch.x), "the gradient")
            parameter.grad = (total / len(batch.x)).to(parameter)
        self.model.step(batch.progress)

    def predict(self, x: Tensor) -> Tensor | None:
        self.predictor.share_own_weights()
        return super().predict(x)


class _SharedSgd(OnShares):
    def __init__(self, context: LevelContext, plan: Plan, momentum: float) -> None:
        super().__init__(context, plan)
        matrices = self.predictor.model.trained_matrices()
        self.sgd = Sgd(momentum, plan.weight_decay * matrices, context.terms.l1 * matrices)
        self.velocity = self.mpc.refresh(Shared(np.zeros_like(self.predictor.weights.words)))
        # Narrow rings hold only while the weights keep their bound, so those of every step are checked.
        self._is_narrow = self.mpc.precision != FINE
        self._unchecked = self.predictor.weights[:, :0]
        self._constrained = np.zeros(self.predictor.model.size, bool)
        for block in self.predictor.model.blocks:
            count = min(max(0, context.constrained.get(block.owner, 0)), block.layer.inputs)
            self._constrained[block.matrix.stop - count : block.matrix.stop] = True

    def conclude(self, total: Shared, batch: Batch) -> tuple[Shared, ...]:
        decay = half_cosine(batch.progress) if self.context.terms.learning_rate_decay else 1.0
        rate = self.plan.learning_rate * decay
        weights, velocity = self.sgd.step(
            self.mpc, self.predictor.weights, self.velocity, total, len(batch.x), rate
        )
        return clamp(self.mpc, weights, self._constrained), velocity

    def step(self, batch: Batch) -> None:
        if (
            self._unchecked.shape[1] > _UNCHECKED
        ):  # they give way to one number, which is out of range if any was
            self._unchecked = self._overflowed().times(2 * self.mpc.precision.weight_bound, 0)
        self.predictor.weights, self.velocity = self.compute(batch)
        if self._is_narrow:
            self._unchecked = join([self._unchecked, self.predictor.weights], 1)

    def _overflowed(self) -> Shared:
        mpc, bound = self.mpc, self.mpc.precision.weight_bound
        if self._is_narrow:  # whole numbers are cheaper to compare
            return exceeds(mpc, self._unchecked, bound - 1, bits=0)
        return mpc.run(Computation(), partial(exceeds, mpc, self.predictor.weights, bound))

    def check_range(self) -> None:
        """Opens one bit to the active party: whether the weights are noise."""
        if self.mpc.reveal(OVERFLOW, self._overflowed(), self.context.net.roster.active):
            raise DivergedError(_OVERFLOWED.format(self.mpc.precision.weight_bound))

    def state(self) -> Arrays:
        unchecked = {"unchecked": self._unchecked.words} if self._is_narrow else {}
        return self.predictor.shares() | {"velocity": self.velocity.words} | unchecked

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.predictor.load_shares(state)
        self.velocity = self.predictor.stored(state, "velocity")
        self._unchecked = Shared(state.get("unchecked", self._unchecked.words))


class OpenWeights(_SharedSgd):
    """P3: each party's final weights are opened to it."""

    def __init__(self, context: LevelContext, plan: Plan, momentum: float) -> None:
        check_opening(context, plan.rows)
        super().__init__(context, plan, momentum)

    def finish(self) -> None:
        if self._is_narrow:
            self.check_range()
        for parameter, values in self.open_to_owners(WEIGHTS, self.predictor.weights):
            if values.numel() and values.abs().max() > INPUT_BOUND:
                raise DivergedError(_OVERFLOWED.format(INPUT_BOUND))
            parameter.detach().copy_(values)


class OpenNothing(_SharedSgd):
    """P4: the weights stay shared, in the model folder too."""

    def finish(self) -> None:
        self.check_range()

    def weights(self) -> Arrays:
        return self.predictor.shares()
