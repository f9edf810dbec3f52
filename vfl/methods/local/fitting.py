"""Training a module at one party."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from parties.crypto.randomness import Stream
from vfl.networks.modules.model import Model, OptimizerConfig, check_finite
from vfl.networks.stages import Prepared
from vfl.plan.events import Progress

BATCH = 256
LEAST_STEPS = 300
RATE = 0.003


def batches(rows: int, stream: Stream) -> Iterator[Tensor]:
    """Places of rows, shuffled for every pass, without end."""
    while True:
        yield from torch.from_numpy(stream.permutation(rows)).tensor_split(max(1, rows // BATCH))


def steps_for(rows: int, epochs: int) -> int:
    return max(LEAST_STEPS, epochs * math.ceil(rows / BATCH))


def fit(
    stage: Prepared,
    title: str,
    module: nn.Module,
    loss: Callable[[Model], Tensor],
    steps: int,
    decay: float = 0.0,
) -> None:
    """`loss` gives the next batch's, through `Model.embed`. Leaves the module in evaluation mode."""
    model = Model(
        module, tuning=OptimizerConfig(RATE, weight_decay=decay), seed=stage.terms.random_state
    ).train()
    for step in range(steps):
        if step % math.ceil(steps / 50) == 0:
            stage.net.notify(Progress(title, step, steps))
        value = loss(model)
        check_finite(value, "the loss")
        torch.autograd.backward(value)
        model.step(step / steps)
    module.eval()
