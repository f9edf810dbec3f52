"""The command line, in real processes."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.tables import frames, write_job

TOPICS = ("Labels: ", "Partners' columns: ", "List of customers: ")


def vfl(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "vfl", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    job = write_job(folder, frames(), 'level = "P1"\nepochs = 5\nbatch_size = 32')
    return folder, json.loads(vfl("train", job, "--out", folder / "run", "--json").stdout)


def test_help_imports_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vfl", "--help"], capture_output=True, text=True
    )
    assert all(command in done.stdout for command in ("demo", "align", "train", "predict", "bench"))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "pydantic", "sklearn", "grpc"}


@pytest.mark.slow
def test_train_reports_and_predict_scores(trained, tmp_path):
    folder, report = trained
    assert (report["level"], report["model"], report["epochs"]) == ("P1", "split", 5)
    assert (report["rows"]["aligned"], report["rows"]["train"], report["rows"]["validation"]) == (
        400,
        320,
        80,
    )
    assert report["metrics"]["auc"] > report["baseline"]["auc"] + 0.05
    assert {"align", "train"} <= set(report["seconds"])
    assert (
        set(report["bytes_sent"]) == {"bank", "telco"} == {path.name for path in (folder / "run").iterdir()}
    )

    data = [f"--data={name}={folder / name}.csv" for name in ("bank", "telco")]
    vfl("predict", folder / "run", *data, "--out", tmp_path / "scores.csv")
    scores, truth = pd.read_csv(tmp_path / "scores.csv"), pd.read_csv(folder / "bank.csv")
    assert list(scores["id"]) == list(truth["id"])
    assert roc_auc_score(truth["y"] == "yes", scores["p_yes"]) > 0.95
    assert (
        "also an input"
        in vfl("predict", folder / "run", *data, "--out", folder / "bank.csv", status=2).stderr
    )
    assert "NAME=FILE" in vfl("predict", folder / "run", "--data", "bank.csv", status=2).stderr


def spoil(fault, tables):
    bank, telco = tables["bank"], tables["telco"]
    return {
        "empty intersection": {"telco": telco.assign(id="X" + telco["id"])},
        "duplicate IDs": {"telco": pd.concat([telco, telco[telco["id"] == "C00017"]])},
        "missing column": {"telco": telco.rename(columns={"id": "customer"})},
        "single class": {"bank": bank.assign(y="no")},
    }.get(fault, {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("empty intersection", "in common"),
        ("duplicate IDs", "C00017"),
        ("missing column", '"id"'),
        ("single class", "class"),
        ("diverging loss", "diverged"),
    ],
)
def test_bad_input_is_one_error_with_status_2_and_leaves_earlier_output(trained, tmp_path, fault, words):
    shutil.copytree(trained[0] / "run", tmp_path / "run")
    before = files(tmp_path / "run")
    rate = 1e6 if fault == "diverging loss" else 0.01
    job = write_job(tmp_path, frames() | spoil(fault, frames()), f'level = "P1"\nlearning_rate = {rate}')
    done = vfl("train", job, "--out", tmp_path / "run", "--overwrite", "--json", status=2)
    (error,) = (line for line in done.stderr.splitlines() if line.startswith("Error:"))
    assert words in error
    assert done.stdout == ""
    assert before.items() <= files(tmp_path / "run").items()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "train"])
def test_the_disclosures_three_lines_come_first(command, tmp_path):
    job = write_job(tmp_path, frames())
    done = vfl(command, job, *["--out", tmp_path / "run"] * (command == "train"))
    shown = done.stderr if command == "train" else done.stdout + done.stderr
    places = [shown.index(words) for words in (*TOPICS, "Reading..." if command == "train" else "bank.csv")]
    assert places == sorted(places)


@pytest.mark.slow
def test_the_demo_shows_the_gain_and_who_learned_what():
    done = vfl("demo", "--json")
    report = json.loads(done.stdout)
    assert report["level"] == "P2"
    assert report["metrics"]["auc"] > report["baseline"]["auc"] + 0.05
    assert report["warnings"] == []
    places = [done.stderr.index(words) for words in (*TOPICS, "Reading...", "disclosure.txt")]
    assert places == sorted(places)
    assert "unmatched" in done.stderr
