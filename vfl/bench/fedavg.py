"""FedAvg on MNIST: rounds to 97% beside McMahan et al. (2017), the simulator's overhead, and robust rules."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from parties.errors import DivergedError
from vfl.bench.trials import SPLITS, Say, check_parts, open_npz
from vfl.estimators.fedavg import FedAvg
from vfl.horizontal import Byzantine, Devices, Partition
from vfl.horizontal.client import batches_of
from vfl.horizontal.robust import RULES

PARTS = ("rounds", "overhead", "robust")
HIDDEN = (200, 200)
PATIENCE = 2  # a run ends after this many times the paper's rounds
ROBUST_ROUNDS = 30

_TIMED_ROUNDS = 5
_REPEATS = 5


class Setting(NamedTuple):
    """A cell of the paper's table 1 for its 2NN, at C = 0.1 and E = 1."""

    method: str
    partition: str
    batch_size: int | str
    learning_rate: float
    paper: int


SETTINGS = (
    Setting("FedAvg", "iid", 10, 0.1, 87),
    Setting("FedAvg", "shards", 10, 0.1, 664),
    Setting("FedSGD", "iid", "all", 0.5, 1474),
    Setting("FedSGD", "shards", "all", 0.3, 1796),
)


@dataclass(frozen=True)
class Rounds:
    """A setting, and its rounds to the target. They are None if it missed, as the paper's are off MNIST."""

    method: str
    partition: str
    batch_size: int | str
    learning_rate: float
    paper: int | None
    rounds: int | None
    ratio: float | None
    accuracy: float
    weights: int
    seconds: float


@dataclass(frozen=True)
class Overhead:
    method: str
    seconds: dict[str, float]
    ratio: float


@dataclass(frozen=True)
class Robustness:
    """A rule's accuracy without and with attackers. It is None where training diverged."""

    rule: str
    clean: float | None
    attacked: float | None


class Result(TypedDict, total=False):
    data: str
    clients: int
    target: float
    rounds: int | None
    paper: int | None
    settings: list[Rounds]
    overhead: list[Overhead]
    robust: list[Robustness]


@dataclass(frozen=True)
class Images:
    name: str
    x: NDArray[np.float32]
    y: NDArray[np.int64]
    test: tuple[NDArray[np.float32], NDArray[np.int64]]
    clients: int = 100
    target: float = 0.97

    @property
    def is_mnist(self) -> bool:
        """By its shape. The paper's figures are for no other data."""
        return self.x.shape == (60_000, 784) and len(self.test[1]) == 10_000

    def deal(self, partition: str, seed: int) -> Partition:
        kind = Partition.iid if partition == "iid" else Partition.shards
        return kind(self.x, self.y, self.clients, random_state=seed)


def run(data: Path | None, parts: Sequence[str], say: Say, quick: bool = False, seed: int = 0) -> Result:
    """`rounds` is the first setting's, or None if it missed the target. `quick` runs that setting alone."""
    check_parts(parts, PARTS)
    images = _digits() if data is None else _read(data)
    result: Result = {"data": images.name, "clients": images.clients, "target": images.target}
    if quick or "rounds" in parts:
        say(f"Rounds to {images.target:.0%} on {images.name} ({images.clients} clients, C = 0.1, E = 1):")
        rows = [rounds_to_target(images, setting, seed, say) for setting in SETTINGS[: 1 if quick else None]]
        result |= {"rounds": rows[0].rounds, "paper": rows[0].paper, "settings": rows}
    if not quick and "overhead" in parts:
        say(f"Seconds for {_TIMED_ROUNDS} rounds, beside a bare torch loop of the same steps:")
        result["overhead"] = [overhead(images, setting, seed, say) for setting in SETTINGS[::2]]
    if not quick and "robust" in parts:
        attack = "a fifth of the clients sending -10 times theirs"
        say(f"Accuracy after {ROBUST_ROUNDS} rounds, clean and with {attack}:")
        result["robust"] = [robustness(images, rule, seed, say) for rule in RULES]
    return result


