"""`vfl keygen`: a party's key and certificate."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.arguments import AsJson, emit, say


def command(
    name: Annotated[str, typer.Argument(help="The party's name, as in the job file.")],
    out: Annotated[Path, typer.Option(help="The folder for NAME.key and NAME.crt.")],
    days: Annotated[int, typer.Option(help="How long the certificate is valid.")] = 730,
    host: Annotated[
        list[str] | None,
        typer.Option(help="A DNS name or IP address, only for the HTTPS certificate of `vfl serve`."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing pair.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a private key and a certificate, for runs across hosts."""
    from parties.net.certificates import write_identity

    identity = write_identity(name, out, days=days, hosts=host or (), overwrite=overwrite)
    certificate = identity.certificate
    made = {
        "key": str(identity.key_path),
        "certificate": str(certificate.path),
        "fingerprint": certificate.fingerprint,
        "expires": f"{certificate.leaf.not_valid_after_utc:%Y-%m-%d}",
    }
    say(
        "Wrote {key}: keep it on this host.\n"
        "Wrote {certificate}, valid until {expires}: give it to your partners.\n"
        "Its SHA-256 fingerprint, for them to compare: {fingerprint}".format(**made)
    )
    if as_json:
        emit(made)
