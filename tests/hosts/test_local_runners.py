"""Threads and processes: the first failure ends the run with one clear error, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from parties.errors import InputError, PeerError
from parties.net import Roster
from parties.runners import Processes, Threads
from tests.hosts.processes import children, eventually, is_running
from tests.hosts.programs import NUMBERS, swap, wait

ROSTER = Roster("bank", ("insurer", "telco"))
runners = pytest.mark.parametrize(
    "runner", [Threads(), Processes(), Processes(resident="telco")], ids=["threads", "processes", "resident"]
)


def run(runner, telco, others=wait, observe=None):
    return runner.run(ROSTER, {"bank": others, "insurer": others, "telco": telco}, observe)


@runners
def test_results_and_events_come_back(runner):
    def program(net):
        net.notify(f"from {net.name}")
        return swap(net)

    events = {}
    results = run(runner, program, program, events.__setitem__)
    assert results == {"bank": {"insurer": 7, "telco": 5}, "insurer": {"bank": 4}, "telco": {"bank": 4}}
    assert events == {name: f"from {name}" for name in ROSTER.names}


@runners
def test_two_large_sends_at_once_do_not_deadlock(runner):
    def program(net):
        for channel in net.channels.values():
            channel.send(NUMBERS, np.arange(2_000_000))
        return all(channel.recv(NUMBERS, 2_000_000)[-1] == 1_999_999 for channel in net.channels.values())

    assert all(run(runner, program, program).values())


@runners
@pytest.mark.parametrize("error", [InputError("telco.csv is empty."), ZeroDivisionError("bug")])
def test_the_cause_is_raised_and_not_its_echoes(runner, error):
    def fail(net):
        raise error

    before = set(children(os.getpid()))
    with pytest.raises(type(error), match=str(error)):
        run(runner, fail)
    assert set(children(os.getpid())) <= before


@runners
def test_waiting_for_a_party_that_has_returned_ends(runner):
    with pytest.raises(PeerError, match='"telco" is gone'):
        run(runner, lambda net: None)


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "kind"), [(signal.SIGKILL, "gone"), (signal.SIGSTOP, "silent")])
def test_a_killed_or_frozen_process_is_named(sent, kind):
    def stop(net):
        net.notify(os.getpid())
        os.kill(os.getpid(), sent)

    def listen(net):
        net.notify(os.getpid())
        wait(net)

    pids = {}
    with pytest.raises(PeerError) as caught:
        run(Processes(timeout=3), stop, listen, pids.__setitem__)
    assert (caught.value.party, caught.value.kind) == ("telco", kind)
    assert not any(map(is_running, pids.values()))


def test_a_failure_ends_a_process_that_is_deep_in_a_computation():
    def fail(net):
        raise InputError("telco.csv is empty.")

    with pytest.raises(InputError):
        run(Processes(), fail, lambda net: time.sleep(3600))


def test_what_cannot_be_handed_to_a_process_is_explained():
    lock = threading.Lock()
    with pytest.raises(InputError, match=r'"telco".*Threads'):
        run(Processes(), lambda net: lock)


SCRIPT = """
import sys
from parties import runners
from parties.net import Roster
from tests.hosts.programs import wait

def program(net):
    net.notify("started")
    wait(net)

try:
    getattr(runners, sys.argv[1])().run(
        Roster("bank", ("telco",)), {"bank": program, "telco": program}, lambda *_: print(flush=True)
    )
except KeyboardInterrupt:
    sys.exit("interrupted")
"""


@pytest.mark.parametrize(
    ("runner", "sent", "said"),
    [
        ("Threads", signal.SIGINT, "interrupted\n"),
        ("Processes", signal.SIGINT, "interrupted\n"),
        ("Processes", signal.SIGKILL, ""),
    ],
)
def test_ctrl_c_or_a_killed_parent_leaves_no_process_and_no_noise(request, runner, sent, said):
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + SCRIPT
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen(
        [sys.executable, "-c", script, runner], cwd=request.config.rootpath, **options
    ) as parent:
        assert parent.stdout.readline() + parent.stdout.readline() == "\n\n"
        started = children(parent.pid)
        assert len(started) == (2 if runner == "Processes" else 0)
        os.killpg(parent.pid, sent)  # as a terminal does
        assert parent.stderr.read() == said
    eventually(lambda: not any(map(is_running, started)))
