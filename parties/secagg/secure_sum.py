"""A sum of vectors that survives clients dropping out (Bonawitz et al., CCS 2017, without the signatures).

Assumes:  all follow the protocol; the server colludes with fewer than `threshold` clients.
Reveals:  to the server, the sum of the vectors that arrived; to all, who dropped out, and when.

1. Each client sends two fresh public keys: c to seal shares, s to agree masks.
2. It splits s's private key and a seed b among all clients, each share sealed for its holder.
3. It sends x + G(b) + Σ ±G(s_uv) mod 2⁶⁴, over the others who got this far. Each pair's masks cancel.
4. It opens its share of b for each client whose vector arrived, and of s for each other one: never both.

The roles turn arrays into arrays, for any transport. A row of zeros stands for a client that has dropped out.
"""

from collections.abc import Iterable, Mapping
from typing import SupportsInt, TypeAlias

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from numpy.typing import NDArray

from parties.crypto.randomness import Stream
from parties.crypto.sealing import TAG_BYTES, derive_key, seal, unseal
from parties.errors import DivergedError
from parties.secagg import shamir
from parties.secagg.pairwise import PairwiseMasks

Octets: TypeAlias = NDArray[np.uint8]
Words: TypeAlias = NDArray[np.uint64]

KEYS_BYTES = 64
SEALED_BYTES = 2 * shamir.BYTES + TAG_BYTES
SCALE = 2.0**28


class TooFewError(ValueError):
    """Fewer clients than the threshold are left, so the sum stays hidden for good."""


