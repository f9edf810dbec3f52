"""What the trees owe to each party and column: how many splits, and what share of all splits' gain."""

from collections.abc import Mapping

import numpy as np

from parties.net import Roster
from vfl.objectives.losses import Floats
from vfl.store.folders import PartyModel
from vfl.trees.columns import tree_columns
from vfl.trees.forest import Forest
from vfl.trees.prediction import Stored


def by_party(forest: Forest, roster: Roster) -> dict[str, dict[str, float]]:
    shares, owned = _shares(forest), [forest.owner == owner for owner in range(len(roster.holders))]
    return {
        name: {"splits": int(nodes.sum()), "gain": float(shares[nodes].sum())}
        for name, nodes in zip(roster.holders, owned, strict=True)
    }


def by_column(parts: Mapping[str, PartyModel], roster: Roster) -> list[dict[str, object]]:
    """For the parties whose parts are here. Only its owner can name a column, and gains are the active's."""
    models = {name: Stored.read(parts[name]) for name in roster.holders if name in parts}
    forest = models[roster.active].forest if roster.active in models else None
    rows = []
    for name, model in models.items():
        places = {column.name: place for place, column in enumerate(model.preprocessor.raw_columns)}
        names = list(places)
        source = np.array([places[c.name] for c in tree_columns(model.preprocessor)], int)
        splits = np.bincount(source[model.rules.column], minlength=len(names))
        gains = np.full(len(names), np.nan)
        if forest is not None:
            nodes = forest.owner == roster.holders.index(name)
            gains = np.bincount(source[forest.column[nodes]], _shares(forest)[nodes], len(names)).astype(
                np.float64
            )
        rows += [
            {"party": name, "column": column, "splits": int(count), "gain": float(gain)}
            for column, count, gain in zip(names, splits, gains, strict=True)
        ]
    return rows


def _shares(forest: Forest) -> Floats:
    return forest.gain / (float(forest.gain.sum()) or 1.0)
