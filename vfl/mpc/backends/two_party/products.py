"""One party's matrix times a shared one, by packed Paillier.

The owner sends its matrix once, packed and under its own key. For each product the other party combines
the ciphertexts with its share, adds a mask to every slot, and returns the result for the owner to decrypt.

Assumes:  parties follow the protocol; entries are within `fixed.INPUT_BOUND`.
Reveals:  shapes. A decrypted slot is hidden by a mask 40 bits wider than its value.
"""

import numpy as np

from parties.crypto.packing import Slots
from parties.crypto.paillier import Ciphertexts, PrivateKey, Reserve
from parties.crypto.randomness import Stream
from parties.net import ACTIVE, PASSIVE, Channel, Message
from parties.net.encrypted import CIPHERTEXTS, PUBLIC_KEY, recv_ciphertexts, recv_key
from parties.workers import Workers
from vfl.mpc.fixed import INPUT_BITS, Size, Words

KEY = Message("product_key", ACTIVE | PASSIVE, ACTIVE | PASSIVE, PUBLIC_KEY)
MATRIX = Message("encrypted_matrix", ACTIVE | PASSIVE, ACTIVE | PASSIVE, CIPHERTEXTS)
PRODUCT = Message("masked_product", ACTIVE | PASSIVE, ACTIVE | PASSIVE, CIPHERTEXTS)

HIDING_BITS = 40
_RESERVE = 64  # fresh rⁿ made ahead, while this party waits


def mask_bits(inner: int) -> int:
    """For a sum of `inner` products of a signed input and a signed 64-bit share."""
    return INPUT_BITS - 1 + 63 + inner.bit_length() + HIDING_BITS


class Products:
    """Each party is the owner of its own matrices, and the helper for its peer's."""

    def __init__(self, peer: Channel, workers: Workers, key_bits: int) -> None:
        self._peer, self._workers = peer, workers
        self._key = PrivateKey.generate(key_bits)
        peer.send(KEY, self._key.public)
        self._theirs = recv_key(peer, KEY, key_bits)
        self._reserve = Reserve(self._theirs, workers, _RESERVE)
        self._random = Stream()

    def send_matrix(self, matrix: Words) -> None:
        packed = self._slots(matrix.shape[1]).pack(matrix.T.view(np.int64))
        self._peer.send(MATRIX, self._key.encrypt(packed, self._workers))

    def recv_matrix(self, shape: Size) -> Ciphertexts:
        rows, inner = shape
        return recv_ciphertexts(self._peer, MATRIX, self._theirs, inner, self._slots(inner).plaintexts(rows))

    def owner(self, shape: Size, columns: int) -> Words:
        """The owner's share of its matrix, of `shape`, times the helper's share."""
        rows, slots = shape[0], self._slots(shape[1])
        product = recv_ciphertexts(self._peer, PRODUCT, self._key.public, columns, slots.plaintexts(rows))
        try:
            values = slots.unpack(self._key.decrypt(product, self._workers).signed(), rows)
        except ValueError as error:
            raise self._peer.broke_protocol(str(error)) from None
        return np.asarray(values.T % (1 << 64), np.uint64)

    def helper(self, matrix: Ciphertexts, rows: int, share: Words) -> Words:
        """The helper's share of that product."""
        bits = mask_bits(len(share))
        limbs = self._random.words((-(-bits // 64), share.shape[1], rows))
        masks = sum(limb.astype(object) << 64 * place for place, limb in enumerate(limbs)) % (1 << bits)
        product = matrix.combine(share.T.view(np.int64), self._workers)
        # The fresh randomness of this encryption also hides the share.
        self._peer.send(PRODUCT, product + self._reserve.encrypt(self._slots(len(share)).pack(masks)))
        negated: Words = np.negative(limbs[0].T)
        return negated

    def close(self) -> None:
        self._reserve.close()

    def _slots(self, inner: int) -> Slots:
        return Slots.fit(self._theirs.capacity, mask_bits(inner) + 2)  # a carry, and a sign
