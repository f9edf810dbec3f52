"""The terms of FedAvg, and the pairings of them that cannot work."""

import dataclasses
from dataclasses import dataclass, field
from typing import Literal, Self

from parties.errors import InputError
from vfl.compression import Codec
from vfl.horizontal.optimizers import ServerOptimizer, ServerSGD
from vfl.horizontal.privacy import ClientPrivacy
from vfl.horizontal.robust import Mean, Rule
from vfl.levels import LEVELS
from vfl.plan.options import Count, Fraction, NonNegative, Positive, to_json
from vfl.plan.terms import Terms

ClientOptimizer = Literal["sgd", "momentum", "adam", "adagrad", "rmsprop", "own"]

MAX_MASKED_CLIENTS = 500  # in one round: each of them draws a mask for every other


@dataclass(frozen=True, kw_only=True)
class FedTerms(Terms):
    """The terms of FedAvg, where `epochs` counts rounds. Every silo holds labels, so all terms are agreed."""

    matches_ids = False

    client_fraction: Fraction = 1.0
    local_epochs: Count = 1
    batch_size: Count | Literal["all"] = 32
    learning_rate: Positive = 0.1
    learning_rate_decay: bool = False
    weight_decay: NonNegative = 0.0
    proximal: NonNegative = 0.0
    client_optimizer: ClientOptimizer = "sgd"
    server_optimizer: ServerOptimizer = field(default_factory=ServerSGD)
    aggregation: Rule = field(default_factory=Mean)
    privacy: ClientPrivacy | None = None

    def __post_init__(self) -> None:
        if isinstance(self.batch_size, str) and self.batch_size != "all":
            raise InputError(f'batch_size is {self.batch_size!r}. Give a number of rows, or "all".')
        super().__post_init__()
        self._check_level()
        if self.is_robust and self.is_masked:
            raise InputError(
                f'aggregation = "{self.aggregation.kind}" compares single updates, and at P2 the server sees '
                'only their masked sum. Set level = "P1", or aggregation = "mean".'
            )
        if self.is_robust and self.privacy:
            raise InputError(
                f'The noise of privacy is sized for a sum, and aggregation = "{self.aggregation.kind}" is '
                "none, so no ε would hold. Remove one of them."
            )
        if self.privacy and self.early_stopping:
            raise InputError(
                "early_stopping chooses a model by validation rows that get no noise, so no ε would hold. "
                "Set the number of rounds, or remove privacy."
            )

    def _check_level(self) -> None:
        level = self.level
        if not (level.sends_gradients and isinstance(level, tuple(LEVELS.built_in))):
            raise InputError(
                f"FedAvg has no level {level.name}: every client trains the whole model in the clear. Use "
                '"P2", where the server sees only the sum of the updates, or "P1", where it sees each.'
            )
        for option in dataclasses.fields(level):
            changed = getattr(level, option.name) != getattr(type(level)(), option.name)
            if changed and option.name != "compression":
                remedy = "Set local_epochs in its place." if option.name == "schedule" else "Remove it."
                raise InputError(f"The option {option.name} of {level.name} is for vertical models. {remedy}")

    @property
    def is_masked(self) -> bool:
        return self.level.masks_sums

    @property
    def is_robust(self) -> bool:
        return not isinstance(self.aggregation, Mean)

    @property
    def compression(self) -> Codec | None:
        return getattr(self.level, "compression", None)

    def agreed(self) -> dict[str, object]:
        return dict(to_json(self))

    def for_party(self, active: bool) -> Self:
        return self

    def cohort_size(self, clients: int) -> int:
        """How many of `clients` a round invites. Refuses a number that the terms cannot work with."""
        size = max(1, round(self.client_fraction * clients))
        each = f"A round has {size:,} of the {clients:,} clients"
        remedy = "Raise client_fraction" if size < clients else "Bring more clients"
        if self.is_masked and size < 2:
            raise InputError(f'{each}, and a sum of one update hides nothing. {remedy}, or set level = "P1".')
        if self.is_masked and size > MAX_MASKED_CLIENTS:
            raise InputError(
                f"{each}, and secure aggregation takes {MAX_MASKED_CLIENTS} at most. "
                'Lower client_fraction, or set level = "P1".'
            )
        if size < self.aggregation.fewest:
            raise InputError(
                f'{each}, and aggregation = "{self.aggregation.kind}" needs {self.aggregation.fewest} to '
                f"outvote one. {remedy}, or choose another rule."
            )
        return size
