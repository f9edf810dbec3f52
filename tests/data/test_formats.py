"""However a table was saved, it gives the clean table's IDs, features and labels, to the bit."""

import bz2
import csv
import gzip
import io
import json
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from parties.data import Preprocessor, TableSpec, Target, limits, scan
from parties.data.names import fold
from parties.data.read import decoding
from parties.errors import InputError
from tests.data.reading import customers, prepared, read, saved, values


def outcome(data, **keys):
    table = read(data, label_column="y", **keys)
    rows = np.arange(len(table))
    return (
        table.ids.to_pylist(),
        prepared(table)[1].tolist(),
        Target.fit(table, rows).encode(table, rows).tolist(),
    )


def text(table, **options):
    return table.to_csv(index=False, **options)


def grouped(table, group, mark):
    marks = str.maketrans({",": group, ".": mark})
    money = table["net worth"].map("{:,.2f}".format, na_action="ignore").str.translate(marks)
    return table.assign(limit=table["limit"].map("{:,}".format).str.translate(marks), **{"net worth": money})


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", content)
    return buffer.getvalue()


def headed(table, change):
    return text(table.rename(columns=change))


TEXT_FORMS = {
    "clean": text,
    "semicolons": lambda t: text(t, sep=";"),
    "tabs": lambda t: text(t, sep="\t"),
    "pipes": lambda t: text(t, sep="|"),
    "spaces": lambda t: text(t, sep=" ", na_rep="NA"),
    "declared separator": lambda t: "sep=;\n" + text(t, sep=";"),
    "space after each comma": lambda t: text(t, sep="|", quoting=csv.QUOTE_NONNUMERIC).replace("|", ", "),
    "all quoted": lambda t: text(t, quoting=csv.QUOTE_ALL),
    "trailing separator": lambda t: text(t, lineterminator=",\n"),
    "trailing separator on rows only": lambda t: text(t).replace("\n", ",\n").replace(",\n", "\n", 1),
    "index column": lambda t: t.to_csv(),
    "decimal comma": lambda t: text(t, sep=";", decimal=","),
    "decimal comma between commas": lambda t: text(t, decimal=","),
    "thousands commas": lambda t: text(grouped(t, ",", ".")),
    "thousands points": lambda t: text(grouped(t, ".", ","), sep=";"),
    "thousands spaces": lambda t: text(grouped(t, "\u202f", ","), sep=";"),
    "thousands apostrophes": lambda t: text(grouped(t, "'", "."), sep=";"),
    "bom": lambda t: "\ufeff" + text(t),
    "utf-16": lambda t: text(t, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda t: text(t).encode("utf-16-be"),
    "utf-32": lambda t: text(t).encode("utf-32"),
    "windows-1252": lambda t: text(t).encode("cp1252"),
    "crlf": lambda t: text(t, lineterminator="\r\n"),
    "cr": lambda t: text(t, lineterminator="\r"),
    "crcrlf": lambda t: text(t, lineterminator="\r\r\n"),
    "no last line end": lambda t: text(t).rstrip(),
    "gzip": lambda t: gzip.compress(text(t, sep="\t").encode()),
    "bzip2": lambda t: bz2.compress(text(t).encode()),
    "xz": lambda t: lzma.compress(text(t).encode()),
    "zip": lambda t: zipped(text(t)),
    "title rows": lambda t: "Customers; March, final\n\nid,4711\n" + text(t),
    "padded title": lambda t: "Customers;;;;;;;\n;;;;;;;\n" + text(t, sep=";"),
    "empty rows": lambda t: "\n\n" + text(t).replace("C005", "\n  \n,,,,,,,\nC005") + ",,,,,,,\n\n",
    "footer": lambda t: text(t) + "\n(60 rows affected)\n",
    "totals": lambda t: text(t) + "Total,2900,1.5,99999,,,,\n",
    "two files joined": lambda t: "\ufeff" + text(t[:20]) + "\ufeff" + text(t[20:]),
    "header in capitals": lambda t: headed(t, str.upper),
    "header with spaces": lambda t: headed(t, lambda name: f" {name}\xa0"),
    "header of savetxt": lambda t: "# " + text(t),
    "padded cells": lambda t: text(t.map(lambda cell: f" {cell} ", na_action="ignore")),
    "other spellings of a gap": lambda t: text(t, na_rep="#N/A"),
    "day first": lambda t: text(t, date_format="%d/%m/%Y"),
    "month first": lambda t: text(t, date_format="%m/%d/%Y"),
    "yes and no": lambda t: text(t.assign(active=t["active"].map({True: "Yes", False: "NO"}))),
    "ones and zeros": lambda t: text(t.astype({"active": int})),
    "decomposed accents": lambda t: text(t).replace("ö", "o\u0308"),
}


@pytest.fixture(params=[4 << 20, 512], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", request.param)


@pytest.fixture(scope="module")
def clean():
    return outcome(customers())


def test_the_clean_table_holds_what_was_put_in():
    given = customers()
    table = read(given, label_column="y")
    assert values(table, "age") == ("number", given["age"].tolist())
    assert values(table, "city") == ("category", given["city"].tolist())
    assert values(table, "active") == ("boolean", given["active"].tolist())
    assert values(table, "joined") == ("date", (given["joined"] - pd.Timestamp(0)).dt.days.tolist())


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_files(tmp_path, blocks, clean, form):
    assert outcome(saved(tmp_path, TEXT_FORMS[form](customers()))) == clean


@pytest.mark.parametrize(
    ("city", "encoding"),
    [
        *((city, "gb18030") for city in ("北京", "São Paulo", "乌鲁木齐市 3 号", "喆园小区")),
        *((city, "cp1252") for city in ("Müller", "Conceição", "Größe", "CONCEIÇÃO", "€ 5", "Île", "l’été")),
        *((city, "cp1252") for city in ("£5", "Tromsø")),
        ("Москва и Тверь", "cp1251"),
        ("とうきょう", "cp932"),
        ("서울특별시 똠방각하", "cp949"),
    ],
)
def test_an_older_encoding_is_guessed_and_the_warning_shows_the_text(tmp_path, city, encoding):
    given = customers(city=city)
    table = read(saved(tmp_path, text(given).encode(encoding)))
    assert values(table, "city")[1] == given["city"].tolist()
    assert city in table.notes[0]
    assert "set encoding" in table.notes[0]


@pytest.mark.parametrize("city", ["男", "A级", "A型"])
def test_a_wrong_guess_shows_in_the_warning_and_the_key_mends_it(tmp_path, city):
    path = saved(tmp_path, text(customers(city=city)).encode("gb18030"))
    guessed, told = read(path), read(path, encoding="gb18030")
    (seen,) = set(values(guessed, "city")[1]) - {"Paris, TX", "Rome"}
    assert fold(seen) in fold(guessed.notes[0])
    assert city in values(told, "city")[1]
    assert not told.notes


def test_a_file_of_two_encodings_shows_its_garbled_part(tmp_path):
    content = "id,x\na,Müller\nb,Größe\n".encode("cp1252") + "c,café\n".encode()
    table = read(saved(tmp_path, content))
    assert values(table)[1][2] != "café"
    assert values(table)[1][2] in table.notes[0]


@pytest.mark.parametrize(
    ("encoding", "warned"), [("gb18030", True), ("utf-8", False), ("utf-8-sig", False), ("utf-16", False)]
)
def test_the_training_encoding_replaces_the_guess(tmp_path, encoding, warned):
    training = text(customers(city="男").replace("Rome", "乌鲁木齐市")).encode("gb18030")
    stored = json.dumps(prepared(read(saved(tmp_path, training)))[0].to_json())
    new = customers(city="男").replace("Rome", "Paris, TX")  # too little for a guess
    path = saved(tmp_path, text(new).encode(encoding))
    table = read(path, preprocessor=Preprocessor.from_json(json.loads(stored)))
    assert values(table, "city")[1] == new["city"].tolist()
    assert ["gb18030, as in training" in note for note in table.notes] == [True] * warned


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_model_that_was_trained_on_unicode_leaves_the_guess(tmp_path, encoding):
    preprocessor, features = prepared(read(saved(tmp_path, text(customers()).encode(encoding))))
    table = read(saved(tmp_path, text(customers()).encode("cp1252")), preprocessor=preprocessor)
    assert np.array_equal(preprocessor.transform(table, np.arange(len(table))), features)


def test_a_first_accent_far_down_decides_the_encoding(tmp_path):
    content = "id,x\n" + "".join(f"r{row},a\n" for row in range(40_000)) + "last,café\n"
    assert values(read(saved(tmp_path, content.encode("cp1252"))))[1][-1] == "café"


def write_workbook(path, table, **options):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Exported on Monday"]}).to_excel(book, sheet_name="Notes", index=False)
        table.to_excel(book, sheet_name="Data", index=False, **options)
    return path


def test_typed_sources(tmp_path, clean):
    given = customers()
    given.to_parquet(tmp_path / "t.parquet")
    given.set_index("id").to_parquet(tmp_path / "indexed.parquet")
    untouched = given.copy()
    for data in (
        tmp_path / "t.parquet",
        str(tmp_path / "indexed.parquet"),
        write_workbook(tmp_path / "t.xlsx", given),
        write_workbook(tmp_path / "moved.xlsx", given, startrow=3, startcol=2),
        write_workbook(tmp_path / "text.xlsx", grouped(given, ".", ",")),
        saved(tmp_path, text(given), "a text file.XLSX"),
        given.set_index("id"),
        given.set_axis(np.arange(60)[::-1]),
        given.convert_dtypes(),
        given.convert_dtypes(dtype_backend="pyarrow"),
        given.astype(object),
        given.astype(str),
        given.astype({"city": "category", "y": "category", "id": "category"}),
        given.assign(joined=given["joined"].dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")),
        given.assign(joined=given["joined"].dt.date),
        pa.Table.from_pandas(given),
        {name: column.tolist() for name, column in given.items()},
    ):
        assert outcome(data) == clean
    pd.testing.assert_frame_equal(given, untouched)


def test_two_sheets_that_could_be_the_table_need_the_key(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        customers(30).to_excel(book, sheet_name="2023", index=False)
        customers(40).to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(InputError, match='sheet = "2023"'):
        read(path)
    assert [len(read(path, sheet=sheet)) for sheet in ("2024", 1, 2024)] == [40, 30, 40]
    with pytest.raises(InputError, match='no sheet "2025"'):
        read(path, sheet="2025")


def test_a_stray_value_in_a_sheets_far_corner_is_refused_and_a_format_there_is_not(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "id", "a"
    book.active["XFD1048576"].number_format = "0.00"
    book.save(path := tmp_path / "t.xlsx")
    assert len(read(path)) == 1
    book.active["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(InputError, match="stray values"):
        read(path)


def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path, blocks):
    given = customers()
    given.loc[50, "id"] = "C001"
    content = "Title\n\n" + text(given).replace("C010", "\n\nC010").replace("Rome", '"Ro\nme"')
    with pytest.raises(InputError, match='"C001" is on rows 5 and 56'):
        read(saved(tmp_path, content))
    with pytest.raises(InputError, match='"C001" is on rows 6 and 55'):
        read(write_workbook(tmp_path / "t.xlsx", given, startrow=3))


def test_quoted_line_breaks_and_stray_quotes(tmp_path, blocks):
    cells = ['5" pipe', "two\nlines, really", 'say "hi"', "plain"] * 50
    spelled = ['5" pipe', '"two\nlines, really"', '"say ""hi"""', "plain"] * 50
    path = saved(tmp_path, "id,x\n" + "".join(f"r{row},{cell}\n" for row, cell in enumerate(spelled)))
    assert values(read(path))[1] == cells


def test_short_rows_are_filled_up_with_a_warning(tmp_path):
    table = read(saved(tmp_path, "id,x,z\na,1,2\nb,3\nc,5,6\n"))
    assert values(table, "z")[1] == [2, None, 6]
    assert "row 3" in table.notes[0]


def test_keys_settle_the_layout(tmp_path):
    path = saved(tmp_path, "id:x\nid:z\na:2\nb:3\n")
    assert values(read(path, separator=":", header_row=2), "z")[1] == [2, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("id,x\n", "no rows"),
        ("idd,x\na,1\n", 'no column "id".*Did you mean "idd"'),
        ("1,2\n3,4\n", 'no column "id"'),
        ("id,x,x\na,1,2\n", 'columns 2 and 3 are both called "x"'),
        ("id,x\na,1\nb,1,5\n", "row 3 has 3 cells.*separator"),
        ("id,x,z\na,1,2\nb,1", "row 3.*cut off"),
        ('id,x\na,1\nb,"2\nc,3\n', "quote opens on row 3"),
        ('id,x\na,"1\nb,2\nc,"3\nd,4\n', "quote opens on row 2"),
        ('id,x\na,1\nb,"2\n', "quote opens on row 3"),
        ("id,x\na,1\nb,2\0\n", "NUL byte on line 3"),
        (("id,x\n" + "a,é\n" * 4).encode() + b"b,\xe9\n", "line 6 is not utf-8.*set encoding"),
        (b"\xef\xbb\xbfid,x\na,1\nb,\xe9\n", "line 3 is not utf-8"),
        (bytes(range(256)) * 20, "not a table"),
        (gzip.compress(b"id,x\n" + b"a,1\n" * 99, mtime=0)[:-9], "Cannot read"),
        (b"PAR1\x15\x04 and no more", "Parquet"),
        (b"PK\x03\x04 and no more", "Cannot read"),
        (b"\xd0\xcf\x11\xe0 and no more", "workbook"),
        pytest.param("id,x\na," + "z" * 100_001 + "\n", 'row 2, column "x" is longer', id="long cell"),
        pytest.param('id,x\na,"' + "z\n" * 99_000, "row 2 is longer", id="endless quote"),
        pytest.param("id," + ",".join(map(str, range(20_000))), "limit is 20,000", id="wide"),
    ],
)
def test_refusals_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, content))


def test_paths_that_are_no_table(tmp_path):
    saved(tmp_path, "id\na\n", "telco.csv")
    with pytest.raises(InputError, match=r'no file.*Did you mean "telco\.csv"'):
        read(tmp_path / "telko.csv")
    with pytest.raises(InputError, match="folder"):
        read(tmp_path)


def test_limits_on_rows_and_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 59)
    monkeypatch.setattr(decoding, "MAX_LINE_BYTES", 1000)
    with pytest.raises(InputError, match="over 59 rows"):
        read(saved(tmp_path, text(customers())))
    with pytest.raises(InputError, match="line longer"):
        read(saved(tmp_path, "id," * 400))


def test_scan_gives_cells_as_read(tmp_path):
    rows = scan(saved(tmp_path, 'Title\n ID ;x\n007;"1,50"\n\n NA;\n'), TableSpec(), name="bank")
    assert pa.Table.from_batches(list(rows)).to_pydict() == {"ID": ["007", " NA"], "x": ["1,50", ""]}
    assert [rows.row_number(position) for position in (0, 1)] == [3, 5]


@pytest.mark.slow
def test_alignments_path_imports_nothing_heavy(tmp_path):
    script = (
        "import sys; from parties.data import *\n"
        "batches = list(scan(sys.argv[1], TableSpec(), name='bank'))\n"
        "group_ids(canonical_ids(batches[0], TableSpec(), IdRules(True, True)))\n"
        "write_csv(batches, sys.argv[1])\n"
        "print(*{'pandas', 'torch', 'sklearn'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", script, saved(tmp_path, text(customers()))]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == ""


@pytest.mark.parametrize(
    "keys",
    [
        {"id_column": []},
        {"id_column": ["a", "a"]},
        {"id_column": None},
        {"label_column": "ID"},
        {"label_column": ["y", "y"]},
        {"duplicates": "all"},
        {"drop": {"a": 1}},
        {"types": ["x"]},
        {"types": {"x": "colour"}},
        {"separator": ";;"},
        {"decimal": "comma"},
        {"encoding": "rot13"},
        {"encoding": 8},
        {"header_row": 0},
        {"sheet": True},
        {"date_order": "dym"},
    ],
    ids=str,
)
def test_bad_keys_are_refused(keys):
    with pytest.raises(InputError, match=next(iter(keys)).removesuffix("s")):
        TableSpec(**keys)
