"""One party's part of trees that were grown on shares, and scoring rows with them, all trees at once.

1. At P4 a product with the rows' candidates gives their sides at all nodes. At P3 a split's owner knows them.
2. A level at a time, the sides give each row's leaf in every tree, as shared bits.
3. Those select the leaves' values, and only each row's sum is opened.

Assumes:  parties follow the protocol; a dealer colludes with nobody.
Reveals:  each row's margins, to the active party.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from parties.net import ACTIVE, PASSIVE, Array, Message
from vfl.mpc.arithmetic import Arithmetic, Computation, Inputs
from vfl.mpc.bits import invert
from vfl.mpc.fixed import Bits, Shared, Words
from vfl.mpc.integers import fit
from vfl.objectives.losses import Floats, Loss, Scores
from vfl.trees.bins import Binned, Ints, Tensors
from vfl.trees.forest import Rules
from vfl.trees.shared.growth import descend, leaf_sums
from vfl.trees.shared.shapes import LEAF_BITS, VALUE_BITS

MARGINS = Message("opened_margins", PASSIVE, ACTIVE, Array(np.uint64))

SLICE_ROWS = 4096  # that are scored at once,
_SLICE_VALUES = 1 << 23  # or fewer where they would select more leaf values than this


@dataclass(frozen=True)
class SharedForest:
    rules: Rules  # this party's candidates; or at P3, its splits
    values: Words  # shares mod 2⁶⁴: (trees, leaves, outputs)
    widths: Ints  # each holder's number of candidates
    # The active party's: the margins before the first tree, and the scale of the leaves' values.
    start: Floats
    scale: Floats
    choices: Bits | None = None  # at P4, XOR shares: (nodes of all trees, candidates)
    places: Ints | None = None  # at P3, the node of each of this party's splits

    def tensors(self) -> Tensors:
        arrays: Tensors = {
            "values": self.values,
            "widths": self.widths,
            "start": self.start,
            "scale": self.scale,
        }
        if self.choices is not None:
            arrays["choices"] = np.packbits(self.choices, axis=1)
        if self.places is not None:
            arrays["places"] = self.places
        return self.rules.tensors() | {f"shared.{name}": array for name, array in arrays.items()}

    @classmethod
    def read(cls, tensors: Mapping[str, NDArray[Any]]) -> Self:
        own = {name.removeprefix("shared."): tensors[name] for name in tensors if name.startswith("shared.")}
        if "choices" in own:
            own["choices"] = np.unpackbits(own["choices"], axis=1, count=int(own["widths"].sum()))
        return cls(Rules.read(tensors), **own)

    def scores(self, mpc: Arithmetic, x: Binned, loss: Loss | None) -> Scores | None:
        """Only the active party has a loss, and gets scores."""

        def sums(rows: slice) -> Shared:
            own = self.rules.sides(x[rows]).view(np.uint8)
            inputs = None if self.choices is None else share_candidates(mpc, own, self.widths.tolist())
            task = Computation("predict", own.shape[1], inputs.number if inputs else 0)
            return mpc.run(task, partial(self._sums, mpc, inputs or self.at_nodes(own)))

        return self.opened(mpc, map(sums, self._slices(len(x))), loss)

    def at_nodes(self, own: Bits) -> Bits:
        """At P3: the rows' sides at all nodes, from those at this party's splits. The others' are zeros."""
        sides = np.zeros((len(self.values) * (self.values.shape[1] - 1), own.shape[1]), np.uint8)
        sides[self.places] = own
        return sides

    def joined_sums(self, mpc: Arithmetic, sides: Bits) -> Iterator[Shared]:
        """Each row's sum, from XOR shares of its sides: at all candidates, or at P3 at all nodes."""
        for rows in self._slices(len(sides)):
            yield self._sums(mpc, sides[rows].T if self.choices is None else joined_inputs(mpc, sides[rows]))

    def opened(self, mpc: Arithmetic, sums: Iterable[Shared], loss: Loss | None) -> Scores | None:
        found = [mpc.reveal(MARGINS, each, mpc.net.roster.active) for each in sums]
        if loss is None:
            return None
        totals = np.concatenate([np.empty((0, self.values.shape[2])), *cast(list[Floats], found)])
        margins = self.start + self.scale * totals / 2**VALUE_BITS
        # Of many classes, each has a sigmoid of its own, and those are scaled to add up to 1.
        return loss.scores(-np.logaddexp(0, -margins) if loss.outputs > 1 else margins)

    def _slices(self, rows: int) -> list[slice]:
        size = slice_rows(self.values.size)
        return [slice(start, start + size) for start in range(0, rows, size)]

    def _sums(self, mpc: Arithmetic, given: Inputs | Bits) -> Shared:
        sides = mpc.columns(given, cast(Bits, self.choices)) if isinstance(given, Inputs) else given
        (trees, leaves, outputs), rows = self.values.shape, sides.shape[1]
        sides, members = (
            sides.reshape(trees, leaves - 1, rows),
            invert(mpc, np.zeros((trees, 1, rows), np.uint8)),
        )
        while (nodes := members.shape[1]) < leaves:
            members = descend(mpc, members, sides[:, nodes - 1 : 2 * nodes - 1])
        (values,) = fit(mpc, trees << LEAF_BITS - 1, Shared(self.values.reshape(-1, outputs), 0))
        return leaf_sums(mpc, members, values)


def slice_rows(values: int) -> int:
    return max(1, min(SLICE_ROWS, _SLICE_VALUES // values))


def share_candidates(mpc: Arithmetic, sides: Bits, widths: list[int], uses: int = 1) -> Inputs:
    """Takes in the side of each row at every party's candidates, from this party's `Rules.sides`."""
    by_name = {name: width for name, width in zip(mpc.net.roster.holders, widths, strict=True) if width}
    return mpc.inputs(sides.T, by_name, uses)


def joined_inputs(mpc: Arithmetic, shares: NDArray[Any], uses: int = 1) -> Inputs:
    """The same from two parties' shares of all those sides, a row for each row."""
    width: int = shares.shape[1]
    return replace(mpc.inputs(shares, dict.fromkeys(mpc.net.roster.holders, width), uses), is_joined=True)
