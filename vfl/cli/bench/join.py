"""`vfl bench join`."""

from typing import Annotated

import typer

from vfl.cli.arguments import AsJson, emit, say


def command(
    sizes: Annotated[str, typer.Option(help="IDs a side, with commas between.")] = "10000,100000",
    columns: Annotated[int, typer.Option(min=1, max=1000, help="At each party.")] = 18,
    as_json: AsJson = False,
) -> None:
    """Measure the join of reveal = "count", which shows nobody the common IDs."""
    from vfl.bench import join, psi

    results = join.run(psi.parse_sizes(sizes), columns, say)
    say(join.describe(results))
    if as_json:
        emit({"joins": results})
