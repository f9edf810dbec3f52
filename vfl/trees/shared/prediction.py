"""Scoring rows with stored trees that were grown on shares."""

from typing import Any, NoReturn

from numpy.typing import NDArray

from parties.data import Table, TableSpec
from parties.errors import InputError
from parties.net import Network
from parties.workers import Workers
from vfl.mpc.backends import backend_for
from vfl.mpc.integers import WHOLE
from vfl.objectives.losses import Scores
from vfl.objectives.metrics import loss_of
from vfl.runtime.rowset import RowSet
from vfl.store.folders import PartyModel
from vfl.trees.prediction import Stored
from vfl.trees.shared.forest import SharedForest


class SharedScorer:
    def __init__(self, net: Network, workers: Workers, part: PartyModel) -> None:
        self._model, self._forest = Stored.read(part), SharedForest.read(part.tensors)
        self._mpc = backend_for(net.roster).open(net, workers, WHOLE)

    def prepare(self, table: Table, rows: RowSet) -> NDArray[Any]:
        return self._model.binned(table, rows.places())

    def score(self, x: NDArray[Any]) -> Scores | None:
        target = self._model.target
        return self._forest.scores(self._mpc, x, loss_of(target) if target else None)

    def check_explains(self, spec: TableSpec) -> NoReturn:
        raise InputError(
            "Trees at P3 and P4 cannot explain a score: that needs each row's path and the leaves' values, "
            "which stay shared. Use predict, or train at P2."
        )

    def explain(self, x: NDArray[Any], spec: TableSpec) -> NoReturn:
        self.check_explains(spec)

    def close(self) -> None:
        self._mpc.close()
