"""What the rows outside the overlap are worth, with 500 labelled common rows and no other label.

Every arm has as wide a first layer, tries three settings on the first seed, and keeps its best for all
seeds. The settings include dropout of inputs, which alone is worth several points on so few rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from parties.party import ActiveParty, Holder, PassiveParty
from vfl.bench.trials import Images, Say, Spread, check_parts, read_images, tuned, without_notices
from vfl.estimators.networks import SplitVFL
from vfl.methods import Distill, Pretrain, SemiSupervised, Transfer

PARTS = ("pretrain", "semi_supervised", "alone")
NAMES = ("left", "right")
LABELLED = 500
DROPOUTS = (0.1, 0.3, 0.5)
HIDDEN = 256


@dataclass(frozen=True)
class Gain:
    dropout: float
    accuracy: Spread
    gain: Spread  # over the first arm


@dataclass(frozen=True)
class Deal:
    """One seed's rows: a sixth for testing, the labelled common ones, and the rest half to each party."""

    images: Images
    seed: int

    @property
    def _rows(self) -> list[Any]:
        order = np.random.default_rng(self.seed).permutation(len(self.images.y))
        test = len(order) // 6
        return np.split(order, [test, test + min(LABELLED, test)])

    def parties(self, dropout: float, active: str = NAMES[0], spare: bool = True) -> list[Holder]:
        _, common, rest = self._rows
        parties: list[Holder] = []
        for name, x, own in zip(NAMES, self.images.strips(2), np.array_split(rest, 2), strict=True):
            rows = np.concatenate([common, own if spare else own[:0]])
            layers = nn.Flatten(), nn.Dropout(dropout), nn.LazyLinear(HIDDEN), nn.ReLU(), nn.LazyLinear(32)
            labels = pd.Series(self.images.y[rows], dtype="Int64").where(np.isin(rows, common))
            party = partial(ActiveParty, labels=labels) if name == active else PassiveParty
            parties.append(party(name, x[rows], ids=rows, bottom=nn.Sequential(*layers)))
        return parties

    def fit(self, parties: list[Holder], methods: Sequence[Any] = (), baseline: bool = False) -> SplitVFL:
        model = SplitVFL(
            level="P1",
            methods=methods,
            head=[64],
            embedding_size=32,
            epochs=100,
            batch_size=100,
            learning_rate=0.005,
            weight_decay=0.0005,
            validation_fraction=0,
            task="classification",
            baseline=baseline,
            random_state=self.seed,
        )
        return model.fit(parties, progress=False)

    def accuracy(self, model: SplitVFL, alone: str | None = None) -> float:
        test = self._rows[0]
        data = {name: (x[test], test) for name, x in zip(NAMES, self.images.strips(2), strict=True)}
        scores = model.predict_alone(alone, data[alone]) if alone else model.predict(data, progress=False)
        return float(np.mean(scores["prediction"].to_numpy() == self.images.y[test]))


def run(data: Path | None, parts: Sequence[str], rows: int, seeds: int, say: Say) -> dict[str, Any]:
    check_parts(parts, PARTS)
    images = read_images(data, rows)
    compare, result = partial(_compare, images, seeds, say), {}
    with without_notices():
        if methods := [method for method in (Pretrain(), SemiSupervised()) if method.kind in parts]:
            joint = {method.kind: partial(_together, [method]) for method in methods}
            say("Both halves: accuracy in %, and the gain in points")
            result["together"] = compare(baseline=partial(_together, ()), **joint)
        if "alone" in parts:
            taught = cache(_taught)  # one run teaches both parties
            for name, kind in zip(NAMES, (Distill.kind, Transfer.kind), strict=True):
                say(f'"{name}" by itself: accuracy in %, and the gain over training alone on the same labels')
                arms = {
                    arm: partial(_score, name, partial(taught, spare))
                    for arm, spare in ((kind, True), (f"{kind}, common rows only", False))
                }
                result[name] = compare(alone=partial(_alone, name), **arms)
    return {"data": images.name, "rows": len(images.y), "seeds": seeds, **result}


def _compare(images: Images, seeds: int, say: Say, **arms: Callable[[Deal, float], float]) -> dict[str, Gain]:
    found: dict[str, Gain] = {}
    for name, arm in arms.items():
        dropout, runs = tuned(partial(_trial, arm, images), DROPOUTS, seeds, float)
        accuracy = Spread(runs)
        if not found:
            first = accuracy
        found[name] = Gain(dropout, accuracy, accuracy - first)
        say(f"  {name:28}{accuracy.shown()}   {found[name].gain.shown('+.2f')}")
    return found


def _trial(arm: Callable[[Deal, float], float], images: Images, dropout: float, seed: int) -> float:
    return arm(Deal(images, seed), dropout)


def _together(methods: Sequence[Any], deal: Deal, dropout: float) -> float:
    return deal.accuracy(deal.fit(deal.parties(dropout, spare=bool(methods)), methods))


def _alone(name: str, deal: Deal, dropout: float) -> float:
    """The baseline of a run in which this party is the one that holds the labels."""
    return deal.accuracy(deal.fit(deal.parties(dropout, name, spare=False), baseline=True), name)


def _taught(spare: bool, images: Images, seed: int, dropout: float) -> SplitVFL:
    deal, distill = Deal(images, seed), Distill(hidden=(HIDDEN,), dropout=dropout)
    transfer = Transfer(to=NAMES[1:], hidden=(HIDDEN,), dropout=dropout)
    return deal.fit(deal.parties(dropout, spare=spare), [distill, transfer])


def _score(name: str, taught: Callable[..., SplitVFL], deal: Deal, dropout: float) -> float:
    return deal.accuracy(taught(deal.images, deal.seed, dropout), name)
