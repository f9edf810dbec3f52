"""An epoch of a small convolutional network at P1, beside the same network in plain torch."""

import copy
import time
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from torch import nn

from parties.party import ActiveParty, PassiveParty
from vfl.bench.trials import Images, read_images, without_notices
from vfl.estimators.networks import SplitVFL

BATCH, EMBEDDING = 128, 32


class Result(TypedDict):
    data: str
    rows: int
    seconds: dict[str, float]  # of an epoch
    loss: dict[str, float]  # the last epoch's mean
    ratio: float


def run(path: Path | None, rows: int, epochs: int) -> Result:
    """The two take turns, twice. The first epoch of each run bears its start-up, and is not counted."""
    images = read_images(path, rows)
    torch.manual_seed(0)
    bottoms = [_bottom(half.shape[1:]) for half in images.strips(2)]
    head = nn.Sequential(nn.ReLU(), nn.Linear(2 * EMBEDDING, int(images.y.max()) + 1))
    seconds: dict[str, list[float]] = {"vfl": [], "torch": []}
    loss = {}
    for name, train in 2 * [("vfl", _federated), ("torch", _pooled)]:
        times, loss[name] = train(images, copy.deepcopy(bottoms), copy.deepcopy(head), 1 + epochs)
        seconds[name] += times[1:]
    medians = {name: float(np.median(times)) for name, times in seconds.items()}
    ratio = medians["vfl"] / medians["torch"]
    return {"data": images.name, "rows": len(images.y), "seconds": medians, "loss": loss, "ratio": ratio}


def describe(result: Result) -> str:
    lines = [
        f"{name}: {seconds:.2f} s an epoch, to a loss of {result['loss'][name]:.3f}"
        for name, seconds in result["seconds"].items()
    ]
    title = f"{result['rows']:,} images of {result['data']}, in two halves"
    return "\n".join([title, *lines, f"P1 takes {result['ratio']:.2f} times as long as plain torch."])


def _bottom(shape: tuple[int, ...]) -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, shape[0])),
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * (shape[0] // 4) * (shape[1] // 4), EMBEDDING)),
    )


def _federated(
    images: Images, bottoms: list[nn.Module], head: nn.Module, epochs: int
) -> tuple[list[float], float]:
    (left, right), ids = images.strips(2), np.arange(len(images.y))
    parties = [
        ActiveParty("left", left, ids=ids, labels=images.y, bottom=bottoms[0]),
        PassiveParty("right", right, ids=ids, bottom=bottoms[1]),
    ]
    model = SplitVFL(level="P1", head=head, epochs=epochs, batch_size=BATCH, learning_rate=1e-3)
    model.set_params(learning_rate_decay=False, validation_fraction=0, baseline=False)
    with without_notices():
        history = model.fit(parties, progress=False).history_
    return history["seconds"].tolist(), float(history["loss"].iloc[-1])


def _pooled(
    images: Images, bottoms: list[nn.Module], head: nn.Module, epochs: int
) -> tuple[list[float], float]:
    halves = [torch.tensor(half) / 255 for half in images.strips(2)]
    y, batches = torch.tensor(images.y), max(1, len(images.y) // BATCH)
    optimizer = torch.optim.Adam(nn.ModuleList([*bottoms, head]).parameters(), lr=1e-3, fused=True)
    seconds = []
    for _ in range(epochs):
        began, losses = time.perf_counter(), []
        for *parts, labels in zip(*(each.tensor_split(batches) for each in (*halves, y)), strict=True):
            embeddings = [bottom(part) for bottom, part in zip(bottoms, parts, strict=True)]
            loss = nn.functional.cross_entropy(head(torch.cat(embeddings, dim=1)), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        seconds.append(time.perf_counter() - began)
    return seconds, float(np.mean(losses))
