"""Reading and preparing a large CSV file, beside `pandas.read_csv` on the same file."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from parties.data import IdRules, Preprocessor, TableSpec, load, write_csv
from parties.data.limits import check_size
from parties.errors import InputError
from parties.workers import peak_memory

_BATCH_ROWS = 50_000
_WORDS = np.array(["north", "south", "east", "west", "centre"])


@dataclass(frozen=True)
class Result:
    rows: int
    columns: int
    features: int
    seconds: dict[str, float]
    bytes: dict[str, int]
    ratios: dict[str, float]


class _Reading(NamedTuple):
    seconds: float
    peak: int
    shape: tuple[int, ...]
    size: int  # of the result, in bytes


def run(rows: int, columns: int, data: Path | None, id_column: str, repeats: int) -> Result:
    """The best runs of both readers, in turn and each in a fresh process, on `data` or a generated table."""
    check_size("The table", rows=rows, columns=columns)
    with tempfile.TemporaryDirectory(prefix="vfl-bench-") as folder:
        path = data or Path(folder) / "table.csv"
        if data is None:
            _alone(_generate, path, rows, columns, id_column)
        runs = [(_alone(_prepare, path, id_column), _alone(_read_with_pandas, path)) for _ in range(repeats)]
    ours, peer = (min(side, key=lambda reading: reading.seconds) for side in zip(*runs, strict=True))
    seconds = {"vfl": ours.seconds, "pandas": peer.seconds}
    sizes = {"vfl_peak": ours.peak, "pandas_peak": peer.peak, "table": peer.size}
    ratios = {"time": ours.seconds / peer.seconds, "memory": ours.peak / peer.size}
    return Result(ours.shape[0], peer.shape[1], ours.shape[1], seconds, sizes, ratios)


def _alone(task: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task, *arguments).result()


def _generate(path: Path, rows: int, columns: int, id_column: str) -> None:
    def batches() -> Iterator[pa.RecordBatch]:
        random = np.random.default_rng(0)
        for start in range(0, rows, _BATCH_ROWS):
            count = min(_BATCH_ROWS, rows - start)
            cells = {id_column: [f"C{row:09d}" for row in range(start, start + count)]}
            yield pa.record_batch(cells | {f"c{i}": _column(random, i, count) for i in range(1, columns)})

    write_csv(batches(), path)


def _column(random: np.random.Generator, position: int, count: int) -> Any:
    """Of ten columns, one holds categories, two counts, two skewed amounts (2% missing), five others."""
    if position % 10 == 0:
        return random.choice(_WORDS, count)
    if position % 10 < 3:
        return random.poisson(40, count)
    if position % 10 < 5:
        return np.where(random.random(count) < 0.02, np.nan, random.lognormal(5, 1.5, count).round(2))
    return random.normal(size=count).round(4)


def _prepare(path: Path, id_column: str) -> _Reading:
    """All that training does to a table: read, check the IDs, fit, and encode the rows, shuffled."""
    start = time.perf_counter()
    table = load(path, TableSpec(id_column=id_column), IdRules(), name="bench")
    rows = np.random.default_rng(0).permutation(len(table))
    features = Preprocessor.fit(table, rows).transform(table, rows)
    return _Reading(time.perf_counter() - start, peak_memory(), features.shape, features.nbytes)


def _read_with_pandas(path: Path) -> _Reading:
    import pandas as pd

    start = time.perf_counter()
    try:
        frame = pd.read_csv(path)
    except ValueError as error:
        raise InputError(f"pandas cannot read {path.name} ({error}). Give a plain CSV file.") from None
    seconds = time.perf_counter() - start
    size = int(frame.memory_usage(deep=True).sum())
    return _Reading(seconds, peak_memory(), frame.shape, size)
