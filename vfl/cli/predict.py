"""`vfl predict`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.arguments import As, AsJson, Data, Fallback, JobOption, ModelFolder, Threshold, emit, say


def command(
    folder: ModelFolder,
    data: Data = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The active party's scores, as CSV.")
    ] = None,
    job_file: JobOption = None,
    only: As = None,
    fallback: Fallback = False,
    alone: Annotated[
        bool, typer.Option("--alone", help="Score one party's file with its own model, and no partner.")
    ] = False,
    as_json: AsJson = False,
    explain: Annotated[
        bool,
        typer.Option(
            "--explain", help="Add each party's contribution, and the reasons. All parties give it."
        ),
    ] = False,
    threshold: Threshold = None,
) -> None:
    """Score every row of the active party's file."""
    from vfl.jobs.scoring import deal_if_dealer, predict_files, read_job_for

    job, result = read_job_for(job_file, only), {"rows": dict[str, int]()}
    if not deal_if_dealer(job, only, "predict"):
        result = predict_files(
            folder,
            data or [],
            out,
            job,
            only,
            fallback=fallback,
            alone=alone,
            explain=explain,
            threshold=threshold,
        )
    if counts := result["rows"]:
        say(f"Wrote {out}: {', '.join(f'{count:,} {status}' for status, count in counts.items())}.")
    if as_json:
        emit(result)
