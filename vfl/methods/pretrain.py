"""Self-supervised pre-training of each bottom, on all of its party's rows. It sends nothing."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import nn

from parties.net import Roster
from vfl.methods.local.pretext import self_supervise
from vfl.networks.method import Hooks
from vfl.networks.modules.layers import perceptron, trained
from vfl.networks.stages import Prepared
from vfl.plan.disclosure import Fact, limits
from vfl.plan.terms import NetworkTerms


@dataclass(frozen=True)
class Pretraining(Hooks):
    """The hooks of `Pretrain`."""

    hidden: tuple[int, ...]
    epochs: int
    pretext: str
    frozen: bool

    def on_prepared(self, stage: Prepared) -> Prepared:
        if 0 in stage.rows.preprocessor.shape:  # an active party that holds only labels
            return stage
        stream = stage.stream("pretrain")
        if stage.bottom is None:
            inputs = math.prod(nn.Sequential(*stage.encoder)(torch.tensor(stage.data.x[:2])).shape[1:])
            body = nn.Sequential(nn.Flatten(), *perceptron((inputs, *self.hidden), stream), nn.ReLU())
            self._train(stage, body)
            return replace(stage, encoder=(*stage.encoder, *body))
        bottom = nn.Sequential(*list(stage.build_bottom(stream)[0])[len(stage.encoder) :])
        places = [place for place, layer in enumerate(bottom) if trained(layer)]
        if places:  # the last trained layer is left to the labels, unless it is the only one
            self._train(stage, bottom[: places[-1]] if places[1:] else bottom)
        return replace(stage, bottom=bottom)

    def _train(self, stage: Prepared, body: nn.Module) -> None:
        self_supervise(stage, body, self.pretext, self.epochs)
        if self.frozen:
            body.requires_grad_(False)

    def disclose(self, terms: NetworkTerms, roster: Roster) -> list[Fact]:
        return limits(
            "Each party pre-trains its bottom on all its rows, those that the others lack included. That "
            "sends nothing, but those rows shape every embedding, and the weights in that party's folder."
        )
