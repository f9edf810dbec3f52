"""The messages of trees on shares, read as if their masks were zero. Sound masks leave only noise."""

import numpy as np

from parties.net.view import View
from vfl.audit.knowledge import Floats
from vfl.mpc.arithmetic import MASKED_FLAGS
from vfl.mpc.backends.dealer.arithmetic import MASKED_INPUTS
from vfl.mpc.backends.two_party.indicators import totals_layout
from vfl.mpc.backends.two_party.lattices import UPLOAD
from vfl.mpc.backends.two_party.transfers import CORRECTIONS
from vfl.mpc.fixed import bits_for
from vfl.trees.bins import Flags
from vfl.trees.shared.shapes import OUTLINE, Shapes
from vfl.trees.terms import BoostTerms

_TREES, _NODES = 3, 8  # the first trees say most; and of each message, the first nodes
_KEPT = 24  # of a tree


def nodes(view: View, peer: str, rows: int) -> list[Flags]:
    """For each of the first trees, (nodes, rows): bits that would say which rows are in a node.

    A selection starts with each party's masked share of those. So a message is read alone, as the active
    party relays a total, and together with the one that went the other way.
    """
    trees: list[list[Flags]] = [[] for _ in range(_TREES)]
    sent = np.empty(0, np.uint8)
    for record in view.records:
        if record.peer != peer or record.name not in (MASKED_FLAGS.name, CORRECTIONS.name):
            continue
        octets = record.array.reshape(-1)
        count = min(_NODES, 8 * len(octets) // rows)
        if record.sent:
            sent = octets
        elif count and record.epoch is not None and record.epoch < _TREES:
            for each in [octets, *([octets ^ sent] if len(sent) == len(octets) else [])]:
                trees[record.epoch].append(
                    np.unpackbits(each, count=count * rows).view(bool).reshape(-1, rows)
                )
    return [_least_like_noise(np.vstack(found)) for found in trees if found]


def _least_like_noise(bits: Flags) -> Flags:
    """Noise never repeats, while a node selects several values. It also holds some rows, and not all."""
    packed, counts = np.unique(np.packbits(bits, axis=1), axis=0, return_counts=True)
    distinct = np.unpackbits(packed, axis=1, count=bits.shape[1]).view(bool)
    is_mixed = np.abs(distinct.mean(axis=1) - 0.5) < 0.49
    return distinct[np.argsort(-counts * is_mixed, kind="stable")[:_KEPT]]


def candidates(view: View, peer: str, place: int, terms: BoostTerms, rows: int) -> Floats:
    """(rows, candidates): the active party's copy of what a passive party's histograms are summed from."""
    told = next(r.array for r in view.records if r.name == OUTLINE.name and r.sent)
    shapes = Shapes(terms, rows, OUTLINE.payload.decode(told))
    heard = [record for record in view.records if record.peer == peer and not record.sent]
    if masked := [record.array for record in heard if record.name == MASKED_INPUTS.name]:
        return np.asarray(masked[0].view(np.int64), np.float64)
    if not (width := shapes.widths[place]):
        return np.empty((rows, 0))
    layout = totals_layout(rows, width, bits_for(shapes.total_bound, 0))
    octets = np.concatenate([r.array for r in heard if r.name == UPLOAD.name][: len(layout.messages)])
    coefficients = octets[-width * layout.depth * layout.size :].reshape(width, layout.depth, layout.size)
    return np.asarray(coefficients[:, :rows, -8:].copy().view(np.int64)[..., 0].T, np.float64)
