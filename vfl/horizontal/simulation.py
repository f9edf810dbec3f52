"""Cross-device learning in one process: one `Client` plays each invited device in turn.

Memory holds a few copies of the model and one client's rows, whatever the population. A robust rule adds one
copy for each client of a round.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from parties.data import Target
from parties.data.limits import MAX_CLASSES
from parties.errors import InputError
from parties.secagg import secure_sum
from vfl.horizontal.client import Client, Update
from vfl.horizontal.devices import Devices
from vfl.horizontal.partitions import Partition, Population
from vfl.horizontal.privacy import secret_sample
from vfl.horizontal.server import Server
from vfl.horizontal.terms import FedTerms
from vfl.horizontal.weights import check_module, initial_module, outputs_of, scores_of
from vfl.objectives.losses import Scores, Task, loss_for
from vfl.objectives.metrics import mean_loss, measure
from vfl.plan.terms import Modules

DEFAULT_ROUNDS = 100

_CALL, _WORK = 1, 2  # what a client's draws are for


@dataclass
class _Tally:
    """What only the simulator knows of a round."""

    rows: int = 0
    loss: float = 0.0  # summed over those rows
    sent: int = 0  # bytes of updates


class Simulation:
    """A cross-device run, from `FedAvg.simulation`. Iterate over it for a round at a time, or call `run`.

    Attributes:
        module: the global model, an ordinary torch module.
        history: for each round its `clients` (those whose updates counted), their `loss`, the `bytes` of
            the updates, its `seconds`, and the metrics on the test rows. It has no noise: `epsilon` covers
            the models alone.
    """

    def __init__(
        self,
        terms: FedTerms,
        modules: Modules,
        population: Population,
        test: tuple[Any, Any] | None,
        devices: Devices,
        classes: int | None,
    ) -> None:
        check_module(terms, modules, serves=True)
        if terms.early_stopping or terms.class_weight is not None:
            raise InputError("early_stopping and class_weight are for silos. Remove them from a simulation.")
        if not isinstance(devices, Devices):
            raise InputError(f"devices is {devices!r}. Give a vfl.horizontal.Devices.")
        if not len(population):
            raise InputError("The population has no clients. Give a Partition, or a list of (x, y) pairs.")
        self.terms, self.population, self.devices = terms, population, devices
        self.rounds = terms.epochs or DEFAULT_ROUNDS
        self.history: list[dict[str, float]] = []
        self._size = terms.cohort_size(len(population))
        self._shape = np.shape(population[0][0])[1:]
        self._classes = _count_classes(terms, population, test, classes)
        module, twin = (self._build(modules.get("module")) for _ in range(2))
        outputs = outputs_of(module, self._shape)
        self._target = Target(_task(self._classes, outputs))
        self._loss = loss_for(self._target.task, outputs)
        self._test = None if test is None else self._tensors(test, "The test set")
        expected = terms.client_fraction * len(population)
        self._server = Server(module, terms, expected, modules.get("server_optimizer"))
        self._client = Client(twin, self._loss, terms, modules.get("client_optimizer"))
        self.module: nn.Module = module
        if terms.privacy:
            terms.privacy.epsilon(1)  # a missing accountant should not come to light after the run

    def __iter__(self) -> Iterator[dict[str, float]]:
        while len(self.history) < self.rounds:
            self.history.append(self._round(len(self.history)))
            yield self.history[-1]

    def run(self) -> "Simulation":
        """Runs the rounds that are left."""
        for _ in self:
            pass
        return self

    def scores(self, x: Any) -> Scores:
        """The global model's probability for each class, or one column of values."""
        return scores_of(self.module, self._loss, self._features(x, "x"))

    @property
    def epsilon(self) -> float | None:
        """Spent so far on any one client, at the `delta` of `privacy`."""
        privacy = self.terms.privacy
        if privacy is None or not self.history:
            return None if privacy is None else 0.0
        return privacy.epsilon(len(self.history), self.terms.client_fraction)

    def _round(self, index: int) -> dict[str, float]:
        began, tally = time.perf_counter(), _Tally()
        random = np.random.default_rng([self.terms.random_state, index])
        cohort = self._invite(index, random)
        updates = self._updates(cohort, index, random, tally)
        if self.terms.is_masked:
            clients = self._sum_securely(len(cohort), updates, tally)
        else:
            clients = self._server.take(self._received(update, tally) for _, update in updates)
        row = {
            "round": index + 1,
            "clients": clients,
            "loss": tally.loss / tally.rows if tally.rows else np.nan,
        }
        row |= {"bytes": tally.sent, "seconds": time.perf_counter() - began}
        if self._test:
            scores, y = scores_of(self.module, self._loss, self._test[0].numpy()), self._test[1].numpy()
            row |= {"test_loss": mean_loss(self._target, y, scores), **measure(self._target, y, scores)}
        return row

    def _invite(self, index: int, random: np.random.Generator) -> list[int]:
        if not self.terms.privacy:
            return self.devices.invite(len(self.population), self._size, index, random)
        drawn = secret_sample(len(self.population), self.terms.client_fraction)
        return [c for c in drawn if self.devices.is_available(c, index, self._own_draws(_CALL, index, c))]

    def _own_draws(self, purpose: int, index: int, client: int) -> np.random.Generator:
        """For privacy. With one generator for all, sampling a client would change every later one's update,
        and the sum would move by more than the `clip` that the accountant allows for.
        """
        return np.random.default_rng([self.terms.random_state, index, purpose, client])

    def _updates(
        self, cohort: list[int], index: int, random: np.random.Generator, tally: _Tally
    ) -> Iterator[tuple[int, Update]]:
        """The updates that arrive, each with its client's place in the cohort."""
        devices, weights = self.devices, self._server.shared.vector
        for place, client in enumerate(cohort):
            draws = self._own_draws(_WORK, index, client) if self.terms.privacy else random
            seed, effort = int(draws.integers(2**32)), devices.effort(draws)
            if draws.random() < devices.dropout:
                continue
            x, y = self._tensors(self.population[client], f"Client {client}")
            update, loss = self._client.train(weights, x, y, seed, index / self.rounds, effort)
            tally.rows, tally.loss = tally.rows + len(x), tally.loss + loss * len(x)
            if devices.byzantine and devices.byzantine.includes(client):
                update = Update(update.delta * np.float32(devices.byzantine.scale), update.weight)
            yield place, update

    def _received(self, update: Update, tally: _Tally) -> Update:
        """A stateless client cannot carry over what a codec loses, so there is no error feedback."""
        if not (codec := self.terms.compression):
            tally.sent += update.delta.nbytes
            return update
        tally.sent += len(data := codec.encode(update.delta))
        return Update(codec.decode(data, len(update.delta)), update.weight)

    def _sum_securely(self, size: int, updates: Iterator[tuple[int, Update]], tally: _Tally) -> int:
        """The whole protocol, with real keys and masks. A round that loses its majority is abandoned."""
        threshold, length = secure_sum.majority(size), len(self._server.shared.vector) + 1
        adder = secure_sum.Adder(size, threshold, length)
        summands = [secure_sum.Summand(place, threshold) for place in range(size)]
        try:
            keys = adder.publish({place: summand.advertise() for place, summand in enumerate(summands)})
            sealed = adder.route({place: summand.share(keys) for place, summand in enumerate(summands)})
            for place, update in updates:
                x = secure_sum.encode(update.delta, update.weight, size)
                adder.add(place, summands[place].mask(sealed[place], x))
                tally.sent += x.nbytes
            arrived = adder.close()
            total = adder.unmask({u: summands[u].reveal(arrived) for u in np.flatnonzero(arrived).tolist()})
        except secure_sum.TooFewError:
            if self.terms.privacy:
                raise InputError(
                    "Too few clients were left to open a round's masked sum. Passing over such rounds "
                    "would make the model depend on who was there, so no ε would hold. Raise "
                    'client_fraction, or set level = "P1".'
                ) from None
            return 0
        self._server.take_sum(*secure_sum.decode(total))
        return int(arrived.sum())

    def _build(self, given: Any) -> nn.Module:
        outputs = self._classes if self._classes and self._classes > 2 else 1
        return initial_module(given, self._shape, outputs, self.terms.random_state)

    def _features(self, x: Any, whose: str) -> NDArray[np.float32]:
        """Bytes go to [0, 1], as a party's images do. Nothing else is scaled."""
        x = np.asarray(x)
        if x.dtype.kind not in "biuf" or x.ndim < 2 or x.shape[1:] != self._shape:
            raise InputError(
                f"{whose} has features of {x.dtype} in shape {x.shape}. Give every client numbers in rows "
                f"of one shape; the first has {self._shape}."
            )
        return np.require(x / np.float32(255) if x.dtype == np.uint8 else x, np.float32, ("C", "W"))

    def _tensors(self, rows: tuple[Any, Any], whose: str) -> tuple[Tensor, Tensor]:
        x, y = torch.from_numpy(self._features(rows[0], whose)), np.asarray(rows[1])
        if not len(x) or y.shape != (len(x),):
            raise InputError(
                f"{whose} has {len(x)} rows and labels of shape {y.shape}. Give rows, and a label each."
            )
        if y.dtype.kind not in "biuf" or not (np.isfinite(y).all() and x.sum().isfinite()):
            raise InputError(
                f"{whose} has a label or feature that is no finite number. Fill it, or drop its row."
            )
        if self._classes is None:
            return x, torch.tensor(y, dtype=torch.float32)
        if not np.isin(y, np.arange(self._classes)).all():
            raise InputError(
                f"{whose} has a label outside 0 to {self._classes - 1}. Number the classes from 0, or pass "
                "classes=."
            )
        return x, torch.from_numpy(y.astype(np.int64))


