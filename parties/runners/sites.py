"""Where each party is and how it proves who it is; from that, who listens and who dials."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from parties.errors import InputError
from parties.net import Roster
from parties.net.address import Address, Proxy
from parties.net.certificates import Certificate, Identity, read_certificate, read_identity


@dataclass(frozen=True)
class Site:
    """One party's entry in a job across hosts.

    Args:
        address: the `HOST:PORT` at which its peers reach it. A party without one dials.
        certificate: the path of its pinned certificate, self-signed or issued by an authority. It is needed
            for this party and for those that it has a link to.
        key: the path of its private key. Read only at its own site.
        bind: where it listens, if that is not `address`, as behind NAT. Read only at its own site.
        proxy: the `HOST:PORT` or `USER:PASSWORD@HOST:PORT` of an HTTP CONNECT proxy to dial through.
            Read only at its own site.
    """

    address: str | None = None
    certificate: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None
    bind: str | None = None
    proxy: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Routes:
    """One party's links, with every file read and checked."""

    identity: Identity
    pinned: dict[str, Certificate]  # of each neighbour
    dialled: dict[str, Address]
    callers: list[str]
    bind: Address | None  # None if there are no callers
    proxy: Proxy | None


def plan_routes(name: str, roster: Roster, sites: Mapping[str, Site]) -> Routes:
    site, neighbours = sites[name], roster.neighbours(name)
    certificates = {party: _certificate(party, sites[party]) for party in (name, *neighbours)}
    owners: dict[bytes, str] = {}
    for party, certificate in certificates.items():
        if (first := owners.setdefault(certificate.pem, party)) != party:
            raise InputError(f'Parties "{first}" and "{party}" have the same certificate. Give each its own.')
    if site.key is None:
        raise InputError(
            f'Party "{name}" runs here, so it needs its `key`. Make one with `vfl keygen {name}`.'
        )
    identity = read_identity(certificates[name], Path(site.key))
    dialled, callers = {}, []
    for peer in neighbours:
        listener = _listener(name, peer, roster, sites)
        certificates[name].check_use(listens=listener == name)
        certificates[peer].check_use(listens=listener == peer)
        if listener == peer:
            dialled[peer] = Address.parse(sites[peer].address or "", f'The address of party "{peer}"')
        else:
            callers.append(peer)
    bind = (
        Address.parse(site.bind or site.address or "", f'Where party "{name}" listens') if callers else None
    )
    proxy = Proxy.parse(str(site.proxy), f'The proxy of party "{name}"') if site.proxy else None
    return Routes(identity, {peer: certificates[peer] for peer in neighbours}, dialled, callers, bind, proxy)


def _certificate(party: str, site: Site) -> Certificate:
    if site.certificate is None:
        raise InputError(
            f'Party "{party}" has no `certificate`, which a run across hosts needs. '
            f"Its owner makes one with `vfl keygen {party}`."
        )
    return read_certificate(Path(site.certificate), party)


def _listener(a: str, b: str, roster: Roster, sites: Mapping[str, Site]) -> str:
    """The end of a link that has an address. Where both have: the dealer, else the active party."""
    for party in (roster.dealer, roster.active, *roster.passives):
        if party is not None and party in (a, b) and sites[party].address:
            return party
    raise InputError(
        f'Neither "{a}" nor "{b}" has an `address`. Give one to the party that can open a port, '
        'such as address = "127.0.0.1:7001".'
    )
