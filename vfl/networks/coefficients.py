"""A linear bottom's weights in the units of its columns. Nothing here is sent."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from parties.data import Binned, Category, Number, Preprocessor
from vfl.networks.modules.layers import describe, rebuild
from vfl.networks.modules.model import load_weights
from vfl.objectives.losses import Floats
from vfl.store.folders import PartyModel

_AFFINE = {"Linear", "Flatten", "Select"}


@dataclass(frozen=True)
class Term:
    """One coefficient: what a unit of a column, or one of its values, adds to the features."""

    column: str
    name: str
    change: Floats  # of all the party's features
    has_numbers: bool = False  # its name gives a statistic of the column


@dataclass(frozen=True)
class Design:
    """A party's terms, and its features where all of them are zero."""

    terms: list[Term]
    origin: Floats

    @classmethod
    def of(cls, preprocessor: Preprocessor) -> "Design":
        terms, origin = [], np.zeros(preprocessor.shape[0])
        spans = {column.name: column.features for column in preprocessor.columns if column.reason is None}
        for encoder in preprocessor.needed:
            span = spans[encoder.name]
            if isinstance(encoder, Number):
                origin[span.start] = (
                    -(encoder.mean + (not encoder.compress) * encoder.centre / encoder.spread) / encoder.scale
                )
            elif isinstance(encoder, Category):
                origin[span] = encoder.features[:, np.argmax(encoder.shares)]
            for name, own, has_numbers in _terms(encoder):
                change = np.zeros(len(origin))
                change[span] = own
                terms.append(Term(encoder.name, name, change, has_numbers))
        return cls(terms, origin)

    @property
    def changes(self) -> Floats:
        return np.array([term.change for term in self.terms]).reshape(len(self.terms), len(self.origin))


def _terms(encoder: Number | Category | Binned) -> Iterator[tuple[str, Floats, bool]]:
    units = np.eye(len(encoder.feature_names))
    if isinstance(encoder, Binned):
        for name, unit in zip(encoder.feature_names, units, strict=True):
            yield name, unit, not encoder.scores and encoder.kind != "category"
    elif isinstance(encoder, Category):  # each level against the most frequent one
        names = [f"{encoder.name} is missing" if v is None else f"{encoder.name}={v}" for v in encoder.levels]
        usual = int(np.argmax(encoder.shares))
        for code, name in enumerate(names + [f"{encoder.name} is rare"] * encoder.pooled):
            if code != usual:
                yield name, encoder.features[:, code].astype(np.float64) - encoder.features[:, usual], False
    else:
        if encoder.compress:
            yield (
                f"asinh(({encoder.name} - {encoder.centre:.9g}) / {encoder.spread:.9g})",
                units[0] / encoder.scale,
                True,
            )
        elif encoder.low < encoder.high:
            yield encoder.name, units[0] / (encoder.spread * encoder.scale), False
        if encoder.flag_missing:
            yield encoder.feature_names[1], units[1], False


def is_affine(bottom: nn.Module) -> bool:
    layers = describe(bottom)
    return layers is not None and all(layer["kind"] in _AFFINE for layer in layers)


def affine_map(bottom: nn.Module, features: int) -> tuple[Floats, Floats]:
    """The (features, outputs) matrix and the biases of layers that are affine together."""
    precise = copy.deepcopy(bottom).cpu().double()
    with torch.no_grad():
        outputs = precise(torch.eye(features + 1, dtype=torch.float64)[:, :features]).numpy()
    return outputs[:-1] - outputs[-1], outputs[-1]


def stored_bottom(part: PartyModel) -> nn.Sequential | None:
    """A part's bottom with its weights, if it is affine and its party holds them."""
    if part.model.get("bottom") is None or "shares" in part.tensors:
        return None
    bottom = rebuild(part.model["bottom"])
    load_weights(
        bottom, {k.removeprefix("bottom."): v for k, v in part.tensors.items() if k.startswith("bottom.")}
    )
    return bottom if is_affine(bottom) else None
