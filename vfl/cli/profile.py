"""`vfl profile`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vfl.cli.arguments import As, AsJson, JobFile, emit, say


def command(
    job_file: JobFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Each party writes DIR/<party>/profile.html.")],
    bins: Annotated[int | None, typer.Option(help="The most bins of a column; the job's, or 10.")] = None,
    only: As = None,
    as_json: AsJson = False,
) -> None:
    """Describe each column, and how the parties' columns relate, before training."""
    from parties.errors import InputError
    from vfl.analysis.profiles import profile
    from vfl.jobs.job import read_job

    job = read_job(job_file)
    with job.preparing(only):
        parties = job.parties(only)
        if "align" not in job.estimator().parameter_names():
            raise InputError(f'model = "{job.model}" aligns no rows, and a profile is of common rows.')
    keys = ("bins", "task", "align", "id_format", "allow_small_batches")
    settings: dict[str, Any] = {key: job.settings[key] for key in keys if key in job.settings} | (
        {} if bins is None else {"bins": bins}
    )
    if (loss := job.estimator().terms().loss) and loss.sets_metric:  # which only those of a number do
        settings["task"] = "regression"
    profiles = profile(parties, runner=job.runner(only), out=out, progress=True, **settings)
    for name, found in profiles.items():
        say(f'The profile of "{name}" is {out / name / "profile.html"}, which also says who learned what.')
        for column, reason in found.weak_columns().items():
            say(f"  Consider dropping {column!r}: {reason}.")
    if as_json:
        emit({name: found.to_json() for name, found in profiles.items()})
