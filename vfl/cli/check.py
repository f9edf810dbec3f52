"""`vfl check`."""

from vfl.cli import auditing
from vfl.cli.arguments import As, AsJson, JobFile, emit


def command(
    job_file: JobFile,
    only: As = None,
    megabits: auditing.Megabits = 100.0,
    latency_ms: auditing.Latency = 20.0,
    as_json: AsJson = False,
) -> None:
    """Check a job and its files offline: column types, who learns what, and the cost."""
    from parties.errors import InputError
    from vfl.jobs.check import check, to_json
    from vfl.jobs.findings import describe
    from vfl.jobs.job import read_job
    from vfl.plan.link import Link

    found = check(read_job(job_file), only, Link(megabits=megabits, latency_ms=latency_ms))
    if as_json:
        emit(to_json(found))
    else:
        print(describe(found), flush=True)
    if found.problems:
        raise InputError("\n".join(found.problems))
