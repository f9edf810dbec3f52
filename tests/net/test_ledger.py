import errno
import io
import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from parties.errors import InputError
from parties.net import ACTIVE, PASSIVE, Array, AtMost, Json, Message, Record, Roster
from parties.net import ledger as ledger_module
from parties.net.ledger import Ledger
from parties.party import PassiveParty
from parties.runners import Threads
from vfl.runtime.party import open_party

IDS = Message("ids", ACTIVE, PASSIVE, Json(list[str]))
VALUES = Message("values", PASSIVE, ACTIVE, Array(np.int64))
FIXTURES = Path(__file__).parents[1] / "fixtures"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def record(path, *values):
    with Ledger(path) as ledger:
        for value in values:
            ledger(Record("telco", True, "train", "values", np.array([[value]], "<i8"), 42))
    return [line["hash"] for line in lines(path)[-len(values) :]]


def test_both_ends_agree_and_hold_no_value(tmp_path):
    def program(net):
        with Ledger(tmp_path / net.name / "ledger.jsonl") as ledger, net.phase("align"):
            net.traffic.taps.append(ledger)
            if net.is_active:
                net.passives[0].send(IDS, ["customer-17"])
                net.passives[0].recv(VALUES, AtMost(9), 2)
            else:
                net.active.recv(IDS)
                net.active.send(VALUES, np.full((3, 2), 987654321))
        return net.bytes_sent

    sent = Threads().run(Roster("bank", ("telco",)), {"bank": program, "telco": program})
    bank, telco = (lines(tmp_path / name / "ledger.jsonl")[1:] for name in sent)
    assert [(line["peer"], line["direction"], line["phase"], line["name"]) for line in bank] == [
        ("telco", "sent", "align", "ids"),
        ("telco", "received", "align", "values"),
    ]
    assert (bank[1]["shape"], [line["bytes"] for line in bank]) == ([3, 2], list(sent.values()))
    assert [line["hash"] for line in bank] == [line["hash"] for line in telco]
    assert "customer" not in str(bank + telco)
    assert "987654321" not in str(bank + telco)


def test_one_changed_value_changes_every_later_hash(tmp_path):
    a, b = record(tmp_path / "a", 1, 2, 3), record(tmp_path / "b", 1, 9, 3)
    assert [x == y for x, y in zip(a, b, strict=True)] == [True, False, False]


def test_the_format_is_pinned(tmp_path):
    record(tmp_path / "ledger", 1)
    heading, line = lines(tmp_path / "ledger")
    assert heading["format"] == 1
    assert line == {
        "peer": "telco",
        "direction": "sent",
        "phase": "train",
        "name": "values",
        "shape": [1, 1],
        "bytes": 42,
        "hash": "9cda1ae4e9b08ca6569de4fd47c2f77e",
    }


def test_a_second_run_keeps_the_first_even_if_it_was_cut_short(tmp_path):
    path = tmp_path / "ledger"
    first = record(path, 1)
    path.write_bytes(path.read_bytes()[:-1])
    assert record(path, 1) == first
    assert ["format" in line for line in lines(path)] == [True, False, True, False]


def test_an_unwritable_place_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        record(tmp_path / "file" / "ledger", 1)


@pytest.fixture
def disk(monkeypatch):
    """The ledgers' disk, which takes `room` more bytes."""
    disk = SimpleNamespace(room=10**9)

    class File(io.FileIO):
        def write(self, octets):
            if octets and not disk.room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            written = super().write(octets[: disk.room])
            disk.room = max(0, disk.room - written)
            return written

    monkeypatch.setattr(ledger_module, "io", SimpleNamespace(FileIO=File))
    return disk


def add(ledger, *values):
    for value in values:
        ledger(Record("telco", True, "train", "values", np.array([[value]], "<i8"), 42))


def test_a_rotated_ledger_holds_every_line_of_an_unrotated_one(tmp_path):
    opened = []
    with Ledger(tmp_path / "a.jsonl", 500, opened.append) as ledger:
        add(ledger, *range(20))
    assert len(opened) > 3
    assert set(opened) == set(tmp_path.iterdir())
    assert max(path.stat().st_size for path in opened) < 500 + 150  # at most one line over
    assert [lines(path)[0].get("continues") for path in opened] == [None, *(p.name for p in opened[:-1])]
    found = [line["hash"] for path in opened for line in lines(path)[1:]]
    assert found == record(tmp_path / "whole", *range(20))


