"""Links that break in a run, and parties that do not come back."""

import json
import random
import signal
import socket
import threading
from contextlib import closing, suppress

import numpy as np
import pytest

from parties.net.address import Address
from tests.hosts.commands import Trap, succeed
from tests.hosts.jobs import JobFolder
from tests.hosts.programs import NUMBERS, swap, wait
from tests.hosts.sites import changed, host, make_sites, start
from tests.hosts.test_failures import PAIR, TRAIN, TRIO, assert_named, assert_same, weights

HANDSHAKE = 4000  # bytes: most of what TLS and the greetings take, so that close cuts can fall in the rest


class Cutter:
    """Forwards calls to `target`, and cuts the one in progress at each of `offsets`.

    They count the bytes of both directions, but for each call's `HANDSHAKE`. After `mute`, the calls so far
    stay open and carry nothing.
    """

    def __init__(self, target, offsets=(), note=lambda: None):
        self.cuts = []  # what `note` returned at each
        self._offsets, self._note, self._target = sorted(offsets), note, Address.parse(target, "")
        self.carried, self._lock, self._calls, self._muted = 0, threading.Lock(), {}, set()
        self._server = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def mute(self):
        self._muted = set(self._calls)

    def close(self):
        for end in (self._server, *(end for call in list(self._calls) for end in call)):
            hang_up(end)
            end.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._server.accept()[0]:
                try:
                    call = client, socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                self._calls[call] = HANDSHAKE
                for ends in (call, call[::-1]):
                    threading.Thread(target=self._pump, args=(call, *ends), daemon=True).start()

    def _pump(self, call, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if call not in self._muted:
                    sink.sendall(data[: (count := self._admit(call, len(data)))])
                    if count < len(data):
                        break
        if call not in self._muted:
            for end in call:
                hang_up(end)

    def _admit(self, call, count):
        with self._lock:
            if self._calls[call] is None:  # cut already, by the other direction
                return 0
            free = min(count, self._calls[call])
            self._calls[call] -= free
            if self._offsets and self.carried + count - free > self._offsets[0]:
                count, self._calls[call] = free + self._offsets.pop(0) - self.carried, None
                self.cuts.append(self._note())
            self.carried += count - free
            return count


def hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def messages(folder, command, party="bank"):
    (path,) = folder.glob(f"{party}/ledgers/*-{command}-*")
    return [json.loads(line) for line in path.read_text().split("\n")[1:-1]]


def run_cut(job, shell, line, offsets, **terms):
    """Runs a command whose link is cut at each offset. The cuts note the bank's latest message."""
    folder = job.folder / ("run" if offsets else "whole")

    def latest():
        return (messages(folder, line.split()[0]) or [{"phase": None}])[-1]

    with closing(Cutter(job.sites["bank"].address, offsets, latest)) as cutter:
        job.write("bank.toml", reconnect_timeout=None, **terms)
        detour = changed(job.sites, "bank", address=cutter.address)
        job.write("telco.toml", detour, reconnect_timeout=None, **terms)
        succeed(commands := shell.each(line, PAIR))
    assert ('The link to "bank" broke. Waiting 300 s' in commands["telco"].said) == bool(offsets)
    assert len(cutter.cuts) == len(offsets)
    return cutter


def assert_same_conversation(folder):
    """No message of the run was lost, changed or repeated."""

    def listed(key, run, party, direction):
        return [
            line[key] for line in messages(folder / run, "train", party) if line["direction"] == direction
        ]

    for out, back in (("sent", "received"), ("received", "sent")):
        assert listed("hash", "run", "bank", out) == listed("hash", "run", "telco", back)
        assert listed("name", "run", "bank", out) == listed("name", "whole", "bank", out)


def volume(lines, *phases):
    return sum(line["bytes"] for line in lines if not phases or line["phase"] in phases)


@pytest.mark.slow
def test_ten_cuts_leave_a_p2_run_and_its_scores_bit_identical(tmp_path, shell):
    job, rng = JobFolder(tmp_path).write(level="P2"), random.Random(0)
    succeed(shell.each("train job.toml --out whole", PAIR))
    lines = messages(tmp_path / "whole", "train")
    early = volume(lines, "align") // 3
    offsets = rng.sample(range(early, 2 * early), 2) + rng.sample(range(3 * early, volume(lines) * 3 // 4), 8)
    cuts = run_cut(job, shell, "train {}.toml --out run", offsets, level="P2").cuts
    assert len(cuts) == 10
    assert {"align", "train"} <= {cut["phase"] for cut in cuts}
    assert_same(weights(tmp_path / "run"), weights(tmp_path / "whole"))
    assert_same_conversation(tmp_path)

    predict = "predict {0} --job {{0}}.toml --data {{0}}={{0}}.csv --out {0}.csv"
    total = run_cut(job, shell, predict.format("whole"), [], level="P2").carried
    lines = messages(tmp_path / "whole", "predict")
    offset = total - volume(lines, "predict") * 2 // 3  # inside the embeddings
    run_cut(job, shell, predict.format("run"), [offset], level="P2")
    assert (tmp_path / "run.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


@pytest.mark.slow
def test_ten_cuts_leave_a_p4_run_with_no_dealer_complete(tmp_path, shell):
    terms = {"level": "P4", "model": "agg", "epochs": 1}
    job = JobFolder(tmp_path).write(**terms)
    succeed(shell.each("train job.toml --out whole", PAIR))
    offsets = random.Random(1).sample(range(volume(messages(tmp_path / "whole", "train")) * 3 // 4), 10)
    cuts = run_cut(job, shell, "train {}.toml --out run", offsets, **terms).cuts
    assert len(cuts) == 10
    assert "train" in {cut["phase"] for cut in cuts}
    assert weights(tmp_path / "run").keys() == weights(tmp_path / "whole").keys()  # the shares are fresh
    assert_same_conversation(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("victim", PAIR)
def test_a_killed_party_is_named_after_the_stated_time(tmp_path, shell, victim):
    JobFolder(tmp_path, TRIO).write(reconnect_timeout=1)
    commands = shell.each(TRAIN, TRIO, {victim: Trap("train", 5)})
    assert commands[victim].status() == -signal.SIGKILL
    assert_named(commands, victim)
    neighbour = commands["telco" if victim == "bank" else "bank"]
    assert "not back within reconnect_timeout, 1 s" in neighbour.said


@pytest.mark.slow
@pytest.mark.parametrize("victim", PAIR)
def test_a_party_that_is_started_again_ends_the_old_run_and_never_joins_it(tmp_path, shell, victim):
    JobFolder(tmp_path).write(reconnect_timeout=1000)
    commands = shell.each(TRAIN, PAIR, {victim: Trap("save", 4)})
    assert commands[victim].status() == -signal.SIGKILL
    again = shell(f"{TRAIN} --resume --as {victim}")
    assert_named(commands, victim)
    (other,) = set(PAIR) - {victim}
    assert "started again" in commands[other].said
    succeed({victim: again, other: shell(f"{TRAIN} --resume --as {other}")})


def run_through(cutter, sites, program, **options):
    with closing(cutter):
        copies = {"bank": sites, "telco": changed(sites, "bank", address=cutter.address)}
        futures = {name: start(host(name, copies[name], **options), program) for name in PAIR}
        return {name: future.result() for name, future in futures.items()}


@pytest.mark.slow
def test_a_silent_link_is_dialled_again_where_the_job_asks(tmp_path):
    sites, linked = make_sites(tmp_path), threading.Barrier(2, lambda: cutter.mute())
    cutter = Cutter(sites["bank"].address)

    def program(net):
        swap(net)
        linked.wait(60)
        return swap(net)

    results = run_through(cutter, sites, program, timeout=1, reconnect_timeout=60)
    assert results == {"bank": {"telco": 5}, "telco": {"bank": 4}}


@pytest.mark.slow
def test_a_link_that_comes_back_but_never_carries_a_message_is_given_up(tmp_path):
    sites = make_sites(tmp_path)
    cutter = Cutter(sites["bank"].address, range(20_000, 10**8, 20_000))

    def program(net):
        if not net.is_active:
            net.active.send(NUMBERS, np.arange(100_000))
        wait(net)

    results = run_through(cutter, sites, program, reconnect_timeout=1)
    assert [(error.party, error.kind) for error in results.values()] == [("telco", "gone"), ("bank", "gone")]
    assert len(cutter.cuts) > 1
