"""A small search over a model's parameters, in one run that aligns once."""

from __future__ import annotations

import copy
import dataclasses
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

from parties.errors import InputError
from parties.party import ActiveParty, Party
from parties.runners import Runner
from vfl.estimators.base import Estimator
from vfl.estimators.fitted import by_name
from vfl.estimators.parameters import Settings

if TYPE_CHECKING:
    import pandas as pd

Grid = Mapping[str, Sequence[Any]]

MAX_CANDIDATES = 64

# These settle the rows, or what may be opened, or are no terms.
_FIXED = ("level", "align", "id_format", "validation_fraction", "folds", "task", "head", "metrics")
# These act on the scores after the metrics are taken, so every candidate would tie.
_AFTERWARDS = ("threshold", "calibration", "base_score", "base_odds", "points_to_double")


@dataclass(frozen=True)
class Search:
    """The outcome of `vfl.search`. Only the active party has the candidates' metrics."""

    best_estimator_: Estimator
    best_params_: Settings
    results_: pd.DataFrame  # a row for each candidate: its parameters and its metrics


def search(
    model: Estimator,
    parties: Iterable[Party],
    grid: Grid | Sequence[Grid],
    *,
    runner: Runner | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    record: bool = False,
) -> Search:
    """Trains a copy of `model` for each setting in `grid`, and then the best one again, to keep.

    Candidates are compared on the validation rows, or by the mean over `folds` if the model sets those.

    Args:
        grid: lists of values by parameter, as in `{"learning_rate": [0.01, 0.03]}`; or a list of such.
    """
    import pandas as pd

    if "folds" not in model.parameter_names():
        raise InputError(f'model = "{model.model}" aligns no rows, so a search saves nothing. Loop over fit.')
    settings = _settings([grid] if isinstance(grid, Mapping) else grid)
    parties = list(by_name(parties).values())
    if any(name in each for each in settings for name in ("bins", "min_bin_fraction")) and any(
        isinstance(party, ActiveParty) and "statistics" in party.spec.share for party in parties
    ):
        raise InputError(
            "The class counts of two sets of bins can be subtracted, which gives labels away. Search with "
            '"statistics" out of the active party\'s share, or keep the bins as they are.'
        )
    models = [type(model)(**model.get_params()).set_params(**each) for each in settings]
    terms = [dataclasses.replace(each.terms(), searched=len(models)) for each in models]
    losses = {each.loss if each.loss and each.loss.sets_metric else None for each in terms}
    if len(losses) > 1 and {loss and loss.kind for loss in losses} != {"huber"}:
        raise InputError(
            "These losses are measured by different metrics, so a search cannot compare them. Fit once for "
            "each, and compare with evaluate."
        )
    best = copy.copy(models[0])._fit(
        terms[0], parties, runner, out, False, overwrite, (), progress, record, None, terms
    )
    found = best.report_.get("search", {"best": 0, "metrics": [{}] * len(settings)})
    best.set_params(**models[found["best"]].get_params())
    results = pd.DataFrame([each | metrics for each, metrics in zip(settings, found["metrics"], strict=True)])
    return Search(best, settings[found["best"]], results)


def _settings(grids: Sequence[Grid]) -> list[Settings]:
    if not isinstance(grids, Sequence) or not all(isinstance(grid, Mapping) for grid in grids):
        raise InputError('A grid has lists of values by parameter, as in {"epochs": [10, 30]}. Give one.')
    for name, values in (item for grid in grids for item in grid.items()):
        if name in _AFTERWARDS:
            raise InputError(
                f"{name} does not change the metrics that a search compares. Set it on the model, and "
                "compare with evaluate."
            )
        if name.partition("__")[0] in _FIXED:
            raise InputError(
                f"A search cannot vary {name}. Set it on the model, and fit once for each value."
            )
        if isinstance(values, str | Mapping) or not hasattr(values, "__len__") or not len(values):
            raise InputError(f"The grid gives {name} as {values!r}. Give a list of values.")
    if not 0 < (count := sum(math.prod(map(len, grid.values())) for grid in grids)) <= MAX_CANDIDATES:
        raise InputError(f"The grid has {count:,} settings. A search takes from 1 to {MAX_CANDIDATES}.")
    return [dict(zip(grid, values, strict=True)) for grid in grids for values in product(*grid.values())]
