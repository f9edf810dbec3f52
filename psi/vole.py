"""A batched oblivious PRF from silent VOLE over a key-value store, for a quarter of the bytes of `oprf`.

This is the semi-honest protocol of Rindal and Schoppmann (EUROCRYPT 2021), as Raghuraman and Rindal use it
(CCS 2022). All arithmetic is in GF(2¹²⁸). For each bucket:

1. The receiver encodes a table P in which each of its keys x decodes to a public hash h(x).
2. VOLE gives the receiver fresh tables U and W = V + Δ·U, and the sender V and Δ. The receiver sends P + U,
   so the sender has K = V + Δ·(P + U) = W + Δ·P.
3. F(y) = H(y, K[y] + Δ·h(y)). For the receiver's keys that is H(x, W[x]). For any other key, P[y] + h(y) is
   not zero, but with probability 2⁻¹²⁸, and leaves all of Δ in the hash.

Assumes:  parties follow the protocol; the VOLE's assumptions; AES as a pseudo-random function; BLAKE2s as a
          random oracle.
Reveals:  F of its own keys to the receiver, and nothing to the sender, who can compute F anywhere.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from parties.crypto import field, okvs
from parties.crypto.symmetric import Blocks, Words, hash_rows
from parties.net import Array, Channel, Message
from parties.ot import vole
from psi.buckets import WINDOW, Buckets
from psi.context import EITHER, AlignContext
from psi.oprf import Code, send_ahead

TABLE = Message("vole_table", EITHER, EITHER, Array(np.uint64))


def query(context: AlignContext, peer: Channel, buckets: Buckets, size: int) -> Iterator[Blocks]:
    """F of this party's keys, by bucket, as `oprf.query` gives it."""
    code = Code.of(buckets, size, words=2)
    pieces = vole.receive(peer, context.workers, buckets.count, code.cells)
    made = context.workers.map(partial(_mask, code), pieces, buckets, ahead=WINDOW // 2)
    yield from send_ahead(peer, TABLE, made)


def serve(context: AlignContext, peer: Channel, buckets: Buckets, size: int) -> Iterator[Blocks]:
    """The other side of `query`, as `oprf.serve` is."""
    code = Code.of(buckets, size, words=2)
    delta, pieces = vole.send(peer, context.workers, buckets.count, code.cells)
    tables = (peer.recv(TABLE, code.cells, 2) for _ in range(buckets.count))
    yield from context.workers.map(
        partial(_evaluate, code, delta), pieces, buckets, tables, ahead=WINDOW // 2
    )


def _mask(code: Code, piece: vole.Piece, keys: Blocks) -> tuple[Blocks, Blocks]:
    slots, (u, w) = code.slots(keys), piece.expand()
    p = np.zeros_like(u)
    okvs.encode(p, slots, code.words(keys))
    return p ^ u, hash_rows(b"vole", keys, okvs.decode(w, slots))


def _evaluate(code: Code, delta: Words, piece: vole.Piece, keys: Blocks, table: Blocks) -> Blocks:
    (v,) = piece.expand()
    k = v ^ field.scale(delta, table)
    return hash_rows(b"vole", keys, okvs.decode(k, code.slots(keys)) ^ field.scale(delta, code.words(keys)))
