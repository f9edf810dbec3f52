"""`vfl audit`."""

from typing import Annotated

import typer

from parties.errors import InputError
from vfl.cli import auditing
from vfl.cli.arguments import AsJson, JobFile, NoAs, emit, listed, say


def command(
    job_file: JobFile,
    out: auditing.Out = None,
    sweep: Annotated[
        str | None,
        typer.Option(
            metavar="DEFENCE=V1,V2", help="Audit at each strength of a defence, as gaussian=0.5,2,8."
        ),
    ] = None,
    owner: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose defence is swept; the active party's by default."),
    ] = None,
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
    """Train, then attack each party's recorded view."""
    if owner and sweep is None:
        raise InputError("--owner names the party whose defence is swept. Add --sweep, or leave it out.")
    swept = None if sweep is None else _parse(sweep)
    from vfl.audit import examine, examine_sweep
    from vfl.audit.report import terminal
    from vfl.audit.report.page import page
    from vfl.jobs.job import read_job
    from vfl.review.pages import write_report

    job = read_job(job_file)
    scope = auditing.scope(out, labels, known_rows, rows, skip, megabits, latency_ms, attacks, seeds)
    scope |= {"runner": job.runner(), "progress": True}
    result: dict[str, object]
    if swept:
        audits = examine_sweep(job.estimator(), job.parties(), *swept, owner=owner, **scope)
        result, point = {"sweep": [audit.to_json() for audit in audits]}, audits[0].report["sweep"]
        title = f"What the {point['kind']} defence of “{point['party']}” buys at {audits[0].report['level']}"
    else:
        audits = [examine(job.estimator(), job.parties(), **scope)]
        result, title = audits[0].to_json(), f"What training at {audits[0].name} leaks"
    tables = [*([] if swept else [terminal.attacks(audits[0])]), terminal.comparison(audits)]
    (say if as_json else print)("\n\n".join(tables))
    if out:
        say(write_report(out, "audit", result, page(title, job.label, audits)))
    if as_json:
        emit(result)


def _parse(sweep: str) -> tuple[str, list[float]]:
    kind, _, text = sweep.partition("=")
    try:
        values = [int(value) if value.isdecimal() else float(value) for value in listed(text)]
    except ValueError:
        values = []
    if not values:
        raise InputError(f'--sweep "{sweep}" is not a defence with numbers. Write it as gaussian=0.5,2,8.')
    return kind, values
