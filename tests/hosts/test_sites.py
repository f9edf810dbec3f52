"""Keys, certificates and addresses are checked at home, before any connection."""

import stat
import traceback

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from parties.errors import InputError
from parties.net.address import Address
from parties.net.certificates import write_identity
from parties.runners import Hosts
from tests.hosts.sites import changed, host, issue, make_sites


@pytest.fixture
def sites(tmp_path):
    return make_sites(tmp_path)


def test_a_key_is_private_and_never_replaced_unasked(tmp_path):
    first = write_identity("bank", tmp_path / "keys")
    assert stat.S_IMODE(first.key_path.stat().st_mode) == 0o600
    assert b"PRIVATE" not in repr(first).encode()
    with pytest.raises(InputError, match="--overwrite"):
        write_identity("bank", tmp_path / "keys")
    assert first.key_path.read_bytes() == first.key
    assert write_identity("bank", tmp_path / "keys", overwrite=True).key != first.key


@pytest.mark.parametrize("name", ["", "../bank", "a/b", ".", "a\nb", "x" * 65, "\udc80"])
def test_a_name_cannot_leave_its_folder(tmp_path, name):
    with pytest.raises(InputError, match="cannot name a party"):
        write_identity(name, tmp_path / "keys")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("whose", ["bank", "telco"])
@pytest.mark.parametrize(("days", "text"), [((-9, -1), "expired on"), ((1, 9), "clock")])
def test_a_certificate_out_of_date_is_refused(tmp_path, sites, whose, days, text):
    old, _ = issue(tmp_path / "old", whose, days=days)
    with pytest.raises(InputError, match=f"{whose}.crt.*{text}"):
        host("bank", changed(sites, whose, certificate=old.certificate, key=old.key)).check()


def test_mixed_up_files_are_named(tmp_path, sites):
    bank, telco = sites.values()
    for name, fields, text in [
        ("telco", {"certificate": bank.certificate}, 'certificate of "bank", not of "telco"'),
        ("telco", {"certificate": None}, "no `certificate`"),
        ("telco", {"certificate": tmp_path / "absent.crt"}, "Cannot read the certificate"),
        ("telco", {"certificate": telco.key}, "not a certificate"),
        ("bank", {"key": telco.key}, "not the key of"),
        ("bank", {"key": bank.certificate}, "not a private key"),
        ("bank", {"key": None}, "needs its `key`"),
        ("bank", {"address": None}, 'Neither "bank" nor "telco"'),
        ("bank", {"address": "7001"}, "HOST:PORT"),
    ]:
        with pytest.raises(InputError, match=text):
            host("bank", changed(sites, name, **fields)).check()


def test_unfit_certificates_of_other_tools_are_named(tmp_path, sites):
    weak, _ = issue(tmp_path, "weak", key=rsa.generate_private_key(65537, 1024))
    server, (_, key, _) = issue(tmp_path, "server", usages=[ExtendedKeyUsageOID.SERVER_AUTH])
    for site, text in [(weak, "2048"), (server, "clientAuth")]:
        with pytest.raises(InputError, match=text):
            host("bank", {**sites, "telco": site}).check()
    with pytest.raises(InputError, match="same certificate"):
        host("bank", {"bank": server, "telco": server}).check()
    server.key.write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"x"))
    )
    with pytest.raises(InputError, match="passphrase"):
        host("bank", {**sites, "bank": server}).check()


@pytest.mark.parametrize("here", ["bank", "telco"])
@pytest.mark.parametrize("whose", ["bank", "telco"])
def test_a_key_that_may_not_sign_is_named_at_both_sites(tmp_path, sites, here, whose):
    unfit, _ = issue(tmp_path / "issued", whose, allows=["key_encipherment", "key_agreement"])
    with pytest.raises(InputError, match=f"{whose}.crt.*digitalSignature"):
        host(here, changed(sites, whose, certificate=unfit.certificate, key=unfit.key)).check()


@pytest.mark.parametrize("proxy", ["ann:hunter2@proxy", "ann:hunter2", "socks5://ann:hunter2@proxy:1080"])
def test_no_error_shows_a_proxys_password(sites, proxy):
    with pytest.raises(InputError, match="USER:PASSWORD@HOST:PORT") as caught:
        host("telco", changed(sites, "telco", proxy=proxy)).check()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_no_repr_shows_a_proxys_password(sites):
    hosts = host("telco", changed(sites, "telco", proxy="ann:hunter2@proxy:3128"))
    routes = hosts.check()
    assert (routes.proxy.address, routes.proxy.authorization) == (("proxy", 3128), "Basic YW5uOmh1bnRlcjI=")
    assert "hunter2" not in repr(hosts)
    assert "YW5u" not in repr(routes)


def test_a_host_is_given_its_own_party_alone_in_its_role(sites):
    hosts = host("telco", sites)
    assert hosts.roster({"telco": "passive"}).names == ("bank", "telco")
    for given in ({"telco": "active"}, {"bank": "active"}, {"bank": "active", "telco": "passive"}):
        with pytest.raises(InputError, match="telco"):
            hosts.roster(given)
    with pytest.raises(InputError, match='Did you mean "telco"'):
        Hosts("telko", sites, active="bank")
    with pytest.raises(InputError, match="timeout"):
        Hosts("bank", sites, active="bank", timeout=float("nan"))


@pytest.mark.parametrize(
    ("text", "loopback"),
    [
        ("127.0.0.1:1", True),
        ("[::1]:80", True),
        ("localhost:80", True),
        ("0.0.0.0:80", False),
        ("a.b:9", False),
    ],
)
def test_addresses(text, loopback):
    address = Address.parse(text, "It")
    assert (str(address), address.is_loopback) == (text, loopback)


@pytest.mark.parametrize(
    "text", ["", "host", ":80", "host:0", "host:65536", "unix:/x:1", "::1:80", "http://a:1"]
)
def test_what_is_no_address(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        Address.parse(text, "It")
