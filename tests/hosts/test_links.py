"""Runs over loopback TLS, each party with its own `Hosts`."""

import base64
import ipaddress
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa

from parties.errors import InputError, PeerError, TermsError
from parties.net import packets, stream, transport
from parties.net.address import Address
from parties.runners import hosts
from tests.hosts.programs import NUMBERS, swap, wait
from tests.hosts.sites import changed, free_address, host, issue, make_sites, run_all, start

FOUR = ("bank", "insurer", "telco", "notary")


@pytest.fixture(autouse=True)
def patient_linger(monkeypatch):
    """On a busy machine, a party that is there may take long to connect."""
    monkeypatch.setattr(hosts, "LINGER_SECONDS", 60)


def start_listening(hosts, program):
    listening = threading.Event()
    future = start(hosts, program, lambda name, event: listening.set())
    assert listening.wait(60)
    return future


def assert_linked(sites):
    assert run_all(sites, dict.fromkeys(sites, swap)) == {"bank": {"telco": 5}, "telco": {"bank": 4}}


@pytest.mark.parametrize("listeners", [["bank"], ["telco"], ["bank", "telco"]])
@pytest.mark.parametrize("first", ["bank", "telco"])
def test_either_side_listens_and_either_starts_first(tmp_path, monkeypatch, listeners, first):
    refused, diagnose = threading.Event(), transport.Dialler._diagnose
    monkeypatch.setattr(transport.Dialler, "_diagnose", lambda *failure: (diagnose(*failure), refused.set()))
    sites = make_sites(tmp_path, listeners=listeners)
    second = "telco" if first == "bank" else "bank"
    early = start_listening(host(first, sites), swap)
    if first in host(second, sites).check().callers:
        assert refused.wait(60)  # so it has to call again
    assert start(host(second, sites), swap).result() == {first: len(first)}
    assert early.result() == {second: len(second)}


def test_a_star_with_a_dealer_needs_nothing_of_the_other_passive_party(tmp_path):
    sites = make_sites(tmp_path, FOUR, listeners=("telco", "notary", "bank"))
    copies = dict.fromkeys(FOUR, sites) | {"telco": changed(sites, "insurer", certificate=None, key=None)}
    futures = {name: start(host(name, copies[name]), swap) for name in FOUR}
    assert futures["telco"].result() == {"bank": 4, "notary": 6}
    assert futures["notary"].result() == {"bank": 4, "insurer": 7, "telco": 5}
    assert futures["bank"].result() == {"insurer": 7, "telco": 5, "notary": 6}


def test_names_may_be_any_text(tmp_path):
    sites = make_sites(tmp_path, ("bank", "Société 1"), listeners=["Société 1"])
    assert run_all(sites, dict.fromkeys(sites, swap))["bank"] == {"Société 1": 9}


def test_two_large_sends_at_once_do_not_deadlock(tmp_path):
    count = 3 * stream.WINDOW // 16

    def program(net):
        (channel,) = net.channels.values()
        channel.send(NUMBERS, np.arange(count))
        return np.array_equal(channel.recv(NUMBERS, count), np.arange(count))

    assert run_all(make_sites(tmp_path), {"bank": program, "telco": program}) == {"bank": True, "telco": True}


