"""Exact products with both parties' columns of zeros and ones, in one exchange.

Each party's matrix is encrypted once for totals, and once for choosing columns. For few rows, a transfer for
each bit of a choice sends less than that.

Assumes:  parties follow the protocol.
Reveals:  shapes.
"""

import operator
from collections.abc import Mapping
from functools import partial, reduce

import numpy as np

from parties.net import Channel
from parties.workers import Workers
from vfl.mpc.arithmetic import Inputs
from vfl.mpc.backends.two_party.lattices import Helper, Layout, Owner, layouts
from vfl.mpc.backends.two_party.transfers import Transfers
from vfl.mpc.fixed import Bits, Private, Words, matmul, pack

# The bits between a product's noise and its last place. Noise could make a total off by one, but would put a
# row on the wrong side of a column.
TOTALS_MARGIN, COLUMNS_MARGIN = 30, 40

_BLOCK = 1 << 20  # values of a party's own matrix that become words at once


def totals_layout(rows: int, width: int, ring: int) -> Layout:
    return layouts(width, rows, ring, ring + TOTALS_MARGIN)[1]


def columns_layout(rows: int, width: int) -> Layout:
    return layouts(rows, width, 1, 1 + COLUMNS_MARGIN)[0]


def columns_bytes(rows: int, widths: list[int], count: int) -> tuple[float, float]:
    """For `count` choices in all: the bytes by transfers, and by lattices."""
    lattices = sum(columns_layout(rows, width).bytes(count) for width in widths)
    return count * sum(widths) * (-(-rows // 8) + 0.25), lattices


def wants_lattices(x: Inputs, count: int) -> bool:
    """The inputs' `uses` count all columns that will be chosen from them, if these are not all."""
    matrices = _private(x).values()
    count = max(count, *(matrix.uses for matrix in matrices))
    by_transfers, by_lattices = columns_bytes(x.rows, [matrix.shape[1] for matrix in matrices], count)
    return by_lattices < by_transfers


class Indicators:
    def __init__(self, peer: Channel, workers: Workers, transfers: Transfers) -> None:
        self._peer, self._workers, self._transfers = peer, workers, transfers

    def totals(self, x: Inputs, y: Words, ring: int) -> Words:
        """Shares, in the top `ring` bits and over some noise, of each party's transposed matrix times y."""
        ways = {name: totals_layout(*matrix.shape, ring) for name, matrix in x.matrices.items()}
        return np.vstack(self._products(x, ("totals", ring), ways, dict.fromkeys(ways, y)))

    def columns_by_lattices(self, x: Inputs, choices: Bits) -> Words:
        """Shares, in the top bit and over some noise, of the chosen columns."""
        ways = {name: columns_layout(*matrix.shape) for name, matrix in x.matrices.items()}
        factors = {name: part.T.astype(np.uint64) for name, part in _by_owner(x, choices).items()}
        return reduce(operator.add, self._products(x, "columns", ways, factors)).T

    def columns_by_transfers(self, x: Inputs, choices: Bits) -> Bits:
        """For the bit a XOR b, the column x of a's holder gives a·x XOR b·x."""
        count, parts = len(choices), _by_owner(x, choices)
        theirs = parts.pop(self._peer.peer, choices[:, :0])
        own, bits = pack(np.empty((0, x.rows), np.uint8)), choices[:, :0]
        for name, part in parts.items():  # this party's, if it has any columns
            own, bits = pack(x.matrices[name].words.T & 1), part
        rows = np.tile(own, (count, 1))
        chosen, given = self._transfers.row_products(theirs.reshape(-1), rows)
        given ^= rows * bits.reshape(-1, 1)
        terms = np.concatenate([each.reshape(count, -1, rows.shape[1]) for each in (chosen, given)], axis=1)
        return np.unpackbits(np.bitwise_xor.reduce(terms, axis=1), axis=1, count=x.rows)

    def _products(
        self, x: Inputs, use: object, ways: Mapping[str, Layout], factors: Mapping[str, Words]
    ) -> list[Words]:
        """Both parties send before they wait, so that they work at the same time."""
        peer, workers, matrices, shares = self._peer, self._workers, _private(x), {}
        own = [name for name in matrices if name != peer.peer]
        for name in own:
            if use not in (matrix := matrices[name]).sent:
                words = matrix.words if ways[name].by_rows else matrix.words.T
                matrix.sent[use] = Owner(peer, workers, ways[name], words)
        if theirs := matrices.get(peer.peer):
            if use not in theirs.sent:
                theirs.sent[use] = Helper(peer, workers, ways[peer.peer])
            shares[peer.peer] = theirs.sent[use].share(factors[peer.peer])
        for name in own:
            matrix, way, factor = matrices[name], ways[name], factors[name]
            words = matrix.words if way.by_rows else matrix.words.T
            step = max(1, _BLOCK // way.inner)
            blocks = (words[start : start + step] for start in range(0, len(words), step))
            local = np.vstack(list(workers.map(partial(_times, factor), blocks)))
            shares[name] = (local << np.uint64(64 - way.ring)) + matrix.sent[use].share(factor.shape[1])
        return [shares[name] for name in matrices]


def _times(factor: Words, block: Bits) -> Words:
    return matmul(block.astype(np.uint64), factor)


def _private(x: Inputs) -> dict[str, Private]:
    return {name: matrix for name, matrix in x.matrices.items() if isinstance(matrix, Private)}


def _by_owner(x: Inputs, choices: Bits) -> dict[str, Bits]:
    ends = np.cumsum([matrix.shape[1] for matrix in x.matrices.values()])
    return dict(zip(x.matrices, np.split(choices, ends[:-1], axis=1), strict=True))
