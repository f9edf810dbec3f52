"""A bottom's batch gradient, without showing the passive party any row's δ.

1. The active party, which owns the key, sends [[δ]].
2. The passive party computes [[∇θ]], which is linear in δ: Xᵀ[[δ]] for one linear layer.
3. It adds a fresh encryption of a mask that is uniform mod n, and sends the sum.
4. The active party decrypts exactly the agreed number of ciphertexts, adds its noise, and returns them.
5. The passive party removes the mask.

Assumes:  parties follow the protocol; Paillier is semantically secure.
Reveals:  ∇θ plus the noise to the passive party, and shapes to both.
"""

from collections.abc import Callable

from parties.crypto.packing import Integers
from parties.crypto.paillier import Ciphertexts, PrivateKey, PublicKey, Reserve
from parties.net import ACTIVE, PASSIVE, Channel, Message
from parties.net.encrypted import CIPHERTEXTS, PUBLIC_KEY, RESIDUES, recv_ciphertexts, recv_residues
from parties.workers import Workers
from vfl.networks.protocols.p2.layout import Floats, Layout

KEY = Message("public_key", ACTIVE, PASSIVE, PUBLIC_KEY)
DELTA = Message("encrypted_delta", ACTIVE, PASSIVE, CIPHERTEXTS)
MASKED = Message("masked_gradient", PASSIVE, ACTIVE, CIPHERTEXTS)
OPENED = Message("opened_gradient", ACTIVE, PASSIVE, RESIDUES)


def active_sends(peer: Channel, delta: Ciphertexts) -> None:
    peer.send(DELTA, delta)


def active_opens(
    peer: Channel, key: PrivateKey, layout: Layout, noise: Integers | int, workers: Workers
) -> None:
    masked = recv_ciphertexts(peer, MASKED, key.public, layout.opened)
    peer.send(OPENED, key.decrypt(masked, workers) + noise)


def passive(
    peer: Channel,
    key: PublicKey,
    layout: Layout,
    backward: Callable[[Ciphertexts], Ciphertexts],
    fresh: Reserve,
) -> list[Floats]:
    """`fresh` encrypts under `key` with a full rⁿ."""
    gradient = backward(recv_ciphertexts(peer, DELTA, key, *layout.delta_shape))
    mask = key.uniform(layout.opened)
    peer.send(MASKED, gradient + fresh.encrypt(mask))  # its randomness also hides X from the key's owner
    opened = recv_residues(peer, OPENED, key, layout.opened)
    try:
        return layout.unpack((opened - mask).signed())
    except ValueError:
        raise peer.broke_protocol("the opened gradient is out of range") from None