def majority(clients: int) -> int:
    """The usual threshold. Above a half, no server can gather both secrets of one client."""
    return max(2, clients // 2 + 1)


class Summand:
    """Client `index` of one sum. Its methods are steps 1 to 4. They raise ValueError for a bad message."""

    def __init__(self, index: int, threshold: int) -> None:
        self._index, self._threshold = index, threshold
        self._c, self._s, self._b = shamir.draw(), shamir.draw(), shamir.draw()
        self._held: dict[int, Octets] = {}  # for each client, this one's shares of its s and b

    def advertise(self) -> Octets:
        return _octets(
            b"".join(_key(secret).public_key().public_bytes_raw() for secret in (self._c, self._s))
        )

    def share(self, keys: Octets) -> Octets:
        """From everyone's keys, a sealed pair of shares for each of them."""
        present, own = _present(keys, self._threshold), _key(self._c)
        self._keys = keys
        self._seals = {v: _agree("seal", own, keys[v, :32]) for v in present}
        s, b = (shamir.split(secret, self._threshold, len(keys)) for secret in (self._s, self._b))
        sealed = np.zeros((len(keys), SEALED_BYTES), np.uint8)
        for v in present:
            sealed[v] = _octets(seal(self._seals[v], _nonce(self._index), _bytes(s[v]) + _bytes(b[v])))
        return sealed

    def mask(self, sealed: Octets, x: Words) -> Words:
        """`sealed` has a row from each client."""
        present = _present(sealed, self._threshold)
        for v in present:
            try:
                self._held[v] = _octets(unseal(self._seals[v], _nonce(v), sealed[v].tobytes()))
            except (ValueError, KeyError):
                raise ValueError("a sealed share does not open") from None
        masks = _pair_masks(self._index, self._s, self._keys, present)
        return masks.hide(x + _self_mask(self._b, len(x)))

    def reveal(self, arrived: NDArray[np.bool_]) -> Octets:
        """One share for each client. The shares are then forgotten, so that a second request gets nothing."""
        held, self._held = self._held, {}
        if sum(arrived[v] for v in held) < self._threshold:
            raise TooFewError("too few vectors arrived")
        shares = np.zeros((len(arrived), shamir.BYTES), np.uint8)
        for v, pair in held.items():
            shares[v] = pair[shamir.BYTES :] if arrived[v] else pair[: shamir.BYTES]
        return shares


class Adder:
    """The server of one sum. It holds one vector, however many clients there are."""

    def __init__(self, clients: int, threshold: int, length: int) -> None:
        self._threshold = threshold
        self._keys = np.zeros((clients, KEYS_BYTES), np.uint8)
        self._total = np.zeros(length, np.uint64)
        self._shared: list[int] = []
        self._arrived = np.zeros(clients, np.bool_)

    def publish(self, keys: Mapping[int, Octets]) -> Octets:
        for u, key in keys.items():
            self._keys[u] = key
        _present(self._keys, self._threshold)
        return self._keys

    def route(self, sealed: Mapping[int, Octets]) -> dict[int, Octets]:
        """For each client that sent shares, those that are sealed for it."""
        table = np.zeros((len(self._keys), len(self._keys), SEALED_BYTES), np.uint8)
        for u, shares in sealed.items():
            table[u] = shares
        self._shared = _present(table.reshape(len(table), -1), self._threshold)
        return {v: table[:, v] for v in self._shared}

    def add(self, client: int, masked: Words) -> None:
        self._total += masked
        self._arrived[client] = True

    def close(self) -> NDArray[np.bool_]:
        """Whose vectors arrived."""
        _present(self._arrived[:, None], self._threshold)
        return self._arrived

    def unmask(self, revealed: Mapping[int, Octets]) -> Words:
        if len(revealed) < self._threshold:
            raise TooFewError("too few clients opened their shares")
        holders = sorted(revealed)[: self._threshold]
        joiner, total = shamir.Joiner(holders), self._total.copy()
        for u in self._shared:
            secret = joiner.join([int.from_bytes(revealed[v][u].tobytes(), "little") for v in holders])
            if self._arrived[u]:
                total -= _self_mask(secret, len(total))
            else:  # what u would have added cancels what the others did
                total = _pair_masks(u, secret, self._keys, np.flatnonzero(self._arrived)).hide(total)
        return total


def encode(delta: NDArray[np.float32], weight: int, clients: int) -> Words:
    """weight · delta and then the weight, in fixed point. Cutting towards zero never raises a norm."""
    scaled: NDArray[np.float64] = np.append(delta.astype(np.float64), 1.0) * (weight * SCALE)
    if not np.abs(scaled).max() < 2.0**63 / clients:
        raise DivergedError("Training diverged: an update is too large to be summed. Lower learning_rate.")
    return scaled.astype(np.int64).view(np.uint64)


def decode(total: Words) -> tuple[NDArray[np.float64], float]:
    values = total.view(np.int64) / SCALE
    return values[:-1], float(values[-1])


def _present(rows: Octets | NDArray[np.bool_], threshold: int) -> list[int]:
    present = [int(u) for u in np.flatnonzero(rows.any(axis=1))]
    if len(present) < threshold:
        raise TooFewError(f"{len(present)} clients are left, and {threshold} are needed")
    return present


def _self_mask(seed: int, length: int) -> Words:
    return Stream(derive_key("secure sum: own mask", _bytes(seed))).words(length)


def _pair_masks(client: int, secret: int, keys: Octets, others: Iterable[SupportsInt]) -> PairwiseMasks:
    own = _key(secret)
    return PairwiseMasks(
        client, {v: _agree("pair mask", own, keys[v][32:]) for v in map(int, others) if v != client}
    )


def _agree(purpose: str, own: X25519PrivateKey, public: Octets) -> bytes:
    return derive_key(
        f"secure sum: {purpose}", own.exchange(X25519PublicKey.from_public_bytes(public.tobytes()))
    )


def _key(secret: int) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive_key("secure sum: key", _bytes(secret)))


def _nonce(sender: int) -> bytes:
    """Two clients use their key once each, so the sender tells the two uses apart."""
    return sender.to_bytes(12, "little")


def _bytes(value: int) -> bytes:
    return value.to_bytes(shamir.BYTES, "little")


def _octets(data: bytes) -> Octets:
    return np.frombuffer(data, np.uint8)
