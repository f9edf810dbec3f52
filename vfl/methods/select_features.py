"""Dropping columns by information value, which needs each bin's count of each class.

1. The active party sends every training row's class, one-hot in slots, under its own Paillier key.
2. A passive party cuts each column into bins, adds up each bin's ciphertexts, and returns the sums with fresh
   randomness. It shuffles its columns, and each column's bins.
3. The active party decrypts the counts, scores each column, and says which to keep.

Assumes:  parties follow the protocol; the active party holds the private key.
Reveals:  the class counts of unnamed bins of unnamed columns to the active party; to their owner, which
          columns are kept.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincc

from parties.crypto.packing import Slots
from parties.crypto.paillier import PrivateKey
from parties.crypto.randomness import Stream
from parties.data import LeftOut
from parties.data.limits import MAX_CLASSES
from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, AtMost, Channel, Message, Roster
from parties.net.encrypted import CIPHERTEXTS, PUBLIC_KEY, recv_ciphertexts, recv_key
from vfl.networks.method import Hooks
from vfl.objectives.binning import Integers, cut
from vfl.objectives.targets import ordered
from vfl.plan.disclosure import Fact, Topic, active_learns, passives_learn
from vfl.plan.events import Notice, Progress
from vfl.plan.terms import Terms
from vfl.runtime.rows import RowSplit
from vfl.runtime.session import TrainingSession

if TYPE_CHECKING:
    from vfl.networks.stages import Prepared

KEY = Message("selection_key", ACTIVE, PASSIVE, PUBLIC_KEY)
CLASSES = Message("encrypted_classes", ACTIVE, PASSIVE, CIPHERTEXTS)
COUNTS = Message("encrypted_counts", PASSIVE, ACTIVE, CIPHERTEXTS)
WIDTH = Message("selection_classes", ACTIVE, PASSIVE, Array(np.int64))
KEPT = Message("kept_columns", ACTIVE, PASSIVE, Array(np.bool_))

MAX_COLUMNS = 4096
QUARTILES = 4  # stand in for classes in regression


@dataclass(frozen=True)
class Selection:
    """One party's side of a selection."""

    session: TrainingSession
    rows: RowSplit
    classes: int  # or 0 for a number

    @property
    def key_bits(self) -> int:
        return self.session.spec.terms.level.paillier_bits


def active(stage: Selection, method: FeatureSelection, classes: Integers) -> dict[str, Integers]:
    """Each passive party's counts, as (columns, bins, classes), once it has been told what to keep."""
    key, workers, found = PrivateKey.generate(stage.key_bits), stage.session.workers, {}
    slots, width = _slots(stage)
    encrypted = key.encrypt(slots.pack(np.eye(width, dtype=np.int64))[classes], workers)
    for peer in stage.session.net.passives:
        peer.send(KEY, key.public)
        peer.send(CLASSES, encrypted)
    for peer in stage.session.net.passives:
        sums = recv_ciphertexts(
            peer, COUNTS, key.public, AtMost(MAX_COLUMNS), method.bins, encrypted.shape[1]
        )
        try:
            counts = slots.unpack(key.decrypt(sums, workers).signed(), width).astype(np.int64)
            if not len(counts) or counts.min() < 0 or np.any(counts.sum(axis=(1, 2)) != len(classes)):
                raise ValueError
        except ValueError:
            raise peer.broke_protocol("its counts are not those of the training rows") from None
        peer.send(KEPT, choose_columns(method, counts))
        found[peer.peer] = counts
    return found


