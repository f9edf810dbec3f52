"""One-shot training, after FedOnce (Wu et al., arXiv 2208.10278).

Each passive party trains its bottom without labels and sends its embeddings once. The active party then
trains its own bottom and the head on them, alone.

Assumes:  parties follow the protocol.
Reveals:  each H_k once, as the level's forward pass does; nothing of the labels.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.net import Roster
from vfl.methods.local.pretext import self_supervise
from vfl.networks.learner import PREDICTION_ROWS
from vfl.networks.method import Hooks
from vfl.networks.modules.layers import trained
from vfl.networks.protocols.visible import VisibleRole, output
from vfl.networks.role import Batch, Role
from vfl.networks.stages import Built, Prepared
from vfl.networks.wrapper import Wrapper
from vfl.plan.disclosure import Fact, Topic, limits
from vfl.plan.terms import NetworkTerms


class _Once(Wrapper[Role]):
    """A role that exchanges once. Until `finish`, `predict` gets the validation rows in order, each epoch."""

    def __init__(self, stage: Built) -> None:
        super().__init__(stage.role)
        self._level, self._plan = cast(VisibleRole, self.innermost()), stage.plan
        self._finished, self._validated = False, 0
        self.model.eval()
        with torch.no_grad():
            self._training, self._validation = map(self._exchange, (stage.data.x, stage.data.x_validation))

    def _exchange(self, x: NDArray[np.float32]) -> list[Tensor]:
        forward, chunks = self._level.forward, torch.as_tensor(x).split(PREDICTION_ROWS)
        if self.net.is_active:
            received = [forward.embeddings.collect(len(chunk)) for chunk in chunks]
            return [torch.cat(parts) for parts in zip(*received, strict=True)]
        for chunk in chunks:
            forward.send(chunk)
        return []

    def step(self, batch: Batch) -> float | None:
        if not self.net.is_active:
            return None
        loss, _ = self._level.head_gradients(
            batch, [h[self._plan.batch(batch.index)] for h in self._training]
        )
        self.model.step(batch.progress)
        return loss

    def end_epoch(self) -> None:
        self._validated = 0

    def finish(self) -> None:
        self._finished = True
        self.inner.finish()

    def predict(self, x: Tensor) -> Tensor | None:
        if self._finished:
            return self.inner.predict(x)
        if not self.net.is_active:
            return None
        rows = slice(self._validated, self._validated + len(x))
        self._validated = rows.stop
        with torch.no_grad():
            embeddings = [self.model.embed(x), *(h[rows] for h in self._validation)]
            return output(self.model, self.context.terms, embeddings)


@dataclass(frozen=True)
class OneExchange(Hooks):
    """The hooks of `OneShot`."""

    epochs: int
    pretext: str

    def on_prepared(self, stage: Prepared) -> Prepared:
        if not stage.net.is_active:
            bottom = stage.build_bottom(stage.stream("one shot"))[0][len(stage.encoder) :]
            if trained(bottom):
                self_supervise(stage, bottom, self.pretext, self.epochs)
            return replace(stage, bottom=bottom.requires_grad_(False))
        return stage

    def on_built(self, stage: Built) -> Built:
        with stage.net.phase("train"):
            return replace(stage, role=_Once(stage))

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        summary = [Fact(Topic.LABELS, "With one_shot, though, training sends neither labels nor gradients.")]
        return summary + limits(
            "Training is one-shot: each embedding is sent once and no gradient at all, so passive parties "
            "learn nothing that is said above of gradients. Their bottoms are trained without labels to keep "
            "as much of their features as the embedding holds."
        )
