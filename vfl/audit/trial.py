"""A job to train and attack, and what comes of it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from parties.party import Party
from parties.runners import Runner
from vfl.audit.attack import Attack
from vfl.audit.findings import Finding
from vfl.audit.knowledge import Knowledge
from vfl.estimators.base import Estimator


@dataclass(frozen=True)
class Trial:
    """One job to train and attack."""

    estimator: Estimator  # not fitted, and never changed
    parties: Sequence[Party]
    runner: Runner  # it measures the cost of the first training
    knowledge: Knowledge
    rows: int  # about how many training rows to attack
    wanted: Callable[[str], bool]  # whether the attack of this name is to be tried
    progress: bool | None = None
    own: Sequence[Attack] = ()  # the user's attacks
    seed: int = 0  # which repeat of the job this is. The first is the job itself.

    def attacks(self, built_in: Iterable[Attack]) -> list[Attack]:
        return [*(attack for attack in built_in if self.wanted(attack.name)), *self.own]

    def fit(self, record: bool = False, **changes: Any) -> Estimator:
        """Trains a copy of the estimator, with some of its parameters changed."""
        settings = self.estimator.get_params() | changes
        if self.seed and "random_state" in settings:
            settings["random_state"] = (settings["random_state"] + self.seed) % 2**63
        model = type(self.estimator)(**settings)
        if not self.seed:
            return model.fit(self.parties, runner=self.runner, progress=self.progress, record=record)
        given = model.terms(), self.parties, self.runner, None, False, False, (), self.progress, record
        return model._fit(*given, split=self.seed)


@dataclass(frozen=True)
class Examined:
    model: Estimator  # as the job trains it
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)  # what a reader of the findings should know
    sees: tuple[str, str] | None = None  # in a few words: what a passive party sees, and the active one
