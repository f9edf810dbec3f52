from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parties.data import IdRules, TableSpec, canonical_ids, group_ids, representatives
from parties.errors import InputError
from tests.data.reading import read, saved

LONG = ["110101199003071234", "110101199003071235"]


def ids_of(cells, **rules):
    return read(pd.DataFrame({"id": cells}), IdRules(**rules)).ids.to_pylist()


def test_ids_in_a_file_are_exact_text(tmp_path):
    ids = [*LONG, "007", "7", "NA", "null", "nan", "12e45", "1.5", "1.50", "-5", "True"]
    assert read(saved(tmp_path, "\n".join(["id", *ids]))).ids.to_pylist() == ids


@pytest.mark.parametrize(
    "cells",
    [
        [7, 1200, 123456789012345],
        [7.0, 1200.0, 123456789012345.0],
        pd.array([7, 1200, 123456789012345], "UInt64"),
        ["7.0", "1200.0", "123456789012345.0"],
        [" 7\t", "\xa0１２００\u200b", '="123456789012345"'],
        ["7", 1200, 123456789012345.0],
        [Decimal(7), Decimal(1200), Decimal(123456789012345)],
        [b"7", b"1200", b"123456789012345"],
    ],
)
def test_numbers_match_the_same_digits(cells):
    assert ids_of(cells) == ["7", "1200", "123456789012345"]


def test_long_integers_stay_exact_beside_gaps_and_floats():
    assert ids_of(pd.Series([int(LONG[0]), None, 5.0], dtype=object)) == [LONG[0], None, "5"]
    assert ids_of(pd.Series([10**30, 1], dtype=object)) == [str(10**30), "1"]
    assert ids_of([2.0**53 - 1, np.nan]) == [str(2**53 - 1), None]
    assert read(np.zeros((2, 1)), ids=[int(LONG[0]), np.nan]).ids.to_pylist() == [LONG[0], None]


@pytest.mark.parametrize(
    "cells",
    [
        *(
            ["1", ruined]
            for ruined in ("1.10101E+17", "1,10101E+17", "1e+05", " 1.1e17", "9007199254740994.0")
        ),
        [1.0, 2.0**53],
        [1.0, 1.5],
        [1.0, np.inf],
        np.array([1, 2**24], np.float32),
    ],
)
def test_ruined_ids_are_refused(cells):
    with pytest.raises(InputError, match=r'row 2, column "id".*floating-point.*as text'):
        ids_of(cells)


def test_a_workbook_keeps_fifteen_digits(tmp_path):
    pd.DataFrame({"id": [123456789012345, "007", LONG[0]]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert read(tmp_path / "t.xlsx").ids.to_pylist() == ["123456789012345", "007", LONG[0]]
    pd.DataFrame({"id": [1, 1234567890123456]}).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match=r"row 3.*floating-point"):
        read(tmp_path / "t.xlsx")


def test_ids_that_end_in_a_spreadsheets_zeros_get_a_warning():
    table = read(pd.DataFrame({"id": [f"1101011990030{row:02d}000" for row in range(30)]}))
    assert "15th digit" in table.notes[0]


def test_case_and_zeros_are_agreed_terms():
    cells = ["Straße", "e\u0301A", "0070", "000"]
    assert ids_of(cells) == ["Straße", "éA", "0070", "000"]
    assert ids_of(cells, fold_case=True) == ["strasse", "éa", "0070", "000"]
    assert ids_of(cells, drop_leading_zeros=True) == ["Straße", "éA", "70", "0"]
    with pytest.raises(InputError, match="fold_case"):
        IdRules(fold_case="yes")


def test_blank_ids_never_match_and_are_no_duplicates():
    table = read(pd.DataFrame({"id": ["", " ", None, "a", "\u3000"]}), IdRules(drop_leading_zeros=True))
    assert table.ids.to_pylist() == [None, None, None, "a", None]
    assert table.representative.tolist() == [-1, -1, -1, 3, -1]
    assert "4 rows with a blank ID" in table.notes[0]
    assert read(pd.DataFrame({"a": ["x", "x"], "b": ["", "y"]}), id_column=["a", "b"]).ids.null_count == 1
    with pytest.raises(InputError, match="every ID is blank"):
        ids_of(["", None])


@pytest.mark.slow
@given(
    st.lists(st.tuples(*[st.text("a1: ,\x1f", min_size=1, max_size=4).map("<{}>".format)] * 2), unique=True)
)
def test_composite_keys_cannot_collide(keys):
    first, second = zip(*keys, ("ab", "c"), ("a", "bc"), ("a 1:b", "c"), ("a", "b 1:c"), strict=True)
    ids = canonical_ids(pa.table({"a": first, "b": second}), TableSpec(id_column=["a", "b"]), IdRules())
    assert len(set(ids.to_pylist())) == len(first)


@pytest.mark.parametrize(
    ("policy", "ids", "representative"),
    [
        ("first", ["a", "b", None, None], [0, 1, 0, 0]),
        ("last", [None, "b", None, "a"], [3, 1, 3, 3]),
        ("drop", [None, "b", None, None], [-1, 1, -1, -1]),
    ],
)
def test_duplicates_follow_the_key(policy, ids, representative):
    table = read(pd.DataFrame({"id": ["a", "b", "a ", "a"]}), duplicates=policy)
    assert (table.ids.to_pylist(), table.representative.tolist()) == (ids, representative)
    assert policy in table.notes[0]


def test_duplicates_are_an_error_by_default(tmp_path):
    with pytest.raises(InputError, match=r't\.csv: ID "c17" is on rows 2 and 4\. .*duplicates = "first"'):
        read(saved(tmp_path, "id\nC17\nC18\nc17\n"), IdRules(fold_case=True))


@given(st.lists(st.none() | st.text("ab", max_size=2).map("a long prefix {}".format), min_size=1, max_size=8))
def test_representatives_agree_with_lists(ids):
    groups = group_ids(pa.array(["sliced off", *ids], pa.large_string())[1:])
    assert representatives(groups, "first", None).tolist() == [-1 if i is None else ids.index(i) for i in ids]


def test_the_hint_describes_own_ids():
    hint = read(pd.DataFrame({"id": ["007-A", "008-B"]})).id_hint()
    assert '"007-A" (5 characters, digits, capitals, "-", leading zeros)' in hint
    assert "fold_case" in hint and "drop_leading_zeros" in hint


def test_id_columns_and_text_come_back_as_given(tmp_path):
    table = read(saved(tmp_path, "ID,name\n007 , Zoë\n8,N/A\n"))
    assert table.id_frame().to_dict("list") == {"ID": ["007 ", "8"]}
    assert table.text(["Name"]).to_pydict() == {"Name": ["Zoë", None]}
    frame = read(pd.DataFrame({"id": [5, 3]}, index=[9, 8])).id_frame()
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"id": [5, 3]}))
