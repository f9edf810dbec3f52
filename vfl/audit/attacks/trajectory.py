"""Features from visible embeddings, with no known row.

1. A linear bottom's embeddings of one batch, over all epochs, span that batch's features.
2. Weights move smoothly from step to step. The bases of the batches that make their second differences
   smallest, a generalised eigenproblem, put all batches in one basis.
3. The attacker knows every δ, and Adam scales each feature's step apart. So only one last linear map makes
   replayed Adam steps match those that it saw: the one to the prepared columns, up to order and sign.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import eigh
from torch import Tensor, nn

from vfl.audit.attack import Attack
from vfl.audit.knowledge import Floats, Guess, Known
from vfl.audit.view import AttackerView, Step
from vfl.networks.modules.adam import Adam

MAX_UNKNOWNS = 6000  # of the eigenproblem: batches times features
MAX_STEPS, MAX_VALUES = 200, 40_000  # that are replayed, from the first step on
STARTS, RATE = 3, 0.08
ROUNDS, MAX_ROUNDS = 70, 1300  # of descent, for each feature and in all
_SKIPPED = 2  # Adam's first steps are nearly the gradient's signs, which have no slope to follow
_RANK_CUT = 3e-7  # below this, float32 embeddings hold only their rounding


class WeightTrajectory(Attack):
    """Needs no known row: replays the partner's training until it matches the embeddings that it saw."""

    name, secret = "weight trajectory", "features"

    def guess(self, view: AttackerView, known: Known) -> list[Guess]:
        """Not tried unless every step was recorded, and a row has more embedded numbers than features."""
        steps, width = sorted(view.whole.steps, key=lambda step: step.number), known.columns
        if (
            len(steps) < 2 * _SKIPPED + 2
            or steps[-1].number != len(steps) - 1
            or not all(step.deltas for step in steps)
        ):
            return []
        passives, guesses = list(view.shapes.bottoms.values())[1:], list[Guess]()
        for seat, h in enumerate(steps[0].embeddings):
            # Under the masked sum there is one seat, and its bottom is as wide as all the passive parties'.
            bottoms = [passives[seat]] if len(steps[0].embeddings) == len(passives) else passives
            features = sum(bottom.inputs for bottom in bottoms)
            spanned = features <= (steps[-1].epoch + 1) * h.shape[1]
            small = features * len({int(step.rows[0]) for step in steps}) <= MAX_UNKNOWNS
            fits = spanned and small and width in [bottom.inputs for bottom in bottoms]
            if fits and (span := _Span.of(steps, seat, features)):
                replay = _Replay(span, steps, seat, features, view.weight_decay)
                _, to_columns = min(map(replay.fit, range(STARTS)), key=lambda fitted: fitted[0])
                guesses.append(span.rows[: len(view.inputs)] @ to_columns)
        return guesses


@dataclass(frozen=True)
class _Span:
    """The features and the weights in one unknown basis: centred embeddings are `rows` times `weights`."""

    rows: Floats  # (rows, rank), white
    weights: Floats  # (steps, rank, embedding)

    @classmethod
    def of(cls, steps: Sequence[Step], seat: int, features: int) -> "_Span | None":
        batches: dict[int, list[Step]] = {}
        for step in steps:
            batches.setdefault(int(step.rows[0]), []).append(step)
        bases, local, places, unknowns = [], dict[int, Floats](), dict[int, slice](), 0
        for seen in batches.values():
            h = np.hstack([step.embeddings[seat].numpy() for step in seen]).astype(np.float64)
            u, sizes, vt = np.linalg.svd(h - h.mean(axis=0), full_matrices=False)
            if not (rank := min(features, int((sizes > _RANK_CUT * sizes[0]).sum()))):
                return None
            bases.append(u[:, :rank])
            for step, part in zip(seen, np.hsplit(sizes[:rank, None] * vt[:rank], len(seen)), strict=True):
                local[step.number], places[step.number] = part, slice(unknowns, unknowns + rank)
            unknowns += rank
        maps = _smoothest(steps, local, places, unknowns, max(basis.shape[1] for basis in bases))
        rows = np.zeros((1 + max(int(step.rows.max()) for step in steps), maps.shape[1]))
        for basis, (step, *_) in zip(bases, batches.values(), strict=True):
            rows[step.rows] = basis @ np.linalg.pinv(maps[places[step.number]].T)
        weights = np.stack([maps[places[t]].T @ local[t] for t in range(len(steps))])
        u, sizes, vt = np.linalg.svd(rows / np.sqrt(len(rows)), full_matrices=False)
        return cls(u * np.sqrt(len(rows)), (sizes[:, None] * vt) @ weights)


