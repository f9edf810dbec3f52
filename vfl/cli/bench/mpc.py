"""`vfl bench mpc`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli import auditing
from vfl.cli.arguments import AsJson, PeerPythons, emit, listed, say


def command(
    job: Annotated[
        Path | None, typer.Argument(metavar="[JOB]", help="The job for whole runs; else generated rows.")
    ] = None,
    parts: Annotated[
        str, typer.Option(help="What to time, with commas between.")
    ] = "cheetah,transfer,step,logistic,run,link",
    steps: Annotated[
        int, typer.Option(min=1, max=10_000, help="Steps to time; for cheetah, 10 at most.")
    ] = 50,
    rows: Annotated[int, typer.Option(min=256, max=1 << 20, help="Rows of the logistic regression.")] = 8192,
    megabits: auditing.Megabits = 100.0,
    latency_ms: auditing.Latency = 20.0,
    peer_python: PeerPythons = None,
    as_json: AsJson = False,
) -> None:
    """Time, bytes and rounds on secret shares, beside spu and FATE (pyfate), and on an emulated link."""
    from vfl.bench import mpc
    from vfl.plan.link import Link

    link = Link(megabits=megabits, latency_ms=latency_ms)
    result = mpc.run(listed(parts), job, steps, rows, peer_python or [], say, link)
    say(mpc.describe(result))
    if as_json:
        emit(result)
