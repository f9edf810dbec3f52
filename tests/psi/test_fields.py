"""Fuzzy linkage by field: hard tables, warnings, and what the word comparison opens."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psi
from parties.errors import InputError
from psi.fuzzy import compare
from psi.fuzzy.fields import Fields, Kind
from tests.psi.people import COLUMNS, tables, with_full_name
from tests.psi.running import run
from tests.psi.test_privacy import spy

PERSON = ["who", "first", "last", "born"]


def link(a, b, **terms):
    frames = {"a": a, "b": b}
    sets = {name: [f"{name}{row}" for row in range(len(frame))] for name, frame in frames.items()}
    fields = {name: frame.drop(columns="who").reset_index(drop=True) for name, frame in frames.items()}
    return run(sets, fields=fields, method="fuzzy", min_overlap=0, **terms)


def assert_right(a, b, **terms):
    """Precision 0.98 and recall 0.97, which in a small table means exactly the true links."""
    ours, theirs = (outcome.result for outcome in link(a, b, **terms).values())
    right = np.sum(a["who"].to_numpy()[ours.positions] == b["who"].to_numpy()[theirs.positions])
    assert right >= 0.98 * len(ours.positions)
    assert right >= 0.97 * len(set(a["who"]) & set(b["who"]))
    assert theirs.strengths is None
    return ours


def in_one_column(table):
    return table[["who"]].assign(text=table[COLUMNS].agg(" ".join, axis=1))


@pytest.mark.parametrize(
    "troubles",
    [
        {"common": 40, "alone": 600, "typos": 0.1},
        {"kin": ["relative"], "typos": 0.15},
        {"kin": ["relative"], "moved": 0.2},
        {"blank": 0.6, "typos": 0.05},
        {"common": 0},
        {"common": 0, "kin": ["relative"]},
        {"common": 1, "alone": 0},
        {"common": 0, "alone": 1, "kin": ["relative"]},
        {"common": 3, "alone": 3, "kin": ["relative"]},
    ],
    ids=str,
)
def test_people_without_a_partner_stay_unlinked(troubles):
    assert_right(*tables(**troubles))


@pytest.mark.slow
@pytest.mark.parametrize(("kin", "column"), [("twin", "first"), ("junior", "born")])
def test_twins_and_namesakes_at_one_address_stay_unlinked_with_a_warning(kin, column):
    assert any(
        f'differ only in "{column}"' in note for note in assert_right(*tables(kin=[kin], typos=0.05)).notes
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (with_full_name, lambda b: b),
        (lambda a: a, lambda b: with_full_name(b).iloc[:, ::-1]),
        (lambda a: a[PERSON], lambda b: b),
        (lambda a: a[[*PERSON, "city"]], lambda b: b[[*PERSON, "street"]]),
        (lambda a: a.set_axis(["who", *"pqrst"], axis=1), lambda b: b.set_axis(["who", *"vwxyz"], axis=1)),
        (in_one_column, lambda b: b),
        (lambda a: a, lambda b: b.assign(first=b["first"].where(b.index % 4 > 0, b["first"].str[0]))),
    ],
    ids=["full name", "full name, reversed", "fewer", "others", "no headers", "one column", "initials"],
)
def test_the_columns_may_differ(ours, theirs):
    a, b = tables(1, kin=["relative", "relative", "twin"], typos=0.05)
    assert_right(ours(a), theirs(b))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y%m%d",
        "%Y%m%d.0",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d%m%Y",
        "%B %d, %Y",
        "%Y년 %m월 %d일",
        "%Y-%m-%dT00:00+02:00",
        "typed",
        "apart",
    ],
)
def test_short_names_link_by_dates_in_any_spelling(spelling):
    a, b = (table[PERSON] for table in tables(2, 150, 150, chinese=True))
    born = pd.to_datetime(b["born"])
    if spelling == "apart":
        b = b.drop(columns="born").assign(day=born.dt.day, month=born.dt.month, year=born.dt.year)
    else:
        b = b.assign(born=born if spelling == "typed" else born.dt.strftime(spelling))
    found = assert_right(with_full_name(a, ""), b)
    assert np.mean(found.strengths > 0.9) > 0.98
    assert found.notes == ()


@pytest.mark.slow
def test_strangers_with_only_a_birthday_stay_unlinked_with_a_warning():
    a, b = (with_full_name(table[PERSON], "") for table in tables(3, 1000, 1000, chinese=True))
    a, b = (table.assign(name=table["name"].where(table.index < 1500)) for table in (a, b))
    assert len(set(a["born"][1500:]) & set(b["born"][1000:])) > 20
    assert any("too few to be linked" in note for note in assert_right(a, b).notes)


def test_a_placeholder_date_is_a_gap():
    a, b = tables()
    assert_right(a, b.assign(born=b["born"].where(b.index % 5 > 0, "1900-01-01")))


def test_names_alone_get_a_warning_and_its_key_helps():
    a, b = (table[["who", "first", "last"]] for table in tables(typos=0.1))
    usual, strict = (link(a, b, **terms)["a"].result for terms in ({}, {"min_strength": 0.9}))
    assert "do not separate" in usual.notes[0]
    assert "min_strength" in usual.notes[0]
    assert 0.5 <= usual.strengths.min() < 0.9
    assert strict.positions.tolist() == usual.positions[usual.strengths >= 0.9].tolist() != []


@pytest.mark.slow
def test_relatives_in_one_column_at_both_sides_get_a_warning():
    (note,) = link(*map(in_one_column, tables(kin=["relative"])))["a"].result.notes
    assert "may join relatives" in note


def test_min_bands_still_limits_the_candidates():
    a, b = tables(common=100, alone=0, typos=0.2)
    same = a.index[(a == b).all(axis=1)]
    assert set(same) <= set(link(a, b, min_bands=100)["a"].result.positions) < set(a.index)


@pytest.mark.parametrize("terms", [{"min_strength": 2}, {"min_strength": "high"}, {"compare": "words"}])
def test_bad_terms_are_named(terms):
    with pytest.raises(InputError, match=next(iter(terms))):
        psi.Terms(method="fuzzy", **terms)


def test_kinds_come_from_cells_and_headers():
    row = {
        "First Name": "Ann",
        "last_name": "Lee",
        "x": "16 Apr 1989",
        "y": "1999",
        "town": "Rye",
        "z": "tall",
    }
    fields = Fields.of(pa.Table.from_pylist([row]), np.arange(1))
    assert fields.kinds == [Kind.NAME, Kind.SURNAME, Kind.DATE, Kind.YEAR, Kind.CONTACT, Kind.TEXT]
    assert fields.texts(slice(None)) == ["ann lee 890416 1999 rye tall"]


@given(st.text("abc", min_size=4, max_size=9), st.data())
def test_words_a_typing_error_apart_share_a_variant(word, data):
    at = data.draw(st.integers(0, len(word) - 2))
    head, tail = word[:at], word[at + 1 :]
    for typo in (head + tail, f"{head}x{tail}", f"{head}x{word[at:]}", head + tail[0] + word[at] + tail[1:]):
        assert set(compare.variants(word, "<>")) & set(compare.variants(typo, "><"))
    assert not set(compare.variants(word, "<>")) & set(compare.variants(f"{word[0]}xyz", "><"))


CELLS = st.lists(st.sampled_from(["ann", "lee", "york", "oak"]), max_size=3).map(" ".join)
ROWS = st.lists(st.tuples(st.just(0), CELLS, CELLS), min_size=1, max_size=8)


@pytest.mark.slow
@settings(max_examples=15)
@given(ROWS, ROWS)
def test_the_opened_places_agree_with_comparing_in_the_clear(ours, theirs):
    with pytest.MonkeyPatch.context() as patch:
        asked, answered = spy(patch, compare, "ask"), spy(patch, compare, "answer")
        link(*(pd.DataFrame(rows, columns=["who", "x", "y"]) for rows in (ours, theirs)), min_bands=1)
    ((_, a, pairs), found), ((_, b, handles), _) = asked[0], answered[0]
    for pair, (row, other) in enumerate(zip(pairs.rows, np.argsort(handles)[pairs.handles], strict=True)):
        held = {
            16 * column + place: b.vocabulary[word]
            for column, cells in enumerate(b.words)
            for place, word in enumerate(cells[other])
            if word > 0
        }
        assert found.filled[pair] == sum(1 << bit for bit in held)
        for cells, masks in zip(a.words, found.equal, strict=True):
            for word, mask in zip(cells[row], masks[pair], strict=True):
                assert mask == sum(1 << bit for bit in held if word > 0 and held[bit] == a.vocabulary[word])


def test_a_common_value_cannot_be_counted_in_rows_that_are_no_candidates(monkeypatch):
    """All 200 people live in the active party's town. It opens the town of its one candidate alone."""
    b = tables(common=200, alone=0)[1].assign(city="Rye")
    lookups = spy(monkeypatch, compare, "find")
    view = link(b[:1], b)["a"].view
    words = 7 + 1 + 1  # the row's, its street as one word, and the empty one
    assert sum(np.count_nonzero(found >= 0) for _, found in lookups) == words
    entries = np.concatenate(view.received("word_entries"))
    assert len(np.unique(entries)) == entries.size
    assert np.abs(np.unpackbits(entries[:, 2:].copy().view(np.uint8), axis=1).mean(axis=0) - 0.5).max() < 0.05
    assert [int(count) % compare.KEYS_STEP for count in view.received("keys_a_row")] == [0, 0]


def test_firms_link_though_their_legal_form_is_spelled_otherwise():
    a, b = (with_full_name(table)[["who", "name", "city"]] for table in tables(alone=50))
    assert_right(a.assign(name=a["name"] + " Ltd"), b.assign(name=b["name"] + " Limited"))


ODD = st.sampled_from(
    [None, "", "--", "Ann Lee", "A", "1999", "0001-01-01", "31/12/9999 23:59", "7.0", "김민준", "x" * 99]
)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@settings(max_examples=25)
@given(*[st.integers(1, 3).flatmap(lambda n: st.lists(st.tuples(*[ODD] * n), min_size=1, max_size=4))] * 2)
def test_odd_cells_give_strengths_from_0_to_1(ours, theirs):
    a, b = (pd.DataFrame(rows, dtype=object).rename(columns=str).assign(who=0) for rows in (ours, theirs))
    found = link(a, b, min_bands=1, min_strength=0)["a"].result
    assert len(found.strengths) == len(found.positions)
    assert np.all((found.strengths >= 0) & (found.strengths <= 1))
