"""Training an encoder without labels, on all of a party's rows but those held out for validation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from parties.crypto.randomness import Stream
from vfl.methods.local.fitting import batches, fit, steps_for
from vfl.methods.local.graph import neighbours
from vfl.methods.local.rows import features_at, spare_rows
from vfl.networks.modules.layers import linear
from vfl.networks.modules.model import Model
from vfl.networks.stages import Prepared

BLANKED = 0.2  # of a row's values, in each view of it
TEMPERATURE = 0.3
PROJECTION = 32


def self_supervise(stage: Prepared, encoder: nn.Module, pretext: str, epochs: int) -> None:
    """Trains `encoder`, which stands on `stage.encoder`, in place."""
    stream, rows = stage.stream(f"pretext {len(stage.encoder)}"), stage.rows
    x = torch.cat([features_at(stage, rows.common.places(rows.train)), spare_rows(stage).x])
    below = nn.Sequential(*stage.encoder).eval()
    with torch.no_grad():
        x = torch.cat([below(chunk) for chunk in x.split(2048)])
        width = encoder.eval()(x[:2])[0].numel()
    order, graph = batches(len(x), stream), neighbours(x) if pretext == "neighbours" else None

    def loss(model: Model) -> Tensor:
        places = next(order)
        if graph is None:
            return functional.mse_loss(model.embed(x[places]), x[places].flatten(1))
        chosen = torch.from_numpy(stream.octets(len(places))).long() % graph.shape[1]
        return _contrast(model.embed(_blank(x[torch.cat([places, graph[places, chosen]])], stream)))

    top = linear(width, x[0].numel() if graph is None else PROJECTION, stream)
    fit(stage, "Pre-training", nn.Sequential(encoder, nn.Flatten(), top), loss, steps_for(len(x), epochs))


def _blank(x: Tensor, stream: Stream) -> Tensor:
    return x * torch.from_numpy(stream.octets(tuple(x.shape)) >= round(256 * BLANKED)) / (1 - BLANKED)


def _contrast(projections: Tensor) -> Tensor:
    """InfoNCE: each row of the first half must pick its neighbour out of the second."""
    first, second = functional.normalize(projections).chunk(2)
    return functional.cross_entropy(first @ second.T / TEMPERATURE, torch.arange(len(first)))
