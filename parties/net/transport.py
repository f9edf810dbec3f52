"""gRPC with mutual TLS: one two-way stream of packets for each link.

Each side's only trust anchors are the pinned certificates of its peers, so a stranger fails the TLS
handshake and never reaches Python.
"""

import os
import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

# gRPC would otherwise print a line for every stranger and every attempt to connect.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# Its own resolver reads /etc/resolv.conf alone, and so misses the name servers of a VPN on macOS.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")

import grpc

from parties.errors import InputError, PeerError, TermsError, VflError
from parties.net import packets
from parties.net.address import Address, Proxy
from parties.net.certificates import Certificate, Identity
from parties.net.network import Roster
from parties.net.stream import StreamLink
from parties.net.wire import WireError

RETRY_SECONDS = 0.25
FLUSH_SECONDS = 2.0  # for a last packet to reach the peer

_SERVICE, _METHOD = "vfl.Party", "Link"
_OPTIONS = (
    ("grpc.max_receive_message_length", packets.MAX_PACKET),
    ("grpc.compression_enabled_algorithms_bitset", 1),  # none, so nothing small can unpack to something huge
    ("grpc.http2.lookahead_bytes", 4 << 20),  # a long link must not wait for its window to grow
)
_REFUSALS = 3  # in a row, before a closed connection counts as a refusal rather than a restart


@dataclass(frozen=True)
class Endpoint:
    """This party, as its listener and its diallers need it."""

    name: str
    roster: Roster
    identity: Identity
    links: Mapping[str, StreamLink]
    changed: Callable[[VflError | None], None]


class Listener:
    """Admits each of `peers` by its certificate: once, and again where its link has broken."""

    def __init__(self, own: Endpoint, address: Address, peers: Mapping[str, Certificate]) -> None:
        self._own = own
        self._peers = peers
        self._calls: dict[str, Any] = {}
        self._pool = ThreadPoolExecutor(4 * len(peers) + 2, thread_name_prefix="vfl-send")
        methods = {_METHOD: grpc.stream_stream_rpc_method_handler(self._serve)}
        self._server = grpc.server(
            self._pool,
            [grpc.method_handlers_generic_handler(_SERVICE, methods)],
            options=[*_OPTIONS, ("grpc.so_reuseport", 0)],  # or two runs would share the port in silence
            maximum_concurrent_rpcs=4 * len(peers) + 2,
        )
        credentials = grpc.ssl_server_credentials(
            [(own.identity.key, own.identity.certificate.chain)],
            root_certificates=b"".join(certificate.pem for certificate in peers.values()),
            require_client_auth=True,
        )
        try:
            self._server.add_secure_port(str(address), credentials)
        except RuntimeError:
            raise InputError(
                f"Cannot listen on {address}: the port is taken, or the address is not this host's. "
                'Free the port, or behind NAT set bind = "0.0.0.0:PORT" for this party.'
            ) from None
        self._server.start()

    def close(self) -> None:
        self._server.stop(None).wait(FLUSH_SECONDS)
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _serve(self, requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
        own, incoming = self._own, _until_broken(requests)
        shown = context.auth_context()["x509_pem_cert"][0]
        peer = next((name for name, pinned in self._peers.items() if pinned.matches(shown)), "")
        if not peer:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "not a pinned certificate")
        try:
            token, knows = packets.check_greeting(next(incoming, b""), peer, own.roster)
        except WireError as error:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        except TermsError as error:
            try:
                yield packets.greeting(own.name, own.roster)
                next(incoming, None)  # the peer hangs up once it has seen the difference too
            finally:
                if own.links[peer].claim():
                    own.links[peer].closed.set()
                    own.changed(error)
            return
        link = own.links[peer]
        greeting = packets.greeting(own.name, own.roster, link.token, token)
        if knows not in ("", link.token):  # it calls a run that has ended here, as our token tells it
            yield greeting
            return
        if not (turn := link.claim(token)):
            if link.is_broken and token != link.peer_token:
                own.changed(PeerError(peer, "gone", "it has been started again"))
            context.abort(grpc.StatusCode.ALREADY_EXISTS, "this party is connected already")
        if earlier := self._calls.get(peer):
            earlier.cancel()  # it may be stuck on a socket that only the peer knows to be dead
        self._calls[peer] = context
        threading.Thread(
            target=link.receive, args=(incoming, turn), name=f"vfl-read-{peer}", daemon=True
        ).start()
        own.changed(None)
        yield greeting
        yield from link.outgoing(turn)
        if not link.is_broken and self._calls[peer] is context:
            link.closed.wait(FLUSH_SECONDS)


