"""`vfl bench split`."""

from typing import Annotated

import typer

from vfl.cli import trials
from vfl.cli.arguments import AsJson, emit, say


def command(
    data: trials.Data = None,
    rows: trials.Rows = 60_000,
    epochs: Annotated[int, typer.Option(min=1, max=100, help="That are timed in each run.")] = 2,
    as_json: AsJson = False,
) -> None:
    """Time an epoch of a small convolutional network at P1, beside plain torch."""
    from vfl.bench import split

    result = split.run(data, rows, epochs)
    say(split.describe(result))
    if as_json:
        emit(result)
