"""The terms of a run. All parties must hold the same ones, apart from those marked as a party's own."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

import psi
from parties.data import IdRules
from parties.errors import InputError
from parties.net import Roster
from vfl.plan.level import Level
from vfl.plan.losses import Function, LossOption
from vfl.plan.options import Count, NonNegative, Option, Positive, build, check_keys, to_json

Modules = Mapping[str, Any]  # what a party is handed that may be code, such as the head
DEVICE = "the device"  # the key among them of where they run in prediction; no party can have this name

OWN = {"own": True}  # field metadata: a term that is never sent, and need not agree
MAX_FOLDS, MAX_BINS = 20, 50


@dataclass(frozen=True, kw_only=True)
class Terms(Option):
    """What every kind of model takes."""

    takes_init: ClassVar[bool] = False  # its family can start from an earlier model
    trains: ClassVar[bool] = True  # or it only reads the labels, under any loss and at any level
    takes_network_keys: ClassVar[bool] = False  # see `Holder.network_keys`

    model: str
    level: Level
    epochs: Count | None = None
    validation_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2
    early_stopping: bool = False
    patience: Count = 3
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = None
    random_state: Annotated[int, Field(ge=0, lt=2**63)] = 0
    align: psi.Terms = field(default_factory=psi.Terms)
    ids: IdRules = field(default_factory=IdRules)
    partners: Literal["all", "any"] = "all"
    task: Literal["binary", "multiclass", "classification", "regression"] | None = field(
        default=None, metadata=OWN
    )
    class_weight: Any = field(default=None, metadata=OWN)
    baseline: bool = field(default=True, metadata=OWN)
    calibration: bool = field(default=False, metadata=OWN)
    threshold: Annotated[float, Field(ge=0, le=1)] | None = field(default=None, metadata=OWN)
    searched: int = field(default=0, metadata=OWN)  # the settings that a search trains before this one
    loss: LossOption | None = field(default=None, metadata=OWN)
    metrics: dict[str, Function] = field(default_factory=dict, hash=False, metadata=OWN)

    @property
    def matches_ids(self) -> bool:
        """Whether the parties' rows are joined by equal IDs."""
        return self.align.method != "fuzzy"

    def is_partial(self, roster: Roster) -> bool:
        """Whether a passive party may lack some of the rows."""
        return self.partners == "any" and len(roster.passives) > 1

    def agreed(self) -> dict[str, object]:
        fields = (term.name for term in dataclasses.fields(self) if term.metadata != OWN)
        return {name: to_json(getattr(self, name)) for name in fields}

    def linking_as(self, stored: Mapping[str, Any]) -> Self:
        """These terms, with the fuzzy linkage of the run that had the `stored` ones."""
        return dataclasses.replace(self, align=self.align.as_stored(stored["align"]))

    def for_party(self, active: bool) -> Self:
        """Class weights name the classes, so a passive party is not even handed them, nor any code."""
        if active:
            return self
        loss = None if isinstance(self.loss, Function) else self.loss
        return dataclasses.replace(self, class_weight=None, task=None, threshold=None, loss=loss, metrics={})


@dataclass(frozen=True, kw_only=True)
class NetworkTerms(Terms):
    """The terms of splitVFL and aggVFL."""

    takes_init = True
    takes_network_keys: ClassVar[bool] = True

    batch_size: Count | None = None
    learning_rate: Positive | None = None
    learning_rate_decay: bool = True
    weight_decay: NonNegative | None = None
    l1: NonNegative = 0.0
    embedding_size: Annotated[int, Field(ge=1, le=4096)] = 8
    combine: Literal["sum", "concat"] = "sum"
    methods: tuple[Option, ...] = ()
    allow_small_batches: bool = field(default=False, metadata=OWN)

    @property
    def converges(self) -> bool:
        """Whether a linear model is asked for its exact optimum: see `vfl.networks.linear`."""
        return False

    def masks_embeddings(self, roster: Roster) -> bool:
        """Whether the active party sees only the sum of the passive parties' embeddings."""
        return self.level.masks_sums and self.combine == "sum" and len(roster.passives) > 1

    @property
    def additive(self) -> bool:
        """Whether the bottoms' outputs are added, as in aggVFL, and there is no head."""
        return self.model == "agg"


@dataclass(frozen=True, kw_only=True)
class AdditiveTerms(NetworkTerms):
    """The terms of aggVFL, under any name."""

    additive = True
    standard_errors: bool | None = field(default=None, metadata=OWN)

    @property
    def converges(self) -> bool:
        is_plain = self.weight_decay == 0 and not (self.l1 or self.learning_rate) and self.learning_rate_decay
        return is_plain and self.level.shows_embeddings and not self.level.exchange_options


@dataclass(frozen=True, kw_only=True)
class ScorecardTerms(AdditiveTerms):
    """The terms of a scorecard, which `vfl.Scorecard` describes."""

    converges, takes_network_keys = True, False
    bins: Annotated[int, Field(ge=2, le=MAX_BINS)] = 10
    min_bin_fraction: Annotated[float, Field(ge=0.005, le=0.25)] = 0.02
    base_score: Annotated[float, Field(allow_inf_nan=False)] = 600.0
    base_odds: Positive = 50.0
    points_to_double: Positive = 20.0


def alignment_terms(
    table: Mapping[str, Any] | psi.Terms | str | None, id_format: str | None = None
) -> tuple[psi.Terms, IdRules]:
    """Splits the keys of `[align]` into the protocol's terms and the rules for spelling IDs."""
    if isinstance(table, psi.Terms):
        return table, IdRules(id_format=id_format)
    keys: dict[str, Any]
    keys = dict(table) if isinstance(table, Mapping) else {} if table is None else {"method": table}
    rules = [rule.name for rule in dataclasses.fields(IdRules)]
    check_keys(keys, [term.name for term in dataclasses.fields(psi.Terms)] + rules, "[align]")
    spelling = {name: keys.pop(name) for name in rules if name in keys}
    spelling["id_format"] = spelling.get("id_format") or id_format
    if id_format not in (None, spelling["id_format"]):
        raise InputError(f"id_format is {id_format!r}, but {spelling['id_format']!r} in align. Remove one.")
    return build(psi.Terms, keys, "[align]"), IdRules(**spelling)
