"""What a profile and an evaluation cost beside training, on a job's rows and on many copies of them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np

from parties.party import Holder
from vfl.analysis.profiles import profile
from vfl.analysis.valuation_rows import Pool
from vfl.bench.trials import Say
from vfl.estimators.base import Estimator
from vfl.jobs.job import read_job


class Result(TypedDict):
    train_seconds: float
    seconds: dict[str, list[float]]  # on the job's rows, and on the copies
    over_training: dict[str, float]
    growth: dict[str, float]  # the time on the copies, over that on the rows
    copies: int


def run(job_file: Path, copies: int, say: Say) -> Result:
    """Every party shares its statistics, which is the dearest profile. Parties are threads throughout."""
    job = read_job(job_file)
    model = job.estimator()
    pools = [Pool(party, model.terms()) for party in job.parties() if isinstance(party, Holder)]
    dealers = [party for party in job.parties() if not isinstance(party, Holder)]
    say("Training")
    training = _timed(partial(model.fit, [*_copied(pools, 1), *dealers], progress=False))
    seconds: dict[str, list[float]] = {"profile": [], "evaluate": []}
    for count in (1, copies):
        say(f"Profiling and evaluating {count} times the rows")
        parties = _copied(pools, count)
        seconds["profile"].append(_timed(partial(profile, parties, progress=False)))
        seconds["evaluate"].append(_timed(partial(_report, model, parties)))
    return {
        "train_seconds": training,
        "seconds": seconds,
        "over_training": {name: once / training for name, (once, _) in seconds.items()},
        "growth": {name: many / once for name, (once, many) in seconds.items()},
        "copies": copies,
    }


def describe(result: Result) -> str:
    lines = [
        f"{name}: {once:.1f} s, or {result['over_training'][name]:.2f} of training; "
        f"on {result['copies']} times the "
        f"rows {many:.1f} s, or {result['growth'][name]:.1f} times as long"
        for name, (once, many) in result["seconds"].items()
    ]
    return "\n".join([f"training: {result['train_seconds']:.1f} s", *lines])


def _copied(pools: Sequence[Pool], copies: int) -> list[Holder]:
    parties = []
    for pool in pools:
        ids = pool.table.ids.to_pylist()
        rows = np.flatnonzero([each is not None for each in ids])
        party = pool.take(
            np.tile(rows, copies), [f"{copy} {ids[row]}" for copy in range(copies) for row in rows]
        )
        party.spec = replace(party.spec, share=["statistics", "drift"])
        parties.append(party)
    return parties


def _report(model: Estimator, parties: list[Holder]) -> str:
    return model.evaluate(parties, progress=False).to_html()


def _timed(task: Callable[[], object]) -> float:
    began = time.perf_counter()
    task()
    return time.perf_counter() - began
