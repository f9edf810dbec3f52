"""`vfl train --as`, with parties that are killed, frozen or at odds: nothing hangs and nothing is lost."""

import json
import random
import signal
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.hosts.commands import Shell, Trap, succeed
from tests.hosts.jobs import JobFolder
from tests.hosts.processes import children, eventually
from tests.hosts.sites import changed, issue, make_sites
from vfl.store.checkpoints import Checkpoints
from vfl.store.folders import load_part

TRAIN = "train job.toml --out run"
PAIR, TRIO = ("bank", "telco"), ("bank", "insurer", "telco")


def weights(folder, names=PAIR):
    return {(name, key): array for name in names for key, array in load_part(folder / name).tensors.items()}


def assert_same(found, expected, tolerance=0):
    assert found.keys() == expected.keys()
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], 0, tolerance)


def assert_named(commands, victim):
    for name, command in commands.items():
        if name != victim:
            assert command.status() == 3, command.said
            assert f'Error: Party "{victim}"' in command.said


def files(folder):
    return {
        path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".jsonl"
    }


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The folder of a run across hosts that nothing disturbed."""
    folder = tmp_path_factory.mktemp("unbroken")
    JobFolder(folder).write()
    with closing(Shell(folder)) as shell:
        succeed(shell.each(TRAIN, PAIR))
    return folder / "run"


def ledger(folder):
    (path,) = (folder / "ledgers").iterdir()
    return [json.loads(line) for line in path.read_text().splitlines()[1:]]


@pytest.mark.slow
def test_the_two_ledgers_agree_and_hold_no_id(unbroken):
    bank, telco = ledger(unbroken / "bank"), ledger(unbroken / "telco")
    assert {"handshake", "align", "train", "validate"} <= {line["phase"] for line in bank}
    for out, back in (("sent", "received"), ("received", "sent")):
        assert [(line["name"], line["bytes"], line["hash"]) for line in bank if line["direction"] == out] == [
            (line["name"], line["bytes"], line["hash"]) for line in telco if line["direction"] == back
        ]
    assert "customer" not in str(bank + telco)


@pytest.mark.slow
@pytest.mark.parametrize("victim", PAIR)
@pytest.mark.parametrize(
    ("phase", "seed"), [("align", 0), ("train", 0), ("train", 1), ("save", 0), ("save", 1)]
)
def test_a_killed_party_is_named_and_resume_gives_the_same_model(
    tmp_path, shell, unbroken, victim, phase, seed
):
    JobFolder(tmp_path).write()
    points = range(1, 1 + sum(line["phase"] == phase for line in ledger(unbroken / victim)))
    if phase == "save":  # before and after each of three checkpoints; or each of the model's four renames
        points = range(7, 15) if seed else range(1, 7)
    trap = Trap(phase, random.Random(f"{victim} {phase} {seed}").choice(points))
    commands = shell.each(TRAIN, PAIR, {victim: trap})
    assert commands[victim].status() == -signal.SIGKILL
    assert_named(commands, victim)
    succeed(shell.each(f"{TRAIN} --resume", PAIR))
    assert_same(weights(tmp_path / "run"), weights(unbroken))
    left = {path.name for path in files(tmp_path / "run")}
    assert left == {path.name for path in files(unbroken)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("level", "names", "victim", "tolerance"),
    [("P2", PAIR, "bank", 0), ("P3", (*PAIR, "notary"), "telco", 1e-3)],
)
def test_resume_with_fresh_keys_and_masks(tmp_path, shell, level, names, victim, tolerance):
    JobFolder(tmp_path, names).write(level=level, model="agg")
    succeed(shell.each("train job.toml --out whole", names))
    assert_named(shell.each(TRAIN, names, {victim: Trap("save", 4)}), victim)
    succeed(shell.each(f"{TRAIN} --resume", names))
    assert_same(weights(tmp_path / "run"), weights(tmp_path / "whole"), tolerance)


@pytest.mark.slow
def test_checkpoints_of_two_attempts_are_never_joined(tmp_path, shell):
    names = JobFolder(tmp_path, (*PAIR, "notary")).write(level="P4", model="agg").names

    def steps(name):
        return [step for _, step in Checkpoints(tmp_path / "run" / name / "checkpoints").held()]

    assert_named(shell.each(TRAIN, names, {"telco": Trap("save", 3)}), "telco")
    assert steps("telco") == [1]
    ((run_id, _), *_) = (bank := Checkpoints(tmp_path / "run/bank/checkpoints")).held()
    bank.save(replace(bank.load(run_id, 1), step=2))  # as if it had been the quicker to save
    assert_named(shell.each(f"{TRAIN} --resume", names, {"bank": Trap("train", 9)}), "bank")
    assert steps("bank") == [1]
    assert {path.stat().st_mode & 0o777 for path in bank.folder.iterdir()} == {0o600}


def test_a_killed_dealer_is_named(tmp_path, shell):
    names = JobFolder(tmp_path, (*PAIR, "notary")).write(level="P4", model="agg").names
    assert_named(shell.each(TRAIN, names, {"notary": Trap("train", 3)}), "notary")


@pytest.mark.slow
@pytest.mark.parametrize("victim", PAIR)
def test_a_frozen_party_ends_every_other(tmp_path, shell, victim):
    JobFolder(tmp_path, TRIO).write(timeout=4)
    commands = shell.each(TRAIN, TRIO, {victim: Trap("train", 5, signal.SIGSTOP)})
    assert_named(commands, victim)
    assert "silent" in commands["insurer"].said
    assert not children(commands[victim].pid)
    commands[victim].send(signal.SIGCONT)
    assert commands[victim].status() == 3


@pytest.mark.slow
def test_a_second_run_cannot_write_to_the_same_folder(tmp_path, shell):
    JobFolder(tmp_path).write()
    JobFolder(tmp_path / "other").write(connect_timeout=1)
    shell(f"{TRAIN} --as bank")
    eventually(lambda: any(ledger.stat().st_size > 99 for ledger in tmp_path.glob("run/bank/ledgers/*")))
    second = shell("train other/job.toml --out run --as bank")
    assert (second.status(), "Another run is writing" in second.said) == (2, True)


def test_ctrl_c_is_told_to_the_peer(tmp_path, shell):
    JobFolder(tmp_path).write(epochs=10_000)
    commands = shell.each(TRAIN, PAIR, {"bank": Trap("train", 5, signal.SIGINT)})
    assert commands["bank"].status() == 130
    assert_named(commands, "bank")
    assert "interrupted" in commands["telco"].said
    assert not any("--resume" in command.said for command in commands.values())  # no epoch had ended


@pytest.mark.slow
def test_resume_notices_changed_data_and_terms_and_loses_nothing(tmp_path, shell, unbroken):
    job = JobFolder(tmp_path).write()
    assert_named(shell.each(TRAIN, PAIR, {"telco": Trap("save", 5)}), "telco")
    held = {path: path.read_bytes() for path in tmp_path.glob("run/*/checkpoints/*-2.safetensors")}
    assert len(held) == 2
    original = (tmp_path / "telco.csv").read_text()

    pd.read_csv(tmp_path / "telco.csv").eval("c = c + (d > 1)").to_csv(tmp_path / "telco.csv", index=False)
    commands = shell.each(f"{TRAIN} --resume", PAIR)
    assert (commands["telco"].status(), "Cannot resume" in commands["telco"].said) == (2, True)
    assert_named(commands, "telco")

    (tmp_path / "telco.csv").write_text(original)
    job.write(batch_size=50)
    commands = shell.each(f"{TRAIN} --resume", PAIR)
    assert 2 in [command.status() for command in commands.values()]
    assert any("batch_size is 50 now and 40 before" in command.said for command in commands.values())

    job.write()
    commands = {"bank": shell(f"{TRAIN} --resume --as bank"), "telco": shell(f"{TRAIN}2 --resume --as telco")}
    assert (commands["telco"].status(), "no checkpoint" in commands["telco"].said) == (2, True)
    assert_named(commands, "telco")
    assert held.items() <= files(tmp_path / "run").items()

    succeed(shell.each(f"{TRAIN} --resume", PAIR))
    assert_same(weights(tmp_path / "run"), weights(unbroken))

    finished, commands = files(tmp_path / "run"), shell.each(TRAIN, PAIR)
    assert 2 in [command.status() for command in commands.values()]
    assert any("--overwrite" in command.said for command in commands.values())
    assert files(tmp_path / "run") == finished


@pytest.mark.parametrize(
    ("theirs", "named"),
    [
        ({"level": "P1"}, ["level", "P1", "P2"]),
        ({"level_options": {"key_bits": 3072}}, ["key_bits", "2048", "3072"]),
        ({"batch_size": 8}, ["batch_size", "8", "40"]),
    ],
)
def test_differing_terms_are_named_on_both_sides_before_any_data(tmp_path, shell, theirs, named):
    JobFolder(tmp_path).write("bank.toml", level="P2").write("telco.toml", **{"level": "P2"} | theirs)
    for name, command in shell.each("train {}.toml --out run", PAIR).items():
        assert command.status() == 2, command.said
        assert all(word in command.said.partition("Error:")[2] for word in named)
        assert {line["name"] for line in ledger(tmp_path / "run" / name)} == {"hello"}


@pytest.mark.slow
def test_parts_of_different_runs_do_not_predict_together(tmp_path, shell, unbroken):
    JobFolder(tmp_path).write()
    succeed(shell.each(TRAIN, PAIR))
    predict = "predict {1} --job job.toml --data {0}={0}.csv --out scores.csv --as {0}"
    for command in [shell(predict.format("bank", "run")), shell(predict.format("telco", unbroken))]:
        assert (command.status(), "run_id" in command.said) == (2, True)
    assert not (tmp_path / "scores.csv").exists()


@pytest.mark.parametrize("command", [TRAIN, "align job.toml --out run"])
def test_a_party_whose_file_is_missing_tells_its_peer(tmp_path, shell, command):
    JobFolder(tmp_path).write()
    (tmp_path / "telco.csv").unlink()
    bank = shell(f"{command} --as bank")
    bank.wait_for("Waiting for")
    telco = shell(f"{command} --as telco")
    assert (telco.status(), "telco.csv" in telco.said) == (2, True)
    assert_named({"bank": bank}, "telco")
    assert "telco.csv" not in bank.said


@pytest.mark.slow
def test_wrong_and_expired_certificates_are_refused_and_the_run_goes_on(tmp_path, shell):
    job = JobFolder(tmp_path).write()
    forged = make_sites(tmp_path / "forged", PAIR)
    expired, _ = issue(tmp_path / "old", "telco", days=(-9, -1))
    bank = shell("align job.toml --out run --as bank")
    for sites, status, text in [
        ({**job.sites, "telco": forged["telco"]}, 3, "does not pin"),
        (changed(job.sites, "bank", certificate=forged["bank"].certificate), 3, "is not"),
        ({**job.sites, "telco": expired}, 2, "expired"),
    ]:
        job.write("other.toml", sites)
        stranger = shell("align other.toml --out other --as telco")
        assert (stranger.status(), text in stranger.said) == (status, True), stranger.said
    succeed({"bank": bank, "telco": shell("align job.toml --out run --as telco")})
    aligned = [pd.read_csv(tmp_path / "run" / name / "aligned.csv")["id"].tolist() for name in PAIR]
    assert aligned[0] == aligned[1]
    assert len(aligned[0]) == 158


def test_keygen(tmp_path, shell):
    made = shell("keygen bank --out keys --json")
    assert (made.status(), made.report["certificate"]) == (0, "keys/bank.crt")
    assert (tmp_path / "keys/bank.key").stat().st_mode & 0o777 == 0o600
    assert shell("keygen bank --out keys").status() == 2
