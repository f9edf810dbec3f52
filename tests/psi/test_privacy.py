"""What the bytes of an alignment do and do not show."""

import numpy as np
import pyarrow as pa
import pytest
from gmpy2 import legendre
from nacl.bindings import crypto_core_ed25519_is_valid_point
from scipy.special import gammaln, logsumexp
from scipy.stats import binom

import psi
from parties.crypto import curve, field, okvs
from parties.crypto.symmetric import encrypt, hash_rows
from parties.data.parse.hashed_ids import HashedIds
from psi import buckets, ecdh, many, oprf, vole
from psi.terms import MAX_IDS
from tests.psi.running import messages, named, run

pytestmark = pytest.mark.usefixtures("short_rounds")

OPENING = ["> align_terms", "< align_terms", "< set_size", "> set_sizes", "> salt"]
BASE_OT = ["< ot_offer", "> ot_choices", "< ot_rows", "> oprf_table"]
FERRET = ["> ot_offer", "< ot_choices", "> ot_rows", "< silent_seed", "< silent_trees"]
VOLE = [*FERRET, "< vole_seed", "< vole_levels", "< vole_totals", "> vole_table"]
SEEDS = ["< pairwise_key", "> pairwise_keys"]
COUNT = ["> blinded", "< tags", "< reblinded", "> overlap"]
SHARES = ["< share_table", "> overlap", "> common_keys"]
WORDS = ["< column_kinds", "> keys_a_row", "< keys_a_row", "< word_entries"]
LINKS = ["> overlap", "> linked_handles"]
PUBLIC = {"column_kinds", "align_terms", "set_size", "set_sizes", "overlap", "match_flags", "linked_handles"}


def digests(ids):
    return HashedIds.of(pa.array(ids)).digests


def spy(monkeypatch, owner, name):
    """Records the arguments and result of each call, which hold a party's secrets."""
    calls, original = [], getattr(owner, name)

    def wrapper(*arguments):
        calls.append((arguments, original(*arguments)))
        return calls[-1][1]

    monkeypatch.setattr(owner, name, wrapper)
    return calls


def windows(outcome, size=16):
    bodies = [record.array.tobytes() for record in outcome.view.records if record.name not in PUBLIC]
    return {body[start : start + size] for body in bodies for start in range(len(body) - size + 1)}


@pytest.mark.parametrize(
    ("parties", "terms", "expected"),
    [
        (2, {"method": "ecdh"}, [*COUNT, "> match_flags", "< match_flags"]),
        (2, {"count_only": True}, COUNT),
        (2, {"method": "ot"}, [*BASE_OT, "< bucket_tags", "> overlap", "> match_flags"]),
        (3, {"method": "ot"}, [*SEEDS, *BASE_OT, *SHARES]),
        (2, {"method": "vole"}, [*VOLE, "< bucket_tags", "> overlap", "> match_flags"]),
        (3, {"method": "vole"}, [*SEEDS, *VOLE, *SHARES]),
        (3, {"method": "ecdh"}, [*SEEDS, "> blinded", "< reblinded", *SHARES]),
        (2, {"method": "fuzzy"}, [*BASE_OT, "< band_entries", *WORDS, *LINKS]),
        (2, {"method": "fuzzy", "compare": "rows"}, [*BASE_OT, "< band_entries", *LINKS]),
    ],
)
def test_messages_are_pinned_and_two_runs_share_no_payload(parties, terms, expected):
    sets = named(*(range(party, 20 + party) for party in range(parties)))
    fields = {name: {"text": ids} for name, ids in sets.items()}
    first, second = (run(sets, fields=fields, **terms)["a"] for _ in range(2))
    assert messages(first) == OPENING + expected
    assert len(windows(first)) > 1000
    assert not windows(first) & windows(second)
    assert not {key[:1].tobytes() for ids in sets.values() for key in digests(ids)} & windows(first, 8)


