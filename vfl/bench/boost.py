"""The cost of one more tree, beside FATE's SecureBoost on the same table with the same settings.

Every party is a process of its own, and all share this machine's cores. The first tree is left out of
both sides' times, since it bears the start-up. Bytes and rounds are a whole run's, over its trees.
"""

import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from parties.crypto.paillier import backend
from parties.errors import InputError
from parties.party import ActiveParty, PassiveParty
from parties.runners import Processes
from parties.workers import cores
from vfl.bench.peers import find_peer, run_peer
from vfl.bench.trials import Say
from vfl.estimators.boost import SecureBoost
from vfl.jobs.job import read_job
from vfl.levels import LEVELS
from vfl.objectives.metrics import auc

DEPTH, KEY_BITS, LEARNING_RATE, L2 = 3, 2048, 0.3, 0.1  # the last two are FATE's defaults
ACTIVE_COLUMNS, PASSIVE_COLUMNS = 5, 18
SQUIRREL_BYTES = 3100  # a row and tree, as published for depth 4 and 20 columns of 16 bins


@dataclass(frozen=True)
class Dataset:
    active: NDArray[np.float64]
    passive: NDArray[np.float64]
    y: NDArray[np.int64]

    def first(self, rows: int) -> "Dataset":
        return Dataset(self.active[:rows], self.passive[:rows], self.y[:rows])


class Trees(TypedDict):
    """One library's time for its first tree and for each further one, and its training AUC."""

    rows: int
    first_seconds: float
    seconds: float
    rows_per_second: float
    auc: float
    bytes: NotRequired[float]  # vfl's, for each tree
    bytes_per_row: NotRequired[float]  # and tree
    rounds: NotRequired[float]
    version: NotRequired[str]  # FATE's


@dataclass
class Result:
    cores: int
    backend: str
    key_bits: int
    depth: int
    bins: int
    columns: int
    vfl: Trees
    fate: Trees | None = None
    vfl_on_peer_rows: Trees | None = None
    ratio: float | None = None
    ratio_on_peer_rows: float | None = None
    level: str = "P2"


@dataclass(frozen=True)
class _FateReport:
    version: str
    seconds: list[float]
    auc: float


def run(
    job: Path | None,
    rows: int,
    peer_rows: int,
    bins: int,
    trees: int,
    pythons: Sequence[Path],
    say: Say,
    level: str = "P2",
    depth: int = DEPTH,
    columns: int | None = None,
) -> Result:
    """FATE gets the first `peer_rows` rows, and vfl those too. Without FATE the ratios are null."""
    if job and columns:
        raise InputError("--columns is for generated rows, and a job has its own. Give one of the two.")
    level = LEVELS.choose(level).name
    python, data = (
        find_peer("fate", pythons),
        (_from_job(job) if job else _generate(rows, columns)).first(rows),
    )
    say(f"Timing vfl on {len(data.y):,} rows")
    ours, columns = _ours(data, bins, trees, depth, level), data.active.shape[1] + data.passive.shape[1]
    result = Result(cores(), backend(), KEY_BITS, depth, bins, columns, ours, level=level)
    if python:
        small = data.first(peer_rows)
        say(f"Timing vfl and FATE on {len(small.y):,} rows")
        like = result.vfl_on_peer_rows = (
            ours if len(small.y) == len(data.y) else _ours(small, bins, trees, depth, level)
        )
        result.fate = _fate(python, small, bins, trees, depth)
        result.ratio = ours["rows_per_second"] / result.fate["rows_per_second"]
        result.ratio_on_peer_rows = like["rows_per_second"] / result.fate["rows_per_second"]
    return result


