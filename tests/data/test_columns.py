import datetime
import struct

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parties.data.read import decoding, fast_floats
from parties.errors import InputError
from tests.data.reading import column_file, frame, read, saved, values

NUMBERS = {
    "1,234.5": 1234.5,
    "12,34,567.5": 1234567.5,
    "1 234.5": 1234.5,
    "1'234.5": 1234.5,
    "1,234": 1234,
    "+5": 5,
    "−5": -5,
    "(5)": -5,
    "5-": -5,
    "($1,000.25)": -1000.25,
    "-$5": -5,
    "$-5": -5,
    "5 €": 5,
    "USD 5": 5,
    "¥５": 5,
    "7.3%": 0.073,
    "1e3": 1000,
    "1.5E-2": 0.015,
    ".5": 0.5,
    "5.": 5,
    "'5": 5,
    "1e15": 1e15,
    "inf": np.inf,
    "-Infinity": -np.inf,
}
MISSING = ["", " ", "NA", "n/a", "NaN", "NULL", "None", "?", "-", "#N/A", "#DIV/0!", "\\N", "<NA>"]


def days(text):
    return (pd.Timestamp(text) - pd.Timestamp(0)).total_seconds() / 86_400


def test_spellings_of_numbers_and_gaps(tmp_path):
    table = read(column_file(tmp_path, [*NUMBERS, *MISSING]))
    assert values(table) == ("number", [*NUMBERS.values(), *[None] * len(MISSING)])
    assert table.notes == []


def test_the_same_with_a_decimal_comma(tmp_path):
    numbers = {
        cell.translate({44: 46, 46: 44}): value for cell, value in NUMBERS.items() if value != 1234567.5
    }
    assert values(read(column_file(tmp_path, numbers, ";"))) == ("number", list(numbers.values()))


@pytest.mark.parametrize(("cell", "separator"), [("1.234", ";"), ("1,234", ";"), ("1,234", "\t")])
def test_a_doubtful_number_needs_the_key(tmp_path, cell, separator):
    path = column_file(tmp_path, ["950", cell], separator)
    with pytest.raises(InputError, match=f'"{cell}" on row 3 of column "x".*decimal'):
        read(path)
    other = "," if cell[1] == "." else "."
    assert [values(read(path, decimal=mark))[1][1] for mark in (cell[1], other)] == [1.234, 1234]


@pytest.mark.parametrize(("evidence", "value"), [("0,5", 1234), ("0.5", 1.234), ("1.234.567", 1234)])
def test_another_column_settles_a_doubtful_number(tmp_path, evidence, value):
    assert values(read(saved(tmp_path, f"id;x;z\na;1.234;{evidence}\nb;2;3\n")))[1] == [value, 2]


def test_between_commas_a_point_is_decimal_and_the_guess_is_told(tmp_path):
    table = read(saved(tmp_path, 'id,x,z\na,1.234,"1,234"\nb,2,3\n'))
    assert (values(table)[1], values(table, "z")[1]) == ([1.234, 2], [1234, 3])
    assert all("set decimal" in note for note in table.notes) and len(table.notes) == 2


def test_mixed_styles_are_refused_only_where_a_value_depends_on_it(tmp_path):
    assert values(read(column_file(tmp_path, ["1.5", "2,5"])))[1] == [1.5, 2.5]
    with pytest.raises(InputError, match=r'"1\.5" on row 2.*"2,5" on row 3.*decimal'):
        read(column_file(tmp_path, ["1.5", "2,5", "1,234"]))


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        *(
            (cell, "2024-01-31")
            for cell in ("2024-01-31", "2024/1/31", "31/01/2024", "1/31/2024", "31.01.2024")
        ),
        *((cell, "2024-01-31") for cell in ("31 Jan 2024", "31-JAN-24", "January 31st, 2024", "31JAN2024")),
        *((cell, "2024-01-31") for cell in ("2024年1月31日", "20240131", "Wed, 31 Jan 2024", "1/31/24")),
        ("3. März 1985", "1985-03-03"),
        ("2024-02", "2024-02-01"),
        ("2024-01-31T18:30:15", "2024-01-31 18:30:15"),
        ("1/31/2024 6:30 PM", "2024-01-31 18:30"),
        ("1/31/2024 12:30 a.m.", "2024-01-31 00:30"),
        ("2024-01-31 18:30:00.000Z", "2024-01-31 18:30"),
        ("2024-01-31T18:30:00-03:30", "2024-01-31 22:00"),
        ("18:30", "1970-01-01 18:30"),
    ],
)
def test_spellings_of_dates(tmp_path, cell, moment):
    assert values(read(column_file(tmp_path, [cell, ""]))) == (
        "date",
        [pytest.approx(days(moment), abs=1e-9), None],
    )


