"""The terms of a run. All parties must hold the same ones, apart from those marked as a party's own."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import Field

import psi
from parties.data import IdRules
from parties.errors import InputError
from vfl.plan.options import Count, NonNegative, Option, Positive, build, check_keys, to_json

OWN = {"own": True}  # field metadata: a term that is never sent, and need not agree


@dataclass(frozen=True, kw_only=True)
class Level(Option):
    """A security level with its options. The levels themselves are in `vfl.levels`."""

    @property
    def name(self) -> str:
        return self.kind

    @property
    def on_shares(self) -> bool:
        """Whether training runs on secret shares, and so opens no loss or metric before its end."""
        return False

    @property
    def gradient_receivers(self) -> tuple[str, ...]:
        """The roles whose batch gradients are equations in another party's secrets: see the batch rule."""
        return ()

    @property
    def opens_final_weights(self) -> bool:
        """Whether trained weights are opened to their owners, who saw no gradient before."""
        return False


@dataclass(frozen=True, kw_only=True)
class Terms(Option):
    """What every kind of model takes."""

    model: str
    level: Level
    epochs: Count | None = None
    validation_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2
    early_stopping: bool = False
    patience: Count = 3
    random_state: Annotated[int, Field(ge=0, lt=2**63)] = 0
    align: psi.Terms = field(default_factory=psi.Terms)
    ids: IdRules = field(default_factory=IdRules)
    task: Literal["binary", "multiclass", "classification", "regression"] | None = field(
        default=None, metadata=OWN
    )
    class_weight: Any = field(default=None, metadata=OWN)
    baseline: bool = field(default=True, metadata=OWN)

    @property
    def matches_ids(self) -> bool:
        """Whether the parties' rows are joined by equal IDs."""
        return self.align.method != "fuzzy"

    def agreed(self) -> dict[str, Any]:
        fields = (term.name for term in dataclasses.fields(self) if term.metadata != OWN)
        return {name: to_json(getattr(self, name)) for name in fields}

    def linking_as(self, stored: Mapping[str, Any]) -> Self:
        """These terms, with the fuzzy linkage of the run that had the `stored` ones."""
        return dataclasses.replace(self, align=self.align.as_stored(stored["align"]))

    def for_party(self, active: bool) -> Self:
        """Class weights name the classes, so a passive party is not even handed them."""
        return self if active else dataclasses.replace(self, class_weight=None, task=None)


@dataclass(frozen=True, kw_only=True)
class NetworkTerms(Terms):
    """The terms of splitVFL and aggVFL."""

    batch_size: Count | None = None
    learning_rate: Positive | None = None
    learning_rate_decay: bool = True
    weight_decay: NonNegative | None = None
    l1: NonNegative = 0.0
    embedding_size: Annotated[int, Field(ge=1, le=4096)] = 8
    combine: Literal["sum", "concat"] = "sum"
    methods: tuple[Option, ...] = ()
    allow_small_batches: bool = field(default=False, metadata=OWN)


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
