"""`vfl train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vfl.cli.arguments import As, AsJson, JobFile, emit, say


def command(
    job_file: JobFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Each party writes under DIR/<party>/.")],
    only: As = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the newest common checkpoint.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a finished model in DIR.")] = False,
    as_json: AsJson = False,
    init: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Start from the model in this folder.")
    ] = None,
) -> None:
    """Align the parties' rows, then train."""
    from parties.data.read.source import check_limits
    from parties.party import Holder
    from vfl.estimators import load
    from vfl.jobs.job import read_job
    from vfl.jobs.report import summary

    job = read_job(job_file)
    with job.preparing(only):
        parties = job.parties(only)
        start: dict[str, Any] = (
            {"init": load(init, party=only)} if init and not (only and only == job.roster.dealer) else {}
        )
    for party in parties if only is None else ():  # before a process is started for each
        if isinstance(party, Holder):
            check_limits(party.data, party.spec)
    model = job.estimator().fit(
        parties, runner=job.runner(only), out=out, resume=resume, overwrite=overwrite, progress=True, **start
    )
    say(summary(model.report_, job.roster.active))
    for name in model.parts_:
        say(f'The part of "{name}" is in {out / name}; disclosure.txt there says who learned what.')
    if as_json:
        emit(model.report_)
