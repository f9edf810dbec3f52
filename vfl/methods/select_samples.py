"""Training on a part of the rows, drawn by leverage, by class or at random.

A row's leverage says how unlike the others it is. The draw ignores labels, so it tells a passive party
nothing of them, and the chance of a label given the features stays as it was: the loss needs no weights.
It ignores `random_state` too, or each retraining would deal the same rows into new batches.
Only the draw by class reads the labels, at levels that share them anyway.

Assumes:  parties follow the protocol.
Reveals:  each row's leverage at party k, in one byte, to the active party; the drawn rows to everyone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from parties.crypto.randomness import Stream, derive
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Message, Roster
from vfl.methods.local.refusals import refuse_defenses
from vfl.networks.method import Hooks
from vfl.networks.stages import Prepared
from vfl.plan.disclosure import EVERYONE, Fact, Topic, active_learns
from vfl.plan.terms import NetworkTerms

LEVERAGE = Message("leverage", PASSIVE, ACTIVE, Array(np.uint8))
DRAWN = Message("drawn_rows", ACTIVE, PASSIVE, Array(np.uint8))

MEAN = 16  # the byte that stands for a party's mean leverage
MAX_COLUMNS = 4096
_CHUNK = 8192


def leverage(x: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Ridge leverage scores, so that a column that hardly varies counts for little."""
    x = x.reshape(len(x), math.prod(x.shape[1:]))
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(x), _CHUNK)]
    mean = x.mean(axis=0, dtype=np.float64)
    covariance = np.sum([(x[rows] - mean).T @ (x[rows] - mean) for rows in chunks], axis=0) / len(x)
    if not covariance.any():
        return np.zeros(len(x), np.uint8)
    inverse = np.linalg.inv(covariance + 0.01 * covariance.diagonal().mean() * np.eye(len(mean)))
    scores = np.concatenate([((x[rows] - mean) @ inverse * (x[rows] - mean)).sum(axis=1) for rows in chunks])
    return np.asarray(np.clip(np.rint(MEAN * scores / scores.mean()), 0, 255), np.uint8)


def _agree(stage: Prepared, method: SampleSelection, count: int) -> NDArray[np.bool_]:
    """The active party draws, and tells the others."""
    net, x, rows = stage.net, stage.data.x, len(stage.data.x)
    refuse_defenses("select_samples", stage)
    if method.by == "leverage" and x[0].size > MAX_COLUMNS:
        raise InputError(
            f'Leverage takes at most {MAX_COLUMNS:,} features, and "{net.name}" has {x[0].size:,}. '
            'Set by = "random".'
        )
    if not net.is_active:
        if method.by == "leverage":
            net.active.send(LEVERAGE, leverage(x))
        drawn = np.unpackbits(net.active.recv(DRAWN, (rows + 7) // 8), count=rows).astype(bool)
        if drawn.sum() != count:
            raise net.active.broke_protocol("it drew another number of rows than was agreed")
        return drawn
    uniform = Stream(derive("samples", x.tobytes())).uniform(rows)
    if method.by == "class":
        drawn = _by_class(stage, uniform, count)
    else:
        scores = np.sum([leverage(x), *(peer.recv(LEVERAGE, rows) for peer in net.passives)], axis=0)
        drawn = _draw(uniform, 1.0 + scores, count)
    net.broadcast(DRAWN, np.packbits(drawn))
    return drawn


def _by_class(stage: Prepared, uniform: NDArray[np.float64], count: int) -> NDArray[np.bool_]:
    """Classes get rows as equally as their sizes allow."""
    assert stage.data.y is not None
    y = stage.data.y.numpy()
    sizes, drawn = np.bincount(y, minlength=max(2, stage.loss.outputs)), np.zeros(len(y), bool)
    for done, label in enumerate(np.argsort(sizes, kind="stable")):
        share = (count - int(drawn.sum())) // (len(sizes) - done)
        drawn[y == label] = _draw(uniform[y == label], 1.0, share)
    return drawn


def _draw(
    uniform: NDArray[np.float64], weights: NDArray[np.float64] | float, count: int
) -> NDArray[np.bool_]:
    """Weighted sampling without replacement: the first arrivals in a race of exponential times."""
    drawn = np.zeros(len(uniform), bool)
    drawn[np.argsort(-np.log(uniform) / weights)[:count]] = True
    return drawn


@dataclass(frozen=True)
class SampleSelection(Hooks):
    """The hooks of `SelectSamples`."""

    fraction: float
    by: str

    def on_prepared(self, stage: Prepared) -> Prepared:
        data, rows = stage.data, len(stage.data.x)
        count = max(2, round(self.fraction * rows))
        if self.by == "class" and not stage.loss.classes:
            raise InputError('select_samples by class needs classes. For regression, set by = "leverage".')
        if self.by != "random":
            drawn = _agree(stage, self, count)
        else:  # public, so that all parties draw alike with no message
            drawn = _draw(Stream(derive("samples")).uniform(rows), 1.0, count)
        y = None if data.y is None else data.y[torch.tensor(drawn)]
        if self.by == "class" and data.y is not None and y is not None:  # weights restore their frequencies
            sizes, kept = (np.bincount(each, minlength=stage.loss.classes).clip(1) for each in (data.y, y))
            stage = replace(stage, loss=stage.loss.weighted(sizes / kept * count / rows))
        weights = None if data.weights is None else data.weights[torch.tensor(drawn)]
        return replace(stage, data=replace(data, x=data.x[drawn], y=y, weights=weights)).reporting(
            selected_rows=count
        )

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        drawn = f"Which training rows were selected ({self.fraction:.0%} of them)"
        if self.by == "class":
            return [Fact(EVERYONE, f"{drawn}. Rare classes go first, so that speaks of every row's label.")]
        if self.by == "random":
            return [Fact(EVERYONE, f"{drawn}, at random.")]
        return [
            Fact(
                EVERYONE, f"{drawn}. Labels play no part; a selected row is likelier to be unusual somewhere."
            ),
            Fact(Topic.COLUMNS, 'select_samples also shows how unusual each row is; by = "random" does not.'),
            *active_learns(
                roster, "How unusual each training row is at each passive party, on a scale of 256."
            ),
        ]
