"""Sites on loopback, for tests."""

import inspect
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from parties.net.certificates import write_identity
from parties.runners import Hosts, Site
from parties.runners.local import LocalRunner

_RESERVED = []
_MOST_RESERVED = 128  # more than the tests that are under way use


def free_address():
    """A port that refuses calls, and that Linux gives only to a listener which asks for it by number."""
    if len(_RESERVED) == _MOST_RESERVED:
        _RESERVED.pop(0).close()
    _RESERVED.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


def make_sites(folder, names=("bank", "telco"), listeners=("bank", "notary")):
    sites = {}
    for name in names:
        identity = write_identity(name, folder)
        address = free_address() if name in listeners else None
        sites[name] = Site(address, identity.certificate.path, identity.key_path)
    return sites


def changed(sites, name, **fields):
    return {**sites, name: replace(sites[name], **fields)}


def host(name, sites, **options):
    dealer = "notary" if "notary" in sites else None
    return Hosts(name, sites, **{"active": "bank", "dealer": dealer, "connect_timeout": 60, **options})


def start(hosts, program, observe=None):
    """A future of what `program` returns, or of the error that its run raises."""

    def run():
        try:
            return hosts.run(hosts.everyone, {hosts.name: program}, observe)[hosts.name]
        except Exception as error:
            return error

    pool = ThreadPoolExecutor(1)
    future = pool.submit(run)
    pool.shutdown(wait=False)
    return future


def run_all(sites, programs, **options):
    futures = {name: start(host(name, sites, **options), program) for name, program in programs.items()}
    return {name: future.result() for name, future in futures.items()}


class LoopbackTls(LocalRunner):
    """A runner that gives every party its own `Hosts`, so that one call drives a whole run over TLS."""

    def __init__(self, folder):
        self.folder = folder
        self.runs = 0

    def run(self, roster, programs, observe=None):
        self.runs += 1
        sites = make_sites(self.folder / str(self.runs), roster.names, (roster.active, roster.dealer))
        roles = {"active": roster.active, "dealer": roster.dealer}
        futures = {name: start(host(name, sites, **roles), programs[name], observe) for name in roster.names}
        results = {name: future.result() for name, future in futures.items()}
        for result in results.values():
            if isinstance(result, Exception):
                raise result
        return results


def issue(
    folder, name, *, by=None, authority=False, days=(-1, 30), usages=None, key=None, hosts=None, allows=None
):
    """A certificate as another tool makes it. Returns its Site, and what `by` takes to issue under it."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer, signer, chain = by or (subject, key, b"")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), *(now + timedelta(d) for d in days)
    ).add_extension(x509.BasicConstraints(authority, None), critical=True)
    if hosts is None or hosts:
        names = x509.SubjectAlternativeName(hosts or [x509.DNSName(f"{name}.example")])
        builder = builder.add_extension(names, critical=False)
    if usages:
        builder = builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    if allows:
        flags = {flag: flag in allows for flag in inspect.signature(x509.KeyUsage).parameters}
        builder = builder.add_extension(x509.KeyUsage(**flags), critical=True)
    chain = builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM) + chain
    folder.mkdir(parents=True, exist_ok=True)
    site = Site(None, folder / f"{name}.crt", folder / f"{name}.key")
    site.certificate.write_bytes(chain)
    site.key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()))
    return site, (subject, key, chain)
