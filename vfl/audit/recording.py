"""Keeps each party's view as a network trains. It runs inside each party, and reads nothing of another."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.data.read.inputs import Inputs
from parties.errors import InputError
from parties.net.channel import Record
from vfl.audit.knowledge import Rows
from vfl.audit.reading import Exchanges, is_plain, is_shares, is_uniform, open_shares
from vfl.audit.view import AttackerView, Step
from vfl.mpc.sgd import half_cosine
from vfl.networks.method import Method
from vfl.networks.modules.building import clone
from vfl.networks.modules.feeding import Features, as_batch
from vfl.networks.modules.layers import trained
from vfl.networks.modules.observer import StepObserver
from vfl.networks.role import Batch, Role
from vfl.networks.stages import Built
from vfl.networks.wrapper import Wrapper
from vfl.plan.options import Count

MAX_VALUES = 2**26  # that a party keeps of all batches together, unless the attacked ones alone need more


@dataclass(frozen=True)
class Recording:
    """What the recorder leaves with one party. Only `view` may go to an attack."""

    view: AttackerView
    batches: list[Rows]
    names: list[str]  # of the prepared features
    labels: NDArray[Any] | None  # the true ones, of the same rows whatever the batch size
    validation_labels: NDArray[Any] | None
    common: Rows  # the attacked rows' numbers among the common ones

    @property
    def columns(self) -> list[str]:
        """Asked after the run, since a Dataset has to be read for it."""
        count = self.view.x.shape[1]
        return self.names if len(self.names) == count else [f"feature {place + 1}" for place in range(count)]


@dataclass(frozen=True, kw_only=True)
class Recorder(Method):
    """Leaves a `Recording` in `model.kept_[party]["recording"]`.

    Args:
        rows: the first batches that hold this many rows are attacked, through every epoch. Rows come in the
            order of their IDs' hashes, so these are a fair sample. The other batches are kept as far as
            memory allows, for attacks to learn from.
        redraw: deal the rows into new batches each epoch, which no job can do: it gives the labels away.
    """

    kind = "audit"

    rows: Count = 6000
    redraw: bool = False

    def on_built(self, stage: Built) -> Built:
        plan, data, context = stage.plan, stage.data, stage.context
        count = plan.batches if self.redraw else min(plan.batches, math.ceil(self.rows / plan.smallest_batch))
        followed = max(count, _affordable(stage))
        batches = [np.arange(plan.batch(index).start, plan.batch(index).stop) for index in range(followed)]
        rows = plan.batch(count - 1).stop
        inputs = _copy(data.x[:rows]), _copy(data.x_validation[: self.rows])
        view = AttackerView(
            stage.net.name, context.shapes, context.model.additive, context.model.seed, *inputs
        )
        view.linked, view.weight_decay = context.model.candidates, plan.weight_decay
        attacked = np.concatenate([stage.rows.train[:rows], stage.rows.validation[: self.rows]])
        view.held = None if stage.net.is_active else stage.rows.common.holders(attacked).get(stage.net.name)
        view.other_inputs = _copy(data.x[rows : plan.batch(followed - 1).stop])
        stage.session.kept["recording"] = Recording(
            view,
            batches[:count],
            stage.rows.preprocessor.feature_names,
            None if (labels := _true_labels(stage)) is None else labels[: min(rows, self.rows)],
            None if data.y_validation is None else data.y_validation[: self.rows],
            stage.rows.train[:rows],
        )
        watcher = _Watcher(stage, view, batches, self.redraw)
        return dataclasses.replace(stage, role=watcher, observers=(*stage.observers, watcher))


def _copy(x: Features) -> Features:
    return x if isinstance(x, Inputs) else np.array(x)


def _affordable(stage: Built) -> int:
    """How many batches fit in MAX_VALUES. Where nothing of a batch is opened, more would add nothing."""
    plan, shapes = stage.plan, stage.context.shapes
    if stage.terms.level.shares_optimizer:
        return 0
    step = 2 * shapes.bottoms[stage.net.name].weights
    if stage.net.is_active:
        step += 2 * shapes.head.weights + 2 * plan.largest_batch * sum(
            shapes.bottoms[name].outputs for name in stage.net.roster.passives
        )
    width = 1 if isinstance(stage.data.x, Inputs) else stage.data.x[0].size
    return min(plan.batches, MAX_VALUES // (plan.epochs * step + plan.largest_batch * width + 1))


def _true_labels(stage: Built) -> NDArray[Any] | None:
    if stage.data.y is None or stage.rows.target is None:
        return None
    true: NDArray[Any] = stage.rows.target.encode(
        stage.session.table, stage.rows.common.places(stage.rows.train)
    )
    if len(true) == len(stage.data.y):
        return true
    if not np.array_equal(true, np.asarray(stage.rows.y_train)):
        raise InputError(
            "The audit cannot tell the true labels of rows that a method selected after they were "
            "randomised. Audit the job without that method."
        )
    return stage.data.y.numpy()


def _plain(tensor: Tensor) -> Tensor:
    """A dense float32 copy on the CPU, whatever the module holds."""
    return tensor.detach().to_dense().to("cpu", torch.float32, copy=True)


class _Watcher(Wrapper[Role], StepObserver):
    def __init__(self, stage: Built, view: AttackerView, batches: list[Rows], redraw: bool) -> None:
        super().__init__(stage.role)
        self._stage, self._view, self._batches, self._redraw = stage, view, batches, redraw
        self._level = level = stage.terms.level
        self._runs_head = self.net.is_active and level.shows_embeddings
        # Compressed messages, and those that come out of turn, are kept as their receiver decodes them.
        options = level.exchange_options
        self._decodes = "compression" in options or (self.net.is_active and bool(options))
        self._penalty_gradients: Sequence[Tensor] = ()
        self._epoch = 0
        self._step: Step | None = None  # while a followed batch is under way
        self._listening = False  # to its messages, which are kept of attacked batches alone
        self._latest: dict[int, Step] = {}
        self._exchanges = Exchanges()
        self._predictions: list[Tensor] = []
        if not self._decodes:
            self.net.traffic.taps.append(self._hear)

    def step(self, batch: Batch) -> float | None:
        if batch.index >= len(self._batches):
            return self.inner.step(batch)
        rows, data = self._batches[batch.index], self._stage.data
        if self._redraw:
            rows = np.random.default_rng([self._epoch, 1]).permutation(len(data.x))[rows]
            y = None if data.y is None else data.y[rows]
            batch = dataclasses.replace(batch, x=as_batch(data.x[rows]), y=y)
        step = self._step = self._latest[batch.index] = Step(self._epoch, self.model.steps, rows)
        decay = half_cosine(batch.progress) if self._stage.terms.learning_rate_decay else 1.0
        step.rate = self._stage.plan.learning_rate * decay
        attacked = rows[0] < len(self._view.inputs)
        (self._view.steps if attacked else self._view.other_steps).append(step)
        self._listening = attacked
        loss = self.inner.step(batch)
        for key in list(self._exchanges.groups):
            self._screen(step, key)
        if self._held_ahead(step):
            for sender, h in zip(self.net.roster.passives, step.embeddings, strict=False):
                self._keep(batch.index, sender, h)
        self._step, self._exchanges = None, Exchanges()
        return loss

    def end_epoch(self) -> None:
        self.inner.end_epoch()
        self._epoch += 1
        self._predictions = []

    def predict(self, x: Tensor) -> Tensor | None:
        outputs = self.inner.predict(x)
        if outputs is not None and self.net.traffic.phase == "validate":
            self._predictions.append(outputs)
            self._view.predictions = torch.cat(self._predictions)[: len(self._view.x_validation)].numpy()
        return outputs

    def finish(self) -> None:
        self.inner.finish()
        if not self._level.keeps_weights_shared:
            self._view.bottom = clone(self.model.bottom).cpu().float().eval()

    def _held_ahead(self, step: Step) -> bool:
        """Whether the step used embeddings that had all come before training, as in one-shot training."""
        return self._runs_head and not step.records and "schedule" not in self._level.exchange_options

    def _hear(self, record: Record) -> None:
        """Shares are screened as they come: a run sends gigabytes of them."""
        if (step := self._step) is None or not self._listening:
            return
        if is_plain(record):
            step.records.append(dataclasses.replace(record, array=record.array.copy()))
        elif is_shares(record):
            key = self._exchanges.add(dataclasses.replace(record, array=record.array.copy()))
            if len(self._exchanges.groups[key]) == 2 * (len(self.net.passives) if self.net.is_active else 1):
                self._screen(step, key)
        elif self._level.on_shares and record.array.dtype == np.uint8 and not is_uniform(record):
            self._view.biased += not record.sent
        else:
            self._view.opaque += not record.sent

    def _screen(self, step: Step, key: object) -> None:
        group = self._exchanges.groups.pop(key)
        if any(open_shares(group)):
            step.records += group
        else:
            self._view.opaque += sum(not record.sent for record in group)

    def _keep(self, batch: int, sender: str, values: Tensor) -> None:
        if step := self._latest.get(batch):
            array, name = values.numpy().copy(), "embedding" if self.net.is_active else "delta"
            step.records.append(Record(sender, False, "train", name, array, array.nbytes))

    def received(self, batch: int, sender: str, values: Tensor) -> None:
        if self._decodes:
            self._keep(batch, sender, values)

    def head_ran(self, embeddings: Sequence[Tensor], deltas: Sequence[Tensor]) -> None:
        if step := self._step:
            step.embeddings, step.deltas = [h.detach() for h in embeddings], list(deltas)

    def released(self, delta: Tensor, defended: Tensor) -> None:
        if step := self._step:
            step.deltas = [defended if raw is delta else raw for raw in step.deltas]

    def penalised(self, terms: Sequence[Tensor]) -> None:
        if terms and (parameters := trained(self.model)):
            self._penalty_gradients = torch.autograd.grad(
                torch.stack(list(terms)).sum(), parameters, retain_graph=True, materialize_grads=True
            )

    def updating(self) -> None:
        """Keeps a step's first gradient, less the part that came from this party's own penalties."""
        if self._runs_head or not self._step or self._step.gradients:
            return
        parameters, own = trained(self.model), self._penalty_gradients
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        if len(gradients) == len(parameters):
            self._step.weights = [_plain(parameter) for parameter in parameters]
            self._step.gradients = [
                _plain(g) - (_plain(own[i]) if own else 0) for i, g in enumerate(gradients)
            ]
