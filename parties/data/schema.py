"""The names under which records are stored, kept apart from their names in Python."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Generic, TypeVar, cast

from parties.errors import InputError

T = TypeVar("T")


class Schema(Generic[T]):
    """A dataclass's stored keys, one for each field and in their order. A stored key must never change."""

    def __init__(self, kind: type[T], keys: str) -> None:
        self.kind = kind
        names = (field.name for field in fields(cast(Any, kind)))
        self._fields = dict(zip(keys.split(), names, strict=True))

    def dump(self, record: T) -> dict[str, object]:
        values = {key: getattr(record, name) for key, name in self._fields.items()}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}

    def parse(self, stored: Mapping[str, object]) -> T:
        """A field that an earlier format lacks takes its default. An unknown key raises KeyError."""
        return self.kind(
            **{self._fields[key]: tuple(v) if isinstance(v, list) else v for key, v in stored.items()}
        )


def check_version(what: str, state: object, version: int) -> None:
    found = state.get("version") if isinstance(state, Mapping) else None
    if found not in range(1, version + 1):
        raise InputError(
            f"The saved {what} has format {found}, and this vfl reads up to format {version}. "
            "Use the vfl that trained the model, or train again."
        )
