"""Runs one function at every computing party, through real channels."""

import numpy as np
import pytest
from scipy.stats import binomtest, chisquare

from parties.net import ACTIVE, PASSIVE, Array, Message, Roster
from parties.runners.threads import Threads
from parties.workers import open_workers
from vfl.mpc.arithmetic import Computation
from vfl.mpc.backends import backend_for
from vfl.mpc.backends.dealer import service
from vfl.mpc.fixed import FRACTION, Shared, encode
from vfl.mpc.precision import FINE

RESULT = Message("result", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Array(np.uint64))

PAIR = Roster("a", ("b",), "dealer")
TRIO = Roster("a", ("b", "c"), "dealer")
ALONE = Roster("a", ("b",))

every = pytest.mark.parametrize("roster", [PAIR, TRIO, ALONE], ids=["two", "three", "no dealer"])


def run(roster, body, precision=FINE):
    """What `body(session)` returns at each party."""

    def program(net):
        with open_workers(1) as workers:
            mpc = backend_for(net.roster).open(net, workers, precision)
            result = body(mpc)
            mpc.close()
        return result

    programs = {name: service.serve if name == roster.dealer else program for name in roster.names}
    return Threads().run(roster, programs)


def share(mpc, values, bits=FRACTION, bound=np.inf):
    words = np.atleast_2d(encode(values, bits))
    return mpc.refresh(Shared(words if mpc.leads else np.zeros_like(words), bits, bound))


def evaluate(roster, function, *values, bits=FRACTION, bound=np.inf, precision=FINE):
    """`function(session, *shares of values)`, opened."""

    def body(mpc):
        shares = [share(mpc, value, bits, bound) for value in values]
        return mpc.reveal(RESULT, mpc.run(Computation(), lambda: function(mpc, *shares)), "a")

    return run(roster, body, precision)["a"]


def assert_uniform(arrays, what):
    octets = np.concatenate([array.reshape(-1).view(np.uint8) for array in arrays])
    if len(octets) < 2000:  # too few for a count of each byte
        assert binomtest(int(np.unpackbits(octets).sum()), 8 * len(octets)).pvalue > 1e-9, what
        return
    assert chisquare(np.bincount(octets, minlength=256)).pvalue > 1e-9, what
    if len(words := octets[: len(octets) // 8 * 8].view(np.uint64)) > 500:
        assert chisquare(np.bincount(words.view(np.uint8)[7::8] >> 4, minlength=16)).pvalue > 1e-9, what
        assert np.diff(np.sort(words)).all(), f"{what}: a mask served twice"
