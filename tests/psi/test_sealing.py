"""Key derivation and authenticated encryption, held against the `cryptography` library."""

import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from parties.crypto.sealing import derive_key, seal, unseal

KEY, NONCE = bytes(range(32)), bytes(12)


@pytest.mark.parametrize("salt", [b"", b"public keys"])
def test_keys_are_those_of_hkdf(salt):
    assert derive_key("purpose", KEY, salt) == HKDF(SHA256(), 32, salt, b"purpose").derive(KEY)


def test_sealed_bytes_are_those_of_aes_gcm_and_open_only_unchanged():
    sealed = seal(KEY, NONCE, b"a share")
    assert sealed == AESGCM(KEY).encrypt(NONCE, b"a share", None)
    assert unseal(KEY, NONCE, sealed) == b"a share"
    for changed in (bytes([sealed[0] ^ 1]) + sealed[1:], sealed[:-1], b""):
        with pytest.raises(ValueError, match="MAC check failed"):
            unseal(KEY, NONCE, changed)


def test_a_party_starts_without_pycryptodome():
    code = "import sys, psi.many, parties.crypto.sealing; sys.exit('Crypto' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
