"""How a party's columns are named to its partners, and how they are grouped into reasons."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from parties.data import TableSpec
from parties.data.names import header_key
from parties.net import ACTIVE, PASSIVE, Json, Message, Network
from vfl.objectives.binning import Integers
from vfl.objectives.losses import Floats

REASONS_OF_A_PARTY = 3
FEWEST_FOR_DRIFT = 200  # people; the index of a few would tell their bins

DRIFT = (
    'Of a partner that lists "drift" under share: the stability index of each column, to two decimals, where '
    f"it is of {FEWEST_FOR_DRIFT} people or more. Indices of many sets that differ by one row could still "
    "tell that row's bins."
)


@dataclass(frozen=True)
class Reasons:
    """A party's reasons: their texts, and the reason of each of its columns."""

    texts: list[str]
    of_column: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, party: str, spec: TableSpec, columns: Sequence[str], is_own: bool) -> "Reasons":
        """A column in no group is a reason by itself. Its name leaves its party only if that is shared."""
        grouped = {header_key(name): text for text, names in spec.reasons.items() for name in names}
        places = {name: place for place, name in enumerate(dict.fromkeys(columns))}
        share = ["names"] if is_own else spec.share
        each = [grouped.get(header_key(n)) or shared_name(n, places[n], share, party) for n in columns]
        texts = list(dict.fromkeys(each))
        return cls(texts, [texts.index(text) for text in each])

    def covers(self, columns: int) -> bool:
        return len(self.of_column) >= columns and all(0 <= code < len(self.texts) for code in self.of_column)

    def ranked(self, effects: Floats) -> Integers:
        """`top_reasons`, from an effect for each row and column."""
        sums = np.zeros((len(effects), len(self.texts)))
        np.add.at(sums.T, self.of_column, effects.T)
        return top_reasons(sums)


def top_reasons(effects: Floats) -> Integers:
    """For each row of (rows, reasons) effects, the reasons that raise its score most; -1 where no more do."""
    padded = np.pad(effects, ((0, 0), (0, REASONS_OF_A_PARTY)))
    order = np.argsort(-padded, axis=1, kind="stable")[:, :REASONS_OF_A_PARTY]
    return np.where(np.take_along_axis(padded, order, axis=1) > 1e-6, order, -1)


@dataclass(frozen=True)
class Explanation:
    """At the active party: the model's outputs as a sum, and each party's ranked reasons, if it gives any."""

    base: Floats  # (outputs,)
    contributions: dict[str, Floats]  # (rows, outputs), by party
    reasons: dict[str, tuple[list[str], Integers]]  # a party's texts, and each row's codes
    notes: list[str] = field(default_factory=list)


OFFER = Message("reason_texts", PASSIVE, ACTIVE, Json(list[Reasons], limit=1 << 24))


def offer_reasons(net: Network, own: Reasons | None) -> dict[str, Reasons]:
    """The active party learns the reasons of each passive party that gives any."""
    if not net.is_active:
        net.active.send(OFFER, [own] if own else [])
        return {}
    return {peer.peer: found[0] for peer in net.passives if (found := peer.recv(OFFER))}


def shared_name(column: str, place: int, share: Sequence[str], party: str = "") -> str:
    return column if "names" in share else f"{party} column {place + 1}".lstrip()


def shared_drift(index: float | None, people: int, share: Sequence[str]) -> float | None:
    return round(index, 2) if index is not None and "drift" in share and people >= FEWEST_FOR_DRIFT else None