def write_with_a_gap(folder, disk):
    warnings = []
    with Ledger(folder / "serve.jsonl", 450, warn=warnings.append) as ledger:
        add(ledger, 0)
        disk.room = 0
        add(ledger, 1, 2)
        disk.room = 10**9
        add(ledger, 3, 4, 5)
    return warnings


def test_a_full_disk_is_reported_once_and_the_gap_is_counted(tmp_path, disk):
    (warning,) = write_with_a_gap(tmp_path, disk)
    assert "The disk is full" in warning
    hashes = record(tmp_path / "whole", *range(6))
    found = [line.get("hash") or line.get("missing") for line in lines(tmp_path / "serve.jsonl")]
    assert found[:4] == [None, hashes[0], 2, hashes[3]]


def test_format_2_is_pinned(tmp_path, disk):
    def read(folder):
        return {path.name: [line | {"opened": ""} for line in lines(path)] for path in folder.iterdir()}

    write_with_a_gap(tmp_path, disk)
    assert read(tmp_path) == read(FIXTURES / "ledger-2")


def test_a_line_that_a_full_disk_cuts_short_spoils_no_other(tmp_path, disk):
    with Ledger(tmp_path / "ledger", warn=lambda text: None) as ledger:
        disk.room = 9
        add(ledger, 0)
        disk.room = 10**9
        add(ledger, 1)
    _, cut, heading, line = (tmp_path / "ledger").read_text().splitlines()
    assert (len(cut), json.loads(heading)["missing"]) == (9, 1)
    assert json.loads(line)["hash"] == record(tmp_path / "whole", 0, 1)[1]


def converse(folder, command, before=lambda: None, **keys):
    """Two parties exchange 30 messages. Returns the sum that came, and the notices."""
    notices = []

    def program(net):
        (folder / net.name).mkdir(exist_ok=True)
        party = PassiveParty(net.name, "unread.csv", threads=1, **keys)
        with open_party(net, party, command, {}, folder=folder / net.name):
            if net.is_active:
                return sum(int(net.passives[0].recv(VALUES, 1)[0]) for _ in range(30))
            before()
            for value in range(30):
                net.active.send(VALUES, np.array([value]))

    programs = {"bank": program, "telco": program}
    results = Threads().run(Roster("bank", ("telco",)), programs, lambda *event: notices.append(event))
    return results["bank"], notices


def test_a_service_keeps_its_newest_ledgers_and_removes_no_others(tmp_path):
    converse(tmp_path, "train", ledger_megabytes=0.0005, ledgers_kept=2)
    earlier = set(tmp_path.glob("*/ledgers/*"))
    assert len(earlier) == 2
    converse(tmp_path, "serve", ledger_megabytes=0.0005, ledgers_kept=2)
    assert earlier < set(tmp_path.glob("*/ledgers/*"))
    bank, telco = (sorted(tmp_path.glob(f"{name}/ledgers/*-serve-*")) for name in ("bank", "telco"))
    for older, newer in (bank, telco):
        assert lines(newer)[0]["continues"] == older.name
    assert lines(bank[1])[-1]["hash"] == lines(telco[1])[-1]["hash"]


@pytest.mark.parametrize("command", ["serve", "predict"])
def test_scoring_goes_on_when_the_disk_is_full(tmp_path, disk, command):
    total, notices = converse(tmp_path, command, lambda: setattr(disk, "room", 0))
    assert total == sum(range(30))
    assert sorted(name for name, notice in notices if "The disk is full" in notice.text) == ["bank", "telco"]


@pytest.mark.parametrize(("command", "required"), [("serve", True), ("predict", True), ("train", False)])
def test_a_full_disk_stops_training_and_a_party_that_requires_its_ledger(tmp_path, disk, command, required):
    with pytest.raises(InputError, match="The disk is full"):
        converse(tmp_path, command, lambda: setattr(disk, "room", 0), ledger_required=required)
