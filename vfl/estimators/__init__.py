"""The objects that users fit. They hand each party its program, and hold no mathematics."""

import os
from pathlib import Path

from vfl.estimators.base import Estimator
from vfl.estimators.boost import SecureBoost
from vfl.estimators.fedavg import FedAvg
from vfl.estimators.networks import AggVFL, SplitVFL
from vfl.estimators.scorecard import Scorecard
from vfl.plan.registry import Registry
from vfl.plan.terms import Modules
from vfl.store.folders import PartyModel, load_runs

MODELS: Registry[Estimator] = Registry(Estimator, "model", "vfl.models", key="model")
MODELS.add(SplitVFL, AggVFL, SecureBoost, FedAvg, Scorecard)
estimator_class = MODELS.require


def load(
    folder: str | os.PathLike[str], *, modules: Modules | None = None, party: str | None = None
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


def _restore(folder: Path, parts: dict[str, PartyModel], modules: Modules) -> Estimator:
    homes = {name: folder / name if (folder / name).is_dir() else folder for name in parts}
    first = next(iter(parts.values()))
    terms = parts.get(first.roster.active, first).terms
    return estimator_class(terms["model"]).restored(terms, parts, modules, homes)
