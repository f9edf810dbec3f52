import hashlib
import struct
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psi
from parties.crypto import symmetric
from parties.errors import InputError, TermsError
from parties.net import Roster
from parties.runners import Processes, Threads
from parties.workers import open_workers
from psi import buckets, ecdh, keys
from tests.psi.running import common, named, run

pytestmark = pytest.mark.usefixtures("short_rounds")

METHODS = ["ecdh", "ot", "vole"]
SHAPES = {
    "all empty": lambda party: [],
    "first empty": lambda party: range(5 * party),
    "last empty": lambda party: range(5 * (party != 1)),
    "equal": lambda party: range(20),
    "disjoint": lambda party: range(20 * party, 20 * party + 20),
    "tiny": lambda party: [7],
    "first large": lambda party: range(3, 6) if party else range(300),
    "second large": lambda party: range(300) if party == 1 else range(3, 6),
    "pairs only": lambda party: [number for number in range(30) if number % 5 != party],
}


def reference(sets):
    """Python's intersection, in the documented order."""

    def rank(text):
        return struct.unpack("<QQ", hashlib.blake2s(text.encode(), digest_size=16, person=b"vfl id").digest())

    return sorted(set.intersection(*map(set, sets.values())) - {None}, key=rank)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("parties", [2, 3, 4, 5])
@pytest.mark.parametrize("method", METHODS)
def test_edge_shapes_agree_with_python_sets(method, parties, shape):
    sets = named(*map(SHAPES[shape], range(parties)))
    assert common(sets, run(sets, method=method, min_overlap=0)) == reference(sets)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=20)
@given(data=st.data())
def test_random_sets_agree_with_python_sets(method, data):
    pool = data.draw(st.lists(st.text(max_size=80), min_size=1, max_size=25, unique=True))
    sets = {}
    for name in "abcde"[: data.draw(st.integers(2, 5))]:
        ids = data.draw(st.permutations([*pool, None, None]))
        sets[name] = ids[data.draw(st.integers(0, len(ids) // 2)) :]
    outcomes = run(sets, method=method, min_overlap=0)
    assert common(sets, outcomes) == reference(sets)
    assert outcomes["b"].result.sizes == {name: len(set(ids) - {None}) for name, ids in sets.items()}


@pytest.mark.parametrize("sizes", [(900, 700), (3, 900), (900, 3), (900, 5, 800), (5, 900, 800)])
@pytest.mark.parametrize("method", ["ot", "vole"])
def test_more_buckets_than_the_window(method, sizes, backend, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_KEYS", 12)
    assert max(sizes) / 12 > buckets.WINDOW
    if not symmetric.kernel:  # many buckets take too long without it
        monkeypatch.setattr(buckets, "BUCKET_KEYS", 400)
    sets = named(*(range(party, size + party) for party, size in enumerate(sizes)))
    assert common(sets, run(sets, method=method)) == reference(sets)


@pytest.mark.parametrize("parties", [2, 3])
def test_ecdh_in_many_chunks_and_buckets(parties, monkeypatch):
    monkeypatch.setattr(ecdh, "CHUNK", 10)
    monkeypatch.setattr(buckets, "BUCKET_KEYS", 2)
    sets = named(range(50), range(5, 68), range(9, 59))
    sets = dict(list(sets.items())[:parties])
    assert common(sets, run(sets, method="ecdh")) == reference(sets)


def test_full_buckets_and_a_set_picked_by_the_public_order():
    """The first rows of an earlier alignment all have small hashes, and must not crowd one bucket."""
    ids = reference(named(range(100_000)))
    sets = {"a": ids[:20_000], "b": ids[5_000:45_000]}
    assert common(sets, run(sets)) == ids[5_000:20_000]


@pytest.mark.parametrize(
    ("sizes", "method"), [((20, 20), "ecdh"), ((20, 20, 20), "ecdh"), ((2, 5000), "ot"), ((5000, 2), "ot")]
)
def test_auto_picks_by_set_sizes(sizes, method):
    outcomes = run(named(*map(range, sizes)))
    assert {outcome.result.method for outcome in outcomes.values()} == {method}
    assert sum(record.size for record in outcomes["a"].view.records) < 100_000  # the small set asks


@pytest.mark.parametrize(("second", "count"), [(range(20, 70), 20), (range(40, 50), 0), ([], 0), ([3], 1)])
def test_count_only(second, count):
    outcomes = run(named(range(40), second), count_only=True)
    assert [outcome.result for outcome in outcomes.values()] == [count, count]


@pytest.mark.parametrize("parties", [2, 3])
@pytest.mark.parametrize("method", METHODS)
def test_every_party_refuses_a_small_overlap(method, parties):
    sets = named(range(30), *[range(20, 60)] * (parties - 1))
    assert len(common(sets, run(sets, method=method, min_overlap=10))) == 10
    for outcome in run(sets, method=method, min_overlap=11).values():
        assert "only 10 rows in common, and min_overlap is 11" in str(outcome.result)
        assert not {"match_flags", "common_keys"} & {record.name for record in outcome.view.records}


def test_a_set_below_the_minimum_stops_before_any_cryptography():
    for outcome in run(named(range(30), range(4)), min_overlap=5).values():
        assert 'Party "b" has only 4 IDs' in str(outcome.result)
        assert sum(record.size for record in outcome.view.records) < 500


def test_differing_terms_are_named():
    def program(net):
        with open_workers(1) as workers:
            psi.align(net, pa.array(["1"]), psi.Terms(min_overlap=int(net.is_active)), workers)

    with pytest.raises(TermsError, match="other terms: min_overlap"):
        Threads().run(Roster("a", ("b",)), {"a": program, "b": program})


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"method": "ecdj"}, 'Did you mean "ecdh"'),
        ({"min_overlap": -1}, "min_overlap is -1"),
        ({"min_overlap": True}, "whole number"),
        ({"top_k": 2}, "fuzzy matching only"),
        ({"method": "fuzzy", "bands": 4}, "min_bands is 8"),
        ({"method": "fuzzy"}, "match_columns"),
        ({"method": "ot", "count_only": True}, "cannot only count"),
        ({"method": "vole", "count_only": True}, "cannot only count"),
    ],
)
def test_bad_terms_are_refused(terms, message):
    with pytest.raises(InputError, match=message):
        run(named([1], [1]), **terms)