def test_what_a_finished_party_leaves_unread_holds_nobody_up(tmp_path):
    def program(net):
        next(iter(net.channels.values())).send(NUMBERS, np.zeros(stream.WINDOW // 6, np.int64))
        return "done"

    assert set(run_all(make_sites(tmp_path), {"bank": program, "telco": program}).values()) == {"done"}


@pytest.mark.slow
def test_heartbeats_tell_a_slow_step_from_a_dead_peer(tmp_path, monkeypatch):
    """The step lasts until the bank's own clock has run for longer than its timeout."""
    waited, overdue, keep_time = [], threading.Event(), hosts._Run._keep_time

    def watch(run):
        before = run._last_tick
        keep_time(run)
        if "telco" in run._links and run._links["telco"].connected:
            waited.append(min(run._last_tick - before, hosts._TICK_SECONDS))
            if sum(waited) > 3.5:
                overdue.set()

    def slow(net):
        assert overdue.wait(60)
        return swap(net)

    monkeypatch.setattr(hosts._Run, "_keep_time", watch)
    monkeypatch.setattr(stream, "BEAT_SECONDS", 0.02)
    assert run_all(make_sites(tmp_path), {"bank": swap, "telco": slow}, timeout=3)["bank"] == {"telco": 5}


@pytest.mark.parametrize(("error", "kind"), [(InputError("C17"), "input"), (KeyError("C17"), "internal")])
def test_a_failure_crosses_the_star_as_who_and_kind_only(tmp_path, error, kind):
    def fail(net):
        swap(net)
        raise error

    def go_on(net):
        swap(net)
        wait(net)

    names = FOUR[:3]
    results = run_all(make_sites(tmp_path, names), dict.fromkeys(names, go_on) | {"telco": fail})
    assert results.pop("telco") is error
    for seen in results.values():
        assert (seen.party, seen.kind, seen.exit_status) == ("telco", kind, 3)
        assert "C17" not in str(seen)


def test_a_party_that_has_finished_still_hears_that_another_failed(tmp_path):
    finished = threading.Event()

    def fail_late(net):
        finished.wait()
        raise InputError("The disk is full.")

    programs = {"bank": lambda net: None, "insurer": lambda net: finished.set(), "telco": fail_late}
    results = run_all(make_sites(tmp_path, FOUR[:3]), programs)
    assert (results["insurer"].party, results["bank"].party) == ("telco", "telco")


@pytest.mark.slow
def test_a_party_deep_in_a_computation_ends_when_its_peer_fails(tmp_path):
    release = threading.Event()

    def compute(net):
        swap(net)
        release.wait()

    def fail(net):
        swap(net)
        raise RuntimeError

    try:
        assert run_all(make_sites(tmp_path), {"bank": compute, "telco": fail})["bank"].party == "telco"
    finally:
        release.set()


@pytest.mark.parametrize("failing", ["bank", "telco"])
def test_bad_input_before_the_run_is_told_to_a_waiting_peer(tmp_path, failing):
    sites = make_sites(tmp_path)
    waiting = start_listening(host("telco" if failing == "bank" else "bank", sites), wait)
    with pytest.raises(InputError, match="No such file"), host(failing, sites).preparing():
        raise InputError("No such file.")
    assert (waiting.result().party, waiting.result().kind) == (failing, "input")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "peer", "hint"), [("bank", "telco", "telco.crt"), ("telco", "bank", "refused")]
)
def test_a_peer_that_never_comes_is_named(tmp_path, name, peer, hint):
    error = start(host(name, make_sites(tmp_path), connect_timeout=2), swap).result()
    assert (error.party, error.kind) == (peer, "absent")
    assert hint in str(error)


def test_strangers_and_impostors_do_not_disturb_a_run(tmp_path):
    sites = make_sites(tmp_path / "true", FOUR[:3])
    forged = make_sites(tmp_path / "forged", ["telco"])["telco"]
    borrowed, _ = issue(tmp_path / "ca", "insurer")
    sites["insurer"] = borrowed
    bank = start_listening(host("bank", sites), swap)
    address = Address.parse(sites["bank"].address, "")
    with socket.create_connection(address), socket.create_connection(address) as chatty:
        chatty.sendall(b"GET / HTTP/1.1\r\n\r\n")
        for telco in (forged, borrowed):  # an unknown certificate, and one pinned for another party
            error = start(host("telco", {**sites, "telco": telco}), swap).result()
            assert (error.party, error.kind) == ("bank", "untrusted")
            assert str(telco.certificate) in str(error)
        others = run_all(sites, {"telco": swap, "insurer": swap})
    assert bank.result() == {"insurer": 7, "telco": 5}
    assert others == {"telco": {"bank": 4}, "insurer": {"bank": 4}}


