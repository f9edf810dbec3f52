"""`vfl bench levels`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli import auditing
from vfl.cli.arguments import AsJson, NoAs, emit, listed, say


def command(
    job_file: Annotated[
        Path | None, typer.Argument(metavar="[JOB]", help="The job file; a bundled job by default.")
    ] = None,
    out: auditing.Out = None,
    levels: Annotated[str | None, typer.Option(metavar="P1,P2", help="Only these levels.")] = None,
    labels: auditing.Labels = 200,
    known_rows: auditing.KnownRows = None,
    rows: auditing.Rows = 6000,
    attacks: auditing.Attacks = None,
    skip: auditing.Skip = "",
    seeds: auditing.Seeds = 1,
    megabits: auditing.Megabits = 100.0,
    latency_ms: auditing.Latency = 20.0,
    only: NoAs = None,
    as_json: AsJson = False,
) -> None:
    """One job at every level: quality, cost and measured leakage."""
    from parties.runners import Processes
    from vfl.analysis.levels import bundled, examine_levels
    from vfl.audit.report import terminal
    from vfl.jobs.job import read_job

    job = None if job_file is None else read_job(job_file)
    estimator, parties = (job.estimator(), job.parties()) if job else bundled()
    result = examine_levels(
        estimator,
        parties,
        None if levels is None else listed(levels),
        lambda level: say(f"Training and attacking at {level}"),
        runner=job.runner() if job else Processes(),
        **auditing.scope(out, labels, known_rows, rows, skip, megabits, latency_ms, attacks, seeds),
    )
    (say if as_json else print)(terminal.comparison(result.audits, result.refused))
    if out:
        say(result.save(out, job.label if job else "made-up data"))
    if as_json:
        emit(result.to_json())
