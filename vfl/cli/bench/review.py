"""`vfl bench review`."""

from typing import Annotated

import typer

from vfl.cli.arguments import AsJson, JobFile, emit, say


def command(
    job_file: JobFile,
    copies: Annotated[int, typer.Option(min=2, max=100, help="Of the rows, to see how the time grows.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Time a profile and an evaluation beside the job's training."""
    from vfl.bench import review

    result = review.run(job_file, copies, say)
    say(review.describe(result))
    if as_json:
        emit(result)
