"""Addresses as users write them: `host:port`, with an IPv6 host in brackets."""

import base64
import ipaddress
import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import unquote_to_bytes

from parties.errors import InputError

_FORM = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]+)):([0-9]{1,5})")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, what: str, *, lowest_port: int = 1) -> Self:
        match = _FORM.fullmatch(text)
        if not match or not lowest_port <= int(match[3]) <= 65535:
            raise InputError(f'{what} is "{text}". Write it as HOST:PORT, such as "127.0.0.1:7001".')
        return cls(match[1] or match[2], int(match[3]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Proxy:
    """An HTTP CONNECT proxy, written `[http://][USER:PASSWORD@]HOST:PORT`."""

    address: Address
    authorization: str | None = field(default=None, repr=False)  # the value of Proxy-Authorization

    @classmethod
    def parse(cls, text: str, what: str) -> Self:
        login, _, place = re.sub(r"(?i)^http://", "", text).rpartition("@")
        try:
            address = Address.parse(place.removesuffix("/"), what)
        except InputError:
            address = None  # its error quotes the text, which may hold a password
        if address is None or re.match(r"\w+://", login):
            raise InputError(
                f"{what} is not valid. Write it as HOST:PORT or USER:PASSWORD@HOST:PORT. "
                "It must be a plain HTTP proxy."
            )
        return cls(address, f"Basic {base64.b64encode(unquote_to_bytes(login)).decode()}" if login else None)
