"""A text file in any usual encoding and compression, as blocks of whole UTF-8 lines."""

import bz2
import codecs
import gzip
import lzma
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from parties.data.limits import MAX_LINE_BYTES, MAX_UNPACKING, check_size, check_unpacked
from parties.data.names import quoted
from parties.errors import InputError

BLOCK_BYTES = 4 << 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
    ("\ufeff".encode("gb18030"), "gb18030"),
)
_COMPRESSIONS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, rb"\xfd7zXZ": lzma.open}
# On the web, whose names chardetng uses, these mean Windows' larger sets.
_WINDOWS_NAMES = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "cp950"}
_SURVEY_BYTES = 1 << 18
_SAMPLE_LINES = 5_000


def check_packing(path: Path, source: str) -> None:
    """Reads on for as long as a file unpacks unusually far, to meet a limit before any row is held."""
    deque(_chunks(path, source, _SURVEY_BYTES, while_dense=True), 0)


def detect_encoding(path: Path, source: str, given: str | None, trained: str | None, notes: list[str]) -> str:
    """A byte-order mark decides, then the job. If the file is no UTF, the training file's, or a guess."""
    head = next(_chunks(path, source, 4096), b"")
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if given:
        return codecs.lookup(given).name
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > 4 * min(even, odd) + len(head) // 16 + 2:
        return "utf-16-le" if odd > even else "utf-16-be"
    if sum(byte < 9 for byte in head) > 1 + len(head) // 200:
        raise InputError(f"{source} is not a table. Give a CSV, TSV, Parquet or xlsx file.")
    if _is_utf8(_chunks(path, source, _SURVEY_BYTES)):
        return "utf-8"
    blocks = (block for block in _whole_lines(_chunks(path, source)) if not block.isascii())
    foreign = (line for block in blocks for line in block.splitlines() if not line.isascii())
    lines = list(islice(foreign, _SAMPLE_LINES))
    utf8 = [line for line in lines if _is_utf8([line])]
    if len(utf8) >= 0.8 * len(lines):  # a damaged file, though a short Chinese word can pass by chance
        return "utf-8"  # reading it names the line
    import chardetng_py

    # Without the hint of a Western domain, "£5" is taken for Polish.
    encoding = trained or chardetng_py.detect(b"\n".join(lines), tld=b"uk")
    encoding = _WINDOWS_NAMES.get(encoding, encoding)
    shown = (utf8 or lines)[0].decode(encoding, "replace")  # a mixed file shows its garbled part
    start = max(0, len(re.split(r"[^\0-\x7f]", shown, maxsplit=1)[0]) - 20)
    notes.append(
        f"{source} is not UTF-8 and was read as {encoding}{', as in training' if trained else ''}, which "
        f'gives {quoted(shown[start:])}. If that is wrong, set encoding, such as "cp1252" or "gb18030".'
    )
    return encoding


def utf8_blocks(path: Path, source: str, encoding: str) -> Iterator[bytes]:
    """The file in order, with no byte-order mark. Each block ends with a line."""

    def blocks() -> Iterator[bytes]:
        chunks = _chunks(path, source)
        return _whole_lines(chunks if encoding == "utf-8" else _recode(chunks, source, encoding))

    def line(index: int, before: bytes) -> int:
        return 1 + sum(map(count_lines, islice(blocks(), index))) + count_lines(before)

    for index, block in enumerate(blocks()):
        if (nul := block.find(0)) >= 0:
            raise InputError(
                f"{source} has a NUL byte on line {line(index, block[:nul])}. Export the file again."
            )
        if not block.isascii():
            try:
                block.decode()
            except UnicodeDecodeError as error:
                raise _undecodable(source, encoding, line(index, block[: error.start])) from None
            # Files that were joined end to end have a mark at each seam.
            block = block.replace(codecs.BOM_UTF8, b"")
        yield block


def count_lines(block: bytes) -> int:
    """Several times quicker than bytes.count."""
    data, step = np.frombuffer(block, np.uint8), 1 << 16
    return sum(int(np.count_nonzero(data[i : i + step] == ord("\n"))) for i in range(0, len(data), step))


def _chunks(
    path: Path, source: str, size: int | None = None, *, while_dense: bool = False
) -> Iterator[bytes]:
    """The file unpacked, within the limits. `while_dense` stops where it unpacks as ordinary tables do."""
    unpacked = lines = line_bytes = 0
    try:
        with ExitStack() as stack:
            packed = stack.enter_context(open(path, "rb"))
            head = packed.peek(8)
            file: Any = packed
            if head.startswith(b"PK\x03\x04"):
                archive = stack.enter_context(zipfile.ZipFile(file))
                file = stack.enter_context(archive.open(_only_member(archive, source)))
            for magic, unpack in _COMPRESSIONS.items():
                if re.match(magic, head):
                    file = stack.enter_context(unpack(file))
            while chunk := file.read(size or BLOCK_BYTES):
                end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1
                line_bytes = len(chunk) - end + (0 if end else line_bytes)
                if line_bytes > MAX_LINE_BYTES:
                    raise InputError(
                        f"{source} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB. "
                        "Check that it is a table with one row a line."
                    )
                check_unpacked(source, unpacked := unpacked + len(chunk), packed.tell())
                if unpacked > packed.tell() * MAX_UNPACKING // 20:
                    check_size(source, rows=(lines := lines + count_lines(chunk)) // 2)
                elif while_dense:
                    return
                yield chunk
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {source}: {error}. Copy or export it again.") from error


def _only_member(archive: zipfile.ZipFile, source: str) -> str:
    names = [
        name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")
    ]
    if len(names) != 1:
        raise InputError(f"{source} is an archive of {len(names)} files. Unpack it, and name the table.")
    return names[0]


def _recode(chunks: Iterator[bytes], source: str, encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        for chunk in chunks:
            text = decoder.decode(chunk)
            line += text.count("\n")
            yield text.encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        raise _undecodable(source, encoding, line + before.count(b"\n")) from None


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        # A final CR may be half of a CRLF, so it ends no block.
        end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
        if end:
            yield rest + memoryview(chunk)[:end]
            rest = b""
        rest += chunk[end:]
    if rest:
        yield rest


def _undecodable(source: str, encoding: str, line: int) -> InputError:
    return InputError(
        f"{source}: line {line} is not {encoding} text. Save the file as UTF-8, or set encoding."
    )


def _is_utf8(chunks: Iterable[bytes]) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for chunk in chunks:
            if not chunk.isascii() or decoder.getstate()[0]:
                decoder.decode(chunk)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True
