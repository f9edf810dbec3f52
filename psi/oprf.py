"""A batched oblivious PRF from symmetric cryptography: OT extension over a key-value store.

This is the semi-honest protocol of Pinkas, Rosulek, Trieu and Yanai (EUROCRYPT 2020), with the pseudo-random
code C of Kolesnikov, Kumaresan, Rosulek and Trieu (CCS 2016). For each bucket:

1. The receiver encodes a table D in which each of its keys x decodes to the 512-bit word C(x).
2. OT extension gives the receiver a random table T, and the sender Q = T ⊕ (D ∧ s) for its secret s.
3. F(y) = H(y, Q[y] ⊕ (C(y) ∧ s)). For the receiver's keys that is H(x, T[x]). For any other key,
   D[y] ⊕ C(y) is random, and leaves 128 or more bits of s in the hash, but with probability 2⁻¹⁰².

Assumes:  parties follow the protocol; AES as a pseudo-random function; BLAKE2s as a random oracle.
Reveals:  F of its own keys to the receiver, and nothing to the sender, who can compute F anywhere.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from parties import ot
from parties.crypto import okvs
from parties.crypto.randomness import Stream, derive
from parties.crypto.symmetric import Blocks, Words, bit_rows, hash_rows, stretch
from parties.net import Array, Channel, Message
from parties.ot.extension import bits_of
from psi.buckets import WINDOW, Buckets
from psi.context import EITHER, AlignContext

WORDS = 8  # of a code word

TABLE = Message("oprf_table", EITHER, EITHER, Array(np.uint64))

Prf = Callable[[AlignContext, Channel, Buckets, int], Iterator[Blocks]]  # a `query` or a `serve`


def query(context: AlignContext, peer: Channel, buckets: Buckets, size: int) -> Iterator[Blocks]:
    """F of this party's keys, by bucket. `size` is the public bound on their number.

    It runs WINDOW buckets ahead of its caller, who may wait for the peer's answer to each.
    """
    receiver = _Receiver(Code.of(buckets, size, WORDS), *ot.Sender(peer).random(64 * WORDS))
    made = context.workers.map(receiver.bucket, count(), buckets, ahead=WINDOW // 2)
    yield from send_ahead(peer, TABLE, made)


def serve(context: AlignContext, peer: Channel, buckets: Buckets, size: int) -> Iterator[Blocks]:
    """The other side of `query`, for a peer with `size` keys: F of this party's own keys, by bucket.

    It reads at most WINDOW / 2 buckets ahead of its caller, who may read as many ahead again.
    """
    code, s = Code.of(buckets, size, WORDS), Stream().words(WORDS)
    sender = _Sender(code, s, ot.Receiver(peer).random(bits_of(s)))
    tables = (peer.recv(TABLE, code.cells, WORDS) for _ in range(buckets.count))
    yield from context.workers.map(sender.bucket, count(), buckets, tables, ahead=WINDOW // 2)


def send_ahead(
    peer: Channel, message: Message[Words], made: Iterator[tuple[Words, Blocks]]
) -> Iterator[Blocks]:
    """Sends each bucket's table, and yields its values WINDOW buckets later."""
    ready: deque[Blocks] = deque()
    for table, values in made:
        peer.send(message, table)
        ready.append(values)
        if len(ready) == WINDOW:
            yield ready.popleft()
    yield from ready


@dataclass(frozen=True)
class Code:
    """What both sides know: the size of a bucket's table, and each key's slots and code word."""

    salt: bytes
    cells: int
    width: int  # words of a code word

    @classmethod
    def of(cls, buckets: Buckets, size: int, words: int) -> "Code":
        return cls(buckets.salt, okvs.table_size(buckets.capacity(size)), words)

    def slots(self, keys: Blocks) -> okvs.Slots:
        return okvs.Slots.of(derive("oprf slots", self.salt)[:16], keys, self.cells)

    def words(self, keys: Blocks) -> Words:
        return stretch(derive("oprf code", self.salt)[:16], keys, self.width)


@dataclass(frozen=True, repr=False)
class _Receiver:
    code: Code
    zeros: Blocks
    ones: Blocks

    def bucket(self, number: int, keys: Blocks) -> tuple[Words, Blocks]:
        slots = self.code.slots(keys)
        d = np.zeros((self.code.cells, WORDS), np.uint64)
        okvs.encode(d, slots, self.code.words(keys))
        t = bit_rows(self.zeros, number, len(d))
        d ^= t
        d ^= bit_rows(self.ones, number, len(d))
        return d, hash_rows(b"oprf", keys, okvs.decode(t, slots))


@dataclass(frozen=True, repr=False)
class _Sender:
    code: Code
    s: Words
    seeds: Blocks

    def bucket(self, number: int, keys: Blocks, table: Words) -> Blocks:
        q = bit_rows(self.seeds, number, len(table))
        q ^= table & self.s
        rows = okvs.decode(q, self.code.slots(keys))
        rows ^= self.code.words(keys) & self.s
        return hash_rows(b"oprf", keys, rows)
