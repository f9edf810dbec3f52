"""One-shot training, after FedOnce (Wu et al., arXiv 2208.10278).

Each passive party trains its bottom without labels and sends its embeddings once. The active party then
trains its own bottom and the head on them, alone.

Assumes:  parties follow the protocol.
Reveals:  each H_k once, as the level's forward pass does; nothing of the labels.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from parties.errors import InputError
from parties.net import Roster
from vfl.levels.role import Batch, Role
from vfl.levels.visible import output
from vfl.levels.wrapper import Wrapper
from vfl.methods.local.pretext import self_supervise
from vfl.methods.local.refusals import refuse_level_options
from vfl.methods.options import OneShot, Pretrain, SelectFeatures, SemiSupervised
from vfl.nn.layers import trained
from vfl.plan.disclosure import Fact, Topic, limits
from vfl.plan.terms import NetworkTerms
from vfl.training.loop import PREDICTION_ROWS
from vfl.training.run import Run


class _Once(Wrapper[Role]):
    """Until training is finished, `predict` is asked for the validation rows, in order, in every epoch."""

    def __init__(self, inner: Role, run: Run) -> None:
        super().__init__(inner)
        self._level, self._plan = self.innermost(), run.plan
        self._finished, self._validated = False, 0
        self.model.eval()
        with torch.no_grad():
            self._training, self._validation = map(self._exchange, (run.feed.x, run.feed.x_validation))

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
            return output(self.model, self.side.terms, embeddings)


def check(method: OneShot, terms: NetworkTerms, roster: Roster) -> None:
    refuse_level_options(method, terms, "schedule", "compression")
    if terms.model != "split":
        raise InputError(
            'one_shot needs a head to learn from the embeddings. Use SplitVFL (model = "split").'
        )
    later = terms.methods[terms.methods.index(method) :]
    if any(isinstance(other, Pretrain | SelectFeatures) for other in later):
        raise InputError("one_shot settles each bottom. List it after pretrain and select_features.")
    if any(isinstance(other, SemiSupervised) for other in terms.methods):
        raise InputError(
            "semi_supervised needs an exchange at every step, and one_shot has none. Remove one."
        )


def prepare(method: OneShot, run: Run) -> None:
    if not run.net.is_active:
        bottom = run.build_bottom(run.stream("one shot"))[0][len(run.encoder) :]
        if trained(bottom):
            self_supervise(run, bottom, method.pretext, method.epochs)
        run.bottom = bottom.requires_grad_(False)


def wrap(method: OneShot, run: Run, role: Role) -> Role:
    with run.net.phase("train"):
        return _Once(role, run)


def disclose(method: OneShot, terms: NetworkTerms, roster: Roster) -> list[Fact]:
    summary = [Fact(Topic.LABELS, "With one_shot, though, training sends neither labels nor gradients.")]
    return summary + limits(
        "Training is one-shot: each embedding is sent once and no gradient at all, so passive parties learn "
        "nothing that is said above of gradients. Their bottoms are trained without labels to keep as much "
        "of their features as the embedding holds."
    )
