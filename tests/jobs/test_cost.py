"""The forecast of `vfl check` against real runs. Time is checked by the work that it is made of."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.psi.people import COLUMNS, tables
from tests.tables import frames, write_job
from vfl import Threads
from vfl.audit.usage import Measured
from vfl.jobs import check, cost
from vfl.jobs.findings import describe
from vfl.jobs.job import read_job
from vfl.plan.link import Link

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BOOST = 'model = "boost"\nepochs = 2\n'

# A fresh process, since a child's peak starts from its parent's.
PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "vfl", "train", sys.argv[1], "--out", sys.argv[2]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def wide(rows, columns, classes=2, values=None):
    x = np.random.default_rng(0).normal(size=(rows, columns + 1)).round(3)
    score = x[:, :10].sum(axis=1)
    y = np.searchsorted(np.quantile(score, np.arange(1, classes) / classes), score)
    theirs = pd.DataFrame(x[:, 1:] if values is None else np.floor(x[:, 1:]) % values).add_prefix("x")
    bank = pd.DataFrame({"id": range(rows), "own": x[:, 0], "y": [f"class {each}" for each in y]})
    return {"bank": bank, "telco": theirs.assign(id=range(rows))}


def forecast(job):
    return check.to_json(check.check(read_job(job)))["estimate"]


def fit(job, **how):
    return read_job(job).estimator().fit(read_job(job).parties(), **how)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "terms"),
    [
        ((3000, 200), 'level = "P1"'),
        ((3000, 200), 'level = "P1"\ncolumn_fraction = 0.2'),
        ((3000, 200, 2, 3), 'level = "P1"'),
        ((3000, 100, 5), 'level = "P1"'),
        ((300, 80), "max_depth = 3"),
    ],
    ids=["wide", "some columns", "few values", "five classes", "encrypted"],
)
def test_the_traffic_of_wide_trees(tmp_path, shape, terms):
    job = write_job(tmp_path, wide(*shape), BOOST + terms)
    assert 0.7 < forecast(job)["bytes_sent"] / sum(fit(job).report_["bytes_sent"].values()) < 1.6


P4 = 'level = "P4"\nepochs = 2\nbatch_size = 400\n'
NOTARY = '\n[parties.notary]\nrole = "dealer"\n'


@pytest.mark.parametrize(
    ("terms", "tables", "more"),
    [
        ('model = "agg"\nlevel = "P4"\nepochs = 3', {}, ""),
        (P4 + 'model = "agg"', {"task": "regression"}, ""),
        (P4 + 'model = "agg"', {"task": "multiclass"}, ""),
        (P4, {}, ""),
        (P4 + "learning_rate = 0.1", {}, ""),
        ("epochs = 2\nallow_small_batches = true", {}, "\n[level]\nhide_embeddings = true"),
        (P4, {}, NOTARY),
        (P4 + "head = [8]", {"parties": 3, "task": "multiclass"}, NOTARY),
        ('level = "P1"\nepochs = 20\nvalidation_fraction = 0', {}, ""),
        ('model = "boost"\nlevel = "P1"\nepochs = 5\nmax_depth = 3', {}, ""),
    ],
    ids=["logistic", "linear", "softmax", "stock", "tuned", "hidden", "dealer", "three", "P1", "trees"],
)
def test_the_bytes_and_rounds_of_a_run(tmp_path, terms, tables, more):
    job = write_job(tmp_path, frames(1000, **tables), terms)
    job.write_text(job.read_text() + more)
    found, runner = forecast(job), Measured(Threads())
    fit(job, runner=runner)
    assert 0.75 < found["bytes_sent"] / sum(party.bytes_sent for party in runner.usage.values()) < 1.3
    assert 0.75 < found["rounds"] / max(party.rounds for party in runner.usage.values()) < 1.3


@pytest.mark.slow
def test_the_forecast_knows_the_stock_plan(tmp_path):
    job = write_job(tmp_path, frames(1000), 'model = "agg"\nlevel = "P4"')
    job.write_text(job.read_text() + NOTARY)
    assert check.check(read_job(job)).plan.epochs == fit(job).report_["epochs"] == 60


def test_the_time_on_a_link_adds_its_bytes_and_rounds(tmp_path):
    job = read_job(write_job(tmp_path, frames(1000), 'level = "P4"'))
    found = check.check(job, link=Link(megabits=8, latency_ms=1000))
    estimate = check.to_json(found)["estimate"]
    added = 0.55 * estimate["bytes_sent"] / 1e6 + estimate["rounds"]
    seconds = pytest.approx(estimate["seconds"] + added, abs=2)
    assert estimate["link"] == {"megabits": 8, "latency_ms": 1000, "seconds": seconds}
    assert "on 8 Mbit/s with a round trip of 1,000 ms: " in describe(found)


@pytest.mark.slow
def test_the_time_of_wide_trees_counts_the_sums_that_are_sent(tmp_path, monkeypatch):
    """Packing and opening them is most of the time at P2, and P1 sends the same sums."""
    counted, count = [], cost.sent_sums
    monkeypatch.setattr(cost, "sent_sums", lambda *given: counted.append(count(*given)) or counted[-1])
    job = write_job(tmp_path, wide(3000, 200), BOOST + 'level = "P1"')
    forecast(job)
    sent = sum(map(len, fit(job, record=True).views_["bank"].received("sums")))
    assert 0.8 < 2 * counted[0] / sent < 1.6


@pytest.mark.slow
def test_the_traffic_of_fuzzy_linkage(tmp_path):
    a, b = (table.rename(columns={"who": "id"}).assign(x=table["who"] % 7) for table in tables(0, 1000, 1000))
    job = write_job(tmp_path, {"bank": a.assign(y=a["id"] % 2), "telco": b}, 'level = "P1"\nepochs = 1')
    text = job.read_text().replace('id_column = "id"', f'id_column = "id"\nmatch_columns = {COLUMNS}')
    job.write_text(f'{text}\n[align]\nmethod = "fuzzy"\n')
    assert 0.7 < forecast(job)["bytes_sent"] / sum(fit(job).report_["bytes_sent"].values()) < 1.4


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kilobytes on Linux")
@pytest.mark.parametrize(
    ("shape", "terms"),
    [((6000, 400, 6), BOOST + 'level = "P1"'), ((500, 10), 'level = "P1"\nepochs = 2\nhead = [3000, 3000]')],
    ids=["wide trees", "wide head"],
)
def test_the_memory_of_the_largest_party(tmp_path, shape, terms):
    job = write_job(tmp_path, wide(*shape), terms)
    line = [sys.executable, "-c", PEAK, job, tmp_path / "run"]
    peak = json.loads(subprocess.run(line, capture_output=True, check=True).stdout.splitlines()[-1])
    assert 0.7 < max(forecast(job)["memory_bytes"].values()) / peak < 1.6


def test_a_job_beyond_the_machines_memory_gets_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "machine_memory", lambda: 2e9)
    for head, warned in (([64], False), ([6000, 6000], True)):
        job = write_job(tmp_path, frames(100), f'level = "P1"\nhead = {head}')
        assert any("this machine has 2 GB" in note for note in check.check(read_job(job)).notes) == warned
