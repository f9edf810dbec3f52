"""Scoring rows with stored trees that were grown on shares."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from parties.data import Table, TableSpec
from parties.errors import InputError
from parties.net import Network
from parties.workers import Workers
from vfl.mpc.backends import backend_for
from vfl.mpc.bits import both
from vfl.mpc.fixed import Bits
from vfl.mpc.integers import WHOLE
from vfl.objectives.losses import Scores
from vfl.objectives.metrics import loss_of
from vfl.runtime.rowset import RowSet
from vfl.runtime.snapshot import BLOCK_BYTES, Octets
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

    @property
    def row_bytes(self) -> int:
        return -(-self._width // 4)

    @property
    def _width(self) -> int:
        """The passive party's sides in a snapshot: at its candidates, or at P3 at all nodes."""
        trees, leaves, _ = self._forest.values.shape
        return trees * (leaves - 1) if self._forest.choices is None else int(self._forest.widths[1])

    def _sides(self, x: NDArray[Any]) -> Bits:
        own = self._forest.rules.sides(x).view(np.uint8)
        return (self._forest.at_nodes(own) if self._forest.choices is None else own).T

    def as_bytes(self, x: NDArray[Any]) -> Octets:
        """A zero lies above each side, where a carry ends."""
        spaced = np.zeros((len(x), 2 * self._width), np.uint8)
        spaced[:, ::2] = self._sides(x)
        return np.packbits(spaced, axis=1, bitorder="little")

    def score_masked(self, x: NDArray[Any] | None, half: Octets) -> Scores | None:
        """A carry leaves such a zero exactly where the mask has a one there, and the sum has none."""
        mpc, forest, target = self._mpc, self._forest, self._model.target
        bits = np.unpackbits(half, axis=1, count=2 * self._width, bitorder="little")
        guards, zeros = bits[:, 1::2], np.zeros_like(bits[:, 1::2])
        carries = both(mpc, *((guards, zeros) if mpc.leads else (zeros, 1 - guards)))
        carries = np.roll(carries, 1, axis=1)
        carries[:, :: 4 * BLOCK_BYTES] = 0  # each ciphertext is a number of its own
        sides = bits[:, ::2] ^ carries
        if forest.choices is None:
            sides = sides if x is None else sides ^ self._sides(x)
        else:
            sides = np.hstack(
                [np.zeros((len(half), forest.widths[0]), np.uint8) if x is None else self._sides(x), sides]
            )
        return forest.opened(mpc, forest.joined_sums(mpc, sides), loss_of(target) if target else None)

    def check_explains(self, spec: TableSpec) -> NoReturn:
        raise InputError(
            "Trees at P3 and P4 cannot explain a score: that needs each row's path and the leaves' values, "
            "which stay shared. Use predict, or train at P2."
        )

    def explain(self, x: NDArray[Any], spec: TableSpec) -> NoReturn:
        self.check_explains(spec)

    def close(self) -> None:
        self._mpc.close()