def rounds_to_target(images: Images, setting: Setting, seed: int, say: Say) -> Rounds:
    model = _model(setting, PATIENCE * setting.paper, seed)
    simulation = model.simulation(images.deal(setting.partition, seed), test=images.test)
    rounds = next((int(row["round"]) for row in simulation if row["accuracy"] >= images.target), None)
    paper = setting.paper if images.is_mnist else None
    ratio = rounds / paper if rounds and paper else None
    ours = f"{rounds:,}" if rounds else f"over {simulation.rounds:,}"
    beside = (f"; the paper {paper:,}" if paper else "") + (f", ratio {ratio:.2f}" if ratio else "")
    name = f"{setting.method}, B = {setting.batch_size}, {setting.partition}, rate {setting.learning_rate}"
    say(f"  {name}: {ours}{beside}")
    accuracy = max(row["accuracy"] for row in simulation.history)
    weights = sum(parameter.numel() for parameter in simulation.module.parameters())
    seconds = sum(row["seconds"] for row in simulation.history)
    return Rounds(*setting[:4], paper, rounds, ratio, accuracy, weights, seconds)


def overhead(images: Images, setting: Setting, seed: int, say: Say) -> Overhead:
    """The bare loop neither copies nor averages weights. Each side's best time counts."""
    population, ours, bare = images.deal(setting.partition, seed), [], []
    for _ in range(_REPEATS):
        simulation = _model(setting, _TIMED_ROUNDS, seed).simulation(population)
        module = copy.deepcopy(simulation.module).train()
        optimizer = torch.optim.SGD(module.parameters(), lr=setting.learning_rate)
        began = time.perf_counter()
        simulation.run()
        ours.append(time.perf_counter() - began)
        began = time.perf_counter()
        for client in range(sum(int(row["clients"]) for row in simulation.history)):
            x, y = map(torch.from_numpy, population[client % len(population)])
            count = batches_of(simulation.terms, len(x))
            for rows in torch.randperm(len(x)).tensor_split(count) if count > 1 else [slice(None)]:
                optimizer.zero_grad()
                torch.autograd.backward(functional.cross_entropy(module(x[rows]), y[rows]))
                optimizer.step()
        bare.append(time.perf_counter() - began)
    ratio, name = min(ours) / min(bare), f"{setting.method}, B = {setting.batch_size}"
    say(f"  {name}: {min(ours):.2f} against {min(bare):.2f}, ratio {ratio:.2f}")
    return Overhead(setting.method, {"vfl": min(ours), "torch": min(bare)}, ratio)


def robustness(images: Images, rule: str, seed: int, say: Say) -> Robustness:
    model = _model(SETTINGS[0], ROBUST_ROUNDS, seed)
    model.set_params(aggregation=rule, client_fraction=0.3, batch_size=50)

    def accuracy(devices: Devices) -> float | None:
        simulation = model.simulation(images.deal("iid", seed), devices=devices)
        try:
            return float(np.mean(simulation.run().scores(images.test[0]).argmax(axis=1) == images.test[1]))
        except DivergedError:
            return None

    found = accuracy(Devices()), accuracy(Devices(byzantine=Byzantine(0.2, -10.0)))
    say(f"  {rule}: " + ", ".join("diverged" if value is None else f"{value:.4f}" for value in found))
    return Robustness(rule, *found)


def _model(setting: Setting, rounds: int, seed: int) -> FedAvg:
    return FedAvg(
        level="P1",
        module=HIDDEN,
        rounds=rounds,
        client_fraction=0.1,
        batch_size=setting.batch_size,
        learning_rate=setting.learning_rate,
        task="classification",
        random_state=seed,
    )


def _read(path: Path) -> Images:
    with open_npz(path) as file:
        x, y, x_test, y_test = (file[name] for name in SPLITS)
        return Images(path.name, _flat(x), y.astype(np.int64), (_flat(x_test), y_test.astype(np.int64)))


def _flat(x: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(x.reshape(len(x), -1) / np.float32(255 if x.max() > 1 else 1), np.float32)


def _digits() -> Images:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    x, held_out = (x / 16).astype(np.float32), np.arange(len(y)) % 5 == 0
    return Images("scikit-learn's digits", x[~held_out], y[~held_out], (x[held_out], y[held_out]), 20, 0.9)