def describe(result: Result) -> str:
    def line(name: str, side: Trees) -> str:
        return (
            f"  {name}, {side['rows']:,} rows: {side['seconds']:.2f} s, {side['rows_per_second']:,.0f} rows "
            f"a second; training AUC {side['auc']:.3f}"
        )

    lines = [
        f"Each further tree of depth {result.depth} on {result.columns} columns of {result.bins} bins, at "
        f"{result.level}, with {KEY_BITS}-bit Paillier keys where any are used, on {result.backend} and "
        f"{result.cores} cores",
        line("vfl", result.vfl),
        f"    a tree, with its part of the set-up: {result.vfl['bytes'] / 1e6:,.1f} MB, or "
        f"{result.vfl['bytes_per_row']:,.0f} bytes a row, in {result.vfl['rounds']:,.0f} rounds",
    ]
    if (result.depth, result.columns, result.bins) == (4, 20, 16):
        lines[-1] += f"; Squirrel's paper has about {SQUIRREL_BYTES:,} bytes a row"
    if not (result.fate and result.vfl_on_peer_rows):
        lines.append("  pyfate is not installed, so there is no ratio. Name it with --peer-python.")
        return "\n".join(lines)
    verdict = f"vfl does {result.ratio:,.0f} times FATE's rows a second"
    if result.fate["rows"] != result.vfl["rows"]:
        lines.append(line("vfl", result.vfl_on_peer_rows))
        verdict += f", and {result.ratio_on_peer_rows:,.0f} times on the same rows"
    return "\n".join([*lines, line(f"FATE {result.fate['version']}", result.fate), f"{verdict}."])


def _ours(data: Dataset, bins: int, trees: int, depth: int, level: str) -> Trees:
    ids = np.arange(len(data.y))
    active = ActiveParty("active", data.active, ids=ids, labels=data.y)
    parties = [active, PassiveParty("passive", data.passive, ids=ids)]
    model = SecureBoost(
        level=level,
        epochs=trees,
        learning_rate=LEARNING_RATE,
        max_depth=depth,
        max_bins=bins,
        min_gain=0.0,
        l2=L2,
        row_fraction=1.0,
        validation_fraction=0.0,
        baseline=False,
    ).fit(parties, runner=Processes(), progress=False)
    scores = model.predict(parties, progress=False).iloc[:, -1].to_numpy()
    sent, rounds = sum(model.report_["bytes_sent"].values()) / trees, model.report_["rounds"] / trees
    timed = _timed(data, list(model.history_["seconds"]), auc(data.y, scores))
    return {**timed, "bytes": sent, "bytes_per_row": sent / len(data.y), "rounds": rounds}


def _fate(python: Path, data: Dataset, bins: int, trees: int, depth: int) -> Trees:
    with tempfile.TemporaryDirectory(prefix="vfl-bench-") as folder:
        np.savez(file := Path(folder, "task.npz"), guest=data.active, host=data.passive, y=data.y)
        found = run_peer(python, "fate_tasks.py", _FateReport, "boost", KEY_BITS, file, trees, depth, bins)
    return {**_timed(data, found.seconds, found.auc), "version": found.version}


def _timed(data: Dataset, seconds: list[float], quality: float) -> Trees:
    rows, each = len(data.y), statistics.fmean(seconds[1:])
    return Trees(rows=rows, first_seconds=seconds[0], seconds=each, rows_per_second=rows / each, auc=quality)


def _generate(rows: int, columns: int | None) -> Dataset:
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns or ACTIVE_COLUMNS + PASSIVE_COLUMNS))
    y = x @ random.normal(size=x.shape[1]) + random.normal(size=rows) > 0
    own = columns // 2 if columns else ACTIVE_COLUMNS
    return Dataset(x[:, :own], x[:, own:], y.astype(np.int64))


def _from_job(path: Path) -> Dataset:
    """The job's common rows, with all passive columns as one party's, and zeros for missing values."""
    job = read_job(path)
    reader = SecureBoost(level="P1", epochs=1, max_depth=1, validation_fraction=0.0, baseline=False)
    reader.set_params(align=job.estimator().get_params().get("align"))
    kept = reader.fit(job.parties(None), record=True).kept_
    own = kept.pop(job.roster.active)
    if reader.report_["task"] != "binary" or not own["x"].shape[1]:
        raise InputError(
            f"{path} needs two classes, and columns at its active party. Give another job, or none."
        )
    others = np.hstack([party["x"] for party in kept.values()])
    return Dataset(np.nan_to_num(own["x"]), np.nan_to_num(others), own["y"])
