"""Tables in SQLite and PostgreSQL."""

import socket
import traceback
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sql

from parties.data import IdRules, TableSpec, load
from parties.data.read.database import Database
from parties.errors import InputError
from tests.databases import execute, store

PASSWORD = "tr0ub4dor"


def read(data, **keys):
    return load(data, TableSpec(**{"id_column": "id", **keys}), IdRules(), name="bank")


def columns(table):
    return {column.name: column for column in table.columns}


def refusal(url, **keys):
    with pytest.raises(InputError) as caught:
        read(url, **keys)
    shown = "".join(traceback.format_exception(caught.value))
    assert PASSWORD[:4] not in shown
    assert PASSWORD[-4:] not in shown
    return str(caught.value)


def test_types_keep_their_meaning(database):
    url = execute(
        database("bank"),
        "create table people (id text, rate double precision, amount numeric(12, 3), big bigint, "
        "owner boolean, born date, seen timestamp, zoned timestamptz, region text)",
        "insert into people values "
        "('007', 1.234, 1.500, 5000000000, true, '1980-02-03', '2024-01-02 12:00:00', "
        "'2024-01-02 12:00:00+00', 'north'), "
        "('07', 2.345, 2, -1, false, '1990-04-05', '2024-01-03 00:00:00', "
        "'2024-01-03 02:00:00+02', 'south'), "
        "('7', 12.125, 3.250, 0, true, '1980-02-04', '2024-01-05 00:00:00', "
        "'2024-01-05 00:00:00+00', 'north'), "
        "('8', null, null, null, null, null, null, null, null)",
    )
    times = pd.to_datetime(["2024-01-02 12:00", "2024-01-03 00:00", "2024-01-05 00:00", None])
    frame = pd.DataFrame(
        {
            "id": ["007", "07", "7", "8"],
            "rate": [1.234, 2.345, 12.125, None],
            "amount": [1.5, 2, 3.25, None],
            "big": [5e9, -1, 0, None],
            "owner": [True, False, True, None],
            "born": pd.to_datetime(["1980-02-03", "1990-04-05", "1980-02-04", None]),
            "seen": times,
            "zoned": times.tz_localize("UTC"),
            "region": ["north", "south", "north", None],
        }
    )
    found, expected = read(url), read(frame)
    assert found.ids.to_pylist() == ["007", "07", "7", "8"]
    assert found.notes == expected.notes
    kinds = ["number"] * 3 + ["boolean"] + ["date"] * 3 + ["category"]
    assert [column.kind for column in found.columns] == kinds
    for column, same in zip(found.columns, expected.columns, strict=True):
        np.testing.assert_array_equal(column.values, same.values, column.name)


def test_a_decimal_comma_does_not_change_stored_numbers(database):
    url = store(database("bank"), pd.DataFrame({"id": ["a", "b"], "rate": [1.234, 2.345]}))
    assert list(columns(read(url, decimal=","))["rate"].values) == pytest.approx([1.234, 2.345])


@pytest.mark.parametrize(
    ("kind", "ids"),
    [
        ("bigint", [2**53 + 1, 2**63 - 1]),
        ("numeric(20, 2)", [Decimal(2**53 + 1), Decimal(10)]),
        ("uuid", [uuid.UUID(int=2**127 + 10), uuid.UUID(int=11)]),
    ],
)
def test_typed_ids_are_those_of_a_text_file(database, kind, ids):
    rows = ", ".join(f"('{one}', {k})" for k, one in enumerate(ids))
    url = execute(database("bank"), f"create table t (id {kind}, x int)", f"insert into t values {rows}")
    expected = read(pd.DataFrame({"id": list(map(str, ids)), "x": [0, 1]}))
    assert read(url).ids.to_pylist() == expected.ids.to_pylist()
    rows = Database(url, TableSpec("id"), "bank")
    [(_, stored)] = rows.read(["id"])
    assert dict(rows.look_up(["id"], [(stored[0],)]))["x"] == [0]


