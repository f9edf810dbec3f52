"""`vfl bench mpc`: what it counts, and what it says of absent peers."""

from pathlib import Path

import pytest

from parties.errors import InputError
from parties.runners import Threads
from vfl.bench import mpc


def test_it_reports_costs_and_gives_no_ratio_without_a_peer(monkeypatch):
    monkeypatch.setattr(mpc, "Processes", Threads)
    result = mpc.run(["step", "logistic"], None, 3, 256, [], lambda text: None)
    step = result["step"]["vfl"]
    assert step["rounds"] == 24
    assert step["dealer_bytes"] < step["bytes"] < 2e6
    assert result["step"]["ratio"] is None
    assert result["logistic"]["ratio"] is None
    assert mpc.describe(result).count("is not installed, so there is no ratio") == 2


def test_a_peers_report_gives_the_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr(mpc, "Processes", Threads)
    python = tmp_path / "python"
    python.write_text("""#!/bin/sh\necho '{"version": "1", "seconds": 2.0, "bytes": 7, "rounds": 9}'\n""")
    python.chmod(0o700)
    result = mpc.run(["step"], None, 3, 256, [python], lambda text: None)
    assert result["step"]["ratio"] == 2.0 / result["step"]["vfl"]["seconds"]
    assert "spu 1 semi2k: 2000.0 ms, 0.00 MB, 9 rounds" in mpc.describe(result)


@pytest.mark.parametrize(("parts", "pythons"), [(["steps"], []), (["step"], [Path("no/python")])])
def test_bad_options_are_refused_at_once(parts, pythons):
    with pytest.raises(InputError, match=r"no part|--peer-python"):
        mpc.run(parts, None, 3, 256, pythons, print)
