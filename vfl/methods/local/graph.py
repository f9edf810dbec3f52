"""Each row's nearest neighbours, and labels spread along them (after Zhu and Ghahramani, 2002)."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from vfl.objectives.losses import Loss

NEIGHBOURS = 8

_COMPONENTS = 40
_BLOCK = 1 << 15  # rows that are compared with each other, so that time grows linearly beyond it
_GROUP = 32
_HOPS = 15
_FOLDS = 5


def neighbours(x: Tensor) -> Tensor:
    """For each of two or more rows, the places of up to NEIGHBOURS others."""
    x = x.flatten(1)
    blocks, count = math.ceil(len(x) / _BLOCK), min(NEIGHBOURS, len(x) - 1)
    found = torch.empty(len(x), count, dtype=torch.int64)
    for block in range(blocks):
        found[block::blocks] = block + blocks * _nearest(_directions(x[block::blocks]), count)
    return found


def _directions(x: Tensor) -> Tensor:
    """Unit vectors of the main components. A constant among them keeps lengths from being lost."""
    x = x - x.mean(dim=0)
    if x.shape[1] > _COMPONENTS:
        sample = x[:4096]
        axes = sample[: 2 * _COMPONENTS].T
        for _ in range(4):  # subspace iteration, which needs no matrix of all pairs of columns
            axes = torch.linalg.qr(sample.T @ (sample @ axes)).Q
        x = x @ axes[:, :_COMPONENTS]
    constant = x.norm(dim=1).mean() / 2 + 1e-6
    return functional.normalize(torch.cat([x, constant.expand(len(x), 1)], dim=1))


def _nearest(points: Tensor, count: int) -> Tensor:
    groups = max(count, math.ceil(len(points) / _GROUP))
    padded = functional.pad(points, (0, 0, 0, groups * _GROUP - len(points)))
    found = []
    for rows in torch.arange(len(points)).split(128):
        cosines = points[rows] @ padded.T
        cosines[:, len(points) :] = cosines[torch.arange(len(rows)), rows] = -2
        # The nearest rows lie in the groups with the largest maxima, which are far quicker to rank.
        best = cosines.view(len(rows), _GROUP, groups).amax(dim=1).topk(count).indices
        places = (best[:, :, None] + groups * torch.arange(_GROUP)).flatten(1)
        found.append(places.gather(1, cosines.gather(1, places).topk(count).indices))
    return torch.cat(found)


def pseudo_labels(graph: Tensor, known: Tensor, loss: Loss) -> Tensor:
    """Soft targets for the graph's rows after the first `len(known)`, whose targets are `known`.

    How far to trust what spreads is fitted on known rows that were left out. So where neighbours say little
    of a label, its pseudo-label stays near the mean.
    """
    seeds = torch.cat([known - known.mean(dim=0), torch.ones(len(known), 1)], dim=1)
    folds = torch.arange(len(known)) % _FOLDS
    total, left_out = torch.zeros(len(graph), seeds.shape[1]), torch.zeros_like(seeds)
    for fold in range(_FOLDS):
        spread = _spread(graph, seeds * (folds == fold)[:, None])
        total += spread
        left_out += spread[: len(known)] * (folds != fold)[:, None]
    slope, bias = _calibrate(_average(left_out), known, replace(loss, class_weights=None))
    return loss.link(slope * _average(total[len(known) :]) + bias)


def _spread(graph: Tensor, seeds: Tensor) -> Tensor:
    """Each hop, a row takes the mean over the links to it and from it, and known rows add their own."""
    sources = functional.pad(seeds, (0, 0, 0, len(graph) - len(seeds)))
    degrees = (graph.shape[1] + torch.bincount(graph.flatten(), minlength=len(graph)))[:, None]
    values = sources
    for _ in range(_HOPS):
        sums = sources + functional.embedding_bag(graph, values, mode="sum")
        for column in graph.T:
            sums.index_add_(0, column, values)
        values = sums / degrees
    return values


def _average(spread: Tensor) -> Tensor:
    return spread[:, :-1] / spread[:, -1:].clamp(min=1e-30)


def _calibrate(evidence: Tensor, targets: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
    slope, bias = torch.zeros(1, requires_grad=True), torch.zeros(targets.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([slope, bias], max_iter=50, line_search_fn="strong_wolfe")

    def penalised() -> Tensor:
        optimizer.zero_grad()
        value = loss.soft_mean(slope * evidence + bias, targets)
        value = value + (slope.square().sum() + bias.square().sum()) / (200 * len(targets))  # keeps it finite
        torch.autograd.backward(value)
        return value

    optimizer.step(penalised)
    return slope.detach(), bias.detach()
