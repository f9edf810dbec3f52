"""Masks that cancel in a sum, from a seed that every two data holders agree by X25519.

Passive parties agree theirs through the active party.

Assumes:  parties follow the protocol; in particular the active party relays public keys unchanged.
Reveals:  fresh public keys.
"""

import secrets
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from numpy.typing import NDArray

from parties.crypto.randomness import Stream
from parties.crypto.sealing import derive_key
from parties.errors import PeerError
from parties.net.message import ACTIVE, PASSIVE, Array, Message
from parties.net.network import Network

Name = TypeVar("Name", str, int)

KEY_BYTES = 32

OWN_KEY = Message("pairwise_key", PASSIVE, ACTIVE, Array(np.uint8))
ALL_KEYS = Message("pairwise_keys", ACTIVE, PASSIVE, Array(np.uint8))


class PairwiseMasks:
    """One party's stream of masks with each other party. The lower name of two adds, the other subtracts."""

    def __init__(self, own: Name, seeds: Mapping[Name, bytes]) -> None:
        self.signed = [(1 if own < other else -1, Stream(seed)) for other, seed in seeds.items()]

    def hide(self, words: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """The words plus the next masks, mod 2⁶⁴. The sum over all parties stays as it was."""
        for sign, stream in self.signed:
            words = words + stream.words(words.shape) if sign > 0 else words - stream.words(words.shape)
        return words


def agree_seeds(net: Network) -> dict[str, bytes]:
    """This party's seed with each other holder, by name. Every call gives fresh ones."""
    holders = net.roster.holders
    secret = X25519PrivateKey.from_private_bytes(secrets.token_bytes(KEY_BYTES))
    own = np.frombuffer(secret.public_key().public_bytes_raw(), np.uint8)
    if net.is_active:
        keys = np.stack([own, *(peer.recv(OWN_KEY, KEY_BYTES) for peer in net.passives)])
        for peer in net.passives:
            peer.send(ALL_KEYS, keys)
    else:
        net.active.send(OWN_KEY, own)
        keys = net.active.recv(ALL_KEYS, len(holders), KEY_BYTES)

    seeds = {}
    for name, key in zip(holders, keys, strict=True):
        if name != net.name:
            try:
                shared = secret.exchange(X25519PublicKey.from_public_bytes(key.tobytes()))
            except ValueError:
                raise PeerError(name, "protocol", "its public key is of low order") from None
            seeds[name] = derive_key("pairwise seed", shared, keys.tobytes())
    return seeds
