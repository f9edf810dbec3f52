"""Released members of classes that live on. Each class here is a base of one of those."""

from abc import ABCMeta
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any


class _Renamed:
    """An attribute under its released name."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __get__(self, instance: object, owner: type) -> Any:
        return getattr(owner, self.path, self) if instance is None else attrgetter(self.path)(instance)

    def __set__(self, instance: object, value: object) -> None:
        setattr(instance, self.path, value)


class OfClass:
    """A class attribute that is worked out when it is read."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self.read = read

    def __get__(self, instance: object, owner: type) -> Any:
        return self.read(owner)


class ReleasedArithmetic:
    conjoin, gate = _Renamed("bit_and"), _Renamed("select")

    def curve(self, name: str, x: Any) -> Any:
        return resolve_name("vfl.mpc.functions:curve")(self, name, x.value, 30)


class ReleasedPredictor:
    side = _Renamed("context")


class ReleasedRowSplit:
    alignment = _Renamed("common.alignment")


class ReleasedRowSet:
    positions, sizes = _Renamed("alignment.positions"), _Renamed("alignment.sizes")
    candidates, weights = _Renamed("alignment.candidates"), _Renamed("alignment.weights")


class ReleasedSession:
    order = _Renamed("spec")


class ReleasedTracker:
    judge = _Renamed("record")


class _TakesReleasedFields(ABCMeta):
    def __call__(cls, *given: Any, **named: Any) -> Any:
        renamed = {
            new: named.pop(old)
            for old, new in (("guard", "defense_chain"), ("objective", "loss"))
            if old in named
        }
        made = super().__call__(*given, **named | renamed)
        if hasattr(made.loss, "as_loss"):
            object.__setattr__(made, "loss", made.loss.as_loss(made.shapes.loss))
        return made


class ReleasedContext(metaclass=_TakesReleasedFields):
    guard = _Renamed("defense_chain")

    @property
    def objective(self: Any) -> Any:
        return resolve_name("vfl.compat.objective:Objective").of(self.loss)


def _levels_where(condition: Callable[..., bool]) -> Any:
    return resolve_name("vfl.plan.level:levels_where")(condition)


def _levels_by_role(kind: Any) -> dict[str, tuple[str, ...]]:
    found = {role: _levels_where(partial(kind.acts_at, role)) for role in ("active", "passive")}
    return {role: levels for role, levels in found.items() if levels}


class ReleasedDefense:
    """A released defence lists, for each role, the names of the levels at which it acts."""

    levels = OfClass(_levels_by_role)

    def __init_subclass__(cls: Any) -> None:
        super().__init_subclass__()
        if isinstance(listed := vars(cls).get("levels"), dict):
            cls.acts_at = staticmethod(lambda role, level: level.name in listed.get(role, ()))


class ReleasedBuiltInMethod:
    levels = OfClass(lambda kind: _levels_where(kind.runs_at))

    def __init_subclass__(cls: Any) -> None:
        super().__init_subclass__()
        if isinstance(listed := vars(cls).get("levels"), tuple | list):
            cls.runs_at = staticmethod(lambda level: level.name in listed)
