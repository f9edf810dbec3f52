"""All that the parties know of each other's data, and the bounds on every number that follow from it.

Assumes:  parties follow the protocol.
Reveals:  to every holder each party's number of columns, the kind of task, the number of classes, and whether
          any column is monotone; to the active party, who has one.
"""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Json, Message, Network
from vfl.trees.terms import BoostTerms

# Fractional bits: of a row's weight; of its derivatives; of margins and leaf values.
WEIGHT_BITS, GRADIENT_BITS, VALUE_BITS = 4, 8, 10
LEAF_BITS = 12  # in all, so that a leaf's value lies within ±2
HEAVIEST = 1024  # row, with its class's weight, over the mean
FARTHEST_START = 8
LEAST_CANDIDATES = 15  # for each column, whatever max_candidates is

MAX_ROWS = 500_000
MAX_CLASSES = 16
MAX_DEPTH, MAX_TREES = 8, 1000
MAX_PENALTY = 100_000
MAX_CELLS = 80_000_000  # (rows + KEY_ROWS) · candidates, which the other party holds encrypted
MAX_ROW_LEAVES = 1 << 24  # rows · leaves · outputs
MAX_SEARCH = 1 << 16  # candidates · nodes of the last level · (outputs + 1) / 2
MAX_CHOICES = 1 << 24  # candidates · nodes of all trees
KEY_ROWS = 4096  # a candidate's public key is as large as this many rows

_Size = Annotated[int, Field(ge=0, le=1 << 30)]


@dataclass(frozen=True)
class Outline:
    """Of one party's table; or, from the active party, of everyone's."""

    columns: tuple[_Size, ...]
    is_monotone: bool
    classes: _Size = 0  # none in regression


OUTLINE = Message("tree_outline", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Json(Outline, limit=1 << 16))


@dataclass(frozen=True)
class Shapes:
    terms: BoostTerms
    rows: int  # for training
    outline: Outline
    joined_from: int = 0  # under reveal = "count", the active party's rows, over which weights average 1

    @property
    def weight(self) -> int:
        """No rows weigh more together."""
        return max(self.rows, self.joined_from)

    @property
    def classifies(self) -> bool:
        return self.outline.classes > 0

    @property
    def outputs(self) -> int:
        return self.outline.classes if self.outline.classes > 2 else 1

    @property
    def widths(self) -> list[int]:
        """Each holder's number of candidate splits, which its values have no say in."""
        each, most = self.terms.max_bins - 1, self.terms.max_candidates
        if most:
            each = min(each, max(LEAST_CANDIDATES, most // max(1, sum(self.outline.columns))))
        return [each * columns for columns in self.outline.columns]

    @property
    def candidates(self) -> int:
        return sum(self.widths)

    @property
    def leaves(self) -> int:
        return 1 << self.terms.max_depth

    @property
    def margin_bound(self) -> int:
        """It holds for a margin's distance from either end of the sigmoid's table too."""
        return (2 * FARTHEST_START + 1 << VALUE_BITS) + (self.terms.rounds << LEAF_BITS - 1)

    @property
    def total_bound(self) -> int:
        """On the sum of any rows' derivatives. Weights average 1, and so do squared residuals at the start.

        No tree raises the squared error but by its rounding, so four times that is ample.
        """
        return self.weight * (1 + (1 << GRADIENT_BITS) * (1 if self.classifies else 4))

    def check(self) -> None:
        terms, level, wide = self.terms, self.terms.level.name, self.candidates
        if self.outline.classes > MAX_CLASSES:
            raise InputError(
                f"At {level}, trees take {MAX_CLASSES} classes at most, and this label has "
                f"{self.outline.classes}. Merge some, or use level P2."
            )
        if self.outputs > 1 and self.outline.is_monotone:
            raise InputError(
                "monotone needs one score a row, and this label has over two classes. Remove it."
            )
        if not wide:
            raise InputError("No party has a column that a tree could split. Add one.")
        fewer = "Lower max_bins or max_candidates, or bring fewer columns"
        for what, size, most, remedy in (
            ("training rows", self.weight, MAX_ROWS, "Bring fewer"),
            (
                f"candidate splits times (rows + {KEY_ROWS:,})",
                wide * (self.rows + KEY_ROWS),
                MAX_CELLS,
                f"{fewer} or rows",
            ),
            (
                "rows times the values in a tree's leaves",
                self.rows * self.leaves * self.outputs,
                MAX_ROW_LEAVES,
                "Lower max_depth, or bring fewer rows",
            ),
            (
                "gains to compare in one level",
                wide * self.leaves * (self.outputs + 1) // 4,
                MAX_SEARCH,
                f"{fewer}, or lower max_depth",
            ),
            (
                "candidate splits times the leaves of all trees",
                wide * self.leaves * terms.rounds,
                MAX_CHOICES,
                f"{fewer}, or lower max_depth or epochs",
            ),
        ):
            if size > most:
                raise InputError(
                    f"At {level}, trees take up to {most:,} {what}, and this job has {size:,}. {remedy}; "
                    "or use level P2."
                )


def agree_shapes(net: Network, terms: BoostTerms, rows: int, own: Outline, joined_from: int = 0) -> Shapes:
    """Refuses what is too large, before anything that depends on a value is sent."""
    if net.is_active:
        parts = [own, *(_recv(net, name, 1) for name in net.roster.passives)]
        columns = tuple(part.columns[0] for part in parts)
        outline = Outline(columns, any(part.is_monotone for part in parts), own.classes)
        net.broadcast(OUTLINE, outline)
    else:
        net.active.send(OUTLINE, own)
        outline = _recv(net, net.roster.active, len(net.roster.holders))
        told = outline.columns[net.roster.holders.index(net.name)]
        if (told,) != own.columns or own.is_monotone > outline.is_monotone:
            raise net.active.broke_protocol("its outline is not that of this party's columns")
    shapes = Shapes(terms, rows, outline, joined_from)
    shapes.check()
    return shapes


def _recv(net: Network, name: str, parties: int) -> Outline:
    outline = net.channels[name].recv(OUTLINE)
    if len(outline.columns) != parties:
        raise net.channels[name].broke_protocol("its outline has the wrong number of parties")
    return outline
