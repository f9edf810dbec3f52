"""The cross terms of a product: shares of one party's factor times the other's.

Matrices go through lattices or through transfers, whichever sends less for their shapes.

Assumes:  parties follow the protocol.
Reveals:  shapes.
"""

from dataclasses import dataclass

import numpy as np

from parties.net import Channel
from parties.workers import Workers
from vfl.mpc.backends.two_party.lattices import Helper, Layout, Owner, layouts
from vfl.mpc.backends.two_party.transfers import Choose, Give, Transfers
from vfl.mpc.fixed import Words

Uploads = dict[Layout, tuple[Owner | None, Helper | None]]


@dataclass(frozen=True)
class Route:
    """How the cross term M·W is computed. With no layout, each bit of W chooses a column of M."""

    layout: Layout | None
    cost: float
    copies: int = 1  # of M along a diagonal, so that one reply holds as many columns of a short product


def route(rows: int, inner: int, columns: int, ring: int, exact: int, uses: int = 1) -> Route:
    routes = [Route(None, inner * columns * ring * (rows * (ring + 8) / 16 + 1))]
    for copies in (1, 2, 4):
        for layout in layouts(copies * rows, copies * inner, ring, exact):
            routes.append(Route(layout, layout.cost(-(-columns // copies), uses), copies))
    return min(routes, key=lambda each: each.cost)


class CrossTerms:
    def __init__(self, peer: Channel, workers: Workers, transfers: Transfers) -> None:
        self._peer, self._workers, self._transfers = peer, workers, transfers

    def scaled(
        self, factors: Words | None, values: Words | None, shape: tuple[int, int], bits: int, ring: int
    ) -> Words:
        """Shares of its `factors` times the peer's values, plus its `values` times the peer's factors.

        Each of a factor's `bits` bits, the last of which is its sign, chooses a row of the values, which have
        `shape` (Gilboa, CRYPTO 1999). A higher byte of the factor needs one byte less of them.
        """
        choose, give, (count, length) = [], [], shape
        groups = [np.arange(low, min(bits, low + 8), dtype=np.uint64) for low in range(0, bits, 8)]
        for places in groups:
            left = ring - int(places[0])
            if factors is not None:
                chosen = (factors.reshape(-1) >> places[:, None]).astype(np.uint8) & np.uint8(1)
                choose.append(Choose(chosen.reshape(-1), length, left))
            if values is not None:
                multiples = values << (places - places[0])[:, None, None]
                if places[-1] == bits - 1:
                    multiples[-1] = -multiples[-1]
                give.append(Give(multiples.reshape(-1, length), left))
        total = np.zeros(shape, np.uint64)
        for shares in self._transfers.products(choose, give):
            for places, share in zip(groups, shares, strict=False):
                total += share.reshape(len(places), count, length).sum(0) << places[0]
        return total

    def matrices(
        self, m: Words, w: Words, ring: int, way: Route, owns: bool, helps: bool, kept: Uploads
    ) -> Words:
        """Shares, in the top `ring` bits, of this party's m times the peer's w if it `owns`, and the reverse.

        What is uploaded stays in `kept`, for the next product with the same m.
        """
        (rows, inner), columns = m.shape, w.shape[1]
        if (layout := way.layout) is None:
            values = np.repeat(m.T, columns, axis=0)
            terms = self.scaled(
                w if helps else None, values if owns else None, (inner * columns, rows), ring, ring
            )
            total: Words = terms.reshape(inner, columns, rows).sum(0).T
            return total << np.uint64(64 - ring)
        if layout not in kept:
            diagonal = np.kron(np.eye(way.copies, dtype=np.uint64), m) if owns else None
            owner = None if diagonal is None else Owner(self._peer, self._workers, layout, diagonal)
            kept[layout] = owner, Helper(self._peer, self._workers, layout) if helps else None
        owner, helper = kept[layout]
        stacked = np.vstack(np.hsplit(np.pad(w, ((0, 0), (0, -columns % way.copies))), way.copies))
        total = helper.share(stacked) if helper else np.zeros((layout.rows, stacked.shape[1]), np.uint64)
        total = total + owner.share(stacked.shape[1]) if owner else total
        return np.hstack(np.vsplit(total, way.copies))[:, :columns]
