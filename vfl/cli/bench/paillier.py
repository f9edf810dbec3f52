"""`vfl bench paillier`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.arguments import AsJson, PeerPythons, emit, say


def command(
    job_file: Annotated[
        Path | None, typer.Argument(metavar="[JOB]", help="A job to run at P2; without one, generated data.")
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, max=100, help="Epochs to time; the median counts.")] = 3,
    rows: Annotated[int, typer.Option(min=200, max=1_000_000, help="Rows of generated data.")] = 23_400,
    peer_python: PeerPythons = None,
    as_json: AsJson = False,
) -> None:
    """Time a P2 epoch against element-wise phe, and the primitives against sf-heu and fate-utils."""
    from vfl.bench import paillier

    result = paillier.run(job_file, epochs=epochs, rows=rows, peer_pythons=peer_python or (), say=say)
    if as_json:
        emit(result)
    else:
        print(paillier.describe(result))
