"""One silo's rounds. Every silo runs this, and the active one serves as well.

Assumes:  parties follow the protocol.
Reveals:  the layers of each silo's module to all, and the server's initial weights; the pooled training loss.
"""

import hashlib
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from parties.crypto.randomness import Stream, derive
from parties.errors import DivergedError, InputError, TermsError
from parties.net import ACTIVE, PASSIVE, Json, Message
from vfl.horizontal.client import Client, Update, batches_of
from vfl.horizontal.optimizers import Vector
from vfl.horizontal.server import Server
from vfl.horizontal.silos.exchange import Exchange, MaskedExchange
from vfl.horizontal.silos.pool import Pool, gather
from vfl.horizontal.silos.rows import SiloRows
from vfl.horizontal.silos.validation import validate
from vfl.horizontal.terms import FedTerms
from vfl.horizontal.weights import initial_module, outputs_of, scores_of
from vfl.networks.learner import check_loss
from vfl.networks.modules.layers import flatten
from vfl.networks.modules.model import Arrays, weights_of
from vfl.objectives.metrics import Metrics
from vfl.plan.events import Progress
from vfl.runtime.loop import EpochTracker, Learner, run_epochs
from vfl.runtime.session import TrainingSession

OWN_MODULE = Message("own_module", PASSIVE, ACTIVE, Json(str))
MODULES = Message("modules", ACTIVE, PASSIVE, Json(list[str], limit=1 << 24))

ROUNDS = (20, 200)  # by default the fewest in this range that give an average silo STEPS steps
STEPS = 600

_SERVER = "server."


