import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from parties.errors import InputError
from tests.horizontal.silos import blobs, deal, table
from tests.tables import write_job
from vfl.bench import fedavg
from vfl.cli import application


def vfl(*arguments):
    result = CliRunner().invoke(application(), [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*two silos")
def test_a_job_trains_in_processes_and_any_silo_scores_alone(tmp_path):
    terms = 'model = "fedavg"\nlevel = "P2"\nactive = "east"\nepochs = 5\nbatch_size = 8'
    job, run, out = (
        write_job(tmp_path, deal(table(), [0.5]), terms),
        tmp_path / "run",
        tmp_path / "scores.csv",
    )
    report = vfl("train", job, "--out", run)
    assert (report["model"], report["level"], report["epochs"]) == ("fedavg", "P2", 5)
    assert min(report["metrics"]["auc"], report["baseline"]["auc"]) > 0.9
    new = table(50, seed=1)
    new.drop(columns="y").to_csv(tmp_path / "new.csv", index=False)
    for options in ([], ["--as", "north", "--job", job]):
        result = vfl("predict", run, "--data", f"north={tmp_path / 'new.csv'}", "--out", out, *options)
        assert result["rows"] == {"ok": 50}
        assert np.mean(pd.read_csv(out)["prediction"] == new["y"]) > 0.8
        out.unlink()


@pytest.fixture
def images(tmp_path):
    (x, y), test = blobs(2000)
    easy = [
        np.clip(255 * np.eye(3, 6)[labels] + 20 * rows, 0, 255).astype(np.uint8)
        for rows, labels in ((x, y), test)
    ]
    np.savez(tmp_path / "images.npz", x_train=easy[0], y_train=y, x_test=easy[1], y_test=test[1])
    return tmp_path / "images.npz"


def test_the_quick_benchmark_counts_rounds_and_cites_the_paper_only_for_mnist(images):
    result = vfl("bench", "fedavg", "--data", images, "--quick")
    assert len(result["settings"]) == 1
    assert 1 <= result["rounds"] < 30
    assert result["settings"][0]["accuracy"] >= 0.97
    assert result["paper"] is None


@pytest.mark.slow
def test_the_other_parts_of_the_benchmark(images, monkeypatch):
    for name, value in {"HIDDEN": (), "ROBUST_ROUNDS": 2, "_REPEATS": 1, "_TIMED_ROUNDS": 1}.items():
        monkeypatch.setattr(fedavg, name, value)
    result = vfl("bench", "fedavg", "--data", images, "--parts", "overhead,robust")
    assert [row["method"] for row in result["overhead"] if row["ratio"] > 0] == ["FedAvg", "FedSGD"]
    assert [row["rule"] for row in result["robust"]] == ["mean", "median", "trimmed_mean", "krum"]


def test_the_benchmark_refuses_other_files_and_parts(tmp_path):
    (tmp_path / "text.npz").write_text("no archive")
    np.savez(tmp_path / "other.npz", x=[1])
    for name in ("absent.npz", "text.npz", "other.npz"):
        with pytest.raises(InputError, match="x_train, y_train"):
            vfl("bench", "fedavg", "--data", tmp_path / name)
    with pytest.raises(InputError, match='Did you mean "rounds"'):
        vfl("bench", "fedavg", "--parts", "round")
