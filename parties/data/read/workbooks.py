"""What calamine cannot say of a zipped workbook: the memory that it will take, and its dates as numbers."""

import io
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from xml.parsers import expat

import numpy as np
import pyarrow as pa

from parties.data.limits import (
    MAX_LINE_BYTES,
    MAX_SHEET_BYTES,
    MAX_SHEET_CELLS,
    check_unpacked,
    unpacking_limit,
)
from parties.data.vectors import matches
from parties.errors import InputError

_PIECE_BYTES = 4 << 20
_TAIL_BYTES = 16 << 10
_CELL_BYTES = 8  # for each cell of a sheet's range, filled or not
_REFERENCE_BYTES = 20  # the least XML that refers to a shared text
# Each begins with fixed text, which is searched for many times faster than a pattern.
_FILLED = rb"""["'][^>/]*>\s*<[^/]"""
_PLACE = re.compile(rb"""r=["']([A-Z]{1,7})(\d{1,10})""" + _FILLED)
# A row whose cells do not name their places.
_ROW = re.compile(rb"""row r=["'](\d{1,10})["'][^>/]*>\s*<[\w:]*c(?:\s+[st]="\w*")*>\s*<[^/]""")
_SHARED = re.compile(rb"""t=["']s["'][^>]*>\s*<[\w:]+>\s*(\d{1,10})""")
_NEGATIVE = re.compile(rb"""s=["'][1-9]\d*["'][^>]*>\s*(?:<[\w:]*f\b[^<]*(?:</[\w:]*f>)?\s*)?<[\w:]*v>-""")
_COUNT = re.compile(rb"""uniqueCount=["'](\d{1,20})""")


def check_size(path: Path, source: str) -> None:
    """Refuses a workbook that would not fit. Calamine holds every cell of a range, each with its own text."""
    with zipfile.ZipFile(path) as archive:
        packed = path.stat().st_size
        unpacked = sum(member.file_size for member in archive.infolist())
        _check_bytes(source, unpacked, packed)
        texts: list[int] = []
        for name in archive.namelist():
            if name.lower().endswith("sharedstrings.xml"):
                claimed = _COUNT.search(next(_pieces(archive, name), b"")[:4096])
                _check_bytes(source, unpacked + (int(claimed[1]) if claimed else 0), packed)
                # Short texts add no more than a few times the size of the sheet that refers to them.
                if any(map(_has_long_text, _pieces(archive, name))):
                    texts = _text_sizes(archive, name)
            elif name == "content.xml":
                cells, size = _repeats(archive, name)
                _check_cells(source, cells, packed)
                _check_bytes(source, unpacked + size, packed)
        for name in _sheets(archive):
            column, row = b"A", b"1"
            for piece in _pieces(archive, name):
                # The last cells usually lie furthest out, which leaves little to find among the others.
                column, row = _furthest(piece, *_furthest(piece[-_TAIL_BYTES:], column, row))
                _check_cells(source, _column_number(column) * int(row), packed)
                uses = Counter(_SHARED.findall(piece) if texts else ())
                unpacked += sum(texts[int(i)] * count for i, count in uses.items() if int(i) < len(texts))
                _check_bytes(source, unpacked, packed)


def counts_from_1904(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.lower().endswith("workbook.xml")]
        return any(re.search(rb"""date1904=["'](?:1|true)""", archive.read(name)) for name in names)


