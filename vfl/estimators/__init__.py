"""The objects that users fit. They hand each party its program, and hold no mathematics."""

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from parties.errors import InputError, suggest
from vfl.estimators.base import Estimator
from vfl.store.folder import Part, load_runs

MODELS = {
    "split": "networks.SplitVFL",
    "agg": "networks.AggVFL",
    "boost": "boost.SecureBoost",
    "fedavg": "fedavg.FedAvg",
}


def estimator_class(model: object) -> type[Estimator]:
    if (key := str(model).strip().lower()) not in MODELS:
        raise InputError(f'There is no model "{model}". {suggest(key, MODELS)}')
    module, name = MODELS[key].split(".")
    found: type[Estimator] = getattr(importlib.import_module(f"vfl.estimators.{module}"), name)
    return found


def load(
    folder: str | os.PathLike[str], *, modules: Mapping[str, Any] | None = None, party: str | None = None
) -> Estimator:
    """A trained model, from the folder that `save` or `vfl train` wrote.

    Args:
        modules: your own modules again, by party name and `"head"`. Their weights come from the folder.
        party: read only this party's part.
    """
    model, *staged = (
        _restore(Path(folder), parts, modules or {}) for parts in load_runs(Path(folder), party)
    )
    model.staged_ = tuple(staged)
    return model


def _restore(folder: Path, parts: dict[str, Part], modules: Mapping[str, Any]) -> Estimator:
    homes = {name: folder / name if (folder / name).is_dir() else folder for name in parts}
    first = next(iter(parts.values()))
    terms = parts.get(first.roster.active, first).terms
    return estimator_class(terms["model"]).restored(terms, parts, modules, homes)
