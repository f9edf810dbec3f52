"""A modeller's commands, with each party on a host of its own."""

import json

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.hosts.commands import succeed
from tests.hosts.jobs import JobFolder
from tests.hosts.test_serving import LOCAL, assert_rows_equal, batch, scores, trained

PAIR = ("bank", "telco")


@pytest.mark.slow
def test_from_a_profile_to_reasons_across_hosts(tmp_path, shell):
    JobFolder(tmp_path).write(model="scorecard", bins=3, epochs=20, folds=2, threshold=0.4)
    job = tmp_path / "job.toml"
    job.write_text(
        job.read_text() + '\nshare = ["reasons", "coefficients"]\nreasons = { Usage = ["c", "d"] }\n'
    )
    succeed(shell.each("profile job.toml --out at-{}", PAIR))
    for name, columns in (("bank", ["a", "b"]), ("telco", ["c", "d"])):
        assert [path.name for path in (tmp_path / f"at-{name}").iterdir()] == [name]
        profile = json.loads((tmp_path / f"at-{name}" / name / "profile.json").read_text())
        assert [column["column"] for column in profile["columns"]] == columns
    succeed(commands := shell.each("train job.toml --json --out run-{}", PAIR))
    assert len(commands["bank"].report["cross_validation"]["auc"]) == 2
    assert vfl.load(tmp_path / "run-bank").coefficients("telco")["std_error"].gt(0).all()
    succeed(
        commands := shell.each(
            "evaluate run-{0} --job job.toml --data {0}={0}.csv --out report-{0} --json", PAIR
        )
    )
    assert {"auc", "ks", "gini", "brier"} < commands["bank"].report["metrics"].keys()
    assert "cut-off of 0.4" in (tmp_path / "report-bank" / "report.html").read_text()
    assert commands["telco"].report["metrics"] == {}
    assert not (tmp_path / "report-telco").exists()
    line = "predict run-{0} --job job.toml --data {0}={0}.csv --out {0}-scores.csv --threshold 0.9"
    succeed(shell.each(f"{line} --explain", PAIR))
    found = pd.read_csv(tmp_path / "bank-scores.csv").dropna(subset="base")
    assert np.allclose(
        found["base"] + found.filter(like="contribution_").sum(axis=1), np.log(found["p_yes"] / found["p_no"])
    )
    assert (found["prediction"] == "yes").equals(found["p_yes"] >= 0.9)
    assert "Usage" in set(found["reason_1"])
    one_sided = (
        shell(f"{line.format('bank')} --explain --as bank"),
        shell(f"{line.format('telco')} --as telco"),
    )
    assert [command.status() for command in one_sided] == [2, 2]
    assert "explain is true here" in one_sided[0].said
    job.write_text(job.read_text().replace("folds = 2", ""))
    succeed(shell.each("train job.toml --init run-{0} --out next-{0}", PAIR))
    assert "began from the model" in (tmp_path / "next-telco" / "telco" / "disclosure.txt").read_text()


@pytest.mark.slow
def test_a_dealer_sits_through_a_profile_and_an_evaluation(tmp_path, shell):
    JobFolder(tmp_path, ("bank", "telco", "insurer", "notary")).write(model="agg", level="P4")
    data = " ".join(f"--data {name}={name}.csv" for name in ("bank", "telco", "insurer"))
    for line in (
        "profile job.toml --out profiles",
        "train job.toml --out run",
        f"evaluate run {data} --out report",
    ):
        succeed({"all": shell(line)})
    assert "keeps none of the active party" in (tmp_path / "report" / "report.html").read_text()


@pytest.mark.slow
def test_serving_gives_a_scorecards_calibrated_points_and_cut_off(tmp_path, shell):
    model = trained(
        tmp_path,
        model=vfl.Scorecard(level="P1", bins=3, calibration=True, threshold=0.8, standard_errors=False),
    )
    expected = batch(model, tmp_path)
    assert "points" in expected
    assert_rows_equal(scores(shell(LOCAL).report["url"], *expected["id"]), expected, 1e-3)


def test_a_file_with_many_rows_for_an_id_is_not_served(tmp_path, shell):
    trained(tmp_path, duplicates="keep")
    pd.read_csv(tmp_path / "bank.csv").iloc[[2, 2, 3]].to_csv(tmp_path / "bank.csv", index=False)
    assert (command := shell(LOCAL)).status() == 2
    assert "no single answer" in command.said
