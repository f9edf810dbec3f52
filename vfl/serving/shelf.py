"""A party's models and rows, kept up to date beside the scoring. Nothing here is sent."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from parties.data import Preprocessor, Table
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
    index: IdIndex
    live: LiveRows | None  # where the rows are in a database, and are matched by their IDs
    fallback: LocalModel | None
    decisions: Decisions | None  # at the active party

    @classmethod
    def read(cls, spec: PredictSpec) -> "Loaded":
        spec = replace(spec, others=())
        fallback, table, live = spec.local_model(), spec.read(), None
        if (database := table.origin.database) and spec.terms.matches_ids:
            live = LiveRows(database, table, Preprocessor.from_json(spec.part.preprocessor), spec.party.name)
        return cls(
            spec, table, IdIndex(table), live, fallback, Decisions.of(spec.part) if spec.part.target else None
        )

    @property
    def run_id(self) -> str:
        return self.spec.part.run_id

    @property
    def ids(self) -> list[str]:
        """Those that can be asked for."""
        if not self.spec.terms.matches_ids:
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

    def __init__(self, watch: Watch, warn: Callable[[str], None]) -> None:
        self._watch, self._warn = watch, warn
        self.refresh, self.tags = watch.refresh, Tags()
        self._seen = self._signatures()
        self.loaded = self._read([watch.spec, *watch.spec.others])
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
        before, scanned, failure = self._seen, time.monotonic(), ""
        while not self._stopped.wait(min(_LOOK_SECONDS, self.refresh)):
            try:
                now = self._signatures()
                if now == before != self._seen:
                    (_, model), self._seen = self._seen, now
                    self._take_up(now[1] != model)
                before = now
                if time.monotonic() - scanned >= self.refresh:
                    scanned = time.monotonic()
                    for live in filter(None, (each.live for each in self.loaded.values())):
                        live.scan()
                    failure = ""
            except (InputError, OSError) as error:
                if failure != (failure := str(error)):
                    self._warn(f"What was read before stays in use. {error}")

    def _take_up(self, is_new_model: bool) -> None:
        current, newest = self.current, self.loaded.get(self.newest, self.current).spec
        if is_new_model and self._watch.reload:
            newest = self._watch.reload()
        read = self._read([newest, *newest.others, current.spec])
        self.loaded = {current.run_id: current} | read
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
