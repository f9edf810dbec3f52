"""A party's ledger: one line of JSON for each message, with no value and no ID.

`hash` runs over every message so far in one direction of one link, contents included. The sender's and
the receiver's lines for a message therefore agree exactly when both saw the same bytes up to it.
"""

import errno
import hashlib
import io
import json
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from parties.errors import InputError
from parties.net.channel import Record

FORMAT = 1
CONTINUED_FORMAT = 2  # of a heading after which the hashes go on: in a new file, or after a gap


class Ledger:
    """A tap: `with Ledger(path) as ledger: net.traffic.taps.append(ledger)`.

    Each opening appends a heading and starts the hashes anew, so a resumed run keeps the earlier record.
    Lines are written as they happen, and so outlast a party that is killed.

    Args:
        most_bytes: after so many, the ledger goes on in a new file, with a number before its suffix.
        opened: is told of each file that is begun.
        warn: is told when writing starts to fail, in place of an error. The hashes go on meanwhile.
    """

    def __init__(
        self,
        path: Path,
        most_bytes: float | None = None,
        opened: Callable[[Path], None] = lambda path: None,
        warn: Callable[[str], None] | None = None,
    ) -> None:
        self.path = self._first = path
        self._most_bytes, self._opened, self._warn = most_bytes, opened, warn
        self._lock = threading.Lock()
        self._hashes: dict[tuple[str, bool], Any] = {}
        self._file: io.FileIO | None = None
        self._heading: dict[str, object] = {"format": FORMAT}
        self._number = self._size = self._missing = 0
        self._is_open = self._is_failing = False

    def __enter__(self) -> Self:
        self._hashes.clear()
        self._is_open = True
        self._write("")
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_open = False
            self._close()

    def __call__(self, record: Record) -> None:
        array, link = record.array, (record.peer, record.sent)
        running = self._hashes.get(link) or self._hashes.setdefault(link, hashlib.sha256())
        running.update(f"{record.name} {array.dtype.str} {list(array.shape)}\n".encode())
        running.update(array.ravel().view(np.uint8))
        start = _start_of_line(*link, record.phase, record.name, array.shape)
        self._write(f'{start},"bytes":{record.size},"hash":"{running.hexdigest()[:32]}"}}\n')

    def _write(self, line: str) -> None:
        with self._lock:
            if not self._is_open:  # messages after the block are not part of the record
                return
            try:
                if self._most_bytes and self._size >= self._most_bytes:
                    self._rotate()
                self._append(self._file or self._open(), line)
                self._is_failing = False
            except OSError as error:
                self._close()  # so the next line comes after a heading, which marks the gap
                self._missing += bool(line)
                self._report(error)

    def _report(self, error: OSError) -> None:
        text = f"Cannot write {self.path}: {error.strerror}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            text += " The disk is full."
        if self._warn is None:
            raise InputError(f"{text} Choose another place, or free this one.") from error
        if not self._is_failing:
            self._warn(f"{text} Scoring goes on, and the ledger has a gap until it can be written again.")
        self._is_failing = True

    def _append(self, file: io.FileIO, text: str) -> None:
        octets = text.encode()
        self._size += (written := file.write(octets) or 0)
        if written < len(octets):
            raise OSError(errno.ENOSPC, "No space left on device")

    def _open(self) -> io.FileIO:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = file = io.FileIO(self.path, "a+")
        self._opened(self.path)
        # A line may have been cut short by a full disk or a power failure.
        is_cut = file.tell() and file.seek(-1, 2) >= 0 and file.read(1) != b"\n"
        heading = self._heading | {"opened": datetime.now(UTC).isoformat(timespec="seconds")}
        if self._missing:
            heading |= {"format": CONTINUED_FORMAT, "missing": self._missing}
        self._append(file, "\n" * bool(is_cut) + json.dumps(heading) + "\n")
        self._missing = 0
        return file

    def _rotate(self) -> None:
        self._close()
        self._heading = {"format": CONTINUED_FORMAT, "continues": self.path.name}
        self._number, self._size = self._number + 1, 0
        self.path = self._first.with_suffix(f".{self._number:06d}{self._first.suffix}")

    def _close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


@lru_cache(1024)  # the same few come again and again, each in the way of a round trip
def _start_of_line(peer: str, sent: bool, phase: str, name: str, shape: tuple[int, ...]) -> str:
    fields = {"peer": peer, "direction": "sent" if sent else "received", "phase": phase, "name": name}
    return json.dumps({**fields, "shape": shape}, separators=(",", ":")).removesuffix("}")
