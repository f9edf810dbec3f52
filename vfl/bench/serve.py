"""The latency of `vfl serve` as a client sees it, beside that of an empty request to the same server."""

import http.client
import json
import math
import random
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, cycle, islice, repeat
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import urlopen

import numpy as np
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

from parties.data import load, write_csv
from parties.errors import InputError, VflError
from parties.party import Holder
from vfl.bench.service import serving
from vfl.bench.trials import Say, without_notices
from vfl.estimators.base import Estimator
from vfl.jobs.job import read_job

CASES = ((1, 1), (1, 8), (1000, 1), (1000, 8))  # IDs in a request, and clients at once
_TURNS = 5  # empty and real requests alternate, so that a busy moment slows both
_EMPTY = b'{"ids":[]}'
_GENERATED_ROWS, _NEWCOMERS = 3000, 5000
_TAGGED = 5000  # IDs a second. A visible service lists its other IDs at first, which would slow it.
_GENERATED_JOB = """\
[job]
epochs = 1
baseline = false
[parties.bank]
data = "bank.csv"
label_column = "label"
[parties.telco]
data = "telco.csv"
"""


@dataclass(frozen=True)
class Case:
    ids: int
    clients: int
    requests: int
    median_ms: float
    p99_ms: float
    empty_ms: float
    ratio: float
    per_second: float


@dataclass(frozen=True)
class Memory:
    """The active party's resident memory, after a tenth of the requests and after them all."""

    requests: int
    early_megabytes: float
    final_megabytes: float


@dataclass(frozen=True)
class Result:
    level: str
    model: str
    links: str
    cases: list[Case]
    live: Case | None = None  # of IDs that were not aligned, each asked for once with the own values
    latency_ms: float = 0.0
    memory: Memory | None = None


def run(
    job_file: Path | None,
    level: str | None,
    tls: bool,
    seconds: float,
    say: Say,
    latency_ms: float = 0.0,
    requests: int = 0,
) -> Result:
    """Trains for one epoch, since latency does not depend on how well; then serves the training files."""
    tls = tls or latency_ms > 0
    with tempfile.TemporaryDirectory(prefix="vfl-bench-") as scratch:
        folder = Path(scratch)
        newcomers = [] if job_file else _generate(folder)
        job = read_job(job_file or folder / "job.toml")
        if "align" not in job.estimator().parameter_names():
            raise InputError(f'model = "{job.model}" is served with no partner. Give a job of another model.')
        epochs = {"epochs": 1} if "epochs" in job.estimator().parameter_names() else {}
        job = replace(job, settings=job.settings | ({"level": level} if level else {}) | epochs)
        say("Training...")
        with without_notices():
            model = job.estimator().fit(job.parties(), out=folder / "run", progress=False)
        holders = [party for party in job.parties() if isinstance(party, Holder)]
        with serving(job.roster, {each.name: each.data for each in holders}, folder, tls, latency_ms) as url:
            ids = _matched_ids(url, model, holders[0])
            say("Measuring...")
            cases = [_measure(url, cycle(_bodies(ids, size)), size, count, seconds) for size, count in CASES]
            live = _measure(url, iter(newcomers), 1, 1, seconds) if newcomers else None
            memory = _memory(url, cycle(newcomers + _bodies(ids, 1, 5000)), requests) if requests else None
    report = model.report_
    return Result(
        report["level"], report["model"], "tls" if tls else "local", cases, live, latency_ms, memory
    )


def compare_hidden(rows: int, tls: bool, seconds: float, say: Say, latency_ms: float) -> dict[str, Any]:
    """One ID at P4 against a partner's `rows`, with reveal = "ids" and then "count"."""
    found: dict[str, Any] = {"rows": rows}
    for reveal in ("ids", "count"):
        with tempfile.TemporaryDirectory(prefix="vfl-bench-") as scratch, without_notices():
            _generate(folder := Path(scratch))
            job = read_job(folder / "job.toml")
            say(f'Training with reveal = "{reveal}"...')
            model = job.estimator().set_params(level="P4", align={"reveal": reveal})
            model.fit(job.parties(), out=folder / "run", progress=False)
            _generate(folder, rows)
            files, began = {name: folder / f"{name}.csv" for name in job.roster.holders}, time.perf_counter()
            with serving(job.roster, files, folder, tls or latency_ms > 0, latency_ms) as url:
                start = time.perf_counter() - began
                bodies = _bodies([f"C{row:06d}" for row in range(_GENERATED_ROWS)], 1)
                time.sleep(rows / _TAGGED * (reveal == "ids"))
                found[reveal] = {"start_seconds": start, **vars(_measure(url, cycle(bodies), 1, 1, seconds))}
    return found | {"ratio": found["count"]["median_ms"] / found["ids"]["median_ms"]}


def describe_hidden(found: dict[str, Any]) -> str:
    lines = [
        f'reveal = "{reveal}": ready in {each["start_seconds"]:.1f} s, '
        f"and one ID in {each['median_ms']:.1f} ms"
        for reveal in ("ids", "count")
        for each in [found[reveal]]
    ]
    return "\n".join(
        [*lines, f"Against {found['rows']:,} rows, a hidden ID takes {found['ratio']:.2f} times as long."]
    )


