"""Trees on every runner, and under every command."""

import json

import numpy as np
import pandas as pd
import pytest

import vfl
from parties.errors import InputError, PeerError
from tests.hosts.commands import Trap, succeed
from tests.hosts.jobs import JobFolder
from tests.hosts.sites import LoopbackTls
from tests.hosts.test_serving import SERVE, assert_rows_equal, batch, scores, trained
from tests.tables import frames, parties_of, write_job
from tests.trees.tables import SMALL, assert_same_model, fit, mixed
from vfl.analysis.valuation import appraise
from vfl.audit.examination import audit
from vfl.bench import boost as bench
from vfl.jobs import check
from vfl.jobs.job import read_job
from vfl.runtime.session import TrainingSession


@pytest.mark.slow
@pytest.mark.parametrize("runner", [lambda _: vfl.Processes(), LoopbackTls], ids=["processes", "hosts"])
def test_every_runner_gives_the_same_model(runner, tmp_path):
    tables, runner = mixed(200, 3), runner(tmp_path)
    model = vfl.SecureBoost(**SMALL | {"level": "P2"}).fit(parties_of(tables), runner=runner)
    assert_same_model(model, fit(tables))


@pytest.mark.slow
@pytest.mark.parametrize(("level", "victim"), [("P1", "bank"), ("P2", "telco")])
def test_a_resumed_run_gives_the_model_of_an_unbroken_one(level, victim, tmp_path, monkeypatch):
    tables, save, steps = mixed(200, 3), TrainingSession.checkpoint, []
    terms = {"epochs": 5, "row_fraction": 0.7, "column_fraction": 0.7, "early_stopping": True}

    def fail_once(session, step, *rest):
        if session.net.name == victim:
            steps.append(step)
            if steps == [1, 2, 3]:
                raise InputError("The disk is full.")
        save(session, step, *rest)

    monkeypatch.setattr(TrainingSession, "checkpoint", fail_once)
    model = vfl.SecureBoost(**SMALL | terms | {"level": level})
    with pytest.raises((InputError, PeerError)):
        model.fit(parties_of(tables), out=tmp_path)
    changed = tables | {"shop": tables["shop"].assign(shop_2=-tables["shop"]["shop_2"])}
    with pytest.raises(InputError, match="have changed"):
        model.fit(parties_of(changed), out=tmp_path, resume=True)
    model.fit(parties_of(tables), out=tmp_path, resume=True)
    assert steps == [1, 2, 3, 3, 4, 5]
    assert_same_model(model, fit(tables, **terms))


@pytest.mark.slow
def test_hosts_train_resume_after_a_kill_and_predict(tmp_path, shell):
    job, names = (
        JobFolder(tmp_path).write(model="boost", level="P2", epochs=4).folder / "job.toml",
        ("bank", "telco"),
    )
    lines = job.read_text().splitlines()
    job.write_text("\n".join(line for line in lines if "batch" not in line))
    broken = shell.each("train job.toml --out run", names, {"telco": Trap("train", 30)})
    assert broken["bank"].status() == 3
    succeed(shell.each("train job.toml --out run --resume", names))
    succeed(shell.each("predict run --job job.toml --data {0}={0}.csv --out scores.csv", names))
    unbroken = read_job(job).estimator().set_params(level="P1").fit(read_job(job).parties(None))
    assert_same_model(vfl.load(tmp_path / "run"), unbroken)
    assert_rows_equal(pd.read_csv(tmp_path / "scores.csv"), batch(unbroken, tmp_path), 1e-12)


@pytest.mark.slow
def test_served_scores_equal_batch_scores(tmp_path, shell):
    names = ("bank", "telco", "insurer")
    expected = batch(trained(tmp_path, names, vfl.SecureBoost(**SMALL)), tmp_path)
    url = shell.each(SERVE, names)["bank"].report["url"]
    assert_rows_equal(scores(url, *expected["id"]), expected, 0)
    assert_rows_equal(scores(url, "customer-7"), expected.query("id == 'customer-7'"), 0)


@pytest.mark.slow
def test_value_tells_a_useful_party_from_a_useless_one():
    tables = frames(800, 3, columns=1)
    tables["shop"]["shop_0"] = tables["shop"]["shop_0"].to_numpy()[::-1]
    found = appraise(vfl.SecureBoost(**SMALL | {"epochs": 8}), parties_of(tables))
    assert found["shapley"]["telco"] > 0.05 > abs(found["shapley"]["shop"])
    assert found["importance"]["telco"]["telco_0"] > 0.05


def test_check_forecasts_the_traffic(tmp_path):
    job = read_job(write_job(tmp_path, mixed(600), 'model = "boost"\nepochs = 3\nmax_depth = 3'))
    found = check.to_json(check.check(job))
    sent = sum(job.estimator().fit(job.parties(None)).report_["bytes_sent"].values())
    assert 0.5 < found["estimate"]["bytes_sent"] / sent < 2
    assert "SecureBoost at P2" in json.dumps(found["disclosure"])
    assert not found["problems"]


def leaks(tables, attacks=None, **terms):
    found = audit(vfl.SecureBoost(**SMALL | terms), parties_of(tables), attacks=attacks)
    return found.query("attacker == 'telco' or victim == 'telco'").set_index(["secret", "attack"])["score"]


@pytest.mark.slow
def test_the_audit_finds_what_the_disclosure_tells_of():
    tables = frames(700, 3, columns=2)
    clear, hidden = (leaks(tables, level=level, epochs=6, max_bins=16) for level in ("P1", "P2"))
    assert clear["labels", "gradients"] > 0.99
    assert pd.isna(hidden["labels", "gradients"])
    assert hidden["labels", "shared nodes"] == clear["labels", "shared nodes"]
    assert hidden["labels", "shared nodes"] > hidden["labels", "side knowledge"] + 0.1
    assert hidden["labels", "samples"] < hidden["labels", "side knowledge"] + 0.03
    assert hidden["features", "sides"] > 0.3 > hidden["features", "side knowledge"]


@pytest.mark.parametrize(("trees", "least", "most"), [(60, 0.9, 1), (1, 0, 0.2)])
def test_histograms_give_each_rows_bin_away_over_many_trees(trees, least, most):
    tables = frames(500, columns=3)
    tables["telco"]["noise"] = np.random.default_rng(0).normal(size=len(tables["telco"]))
    terms = {"level": "P1", "epochs": trees, "max_bins": 16, "max_depth": 6 if trees > 1 else 1}
    found = audit(vfl.SecureBoost(**terms, baseline=False), parties_of(tables), attacks=["histograms"])
    assert least <= found.set_index("attack").accuracy["histograms"] <= most


def test_the_audit_finds_a_rare_class_in_the_samples_of_goss():
    tables = frames(700)
    tables["bank"]["y"] = [name.endswith("7") for name in tables["bank"]["id"]]
    assert leaks(tables, ["samples"], goss=True)["labels", "samples"] > 0.95


@pytest.mark.slow
def test_the_benchmark_runs_without_its_peer():
    result = bench.run(None, 200, 100, 8, 2, [], lambda _: None)
    assert result.vfl["auc"] > 0.7
    assert result.vfl["bytes"] > 200 * 512  # a ciphertext for each row
    assert result.ratio is None
    assert "pyfate is not installed" in bench.describe(result)


def test_check_finds_too_few_rows(tmp_path):
    (problem,) = check.check(read_job(write_job(tmp_path, mixed(40), 'model = "boost"'))).problems
    assert "min_node_size" in problem
