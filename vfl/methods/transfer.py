"""Federated transfer learning (after Liu et al., arXiv 1812.03337): a predictor for a party with no labels.

1. Party k sends its final embeddings of the common rows.
2. The active party fits a small readout from them to the labels, and to the joint model's scores where a row
   has none. It sends the readout, and the names of the classes.
3. Party k reads its common rows out, and on those scores teaches a model of its own, which it adapts to the
   rows that only it holds.

Assumes:  parties follow the protocol.
Reveals:  what prediction does, and H_k, for the common rows; the readout and the classes to party k.
"""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from parties.crypto.randomness import Stream
from parties.data import Target
from parties.errors import InputError, suggest
from parties.net import ACTIVE, PASSIVE, Array, Channel, Json, Message, Roster
from vfl.levels.embeddings import is_masked
from vfl.levels.role import Role
from vfl.methods.distill import joint_scores
from vfl.methods.local.fitting import batches, fit, steps_for
from vfl.methods.local.refusals import refuse_defenses
from vfl.methods.local.rows import as_targets, link, soft_loss
from vfl.methods.local.student import teach
from vfl.methods.options import Transfer
from vfl.nn.layers import perceptron
from vfl.nn.model import Model, check_finite
from vfl.plan.batch_rule import LEAST_ROWS_PER_UNIT
from vfl.plan.disclosure import Fact, Topic, active_learns, learns, names
from vfl.plan.terms import NetworkTerms
from vfl.training.loop import PREDICTION_ROWS
from vfl.training.run import Run

FINAL_EMBEDDING = Message("final_embedding", PASSIVE, ACTIVE, Array(np.float32))
READOUT = Message("readout", ACTIVE, PASSIVE, Array(np.float32))
TARGET: Message[Any] = Message("target", ACTIVE, PASSIVE, Json(Target))

READOUT_WIDTH = 32
READOUT_PRIOR = 0.25  # weight decay times rows. Slight, since a readout is used only on the rows it fits


def active(run: Run, peer: Channel, targets: Tensor, epochs: int) -> None:
    size, stream = run.side.shapes.bottoms[peer.peer].outputs, run.stream(f"readout {peer.peer}")
    h = _standardised(torch.from_numpy(peer.recv(FINAL_EMBEDDING, len(targets), size)))
    readout, order = _readout(run, size, stream), batches(len(h), stream)

    def loss(model: Model) -> Tensor:
        rows = next(order)
        return soft_loss(run.goal.task, model.embed(h[rows]), targets[rows])

    fit(run, "Fitting a readout", readout, loss, steps_for(len(h), epochs), READOUT_PRIOR / len(h))
    peer.send(READOUT, parameters_to_vector(readout.parameters()).detach().numpy())
    assert run.rows.target is not None
    peer.send(TARGET, dataclasses.replace(run.rows.target, reason=""))  # which quotes the label's column


def passive(run: Run, peer: Channel, x: Tensor) -> tuple[Tensor, Target]:
    """Scores for the rows of `x`, and what they stand for."""
    h = torch.cat([run.side.model.embed(chunk) for chunk in x.split(PREDICTION_ROWS)])
    check_finite(h, "the embedding")
    peer.send(FINAL_EMBEDDING, h.numpy())
    readout = _readout(run, h.shape[1])
    weights = peer.recv(READOUT, _size(readout))
    vector_to_parameters(torch.from_numpy(weights), readout.parameters())
    target = peer.recv(TARGET)
    classes = {"regression": 0, "binary": 2}.get(run.goal.task, run.goal.outputs)
    if (target.task, len(target.classes)) != (run.goal.task, classes):
        raise peer.broke_protocol("its classes are not those of this run")
    return link(run.goal.task, readout(_standardised(h))), target


def _readout(run: Run, inputs: int, stream: Stream | None = None) -> nn.Sequential:
    return perceptron((inputs, READOUT_WIDTH, run.goal.outputs), stream)


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _standardised(h: Tensor) -> Tensor:
    centred = h - h.mean(dim=0)
    return centred / (centred.square().mean().sqrt() + 1e-12)


def check(method: Transfer, terms: NetworkTerms, roster: Roster) -> None:
    for name in method.to:
        if name not in roster.passives:
            raise InputError(f'transfer names "{name}", no passive party. ' + suggest(name, roster.passives))
    if is_masked(terms, roster):
        raise InputError(
            "transfer needs each party's own embeddings, and P2 shows only their sum here. "
            'Set combine = "concat" in splitVFL, or use level P1.'
        )


def prepare(method: Transfer, run: Run) -> None:
    if run.net.is_active or run.net.name in method.to:
        refuse_defenses(method, run)


def wrap(method: Transfer, run: Run, role: Role) -> Role:
    """A readout's weights are equations in the labels too, so the batch rule binds it."""
    rows, terms = len(run.feed.x), run.terms
    if run.net.is_active and terms.level.gradient_receivers and not terms.allow_small_batches:
        for name in method.to:
            readout = _readout(run, run.side.shapes.bottoms[name].outputs)
            if rows < (needed := LEAST_ROWS_PER_UNIT * _size(readout)):
                raise InputError(
                    f'transfer would send "{name}" {_size(readout):,} weights fitted to {rows:,} rows, from '
                    f"which it could work out their labels. At least {needed:,} rows are needed. Make its "
                    "embedding smaller, or accept the risk with allow_small_batches = true."
                )
    return role


def conclude(method: Transfer, run: Run, role: Role) -> None:
    net, (x, targets) = run.net, joint_scores(run, role)
    if targets is not None:
        assert run.feed.y is not None
        targets[: len(run.feed.y)] = as_targets(run, run.feed.y)
        for name in method.to:
            active(run, net.channels[name], targets, method.epochs)
    elif net.name in method.to:
        with torch.no_grad():
            scores, run.alone_target = passive(run, net.active, x)
        run.alone = teach(run, method, x, scores)


def disclose(method: Transfer, terms: NetworkTerms, roster: Roster) -> list[Fact]:
    text = (
        f'By transfer, which "{roster.active}" agreed to: the names of the classes or the label\'s scale, '
        "and a model that predicts the label from its own columns, for any row and for good. That shows the "
        f"class frequencies. It is sent about {READOUT_WIDTH} weights for each value of its embedding and of "
        f"the output; with under {LEAST_ROWS_PER_UNIT} training rows a weight, treat their labels as shared."
    )
    summary = Fact(Topic.LABELS, f"transfer also gives {names(method.to)} a model that predicts the label.")
    facts = [summary, *(Fact(learns(name), text) for name in method.to)]
    return facts + active_learns(
        roster, "For transfer, the final embeddings and predictions of all other common rows too."
    )