def _count_classes(
    terms: FedTerms, population: Population, test: tuple[Any, Any] | None, classes: int | None
) -> int | None:
    """None for regression. Only labels that are at hand are read, and never the whole population's."""
    first, tested = np.asarray(population[0][1]), [] if test is None else [np.asarray(test[1])]
    for y in (first, *tested):
        if y.dtype.kind not in "biuf":
            raise InputError(f"The labels are of type {y.dtype}. Number the classes from 0.")
    if terms.task == "regression" or (terms.task is None and classes is None and first.dtype.kind == "f"):
        return None
    if classes is None:
        if not (known := tested + ([population.y] if isinstance(population, Partition) else [])):
            raise InputError("The number of classes cannot be told from one client. Pass classes=, or test=.")
        classes = int(max(y[np.isfinite(y)].max(initial=0) for y in known)) + 1
    if not isinstance(classes, int | np.integer) or not 2 <= classes <= MAX_CLASSES:
        raise InputError(
            f"A task has 2 to {MAX_CLASSES:,} classes, and this has {classes!r}. Check the labels, or set "
            'task = "regression".'
        )
    return int(classes)


def _task(classes: int | None, outputs: int) -> Task:
    if outputs == 1 and classes in (None, 2):
        return "binary" if classes else "regression"
    if outputs != classes:
        needed = 1 if classes in (None, 2) else classes
        raise InputError(
            f"The module gives {outputs} values a row, and the labels need {needed}. "
            f"End it with nn.LazyLinear({needed}), and no sigmoid or softmax."
        )
    return "multiclass"
