"""From the arguments of `vfl predict` and `vfl serve` to a model, its parties' files and a runner."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parties.data import write_csv
from parties.data.read.database import file_of, is_url
from parties.errors import InputError
from parties.runners import Processes, Runner
from vfl.estimators import load
from vfl.estimators.base import Estimator
from vfl.estimators.fitted import NewRows
from vfl.jobs.job import Job, read_job
from vfl.runtime.dealer import dealer_program

if TYPE_CHECKING:
    from vfl.review.evaluation import Evaluation


@dataclass(frozen=True)
class Deployment:
    model: Estimator
    parties: dict[str, NewRows]  # of those that run here
    runner: Runner


def read_job_for(job: Path | None, only: str | None) -> Job | None:
    if only is not None and job is None:
        raise InputError("--as needs the parties' addresses and keys. Add --job JOB.")
    return None if job is None else read_job(job)


def deal_if_dealer(job: Job | None, only: str | None, command: str) -> bool:
    """Runs a dealer that was started with `--as`. It needs no model and no data."""
    if job is None or only is None or only != job.roster.dealer:
        return False
    job.runner(only).run(job.roster, {only: partial(dealer_program, command, False)})
    return True


def deploy(folder: Path, data: Sequence[str], job: Job | None, only: str | None) -> Deployment:
    """`data` holds `NAME=FILE` pairs. A job's keys for reading a file replace those of training."""
    model, files = load(folder, party=only), _files(data)
    if only is not None and set(files) != {only}:
        raise InputError(f"With --as {only}, give that party's file and no other: --data {only}=FILE.")
    if job and only:
        model = model.trained_by(job.roster)
    is_hidden = all(each.terms_.align.hides_rows for each in (model, *model.staged_))
    if job and job.settings.get("align", {}).get("reveal") == "count" and not is_hidden:
        raise InputError(
            f'{job.path} has reveal = "count", and a model in {folder} was trained without it, so '
            "scoring would show who is asked about. Train with this job into a new folder, or remove it."
        )
    keys = {name: job.own_keys(name) for name in files if job and name in job.sections}
    parties = {name: NewRows(file, keys.get(name, {})) for name, file in files.items()}
    model.requests(parties)  # wrong names and keys are refused before any link is made
    return Deployment(model, parties, job.runner(only) if job else Processes())


def predict_files(
    folder: Path,
    data: Sequence[str],
    out: Path | None,
    job: Job | None,
    only: str | None,
    *,
    fallback: bool,
    alone: bool,
    explain: bool = False,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Writes the scores, if this machine gets any. Returns the `rows` of each status, and any `drift`."""
    with job.preparing(only) if job and not alone else nullcontext():
        setup = deploy(folder, data, job, only)
        scores_here = alone or setup.model.scores_at(only)
        if alone and len(setup.parties) != 1:
            raise InputError("--alone scores one party's file. Give one --data NAME=FILE.")
        if alone and explain:
            raise InputError("--explain is for scores that the parties make together. Remove it, or --alone.")
        if scores_here and out is None:
            raise InputError("Say where the scores go: --out scores.csv.")
        if out and any(out.resolve() == file_of(party.data) for party in setup.parties.values()):
            raise InputError(f"--out {out} is also an input file. Write the scores to another.")
    # A user's own kind of model may take neither.
    asked: dict[str, Any] = ({"explain": True} if explain else {}) | (
        {} if threshold is None else {"threshold": threshold}
    )
    if alone:
        scores = setup.model.predict_alone(*next(iter(setup.parties.items())), **asked)
    else:
        scores = setup.model.predict(
            setup.parties, runner=setup.runner, fallback=fallback, progress=True, **asked
        )
    if not (scores_here and out):
        return {"rows": {}}
    write_csv(scores, out)
    counts = {str(status): int(count) for status, count in scores["status"].value_counts().items()}
    return {"rows": counts} | ({"drift": drift} if (drift := scores.attrs.get("drift")) else {})


def evaluate_files(
    folder: Path,
    data: Sequence[str],
    out: Path | None,
    job: Job | None,
    only: str | None,
    *,
    segment: str | None,
    threshold: float | None,
) -> "Evaluation":
    from vfl.review.pages import check_folder

    with job.preparing(only) if job else nullcontext():
        setup = deploy(folder, data, job, only)
        if out and setup.model.scores_at(only):
            check_folder(out)
    return setup.model.evaluate(
        setup.parties, segment=segment, threshold=threshold, runner=setup.runner, progress=True
    )


def _files(data: Sequence[str]) -> dict[str, Path | str]:
    files: dict[str, Path | str] = {}
    for pair in data:
        name, _, file = pair.partition("=")
        if is_url(pair) or "://" in name or (not name and is_url(file)):  # which may hold a password
            raise InputError("--data takes NAME=URL. Put the party's name before the database's URL.")
        if not name or not file:
            raise InputError(f'--data takes NAME=FILE, as in --data bank=new.csv; "{pair}" is not that.')
        if name in files:
            raise InputError(f'--data names "{name}" twice. Give each party one file.')
        files[name] = file if is_url(file) else Path(file).expanduser()
    return files
