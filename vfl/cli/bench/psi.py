"""`vfl bench psi`."""

from typing import Annotated

import typer

from vfl.cli.arguments import AsJson, PeerPythons, emit, say


def command(
    sizes: Annotated[
        str, typer.Option(help="IDs a side, with commas between: numbers, or powers such as 2^14.")
    ] = "2^14,2^17,2^20",
    peers: Annotated[
        str, typer.Option(help='The peers to run, if they are installed; or "none".')
    ] = "spu-rr22,spu-kkrt,spu-ecdh,openmined",
    peer_python: PeerPythons = None,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="Runs of each; the median is reported.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Time alignment from CSV to CSV, beside spu and openmined.psi."""
    from vfl.bench import psi

    result = psi.run(psi.parse_sizes(sizes), psi.parse_peers(peers), peer_python or [], repeats, say)
    say(psi.table(result))
    if as_json:
        emit(result)
