"""Keys from shared secrets, and authenticated encryption under them.

PyCryptodome is imported on first use, so that a run that needs neither starts without it.
"""

TAG_BYTES = 16


def derive_key(purpose: str, secret: bytes, salt: bytes = b"") -> bytes:
    """32 bytes for one purpose, by HKDF-SHA-256 (RFC 5869)."""
    from Crypto.Hash import SHA256
    from Crypto.Protocol.KDF import HKDF

    key = HKDF(secret, 32, salt, SHA256, context=purpose.encode())
    assert isinstance(key, bytes)
    return key


def seal(key: bytes, nonce: bytes, plain: bytes) -> bytes:
    """The AES-GCM ciphertext, and then its tag. A key must never meet one nonce twice."""
    from Crypto.Cipher import AES

    return b"".join(AES.new(key, AES.MODE_GCM, nonce=nonce).encrypt_and_digest(plain))


def unseal(key: bytes, nonce: bytes, sealed: bytes) -> bytes:
    """Raises ValueError unless `seal` made these bytes with this key and nonce."""
    from Crypto.Cipher import AES

    cipher = AES.new(key, AES.MODE_GCM, nonce=nonce)
    return cipher.decrypt_and_verify(sealed[:-TAG_BYTES], sealed[-TAG_BYTES:])
