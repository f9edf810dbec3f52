"""`vfl train --overwrite` is stopped for real, and a whole model scores afterwards."""

import json
import random
import shutil
import signal
import urllib.request
from contextlib import closing

import pandas as pd
import pytest

from tests.hosts.commands import Shell, Trap, succeed
from tests.hosts.jobs import JobFolder
from tests.hosts.processes import eventually

PAIR = ("bank", "telco")
TRAIN = "train job.toml --out at-{0}"  # each party sees a folder of its own
SCORE = "at-{0} --job job.toml --data {0}={0}.csv"


def scores(shell):
    succeed(shell.each(f"predict {SCORE} --out scores.csv", PAIR))
    return pd.read_csv(shell.folder / "scores.csv")["p_yes"].dropna().tolist()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with the old model, and the scores of the old and the new one."""
    found = []
    for seed in (1, 0):
        folder = tmp_path_factory.mktemp("trained")
        JobFolder(folder).write(random_state=seed)
        with closing(Shell(folder)) as shell:
            succeed(shell.each(TRAIN, PAIR))
            found.append(scores(shell))
    assert found[0] != found[1]
    return folder, *reversed(found)


def stop_overwriting(shell, trained, victim, trap):
    for name in PAIR:
        shutil.copytree(trained[0] / f"at-{name}", shell.folder / f"at-{name}")
    JobFolder(shell.folder).write(random_state=1)
    commands = shell.each(f"{TRAIN} --overwrite", PAIR, {victim: trap})
    assert [command.status() != 0 for command in commands.values()] == [True, True]
    return commands


@pytest.mark.slow
@pytest.mark.parametrize("victim", PAIR)
@pytest.mark.parametrize("seed", range(2))
def test_a_party_is_killed_at_a_random_point(shell, trained, victim, seed):
    point = random.Random(f"{victim} {seed}").randrange(7, 15)  # around each of the model's four renames
    stop_overwriting(shell, trained, victim, Trap("save", point))
    assert scores(shell) in trained[1:]


@pytest.mark.slow
def test_the_partner_follows_the_active_partys_commit(shell, trained):
    stop_overwriting(shell, trained, "telco", Trap("save", 11))  # just before its own commit
    assert any(shell.folder.glob("at-telco/telco/staged-*"))
    assert scores(shell) == trained[2]

    commands = shell.each(f"serve {SCORE} --listen 127.0.0.1:0 --json", PAIR)
    request = urllib.request.Request(f"{commands['bank'].report['url']}/predict", b'{"ids": ["customer-2"]}')
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        assert json.load(answer)["scores"][0]["p_yes"] == pytest.approx(trained[2][0], abs=1e-6)


@pytest.mark.slow
def test_after_ctrl_c_both_parties_name_resume(shell, trained):
    commands = stop_overwriting(shell, trained, "bank", Trap("save", 6, signal.SIGINT))
    assert [command.status() for command in commands.values()] == [130, 3]
    assert all("--resume" in command.said for command in commands.values())
    assert scores(shell) in trained[1:]
    succeed(shell.each(f"{TRAIN} --resume", PAIR))
    assert scores(shell) == trained[2]


@pytest.mark.slow
def test_after_ctrl_c_on_one_machine_the_old_model_scores(tmp_path, shell, trained):
    for name in PAIR:
        shutil.copytree(trained[0] / f"at-{name}" / name, tmp_path / "run" / name)
    JobFolder(tmp_path).write(epochs=100_000)
    train = shell("train job.toml --out run --overwrite")
    eventually(lambda: any(tmp_path.glob("run/*/checkpoints/*.safetensors")))
    train.send(signal.SIGINT)
    assert (train.status(), "--resume" in train.said) == (130, True)
    assert shell("predict run --data bank=bank.csv --data telco=telco.csv --out scores.csv").status() == 0
    assert pd.read_csv(tmp_path / "scores.csv")["p_yes"].dropna().tolist() == trained[1]
