"""From recorded messages to numbers about rows, whatever the level and whatever a message is called.

Floats are read as they are. Shares are read alone and in the sums that an exchange opens, and a reading
counts if some column of it is far too small to be uniform mod 2⁶⁴, as any number in fixed point is.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.net.channel import Record
from vfl.audit.knowledge import Floats

_FEWEST_WORDS, _SCREENED_WORDS = 8, 32
_SCREENED_BYTES = 1 << 16
_SMALL = 1 << 58  # eight uniform words are all this small once in 2⁴⁰ times


@dataclass(frozen=True)
class Reading:
    source: str  # the message's name, and whose it is
    values: Floats  # a row for each row of data


class Exchanges:
    """Groups messages of shares: the n-th of one name and shape, to and from each peer, belong together."""

    def __init__(self) -> None:
        self.groups: dict[object, list[Record]] = defaultdict(list)
        self._seen: Counter[object] = Counter()

    def add(self, record: Record) -> object:
        """Returns the key of the record's group."""
        kind = record.name, record.array.shape
        self._seen[kind, record.peer, record.sent] += 1
        key = kind, self._seen[kind, record.peer, record.sent]
        self.groups[key].append(record)
        return key


def is_shares(record: Record) -> bool:
    return record.array.dtype == np.uint64 and record.array.ndim in (1, 2)


def is_plain(record: Record) -> bool:
    return not record.sent and record.array.dtype.kind in "fi" and record.array.ndim in (1, 2)


def is_uniform(record: Record) -> bool:
    """Pearson's test on a message's bytes, as two parties with no dealer pack their shares."""
    counts = np.bincount(record.array.reshape(-1)[:_SCREENED_BYTES], minlength=256)
    expected = counts.sum() / 256
    return bool(expected < 16 or np.sum((counts - expected) ** 2) < 420 * expected)  # noise fails once in 10⁹


def open_shares(group: Sequence[Record]) -> Iterator[Reading]:
    """Whatever in one exchange is not uniform."""
    received, sent = ([r for r in group if r.sent == outgoing] for outgoing in (False, True))
    sums = {record.peer: [record] for record in received}
    if len(received) > 1:
        sums["all"] = received
    if received and sent:
        sums["opened"] = [*received, sent[0]]
    for label, records in sums.items():
        words = [_matrix(record.array) for record in records]
        first = np.sum([part[:_SCREENED_WORDS] for part in words], axis=0).view(np.int64)
        small = ((first > -_SMALL) & (first < _SMALL)).all(axis=0)
        if len(first) >= _FEWEST_WORDS and small.any():
            values = np.sum(words, axis=0).view(np.int64)[:, small]
            yield Reading(f"{group[0].name} ({label})", (values / 2.0**20).astype(np.float32))


def read(records: Iterable[Record], rows: int) -> tuple[list[Reading], int]:
    """One step's readings that have a row for each of its `rows`; and how many open shares had not."""
    plain, exchanges = [], Exchanges()
    for record in records:
        if is_shares(record):
            exchanges.add(record)
        elif is_plain(record) and len(record.array) == rows and record.array.size:
            plain.append(Reading(f"{record.name} ({record.peer})", _matrix(record.array).astype(np.float32)))
    slices: dict[object, list[Reading]] = defaultdict(list)
    for reading in (reading for group in exchanges.groups.values() for reading in open_shares(group)):
        parts = slices[reading.source, reading.values.shape[1]]
        parts.append(reading)
        if sum(len(part.values) for part in parts) == rows:  # a large batch goes through in slices
            plain.append(Reading(reading.source, np.concatenate([part.values for part in parts])))
            parts.clear()
    return plain, sum(map(len, slices.values()))


def _matrix(array: NDArray[Any]) -> NDArray[Any]:
    return array[:, None] if array.ndim == 1 else array