@settings(max_examples=15)
@given(st.lists(st.dates(datetime.date(1000, 1, 1)), min_size=1), st.sampled_from(["%d/%m/%Y", "%b %d, %Y"]))
def test_dates_agree_with_datetime(dates, form):
    table = read(frame(x=[date.strftime(form) for date in dates]), date_order="dmy")
    assert values(table) == ("date", [(date - datetime.date(1970, 1, 1)).days for date in dates])


def test_a_doubtful_date_needs_the_key_or_another_column(tmp_path):
    path = column_file(tmp_path, ["01/02/03"])
    with pytest.raises(InputError, match=r'"01/02/03" on row 2.*date_order'):
        read(path)
    for order, date in {"dmy": "2003-02-01", "mdy": "2003-01-02", "ymd": "2001-02-03"}.items():
        assert values(read(path, date_order=order))[1] == [days(date)]
    assert values(read(saved(tmp_path, "id,x,z\na,01/02/2024,12/25/2024\n")))[1] == [days("2024-01-02")]


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["TRUE", "false", "", "1"], "boolean", [1, 0, None, 1]),
        (["Y", "n"], "boolean", [1, 0]),
        (["是", "否"], "boolean", [1, 0]),
        (["F", "M"], "category", ["F", "M"]),
        (["F", "N", "Y"], "category", ["F", "N", "Y"]),
        (["1", "2", "3+"], "category", ["1", "2", "3+"]),
        (["1.2.3", "1.2.4"], "category", ["1.2.3", "1.2.4"]),
        (["2024-02-30", "2024-13-01"], "category", ["2024-02-30", "2024-13-01"]),
        (["none", "mild", "?"], "category", ["none", "mild", None]),
        (["Male", "MALE ", "male", "x"], "category", ["MALE", "MALE", "MALE", "x"]),
        (["", "NA"], "empty", []),
    ],
)
def test_kinds(tmp_path, cells, kind, expected):
    assert values(read(column_file(tmp_path, cells))) == (kind, expected)


def test_a_slip_among_numbers_is_a_gap_and_is_told(tmp_path):
    table = read(column_file(tmp_path, [*[2, 3] * 10, "about 5"]))
    assert values(table) == ("number", [*[2, 3] * 10, None])
    assert '"about 5" on row 22 of column "x" is not a number' in table.notes[0]


def test_a_row_of_units_has_no_say(tmp_path):
    assert values(read(saved(tmp_path, "id,x\n,kg\na,2\nb,3\n"))) == ("number", [None, 2, 3])


def test_free_text_and_ids_are_left_out_unless_the_job_says_otherwise():
    rng = np.random.default_rng(0)
    given = frame(
        remark=[f"called on day {row}" for row in range(100)],
        mail=[f"user{row}@example.org" for row in range(100)],
        counter=rng.permutation(100),
        accountNo=rng.integers(10**9, size=100),
        income=rng.integers(10**15, size=100),
    )
    assert [column.kind for column in read(given).columns] == ["text", "id", "id", "id", "number"]
    table = read(given, types={"Counter": "number", "mail": "category"}, drop=["REMARK"])
    assert [column.kind for column in table.columns] == ["dropped", "category", "number", "id", "number"]
    alone = read(given[["id", "counter", "accountNo"]])
    assert [column.kind for column in alone.columns] == ["number", "id"] and "row numbers" in alone.notes[0]


