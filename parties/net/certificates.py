"""Keys and the certificates that a job pins.

A party is trusted by its exact certificate, whoever issued it: no other certificate of the same authority
is accepted in its place.
"""

import hashlib
import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from parties.errors import InputError
from parties.files import write_atomically

_OWN_DOMAIN = ".vfl.invalid"  # marks the certificates made here, which carry their party's name
_MAX_FILE = 1 << 20


@dataclass(frozen=True)
class Certificate:
    """A party's pinned certificate, and the issuers that followed it in its file."""

    path: Path
    leaf: x509.Certificate
    chain: bytes

    @property
    def pem(self) -> bytes:
        return self.leaf.public_bytes(Encoding.PEM)

    @property
    def fingerprint(self) -> str:
        return self.leaf.fingerprint(hashes.SHA256()).hex(":").upper()

    @property
    def host(self) -> str:
        """A name that TLS accepts for this certificate, so that the address dialled need not be in it."""
        names = _extension(self.leaf, x509.SubjectAlternativeName) or ()
        hosts = [name.value for name in names if isinstance(name, x509.DNSName | x509.IPAddress)]
        return str(hosts[0]).replace("*", "vfl") if hosts else _common_name(self.leaf)

    def matches(self, pem: bytes) -> bool:
        return x509.load_pem_x509_certificate(pem) == self.leaf

    def check_use(self, *, listens: bool) -> None:
        usages = _extension(self.leaf, x509.ExtendedKeyUsage)
        needed = ExtendedKeyUsageOID.SERVER_AUTH if listens else ExtendedKeyUsageOID.CLIENT_AUTH
        if usages is not None and needed not in usages:
            verb, usage = ("listens", "serverAuth") if listens else ("dials", "clientAuth")
            raise InputError(f"{self.path}: its party {verb}, so it must be issued with the usage {usage}.")
        allowed = _extension(self.leaf, x509.KeyUsage)
        if allowed is not None and not allowed.digital_signature:
            raise InputError(
                f"{self.path}: its key usage does not allow the signatures that TLS needs. "
                "Have it issued with the key usage digitalSignature."
            )
        if listens and not self.host:
            raise InputError(f"{self.path} names no host. Have it issued with a subject alternative name.")


@dataclass(frozen=True)
class Identity:
    """A certificate with its private key."""

    certificate: Certificate
    key_path: Path
    key: bytes = field(repr=False)


def write_identity(
    name: str, folder: Path, *, days: int = 730, hosts: Sequence[str] = (), overwrite: bool = False
) -> Identity:
    """Makes `folder/name.key`, which only its owner can read, and the self-signed `folder/name.crt`.

    Parties need no `hosts`. They are for an HTTPS server, whose clients compare them with its URL.
    """
    if not name.isprintable() or not 0 < len(name.encode()) <= 64 or name[0] == "." or set(name) & set("/\\"):
        raise InputError(
            f"{name!r} cannot name a party. Use 1 to 64 bytes of text, with no slash and no leading dot."
        )
    if not 1 <= days <= 36500:
        raise InputError(f"A certificate lasts from 1 to 36500 days, not {days}.")
    key_path, path = folder / f"{name}.key", folder / f"{name}.crt"
    for existing in (key_path, path):
        if existing.exists() and not overwrite:
            raise InputError(
                f"{existing} exists, and partners may have pinned its certificate. "
                "Choose another folder, or pass --overwrite to replace it."
            )
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = _self_signed(name, key, days, hosts)
    write_atomically(key_path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), 0o600)
    write_atomically(path, certificate.public_bytes(Encoding.PEM))
    return read_identity(read_certificate(path, name), key_path)


def read_certificate(path: Path, party: str | None = None) -> Certificate:
    """The first certificate in `path`. It must be valid now and, if `vfl keygen` made it, be `party`'s."""
    content = _read(path, "certificate")
    try:
        chain = x509.load_pem_x509_certificates(content)
        leaf, key = chain[0], chain[0].public_key()
        certificate = Certificate(path, leaf, b"".join(one.public_bytes(Encoding.PEM) for one in chain))
        made_here = certificate.host.endswith(_OWN_DOMAIN)
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(
            f"{path} is not a certificate in PEM form. Give the .crt file that `vfl keygen` wrote."
        ) from None
    now, first, last = datetime.now(UTC), leaf.not_valid_before_utc, leaf.not_valid_after_utc
    if now > last:
        raise InputError(
            f"{path}: the certificate expired on {last:%Y-%m-%d}. "
            "Its owner must make a new one (`vfl keygen`) and hand it to the partners."
        )
    if now < first:
        raise InputError(
            f"{path}: the certificate starts at {first:%Y-%m-%d %H:%M} UTC. Check this host's clock."
        )
    if not _strong(key):
        raise InputError(f"{path}: use a key of type ECDSA P-256 or P-384, or RSA of 2048 bits or more.")
    if party is not None and made_here and _common_name(leaf) != party:
        raise InputError(
            f'{path} is the certificate of "{_common_name(leaf)}", not of "{party}". '
            f"Give the one that `vfl keygen {party}` wrote."
        )
    return certificate


def read_identity(certificate: Certificate, key_path: Path) -> Identity:
    content = _read(key_path, "key")
    try:
        key = load_pem_private_key(content, None)
    except TypeError:
        raise InputError(
            f"{key_path} is locked by a passphrase. Give a copy without one that only this user can read."
        ) from None
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(
            f"{key_path} is not a private key in PEM form. Give the .key file that `vfl keygen` wrote."
        ) from None
    if key.public_key() != certificate.leaf.public_key():
        raise InputError(
            f"{key_path} is not the key of the certificate {certificate.path}. Give the pair made together."
        )
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return Identity(certificate, key_path, pem)


def _self_signed(
    name: str, key: ec.EllipticCurvePrivateKey, days: int, hosts: Sequence[str]
) -> x509.Certificate:
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    own = hashlib.sha256(name.encode()).hexdigest()[:32] + _OWN_DOMAIN  # a party's name may be any text
    usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # a partner's clock may be behind
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_host_name, [own, *hosts])), critical=False)
        .sign(key, hashes.SHA256())
    )


def _host_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host))
    if not re.fullmatch(r"[A-Za-z0-9*_.-]{1,253}", host):
        raise InputError(f'"{host}" is not a host. Give a DNS name or an IP address, with no port.')
    return x509.DNSName(host)


def _read(path: Path, what: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_MAX_FILE)
    except OSError as error:
        raise InputError(
            f"Cannot read the {what} {path}: {error.strerror}. Correct the path, or run `vfl keygen`."
        ) from error


def _strong(key: object) -> bool:
    if isinstance(key, ec.EllipticCurvePublicKey):
        return isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1)
    return isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048


def _common_name(certificate: x509.Certificate) -> str:
    names = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(names[0].value) if names else ""


def _extension(certificate: x509.Certificate, kind: type[x509.ExtensionType]) -> Any:
    return next((one.value for one in certificate.extensions if isinstance(one.value, kind)), None)
