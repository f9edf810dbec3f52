"""A passive party's cap on the rows that it helps to score in a period, since many scores extract a model."""

import sqlite3
import time
from pathlib import Path

from parties.errors import InputError
from parties.party import Limits

_SLOTS = 1000  # in a period; a row counts until its slot has wholly left the period


class Quota:
    """The count is in the party's folder, so that every command and restart draws on the same one."""

    def __init__(self, limits: Limits, folder: Path | None, what: str = "scores") -> None:
        self._most, self._period, self._what = limits.max_scores, limits.max_scores_seconds, what
        self._path = folder / "usage.sqlite" if folder else ":memory:"
        self._store: sqlite3.Connection | None = None

    def take(self, rows: int, *, count: bool = True) -> bool:
        """Whether so many more rows are allowed. If so, and with `count`, they are counted."""
        if self._most is None:
            return True
        now, slot = time.time(), self._period / _SLOTS
        try:
            with self._open() as store:
                store.execute("begin immediate")
                store.execute(
                    "delete from used where kind = ? and until < ?", (self._what, now - self._period)
                )
                (used,) = store.execute(
                    "select total(rows) from used where kind = ?", (self._what,)
                ).fetchone()
                if (is_allowed := bool(used + rows <= self._most)) and count:
                    store.execute(
                        "insert into used values (?, ?, ?) "
                        "on conflict (kind, until) do update set rows = rows + excluded.rows",
                        (self._what, (now // slot + 1) * slot, rows),
                    )
        except sqlite3.Error as error:
            raise InputError(
                f"max_scores is counted in {self._path}, which cannot be written: {error}."
            ) from None
        return is_allowed

    def require(self, rows: int) -> None:
        if not self.take(rows):
            raise InputError(
                f"Scoring {rows:,} more rows would pass max_scores, {self._most:,} in {self._period:,g} s. "
                "Score fewer, wait, or raise it."
            )

    def _open(self) -> sqlite3.Connection:
        if self._store is None:
            store = sqlite3.connect(self._path, isolation_level=None)
            store.execute("pragma synchronous = off")
            store.execute("create table if not exists used (kind, until, rows, primary key (kind, until))")
            self._store = store
        return self._store
