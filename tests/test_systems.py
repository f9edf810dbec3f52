"""What other systems lack, played on this one; and the user's own surroundings."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import vfl
from parties.net.wire import MAX_FRAME
from parties.runners.sockets import SocketLink
from parties.workers import cores, limit_threads
from tests.tables import frames, parties_of

ROOT = Path(__file__).parents[1]

AS_ON_WINDOWS = """
import os, select, signal, socket, sys
import torch  # which knows its own system

for name in ("fcntl", "resource", "termios", "pwd", "grp"):
    sys.modules[name] = None
for module, names in {
    os: "sched_getaffinity getuid fchmod O_DIRECTORY O_NONBLOCK pread pwrite sysconf killpg",
    select: "poll",
    signal: "SIGKILL SIGHUP",
    socket: "MSG_DONTWAIT",
}.items():
    for name in names.split():
        delattr(module, name)

def open_no_folder(path, *rest, open=os.open, **more):
    if os.path.isdir(path):
        raise PermissionError(13, "Permission denied", path)
    return open(path, *rest, **more)

os.open = open_no_folder

import warnings
import vfl
from parties.workers import peak_memory
from tests.tables import frames

warnings.filterwarnings("error", category=EncodingWarning, module=r"(vfl|psi|parties)\\b")
tables = frames()
for name, table in tables.items():
    table.to_csv(f"{name}.csv", index=False)
files = {name: f"{name}.csv" for name in tables}
parties = [vfl.ActiveParty("bank", "bank.csv", label_column="y"), vfl.PassiveParty("telco", "telco.csv")]
encrypted = vfl.AggVFL(level="P2", epochs=5, learning_rate=0.2)
for model in (vfl.SplitVFL(level="P1", epochs=20), vfl.SecureBoost(level="P1", epochs=20), encrypted):
    model.fit(parties, out="run", overwrite=True)
    assert model.metrics_["auc"] > 0.85
    assert vfl.load("run").predict(files).equals(model.predict(files))
assert peak_memory() >= 0
"""


def python(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    line = [sys.executable, *arguments]
    return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_thread_runner_needs_nothing_that_only_unix_has(tmp_path):
    done = python(tmp_path, "-X", "warn_default_encoding", "-c", AS_ON_WINDOWS)
    assert done.returncode == 0, done.stderr


class MacSocket(socket.socket):
    """A send ignores MSG_DONTWAIT."""

    def send(self, data, flags=0):
        return super().send(data)


def test_two_large_sends_at_once_need_no_flag():
    frame, count = bytes(MAX_FRAME), 24  # far more than the sockets hold
    links = [SocketLink(MacSocket(fileno=end.detach()), "peer") for end in socket.socketpair()]

    def swap(link):
        for _ in range(count):
            link.put(frame)
        return [link.get() == frame for _ in range(count)]

    with ThreadPoolExecutor(2) as pool:
        try:
            assert list(pool.map(swap, links, timeout=60)) == [[True] * count] * 2
        finally:
            for link in links:
                link.close()


@pytest.mark.parametrize("name", ["psi", "parties"])
def test_a_users_module_that_hides_ours_is_named(tmp_path, name):
    (tmp_path / f"{name}.py").write_text("def stability_index(): ...")
    last = python(tmp_path, "-c", "import vfl").stderr.splitlines()[-1]
    assert last.startswith(f"ImportError: {tmp_path / name}.py hides")
    assert "Rename it" in last


def limits():
    blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    return torch.get_num_threads(), max(blas), cores()


class Spy(torch.nn.Linear):
    seen = set()  # noqa: RUF012  (a party trains a copy)

    def forward(self, x):
        self.seen.add(limits())
        return super().forward(x)


@pytest.fixture
def before():
    """The limits of a user with several cores. BLAS's come from a thread that ends, and so claims no say."""

    def elsewhere(function, *arguments):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *arguments).result()

    usual, blas = torch.get_num_threads(), elsewhere(threadpool_limits, 2, "blas")
    torch.set_num_threads(3)
    yield limits()
    torch.set_num_threads(usual)
    elsewhere(blas.restore_original_limits)


def test_threads_limits_torch_and_numpy_while_a_party_runs(before):
    parties = parties_of(frames(rows=100), bank={"threads": 1}, telco={"threads": 1, "bottom": Spy(3, 8)})
    vfl.SplitVFL(level="P1", epochs=1).fit(parties).predict(parties)
    with ThreadPoolExecutor(1) as later:
        assert limits() == later.submit(limits).result() == before
    assert Spy.seen == {(1, 1, 1)}


def test_the_last_party_to_end_lifts_the_limit_of_the_first(before):
    first, second = limit_threads(1), limit_threads(1)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert other.submit(limits).result() == (1, 1, 1)
        other.submit(second.__exit__, None, None, None).result()
        assert limits() == before
