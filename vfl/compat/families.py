"""Released kinds of model, which name their modules by text."""

import importlib
from functools import partial
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

from vfl.compat.members import OfClass

NETWORKS = SimpleNamespace(fallback=lambda part: resolve_name("vfl.networks.family:local_model")(part))


def load_family(module: str) -> Any:
    family = importlib.import_module(module)
    if not hasattr(family, "fallback"):
        return family
    names = ("__name__", "check", "disclose", "train", "scorer", "fallback")
    functions = {name: getattr(family, name) for name in names if hasattr(family, name)}
    return SimpleNamespace(**functions, local_model=family.fallback)


def registered_class(row: Any) -> Any:
    """A row of MODELS was text."""
    return resolve_name(f"vfl.estimators.{row}") if isinstance(row, str) else row


def registered_audit(row: Any) -> Any:
    """So was a row of the audit's FAMILIES."""
    return importlib.import_module(f"vfl.audit.{row}") if isinstance(row, str) else row


class ReleasedEstimator:
    family = OfClass(lambda kind: kind.load_family().__name__)

    def __init_subclass__(cls: Any) -> None:
        super().__init_subclass__()
        if isinstance(module := vars(cls).get("family"), str):
            cls.load_family = staticmethod(partial(load_family, module))


def align(*arguments: Any) -> Any:
    return resolve_name("vfl.runtime.rows:align")(*arguments).alignment


def features(preprocessor: Any, table: Any, alignment: Any, rows: Any, spill: Any = None) -> Any:
    common = resolve_name("vfl.runtime.rowset:row_set")(getattr(alignment, "alignment", alignment))
    return common.features(preprocessor, table, rows, spill)