@pytest.mark.parametrize("terms", [{"method": "fuzzy"}, {"count_only": True}])
def test_two_party_modes_refuse_three(terms):
    with pytest.raises(InputError, match="for two parties, not 3"):
        run(named([1], [1], [1]), **terms)


@pytest.mark.parametrize(
    "ids",
    [
        [5, 7, None, 9],
        ("5", " 7", "", "9"),
        [5, "7", None, 9.0],
        np.array([5, 7, 8, 9]),
        np.array(["5", "7", "x", "9"]),
        pd.Series([5, 7, np.nan, 9], index=[9, 8, 7, 6]),
        pd.Index([5, 7, 8, 9]),
        pa.chunked_array([[5, 7], [None, 9]]),
        iter([5, 7, 8, 9]),
    ],
)
def test_intersect_takes_any_column(ids):
    found = psi.intersect({"z": ids, "b": range(9, 1, -2), "a": ["9", "7", None]})
    assert list(found) == ["z", "b", "a"]
    assert sorted(zip(*found.values(), strict=True)) == [(1, 1, 1), (3, 0, 0)]


def test_intersect_in_processes_and_with_nothing_common():
    found = psi.intersect({"a": [1, 2], "b": []}, runner=Processes())
    assert [(rows.dtype, len(rows)) for rows in found.values()] == [(np.int64, 0)] * 2


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({"a": [1]}, "two or more"),
        ({"a": [1, 2, "1"], "b": [1]}, 'ID "1" is at positions 0 and 2'),
        ({"a": {1, 2}, "b": [1]}, "no positions"),
        ({"a": "ids.csv", "b": [1]}, "no positions"),
        ({"a": [2.0**60], "b": [1]}, "floating-point"),
    ],
)
def test_intersect_refuses_bad_sets(sets, message):
    with pytest.raises(InputError, match=message):
        psi.intersect(sets)


@given(*[st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), unique=True)] * 2)
def test_lookup_tells_apart_keys_that_share_a_word(needles, haystack):
    found = keys.find(*(np.array(rows, np.uint64).reshape(-1, 2) for rows in (needles, haystack)))
    assert found.tolist() == [haystack.index(key) if key in haystack else -1 for key in needles]


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 5, 64, 2**40, 2**63, 2**64 - 1])] * 2)))
def test_keys_sort_as_pairs_of_integers_do(pairs):
    found = keys.order(np.array(pairs, np.uint64).reshape(-1, 2))
    assert found.tolist() == sorted(range(len(pairs)), key=pairs.__getitem__)


@pytest.mark.slow
def test_psi_imports_no_torch():
    code = "import sys, psi; psi.intersect({'a': [1], 'b': [1]}); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
