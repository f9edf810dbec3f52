import json

import numpy as np
import pytest
import typer
from sklearn.metrics import roc_auc_score
from torch import nn
from typer.testing import CliRunner

import vfl
from parties.data import Target
from tests.tables import frames, parties_of, write_job
from vfl.analysis.valuation import Metric, appraise, shapley
from vfl.cli import value as command


def with_useless_shop(rows, task="binary"):
    tables, random = frames(rows, 2, columns=2, task=task), np.random.default_rng(1)
    tables["telco"] = tables["telco"].assign(noise=random.normal(size=rows))
    return tables | {"shop": tables["bank"][["id"]].assign(noise=random.normal(size=rows)).iloc[20:]}


def test_shapley_values_of_the_glove_game():
    orders = ["abc", "acb", "bac", "bca", "cab", "cba"]
    coalitions = {frozenset(order[:size]) for order in orders for size in range(4)}
    values = shapley({members: float("a" in members and len(members) > 1) for members in coalitions}, orders)
    assert values == pytest.approx({"a": 2 / 3, "b": 1 / 6, "c": 1 / 6})


def test_resampled_auc_is_scikit_learns():
    random = np.random.default_rng(0)
    y, counts, p = random.integers(2, size=200), random.integers(3, size=200), random.random(200).round(1)
    auc = Metric(Target("binary"), y).of(np.stack([1 - p, p], axis=1))
    assert auc(counts) == pytest.approx(roc_auc_score(y, p, sample_weight=counts))


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator", [vfl.SplitVFL(level="P1", epochs=8, batch_size=128), vfl.SecureBoost(level="P1", epochs=15)]
)
def test_a_partner_with_only_noise_is_worth_nothing(estimator):
    result = appraise(estimator, parties_of(with_useless_shop(2000)))
    assert abs(result["shapley"]["shop"]) < 0.015 < 0.1 < result["shapley"]["telco"]
    assert sum(result["shapley"].values()) == pytest.approx(result["gain"])
    assert 0 < result["gain_interval"][0] < result["gain"] < result["gain_interval"][1]
    lost = result["importance"]["telco"]
    assert abs(lost["noise"]) < 0.01 < min(lost["telco_0"], lost["telco_1"])
    assert result["rows"] == {"train": 1584, "validation": 396}


@pytest.mark.slow
def test_arrays_own_modules_and_regression():
    class Own(nn.Linear):
        pass

    x, ids = np.random.default_rng(0).normal(size=(400, 4)), np.arange(400)
    parties = [
        vfl.ActiveParty("a", x[:, :2], ids=ids, labels=10 * x[:, 0] + 20 * x[:, 2], bottom=Own(2, 1)),
        vfl.PassiveParty("b", x[:, 2:], ids=ids),
    ]
    # A subclass is not known to be linear, and the default rate of a network may not get there in 20 epochs.
    result = appraise(vfl.AggVFL(level="P1", epochs=20, batch_size=32, learning_rate=0.05), parties)
    assert result["metric"] == "rmse" and 19 < result["shapley"]["b"] < 22
    assert result["importance"]["b"]["x0"] > 20 * abs(result["importance"]["b"]["x1"])


@pytest.mark.slow
def test_the_command_reads_files_as_training_does(tmp_path):
    tables = with_useless_shop(400, "multiclass")
    job = write_job(
        tmp_path, tables, 'epochs = 10\nbatch_size = 64\nmethods = [{ kind = "transfer", to = "shop" }]'
    )
    job.write_text(job.read_text().replace("[job]", '[job]\ncombine = "concat"'))
    tables["telco"].to_csv(tmp_path / "telco.csv", index=False, sep=";", decimal=",")
    app = typer.Typer()
    app.command()(command.command)
    done = CliRunner().invoke(
        app, [str(job), "--level", "P1", "--no-importance", "--json"], catch_exceptions=False
    )
    result = json.loads(done.stdout)
    assert result["metric"] == "accuracy" and result["shapley"]["telco"] > 0.1
    with pytest.raises(vfl.InputError, match="without --as"):
        CliRunner().invoke(app, [str(job), "--as", "bank"], catch_exceptions=False)


def test_too_few_validation_rows_are_refused():
    with pytest.raises(vfl.InputError, match="validation_fraction"):
        appraise(vfl.SplitVFL(validation_fraction=0), parties_of(frames(100)))
