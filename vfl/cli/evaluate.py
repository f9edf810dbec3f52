"""`vfl evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.arguments import As, AsJson, Data, JobOption, ModelFolder, Threshold, emit, say


def command(
    folder: ModelFolder,
    data: Data = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="OUT", help="The active party writes OUT/report.html and report.json."),
    ] = None,
    segment: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Give the metrics for each value of this column too.")
    ] = None,
    threshold: Threshold = None,
    job_file: JobOption = None,
    only: As = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on rows for which the active party has labels."""
    from vfl.jobs.scoring import deal_if_dealer, evaluate_files, read_job_for

    job, result = read_job_for(job_file, only), dict[str, object]()
    if not deal_if_dealer(job, only, "evaluate"):
        evaluation = evaluate_files(folder, data or [], out, job, only, segment=segment, threshold=threshold)
        say("\n".join([repr(evaluation), *evaluation.notes]))
        if out and evaluation.metrics:
            say(f"The report is {evaluation.save(out)}.")
        result = evaluation.to_json()
    if as_json:
        emit(result)