def _smoothest(
    steps: Sequence[Step], local: dict[int, Floats], places: dict[int, slice], unknowns: int, rank: int
) -> Floats:
    """The maps from each batch's own basis, stacked, under which the weights bend least for their size."""
    bending, size = np.zeros((2, unknowns, unknowns))
    for t in range(len(steps)):
        size[places[t], places[t]] += local[t] @ local[t].T
    for t in range(1, len(steps) - 1):
        trust = (steps[t].rate / steps[0].rate + 0.05) ** -2
        for (i, a), (j, b) in itertools.product([(t - 1, 1), (t, -2), (t + 1, 1)], repeat=2):
            bending[places[i], places[j]] += trust * a * b * local[i] @ local[j].T
    maps: Floats = eigh(bending, size, subset_by_index=(0, rank - 1))[1]
    return maps


class _Replay:
    """Adam's steps as they would be, were the columns a given linear map of the span's basis."""

    def __init__(self, span: _Span, steps: Sequence[Step], seat: int, features: int, decay: float) -> None:
        affordable = max(2 * _SKIPPED, MAX_VALUES // (features * span.weights.shape[2]))
        steps = steps[: min(len(steps) - 1, MAX_STEPS, affordable)]
        deltas = [step.deltas[seat].numpy() for step in steps]
        self._features, self._decay = features, decay
        self._gradients = _tensor([span.rows[s.rows].T @ d for s, d in zip(steps, deltas, strict=True)])
        self._sums = _tensor([delta.sum(axis=0, keepdims=True) for delta in deltas])
        self._rates = _tensor([step.rate / steps[0].rate for step in steps])[_SKIPPED:, None, None]
        self._weights = _tensor(span.weights[: len(steps)])
        self._seen = _tensor(-np.diff(span.weights[_SKIPPED : len(steps) + 1], axis=0) / steps[0].rate)
        self._first, self._second = (_averages(beta, len(steps))[_SKIPPED:] for beta in (0.9, 0.999))

    def fit(self, seed: int) -> tuple[float, Floats]:
        """The misfit and the map that descent reaches from one random start."""
        spread, axes = np.linalg.eigh(_scatter(self._seen).numpy())
        turn = np.linalg.qr(np.random.default_rng(seed).normal(size=(self._features, self._features)))[0]
        start = (axes * np.sqrt(spread)) @ axes.T @ turn[: len(axes)]
        to_columns = nn.Parameter(_tensor(start / np.linalg.norm(start, axis=0)))
        means = nn.Parameter(torch.zeros(self._features, 1))
        optimizer = Adam([to_columns, means], RATE)
        rounds = min(ROUNDS * self._features, MAX_ROUNDS)
        for done in range(rounds):
            torch.autograd.backward(misfit := self._misfit(to_columns, means))
            optimizer.lr = RATE * (1 - done / rounds)
            optimizer.step()
            optimizer.zero_grad()
        return misfit.item(), to_columns.detach().numpy()

    def _misfit(self, to_columns: Tensor, means: Tensor) -> Tensor:
        """A log-determinant, unlike a sum of squares, heeds directions in which weights barely move."""
        inverse = torch.linalg.solve(
            to_columns @ to_columns.T + 1e-4 * torch.eye(len(to_columns)), to_columns
        )
        g = to_columns.T @ self._gradients + means * self._sums + self._decay * inverse.T @ self._weights
        moved = (self._first @ g.flatten(1)) / (self._second @ g.flatten(1).square() + 1e-20).sqrt()
        error = self._rates * (to_columns @ moved.view(-1, *g.shape[1:])) - self._seen
        return torch.logdet(_scatter(error))


def _scatter(values: Tensor) -> Tensor:
    flat = values.transpose(0, 1).flatten(1).double()
    return flat @ flat.T / flat.shape[1] + 1e-10 * torch.eye(len(flat))


def _averages(beta: float, count: int) -> Tensor:
    """Adam's moving average with its correction of bias, as a matrix over steps."""
    lags = np.subtract.outer(np.arange(count), np.arange(count))
    weights = np.tril(beta ** np.abs(lags).astype(np.float64))
    weights[weights < 1e-9] = 0  # denormal numbers are slow
    return _tensor(weights / weights.sum(axis=1, keepdims=True))


def _tensor(values: object) -> Tensor:
    return torch.from_numpy(np.asarray(values, np.float32))