@pytest.mark.slow
def test_a_second_copy_of_a_party_does_not_displace_the_first(tmp_path):
    sites, linked, release = make_sites(tmp_path), threading.Event(), threading.Event()

    def hold(net):
        swap(net)
        linked.set()
        release.wait()
        return "first"

    bank, telco = start(host("bank", sites), swap), start(host("telco", sites), hold)
    assert linked.wait(60)
    second = start(host("telco", sites, connect_timeout=2), swap).result()
    release.set()
    assert "connected already" in str(second)
    assert (bank.result(), telco.result()) == ({"telco": 5}, "first")


def test_certificates_of_an_authority_are_pinned_one_by_one(tmp_path):
    _, root = issue(tmp_path, "root", authority=True)
    _, office = issue(tmp_path, "office", by=root, authority=True)
    bank, _ = issue(tmp_path, "bank", by=office, key=rsa.generate_private_key(65537, 2048))
    telco, _ = issue(tmp_path, "telco", by=root)
    sites = {"bank": replace(bank, address=free_address()), "telco": telco}
    assert_linked(sites)

    sibling, _ = issue(tmp_path / "sibling", "bank", by=office)  # the same name from the same authority
    elsewhere = changed(sites, "bank", certificate=sibling.certificate, key=sibling.key)
    impostor = start_listening(host("bank", elsewhere), swap)
    error = start(host("telco", sites), swap).result()
    assert (error.party, error.kind) == ("bank", "untrusted")
    assert "bank.crt" in str(error)

    sibling, _ = issue(tmp_path / "sibling", "telco", by=root)
    assert start(host("telco", {**elsewhere, "telco": sibling}), swap).result().kind == "untrusted"
    assert start(host("telco", elsewhere), swap).result() == {"bank": 4}
    assert impostor.result() == {"telco": 5}


@pytest.mark.parametrize(
    "names", [[], [x509.DNSName("*.bank.example")], [x509.IPAddress(ipaddress.ip_address("127.0.0.9"))]]
)
def test_the_address_need_not_be_in_the_certificate(tmp_path, names):
    bank, _ = issue(tmp_path, "bank", hosts=names, authority=True)
    assert_linked(make_sites(tmp_path, ["telco"]) | {"bank": replace(bank, address=free_address())})


def test_differing_rosters_are_named_on_both_sides_before_any_message(tmp_path):
    sites = make_sites(tmp_path)
    futures = [start(host(name, sites, active=name), swap) for name in sites]
    for future in futures:
        assert isinstance(future.result(), TermsError)
        assert 'active party: "' in str(future.result())


def test_differing_versions_are_named_on_both_sides(tmp_path, monkeypatch):
    current = packets.greeting
    monkeypatch.setattr(packets, "greeting", lambda *who: b"vfl\x09\x00" + current(*who)[5:])
    for error in run_all(make_sites(tmp_path), {"bank": swap, "telco": swap}).values():
        assert isinstance(error, TermsError)
        assert "protocol version differs: 2 here, 9 at" in str(error)


def test_a_message_of_the_wrong_shape_is_blamed_on_its_sender(tmp_path):
    def oversend(net):
        net.active.send(NUMBERS, np.arange(9))
        wait(net)

    for error in run_all(make_sites(tmp_path), {"bank": wait, "telco": oversend}).values():
        assert isinstance(error, PeerError)
        assert (error.party, error.kind) == ("telco", "protocol")


def test_a_taken_port_is_this_partys_error(tmp_path):
    sites = make_sites(tmp_path)
    with socket.create_server(Address.parse(sites["bank"].address, ""), reuse_port=True):
        error = start(host("bank", sites), swap).result()
    assert isinstance(error, InputError)
    assert sites["bank"].address in str(error)


def test_proxies_in_the_environment_are_ignored(tmp_path, monkeypatch):
    for variable in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(variable, f"http://{free_address()}")
    assert_linked(make_sites(tmp_path))


