"""A party's models and rows, kept up to date beside the scoring. Nothing here is sent."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from parties.data import Preprocessor, Table
from parties.data.vectors import to_numpy
from parties.errors import InputError
from vfl.runtime.family import LocalModel
from vfl.runtime.output import Decisions
from vfl.runtime.prediction import PredictSpec
from vfl.serving.directory import Tags
from vfl.serving.id_index import IdIndex
from vfl.serving.live import LiveRows

_LOOK_SECONDS = 1.0  # between two looks at the files; a change is taken up once it has stood that long

Signature = list[tuple[str, int, int, int]]


@dataclass(frozen=True, eq=False)
class Loaded:
    """One model, with this party's table as it was read for it."""

    spec: PredictSpec
    table: Table
    preprocessor: Preprocessor
    index: IdIndex
    live: LiveRows | None  # where the rows are in a database, and are matched by their IDs
    fallback: LocalModel | None
    decisions: Decisions | None  # at the active party

    @classmethod
    def read(cls, spec: PredictSpec) -> "Loaded":
        spec = replace(spec, others=())
        fallback, table, live = spec.local_model(), spec.read(), None
        preprocessor = Preprocessor.from_json(spec.part.preprocessor)
        is_snapshot = spec.terms.align.hides_rows and spec.party.role == "passive"
        database = None if is_snapshot else table.origin.database
        if database and spec.terms.matches_ids:
            live = LiveRows(database, table, preprocessor, spec.party.name)
        elif database:
            table.origin.notes.append("Rows that are linked by likeness are read once. Restart for new ones.")
        decisions = Decisions.of(spec.part) if spec.part.target else None
        return cls(spec, table, preprocessor, IdIndex(table), live, fallback, decisions)

    @property
    def run_id(self) -> str:
        return self.spec.part.run_id

    @property
    def is_snapshot_of_database(self) -> bool:
        return bool(self.table.origin.database and self.spec.terms.align.hides_rows and not self.live)

    def has_rows_of(self, other: "Loaded") -> bool:
        """In any order, since a database promises none."""
        tables = self.table, other.table
        orders = [to_numpy(pc.sort_indices(table.ids), np.int64) for table in tables]
        ids = [table.ids.take(order) for table, order in zip(tables, orders, strict=True)]
        own, others = map(self.preprocessor.raw, tables, orders)
        return bool(ids[0].equals(ids[1])) and np.array_equal(own, others, equal_nan=True)

    @property
    def ids(self) -> list[str]:
        """Those that can be asked for."""
        if not self.spec.terms.matches_ids or self.spec.terms.align.hides_rows:
            return []
        return list(self.live.stored) if self.live else self.table.ids.drop_null().to_pylist()


@dataclass(frozen=True)
class Watch:
    """What a party serves, and how it finds the next model."""

    spec: PredictSpec
    reload: Callable[[], PredictSpec] | None = None
    refresh: float = 15.0  # seconds between two reads of a database's IDs


class Shelf:
    """Holds the model in use and the newest, each with the newest rows, until all parties switch."""

    def __init__(self, watch: Watch, warn: Callable[[str], None], *, afresh: bool = False) -> None:
        """`afresh` reads the model's folder again, which may have changed since the `watch` was made."""
        self._watch, self._warn = watch, warn
        self.refresh, self.tags = watch.refresh, Tags()
        self._seen = self._signatures()
        spec = watch.reload() if afresh and watch.reload else watch.spec
        self.loaded, self._wanted = self._read([spec, *spec.others]), spec
        self._failure, self._outdated = "", set[str]()  # the second has runs whose rows are not the newest
        self.in_use = self.newest = next(iter(self.loaded))
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="vfl-shelf", daemon=True)

    def __enter__(self) -> "Shelf":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    @property
    def current(self) -> Loaded:
        loaded = self.loaded
        return loaded.get(self.in_use) or next(iter(loaded.values()))

    @property
    def is_stale(self) -> bool:
        return bool(self._failure) or self.in_use in self._outdated

    def _read(self, specs: list[PredictSpec]) -> dict[str, Loaded]:
        """Those that the rows suit. It is an error if they suit none."""
        loaded, errors = dict[str, Loaded](), list[InputError]()
        for spec in specs:
            try:
                if spec.part.run_id not in loaded:
                    loaded[spec.part.run_id] = Loaded.read(spec)
            except InputError as error:
                errors.append(error)
        if not loaded:
            raise errors[0]
        notes = [note for each in loaded.values() for note in each.table.notes]
        for text in dict.fromkeys(
            [*notes, *(f"One model cannot read these rows. {error}" for error in errors)]
        ):
            self._warn(text)
        return loaded

    def _run(self) -> None:
        before, tried, due = self._seen, self._seen, time.monotonic() + self.refresh
        while not self._stopped.wait(min(_LOOK_SECONDS, self.refresh)):
            last, before = before, self._signatures()
            if before != last or not (before != tried or time.monotonic() >= due):
                continue
            tried, due = before, time.monotonic() + self.refresh
            try:
                if before != self._seen:
                    self._take_up(before[1] != self._seen[1])
                    self._seen = before
                elif (current := self.current).is_snapshot_of_database:
                    fresh = Loaded.read(current.spec)
                    self.loaded = (
                        self.loaded if fresh.has_rows_of(current) else self.loaded | {fresh.run_id: fresh}
                    )
                for live in filter(None, (each.live for each in self.loaded.values())):
                    live.scan()
                if (run := self._wanted.part.run_id) not in self.loaded:  # it came before its columns
                    self.loaded, self.newest = self.loaded | self._read([self._wanted]), run
                self._failure = ""
            except Exception as error:  # or old rows would be served for ever, with no sign of it
                if (failure := str(error) or type(error).__name__) != self._failure:
                    self._warn(f"What was read before stays in use. {failure}")
                self._failure = failure

    def _take_up(self, is_new_model: bool) -> None:
        if is_new_model and self._watch.reload:
            self._wanted = self._watch.reload()
        current = self.current
        read = self._read([self._wanted, *self._wanted.others, current.spec])
        self.loaded, self._outdated = {current.run_id: current} | read, {current.run_id} - read.keys()
        self.newest = next(iter(read))

    def _signatures(self) -> tuple[Signature, Signature]:
        """Of the table's files, and of the model's."""
        data, folder = self._watch.spec.party.data, self._watch.spec.folder
        files = [] if not isinstance(data, Path) else sorted(data.rglob("*")) if data.is_dir() else [data]
        return _signature(files), _signature(sorted(folder.glob("*.json")) if folder else [])


def _signature(paths: list[Path]) -> Signature:
    found = []
    for path in paths:
        try:
            state = path.stat()
        except OSError:  # it is being replaced
            continue
        found.append((str(path), state.st_ino, state.st_size, state.st_mtime_ns))
    return found
