"""Scoring rows with a trained model: one message from each passive party for a batch, whatever the depth.

The passive party says for each of its splits whether each row goes left, and says "no" wherever its own
splits higher up keep the row from getting there. The active party then walks the trees by itself.

Assumes:  parties follow the protocol.
Reveals:  those answers, to the active party. They include splits that another party's keep the row from.
          For an explanation, which columns make up each reason of a party that shares reasons.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data import Preprocessor, Table, TableSpec, Target
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, Message, Network
from parties.workers import Workers
from vfl.objectives.losses import Floats, Scores
from vfl.objectives.metrics import loss_of
from vfl.plan.terms import Modules
from vfl.runtime.family import LocalModel
from vfl.runtime.rowset import RowSet
from vfl.runtime.sharing import Explanation, Reasons, offer_reasons, top_reasons
from vfl.store.folders import PartyModel
from vfl.trees.bins import Binned, Bins, Flags, Ints, Tensors
from vfl.trees.columns import tree_columns, tree_values
from vfl.trees.forest import LEAF, Forest, Rules
from vfl.trees.terms import BoostTerms

ANSWERS = Message("answers", PASSIVE, ACTIVE, Array(np.uint8))

FORMAT = 2  # 1 has no covers
SHARED_FORMAT = 3  # of trees that were grown on shares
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
        if (found := part.model.get("format")) not in (1, FORMAT, SHARED_FORMAT):
            raise InputError(
                f'The trees of "{part.name}" are in format {found}, '
                f"and this vfl reads up to {SHARED_FORMAT}. "
                "Upgrade vfl."
            )
        tensors: Tensors = {
            name.removeprefix(prefix): part.tensors[name] for name in part.tensors if name.startswith(prefix)
        }
        return cls(
            Preprocessor.from_json(part.preprocessor),
            Bins.read(part.tensors),
            Rules.read(tensors),
            Target.from_json(part.target) if part.target else None,
            Forest.read(tensors) if f"{Forest.name}.tree" in tensors else None,
        )

    def binned(self, table: Table, rows: Ints) -> Binned:
        return self.bins.apply(tree_values(self.preprocessor, table, rows))

    def scores(self, margins: Floats) -> Scores:
        assert self.target is not None
        return loss_of(self.target).scores(margins)

    def margins(self, batches: Iterable[Flags]) -> Floats:
        """At the active party, from all parties' sides for each batch of rows."""
        assert self.forest is not None
        return np.concatenate([self.forest.value[:0], *map(self.forest.margins, batches)])


class TreeScorer:
    def __init__(
        self, net: Network, workers: Workers, terms: BoostTerms, part: PartyModel, modules: Modules
    ) -> None:
        self._net, self.model, self._batch = net, Stored.read(part), batch_rows(part)
        if (forest := self.model.forest) is not None:
            self._splits = [int(np.sum(forest.owner == owner)) for owner in range(1, len(net.roster.holders))]

    def prepare(self, table: Table, rows: RowSet) -> NDArray[Any]:
        return self.model.binned(table, rows.places())

    def score(self, x: NDArray[Any]) -> Scores | None:
        return None if (margins := self.margins(x)) is None else self.model.scores(margins)

    def margins(self, x: Binned) -> Floats | None:
        if self._net.is_active:
            return self.model.margins(self._sides(x))
        self._answer(x)
        return None

    def check_explains(self, spec: TableSpec) -> None:
        pass

    def explain(self, x: NDArray[Any], spec: TableSpec) -> Explanation | None:
        net, forest, holders = self._net, self.model.forest, self._net.roster.holders
        own = Reasons.of(
            net.name, spec, [c.name for c in tree_columns(self.model.preprocessor)], net.is_active
        )
        offers = {net.name: own} | offer_reasons(net, own if "reasons" in spec.share else None)
        if forest is None:
            self._answer(x)
            return None
        # Effects are summed for each reason of a party that has any, and for any other party as a whole.
        groups, spans, start = np.zeros(len(forest), np.int64), {}, 0
        for owner, name in enumerate(holders):
            nodes, offer = forest.owner == owner, offers.get(name)
            if offer and not offer.covers(int(forest.column[nodes].max(initial=-1)) + 1):
                raise net.channels[name].broke_protocol("its reasons are not those of its columns")
            groups[nodes] = start + (
                np.array(offer.of_column, np.int64)[forest.column[nodes]] if offer else 0
            )
            spans[name], start = slice(start, stop := start + (len(offer.texts) if offer else 1)), stop
        groups[forest.owner == LEAF] = start
        found = [forest.effects(sides, groups) for sides in self._sides(x)]
        effects = np.concatenate([each for _, each in found], axis=1)
        reasons = {
            name: (offer.texts, top_reasons(effects[spans[name], :, 0].T))
            for name, offer in offers.items()
            if effects.shape[2] == 1
        }
        return Explanation(found[0][0], {name: effects[spans[name]].sum(axis=0) for name in holders}, reasons)

    def _sides(self, x: Binned) -> Iterator[Flags]:
        for rows in _batches(x, self._batch):
            yield np.concatenate([self.model.rules.sides(rows), *self._answers(len(rows))])

    def _answer(self, x: Binned) -> None:
        for rows in _batches(x, self._batch):
            self._net.active.send(ANSWERS, np.packbits(self.model.rules.sides(rows)))

    def _answers(self, rows: int) -> list[Flags]:
        answers = []
        for peer, splits in zip(self._net.passives, self._splits, strict=True):
            bits = np.unpackbits(peer.recv(ANSWERS, -(-splits * rows // 8)), count=splits * rows)
            answers.append(bits.view(bool).reshape(splits, rows))
        return answers

    def close(self) -> None:
        pass


def _batches(x: Binned, size: int) -> Iterator[Binned]:
    return (x[start : start + size] for start in range(0, len(x), size))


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

    def score(table: Table, rows: Ints) -> Scores:
        return model.scores(model.margins(map(model.rules.sides, _batches(model.binned(table, rows), batch))))

    return score
