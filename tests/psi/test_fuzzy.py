import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from psi.fuzzy import link, minhash, scores
from tests.psi.running import run

PEOPLE = ["Zoë Müller, 12 Rosenweg, Bern", "John Smith 4 High Street Leeds", "प्रिया शर्मा गांधी मार्ग दिल्ली"]


def link_texts(ours, theirs, **terms):
    sets = {"a": [f"a{row}" for row in range(len(ours))], "b": [f"b{row}" for row in range(len(theirs))]}
    fields = {"a": {"text": ours}, "b": {"text": theirs}}
    return run(sets, fields=fields, method="fuzzy", min_overlap=0, **terms)


def pairs(outcomes):
    return list(zip(*(outcome.result.positions.tolist() for outcome in outcomes.values()), strict=True))


def link_frames(ours, theirs, key, columns):
    frames = {"a": ours, "b": theirs}
    sets = {name: frame[key].tolist() for name, frame in frames.items()}
    outcomes = run(sets, fields={name: frame[columns] for name, frame in frames.items()}, method="fuzzy")
    return [(sets["a"][a], sets["b"][b]) for a, b in pairs(outcomes)]


def f1(found, truth):
    return 2 * len(set(found) & truth) / (len(found) + len(truth))


def read(folder, name):
    return pd.read_csv(folder / f"{name}.csv.gz", dtype=str, skipinitialspace=True)


@pytest.mark.slow
def test_febrl(shared_data):
    a, b = read(shared_data, "febrl4a"), read(shared_data, "febrl4b")
    found = link_frames(a, b, "rec_id", list(a.columns[1:]))
    assert f1(found, {(key, key.replace("org", "dup-0")) for key in a["rec_id"]}) >= 0.99


@pytest.mark.slow
def test_dblp_acm_in_any_file_order(shared_data):
    """It has records that tie, so this also shows that the random handles do not decide."""
    a, b, truth = (read(shared_data, f"dblp_acm_{name}") for name in ("dblp", "acm", "matches"))
    found = link_frames(a, b, "id", ["title", "authors", "year"])
    assert f1(found, set(truth.itertuples(index=False, name=None))) >= 0.98
    assert link_frames(a[::-1], b[::-1], "id", ["year", "authors", "title"]) == found


@pytest.mark.parametrize(
    ("case", "links"), [("chinese-names", 1000), ("relatives", 500), ("date-formats", 1000)]
)
def test_tables_in_which_half_the_rows_have_no_partner(shared_data, case, links):
    folder = shared_data.parent / "cases" / f"fuzzy-{case}"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    a, b = (pd.read_csv(folder / f"{name}.csv", dtype=str) for name in "ab")
    found = link_frames(a, b, "who", list(a.columns[1:-1]))
    assert len(found) == links
    assert all(ours == theirs for ours, theirs in found)


def test_spelling_and_word_order_do_not_matter_and_blanks_never_match():
    theirs = [
        "",
        "प्रिया शर्मा गाँधी मार्ग, दिल्ली",
        "SMITH, Jon; 4 High St., Leeds",
        None,
        "zoe muller rosenweg 12 bern",
    ]
    assert sorted(pairs(link_texts([*PEOPLE, "--", None], theirs))) == [(0, 4), (1, 2), (2, 1)]


@pytest.mark.parametrize("top_k", [1, 2])
@pytest.mark.parametrize(("ours", "theirs"), [([], PEOPLE), (PEOPLE, []), ([""], PEOPLE), (PEOPLE, [""])])
def test_nothing_to_link(ours, theirs, top_k):
    outcomes = link_texts(ours, theirs, top_k=top_k)
    assert pairs(outcomes) == []
    assert top_k == 1 or outcomes["b"].result.candidates.shape == outcomes["b"].result.weights.shape == (0, 2)


TEXTS = st.lists(
    st.lists(st.sampled_from(["ann", "lee", "york", "1980", "oak"]), max_size=4).map(" ".join), max_size=12
)


@pytest.mark.slow
@settings(max_examples=20)
@given(TEXTS, TEXTS)
def test_candidates_and_weights_agree_with_comparing_bands_in_the_clear(ours, theirs):
    a, b = (minhash.sketch(16, 2, texts) for texts in (ours, theirs))
    counts = ((a[:, :, None] == b[:, None, :]) & (a[:, :, None] != minhash.BLANK)).sum(axis=0)
    counts[counts < 3] = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(link, "GROUP_ENTRIES", 100)
        patch.setattr(scores, "_ROWS_AT_ONCE", 5)
        active, passive = (
            each.result
            for each in link_texts(
                ours, theirs, top_k=3, bands=16, band_size=2, min_bands=3, compare="rows"
            ).values()
        )
    assert sorted(active.positions) == np.flatnonzero(counts.any(axis=1)).tolist()
    assert active.candidates is None
    np.testing.assert_array_equal(passive.positions, passive.candidates[:, 0])
    for row, candidates, weights in zip(active.positions, passive.candidates, passive.weights, strict=True):
        best = np.array(sorted([*counts[row], 0, 0], reverse=True)[:3])
        np.testing.assert_allclose(weights, best / best.sum())
        np.testing.assert_array_equal(counts[row, candidates[best > 0]], best[best > 0])


def test_one_to_one_gives_a_row_to_its_best_match_only():
    ours = ["John Smith 4 High Street", "John Smith 4 High Street Leeds"]
    assert pairs(link_texts(ours, PEOPLE)) == [(1, 1)]
    assert sorted(pairs(link_texts(ours, PEOPLE, top_k=2))) == [(0, 1), (1, 1)]


def test_links_come_in_the_order_of_exact_alignment():
    texts = [f"{number:x} {number**3} {number**5}" for number in range(1000, 1030)]
    exact = run({name: [f"a{row}" for row in range(30)] for name in "ab"})["a"].result.positions
    assert pairs(link_texts(texts, texts)) == [(row, row) for row in exact]


def test_a_value_that_very_many_rows_share_links_nothing():
    assert len(pairs(link_texts(["unknown"], ["unknown"] * scores.MAX_SHARED))) == 1
    assert pairs(link_texts(["unknown"], ["unknown"] * (scores.MAX_SHARED + 1))) == []


def test_repeats_and_blanks_do_not_show_in_the_entries():
    views = [link_texts(["nobody"], theirs)["a"].view for theirs in (PEOPLE, ["same", "same", ""])]
    first, second = ([each.size for each in view.records if each.name != "word_entries"] for view in views)
    assert first == second  # the words' entries are as many as keys_a_row says
    (entries,) = views[1].received("band_entries")
    assert len(np.unique(entries)) == entries.size


def test_a_band_agrees_as_often_as_the_trigrams_do():
    def trigrams(text):
        return {f" {word} "[at : at + 3] for word in text.split() for at in range(len(word))}

    texts = ["michaela neumann stanley street miami", "michaela newman stanley st miami"]
    a, b = map(trigrams, texts)
    bands = minhash.sketch(1024, 2, texts)
    assert np.mean(bands[:, 0] == bands[:, 1]) == pytest.approx((len(a & b) / len(a | b)) ** 2, abs=0.05)
