"""The released way to choose an option, from any table of classes by kind."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any


def choose(registry: Mapping[str, type], value: Any, what: str) -> Any:
    if isinstance(value, tuple(registry.values())):
        return value
    known = resolve_name("vfl.plan.registry:Registry")(type(what, (), {}), what, "vfl.none")
    known.update(registry)
    return known.choose(value)