def passive(
    stage: Selection, method: FeatureSelection, peer: Channel, bins: Integers, stream: Stream
) -> NDArray[np.bool_]:
    """Which columns to keep. `bins` is (rows, columns)."""
    key = recv_key(peer, KEY, stage.key_bits)
    workers = stage.session.workers
    slots, width = _slots(stage)
    classes = recv_ciphertexts(peer, CLASSES, key, len(bins), slots.plaintexts(width))
    order = stream.permutation(bins.shape[1])
    shuffled = np.stack([stream.permutation(method.bins)[bins[:, column]] for column in order], axis=1)
    sums = classes.bin_sums(shuffled, method.bins, workers)
    peer.send(COUNTS, sums + key.zeros(*sums.shape, workers=workers))  # or their randomness names the rows
    kept = peer.recv(KEPT, len(order))
    if not kept.any():
        raise peer.broke_protocol("it kept no column")
    return kept[np.argsort(order)]


def information_value(counts: Integers) -> NDArray[np.float64]:
    """Of each class against the rest, averaged by class frequency. Half a row is added to every used cell."""
    used = counts.sum(axis=2, keepdims=True)
    inside, outside = (part + 0.5 for part in (counts, used - counts))
    p, q = (part / (part * (used > 0)).sum(axis=1, keepdims=True) for part in (inside, outside))
    each = ((p - q) * np.log(p / q) * (used > 0)).sum(axis=1)
    return np.asarray((each * counts.sum(axis=1)).sum(axis=1) / used.sum(axis=(1, 2)))


def chance(counts: Integers) -> NDArray[np.float64]:
    """Pearson's test: the probability that a column of noise would look as related to the classes."""
    bins, classes = counts.sum(axis=2, keepdims=True), counts.sum(axis=1, keepdims=True)
    expected = bins * classes / counts.sum(axis=(1, 2), keepdims=True)
    statistic = ((counts - expected) ** 2 / np.where(expected > 0, expected, 1)).sum(axis=(1, 2))
    freedom = ((bins > 0).sum(axis=(1, 2)) - 1) * ((classes > 0).sum(axis=(1, 2)) - 1)
    return np.where(freedom > 0, gammaincc(freedom / 2, statistic / 2), 1.0)


def choose_columns(method: FeatureSelection, counts: Integers) -> NDArray[np.bool_]:
    """A party keeps its best column even if none passes, since a bottom needs an input."""
    values = information_value(counts)
    passes = (values >= method.threshold) & (chance(counts) <= method.significance)
    ranked = np.lexsort((-values, ~passes))
    return np.isin(np.arange(len(values)), ranked[: max(1, min(passes.sum(), method.keep or len(values)))])


def _slots(stage: Selection) -> tuple[Slots, int]:
    width = stage.classes or QUARTILES
    return Slots.fit(stage.key_bits - 1, len(stage.rows.train).bit_length() + 1, width), width


def _columns(stage: Selection) -> dict[str, range]:
    """Each column's place among the prepared features."""
    preprocessor = stage.rows.preprocessor
    if math.prod(preprocessor.shape) and len(preprocessor.raw_columns) > MAX_COLUMNS:
        raise InputError(
            f'select_features takes at most {MAX_COLUMNS:,} columns. Give "{stage.session.net.name}" fewer.'
        )
    if preprocessor.block:
        return {name: range(place, place + 1) for place, name in enumerate(preprocessor.feature_names)}
    used = (column for column in preprocessor.columns if column.reason is None)
    return {column.name: range(column.features.start, column.features.stop) for column in used}


def _select_at_active(
    stage: Selection, method: FeatureSelection, bins: Integers
) -> tuple[dict[str, object], NDArray[np.bool_]]:
    y, width = stage.rows.y_train, _slots(stage)[1]
    assert y is not None and stage.rows.target is not None
    classes = y if stage.classes else cut(ordered(stage.rows.target, y), QUARTILES)
    values = {
        name: sorted(information_value(counts).tolist(), reverse=True)
        for name, counts in active(stage, method, classes).items()
    }
    own = np.zeros((bins.shape[1], method.bins, width), np.int64)
    np.add.at(own, (np.arange(bins.shape[1]), bins, classes[:, None]), 1)
    named = dict(zip(_columns(stage), information_value(own).tolist(), strict=True))
    return {"information_value": {stage.session.net.name: named, **values}}, choose_columns(method, own)


