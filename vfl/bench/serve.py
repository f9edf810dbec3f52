"""The latency of `vfl serve` as a client sees it, beside that of an empty request to the same server."""

import http.client
import json
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from parties.data import load, write_csv
from parties.errors import InputError, VflError
from parties.net.certificates import write_identity
from parties.party import Holder
from vfl.bench.trials import Say, without_notices
from vfl.estimators.base import Estimator
from vfl.jobs.job import Job, read_job

CASES = ((1, 1), (1, 8), (1000, 1), (1000, 8))  # IDs in a request, and clients at once
_TURNS = 5  # empty and real requests alternate, so that a busy moment slows both
_EMPTY = b'{"ids":[]}'
_GENERATED_ROWS = 3000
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
class Result:
    level: str
    model: str
    links: str
    cases: list[Case]


def run(job_file: Path | None, level: str | None, tls: bool, seconds: float, say: Say) -> Result:
    """Trains for one epoch, since latency does not depend on how well; then serves the training files."""
    with tempfile.TemporaryDirectory(prefix="vfl-bench-") as scratch:
        folder = Path(scratch)
        job = read_job(job_file or _generate(folder))
        if "align" not in job.estimator().parameter_names():
            raise InputError(f'model = "{job.model}" is served with no partner. Give a job of another model.')
        epochs = {"epochs": 1} if "epochs" in job.estimator().parameter_names() else {}
        job = replace(job, settings=job.settings | ({"level": level} if level else {}) | epochs)
        say("Training...")
        with without_notices():
            model = job.estimator().fit(job.parties(), out=folder / "run", progress=False)
        holders = [party for party in job.parties() if isinstance(party, Holder)]
        with _serving(job, holders, folder, tls) as url:
            ids = _matched_ids(url, model, holders[0])
            say("Measuring...")
            cases = [_measure(url, ids, size, clients, seconds) for size, clients in CASES]
    return Result(model.report_["level"], model.report_["model"], "tls" if tls else "local", cases)


def table(result: Result) -> str:
    links = "mutual TLS on loopback" if result.links == "tls" else "one machine"
    lines = [
        f"Serving {result.model} at {result.level}, over {links}. Times in ms.",
        "  IDs  clients    median      p99    empty  x empty  requests/s",
    ]
    row = "{ids:>5} {clients:>8} {median_ms:>9.2f} {p99_ms:>8.2f} {empty_ms:>8.3f} {ratio:>8.1f}"
    row += " {per_second:>11,.0f}"
    return "\n".join([*lines, *(row.format(**vars(case)) for case in result.cases)])


def _generate(folder: Path) -> Path:
    x = np.random.default_rng(0).normal(size=(_GENERATED_ROWS, 20)).round(3)
    rows = pd.DataFrame(x).add_prefix("x").assign(id=[f"C{row:06d}" for row in range(len(x))])
    write_csv(rows.iloc[:, 12:].assign(label=x[:, 0] + x[:, 19] > 0), folder / "bank.csv")
    write_csv(rows.iloc[:, :12].assign(id=rows["id"]), folder / "telco.csv")
    (folder / "job.toml").write_text(_GENERATED_JOB)
    return folder / "job.toml"


@contextmanager
def _serving(job: Job, holders: Sequence[Holder], folder: Path, tls: bool) -> Iterator[str]:
    """Runs the real command, and gives its URL once it is ready."""
    command = [sys.executable, "-m", "vfl", "serve", str(folder / "run"), "--listen", "127.0.0.1:0", "--json"]
    data = {party.name: [f"--data={party.name}={party.data}"] for party in holders}
    if tls:
        sites = _write_sites(job, folder)
        extras = [["--job", str(sites), "--as", name, *data.get(name, [])] for name in job.roster.names]
    else:
        extras = [[argument for (argument,) in data.values()]]
    with ExitStack() as stack:
        log = stack.enter_context(open(folder / "serve.log", "a"))
        servers = []
        for extra in extras:
            server = subprocess.Popen(command + extra, stdout=subprocess.PIPE, stderr=log)
            servers.append(stack.enter_context(server))
            stack.callback(servers[-1].terminate)
        if not (line := servers[0].stdout and servers[0].stdout.readline()):
            raise VflError(f"The server did not start:\n{(folder / 'serve.log').read_text()}")
        yield json.loads(line)["url"]


def _write_sites(job: Job, folder: Path) -> Path:
    """The job's parties on loopback, with keys of their own that last as long as the benchmark."""
    lines = [f"[job]\nactive = {json.dumps(job.roster.active, ensure_ascii=False)}"]
    for name in job.roster.names:
        write_identity(name, folder / "keys")
        keys = {"certificate": f"keys/{name}.crt", "key": f"keys/{name}.key"}
        keys |= {"role": "dealer"} if name == job.roster.dealer else {}
        if name not in job.roster.passives:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                keys["address"] = f"127.0.0.1:{probe.getsockname()[1]}"
        lines += [f'[parties."{name}"]', *(f'{key} = "{value}"' for key, value in keys.items())]
    (folder / "sites.toml").write_text("\n".join(lines), "utf-8")
    return folder / "sites.toml"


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


def _measure(url: str, ids: list[Any], size: int, clients: int, seconds: float) -> Case:
    draw = random.Random(0)
    pool = ids * (size // len(ids) + 1) if len(ids) < size else ids
    bodies = [json.dumps({"ids": draw.sample(pool, size)}).encode() for _ in range(64)]
    shares = [bodies[client::clients] for client in range(clients)]
    empty: list[float] = []
    real: list[float] = []
    spent = 0.0
    with ThreadPoolExecutor(clients) as threads:
        for _ in range(_TURNS):
            empty += chain(*threads.map(partial(_client, url, seconds / _TURNS / 4), [[_EMPTY]] * clients))
            began = time.perf_counter()
            real += chain(*threads.map(partial(_client, url, seconds / _TURNS), shares))
            spent += time.perf_counter() - began
    median, p99 = np.percentile(real, [50, 99]) * 1000
    empty_ms = float(np.median(empty)) * 1000
    return Case(size, clients, len(real), median, p99, empty_ms, median / empty_ms, len(real) / spent)


def _client(url: str, seconds: float, bodies: Sequence[bytes]) -> list[float]:
    """One request after another on one connection. Returns how long each took."""
    times: list[float] = []
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as line:
        line.connect()
        end = time.perf_counter() + seconds
        while (began := time.perf_counter()) < end or not times:
            _post(line, bodies[len(times) % len(bodies)])
            times.append(time.perf_counter() - began)
    return times


def _post(line: http.client.HTTPConnection, body: bytes) -> bytes:
    line.request("POST", "/predict", body)
    response = line.getresponse()
    content = response.read()
    if response.status != 200:
        raise VflError(f"The server answered {response.status}: {content.decode()}")
    return content
