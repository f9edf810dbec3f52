"""Released levels and schedules, each of which is a module of functions that is found by name."""

import importlib
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

_BUILT_IN = {"P0": "p0", "P1": "p1", "P2": "p2", "P2-hidden": "shares", "P3": "shares", "P4": "shares"}
_MODULES = dict(_BUILT_IN)  # released programs add their level's module under vfl.levels


def registered_protocol(name: str) -> Any:
    module = _MODULES.get(name)
    return None if module in (None, _BUILT_IN.get(name)) else importlib.import_module(f"vfl.levels.{module}")


def registered_schedule(schedule: Any) -> Any:
    module = importlib.import_module(f"vfl.levels.schedules.{schedule.kind}")
    return SimpleNamespace(
        active=lambda inner, plan: module.Active(inner, schedule, plan),
        passive=lambda inner, plan: module.Passive(inner, schedule, plan),
        disclose=lambda roster: module.disclose(schedule, roster),
    )


class _Module:
    """The functions of the module that ran these built-in levels."""

    __all__ = ("check", "defaults", "disclose", "predictor", "trainer")

    def __init__(self, *kinds: str) -> None:
        self._kinds = kinds

    def _protocol(self, terms: Any) -> Any:
        kinds = [resolve_name(f"vfl.levels:{kind}") for kind in self._kinds]
        kind = next((kind for kind in kinds if isinstance(terms.level, kind)), None)
        return kind.protocol(terms.level) if kind else kinds[0]().protocol()

    def defaults(self, terms: Any, shapes: Any) -> Any:
        return self._protocol(terms).defaults(terms, shapes)

    def check(self, terms: Any, roster: Any, design: Any) -> None:
        self._protocol(terms).check(terms, roster, design)

    def trainer(self, side: Any, plan: Any) -> Any:
        return self._protocol(side.terms).trainer(side, plan)

    def predictor(self, side: Any, weights: Any) -> Any:
        return self._protocol(side.terms).predictor(side, weights)

    def disclose(self, terms: Any, roster: Any) -> Any:
        return self._protocol(terms).disclose(terms, roster)


P0, P1, P2, SHARES = _Module("P0"), _Module("P1"), _Module("P2"), _Module("P4", "P3", "P2")
