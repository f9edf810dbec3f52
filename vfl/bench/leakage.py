"""Two checks of the attacks: the traps that P2's batch rule avoids, and VFLAIR's figures on MNIST.

P2's view is derived from a run at P1: see `vfl.audit.derived`.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from parties.errors import InputError
from parties.party import ActiveParty, Party, PassiveParty
from vfl.audit.derived import Study
from vfl.audit.knowledge import Knowledge
from vfl.audit.recording import Recorder
from vfl.audit.report.terminal import table
from vfl.audit.report.words import figure
from vfl.bench.trials import SPLITS, open_npz
from vfl.defenses import Defense, Sparsify
from vfl.estimators.networks import AggVFL
from vfl.plan.batches import Plan

BATCH_ATTACKS = ("least squares", "gradient matching")

# From the logs that VFLAIR (Zou et al., ICLR 2024) publishes: accuracy, direct attack, batch-level attack.
VFLAIR = {"none": (0.975, 1.00, 0.996), "sparsify": (0.975, 0.55, 0.34)}


@dataclass(frozen=True)
class Setting:
    batch_size: int
    epochs: int
    redraw: bool = False
    bottom: tuple[int, ...] = ()


TRAPS = {
    "fixed batches of 256 (safe)": Setting(256, 40),
    "batches of 256, redrawn each epoch": Setting(256, 40, redraw=True),
    "batches of 8": Setting(8, 1),
    "a 12-32-1 bottom, batches of 256": Setting(256, 5, bottom=(32,)),
}


class Comparison(TypedDict):
    """One defence on MNIST: the model's accuracy, and that of the direct and the batch-level attack."""

    defense: str
    accuracy: float
    first_step: dict[str, float]
    all_epochs: dict[str, float]
    vflair: dict[str, float]
    derived: bool


class Result(TypedDict):
    traps: list[dict[str, Any]]  # a name, the fields of its `Setting`, and a score for each attack
    mnist: list[Comparison]


def trap(setting: Setting, rows: int = 5120) -> dict[str, Any]:
    """The labels' AUC from batch gradients alone. The attacker's 12 features say little of them."""
    random = np.random.default_rng(0)
    own, other, ids = random.normal(size=(rows, 4)), random.normal(size=(rows, 12)), np.arange(rows)
    labels = (0.6 * own.sum(axis=1) + 0.13 * other.sum(axis=1) + random.logistic(size=rows) > 0).astype(int)
    parties: list[Party] = [
        ActiveParty("bank", own, ids=ids, labels=labels),
        PassiveParty("telco", other, ids=ids, bottom=setting.bottom),
    ]
    estimator = AggVFL(batch_size=setting.batch_size, epochs=setting.epochs, validation_fraction=0)
    study = Study.run(estimator, parties, Recorder(rows=rows, redraw=setting.redraw))
    found = study.attack(study.at_p2, BATCH_ATTACKS, Knowledge())
    scores = {name.replace(" ", "_"): found[name].score for name in BATCH_ATTACKS}
    return dataclasses.asdict(setting) | scores | {"floor": found["side knowledge"].score, "derived": True}


def mnist(path: Path, epochs: int = 30) -> Iterator[Comparison]:
    """VFLAIR's setting: image halves, 392-32-10 bottoms, batches of 1,024, Adam at 0.01, no known labels."""
    with open_npz(path) as file:
        x, y, x_test, y_test = (file[name] for name in SPLITS)
    if x.ndim != 3 or x_test.shape[1:] != x.shape[1:]:
        raise InputError(f"{path}: x_train and x_test must be images of one size, as (rows, 28, 28).")
    batches, middle = max(1, len(x) // 1024), x.shape[2] // 2
    # VFLAIR attacks the run's first step. Under this seed, that is of the one batch that is recorded.
    seed = next(seed for seed in count() if Plan(len(x), batches, 1, 0, 0, seed).order(0)[0] == 0)
    estimator = AggVFL(
        epochs=epochs,
        batch_size=1024,
        learning_rate=0.01,
        learning_rate_decay=False,
        weight_decay=0.0,
        validation_fraction=0,
        task="classification",
        random_state=seed,
    )
    defenses: dict[str, list[Defense]] = {"none": [], "sparsify": [Sparsify(drop=0.95)]}
    for name, defense in defenses.items():
        ids, test_ids = np.arange(len(x)), np.arange(len(x_test))
        parties: list[Party] = [
            ActiveParty("right", x[:, :, middle:], ids=ids, labels=y, bottom=[32], defenses=defense),
            PassiveParty("left", x[:, :, :middle], ids=ids, bottom=[32]),
        ]
        study = Study.run(estimator, parties, Recorder(rows=1024))
        halves = {"right": (x_test[:, :, middle:], test_ids), "left": (x_test[:, :, :middle], test_ids)}
        predicted = study.model.predict(halves, progress=False)["prediction"].to_numpy()
        yield {
            "defense": name,
            "accuracy": float(np.mean(predicted == y_test)),
            "first_step": _label_accuracies(study, 1),
            "all_epochs": _label_accuracies(study, epochs),
            "vflair": dict(zip(("accuracy", "direct", "batch"), VFLAIR[name], strict=True)),
            "derived": True,
        }


def _label_accuracies(study: Study, steps: int) -> dict[str, float]:
    view, nothing = dataclasses.replace(study.at_p1, steps=study.at_p1.steps[:steps]), Knowledge(labels=0)
    batch = study.attack(view.as_at_p2(), BATCH_ATTACKS, nothing)
    return {
        "direct": study.attack(view, ["sign"], nothing)["sign"].accuracy or 0.0,
        "batch": max(batch[name].accuracy or 0.0 for name in BATCH_ATTACKS),
    }


def run(data: Path | None = None) -> Result:
    compared = list(mnist(data)) if data else []
    return {"traps": [{"name": name, **trap(setting)} for name, setting in TRAPS.items()], "mnist": compared}


def describe(result: Result) -> str:
    rows = [["Label AUC from P2's view (derived from P1)", "epochs", *BATCH_ATTACKS, "floor"]]
    for found in result["traps"]:
        scores = (figure(found[key]) for key in ("least_squares", "gradient_matching", "floor"))
        rows.append([found["name"], str(found["epochs"]), *scores])
    if not result["mnist"]:
        return f"{table(rows)}\n\nFor the comparison with VFLAIR, add --data mnist.npz."
    compared = [["MNIST halves", "defence", "accuracy", "direct attack", "batch-level attack (derived)"]]
    for run in result["mnist"]:
        ours = {"ours, first step": run["first_step"], "ours, all epochs": run["all_epochs"]}
        for title, attacks in {"VFLAIR": run["vflair"], **ours}.items():
            metrics = {"accuracy": run["accuracy"]} | attacks
            compared.append([title, run["defense"], *map(figure, metrics.values())])
    return f"{table(rows)}\n\n{table(compared, left=2)}"