def test_overrides(tmp_path):
    path = saved(
        tmp_path, "id,zip,x,day,region\na,01234,-999,45322,NA\nb,1234.0,5,20240131,EU\nc,7,none,,tbd\n"
    )
    table = read(path, types={"zip": "category", "day": "date"}, missing=[-999, "TBD"], not_missing=["NA"])
    assert values(table, "zip") == ("category", ["01234", "01234", "7"])
    assert values(table) == ("number", [None, 5, None])
    assert values(table, "day") == ("date", [days("2024-01-31")] * 2 + [None])
    assert values(table, "region") == ("category", ["NA", "EU", None])
    for keys in ({"drop": ["regoin"]}, {"types": {"regoin": "number"}}, {"label_column": "regoin"}):
        with pytest.raises(InputError, match=f'which {next(iter(keys))} names. Did you mean "region"'):
            read(path, **keys)


def test_unusual_types_in_a_dataframe():
    table = read(
        frame(
            wait=pd.to_timedelta([90, 30], "s"),
            month=pd.period_range("2024-01", periods=2, freq="M"),
            band=pd.cut([1, 9], [0, 5, 10]),
            tags=[["a"], ["b", "c"]],
            half=np.array([0.5, 2], np.float16),
            code=pd.Categorical([7, 3]),
            nothing=[None, None],
        )
    )
    assert [values(table, column.name) for column in table.columns] == [
        ("number", [90, 30]),
        ("date", [days("2024-01-01"), days("2024-02-01")]),
        ("category", ["(0, 5]", "(5, 10]"]),
        ("category", ["['a']", "['b', 'c']"]),
        ("number", [0.5, 2]),
        ("category", ["7", "3"]),
        ("empty", []),
    ]


@pytest.mark.parametrize("kernel", [True, False])
@pytest.mark.parametrize("odd", ["1,234.5", "n/a", "word", "1.234", "1e999", " 7", "-", "1e-40", "0x10"])
def test_where_an_odd_cell_stands_makes_no_difference(tmp_path, monkeypatch, kernel, odd):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 128)
    if not kernel:
        monkeypatch.setattr(fast_floats, "_fast_floats", None)
    plain = [str(row % 37 - 5) for row in range(300)]
    _, early = values(read(column_file(tmp_path, [odd, *plain])))
    assert values(read(column_file(tmp_path, [*plain, odd]))) == ("number", [*map(float, plain), early[0]])


needs_kernel = pytest.mark.skipif(fast_floats._fast_floats is None, reason="the C kernel is not built")


@needs_kernel
def test_the_kernel_rounds_as_python_does():
    rng = np.random.default_rng(0)
    samples = (
        rng.uniform(1, 10, 20_000) * rng.choice([-1, 1], 20_000) * 10.0 ** rng.integers(-8, 25, 20_000)
    ).tolist()
    cells = [form % value for value in samples for form in ("%r", "%.18e", "%.5g")]
    # Halfway between two floats, and either side of that.
    cells += [f"{2**53 + 1 + 2 * k}{tail}" for k in range(99) for tail in ("", ".0", ".001", ".999")]
    cells += ["-0.0", "0.000000000123456789012345678", "9999999999999999999", "5."]
    numbers, rest = fast_floats.FloatReader(",", 2, {1: "."}).read(
        "".join(f"a,{cell}\r\n" for cell in cells).encode()
    )
    assert numbers[1].to_numpy().tobytes() == struct.pack(f"{len(cells)}d", *map(float, cells))
    assert rest == b"a\n" * len(cells)


@needs_kernel
@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.text('01.,-e" \r', max_size=4) | st.just("1.5"), min_size=2, max_size=4),
        min_size=1,
        max_size=2,
    )
)
def test_the_kernel_agrees_with_splitting_or_declines(rows):
    parts = fast_floats.FloatReader(";", 3, {0: ".", 2: None}).read(
        "".join(";".join(r) + "\n" for r in rows).encode()
    )
    for position, column in parts[0].items() if parts else []:
        cells = [row[position].strip('"\r') for row in rows]
        np.testing.assert_array_equal(column.to_numpy(), [float(cell or "nan") for cell in cells])
