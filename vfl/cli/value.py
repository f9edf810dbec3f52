"""`vfl value`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from vfl.cli.arguments import AsJson, JobFile, NoAs, emit, say

_SHOWN_COLUMNS = 10


def command(
    job_file: JobFile,
    level: Annotated[
        str | None, typer.Option(metavar="P1", help="Train at this level instead; P1 is the quickest.")
    ] = None,
    importance: Annotated[bool, typer.Option(help="Also value each column, by shuffling it.")] = True,
    only: NoAs = None,
    as_json: AsJson = False,
) -> None:
    """Measure what each passive party adds."""
    from vfl.analysis.valuation import appraise
    from vfl.jobs.job import read_job

    job = read_job(job_file)
    estimator = job.estimator().set_params(**({"level": level} if level else {}))
    result = appraise(estimator, job.parties(), importance=importance, say=lambda text: say(f"{text}..."))
    (say if as_json else print)("\n".join(_lines(result)))
    if as_json:
        emit(result)


def _lines(result: dict[str, Any]) -> Iterator[str]:
    def shown(value: float, interval: list[float]) -> str:
        return f"{value:+.4f}  (95%: {interval[0]:+.4f} to {interval[1]:+.4f})"

    yield (
        f"{result['metric']} on {result['rows']['validation']:,} validation rows: "
        f"{result['alone']:.4f} alone, {result['together']:.4f} together"
    )
    yield f"Gain: {shown(result['gain'], result['gain_interval'])}"
    yield f"\nShapley values{'' if result['exact'] else ', from sampled orders'}:"
    width = max(map(len, result["shapley"]))
    for name, value in result["shapley"].items():
        yield f"  {name:{width}}  {shown(value, result['shapley_intervals'][name])}"
    for name, columns in result["importance"].items():
        if columns:
            yield f'\nLost by shuffling a column of "{name}":'
        yield from (f"  {lost:+.4f}  {column!r}" for column, lost in list(columns.items())[:_SHOWN_COLUMNS])
        if len(columns) > _SHOWN_COLUMNS:
            yield f"  and {len(columns) - _SHOWN_COLUMNS} more, which --json lists"
