"""The job file: one TOML file that every site keeps a copy of. It cannot name code to run."""

import codecs
import dataclasses
import inspect
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parties.data import TableSpec
from parties.data.read.database import beside, is_url
from parties.errors import InputError, suggest
from parties.net import Roster
from parties.party import ActiveParty, Dealer, Holder, Limits, Party, PassiveParty, check_name
from parties.runners import Processes, Runner, Site
from parties.runners.local import LocalRunner
from vfl.estimators import estimator_class
from vfl.estimators.base import Estimator
from vfl.plan.options import NonNegative, Option, Positive, check_keys

if TYPE_CHECKING:
    from parties.runners import Hosts

FORMAT = 1
MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_PARTIES = 1_000

# Python's parser takes time and memory by the square of a key's parts.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")

_INTEGER_BITS = 1024
_TABLES = ["version", "job", "level", "parties", "align"]
_SITE_KEYS = [key.name for key in dataclasses.fields(Site)]
_HOLDER_KEYS = ["data", "bottom", "defenses", "match_columns", "threads", "scheduler", "device"]
_HOLDER_KEYS += [key.name for key in (*dataclasses.fields(TableSpec), *dataclasses.fields(Limits))]


@dataclass(frozen=True)
class Links(Option):
    """The keys of `[job]` that are about running it, not about the model."""

    active: str | None = None
    timeout: Positive = 60.0
    connect_timeout: Positive = 300.0
    reconnect_timeout: NonNegative | None = None


@dataclass(frozen=True)
class Job:
    path: Path
    model: str
    settings: dict[str, Any]  # the estimator's arguments
    links: Links
    sections: dict[str, dict[str, Any]] = field(repr=False)  # each party's keys

    @property
    def label(self) -> str:
        """The file with its folder, which tells jobs apart without showing where they are kept."""
        return "/".join(self.path.resolve().parts[-2:])

    def estimator(self) -> Estimator:
        return estimator_class(self.model)(**self.settings)

    @property
    def roster(self) -> Roster:
        roles = {name: self._role(name) for name in self.sections}
        with _naming(self.path):
            return LocalRunner().roster(roles)

    def party(self, name: str) -> Party:
        """Only this party's own section needs its `data` and columns."""
        keys = self.section(name)
        if (role := self._role(name)) == "dealer":
            return Dealer(name)
        with _naming(self.path, f"[parties.{name}]"):
            if "data" not in keys:
                raise InputError('it names no file. Add data = "...", or run another party alone with --as.')
            kind: type[Holder] = ActiveParty if role == "active" else PassiveParty
            data = (
                beside(keys["data"], self.path.parent)
                if is_url(keys["data"])
                else self._resolve(keys["data"], "data")
            )
            return kind(name, data, **self.own_keys(name))

    def own_keys(self, name: str) -> dict[str, Any]:
        """The keys of a party's section that its constructor takes, but for `data`."""
        return {
            key: value for key, value in self.section(name).items() if key in _HOLDER_KEYS and key != "data"
        }

    def parties(self, only: str | None = None) -> list[Party]:
        """Every party, or the one named by `--as`."""
        return [self.party(name) for name in (self.roster.names if only is None else [only])]

    def section(self, name: str) -> dict[str, Any]:
        if name not in self.sections:
            raise InputError(f'{self.path} has no party "{name}". {suggest(name, self.sections)}')
        return self.sections[name]

    def runner(self, only: str | None = None) -> Runner:
        """A process for each party, or the party named by `--as` over mutual TLS."""
        return Processes(timeout=self.links.timeout) if only is None else self._hosts(only)

    def preparing(self, only: str | None) -> AbstractContextManager[object]:
        """For work before a run: under `--as`, an error in it also reaches a peer that is waiting."""
        return nullcontext() if only is None else self._hosts(only).preparing()

    def _hosts(self, only: str) -> "Hosts":
        from parties.runners import Hosts

        self.section(only)
        roster, sites = self.roster, {name: self._site(name) for name in self.sections}
        timeouts: dict[str, Any] = {key: value for key, value in vars(self.links).items() if key != "active"}
        return Hosts(only, sites, active=roster.active, dealer=roster.dealer, **timeouts)

    def _site(self, name: str) -> Site:
        keys = {key: value for key, value in self.sections[name].items() if key in _SITE_KEYS}
        with _naming(self.path, f"[parties.{name}]"):
            for key in keys.keys() & {"certificate", "key"}:
                keys[key] = self._resolve(keys[key], key)
            return Site(**keys)

    def _role(self, name: str) -> str:
        if self.sections[name].get("role") == "dealer":
            return "dealer"
        return "active" if name == self._active() else "passive"

    def _active(self) -> str:
        if self.links.active is not None:
            self.section(self.links.active)
            return self.links.active
        found = [name for name, keys in self.sections.items() if keys.get("role") == "active"]
        found = found or [name for name, keys in self.sections.items() if "label_column" in keys]
        if len(found) != 1:
            raise InputError(
                f"{self.path} does not say which party is the active one. "
                'Give one party a label_column, or set active = "NAME" under [job].'
            )
        return found[0]

    def _resolve(self, value: object, key: str) -> Path:
        if not isinstance(value, str) or not value.strip() or "\0" in value:
            raise InputError(f"{key} must be a file's path in quotes, not {value!r}.")
        return self.path.parent / os.path.expanduser(value.strip())


