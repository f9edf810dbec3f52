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

from parties.data.limits import (
    MAX_LINE_BYTES,
    MAX_SHEET_BYTES,
    MAX_SHEET_CELLS,
    check_unpacked,
    unpacking_limit,
)
from parties.errors import InputError

_PIECE_BYTES = 4 << 20
_CELL_BYTES = 8  # for each cell of a sheet's range, filled or not
_REFERENCE_BYTES = 20  # the least XML that refers to a shared text
# Each begins with fixed text, which is searched for many times faster than a pattern.
_PLACE = re.compile(rb"""r=["']([A-Za-z]{1,7})(\d{1,10})["'][^>/]*>\s*<[^/]""")
_ROW = re.compile(rb"""row r=["'](\d{1,10})""")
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
            height = width = 0
            for piece in _pieces(archive, name):
                if places := _PLACE.findall(piece):
                    columns, rows = map(set, zip(*places, strict=True))
                    width, height = max(width, *map(_column_number, columns)), max(height, *map(int, rows))
                elif b"v>" in piece:  # cells that do not name their places
                    width, height = max(width, 1), max([height, *map(int, _ROW.findall(piece))])
                _check_cells(source, width * height, packed)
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


def _column_number(letters: bytes) -> int:
    return reduce(lambda total, letter: 26 * total + letter - 64, letters.upper(), 0)
