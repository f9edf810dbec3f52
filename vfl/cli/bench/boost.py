"""`vfl bench boost`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.arguments import AsJson, PeerPythons, emit, say


def command(
    job: Annotated[
        Path | None, typer.Argument(metavar="[JOB]", help="A job with two classes; else generated rows.")
    ] = None,
    rows: Annotated[int, typer.Option(min=100, max=2_000_000, help="The most rows to train on.")] = 30_000,
    peer_rows: Annotated[
        int, typer.Option(min=100, help="The most rows for FATE, which takes minutes a tree on 30,000.")
    ] = 3_000,
    bins: Annotated[int, typer.Option(min=2, max=255, help="Bins of a column; FATE's default is 32.")] = 32,
    trees: Annotated[int, typer.Option(min=2, max=100, help="Trees to grow. The first is not counted.")] = 3,
    level: Annotated[str, typer.Option(help="P2, as FATE's; or P1, P3 or P4.")] = "P2",
    depth: Annotated[int, typer.Option(min=1, max=12, help="The depth of a tree.")] = 3,
    columns: Annotated[
        int | None,
        typer.Option(min=2, max=1000, help="Generated columns, half at each party; else 5 and 18."),
    ] = None,
    peer_python: PeerPythons = None,
    as_json: AsJson = False,
) -> None:
    """Time a SecureBoost tree, and count its bytes and rounds, beside FATE (pyfate)."""
    from vfl.bench import boost

    result = boost.run(job, rows, peer_rows, bins, trees, peer_python or [], say, level, depth, columns)
    say(boost.describe(result))
    if as_json:
        emit(result)
