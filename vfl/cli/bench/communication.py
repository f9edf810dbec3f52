"""`vfl bench communication`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli import trials
from vfl.cli.arguments import AsJson, NoAs, emit, listed, say


def command(
    job_file: Annotated[
        Path | None,
        typer.Argument(metavar="[JOB]", help="The tables for selection; a generated one by default."),
    ] = None,
    data: trials.Data = None,
    parts: trials.Parts = "rounds,bytes,asynchronous,selection",
    rows: trials.Rows = 30_000,
    seeds: trials.Seeds = 5,
    only: NoAs = None,
    as_json: AsJson = False,
) -> None:
    """Rounds, bytes and time with FedBCD, compression, one-shot, asynchronous training and selection."""
    from vfl.bench.communication import run

    result = run(data, job_file, listed(parts), rows, seeds, say if as_json else print)
    if as_json:
        emit(result)
