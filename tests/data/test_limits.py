"""Small files that unpack huge are refused, by a named limit, before time or memory is spent."""

import bz2
import gzip
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from parties.errors import InputError
from tests.data.reading import read, saved, values
from vfl.jobs.job import read_job

WIDE = ("id," + ",".join(f"c{column}" for column in range(9_999)) + "\n").encode()
LONG = "a" * 90_000
MEASURED = """
import sys, time
from parties.data import IdRules, TableSpec, load
from parties.errors import InputError
from parties.workers import peak_memory
try:
    load(sys.argv[1], TableSpec(), IdRules(), name="a")
except InputError as error:
    print(time.process_time(), peak_memory(), error)
"""


def packed(head, repeated, pack=gzip.compress):
    return lambda path: path.write_bytes(pack(head) + pack(repeated * ((8 << 20) // len(repeated))) * 1200)


def plain(head, repeated, count):
    return lambda path: path.write_bytes(head + repeated * count)


def parquet(wrap=lambda cells: cells, **options):
    def write(path):
        cells = wrap(pa.DictionaryArray.from_arrays(np.zeros(100_000, "i4"), [LONG]))
        pq.write_table(pa.table({"id": range(100_000), "x": cells}), path, **options)

    return write


def repeated_prefixes(path):
    table = pa.table({"id": range(5_000), "x": pa.chunked_array([pa.array([LONG] * 100)] * 50)})
    pq.write_table(table, path, use_dictionary=False, column_encoding={"x": "DELTA_BYTE_ARRAY"})


def constant_columns(path):
    zeros = pa.array(np.zeros(2_000_000, "i1"))
    pq.write_table(pa.table({"id": zeros} | {f"c{column}": zeros for column in range(40)}), path)


def workbook(rows, texts="<sst><si><t>a</t></si></sst>", before=""):
    def write(path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
            book.writestr("[Content_Types].xml", "<Types/>")
            book.writestr("xl/sharedStrings.xml", texts)
            book.writestr("xl/sheet.xml", f"<worksheet>{before}<sheetData>{rows}</sheetData></worksheet>")

    return write


def repeated_cells(path):
    cell = '<table:table-cell office:value-type="float" table:number-columns-repeated="1000"/>'
    row = f'<table:table-row table:number-rows-repeated="1000000">{cell}</table:table-row>'
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("content.xml", f"<table:table>{row}</table:table>")


FILES = {
    "one line": packed(b"id,x\n1,", b"a"),
    "one line in bzip2": packed(b"id,x\n1,", b"a", bz2.compress),
    "one line of UTF-16": packed("id,x\n1,".encode("utf-16"), b"a\0"),
    "blank lines": packed(b"id,x\n1,1\n", b"\n"),
    "one row again and again": packed(b"\xef\xbb\xbfid,x\n", b"1,1\n"),
    "long cells": packed(b"id,x\n", f"1,{LONG}\n".encode()),
    "blank lines, not packed": plain(b"id,x\n1,1\n", b"\n", 20_000_000),
    "blank lines under a wide header": plain(WIDE, b"\r\n", 5_000_000),
    "short rows under a wide header": plain(WIDE, b"1,1\n", 1_000_000),
    "a header of commas": plain(b"id", b",", 20_000_000),
    "Parquet's dictionary": parquet(store_schema=False),
    "Arrow's dictionary": parquet(),
    "a dictionary in lists": parquet(
        lambda c: pa.ListArray.from_arrays(range(100_001), c), store_schema=False
    ),
    "repeated prefixes": repeated_prefixes,
    "constant columns": constant_columns,
    "shared texts": workbook(
        '<row><c t="s"><v>0</v></c></row>' * 99_999, f"<sst><si><t>{LONG}</t></si></sst>"
    ),
    "claimed texts": workbook("", '<sst uniqueCount="4000000000"/>'),
    "a far cell beyond the declared range": workbook(
        '<row><c s="1" r="XFD1048576"><v>1</v></c></row>', before='<dimension ref="A1:B2"/>'
    ),
    "a stray cell": workbook('<row><c r="GH1000000"><v>1</v></c></row>'),
    "stray cells in the middle": workbook(
        "".join(
            f'<row><c r="{place}"><v>1</v></c></row>' for place in ["GH1", "A999999", *["AA100000"] * 999]
        )
    ),
    "a far row of cells with no places": workbook(
        '<row><c r="GH1"><v>1</v></c></row><row r="1000000"><c t="n"><v>1</v></c></row>'
    ),
    "repeated cells": repeated_cells,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_a_file_that_unpacks_huge_is_refused_early(tmp_path, name):
    FILES[name](path := tmp_path / "t")
    done = subprocess.run([sys.executable, "-c", MEASURED, path], capture_output=True, text=True, check=True)
    seconds, memory, message = done.stdout.split(" ", 2)
    assert "limit" in message and float(seconds) < 5 and int(memory) < 1e9


def test_a_million_empty_rows_are_passed_over_and_counted(tmp_path):
    path = saved(tmp_path, WIDE[:98] + b"\na,1\n" + b"\r\n" * 1_048_576 + b"b,2\n \nc,3\n")
    table = read(path)
    assert values(table, "c0")[1] == [1, 2, 3]
    assert [table.origin.row_number(row) for row in range(3)] == [2, 1_048_579, 1_048_581]


def test_one_long_cell_in_a_large_parquet_file_is_read(tmp_path):
    cells = [LONG] + ["a", "b"] * 20_000
    pq.write_table(pa.table({"id": range(len(cells)), "x": cells}), tmp_path / "t")
    assert values(read(tmp_path / "t"))[1] == cells


@pytest.mark.parametrize(
    "text",
    [
        "a" + ".a" * 20_000 + " = 1",
        "[" + '"a b" . ' * 20_000 + "a]",
        "a = {" + "'.'." * 20_000 + "a = 1}",
        "a = " + "[" * 20_000,
        "[job]\nepochs = " + "[" * 200 + "]" * 200,
        "[job]\nepochs = " + "9" * 5_000,
        "[job]\nepochs = 0x" + "f" * 500_000,
        "".join(f"[parties.p{number}]\n" for number in range(50_000)),
    ],
    ids=lambda text: text[:16],
)
def test_a_job_file_has_limits(tmp_path, text):
    with pytest.raises(InputError, match="limit"):
        read_job(saved(tmp_path, text, "job.toml"))