def table(result: Result) -> str:
    links = "mutual TLS on loopback" if result.links == "tls" else "one machine"
    links += f", with a round trip of {result.latency_ms:g} ms" * bool(result.latency_ms)
    lines = [
        f"Serving {result.model} at {result.level}, over {links}. Times in ms.",
        "  IDs  clients    median      p99    empty  x empty  requests/s",
    ]
    row = "{ids:>5} {clients:>8} {median_ms:>9.2f} {p99_ms:>8.2f} {empty_ms:>8.3f} {ratio:>8.1f}"
    row += " {per_second:>11,.0f}"
    lines += [row.format(**vars(case)) for case in result.cases]
    if result.live:
        lines.append(row.format(**vars(result.live) | {"ids": "live"}))
    if memory := result.memory:
        lines.append(
            f"The active party held {memory.early_megabytes:.1f} MB after {memory.requests // 10:,} "
            f"requests, and {memory.final_megabytes:.1f} MB after {memory.requests:,}."
        )
    return "\n".join(lines)


def _generate(folder: Path, partner_rows: int = _GENERATED_ROWS + _NEWCOMERS) -> list[bytes]:
    """Writes a job. Returns a request for each person whom the active party's file lacks."""
    x = np.random.default_rng(0).normal(size=(partner_rows, 20)).round(3)
    rows = pd.DataFrame(x).add_prefix("x").assign(id=[f"C{row:06d}" for row in range(len(x))])
    own = rows.iloc[:, 12:]
    write_csv(own.assign(label=x[:, 0] + x[:, 19] > 0)[:_GENERATED_ROWS], folder / "bank.csv")
    write_csv(rows.iloc[:, :12].assign(id=rows["id"]), folder / "telco.csv")
    (folder / "job.toml").write_text(_GENERATED_JOB)
    return [
        json.dumps({"rows": [row]}).encode() for row in own[_GENERATED_ROWS:][:_NEWCOMERS].to_dict("records")
    ]


def _matched_ids(url: str, model: Estimator, active: Holder) -> list[Any]:
    """IDs that cost an exchange with the partners; others would flatter the figures."""
    own = load(active.data, active.spec, model.terms_.ids, name=active.name)
    rows = own.id_frame().dropna().head(10_000).astype(str).to_numpy().tolist()
    ids = [row if len(row) > 1 else row[0] for row in rows]
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as line:
        scores = json.loads(_post(line, json.dumps({"ids": ids}).encode()))["scores"]
    if not (matched := [one for one, row in zip(ids, scores, strict=True) if row["status"] == "ok"]):
        raise InputError(
            f"None of the first rows of {own.source} is common to all parties. Give another job."
        )
    return matched


def _bodies(ids: list[Any], size: int, count: int = 64) -> list[bytes]:
    draw, pool = random.Random(0), ids * (size // len(ids) + 1) if len(ids) < size else ids
    return [json.dumps({"ids": draw.sample(pool, size)}).encode() for _ in range(count)]


def _measure(url: str, bodies: Iterator[bytes], size: int, clients: int, seconds: float) -> Case:
    empty: list[float] = []
    real: list[float] = []
    spent = 0.0
    with ThreadPoolExecutor(clients) as threads:
        for _ in range(_TURNS):
            empty += chain(
                *threads.map(partial(_client, url, seconds / _TURNS / 4), [repeat(_EMPTY)] * clients)
            )
            began = time.perf_counter()
            real += chain(*threads.map(partial(_client, url, seconds / _TURNS), [bodies] * clients))
            spent += time.perf_counter() - began
    median, p99 = np.percentile(real, [50, 99]) * 1000
    empty_ms = float(np.median(empty)) * 1000
    return Case(size, clients, len(real), median, p99, empty_ms, median / empty_ms, len(real) / spent)


def _memory(url: str, bodies: Iterator[bytes], requests: int) -> Memory:
    def after(count: int) -> float:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(partial(_client, url, math.inf), [islice(bodies, count)] * 8))
        with urlopen(f"{url}/metrics") as answer:
            families = text_string_to_metric_families(answer.read().decode())
        for family in (family for family in families if family.name == "process_resident_memory_bytes"):
            return family.samples[0].value / 1e6
        raise InputError("A service reports its memory only on Linux. Leave --requests out.")

    return Memory(requests, after(requests // 10), after(requests - requests // 10))


def _client(url: str, seconds: float, bodies: Iterator[bytes]) -> list[float]:
    """One request after another on one connection. Returns how long each took."""
    times: list[float] = []
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as line:
        line.connect()
        end = time.perf_counter() + seconds
        while ((began := time.perf_counter()) < end or not times) and (body := next(bodies, None)):
            _post(line, body)
            times.append(time.perf_counter() - began)
    return times


def _post(line: http.client.HTTPConnection, body: bytes) -> bytes:
    line.request("POST", "/predict", body)
    response = line.getresponse()
    content = response.read()
    if response.status != 200:
        raise VflError(f"The server answered {response.status}: {content.decode()}")
    return content
