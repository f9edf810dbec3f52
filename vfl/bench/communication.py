"""Rounds, bytes and time with each way to communicate less, beside plain P1.

Every arm tries the same settings on the first seed, and keeps its best for all seeds.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from torch import Tensor, nn

from parties.party import ActiveParty, PassiveParty
from vfl.bench import communication_selection
from vfl.bench.trials import Images, Say, Spread, check_parts, read_images, tuned, without_notices
from vfl.compression import Quantize, TopK
from vfl.estimators.networks import SplitVFL
from vfl.levels import P1, Asynchronous, FedBCD
from vfl.methods import OneShot
from vfl.networks.method import Method
from vfl.networks.stages import Built, Prepared

PARTS = ("rounds", "bytes", "asynchronous", "selection")
RATES = (0.005, 0.01, 0.02)
NAMES = ("left", "middle", "right")

EPOCHS = 6
BATCHES = 48  # in an epoch
FEW_BATCHES = 12  # where rounds are dear, batches are large

STEP_SECONDS = 0.03  # that a quick party's bottom takes for a batch, beside its real work
SLOWER = 5

Cost = Literal["rounds", "seconds"]


class Trial(NamedTuple):
    """One training run. The lists have an entry for each epoch, and the costs in them are running totals."""

    accuracy: float
    bytes: int
    curve: list[float]
    costs: dict[str, list[float]]  # rounds and seconds


class Race(TypedDict, total=False):
    """An arm's rounds or seconds to the baseline's accuracy. They are None if it never gets there."""

    learning_rate: float
    accuracy: Spread
    curve: list[float]
    rounds: Spread | None
    seconds: Spread | None
    ratio: float | None


@dataclass(frozen=True)
class Traffic:
    learning_rate: float
    accuracy: Spread
    bytes: int
    change: Spread
    fewer_bytes: float


@dataclass(frozen=True)
class Arm:
    level: Any = "P1"
    methods: Sequence[Any] = ()
    epochs: int = EPOCHS
    batches: int = BATCHES
    parties: int = 2
    held_out: float = 0.2

    def train(self, images: Images, rate: float, seed: int) -> Trial:
        (left, *others), ids = images.strips(self.parties), np.arange(len(images.y))
        parties = [
            ActiveParty(NAMES[0], left, ids=ids, labels=images.y, bottom=[128]),
            *(PassiveParty(NAMES[-k], others[-k], ids=ids, bottom=[128]) for k in range(1, self.parties)),
        ]
        model = SplitVFL(
            level=self.level,
            methods=[*self.methods, _Metered()],
            head=[64],
            embedding_size=32,
            combine="concat",
            epochs=self.epochs,
            batch_size=int((1 - self.held_out) * len(ids)) // self.batches,
            validation_fraction=self.held_out,
            learning_rate=rate,
            task="classification",
            baseline=False,
            random_state=seed,
        )
        history = model.fit(parties, progress=False).history_
        costs = {name: history[name].cumsum().tolist() for name in ("rounds", "seconds")}
        sent = sum(model.kept_[NAMES[0]]["sizes"])
        return Trial(model.metrics_["accuracy"], sent, history["accuracy"].tolist(), costs)

    def measure(self, images: Images, seeds: int) -> tuple[float, Spread, list[Trial]]:
        """The best learning rate, its accuracy, and its run on each seed."""
        rate, runs = tuned(partial(self.train, images), RATES, seeds, lambda run: run.accuracy)
        return rate, Spread([run.accuracy for run in runs]), runs


def run(
    data: Path | None, job: Path | None, parts: Sequence[str], rows: int, seeds: int, say: Say
) -> dict[str, Any]:
    check_parts(parts, PARTS)
    images, tables = read_images(data, rows), communication_selection.read_tables(job)
    with without_notices():
        measures = {"rounds": rounds, "bytes": traffic, "asynchronous": asynchronous}
        found = {part: measure(images, seeds, say) for part, measure in measures.items() if part in parts}
        if "selection" in parts:
            found["selection"] = communication_selection.run(tables, seeds, say)
    return {"data": images.name, "rows": len(images.y), "seeds": seeds, **found}


def rounds(images: Images, seeds: int, say: Say) -> dict[str, Race]:
    say("FedBCD: accuracy in %, and rounds to the baseline's final accuracy, as a share of the baseline's")
    shorter = partial(Arm, epochs=int(0.7 * EPOCHS), batches=FEW_BATCHES)
    arms = {mode: shorter(P1(schedule=FedBCD(3, mode))) for mode in ("parallel", "sequential")}
    return _race({"baseline": Arm(batches=FEW_BATCHES), **arms}, "rounds", images, seeds, say)


def asynchronous(images: Images, seeds: int, say: Say) -> dict[str, Race]:
    say(f"One of three parties {SLOWER} times slower: accuracy in %, and time to the baseline's accuracy")
    paced = partial(Arm, methods=[_Paced()], batches=BATCHES // 2, parties=3, held_out=0.1)
    arms = {"baseline": paced(epochs=3), "asynchronous": paced(P1(schedule=Asynchronous()), epochs=5)}
    return _race(arms, "seconds", images, seeds, say)


def _race(arms: Mapping[str, Arm], cost: Cost, images: Images, seeds: int, say: Say) -> dict[str, Race]:
    """The first arm's mean final accuracy is the target. An arm reaches it when its mean over seeds does."""
    found: dict[str, Race] = {}
    for name, arm in arms.items():
        rate, accuracy, runs = arm.measure(images, seeds)
        curve, costs = np.mean([run.curve for run in runs], axis=0), np.array([r.costs[cost] for r in runs])
        row = found[name] = Race(learning_rate=rate, accuracy=accuracy, curve=curve.tolist())
        reached = np.flatnonzero(curve >= found["baseline"]["accuracy"].mean - 1e-9)
        spent = row[cost] = Spread(costs[:, reached[0]]) if len(reached) else None
        row["ratio"], outcome = None, f"not reached in {costs[:, -1].mean():.1f} {cost}"
        if spent and (plain := found["baseline"][cost]):
            row["ratio"] = spent.mean / plain.mean
            outcome = f"{spent.shown('.1f', 1)} {cost}, {row['ratio']:.0%}"
        say(f"  {name:16}{accuracy.shown()}   {outcome}")
    return found