class Proxy:
    """Tunnels one CONNECT request to `target`. Once `cut` is set, it drops all that it is given."""

    def __init__(self, target, login=None):
        self._wanted = b"Proxy-Authorization: Basic " + base64.b64encode(login) + b"\r\n" if login else b""
        self.cut = threading.Event()
        self._server = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._tunnel, args=(Address.parse(target, ""),), daemon=True).start()

    def _tunnel(self, target):
        with self._server, self._server.accept()[0] as client:
            self.request = client.recv(1 << 16)
            if self._wanted not in self.request:
                return client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            with socket.create_connection(target) as server:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                back = threading.Thread(target=self._pump, args=(server, client), daemon=True)
                back.start()
                self._pump(client, server)
                back.join()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not self.cut.is_set():
                    sink.sendall(data)
            if not self.cut.is_set():
                sink.shutdown(socket.SHUT_WR)


def test_a_job_can_name_a_proxy_and_a_bind_address(tmp_path, monkeypatch):
    for variable in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.setenv(variable, "127.0.0.1,localhost")
    sites, inside = make_sites(tmp_path), free_address()
    proxy = Proxy(inside)
    bank = start_listening(host("bank", changed(sites, "bank", bind=inside)), swap)
    assert start(host("telco", changed(sites, "telco", proxy=proxy.address)), swap).result() == {"bank": 4}
    assert bank.result() == {"telco": 5}
    assert proxy.request.startswith(f"CONNECT {sites['bank'].address} ".encode())


@pytest.mark.parametrize("form", ["ann:p@ss:w/rd@{}", "http://ann:p%40ss%3Aw%2Frd@{}/"])
def test_a_proxy_gets_its_password(tmp_path, form):
    sites = make_sites(tmp_path)
    proxy = Proxy(sites["bank"].address, b"ann:p@ss:w/rd")
    bank = start_listening(host("bank", sites), swap)
    telco = start(host("telco", changed(sites, "telco", proxy=form.format(proxy.address))), swap)
    assert (telco.result(), bank.result()) == ({"bank": 4}, {"telco": 5})


def test_a_password_that_the_proxy_refuses_is_named_and_not_shown(tmp_path):
    sites = make_sites(tmp_path)
    proxy = Proxy(sites["bank"].address, b"ann:right")
    error = start(host("telco", changed(sites, "telco", proxy=f"ann:wrong@{proxy.address}")), swap).result()
    assert isinstance(error, InputError)
    assert f"{proxy.address} wants a user and password" in str(error)
    assert "wrong" not in str(error)


def test_names_are_looked_up_by_the_system(tmp_path):
    sites = make_sites(tmp_path)
    assert_linked(changed(sites, "bank", address=sites["bank"].address.replace("127.0.0.1", "localhost")))
    assert os.environ["GRPC_DNS_RESOLVER"] == "native"


def test_a_certificate_whose_key_may_sign_is_linked(tmp_path):
    signing, _ = issue(tmp_path / "issued", "telco", allows=["digital_signature"])
    assert_linked({**make_sites(tmp_path), "telco": signing})


@pytest.mark.slow
def test_a_link_that_is_cut_in_a_large_send_ends_both_parties(tmp_path):
    sites = make_sites(tmp_path)
    proxy = Proxy(sites["bank"].address)

    def program(net):
        swap(net)
        proxy.cut.set()
        next(iter(net.channels.values())).send(NUMBERS, np.zeros(1 << 20, np.int64))
        wait(net)

    bank = start_listening(host("bank", sites, timeout=2), program)
    telco = start(host("telco", changed(sites, "telco", proxy=proxy.address), timeout=2), program)
    assert (bank.result().party, bank.result().kind) == ("telco", "silent")
    assert (telco.result().party, telco.result().kind) == ("bank", "silent")


def test_local_runners_do_not_import_grpc():
    code = "import sys; from parties.runners import Site, Threads; sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
