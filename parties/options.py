"""The one validator of options: a frozen dataclass's fields, checked against their annotations."""

import dataclasses
import functools
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from parties.errors import InputError


@dataclasses.dataclass(frozen=True)
class Refusal:
    """A field's own error message, given in its `Annotated` type.

    `template` may use `{name}`, `{value}` as `show` spells it, and other fields, as in `{options.bands}`.
    """

    template: str
    show: Callable[[object], str] = repr


def check_fields(options: Any, *names: str) -> None:
    """Checks the named fields, or all, strictly. NumPy's scalars become Python's, and lists become tuples."""
    for name in names or [field.name for field in dataclasses.fields(options)]:
        adapter, refusal = _rule(typing.cast(Any, type(options)), name)
        value = _plain(getattr(options, name))
        try:
            object.__setattr__(options, name, adapter.validate_python(value, strict=True))
        except ValidationError as error:
            if refusal:
                message = refusal.template.format(name=name, value=refusal.show(value), options=options)
                raise InputError(message) from None
            problem = error.errors()[0]["msg"].replace("Input should", "it should")
            raise InputError(f"{name} = {value!r} is not valid: {problem}.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


@functools.cache
def _rule(kind: type, name: str) -> tuple[TypeAdapter[Any], Refusal | None]:
    hint = typing.get_type_hints(kind, include_extras=True)[name]
    # pydantic takes no configuration for a dataclass.
    config = None if dataclasses.is_dataclass(hint) else ConfigDict(arbitrary_types_allowed=True)
    refusals = (note for note in getattr(hint, "__metadata__", ()) if isinstance(note, Refusal))
    return TypeAdapter(hint, config=config), next(refusals, None)
