"""`vfl bench fedavg`: horizontal learning beside its paper and a bare torch loop."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.arguments import AsJson, emit, listed, say


def command(
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="MNIST as .npz; by default small bundled digits.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Only FedAvg with B = 10 on IID clients.")] = False,
    parts: Annotated[str, typer.Option(help="Which parts to run.")] = "rounds,overhead,robust",
    random_state: Annotated[int, typer.Option(min=0, help="Seeds partitions, weights and sampling.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Count FedAvg's and FedSGD's rounds to 97%, time the simulation, and attack the robust rules."""
    from vfl.bench.fedavg import run

    result = run(data, listed(parts), say, quick, random_state)
    if as_json:
        emit(result)
