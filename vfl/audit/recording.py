"""Keeps each party's view as a network trains. It runs inside each party, and reads nothing of another."""

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.errors import InputError
from parties.net.channel import Record
from vfl.audit.insider import Insider, Step
from vfl.audit.knowledge import Rows
from vfl.audit.reading import Exchanges, is_plain, is_shares, open_shares
from vfl.levels.p1 import CompressedPassive
from vfl.levels.role import Batch, Role
from vfl.levels.schedules.turns import ActiveTurns
from vfl.levels.visible import VisibleRole
from vfl.levels.wrapper import Wrapper
from vfl.mpc.sgd import half_cosine
from vfl.nn.layers import trained
from vfl.plan.options import Count
from vfl.training.method import Method
from vfl.training.run import Run

MAX_VALUES = 2**26  # that a party keeps of all batches together, unless the attacked ones alone need more


@dataclass(frozen=True)
class Recording:
    """What the recorder leaves with one party. Only `insider` may go to an attack."""

    insider: Insider
    batches: list[Rows]
    columns: list[str]
    labels: NDArray[Any] | None  # the true ones, of the same rows whatever the batch size
    validation_labels: NDArray[Any] | None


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

    def wrap(self, run: Run, role: Role) -> Role:
        plan, feed, side = run.plan, run.feed, run.side
        count = plan.batches if self.redraw else min(plan.batches, math.ceil(self.rows / plan.smallest_batch))
        followed = max(count, _affordable(run))
        batches = [np.arange(plan.batch(index).start, plan.batch(index).stop) for index in range(followed)]
        rows = plan.batch(count - 1).stop
        inputs = np.array(feed.x[:rows]), np.array(feed.x_validation[: self.rows])
        insider = Insider(run.net.name, side.shapes, side.model.additive, side.model.seed, *inputs)
        insider.linked, insider.weight_decay = side.model.candidates, plan.weight_decay
        insider.other_inputs = np.array(feed.x[rows : plan.batch(followed - 1).stop])
        run.session.kept["recording"] = Recording(
            insider,
            batches[:count],
            _columns(run, insider.x.shape[1]),
            None if (labels := _true_labels(run)) is None else labels[: min(rows, self.rows)],
            None if feed.y_validation is None else feed.y_validation[: self.rows],
        )
        return _Watched(role, run, insider, batches, self.redraw)