class Dialler:
    """Calls one peer until it answers, then carries its link, and calls again if that breaks."""

    def __init__(
        self, own: Endpoint, peer: str, address: Address, pinned: Certificate, proxy: Proxy | None
    ) -> None:
        self.obstacle = "no answer"  # why the last attempt failed
        self._own = own
        self._peer = peer
        self._address = address
        self._pinned = pinned
        self._proxy = proxy
        self._refusals = 0
        self._stopped = threading.Event()
        self._lock = threading.Lock()
        self._channel: Any = None
        self._thread = threading.Thread(target=self._run, name=f"vfl-read-{peer}", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopped.set()
        self.hang_up()
        self._thread.join(FLUSH_SECONDS)

    def hang_up(self) -> None:
        with self._lock:
            if self._channel is not None:
                self._channel.close()

    def _run(self) -> None:
        link = self._own.links[self._peer]
        try:
            while not self._attempt(link) and not self._stopped.wait(RETRY_SECONDS):
                pass
        except VflError as error:
            link.claim()
            link.closed.set()
            self._own.changed(error)

    def _attempt(self, link: StreamLink) -> bool:
        """Whether the link is over. If the peer answers, this returns when that transport has ended."""
        admitted: SimpleQueue[int] = SimpleQueue()

        def outgoing() -> Iterator[bytes]:
            yield packets.greeting(self._own.name, self._own.roster, link.token, link.peer_token)
            if turn := admitted.get():
                yield from link.outgoing(turn)

        with self._lock:
            if self._stopped.is_set():
                return False
            self._channel = channel = self._open()
            call = channel.stream_stream(f"/{_SERVICE}/{_METHOD}")(outgoing())
        try:
            token, _ = packets.check_greeting(next(call, b""), self._peer, self._own.roster)
            admitted.put(turn := link.claim(token))
            if not turn:
                raise PeerError(self._peer, "gone", "it has been started again")
            self._own.changed(None)
            link.receive(_until_broken(call), turn)
        except WireError as error:
            raise PeerError(self._peer, "protocol", str(error)) from None
        except grpc.RpcError as error:
            if not link.connected:  # or else the certificates were right, and the way is broken
                self._diagnose(error.code(), error.details() or "")
            return False
        finally:
            admitted.put(0)
            channel.close()
        return link.closed.is_set()

    def _open(self) -> Any:
        identity = self._own.identity
        options = [
            *_OPTIONS,
            ("grpc.ssl_target_name_override", self._pinned.host),
            ("grpc.use_local_subchannel_pool", 1),  # or a new attempt would inherit the last one's back-off
            ("grpc.service_config_disable_resolution", 1),
            ("grpc.enable_retries", 0),
            ("grpc.enable_http_proxy", 0),  # only the job chooses a proxy, never the environment
        ]
        if proxy := self._proxy:
            # The tunnel is asked for directly, since no_proxy would override the option grpc.http_proxy.
            options.append(("grpc.http_connect_server", str(self._address)))
            if proxy.authorization:
                options.append(("grpc.http_connect_headers", f"Proxy-Authorization:{proxy.authorization}"))
        credentials = grpc.ssl_channel_credentials(self._pinned.pem, identity.key, identity.certificate.chain)
        return grpc.secure_channel(
            f"dns:///{proxy.address if proxy else self._address}", credentials, options
        )

    def _diagnose(self, code: Any, details: str) -> None:
        """Raises for what no later attempt can mend."""
        if "CERTIFICATE_VERIFY_FAILED" in details:
            detail = f"the certificate shown at {self._address} is not {self._pinned.path}, or has expired"
            raise PeerError(self._peer, "untrusted", detail)
        if self._proxy and "response code 407" in details:
            raise InputError(
                f"The proxy {self._proxy.address} wants a user and password that it accepts. "
                'Set proxy = "USER:PASSWORD@HOST:PORT" for this party.'
            )
        unreachable = code is not grpc.StatusCode.UNAVAILABLE or "Connection refused" in details
        refused = not unreachable and not self._proxy and self._hangs_up_on_us()
        self._refusals = self._refusals + 1 if refused else 0
        if code is grpc.StatusCode.PERMISSION_DENIED or self._refusals >= _REFUSALS:
            path = self._own.identity.certificate.path
            detail = f'its job does not pin {path} as the certificate of "{self._own.name}"'
            raise PeerError(self._peer, "untrusted", detail)
        if code is not grpc.StatusCode.CANCELLED:
            self.obstacle = re.sub(r"[^ -~]", "?", details.rpartition(": ")[2])[:120]

    def _hangs_up_on_us(self) -> bool:
        """Whether the true peer completes a handshake and then closes: how TLS 1.3 refuses a client.

        gRPC reports that as it does a gateway with nobody behind it yet, which is worth waiting for.
        """
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False  # the pin is the check
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.set_alpn_protocols(["h2"])
        with suppress(OSError):
            context.load_verify_locations(cadata=self._pinned.pem.decode())
            context.load_cert_chain(self._own.identity.certificate.path, self._own.identity.key_path)
            with (
                socket.create_connection(self._address, FLUSH_SECONDS) as raw,
                context.wrap_socket(raw) as tls,
            ):
                try:
                    return not tls.recv(1)
                except (ssl.SSLError, ConnectionError):
                    return True
        return False


def _until_broken(stream: Iterator[bytes]) -> Iterator[bytes]:
    with suppress(grpc.RpcError):
        yield from stream