def read_job(path: str | os.PathLike[str]) -> Job:
    """Reads a job, and refuses unknown keys and wrong terms. No data file is touched."""
    path = Path(path)
    if path.is_dir() and (path / "job.toml").is_file():
        path = path / "job.toml"
    document = _parse(path)
    with _naming(path):
        check_keys(document, _TABLES, "A job")
        if (version := document.get("version", FORMAT)) != FORMAT:
            raise InputError(f"it is in format {version!r}, and this vfl reads {FORMAT}. Upgrade vfl.")
        settings = dict(_table(document, "job"))
        kind = estimator_class(settings.pop("model", "split"))
        link_keys = [key.name for key in dataclasses.fields(Links)]
        check_keys(
            settings, ["model", *link_keys, *(n for n in kind.parameter_names() if n != "align")], "[job]"
        )
        links = Links(**{key: settings.pop(key) for key in link_keys if key in settings})
        if options := _table(document, "level"):
            level = settings.get("level", inspect.signature(kind).parameters["level"].default)
            settings["level"] = {**(level if isinstance(level, dict) else {"kind": level}), **options}
        if align := _table(document, "align"):
            if "align" not in kind.parameter_names():
                raise InputError(f'model = "{kind.model}" aligns no rows. Remove [align].')
            settings["align"] = align
        job = Job(path, kind.model, settings, links, _sections(_table(document, "parties")))
        job.estimator().terms()
    return job


def _sections(parties: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    if len(parties) > MAX_PARTIES:
        raise InputError(f"it has {len(parties):,} parties, and the limit is {MAX_PARTIES:,}. Remove some.")
    sections = {check_name(name): _table(parties, name) for name in parties}
    if len(sections) < 2:
        raise InputError("a job needs two or more parties, each under its own [parties.NAME].")
    for name, keys in sections.items():
        if "role" in keys:
            keys["role"] = str(keys["role"]).strip().lower()
            if keys["role"] not in (roles := ("active", "passive", "dealer")):
                raise InputError(
                    f'[parties.{name}] cannot have role "{keys["role"]}". {suggest(keys["role"], roles)}'
                )
        own = [] if keys.get("role") == "dealer" else _HOLDER_KEYS
        check_keys(keys, ["role", *own, *_SITE_KEYS], f"[parties.{name}]")
    return sections


def _table(document: Mapping[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(table := document.get(key, {}), dict):
        hint = ' Put level = "..." under [job].' if key == "level" else ""
        raise InputError(f'"{key}" must be a table of keys, with a line such as [{key}] above them.{hint}')
    return table


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}. Check its path.") from None
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{path} is over {MAX_BYTES >> 20} MB, the limit for a job file. Give the .toml file."
        )
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save the job file as UTF-8."
        ) from None
    too_deep = InputError(f"{path} nests keys or lists deeper than the limit of {MAX_DEPTH}. Check the file.")
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        document = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except RecursionError:
        raise too_deep from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. {_toml_remedy(text, str(error))}") from None
    except ValueError:
        raise _too_long(path) from None
    values: list[Any] = [document]
    for _ in range(MAX_DEPTH + 1):
        if any(type(value) is int and value.bit_length() > _INTEGER_BITS for value in values):
            raise _too_long(path)
        nested = (v.values() if isinstance(v, dict) else v for v in values if isinstance(v, dict | list))
        values = list(chain.from_iterable(nested))
    if values:
        raise too_deep
    return document


def _too_long(path: Path) -> InputError:
    return InputError(f"{path} has a whole number over the limit of {_INTEGER_BITS} bits. Shorten it.")


def _toml_remedy(text: str, problem: str) -> str:
    if "Unescaped" in problem or "hex value" in problem:
        return "Write paths with / in place of \\, or put them in single quotes."
    if any(quote in text for quote in "“”‘’"):
        return 'Replace curly quotes with straight ones (").'
    return 'Text needs quotes, as in level = "P2"; true and false are lower case; a key stands once.'


@contextmanager
def _naming(path: Path, table: str = "") -> Iterator[None]:
    """Puts the file's name before an error about its content."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}{', ' + table if table else ''}: {error}") from None
