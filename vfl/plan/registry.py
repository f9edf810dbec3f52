"""The one registry: from the name that a job file or a model folder gives, to a class."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast

from parties.errors import InputError, suggest
from vfl.compat.families import registered_class
from vfl.plan.options import build

T = TypeVar("T")


class Registry(dict[str, type[T]]):
    """The built-in subclasses of `base` by name, and a way to find any other.

    A name is looked for among the built-in classes, then among the subclasses that the program has defined,
    and then among the entry points of `group`. So nothing is registered by hand.

    Args:
        what: one of them, as errors call it.
        key: the class attribute that holds the name.
    """

    def __init__(self, base: Any, what: str, group: str, *built_in: type[T], key: str = "kind") -> None:
        self.base, self.what, self.group, self.key = base, what, group, key
        self.built_in: list[type[T]] = []
        self.add(*built_in)

    def add(self, *built_in: type[T]) -> None:
        self.built_in += built_in
        self.update({getattr(each, self.key): each for each in built_in})

    def find(self, name: object) -> type[T] | None:
        wanted = str(name).strip().casefold()
        for known, found in [*self.items(), *self._defined()]:
            if known.casefold() == wanted:
                return cast(type[T], registered_class(found))
        for entry in self._entry_points():
            if entry.name.casefold() == wanted:
                return self._load(entry)
        return None

    def require(self, name: object) -> type[T]:
        if found := self.find(name):
            return found
        known = [*self, *(name for name, _ in self._defined()), *(e.name for e in self._entry_points())]
        raise InputError(
            f'There is no {self.what} "{name}". {suggest(str(name), list(dict.fromkeys(known)))} For one '
            "that is not built in, install its package, or define its class first."
        )

    def choose(self, value: object) -> T:
        """An option from itself, its kind, or a table with `kind` and its fields."""
        if isinstance(value, self.base):
            self._check_name(type(value))
            return cast(T, value)
        table = dict(value) if isinstance(value, Mapping) else {"kind": value}
        if not isinstance(kind := table.pop("kind", None), str):
            raise InputError(f"{value!r} is not a {self.what}. Give its kind, one of: {', '.join(self)}.")
        found = self.require(kind)
        return build(found, table, f"The {self.what} {getattr(found, self.key)}")

    def classes_of(self, given: Iterable[object]) -> tuple[type[T], ...]:
        """The classes that some kinds or tables name. A party's process finds those that it is handed."""
        kinds = (each.get("kind") if isinstance(each, Mapping) else each for each in given)
        return tuple(found for kind in kinds if isinstance(kind, str) and (found := self.find(kind)))

    def _check_name(self, given: type) -> None:
        """An option is agreed and stored by its name alone."""
        if not isinstance(name := getattr(given, self.key, None), str):
            raise InputError(
                f'The {self.what} {given.__name__} has no name. Give its class a {self.key} = "...".'
            )
        if self.get(name, given) is not given:
            warnings.warn(
                f'The {self.what} {given.__name__} keeps the name "{name}", so partners and stored models '
                f"take it for {self[name].__name__}. Give its class a {self.key} of its own.",
                stacklevel=2,
            )

    def _defined(self) -> list[tuple[str, type[T]]]:
        """The newest first, since a notebook's cell may have run twice. vfl's unlisted ones are internal."""
        own = (each for each in _subclasses(self.base) if not each.__module__.startswith("vfl."))
        return [(name, each) for each in own if isinstance(name := vars(each).get(self.key), str)][::-1]

    def _entry_points(self) -> Iterable[Any]:
        from importlib.metadata import entry_points

        return entry_points(group=self.group)

    def _load(self, entry: Any) -> type[T]:
        where = f'The entry point "{entry.name} = {entry.value}" in the group {self.group}'
        try:
            found = entry.load()
        except (ImportError, AttributeError) as error:
            raise InputError(f"{where} cannot be loaded: {error}. Install its package again.") from error
        if not (isinstance(found, type) and issubclass(found, self.base)):
            raise InputError(f"{where} is no subclass of {self.base.__name__}. Point it at one.")
        if getattr(found, self.key, None) != entry.name:
            raise InputError(f'{where} would be stored under another name. Set {self.key} = "{entry.name}".')
        return found


def _subclasses(base: type[T]) -> Iterator[type[T]]:
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)
