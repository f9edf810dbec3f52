"""Federated transfer learning (after Liu et al., arXiv 1812.03337): a predictor for a party with no labels.

1. Party k sends its final embeddings of the common rows.
2. The active party fits a small readout from them to the labels, and to the joint model's scores where a row
   has none. It sends the readout, and the names of the classes.
3. Party k reads its common rows out, and on those scores teaches a model of its own, which it adapts to the
   rows that only it holds.

Assumes:  parties follow the protocol.
Reveals:  what prediction does, and H_k, for the common rows; the readout and the classes to party k.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from parties.crypto.randomness import Stream
from parties.data import Target
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Channel, Json, Message, Roster
from vfl.methods.distill import joint_scores
from vfl.methods.local.fitting import batches, fit, steps_for
from vfl.methods.local.refusals import refuse_defenses
from vfl.methods.local.rows import as_targets
from vfl.methods.local.student import StudentConfig, teach
from vfl.networks.learner import PREDICTION_ROWS
from vfl.networks.method import Hooks
from vfl.networks.modules.layers import perceptron
from vfl.networks.modules.model import Model, check_finite
from vfl.networks.stages import Built, Prepared, Trained
from vfl.plan.batch_rule import LEAST_ROWS_PER_UNIT
from vfl.plan.disclosure import Fact, Topic, active_learns, learns, names
from vfl.plan.terms import NetworkTerms

FINAL_EMBEDDING = Message("final_embedding", PASSIVE, ACTIVE, Array(np.float32))
READOUT = Message("readout", ACTIVE, PASSIVE, Array(np.float32))
TARGET: Message[Any] = Message("target", ACTIVE, PASSIVE, Json(Target))

READOUT_WIDTH = 32
READOUT_PRIOR = 0.25  # weight decay times rows. Slight, since a readout is used only on the rows it fits


def active(stage: Built, peer: Channel, targets: Tensor, epochs: int) -> None:
    size, stream = stage.context.shapes.bottoms[peer.peer].outputs, stage.stream(f"readout {peer.peer}")
    h = _standardised(torch.from_numpy(peer.recv(FINAL_EMBEDDING, len(targets), size)))
    readout, order = _readout(stage, size, stream), batches(len(h), stream)

    def loss(model: Model) -> Tensor:
        rows = next(order)
        return stage.context.shapes.loss.soft_mean(model.embed(h[rows]), targets[rows])

    fit(stage, "Fitting a readout", readout, loss, steps_for(len(h), epochs), READOUT_PRIOR / len(h))
    peer.send(READOUT, parameters_to_vector(readout.parameters()).detach().numpy())
    assert stage.rows.target is not None
    peer.send(TARGET, replace(stage.rows.target, reason=""))  # which quotes the label's column


def passive(stage: Built, peer: Channel, x: Tensor) -> tuple[Tensor, Target]:
    """Scores for the rows of `x`, and what they stand for."""
    h = torch.cat([stage.context.model.embed(chunk) for chunk in x.split(PREDICTION_ROWS)])
    check_finite(h, "the embedding")
    peer.send(FINAL_EMBEDDING, h.numpy())
    readout = _readout(stage, h.shape[1])
    weights = peer.recv(READOUT, _size(readout))
    vector_to_parameters(torch.from_numpy(weights), readout.parameters())
    target = peer.recv(TARGET)
    if (target.task, len(target.classes)) != (stage.loss.task, stage.loss.classes):
        raise peer.broke_protocol("its classes are not those of this run")
    return stage.loss.link(readout(_standardised(h))), target


def _readout(stage: Prepared, inputs: int, stream: Stream | None = None) -> nn.Sequential:
    return perceptron((inputs, READOUT_WIDTH, stage.loss.outputs), stream)


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _standardised(h: Tensor) -> Tensor:
    centred = h - h.mean(dim=0)
    return centred / (centred.square().mean().sqrt() + 1e-12)


@dataclass(frozen=True)
class ModelTransfer(Hooks):
    """The hooks of `Transfer`."""

    student: StudentConfig
    to: tuple[str, ...]

    def on_prepared(self, stage: Prepared) -> Prepared:
        if stage.net.is_active or stage.net.name in self.to:
            refuse_defenses("transfer", stage)
        return stage

    def on_built(self, stage: Built) -> Built:
        """A readout's weights are equations in the labels too, so the batch rule binds it."""
        rows, terms = len(stage.data.x), stage.terms
        if stage.net.is_active and terms.level.gradient_receivers and not terms.allow_small_batches:
            for name in self.to:
                readout = _readout(stage, stage.context.shapes.bottoms[name].outputs)
                if rows < (needed := LEAST_ROWS_PER_UNIT * _size(readout)):
                    raise InputError(
                        f'transfer would send "{name}" {_size(readout):,} weights fitted to {rows:,} rows, '
                        f"from which it could work out their labels. At least {needed:,} rows are needed. "
                        "Make its embedding smaller, or accept the risk with allow_small_batches = true."
                    )
        return stage

    def on_trained(self, stage: Trained) -> Trained:
        net, (x, targets) = stage.net, joint_scores(stage)
        if targets is not None:
            assert stage.data.y is not None
            targets[: len(stage.data.y)] = as_targets(stage, stage.data.y)
            for name in self.to:
                active(stage, net.channels[name], targets, self.student.epochs)
        elif net.name in self.to:
            with torch.no_grad():
                scores, target = passive(stage, net.active, x)
            return replace(stage, local_model=teach(stage, self.student, x, scores), local_target=target)
        return stage

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        text = (
            f'By transfer, which "{roster.active}" agreed to: the names of the classes or the label\'s '
            "scale, and a model that predicts the label from its own columns, for any row and for good. That "
            f"shows the class frequencies. It is sent about {READOUT_WIDTH} weights for each value of its "
            f"embedding and of the output; with under {LEAST_ROWS_PER_UNIT} training rows a weight, treat "
            "their labels as shared."
        )
        summary = Fact(Topic.LABELS, f"transfer also gives {names(self.to)} a model that predicts the label.")
        facts = [summary, *(Fact(learns(name), text) for name in self.to)]
        return facts + active_learns(
            roster, "For transfer, the final embeddings and predictions of all other common rows too."
        )
