"""One party's defences in a run, applied in the order given."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from parties.crypto.randomness import Stream
from parties.errors import InputError
from vfl.defenses.base import Defense
from vfl.defenses.marvell import Marvell
from vfl.defenses.noise import Gaussian, Laplace
from vfl.plan.level import Level, levels_where
from vfl.plan.options import to_json


class DefenseChain:
    """One party's defences. Each call of `embedding` or `gradient` counts as a release of its rows."""

    def __init__(self, defenses: Sequence[Defense] = ()) -> None:
        self.defenses = tuple(defenses)
        self.meter: Callable[[int], None] = lambda rows: None  # told before rows are released

    def check(self, party: str, role: str, level: Level) -> None:
        """Refuses a defence that this party cannot honour at this level."""
        for place, defense in enumerate(self.defenses):
            name = f'The defence {defense.kind} of "{party}"'
            if not defense.acts_at(role, level):
                if not (levels := levels_where(partial(defense.acts_at, role))):
                    secret, owner = (
                        ("labels", "the active") if role == "passive" else ("features", "a passive")
                    )
                    raise InputError(
                        f"{name} protects {secret}, so it belongs to {owner} party. Move it there."
                    )
                raise InputError(
                    f"{name} has nothing to act on at {level.name}. Remove it, or use level "
                    f"{' or '.join(levels)}."
                )
            if not _acts(defense, role, level):
                warnings.warn(
                    f"{name} has no method that its {role} party calls at {level.name}, so it protects "
                    "nothing. Move it, or remove it.",
                    stacklevel=2,
                )
            noisy = [
                before.kind for before in self.defenses[:place] if isinstance(before, Gaussian | Laplace)
            ]
            if noisy and isinstance(defense, Marvell):
                raise InputError(f"{name} reads the labels, which voids the ε of {noisy[0]}. Put it first.")

    def check_task(self, party: str, task: str, is_active: bool = True) -> None:
        for defense in self.defenses:
            if is_active and task == "survival" and isinstance(defense, Gaussian | Laplace):
                raise InputError(
                    f'The defence {defense.kind} of "{party}" bounds what a label does to its own gradient, '
                    "and "
                    "under the loss cox it changes those of other rows too. Use decryption_noise at P2."
                )
            if task not in defense.tasks:
                raise InputError(
                    f'The defence {defense.kind} of "{party}" needs a {" or ".join(defense.tasks)} task, and '
                    f"this one is {task}. Use "
                    f"{'decryption_noise' if task == 'survival' else 'gaussian or laplace'}."
                )

    def labels(self, y: Tensor, classes: int, stream: Stream) -> Tensor:
        for defense in self.defenses:
            y = defense.labels(y, classes, stream)
        return y

    def embedding(self, h: Tensor) -> Tensor:
        self.meter(len(h))
        for defense in self.defenses:
            h = defense.embedding(h)
        return h

    def gradient(self, delta: Tensor, y: Tensor) -> Tensor:
        self.meter(len(delta))
        for defense in self.defenses:
            delta = defense.gradient(delta, y)
        return delta

    def penalties(self, x: Tensor, h: Tensor, y: Tensor | None) -> list[Tensor]:
        return [term for defense in self.defenses if (term := defense.penalty(x, h, y)) is not None]

    def opening_noise(self, shape: tuple[int, ...], rows: int) -> NDArray[np.float64] | None:
        """Active party at P2: noise to add to a passive party's gradient of the mean loss over `rows`."""
        draws = [draw for each in self.defenses if (draw := each.opening_noise(shape, rows)) is not None]
        return np.sum(draws, axis=0) if draws else None

    def describe(self, role: str, releases: int | None = None) -> list[str]:
        """A line for each defence, with its guarantee once the releases of a row are known."""
        return [
            f"{defense.describe(role)} {(releases and defense.spent(role, releases)) or ''}".strip()
            for defense in self.defenses
        ]

    def report(self, role: str, releases: int) -> list[dict[str, object]]:
        spent = (defense.spent(role, releases) for defense in self.defenses)
        return [
            to_json(defense) | {"privacy": privacy and dataclasses.asdict(privacy)}
            for defense, privacy in zip(self.defenses, spent, strict=True)
        ]


def _acts(defense: Defense, role: str, level: Level) -> bool:
    active = ["labels", "gradient", *["opening_noise"] * level.encrypts_gradients]
    called = ["penalty", *(active if role == "active" else ["embedding"])]
    return any(getattr(type(defense), hook) is not getattr(Defense, hook) for hook in called)