def test_ids_are_bound_as_text(database):
    ids = ["O'Brien", 'say "x"', "a; b -- c", "100%", ":id", "back\\slash", *map(str, range(1000))]
    url = store(database("bank"), pd.DataFrame({"Customer ID": ids, "branch": 1, "x": range(len(ids))}))
    rows = Database(url, TableSpec("Customer ID"), "bank")
    for x, one in enumerate(ids[:6]):
        assert dict(rows.look_up(["Customer ID"], [(one,)]))["x"] == [x]
    assert dict(rows.look_up(["Customer ID"], [("x' or 'a'='a",), ("%",)]))["x"] == []
    for names, keys in (
        (["Customer ID"], [(one,) for one in ids]),
        (["Customer ID", "branch"], [(one, 1) for one in ids]),
    ):
        assert sorted(dict(rows.look_up(names, keys))["x"]) == list(range(len(ids)))


def test_a_table_a_view_or_a_query_is_read(database):
    url = store(
        database("bank"), pd.DataFrame({"id": ["a", "b", "c"], "at": ["12:30", ":x", "5%"]}), "My Table"
    )
    execute(url, """create view later as select * from "My Table" where id > 'a'""")
    schema = "main" if url.startswith("sqlite") else "public"
    query = """select * from "My Table" where at in ('12:30', ':x') or at like '5%' -- all\n;"""
    for keys, ids in [
        ({"table": "My Table"}, "abc"),
        ({"table": f"{schema}.later"}, "bc"),
        ({"query": query}, "abc"),
        ({"query": "with few as (select * from later) select * from few where id < 'c'"}, "b"),
    ]:
        assert read(url, **keys).ids.to_pylist() == list(ids)
    assert "needs the key table, or query" in refusal(url)
    assert 'no table "latter". Did you mean "later"' in refusal(url, table="latter")
    assert "absent" in refusal(url, query="select absent from later")
    assert "no rows" in refusal(url, query="select * from later where 1 = 0")
    assert "Cannot read" in refusal(url, query='delete from "My Table" returning *')
    assert len(read(url, table="My Table")) == 3


def test_a_url_takes_variables(database, monkeypatch):
    url = store(database("bank"), pd.DataFrame({"id": ["a"], "x": [1]}))
    monkeypatch.delenv("BANK_URL", raising=False)
    assert "BANK_URL. Set it" in refusal("${BANK_URL}")
    monkeypatch.setenv("BANK_URL", url)
    assert len(read("${BANK_URL}")) == 1
    if password := sql.make_url(url).password:
        url = url.replace(password, "${BANK_PASSWORD}").replace("+psycopg", "")
        monkeypatch.setenv("BANK_PASSWORD", password)
        assert len(read(url)) == 1
        monkeypatch.setenv("BANK_PASSWORD", f"{PASSWORD}@/:%{PASSWORD}")
        assert "password authentication failed" in refusal(url)


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("postgresql://me:SECRET@HOST/db", "refused"),
        ("postgresql://me@HOST/db?password=SECRET", "refused"),
        ("postgresql://me:SECRET@127.0.0.1:SECRET@HOST/db", "%40"),
        ("postgresql://me:SECRET/db", "malformed"),
        ("postgresql:/me:SECRET@HOST/db", "malformed"),
        ("jdbc:postgresql://HOST/db?password=SECRET", "malformed"),
        ("postgress://me:SECRET@HOST/db", "unknown kind"),
        ("mssql+pymssql://me:SECRET@HOST/db", 'needs the driver "pymssql"'),
    ],
)
def test_errors_give_the_cause_and_no_password(url, problem):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = url.replace("HOST", f"127.0.0.1:{deaf.getsockname()[1]}").replace("SECRET", PASSWORD)
        assert problem in refusal(url)


@pytest.mark.parametrize("options", ["", "?timeout=5"])
def test_an_absent_sqlite_file_is_named_and_never_made(tmp_path, options):
    path = tmp_path / "bank.sqlite"
    url = f"sqlite:///{path}{options}"
    assert f"no SQLite file {path}" in refusal(url)
    assert len(read(store(url, pd.DataFrame({"id": ["a"], "x": [1]})))) == 1
    path.unlink()
    assert "no SQLite file" in refusal(url)
    assert not path.exists()
