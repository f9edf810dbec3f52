"""`vfl bench tables`: the time and memory of reading and preparing a table."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.arguments import AsJson, emit, say


def command(
    rows: Annotated[int, typer.Option(min=1, help="Rows of the generated table.")] = 1_000_000,
    columns: Annotated[int, typer.Option(min=2, help="Its columns, the ID included.")] = 50,
    data: Annotated[Path | None, typer.Option(help="A CSV file to use instead.")] = None,
    id_column: Annotated[str, typer.Option(help="That file's ID column.")] = "id",
    repeats: Annotated[int, typer.Option(min=1, help="Runs of each reader; the best counts.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Read and prepare a large table, beside pandas.read_csv."""
    from vfl.bench.tables import run

    say(f"Timing both readers on {data or 'a generated table'} ...")
    result = run(rows, columns, data, id_column, repeats)
    seconds, ratios = result.seconds, result.ratios
    size = {name: f"{count / 1e6:,.0f} MB" for name, count in result.bytes.items()}
    say(f"{result.rows:,} rows of {result.columns:,} columns, {size['table']} as a DataFrame")
    say(f"pandas.read_csv   {seconds['pandas']:6.2f} s, peak {size['pandas_peak']}")
    say(f"read and prepare  {seconds['vfl']:6.2f} s, peak {size['vfl_peak']}, {result.features:,} features")
    say(f"That is {ratios['time']:.1f} times the time, and {ratios['memory']:.1f} times the table's memory.")
    if as_json:
        emit(result)
