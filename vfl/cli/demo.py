"""`vfl demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from parties.errors import InputError
from vfl.cli.arguments import AsJson, emit, say

STORY = """\
A clinic holds diagnoses and a few measurements; a lab holds more measurements of mostly the same patients
(the Wisconsin breast cancer data). Each runs in its own process. They find their common patients privately,
and train a model whose gradients are protected by 2048-bit Paillier.
"""


def command(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the tables, the job and the model here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Align, train and predict on bundled real data."""
    from vfl.jobs.demo import write_demo
    from vfl.jobs.job import read_job
    from vfl.jobs.report import summary

    if out is not None and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder, and the demo replaces nothing. Name a new one.")
    say(STORY)
    with tempfile.TemporaryDirectory(prefix="vfl-demo-") as scratch:
        folder = out or Path(scratch)
        job = read_job(write_demo(folder))
        model = job.estimator().fit(job.parties(), runner=job.runner(), out=folder / "run", progress=True)
        scores = model.predict(
            {name: folder / f"{name}_new.csv" for name in model.parts_}, runner=job.runner()
        )
    say(f"\nScores for new patients, the first of whom the lab does not know:\n{scores.head(4).round(4)}\n")
    say(summary(model.report_, job.roster.active))
    if out is None:
        say("For all that each party learns, run vfl demo --out DIR, and read DIR/run/clinic/disclosure.txt.")
    else:
        say(f"All that each party learns is in {out / 'run' / 'clinic' / 'disclosure.txt'}.")
    if as_json:
        emit(model.report_)
