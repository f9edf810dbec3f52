"""Finding a passive party's row for an ID that was not common to all when they aligned.

1. The passive party sends a tag of k·H(y) for each of its other IDs, shuffled, and later for each new one.
2. For an ID x, the active party sends r·H(x) under a fresh r, is sent k·r·H(x), and so has the tag of x.
3. If every passive party has listed that tag, it names the row to each by the tag's place.

Assumes:  parties follow the protocol; one-more Diffie-Hellman on Curve25519; hashes as random oracles.
Reveals:  to the active party, how many IDs a passive party gains and when, and whether each ID that it asks
          about is held, then or while the key lasts; to a passive party, how many it asks about. A blinded ID
          is a uniform point, against which no guess can be tested.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from parties.crypto import curve
from parties.crypto.curve import POINT_BYTES, Points
from parties.crypto.randomness import Stream
from parties.net import ACTIVE, PASSIVE, Array, AtMost, Channel, Message

BLINDED = Message("blinded_ids", ACTIVE, PASSIVE, Array(np.uint8))
EVALUATED = Message(
    "evaluated_ids", PASSIVE, ACTIVE, Array(np.uint8)
)  # none, if the party's limit is reached
TAGS = Message("new_tags", PASSIVE, ACTIVE, Array(np.uint8))

TAG_BYTES, MAX_TAGS = 16, 1 << 20  # the second in one message
_AT_ONCE = 5_000  # more new IDs than this are tagged beside the scoring, at about 10,000 a second
_REMEMBERED = 20_000


def _points(ids: Iterable[str]) -> Points:
    digests = b"".join(hashlib.sha256(b"live id" + one.encode()).digest() for one in ids)
    return curve.hash_to_group(np.frombuffer(digests, np.uint8).reshape(-1, 32))  # type: ignore[arg-type]


def _tags(points: Points) -> list[bytes]:
    return [hashlib.sha256(b"live tag" + point.tobytes()).digest()[:TAG_BYTES] for point in points]


class Tags:
    """A passive party's key, and the tags that it has worked out. It outlasts connections."""

    def __init__(self) -> None:
        self.key = curve.scalar_pair()[0]
        self._known: dict[str, bytes] = {}
        self._worker: threading.Thread | None = None

    def of(self, ids: Sequence[str]) -> dict[str, bytes]:
        """Those that are ready. The others are begun."""
        missing = [one for one in ids if one not in self._known]
        if len(missing) <= _AT_ONCE:
            self._work(missing)
        elif self._worker is None or not self._worker.is_alive():
            self._worker = threading.Thread(target=self._work, args=(missing,), name="vfl-tags", daemon=True)
            self._worker.start()
        return {one: self._known[one] for one in ids if one in self._known}

    def _work(self, ids: Sequence[str]) -> None:
        for some in (ids[start : start + 256] for start in range(0, len(ids), 256)):
            self._known.update(zip(some, _tags(curve.multiply(self.key, _points(some))), strict=True))


class Listing:
    """A passive party's side, for one alignment. `ids` has each place's ID: first the common rows'."""

    def __init__(self, tags: Tags, common: list[str]) -> None:
        self.ids, self._tags, self._listed = common, tags, set(common)
        self._waiting: list[str] = []
        self._version: object = None

    @property
    def is_complete(self) -> bool:
        return not self._waiting

    def send_news(self, peer: Channel, version: object, held: Callable[[], list[str]]) -> None:
        """`held` is read only if `version` is another object than before."""
        if version is not self._version:
            new = [one for one in held() if one not in self._listed]
            self._version, self._waiting = version, [new[place] for place in Stream().permutation(len(new))]
        ready = self._tags.of(self._waiting[:MAX_TAGS])
        self._waiting = [one for one in self._waiting if one not in ready]
        self.ids += ready
        self._listed.update(ready)
        peer.send(TAGS, np.frombuffer(b"".join(ready.values()), np.uint8).reshape(-1, TAG_BYTES))

    def evaluate(self, peer: Channel, count: int, is_allowed: bool) -> None:
        blinded = peer.recv(BLINDED, count, POINT_BYTES)
        try:
            peer.send(EVALUATED, curve.multiply(self._tags.key, blinded[: count * is_allowed]))
        except curve.PointError as error:
            raise peer.broke_protocol(str(error)) from None


class Directory:
    """The active party's side, for one passive party and one alignment."""

    def __init__(self, peer: Channel, common: int) -> None:
        self.peer, self._next = peer, common
        self._places: dict[bytes, int] = {}
        self._tags: OrderedDict[str, bytes] = OrderedDict()

    def recv_news(self) -> None:
        for tag in self.peer.recv(TAGS, AtMost(MAX_TAGS), TAG_BYTES):
            self._places[tag.tobytes()] = self._next
            self._next += 1

    def unknown(self, ids: Iterable[str]) -> list[str]:
        """Those whose tags must be asked for."""
        while len(self._tags) > _REMEMBERED:
            self._tags.popitem(last=False)
        return [one for one in dict.fromkeys(ids) if one not in self._tags]

    def ask(self, ids: Sequence[str]) -> Callable[[], bool]:
        """Sends the blinded IDs. The result reads the answer, and says whether the party gave one."""
        blind, undo = curve.scalar_pair()
        self.peer.send(BLINDED, curve.multiply(blind, _points(ids)))

        def finish() -> bool:
            if len(points := self.peer.recv(EVALUATED, AtMost(len(ids)), POINT_BYTES)) < len(ids):
                return False
            try:
                self._tags.update(zip(ids, _tags(curve.multiply(undo, points)), strict=True))
            except curve.PointError as error:
                raise self.peer.broke_protocol(str(error)) from None
            return True

        return finish

    def place(self, one: str) -> int:
        return self._places.get(self._tags[one], -1)
