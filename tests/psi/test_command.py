import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from parties.data import spool
from parties.errors import InputError
from parties.runners import Threads
from tests.hosts.sites import make_sites
from vfl.bench import psi as bench
from vfl.jobs import align
from vfl.jobs.job import Job, read_job

BANK = 'id,amount,note\n007,1.50,"a, b"\nC2,,=1+1\nC3,1e3,x\n,9,blank\nonly bank,0,y\n'
TELCO = "plan;key\nbasic;C3\ngold;007\nnone;only telco\nNA;C2\n"
JOB = """[job]
active = "bank"
[parties.bank]
data = "bank.csv"
{bank}
[parties.telco]
data = "telco.csv"
id_column = "key"
{telco}
"""


def write(folder, bank_file=BANK, telco_file=TELCO, more="", bank="", telco=""):
    (folder / "bank.csv").write_text(bank_file)
    (folder / "telco.csv").write_text(telco_file)
    (folder / "job.toml").write_text(JOB.format(bank=bank, telco=telco) + more)
    return read_job(folder / "job.toml")


def aligned(folder, name):
    return pd.read_csv(folder / "out" / name / "aligned.csv", dtype=str, keep_default_na=False)


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr(Job, "runner", lambda self, only=None: Threads())


def command(folder, *options):
    """Runs the real command where importing torch or pandas fails, in the parties' processes too."""
    for name in ("torch", "pandas"):
        (folder / f"{name}.py").write_text(f"import os; print('imported {name}', flush=True); os._exit(9)")
    arguments = [
        sys.executable,
        "-c",
        "from vfl.cli import main; main()",
        "align",
        "job.toml",
        "--out",
        "out",
    ]
    return subprocess.run([*arguments, *options], cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_the_command_writes_common_rows_as_read_without_torch(tmp_path):
    write(tmp_path, more='[parties.notary]\nrole = "dealer"\n')
    done = command(tmp_path, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    report, bank, telco = json.loads(done.stdout), aligned(tmp_path, "bank"), aligned(tmp_path, "telco")
    assert report["rows"] == {"aligned": 3}
    assert set(report["bytes_sent"]) == {"bank", "telco"}
    assert report["seconds"]["align"] > 0
    assert "1 row with a blank ID" in done.stderr
    assert sorted(pd.concat([bank, telco], axis=1).to_numpy().tolist()) == [
        ["007", "1.50", "a, b", "gold", "007"],
        ["C2", "", "'=1+1", "NA", "C2"],
        ["C3", "1e3", "x", "basic", "C3"],
    ]


@pytest.mark.slow
def test_an_empty_intersection_exits_2_and_keeps_earlier_output(tmp_path):
    write(tmp_path, telco_file="key\nc2\n")
    (tmp_path / "out/bank").mkdir(parents=True)
    (tmp_path / "out/bank/aligned.csv").write_text("earlier")
    done = command(tmp_path)
    assert done.returncode == 2
    assert "no IDs in common" in done.stderr
    assert "fold_case" in done.stderr
    assert "Traceback" not in done.stderr
    assert (tmp_path / "out/bank/aligned.csv").read_text() == "earlier"


def test_each_party_alone_over_tls_with_a_dealer_in_the_job(tmp_path):
    sites = make_sites(tmp_path, ("bank", "telco", "notary"))
    keys = {
        name: f'certificate = "{name}.crt"\nkey = "{name}.key"\n'
        + (f'address = "{site.address}"' if site.address else "")
        for name, site in sites.items()
    }
    job = write(tmp_path, more=f'[parties.notary]\nrole = "dealer"\n{keys.pop("notary")}', **keys)
    with ThreadPoolExecutor(3) as pool:
        reports = list(pool.map(lambda name: align.run(job, tmp_path / "out", only=name), sites))
    assert [list(report["bytes_sent"]) for report in reports] == [["bank"], ["telco"], ["notary"]]
    assert aligned(tmp_path, "bank")["id"].tolist() == aligned(tmp_path, "telco")["key"].tolist() != []


def test_counting_writes_no_rows(tmp_path, threads):
    report = align.run(write(tmp_path, more="[align]\nmin_overlap = 50"), tmp_path / "out", count_only=True)
    assert report["rows"] == {"aligned": 3}
    assert not list(tmp_path.glob("out/*/*.csv"))


def test_id_rules_and_duplicates_apply(tmp_path, threads):
    rules = "[align]\nfold_case = true\ndrop_leading_zeros = true"
    job = write(tmp_path, telco_file="key,n\n7,1\nc2,2\nC2,3\n", telco='duplicates = "last"', more=rules)
    align.run(job, tmp_path / "out")
    links = dict(zip(aligned(tmp_path, "bank")["id"], aligned(tmp_path, "telco")["n"], strict=True))
    assert links == {"007": "1", "C2": "3"}


@pytest.mark.slow
def test_a_table_beyond_the_memory_limit_gives_the_same_file(make_job, tmp_path, threads, monkeypatch):
    job = read_job(make_job("credit3"))
    assert align.run(job, tmp_path / "held")["rows"] == {"aligned": 23_100}
    monkeypatch.setattr(spool, "MEMORY_BYTES", 200_000)
    align.run(job, tmp_path / "spilled")
    for name in job.roster.holders:
        held, spilled = ((tmp_path / run / name / "aligned.csv").read_bytes() for run in ("held", "spilled"))
        assert held == spilled


def test_fuzzy_files_are_linked_one_to_one_and_gaps_do_not_agree(tmp_path, threads):
    job = write(
        tmp_path,
        "id,name\n1,Ada Lovelace\n2,Ada Lovelace jr\n3,NULL\n",
        "key,first,last\nx,NULL,NULL\ny,ADA,Lovelace\n",
        '[align]\nmethod = "fuzzy"\ntop_k = 2',
        bank='match_columns = ["name"]',
        telco='match_columns = ["last", "first"]',
    )
    events = []
    align.run(job, tmp_path / "out", observe=lambda name, event: events.append(str(event)))
    assert (aligned(tmp_path, "bank")["id"].tolist(), aligned(tmp_path, "telco")["key"].tolist()) == (
        ["1"],
        ["y"],
    )
    assert "near misses" in (tmp_path / "out/telco/alignment.txt").read_text()
    assert any("one to one" in event for event in events)
    links = pd.read_csv(tmp_path / "out/bank/links.csv")
    assert (list(links), links["id"].tolist()) == (["id", "strength"], [1])
    assert 0.9 < links["strength"][0] <= 1
    assert not (tmp_path / "out/telco/links.csv").exists()
    align.run(write(tmp_path), tmp_path / "out")
    assert not (tmp_path / "out/bank/links.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "links"), [("chinese-names", 1000), ("relatives", 500), ("date-formats", 1000)]
)
def test_the_hard_fuzzy_cases_give_the_true_links_and_no_warning(case, links, shared_data, tmp_path, threads):
    events = []
    job = read_job(shared_data.parent / "cases" / f"fuzzy-{case}" / "job.toml")
    align.run(job, tmp_path / "out", observe=lambda name, event: events.append(event))
    a, b = aligned(tmp_path, "a"), aligned(tmp_path, "b")
    assert len(a) == links
    assert a["who"].equals(b["who"])
    assert pd.read_csv(tmp_path / "out/a/links.csv")["id"].tolist() == a["id"].tolist()
    assert not any(isinstance(event, align.Notice) for event in events)


def test_no_party_replaces_its_file_unless_all_can_write(tmp_path, threads, monkeypatch):
    job = write(tmp_path)
    align.run(job, tmp_path / "out")
    before, write_csv = aligned(tmp_path, "bank"), align.data.write_csv

    def full_disk(rows, path):
        write_csv(rows, path if path.parent.name == "bank" else tmp_path / "job.toml" / "aligned.csv")

    monkeypatch.setattr(align.data, "write_csv", full_disk)
    with pytest.raises(InputError, match="Cannot write"):
        align.run(write(tmp_path, telco_file="key\nC2\n"), tmp_path / "out")
    assert aligned(tmp_path, "bank").equals(before)


def test_a_partys_data_is_never_replaced(tmp_path, threads):
    align.run(write(tmp_path), tmp_path / "out")
    path = tmp_path / "job.toml"
    path.write_text(path.read_text().replace("bank.csv", "out/bank/aligned.csv"))
    with pytest.raises(InputError, match="would be replaced"):
        align.run(read_job(path), tmp_path / "out")


@pytest.mark.slow
def test_the_benchmark_checks_its_output_and_names_absent_peers(monkeypatch):
    monkeypatch.setitem(bench.PEERS, "openmined", "a_module_that_is_not_there")
    result = bench.run(bench.parse_sizes("2^10"), ["openmined"], [], 1, lambda line: None)
    (run,) = result["runs"]
    assert (run["tool"], run["method"], run["size"]) == ("vfl", "ot", 1024)
    assert 64 * 1024 < run["bytes"] < 200 * 1024
    assert "Not installed: openmined" in bench.table(result)


@pytest.mark.parametrize("sizes", ["", "1", "2^40", "1e6", "-5"])
def test_the_benchmark_refuses_bad_sizes(sizes):
    with pytest.raises(InputError, match="--sizes"):
        bench.parse_sizes(sizes)
