"""Every example runs as a user would run it."""

import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(script, folder, *arguments):
    done = subprocess.run(
        [sys.executable, EXAMPLES / script, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_notebook(name, folder, monkeypatch, checks):
    """Runs `checks` as a last cell. Returns the kinds of output that the notebook showed."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbformat.read(EXAMPLES / name, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(dedent(checks)))
    NotebookClient(notebook, timeout=240, resources={"metadata": {"path": folder}}).execute()
    return {
        kind for cell in notebook.cells for out in cell.get("outputs", []) for kind in out.get("data", {})
    }


def test_every_example_has_a_test():
    names = [path.name for pattern in ("*.py", "*.ipynb") for path in EXAMPLES.glob(pattern)]
    assert [name for name in names if f'"{name}"' not in Path(__file__).read_text()] == []


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_kept_with_the_outputs_of_one_clean_run(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert all(cell.outputs for cell in cells[1:])
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [out for out in outputs if out.output_type == "error" or out.get("name") == "stderr"]
    assert not re.search(r"(?<![\w+/<])/(home|root|tmp|Users|work)/", path.read_text())
    assert path.stat().st_size < 150_000


@pytest.mark.slow
def test_two_parties_beat_the_clinic_alone(tmp_path, monkeypatch):
    checks = """
        assert model.report_["rows"]["aligned"] == len(known) - 20
        assert model.metrics_["auc"] > max(0.95, model.baseline_["auc"] + 0.05), model.metrics_
        assert (scores["status"] == "ok").tolist() == [False] + [True] * (len(new) - 1)
        assert (scores["prediction"] == scores["truth"])[1:].mean() > 0.85
    """
    assert {"text/html", "image/png"} <= run_notebook("two_parties.ipynb", tmp_path, monkeypatch, checks)


@pytest.mark.slow
def test_every_level_learns_and_leaks_what_the_notebook_says(tmp_path, monkeypatch):
    checks = """
        # The last three levels round at random, so their bounds are wide.
        assert (levels.auc - levels.auc_floor > [0.03] * 3 + [-0.05] * 3).all(), levels.auc
        assert np.allclose(guess, late_bills[rows], atol=0.05)
        assert (levels.label_auc[:2] > 0.99).all() and (levels.label_auc[2:] < 0.8).all()
        assert levels.label_auc["P4"] == levels.label_auc_floor["P4"]
        assert (levels.feature_r2[:3] > 0.99).all() and (levels.feature_r2[3:] < 0.4).all()
    """
    assert {"text/html", "image/png"} <= run_notebook("levels.ipynb", tmp_path, monkeypatch, checks)


@pytest.mark.slow
def test_silos_and_devices_learn_and_the_median_withstands_an_attack(tmp_path):
    output = run("horizontal.py", tmp_path)
    assert float(re.search(r"Together: {'auc': ([\d.]+)", output)[1]) > 0.98
    devices, mean, median = map(float, re.findall(r": accuracy (\S+)", output))
    assert devices > 0.8
    assert median > max(0.8, mean + 0.1)


@pytest.mark.slow
def test_three_parties_beat_the_clinic_alone(tmp_path):
    output = run("three_parties.py", tmp_path)
    together, alone = map(float, re.search(r"RMSE (\S+) together, (\S+) for", output).groups())
    assert together < 0.85 * alone
    assert output.count(" ok ") == 5


@pytest.mark.slow
def test_mnist_halves_reach_97_percent(shared_data, tmp_path):
    output = run("mnist_halves.py", tmp_path, shared_data / "mnist.npz")
    assert float(re.search(r"test accuracy (\S+)", output)[1]) >= 0.97


@pytest.mark.slow
def test_the_scorecard_goes_from_two_tables_to_its_report(shared_data, tmp_path, monkeypatch):
    pd.read_csv(shared_data / "credit_default.csv.gz", nrows=7500).to_csv(
        tmp_path / "credit.csv", index=False
    )
    monkeypatch.delenv("CREDIT_CSV", raising=False)
    checks = """
        assert evaluation.metrics["auc"] > max(0.73, evaluation.alone["auc"] + 0.08), evaluation
        assert explained.nsmallest(5, "points")["reason_1"].eq("Late payments").all()
    """
    assert {"text/html", "image/png"} <= run_notebook("scorecard.ipynb", tmp_path, monkeypatch, checks)
    assert "Points of bank" in (tmp_path / "report" / "report.html").read_text()


@pytest.mark.slow
def test_images_text_and_a_table_beat_the_table_alone(tmp_path):
    said = run("image_text_table.py", tmp_path)
    together, alone = map(float, re.findall(r"0\.\d{3}", said)[:2])
    assert together > 0.85 > 0.5 > alone
    assert "archive+clerks" in said
