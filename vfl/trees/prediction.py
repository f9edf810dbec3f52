"""Scoring rows with a trained model: one message from each passive party for a batch, whatever the depth.

The passive party says for each of its splits whether each row goes left, and says "no" wherever its own
splits higher up keep the row from getting there. The active party then walks the trees by itself.

Assumes:  parties follow the protocol.
Reveals:  those answers, to the active party. They include splits that another party's keep the row from.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data import Preprocessor, Table, Target
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Message, Network
from parties.workers import Workers
from vfl.objectives.losses import Scores
from vfl.objectives.metrics import loss_of
from vfl.plan.terms import Modules
from vfl.runtime.family import LocalModel
from vfl.runtime.rowset import RowSet
from vfl.store.folders import PartyModel
from vfl.trees.bins import Binned, Bins, Flags, Ints, Tensors
from vfl.trees.columns import tree_values
from vfl.trees.forest import Forest, Rules
from vfl.trees.terms import BoostTerms

ANSWERS = Message("answers", PASSIVE, ACTIVE, Array(np.uint8))

FORMAT = 1
ALONE = "alone."  # before the names of the tensors of the active party's own model
_BATCH_ANSWERS = 1 << 23


@dataclass(frozen=True)
class Stored:
    """One party's share of a model, as its folder holds it."""

    preprocessor: Preprocessor
    bins: Bins
    rules: Rules
    target: Target | None
    forest: Forest | None

    @classmethod
    def read(cls, part: PartyModel, prefix: str = "") -> "Stored":
        if (found := part.model.get("format")) != FORMAT:
            raise InputError(
                f'The trees of "{part.name}" are in format {found}, and this vfl reads {FORMAT}. Upgrade vfl.'
            )
        tensors: Tensors = {
            name.removeprefix(prefix): part.tensors[name] for name in part.tensors if name.startswith(prefix)
        }
        return cls(
            Preprocessor.from_json(part.preprocessor),
            Bins.read(part.tensors),
            Rules.read(tensors),
            Target.from_json(part.target) if part.target else None,
            Forest.read(tensors) if part.target else None,
        )

    def binned(self, table: Table, rows: Ints) -> Binned:
        return self.bins.apply(tree_values(self.preprocessor, table, rows))

    def scores(self, x: Binned, batch: int, others: Callable[[int], list[Flags]]) -> Scores:
        """At the active party. `others` gives the passive parties' answers for the next so many rows."""
        assert self.forest is not None
        assert self.target is not None
        margins = np.empty((len(x), self.target.outputs))
        for start in range(0, len(x), batch):
            rows = x[start : start + batch]
            sides = np.concatenate([self.rules.sides(rows), *others(len(rows))])
            margins[start : start + batch] = self.forest.margins(sides)
        return loss_of(self.target).scores(margins)


class TreeScorer:
    def __init__(
        self, net: Network, workers: Workers, terms: BoostTerms, part: PartyModel, modules: Modules
    ) -> None:
        self._net, self._model, self._batch = net, Stored.read(part), batch_rows(part)
        if (forest := self._model.forest) is not None:
            self._splits = [int(np.sum(forest.owner == owner)) for owner in range(1, len(net.roster.holders))]

    def prepare(self, table: Table, rows: RowSet) -> NDArray[Any]:
        return self._model.binned(table, rows.places())

    def score(self, x: NDArray[Any]) -> Scores | None:
        if self._net.is_active:
            return self._model.scores(x, self._batch, self._answers)
        for start in range(0, len(x), self._batch):
            self._net.active.send(
                ANSWERS, np.packbits(self._model.rules.sides(x[start : start + self._batch]))
            )
        return None

    def _answers(self, rows: int) -> list[Flags]:
        answers = []
        for peer, splits in zip(self._net.passives, self._splits, strict=True):
            bits = np.unpackbits(peer.recv(ANSWERS, -(-splits * rows // 8)), count=splits * rows)
            answers.append(bits.view(bool).reshape(splits, rows))
        return answers

    def close(self) -> None:
        pass


def batch_rows(part: PartyModel) -> int:
    """From what every party knows of the model's size."""
    return max(1, _BATCH_ANSWERS // (int(part.model["trees"]) << int(part.terms["max_depth"])))


def local_model(part: PartyModel) -> LocalModel:
    if f"{ALONE}{Forest.name}.tree" not in part.tensors:
        raise InputError(
            f'This model has no trees on the columns of "{part.name}" alone. Train it with baseline = true, '
            "or predict without --fallback."
        )
    model = Stored.read(part, ALONE)
    assert model.forest is not None
    batch = max(1, _BATCH_ANSWERS // len(model.forest))
    return lambda table, rows: model.scores(model.binned(table, rows), batch, lambda _: [])
