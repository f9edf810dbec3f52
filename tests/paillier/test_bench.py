import json
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from parties.crypto.paillier import backend
from parties.errors import InputError
from parties.runners import Threads
from tests.tables import frames, write_job
from vfl.bench import paillier, paillier_phe, paillier_primitives
from vfl.cli import application


def figures(seconds):
    return {"version": "1", "pinned": True, "seconds": dict.fromkeys(paillier.OPERATIONS, seconds)}


@pytest.mark.slow
@pytest.mark.filterwarnings("error::vfl.estimators.progress.VflWarning")  # such as "only 24 steps"
def test_the_command_times_a_job_at_p2_and_says_which_peers_are_absent(tmp_path, monkeypatch):
    monkeypatch.setattr(paillier, "Processes", Threads)
    monkeypatch.setattr(paillier, "PEERS", ("no-such-library",))
    monkeypatch.setattr(paillier_phe, "SAMPLE_OUTPUTS", 1)
    job = write_job(tmp_path, frames(rows=200))
    done = CliRunner().invoke(application(), ["bench", "paillier", str(job), "--epochs", "2", "--json"])
    assert done.exit_code == 0, done.output
    result = json.loads(done.stdout)
    epoch = result["epoch"]
    assert result["backend"] == backend()
    assert (epoch["rows"], epoch["passive_features"], len(epoch["each_epoch"])) == (160, 3, 2)
    assert epoch["ratio"] == epoch["seconds"]["phe"] / np.mean(epoch["each_epoch"])
    assert result["primitives"]["ratios"] is None
    record = paillier.Result(**result | {"epoch": paillier.Epoch(**epoch)})
    assert "no-such-library is not installed" in paillier.describe(record)


def test_ratios_are_to_the_faster_peer_wherever_it_lives(monkeypatch):
    found = {(sys.executable, "vfl"): 2.0, (sys.executable, "sf-heu"): 30.0, ("other", "fate-utils"): 10.0}
    times = {(Path(python), name): figures(seconds) for (python, name), seconds in found.items()}
    monkeypatch.setattr(paillier, "_primitives", lambda python, name, bits: times.get((python, name)))
    assert set(paillier.compare_primitives(2048, [Path("other")])["ratios"].values()) == {5.0}


def test_phes_step_is_scaled_from_its_parts():
    assert paillier_phe.Costs(100, 10, 1).step(rows=4, deltas=8, weights=[16, 24]) == 3200 + 1600 + 40


def test_a_library_with_a_wrong_result_gets_no_time():
    plain = paillier_primitives.Library(np.array, np.array, np.array, lambda a, b: a @ b + 1, np.array)
    with pytest.raises(ArithmeticError):
        paillier_primitives.measure(plain)


def test_what_cannot_be_compared_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a program"):
        paillier.run(peer_pythons=[tmp_path])
    job = write_job(tmp_path, frames(rows=50))
    job.write_text(job.read_text() + "bottom = [4]\n")
    with pytest.raises(InputError, match='Remove the bottom of "telco"'):
        paillier.run(job)