@pytest.mark.parametrize("parties", [2, 3])
@pytest.mark.parametrize("method", ["ecdh", "ot", "vole"])
def test_message_sizes_depend_on_set_sizes_alone(method, parties, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_KEYS", 40)

    def sizes(shift):
        sets = named(*(range(shift * party, 150 + shift * party) for party in range(parties)))
        records = run(sets, method=method, min_overlap=0)["a"].view.records
        return [(record.name, record.size) for record in records if record.name != "common_keys"]

    assert sizes(1) == sizes(100)


def test_the_ot_asker_cannot_test_a_guess(monkeypatch):
    """With its own seeds it can compute H(y, T[y]) for any y. That hits a tag for its own IDs only."""
    calls = spy(monkeypatch, oprf._Receiver, "bucket")
    sets = named(range(50), range(30, 200))
    view = run(sets, method="ot")["a"].view
    receiver, (tags,) = calls[0][0][0], view.received("bucket_tags")
    guesses = encrypt(receiver.code.salt, digests(sets["b"]))
    slots, seen = receiver.code.slots(guesses), {tag[:8].tobytes() for tag in tags}

    def hits(seeds):
        rows = okvs.decode(oprf.bit_rows(seeds, 0, receiver.code.cells), slots)
        return [value[:1].tobytes() in seen for value in hash_rows(b"oprf", guesses, rows)]

    assert hits(receiver.zeros) == [True] * 20 + [False] * 150
    assert not any(hits(receiver.ones))


def test_the_ot_answerer_cannot_test_a_guess(monkeypatch):
    """In the clear, the table would decode the asker's IDs to their code words. Each column stays masked."""
    calls = spy(monkeypatch, oprf._Sender, "bucket")
    sets = named(range(300), range(1000, 1400))
    run(sets, method="ot", min_overlap=0)
    sender, _, _, table = calls[0][0]
    guesses = encrypt(sender.code.salt, digests(sets["a"]))
    for stripped in (table, table ^ oprf.bit_rows(sender.seeds, 0, len(table))):
        errors = okvs.decode(stripped, sender.code.slots(guesses)) ^ sender.code.words(guesses)
        rates = np.unpackbits(errors.view(np.uint8), axis=1).mean(axis=0)
        assert np.abs(rates - 0.5).max() < 0.25


def test_the_vole_asker_cannot_test_a_guess(monkeypatch):
    """H(y, W[y]) hits a tag for its own IDs only. For the others it would need Δ, which does hit."""
    asked, answered = spy(monkeypatch, vole, "_mask"), spy(monkeypatch, vole, "_evaluate")
    sets = named(range(50), range(30, 200))
    (tags,) = run(sets, method="vole")["a"].view.received("bucket_tags")
    (code, piece, _), (table, _) = asked[0]
    guesses, (u, w) = encrypt(code.salt, digests(sets["b"])), piece.expand()
    slots, seen = code.slots(guesses), {tag[:8].tobytes() for tag in tags}

    def hits(delta):
        rows = okvs.decode(w, slots) ^ field.scale(delta, okvs.decode(table ^ u, slots) ^ code.words(guesses))
        return [value[:1].tobytes() in seen for value in hash_rows(b"vole", guesses, rows)]

    assert hits(np.zeros(2, np.uint64)) == [True] * 20 + [False] * 150
    assert all(hits(answered[0][0][1]))


def test_the_vole_answerer_cannot_test_a_guess(monkeypatch):
    """In the clear, the table would decode the asker's IDs to their hashes, and have blank cells."""
    calls = spy(monkeypatch, vole, "_evaluate")
    sets = named(range(300), range(1000, 1400))
    run(sets, method="vole", min_overlap=0)
    code, _, piece, _, table = calls[0][0]
    guesses = encrypt(code.salt, digests(sets["a"]))
    for stripped in (table, table ^ piece.expand()[0]):
        errors = okvs.decode(stripped, code.slots(guesses)) ^ code.words(guesses)
        assert np.abs(np.unpackbits(errors.view(np.uint8), axis=1).mean(axis=0) - 0.5).max() < 0.25
        assert len(np.unique(stripped)) == stripped.size


def test_neither_ecdh_party_can_test_a_guess(monkeypatch):
    calls = spy(monkeypatch, curve, "scalar_pair")
    sets = named(range(10), range(100, 115))
    outcomes = run(sets, method="ecdh", min_overlap=0)
    blinded = {point.tobytes() for point in outcomes["b"].view.received("blinded")[0]}
    tags = {tag.tobytes() for tag in outcomes["a"].view.received("tags")[0]}
    ours, theirs = (curve.hash_to_group(digests(ids)) for ids in sets.values())

    def finds(scalar):
        """Whose IDs this scalar can recognise."""
        values = hash_rows(b"ecdh", curve.multiply(scalar, theirs))
        in_blinded = any(point.tobytes() in blinded for point in curve.multiply(scalar, ours))
        return "a" * in_blinded + "b" * any(value[:1].tobytes() in tags for value in values)

    assert sorted(finds(scalar) for _, pair in calls for scalar in pair) == ["", "", "a", "b"]
    assert not blinded & {point.tobytes() for point in ours}


def test_every_hashed_point_is_in_the_prime_order_group():
    """Raw hashes would lie on the twist half the time, and blinding would not hide which."""
    for point in curve.hash_to_group(digests([str(number) for number in range(64)])):
        u = int.from_bytes(point.tobytes(), "little")
        assert legendre(u**3 + 486662 * u**2 + u, curve.FIELD) == 1
        y = (u - 1) * pow(u + 1, -1, curve.FIELD) % curve.FIELD
        assert crypto_core_ed25519_is_valid_point(y.to_bytes(32, "little"))


def test_counting_shuffles_the_reply(monkeypatch):
    calls = spy(monkeypatch, ecdh, "_reblind")
    outcomes = run(named(range(60), range(70)), count_only=True)
    sent = curve.multiply(calls[0][0][2], outcomes["b"].view.received("blinded")[0])
    reply = outcomes["a"].view.received("reblinded")[0]
    assert sorted(map(bytes, sent)) == sorted(map(bytes, reply))
    assert np.all(sent == reply, axis=1).sum() < 15


@pytest.mark.parametrize("method", ["ecdh", "ot", "vole"])
def test_the_active_party_sees_no_pairwise_overlap(method, monkeypatch):
    """Of all XORs of what it unmasks, only that of every passive party is ever zero: on common IDs."""
    calls = spy(monkeypatch, many, "_cancel")
    run(named(range(60), range(40), range(20, 60), [*range(25), *range(50, 60)]), method=method)
    seed, answers, keys = calls[0][0]
    b, c, d = (
        values ^ okvs.decode(table, okvs.Slots.of(seed, keys, len(table))) for values, table in answers
    )
    assert np.all(b ^ c ^ d == 0, axis=1).sum() == 5
    for part in (b, c, d, b ^ c, b ^ d, c ^ d):
        assert part.all()
        assert len(np.unique(part)) == part.size
    assert all(table.all() for _, table in answers)  # no cell is left blank to show which are in use


@pytest.mark.parametrize("size", [100, 20_000, 2**20, MAX_IDS])
def test_statistical_failures_total_less_than_two_to_the_minus_forty(size):
    count = -(-size // buckets.BUCKET_KEYS)
    capacity = buckets.capacity(size, count)
    overflow = count * binom.sf(capacity, size, 1 / count)
    thin_code = size * binom.cdf(127, 64 * oprf.WORDS, 0.5)
    false_match = size * capacity / 256.0 ** psi.keys.tag_bytes(size * capacity)
    singular = count * 2.0**-okvs.DENSE * cancelling_subsets(capacity)
    assert 2 * overflow + thin_code + false_match + singular < 2.0**-40


def cancelling_subsets(keys):
    """The mean number of subsets that hit every sparse cell an even number of times; from 40 sizes."""
    third = (okvs.table_size(keys) - okvs.DENSE) // 3
    sizes = np.unique(np.geomspace(1, keys // 2, 40).astype(int)) * 2
    ones = np.arange(third + 1)
    weights, bias = binom.logpmf(ones, third, 0.5), np.log(np.maximum(np.abs(1 - 2 * ones / third), 1e-300))
    even = logsumexp(weights + sizes[:, None] * bias, axis=1)
    terms = np.exp(gammaln(keys + 1) - gammaln(sizes + 1) - gammaln(keys - sizes + 1) + 3 * even)
    total = np.maximum(terms[1:], terms[:-1]) @ np.diff(sizes) / 2 + terms[-1]
    assert total < 1
    return total


def test_the_disclosure_follows_the_terms():
    def text(parties=2, used=None, count_only=False, **terms):
        return " ".join(psi.disclosure(psi.Terms(**terms), parties, used, count_only))

    assert "colludes" in text(3)
    assert "colludes" not in text(2)
    assert "but not which" in text(count_only=True)
    assert "Neither party learns which" in text(used="ecdh", min_overlap=9)
    assert "has by then seen which" in text(used="ot", min_overlap=9)
    assert text(used="vole", min_overlap=9) == text(used="ot", min_overlap=9)
    assert "near misses" in text(method="fuzzy")
    assert "word by word with up to 4 rows" in text(method="fuzzy")
    assert "word by word" not in text(method="fuzzy", compare="rows")
    assert "up to 3 of its own rows" in text(method="fuzzy", top_k=3)
