from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parties.crypto.randomness import Stream
from parties.errors import DivergedError
from parties.secagg import secure_sum, shamir
from parties.secagg.secure_sum import Adder, Summand, TooFewError, majority

NEVER = 5


def run(vectors, leaves):
    """Client u is gone from step `leaves[u]` on. Returns the sum, and the masked vectors."""
    n = len(vectors)
    adder, clients = Adder(n, majority(n), vectors.shape[1]), [Summand(u, majority(n)) for u in range(n)]

    def there(step):
        return [u for u in range(n) if leaves[u] > step]

    keys = adder.publish({u: clients[u].advertise() for u in there(1)})
    sealed = adder.route({u: clients[u].share(keys) for u in there(2)})
    masked = {u: clients[u].mask(sealed[u], vectors[u]) for u in there(3)}
    for u, vector in masked.items():
        adder.add(u, vector)
    arrived = adder.close()
    return adder.unmask({u: clients[u].reveal(arrived) for u in there(4)}), masked


@pytest.mark.parametrize("step", [1, 2, 3, 4])
def test_equals_the_plain_sum_when_a_third_drop_out(step):
    vectors = Stream(bytes(32)).words((12, 50))
    leaves = np.where(np.arange(12) % 3 == 1, step, NEVER)
    assert np.array_equal(run(vectors, leaves)[0], vectors[leaves > 3].sum(axis=0))


@settings(max_examples=40)
@given(st.lists(st.sampled_from([1, 2, 3, 4, *[NEVER] * 6]), min_size=2, max_size=8))
def test_any_drop_outs_give_the_sum_or_nothing(leaves):
    leaves, vectors = np.array(leaves), Stream(bytes(32)).words((len(leaves), 3))
    if (leaves == NEVER).sum() >= majority(len(leaves)):
        assert np.array_equal(run(vectors, leaves)[0], vectors[leaves > 3].sum(axis=0))
    else:
        with pytest.raises(TooFewError):
            run(vectors, leaves)


def test_masked_vectors_are_uniform_and_fresh_and_so_is_their_sum():
    zeros = np.zeros((3, 4000), np.uint64)
    first, second = (run(zeros, [NEVER] * 3)[1] for _ in range(2))
    for vector in (*first.values(), sum(first.values()), first[0] - second[0]):
        bits = np.unpackbits(vector.view(np.uint8)).reshape(-1, 64)
        assert np.abs(bits.mean(axis=0) - 0.5).max() < 0.06


def started(n=3):
    adder, clients = Adder(n, 2, 4), [Summand(u, 2) for u in range(n)]
    keys = adder.publish({u: client.advertise() for u, client in enumerate(clients)})
    return clients, adder.route({u: client.share(keys) for u, client in enumerate(clients)})


def test_a_client_opens_one_secret_of_each_other_and_only_once():
    clients, sealed = started()
    clients[0].mask(sealed[0], np.zeros(4, np.uint64))
    assert clients[0].reveal(np.array([True, True, True])).shape == (3, shamir.BYTES)
    with pytest.raises(TooFewError):
        clients[0].reveal(np.array([True, True, False]))


def test_a_client_opens_nothing_for_a_sum_of_one():
    clients, sealed = started()
    clients[0].mask(sealed[0], np.zeros(4, np.uint64))
    with pytest.raises(TooFewError):
        clients[0].reveal(np.array([True, False, False]))


def test_shares_sealed_for_another_client_do_not_open():
    clients, sealed = started()
    with pytest.raises(ValueError, match="does not open"):
        clients[0].mask(sealed[1], np.zeros(4, np.uint64))


@given(st.integers(0, shamir.PRIME - 1), st.integers(2, 4))
@settings(max_examples=20)
def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not(secret, threshold):
    shares = shamir.split(secret, threshold, 5)
    for count in (threshold - 1, threshold):
        for holders in combinations(range(5), count):
            joined = shamir.Joiner(holders).join([shares[holder] for holder in holders])
            assert (joined == secret) == (count == threshold)


@given(st.lists(st.floats(-1024, 1024, width=32), min_size=1, max_size=5), st.integers(1, 10**6))
def test_fixed_point_is_close_and_never_larger(values, weight):
    delta = np.array(values, np.float32)
    total, found = secure_sum.decode(secure_sum.encode(delta, weight, 10))
    exact = delta.astype(np.float64) * weight
    assert found == weight
    assert np.abs(total - exact).max() <= 2.0**-28
    assert np.all(np.abs(total) <= np.abs(exact))


@pytest.mark.parametrize("value", [1e10, np.inf, np.nan])
def test_a_value_that_could_wrap_the_sum_is_refused(value):
    with pytest.raises(DivergedError):
        secure_sum.encode(np.array([value], np.float32), 1, 10)
