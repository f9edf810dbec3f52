"""`vfl bench serve`."""

from pathlib import Path
from typing import Annotated

import typer

from parties.errors import InputError
from vfl.cli.arguments import AsJson, emit, say


def command(
    job_file: Annotated[
        Path | None, typer.Argument(metavar="[JOB]", help="A job; else generated data.")
    ] = None,
    level: Annotated[
        str | None, typer.Option(help="Replaces the job's level; P2 for generated data.")
    ] = None,
    tls: Annotated[bool, typer.Option("--tls", help="Link the parties as hosts are, on loopback.")] = False,
    seconds: Annotated[float, typer.Option(min=0.01, max=600, help="How long each case runs.")] = 3.0,
    as_json: AsJson = False,
    latency_ms: Annotated[
        float, typer.Option(min=0, help="Emulate a link with this round trip. It implies --tls.")
    ] = 0.0,
    requests: Annotated[int, typer.Option(min=0, help="Also report memory over this many requests.")] = 0,
    hidden: Annotated[
        int | None,
        typer.Option(
            min=3000, max=2_000_000, metavar="ROWS", help='Compare reveal = "count" with "ids" at P4.'
        ),
    ] = None,
) -> None:
    """Time `vfl serve` for one ID and for 1,000, under one client and eight."""
    from vfl.bench import serve

    result: object
    if hidden is None:
        say(serve.table(result := serve.run(job_file, level, tls, seconds, say, latency_ms, requests)))
    elif job_file or level or requests:
        raise InputError("--hidden serves generated data at P4. Leave the job, --level and --requests out.")
    else:
        say(serve.describe_hidden(result := serve.compare_hidden(hidden, tls, seconds, say, latency_ms)))
    if as_json:
        emit(result)
