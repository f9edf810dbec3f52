"""Every level gives the same result and the same messages on threads, processes and loopback TLS."""

import numpy as np
import pytest

import vfl
from parties.net import Roster
from parties.runners import Processes, Threads
from tests.hosts.jobs import ALL_LEVELS, SMALL, tables
from tests.hosts.sites import LoopbackTls
from vfl.runtime.dealer import dealer_program

ROSTER = Roster("bank", ("insurer", "telco"), "notary")


class Linked:
    """A runner for one party whose links stand already, so that one set of processes serves every level."""

    def __init__(self, net):
        self.net = net

    def roster(self, given):
        return self.net.roster

    def run(self, roster, programs, observe=None):
        return {self.net.name: programs[self.net.name](self.net)}


def train_and_predict(net, level):
    model = vfl.SplitVFL(level=level, **SMALL | {"epochs": 1})
    if net.name == "notary":
        model.fit([vfl.Dealer("notary")], runner=Linked(net))
        dealer_program("predict", False, net)
        return None
    table = tables()[net.name]
    if net.is_active:
        party = vfl.ActiveParty(net.name, table, label_column="late")
    else:
        party = vfl.PassiveParty(net.name, table)
    return model.fit([party], runner=Linked(net)).predict({net.name: table}, runner=Linked(net))


def every_level(net):
    """For each level: this party's scores, and the messages in each direction of each link."""
    outcomes, messages = {}, {}

    def note(record):
        entry = (record.name, record.array.dtype.str, record.array.shape)
        messages.setdefault((record.peer, record.sent), []).append(entry)

    net.traffic.taps.append(note)
    for name, level in ALL_LEVELS.items():
        outcomes[name] = train_and_predict(net, level), dict(messages)
        messages.clear()
    return outcomes


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    runners = Threads(), Processes(), LoopbackTls(tmp_path_factory.mktemp("keys"))
    return [runner.run(ROSTER, dict.fromkeys(ROSTER.names, every_level)) for runner in runners]


@pytest.mark.slow
def test_runners_agree_at_every_level(outcomes, subtests):
    threads, *others = outcomes
    for name, level in ALL_LEVELS.items():
        with subtests.test(name):
            expected, _ = threads["bank"][name]
            assert expected["status"].tolist() == ["unmatched"] + ["ok"] * (len(expected) - 1)
            assert expected["p_yes"].std() > 0.005
            for other in others:
                # On shares each truncation rounds at random; up to plain P2, runs repeat bit for bit.
                tolerance = 1e-3 if level.on_shares else 0
                np.testing.assert_allclose(other["bank"][name][0]["p_yes"], expected["p_yes"], 0, tolerance)
                for party in ROSTER.names:
                    assert other[party][name][1] == threads[party][name][1]
