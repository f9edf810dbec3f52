"""`vfl align`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.arguments import As, AsJson, JobFile, emit, say


def command(
    job_file: JobFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Each party writes DIR/<party>/aligned.csv.")],
    count_only: Annotated[
        bool, typer.Option("--count-only", help="Learn how many IDs are common, but not which.")
    ] = False,
    only: As = None,
    as_json: AsJson = False,
) -> None:
    """Find the rows that all parties share, and show nobody the others."""
    from parties.data.links import LINKS
    from vfl.estimators.progress import watch
    from vfl.jobs import align
    from vfl.jobs.job import read_job

    job = read_job(job_file)
    with watch(only or job.roster.active, show=True) as observe:
        report = align.run(job, out, only=only, count_only=count_only, observe=observe)
    if "rows" not in report:
        say("The dealer has no part in alignment.")
    else:
        sent = ", ".join(f"{name} {size / 1e6:,.1f} MB" for name, size in report["bytes_sent"].items())
        say(f"Rows in common: {report['rows']['aligned']:,}.")
        say(f"  method: {report['method']}; time: {report['seconds']['align']:.1f} s; sent: {sent}")
        for name, rows in report["rows_read"].items():
            say(f"  {name}: {rows:,} read" + ("" if count_only else f"; wrote {out / name / align.ALIGNED}"))
        if report["method"] == "fuzzy" and job.roster.active in report["rows_read"]:
            say(f"  the strength of each link: {out / job.roster.active / LINKS}")
        say("\n".join(report["disclosure"]))
    if as_json:
        emit(report)
