"""Training on shares, under each rule of opening. Every party runs the same program.

Assumes:  parties follow the protocol; a dealer colludes with nobody.
Reveals:  with hidden embeddings, each batch gradient to its owner; at P3, the final weights to their owners;
          at P4, whether the weights overflowed, to the active party.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.errors import DivergedError, InputError
from parties.net import ACTIVE, PASSIVE, Array, Message
from vfl.mpc.arithmetic import Computation, Inputs
from vfl.mpc.fixed import INPUT_BOUND, Shared, Words
from vfl.mpc.functions import exceeds
from vfl.mpc.sgd import Sgd, half_cosine
from vfl.networks.modules.model import Arrays, check_finite
from vfl.networks.protocols.shares.checks import check_opening
from vfl.networks.protocols.shares.prediction import SharedPredictor
from vfl.networks.role import Batch, LevelContext, Role
from vfl.plan.batches import Plan

GRADIENT = Message("opened_gradient", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
WEIGHTS = Message("opened_weights", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))
OVERFLOW = Message("opened_overflow", PASSIVE, ACTIVE, Array(np.uint64))

_OVERFLOWED = "Training diverged: the weights overflowed on shares. Lower learning_rate."


class _OnShares(Role):
    def __init__(self, context: LevelContext, plan: Plan) -> None:
        super().__init__(context)
        class_weights = context.loss.class_weights
        if class_weights is not None and class_weights.max() > INPUT_BOUND:
            raise InputError(f"On shares, a class weight can be {INPUT_BOUND} at most. Lower class_weight.")
        self.plan = plan
        self.predictor = SharedPredictor(context)
        self.mpc = self.predictor.mpc
        self.predictor.share_own_weights()
        self._inputs: dict[tuple[int, int], Inputs] = {}  # by batch and slice: masked and sent only once
        self._order: Callable[[int], list[int]] = lru_cache(1)(plan.order)

    def predict(self, x: Tensor) -> Tensor | None:
        return self.predictor.predict(x)

    def close(self) -> None:
        self.predictor.close()

    @abstractmethod
    def conclude(self, total: Shared, batch: Batch) -> tuple[Shared, ...]:
        """What a step computes on shares from the gradient's total over the batch."""

    def compute(self, batch: Batch) -> tuple[Shared, ...]:
        """`conclude`, after a pass over each slice of the batch."""
        result: tuple[Shared, ...] = (Shared(np.zeros_like(self.predictor.weights.words)),)
        slices = self.predictor.slices(len(batch.x))
        for index, rows in enumerate(slices):
            if (batch.index, index) not in self._inputs:
                self._inputs[batch.index, index] = self.predictor.inputs(batch.x[rows])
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
        y, row_weights = np.zeros((inputs.rows, self.context.shapes.outputs)), np.ones((inputs.rows, 1))
        if batch.y is not None:
            labels, loss = batch.y[rows].numpy(), self.context.loss
            # Rows are weighted even by ones: whether classes have weights is the active party's secret.
            y, row_weights = loss.targets(labels), loss.row_weights(labels)[:, None]
        mpc, predictor = self.mpc, self.predictor
        labelled = mpc.constant(y), mpc.constant(row_weights)
        total += predictor.model.gradient(mpc, predictor.weights, inputs.matrices, *labelled)
        return self.conclude(total, batch) if last else (total,)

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


class OpenGradients(_OnShares):
    """P2 with hidden embeddings: each owner keeps its weights, and steps its own optimiser."""

    def conclude(self, total: Shared, batch: Batch) -> tuple[Shared, ...]:
        return (total,)

    def step(self, batch: Batch) -> None:
        self.predictor.share_own_weights()
        for parameter, total in self.open_to_owners(GRADIENT, *self.compute(batch)):
            parameter.grad = total / len(batch.x)
            check_finite(parameter.grad, "the gradient")
        self.model.step(batch.progress)

    def predict(self, x: Tensor) -> Tensor | None:
        self.predictor.share_own_weights()
        return super().predict(x)


class _SharedSgd(_OnShares):
    def __init__(self, context: LevelContext, plan: Plan, momentum: float) -> None:
        super().__init__(context, plan)
        matrices = self.predictor.model.trained_matrices()
        self.sgd = Sgd(momentum, plan.weight_decay * matrices, context.terms.l1 * matrices)
        self.velocity = self.mpc.refresh(Shared(np.zeros_like(self.predictor.weights.words)))

    def conclude(self, total: Shared, batch: Batch) -> tuple[Shared, ...]:
        decay = half_cosine(batch.progress) if self.context.terms.learning_rate_decay else 1.0
        rate = self.plan.learning_rate * decay
        return self.sgd.step(self.mpc, self.predictor.weights, self.velocity, total, len(batch.x), rate)

    def step(self, batch: Batch) -> None:
        self.predictor.weights, self.velocity = self.compute(batch)

    def state(self) -> Arrays:
        return self.predictor.shares() | {"velocity": self.velocity.words}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.predictor.load_shares(state)
        self.velocity = self.predictor.stored(state, "velocity")


class OpenWeights(_SharedSgd):
    """P3: each party's final weights are opened to it."""

    def __init__(self, context: LevelContext, plan: Plan, momentum: float) -> None:
        check_opening(context, plan.rows)
        super().__init__(context, plan, momentum)

    def finish(self) -> None:
        for parameter, values in self.open_to_owners(WEIGHTS, self.predictor.weights):
            if values.numel() and values.abs().max() > INPUT_BOUND:
                raise DivergedError(_OVERFLOWED)
            parameter.detach().copy_(values)


class OpenNothing(_SharedSgd):
    """P4: the weights stay shared, in the model folder too."""

    def finish(self) -> None:
        """Nobody can look at these weights, so one bit says whether they are noise."""
        mpc = self.mpc
        overflow = mpc.run(Computation(), partial(exceeds, mpc, self.predictor.weights, INPUT_BOUND))
        if mpc.reveal(OVERFLOW, overflow, self.context.net.roster.active):
            raise DivergedError(_OVERFLOWED)

    def weights(self) -> Arrays:
        return self.predictor.shares()
