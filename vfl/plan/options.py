"""Options: frozen dataclasses that check their own fields, and that a job file can spell as tables."""

import dataclasses
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import Field

from parties.errors import InputError, suggest
from parties.options import check_fields
from vfl.compat.options import choose as choose

T = TypeVar("T")

OptionTable = Mapping[str, object]  # an option as a job file spells it: its `kind` and its fields

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(gt=0, le=1)]


@dataclass(frozen=True)
class Option:
    """A setting whose fields are checked against their annotations. `kind` is its name in a job file."""

    kind: ClassVar[str]

    def __post_init__(self) -> None:
        check_fields(self)


def to_json(value: Any) -> Any:
    """Options, dataclasses and sequences as plain JSON values."""
    if dataclasses.is_dataclass(value):
        kind = {"kind": value.kind} if isinstance(value, Option) and hasattr(value, "kind") else {}
        return kind | {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    return [to_json(item) for item in value] if isinstance(value, list | tuple) else value


def build(kind: type[T], table: OptionTable, where: str) -> T:
    """A dataclass from a table of its fields. `where` names the table in errors."""
    fields = dataclasses.fields(typing.cast(Any, kind))
    check_keys(table, [field.name for field in fields], where)
    for field in fields:
        if field.name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f'{where} needs "{field.name}". Add it.')
    return kind(**table)


def check_keys(table: OptionTable, known: list[str], where: str) -> None:
    for key in table:
        if key not in known:
            remedy = suggest(key, known) if known else "It takes no keys."
            raise InputError(f'{where} has no key "{key}". {remedy}')