def _affordable(run: Run) -> int:
    """How many batches fit in MAX_VALUES. P3 and P4 open nothing about a batch, so more would add nothing."""
    plan, shapes = run.plan, run.side.shapes
    if run.terms.level.name in ("P3", "P4"):
        return 0
    step = 2 * shapes.bottoms[run.net.name].weights
    if run.net.is_active:
        step += 2 * shapes.head.weights + 2 * plan.largest_batch * sum(
            shapes.bottoms[name].outputs for name in run.net.roster.passives
        )
    return min(plan.batches, MAX_VALUES // (plan.epochs * step + plan.largest_batch * run.feed.x[0].size + 1))


def _true_labels(run: Run) -> NDArray[Any] | None:
    if run.feed.y is None or run.rows.target is None:
        return None
    true: NDArray[Any] = run.rows.target.encode(
        run.session.table, run.rows.alignment.positions[run.rows.train]
    )
    if len(true) == len(run.feed.y):
        return true
    if not np.array_equal(true, np.asarray(run.rows.y_train)):
        raise InputError(
            "The audit cannot tell the true labels of rows that a method selected after they were "
            "randomised. Audit the job without that method."
        )
    return run.feed.y.numpy()


def _columns(run: Run, count: int) -> list[str]:
    names = run.rows.preprocessor.feature_names
    return names if len(names) == count else [f"feature {place + 1}" for place in range(count)]


class _Watched(Wrapper[Role]):
    def __init__(self, inner: Role, run: Run, insider: Insider, batches: list[Rows], redraw: bool) -> None:
        super().__init__(inner)
        self._run, self._insider, self._batches, self._redraw = run, insider, batches, redraw
        self._level = inner
        while isinstance(self._level, Wrapper):
            self._level = self._level.inner
        self._epoch = 0
        self._step: Step | None = None  # while a followed batch is under way
        self._listening = False  # to its messages, which are kept of attacked batches alone
        self._latest: dict[int, Step] = {}
        self._exchanges = Exchanges()
        self._predictions: list[Tensor] = []
        if not self._watch_decoded():
            self.net.traffic.taps.append(self._hear)
        if self.net.is_active and isinstance(self._level, VisibleRole):
            self._watch_deltas()
        else:
            self._watch_gradients()

    def step(self, batch: Batch) -> float | None:
        if batch.index >= len(self._batches):
            return self.inner.step(batch)
        rows, feed = self._batches[batch.index], self._run.feed
        if self._redraw:
            rows = np.random.default_rng([self._epoch, 1]).permutation(len(feed.x))[rows]
            y = None if feed.y is None else feed.y[rows]
            batch = dataclasses.replace(batch, x=torch.tensor(feed.x[rows]), y=y)
        step = self._step = self._latest[batch.index] = Step(self._epoch, self.model.steps, rows)
        decay = half_cosine(batch.progress) if self._run.terms.learning_rate_decay else 1.0
        step.rate = self._run.plan.learning_rate * decay
        attacked = rows[0] < len(self._insider.inputs)
        (self._insider.steps if attacked else self._insider.other_steps).append(step)
        self._listening = attacked
        loss = self.inner.step(batch)
        for key in list(self._exchanges.groups):
            self._screen(step, key)
        if self._held_ahead(step):
            for party, h in enumerate(cast(VisibleRole, self._level).last_embeddings[1:]):
                self._keep(batch, party, h.numpy())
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
            self._insider.predictions = torch.cat(self._predictions)[
                : len(self._insider.x_validation)
            ].numpy()
        return outputs

    def finish(self) -> None:
        self.inner.finish()
        if self._run.terms.level.name != "P4":
            self._insider.bottom = copy.deepcopy(self.model.bottom).eval()

    def _held_ahead(self, step: Step) -> bool:
        """Whether the step used embeddings that had all come before training, as in one-shot training."""
        visible = self.net.is_active and isinstance(self._level, VisibleRole)
        return visible and not step.records and not vars(self._run.terms.level).get("schedule")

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
        else:
            self._insider.opaque += not record.sent

    def _screen(self, step: Step, key: object) -> None:
        group = self._exchanges.groups.pop(key)
        if any(open_shares(group)):
            step.records += group
        else:
            self._insider.opaque += sum(not record.sent for record in group)

    def _watch_decoded(self) -> bool:
        """Compressed messages, and those that come out of turn, are kept as their receiver decodes them."""
        role, options = self._level, vars(self._run.terms.level)
        if isinstance(role, ActiveTurns) and (options.get("compression") or options.get("schedule")):
            _watch(role, "receive", lambda h, batch, party: self._keep(batch, party, h.numpy()))
        elif isinstance(role, CompressedPassive):
            _watch(role, "receive_delta", lambda delta, batch, *shape: self._keep(batch, None, delta))
        else:
            return False
        return True

    def _keep(self, batch: Batch, party: int | None, values: NDArray[np.float32]) -> None:
        peer = self.net.roster.active if party is None else self.net.roster.passives[party]
        if step := self._latest.get(batch.index):
            step.records.append(Record(peer, False, "train", "decoded", values.copy(), values.nbytes))

    def _watch_deltas(self) -> None:
        """Keeps the head's inputs, and each δ as it leaves, after this party's defences."""

        def computed(
            result: tuple[float, list[Tensor]], batch: Batch, seen: Sequence[Tensor], *_: object
        ) -> None:
            if step := self._step:
                step.embeddings, step.deltas = [h.detach() for h in seen], list(result[1])

        def released(sent: Tensor, batch: Batch, delta: Tensor) -> None:
            if step := self._step:
                step.deltas = [sent if raw is delta else raw for raw in step.deltas]

        _watch(self._level, "head_gradients", computed)
        _watch(self._level, "release", released)

    def _watch_gradients(self) -> None:
        """Keeps each update's gradient, less the part that came from this party's own penalties."""
        parameters, update = trained(self.model), self.model.step
        own: list[Tensor] = []

        def note_penalties(terms: list[Tensor], *arguments: object) -> None:
            if terms and parameters:
                total = torch.stack(terms).sum()
                own[:] = torch.autograd.grad(total, parameters, retain_graph=True, materialize_grads=True)

        def step(progress: float) -> None:
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            if self._step and not self._step.gradients and len(gradients) == len(parameters):
                self._step.weights = [parameter.detach().clone() for parameter in parameters]
                self._step.gradients = [g - (own[i] if own else 0) for i, g in enumerate(gradients)]
            update(progress)

        _watch(self.side.guard, "penalties", note_penalties)
        vars(self.model)["step"] = step


def _watch(owner: object, method: str, observe: Callable[..., None]) -> None:
    """Has `observe` see each result of one object's method, followed by its arguments."""
    original = getattr(owner, method)

    def watched(*arguments: Any) -> Any:
        observe(result := original(*arguments), *arguments)
        return result

    setattr(owner, method, watched)
