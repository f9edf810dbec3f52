"""The first exchange of every command: each party compares its terms with its peers', before any data.

Assumes:  nothing; each party keeps its own terms, so no peer can change them.
Reveals:  the agreed terms to the data holders; the command and the parties' names to a dealer.
"""

import json
from collections.abc import Mapping

from parties.errors import TermsError
from parties.net import ACTIVE, DEALER, PASSIVE, Json, Message, Network
from parties.ot import vole
from parties.ot.silent import PARAMETERS
from vfl.plan.options import to_json

PROTOCOL = 5  # rises whenever two releases could not work together

_ANYONE = ACTIVE | PASSIVE | DEALER
HELLO = Message("hello", _ANYONE, _ANYONE, Json(dict[str, str], limit=1 << 16))


def shake_hands(
    net: Network, command: str, terms: Mapping[str, object], *others: Mapping[str, object]
) -> int:
    """A passive party may have `others` that it accepts too. Returns the place of those agreed, from 0."""
    public = {
        "protocol": PROTOCOL,
        "command": command,
        "parties": to_json(net.roster),
        "transfers": PARAMETERS,
        "vole": str(vole.LPN),
    }
    offers = [flat({**public, **offer}) for offer in (terms, *others)]
    with net.phase("handshake"):
        heard = {net.roster.active: net.active.recv(HELLO)} if others else {}
        place = next((place for place, offer in enumerate(offers) if offer in heard.values()), 0)
        ours = {
            name: flat(public) if net.roster.dealer in (name, net.name) else offers[place]
            for name in net.channels
        }
        for name, peer in net.channels.items():
            peer.send(HELLO, ours[name])
        for name, peer in net.channels.items():
            theirs = heard[name] if name in heard else peer.recv(HELLO)
            if found := differences(ours[name], theirs, "here", f'at "{name}"'):
                raise TermsError(
                    f'"{net.name}" and "{name}" differ: {found}. Make both sides the same, then run again.'
                )
    return place


def flat(terms: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Each term by its dotted name, spelled as JSON."""
    found: dict[str, str] = {}
    for key, value in terms.items():
        if isinstance(value, Mapping):
            found |= flat(value, f"{prefix}{key}.")
        else:
            found[f"{prefix}{key}".removesuffix(".kind")] = json.dumps(value, sort_keys=True)
    return found


def differences(ours: Mapping[str, str], theirs: Mapping[str, str], here: str, there: str) -> str:
    """Names the terms that differ; empty if none does."""
    keys = [key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]
    return "; ".join(
        f"{_shown(key)} is {_shown(ours.get(key))} {here} and {_shown(theirs.get(key))} {there}"
        for key in keys[:12]
    )


def _shown(text: str | None) -> str:
    if text in (None, "null"):
        return "not set"
    return "".join(c if c.isprintable() else "?" for c in str(text)[:200])  # a peer wrote it