class Silo(Learner):
    def __init__(self, session: TrainingSession, pool: Pool, terms: FedTerms, data: SiloRows) -> None:
        self.session, self.net, self.pool, self.terms, self.data = session, session.net, pool, terms, data
        self._seed, self._checkpoint = session.begin(
            np.array(data.x.shape),
            data.x,
            data.y,
            held_out=(data.x_validation, data.y_validation, _agreed(data)),
        )
        spec, silos = session.spec, len(self.net.roster.holders)
        self._size = terms.cohort_size(silos)
        self.steps = terms.local_epochs * batches_of(terms, math.ceil(data.counts["train"] / silos))
        self.rounds = terms.epochs or int(np.clip(math.ceil(STEPS / self.steps), *ROUNDS))
        factory = spec.party.optimizer or spec.modules.get("client_optimizer")
        self._client, self._server = Client(self._module(), data.loss, terms, factory), None
        if self.net.is_active:
            self._server = Server(self._module(), terms, self._size, spec.modules.get("server_optimizer"))
        self._agree_module()
        shared = self._client.shared
        self._exchange = (MaskedExchange if terms.is_masked else Exchange)(
            self.net, terms, len(shared.vector)
        )
        self._initial = self._weights = self._best = self._exchange.spread(self._server)
        # Rounds that may have run twice. The first may have, even where it left no checkpoint.
        self.repeated = int(spec.resume)
        self._loss: float | None = None
        self._tracker = EpochTracker(terms, self.rounds, session, self._checkpoint)

    @property
    def module(self) -> nn.Module:
        """The model to keep."""
        self._client.shared.vector[:] = self._best
        return self._client.shared.module.eval()

    def train(self) -> EpochTracker:
        run_epochs(self, self._tracker, lambda done: self.net.notify(Progress("Training", done, self.rounds)))
        return self._tracker

    def alone(self, rounds: int) -> Metrics:
        """The metrics if each silo took the same steps with no partner, and scored its own held-out rows."""
        weights = self._initial
        with suppress(DivergedError):  # a silo of one class may; its last sound model counts
            for index in range(rounds):
                weights = weights + self._work(weights, index).delta
        return self._validate(weights)

    def epoch(self, number: int) -> Metrics:
        """One round."""
        net, holders = self.net, self.net.roster.holders
        seed = derive("cohort", f"{self.terms.random_state} {number}".encode())
        drawn = Stream(seed).permutation(len(holders))  # NumPy's streams may differ between two sites
        cohort = [holders[place] for place in sorted(drawn[: self._size])]
        before, self._loss = net.bytes_exchanged, None
        if self._server:
            self._exchange.collect(cohort, lambda: self._work(self._weights, number), self._server)
        elif net.name in cohort:
            self._exchange.send(cohort, lambda: self._work(self._weights, number))
        self._weights = self._exchange.spread(self._server)
        if not self.terms.early_stopping:
            self.keep()
        return {"bytes": net.bytes_exchanged - before}

    def validate(self) -> Metrics:
        with self.net.phase("validate"):
            return self._pooled_loss() | self._validate(self._weights)

    def keep(self) -> None:
        self._best = self._weights

    def _work(self, weights: Vector, index: int) -> Update:
        seed = int.from_bytes(derive("batches", self._seed, str(index).encode())[:4], "little")
        x, y = torch.from_numpy(self.data.x), torch.from_numpy(self.data.y)
        update, self._loss = self._client.train(weights, x, y, seed, index / self.rounds)
        return update

    def _pooled_loss(self) -> Metrics:
        if self.terms.privacy:  # it comes from training rows, and has no noise
            return {}
        loss = float(self.pool.mean(self._loss or 0.0, 0 if self._loss is None else len(self.data.y)))
        if not self.terms.is_robust:  # where one silo's word must not end the run
            check_loss(loss, self.data.loss)
        return {"loss": loss}

    def _validate(self, weights: Vector) -> Metrics:
        data, shared = self.data, self._client.shared
        if not data.counts["validation"]:
            return {}
        shared.vector[:] = weights
        scores = scores_of(shared.module, data.loss, data.x_validation)
        return validate(self.pool, data.target, data.y_validation, scores, with_auc=not self.terms.privacy)

    def _module(self) -> nn.Module:
        shape, target = self.data.preprocessor.shape, self.data.target
        given = self.session.spec.modules.get("module")
        module = initial_module(given, shape, target.outputs, self.terms.random_state)
        if (outputs := outputs_of(module, shape)) != target.outputs:
            raise InputError(
                f"The module gives {outputs} values a row, and this {target.task} task needs "
                f"{target.outputs}. End it with nn.LazyLinear({target.outputs}), and no sigmoid or softmax."
            )
        return module

    def _agree_module(self) -> None:
        """Modules are code, so each silo brings its own. Their layers and frozen weights must be alike."""
        own = _description(self._client.shared.module)
        others = gather(self.net, OWN_MODULE, MODULES, own, list)
        for name, other in zip(self.net.roster.holders, others, strict=False):
            if other != own:
                shown = "".join(c if c.isprintable() else "?" for c in other[:500])
                raise TermsError(
                    f'The module is {own[:500]} here, and {shown} at "{name}". Make them the same.'
                )
        if self._checkpoint and self._checkpoint.tensors["module"].tobytes() != own.encode():
            raise InputError(
                f"Cannot resume {self.session.spec.folder}: the module is not what it was. Put it back, or "
                "start again with --overwrite in place of --resume."
            )

    def state(self) -> Arrays:
        state = {"weights": self._weights, "best": self._best, "repeated": np.array([self.repeated])}
        description = np.frombuffer(_description(self._client.shared.module).encode(), np.uint8)
        server = self._server.state() if self._server else {}
        return {**state, "module": description, **self._exchange.state()} | {
            _SERVER + k: v for k, v in server.items()
        }

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._weights = state["weights"]
        self._best = state["best"]
        self.repeated = int(state["repeated"][0]) + 1
        self._exchange.restore(state)
        if self._server:
            self._server.restore(
                {k.removeprefix(_SERVER): v for k, v in state.items() if k.startswith(_SERVER)}
            )
            self._server.shared.vector[:] = self._weights
        self._tracker.save(self.state)  # so that a second interruption still counts the first


def _agreed(data: SiloRows) -> NDArray[np.uint8]:
    """What a silo knows of the others' rows, so that a resumed run also notices a change in those."""
    return np.frombuffer(repr((data.counts, data.target.keys)).encode(), np.uint8)


def _description(module: nn.Module) -> str:
    layers = [
        type(layer).__name__ + "".join(str(list(p.shape)) for p in layer.parameters() if p.ndim > 1)
        for layer in flatten(module)
    ]
    weights, digest = weights_of(module), hashlib.sha256()
    frozen = [name for name, parameter in module.named_parameters() if not parameter.requires_grad]
    for name in frozen:
        digest.update(weights[name].tobytes())
    count = sum(array.size for array in weights.values())
    fingerprint = f", the frozen ones with hash {digest.hexdigest()[:16]}" if frozen else ""
    return f"{' '.join(layers)} ({count:,} weights{fingerprint})"
