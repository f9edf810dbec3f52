"""`vfl bench mpc`: what it counts, and what it says of absent peers."""

import json
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from parties.errors import InputError
from parties.runners import Threads
from tests.tables import frames, write_job
from vfl.bench import link, mpc
from vfl.bench.mpc_steps import Case
from vfl.plan.link import Link


def test_it_reports_costs_and_gives_no_ratio_without_a_peer(monkeypatch):
    monkeypatch.setattr(mpc, "Processes", Threads)
    result = mpc.run(["step", "logistic"], None, 3, 256, [], lambda text: None)
    step = result["step"]["vfl"]
    assert 20 < step["rounds"] < 60
    assert step["dealer_bytes"] < step["bytes"] < 2.5e6
    assert result["step"]["ratio"] is None
    assert result["logistic"]["ratio"] is None
    assert mpc.describe(result).count("is not installed, so there is no ratio") == 2


def test_a_peers_report_gives_the_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr(mpc, "Processes", Threads)
    python = tmp_path / "python"
    report = {"version": "1", "seconds": 2.0, "bytes": 7, "rounds": 9, "first_seconds": 3, "first_bytes": 8}
    python.write_text(f"#!/bin/sh\necho '{json.dumps(report)}'\n")
    python.chmod(0o700)
    monkeypatch.setattr(mpc, "CASES", [Case(100, 4)])
    result = mpc.run(["step", "cheetah"], None, 3, 256, [python], lambda text: None)
    (duel,) = result["cheetah"]
    assert duel["ratios"]["bytes"] == 7 / duel["vfl"]["bytes"]
    assert duel["vfl"]["dealer_bytes"] == 0
    assert duel["vfl"]["first_bytes"] > duel["vfl"]["bytes"] + 2e6  # the set-up is counted apart
    assert "spu 1 Cheetah: 2000.0 ms" in mpc.describe(result)
    assert result["step"]["ratio"] == 2.0 / result["step"]["vfl"]["seconds"]
    assert "spu 1 semi2k: 2000.0 ms, 0.00 MB, 9 rounds" in mpc.describe(result)


@pytest.mark.slow
def test_a_transfers_bits_count_its_refills(monkeypatch):
    monkeypatch.setattr(mpc, "Processes", Threads)
    monkeypatch.setattr(mpc, "TRANSFERS", mpc.TRANSFERS // 8)
    result = mpc.run(["transfer"], None, 3, 256, [], lambda text: None)
    assert 0.7 < result["transfer"]["bits"] < 0.75
    assert "0.72 bits" in mpc.describe(result)


def test_frames_queue_for_the_line_and_then_travel(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(link, "time", clock)
    line = link.SlowLink(SimpleQueue(), megabits=8, latency_ms=20)
    line.put(bytes(1000))
    line.put(bytes(2000))
    assert clock.now == 0
    assert (len(line.get()), clock.now) == (1000, pytest.approx(0.011))
    assert (len(line.get()), clock.now) == (2000, pytest.approx(0.013))
    line.put(bytes(1000))  # an idle line saves nothing up
    assert (len(line.get()), clock.now) == (1000, pytest.approx(0.024))


def test_a_job_runs_at_p4_over_the_emulated_link(tmp_path, monkeypatch):
    waits = []
    monkeypatch.setattr(mpc, "Processes", Threads)
    monkeypatch.setattr(link, "time", SimpleNamespace(monotonic=lambda: 0.0, sleep=waits.append))
    job = write_job(tmp_path, frames(300), 'model = "agg"\nepochs = 2')
    result = mpc.run(["link"], job, 3, 256, [], lambda text: None, Link(megabits=8, latency_ms=0))
    # The clock stands still, so the last frame waits for all that its sender sent.
    assert 0.5 < max(waits) * 1e6 / result["link"]["bytes"] < 0.7
    assert "at P4 with no dealer, on 8 Mbit/s" in mpc.describe(result)


@pytest.mark.parametrize(("parts", "pythons"), [(["steps"], []), (["step"], [Path("no/python")])])
def test_bad_options_are_refused_at_once(parts, pythons):
    with pytest.raises(InputError, match=r"no part|--peer-python"):
        mpc.run(parts, None, 3, 256, pythons, print)