def traffic(images: Images, seeds: int, say: Say) -> dict[str, Traffic]:
    say("Compression and one-shot: accuracy in %, its change in points, and training bytes")
    arms = {
        "baseline": Arm(),
        "quantize, 3 bits": Arm(P1(compression=Quantize(3))),
        "top-k, 15%": Arm(P1(compression=TopK(0.15))),
        "one-shot": Arm(methods=[OneShot()]),
    }
    found: dict[str, Traffic] = {}
    for name, arm in arms.items():
        rate, accuracy, runs = arm.measure(images, seeds)
        sent = int(np.mean([run.bytes for run in runs]))
        if name == "baseline":
            plain_accuracy, plain_sent = accuracy, sent
        row = found[name] = Traffic(rate, accuracy, sent, accuracy - plain_accuracy, plain_sent / sent)
        say(
            f"  {name:18}{accuracy.shown()}   {row.change.shown('+.2f')}   "
            f"{sent / 1e6:5.1f} MB, {row.fewer_bytes:.1f} times fewer"
        )
    return found


@dataclass(frozen=True)
class _Metered(Method):
    """Keeps the size of each of training's messages, header included, as it crosses the wire."""

    kind = "metered"

    def on_prepared(self, stage: Prepared) -> Prepared:
        sizes = stage.session.kept["sizes"] = []
        stage.net.traffic.taps.append(lambda record: sizes.append(record.size * (record.phase == "train")))
        return stage


@dataclass(frozen=True)
class _Paced(Method):
    """Stands for three machines: a bottom sleeps for each row, a third forward and the rest backward."""

    kind = "paced"

    def on_built(self, stage: Built) -> Built:
        third = STEP_SECONDS * (SLOWER if stage.net.name == NAMES[-1] else 1) / stage.plan.smallest_batch / 3

        def pause(bottom: nn.Module, inputs: object, h: Tensor) -> None:
            time.sleep(third * len(h))
            if h.requires_grad:
                h.register_hook(lambda delta: time.sleep(2 * third * len(delta)))

        stage.context.model.bottom.register_forward_hook(pause)
        return stage
