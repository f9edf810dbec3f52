"""`vfl bench mpc`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.arguments import AsJson, PeerPythons, emit, listed, say


def command(
    job: Annotated[
        Path | None, typer.Argument(metavar="[JOB]", help="The job to run at P1 and P3; else generated rows.")
    ] = None,
    parts: Annotated[str, typer.Option(help="What to time, with commas between.")] = "step,logistic,run",
    steps: Annotated[int, typer.Option(min=1, max=10_000, help="Steps of the network.")] = 50,
    rows: Annotated[int, typer.Option(min=256, max=1 << 20, help="Rows of the logistic regression.")] = 8192,
    peer_python: PeerPythons = None,
    as_json: AsJson = False,
) -> None:
    """Time, bytes and rounds of a step on secret shares, beside spu and FATE (pyfate)."""
    from vfl.bench import mpc

    result = mpc.run(listed(parts), job, steps, rows, peer_python or [], say)
    say(mpc.describe(result))
    if as_json:
        emit(result)
