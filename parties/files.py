"""Atomic writes, so that a reader sees the old file or the new one, and a lock for a folder."""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from parties.errors import InputError


@contextmanager
def atomic_file(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that replaces `path` only if the block ends without an error. Missing folders are made."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal into an error that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Choose another place, or free this one."
        ) from error


def sync_folder(folder: Path) -> None:
    """Makes the renames so far outlast a loss of power. Windows cannot open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    with atomic_file(path, mode) as file:
        file.write(content)


@contextmanager
def occupy(folder: Path) -> Iterator[None]:
    """Keeps a second writer out of the folder, and removes the drafts that a killed one left.

    The lock is that of an empty SQLite file, which every system has and releases when its process dies.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = sqlite3.connect(folder / ".lock", timeout=0, isolation_level=None)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"Cannot write to {folder}: {error}. Choose another place.") from error
    with closing(lock):
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as error:  # some network file systems have no locks
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(
                    f"Another run is writing to {folder}. Stop it, or choose another folder."
                ) from None
        for draft in folder.rglob(".*.????????.tmp"):
            draft.unlink()
        yield