def is_xlsx(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return bool(_sheets(archive))


def without_formats(path: Path) -> io.BytesIO | None:
    """A copy in which dates are their day counts, or None if no formatted cell is negative."""
    with zipfile.ZipFile(path) as archive:
        if not any(_NEGATIVE.search(piece) for name in _sheets(archive) for piece in _pieces(archive, name)):
            return None
        with zipfile.ZipFile(copy := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as plain:
            for name in archive.namelist():
                if not name.lower().endswith("styles.xml"):
                    with archive.open(name) as given, plain.open(name, "w") as written:
                        shutil.copyfileobj(given, written)
    copy.seek(0)
    return copy


def _check_bytes(source: str, unpacked: int, packed: int) -> None:
    if unpacked > MAX_SHEET_BYTES:
        raise InputError(
            f"{source} unpacks to over {MAX_SHEET_BYTES >> 30} GiB, which is the limit. Save it as CSV."
        )
    check_unpacked(source, unpacked, packed)


def _check_cells(source: str, cells: int, packed: int) -> None:
    if cells > (limit := min(MAX_SHEET_CELLS, unpacking_limit(packed) // _CELL_BYTES)):
        raise InputError(
            f"{source} has a sheet that spans over {limit:,} cells, the limit for a file of its size. "
            "Delete stray values far from the table, or save it as CSV."
        )


def _sheets(archive: zipfile.ZipFile) -> list[str]:
    def is_sheet(name: str) -> bool:
        with archive.open(name) as file:
            return bool(re.search(rb"<(?:\w+:)?worksheet[\s>]", file.read(4096)))

    return [name for name in archive.namelist() if name.lower().endswith(".xml") and is_sheet(name)]


def _pieces(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """A part in pieces that end with a row or a shared text."""
    rest = b""
    with archive.open(name) as file:
        while chunk := file.read(_PIECE_BYTES):
            rest += chunk
            end = (
                rest.rfind(b"row>") + 1 or rest.rfind(b"si>") + 1 or len(rest) * (len(rest) > MAX_LINE_BYTES)
            )
            if end:
                yield rest[:end]
                rest = rest[end:]
    yield rest


def _has_long_text(piece: bytes) -> bool:
    return max(map(len, piece.split(b"si>"))) > 10 * _REFERENCE_BYTES


def _text_sizes(archive: zipfile.ZipFile, name: str) -> list[int]:
    """Of each shared text, in characters."""
    sizes = [0]

    def text(part: str) -> None:
        sizes[-1] += len(part)

    parser = expat.ParserCreate()
    parser.CharacterDataHandler = text
    parser.EndElementHandler = lambda tag: sizes.append(0) if tag.rpartition(":")[2] == "si" else None
    with archive.open(name) as file:
        parser.ParseFile(file)
    return sizes


def _repeats(archive: zipfile.ZipFile, name: str) -> tuple[int, int]:
    """The largest range and all the text of an OpenDocument file, whose rows and cells may be repeated."""
    row = column = rows = columns = width = cells = size = 0

    def start(tag: str, keys: dict[str, str]) -> None:
        nonlocal row, column, rows, columns, width, cells, size
        if tag == "table:table":
            row = width = 0
        elif tag == "table:table-row":
            rows = int(keys.get("table:number-rows-repeated", 1))
            row, column = row + rows, 0
        elif tag.endswith("table-cell"):
            columns = int(keys.get("table:number-columns-repeated", 1))
            column += columns
            if "office:value-type" in keys:
                width = max(width, column)
                cells = max(cells, row * width)
                size += rows * columns * (_REFERENCE_BYTES + len(keys.get("office:string-value", "")))

    def text(part: str) -> None:
        nonlocal size
        size += rows * columns * len(part.strip())

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.CharacterDataHandler = start, text
    with archive.open(name) as file:
        parser.ParseFile(file)
    return cells, size


def _furthest(piece: bytes, column: bytes, row: bytes) -> tuple[bytes, bytes]:
    """The last column and the last row that have a value, given those found so far."""
    beyond = rb"""r=["'](?:(?:%b)\d+|[A-Z]+(?:%b))""" % (_after(column, b"A-Z"), _after(row, b"0-9"))
    # Arrow's search is several times faster than Python's, and rarely finds anything.
    cell = pa.Array.from_buffers(
        pa.large_binary(), 1, [None, pa.py_buffer(np.array([0, len(piece)], np.int64)), pa.py_buffer(piece)]
    )
    if not matches(cell, (beyond + _FILLED + b"|" + _ROW.pattern).decode())[0]:
        return column, row
    places = _PLACE.findall(piece) + [(column, number) for number in _ROW.findall(piece)]
    columns, rows = zip((column, row), *places, strict=True)
    return max(set(columns), key=_column_number), max(set(rows), key=int)


def _after(word: bytes, signs: bytes) -> bytes:
    """A pattern for the words of these signs that are longer than `word`, or as long and later."""
    later = [
        b"%b[%c-%c][%b]{%d}" % (word[:place], sign + 1, signs[-1], signs, len(word) - place - 1)
        for place, sign in enumerate(word)
        if sign < signs[-1]
    ]
    return b"|".join([b"[%b]{%d,}" % (signs, len(word) + 1), *later])


def _column_number(letters: bytes) -> int:
    return reduce(lambda total, letter: 26 * total + letter - 64, letters, 0)