@dataclass(frozen=True)
class FeatureSelection(Hooks):
    """The hooks of `SelectFeatures`."""

    significance: float
    threshold: float
    keep: int | None
    bins: int

    def on_prepared(self, stage: Prepared) -> Prepared:
        from torch import nn

        from vfl.methods.local.refusals import refuse_defenses
        from vfl.networks.modules.layers import Select

        refuse_defenses("select_features", stage)
        selection = Selection(stage.session, stage.rows, stage.loss.classes)
        dropped, details = self._drop(selection, stage.stream("bins"))
        if dropped:
            kept = (span for name, span in _columns(selection).items() if name not in dropped)
            encoder = (*stage.encoder, nn.Flatten(), Select([place for span in kept for place in span]))
            unused = () if stage.rows.preprocessor.block else tuple(dropped)
            stage = replace(stage, encoder=encoder, unused_columns=unused)
        return stage.reporting(**details, dropped_columns=dropped)

    def select(self, session: TrainingSession, rows: RowSplit) -> RowSplit:
        """For a model with no layers: the dropped columns leave the preprocessing."""
        if rows.preprocessor.block:
            raise InputError("Trees select among a table's columns. Give a table, or remove select_features.")
        net = session.net
        if net.is_active:
            net.broadcast(WIDTH, np.array(classes := len(rows.target.classes if rows.target else ())))
        elif not 0 <= (classes := int(net.active.recv(WIDTH))) <= MAX_CLASSES:
            raise net.active.broke_protocol("its number of classes is out of range")
        dropped, details = self._drop(Selection(session, rows, classes), Stream())
        session.details |= {**details, "dropped_columns": dropped}
        steps = (LeftOut(name, "dropped", "select_features dropped it") for name in dropped)
        return replace(rows, preprocessor=rows.preprocessor.replacing(steps))

    def _drop(self, selection: Selection, stream: Stream) -> tuple[list[str], dict[str, object]]:
        """This party's columns that are dropped, and further keys of its report."""
        net, rows, columns = selection.session.net, selection.rows, _columns(selection)
        net.notify(Progress("Selecting columns"))
        raw = rows.preprocessor.raw(selection.session.table, rows.common.places(rows.train))
        bins = np.empty(raw.shape, np.int64)
        for place, column in enumerate(rows.preprocessor.raw_columns):
            bins[:, place] = cut(raw[:, place], self.bins, column.categorical)
        if net.is_active:
            details, kept = _select_at_active(selection, self, bins)
        else:
            details, kept = {}, passive(selection, self, net.active, bins, stream)
        dropped = [name for name, keep in zip(columns, kept, strict=True) if not keep]
        if dropped:
            more = f" and {len(dropped) - 10:,} more" if dropped[10:] else ""
            net.notify(Notice(f"select_features dropped {', '.join(map(repr, dropped[:10]))}{more}."))
        return dropped, details

    def disclose(self, terms: Terms, roster: Roster) -> list[Fact]:
        facts = [
            Fact(
                Topic.LABELS, "select_features also tells each party which of its columns bear on the labels."
            ),
            Fact(
                Topic.COLUMNS,
                "select_features also shows the count of each class in each bin of each column.",
            ),
        ]
        facts += active_learns(
            roster,
            "For feature selection, how many columns each passive party has, and for each the count of every "
            f"class in each of {self.bins} bins. Columns and bins come unnamed and shuffled. A class with "
            "one or two rows shows the size of their bins, and a column of few values shows how many rows "
            "have each.",
        )
        return facts + passives_learn(
            roster,
            "Which of its columns bear on the labels enough to be kept. For that it gets the labels, but "
            f"only under {terms.level.paillier_bits}-bit Paillier encryption.",
        )
