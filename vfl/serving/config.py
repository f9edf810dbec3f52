"""The HTTP server's settings: its address, the clients that it admits, and its limits."""

import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from parties.errors import InputError
from parties.net.address import Address
from parties.net.certificates import read_certificate, read_identity
from vfl.serving.batcher import MAX_IDS

_BYTES_PER_ID = 512


@dataclass(frozen=True)
class ServerConfig:
    """The options of `vfl serve` that concern HTTP.

    Without the three TLS files, `listen` must be a loopback address. Port 0 takes any free port.
    """

    listen: str = "127.0.0.1:8000"
    certificate: Path | None = None
    key: Path | None = None
    client_certificates: Path | None = None  # the clients' own, or their authority's
    max_ids: int = 10_000  # in one request
    max_requests: int = 256  # in progress at once
    request_timeout: float = 30.0
    idle_timeout: float = 60.0  # for a connection on which no answer is being worked out
    refresh: float = 15.0  # between two looks for new IDs, and at the partners' news

    def __post_init__(self) -> None:
        given = [path is not None for path in (self.certificate, self.key, self.client_certificates)]
        options = "--tls-certificate, --tls-key and --client-certificates"
        if any(given) and not all(given):
            raise InputError(f"HTTPS needs all of {options}. Give the three, or none.")
        if not self.address.is_loopback and not all(given):
            raise InputError(
                f"Anyone who reaches {self.listen} could read scores. Listen on 127.0.0.1, or give {options}."
            )
        if not 1 <= self.max_ids <= MAX_IDS:
            raise InputError(f"--max-ids is {self.max_ids}. Give a number from 1 to {MAX_IDS:,}.")
        if self.max_requests < 1 or not 0 < self.request_timeout <= 86_400:
            raise InputError(
                "Give a positive --max-requests, and a --request-timeout of up to 86400 seconds."
            )
        if not (0 < self.idle_timeout <= 86_400 and 0 < self.refresh <= 86_400):
            raise InputError("Give an --idle-timeout and a --refresh of more than 0 and up to 86400 seconds.")

    @property
    def address(self) -> Address:
        return Address.parse(self.listen, "--listen", lowest_port=0)

    @property
    def max_bytes(self) -> int:
        return (1 << 16) + _BYTES_PER_ID * self.max_ids

    def tls(self) -> ssl.SSLContext | None:
        if not (self.certificate and self.key and self.client_certificates):
            return None
        read_identity(read_certificate(self.certificate), self.key)  # for its plain errors
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a client's own certificate may be the anchor
        context.load_cert_chain(self.certificate, self.key)
        try:
            context.load_verify_locations(self.client_certificates)
        except OSError:
            raise InputError(
                f"Cannot read certificates from {self.client_certificates}. Give one PEM file that holds "
                "those of the clients, or of their authority."
            ) from None
        return context

    def bind(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.address.host else socket.AF_INET
        try:
            return socket.create_server(self.address, family=family)
        except OSError as error:
            reason = str(error.strerror).partition(" (")[0]
            raise InputError(f"Cannot listen on {self.listen}: {reason}. Choose another --listen.") from error
