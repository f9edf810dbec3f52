"""A table or a query behind a SQLAlchemy URL. Nothing is ever committed, and no error quotes a secret."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from parties.data.limits import check_size
from parties.data.names import quoted
from parties.data.read.frames import Cells
from parties.data.spec import TableSpec
from parties.errors import InputError, suggest

Columns = list[tuple[str, list[Any]]]

_VARIABLE = re.compile(r"\$\{(\w+)\}")
# Mistyped ones too, since the error for a missing file would quote their password.
_URL = re.compile(r"[A-Za-z][\w+:-]+(://|:/[^/]*:.*@).*|\$\{\w+\}", re.DOTALL)
_FILE_URL = re.compile(r"(sqlite[\w+]*:///)(?![/~]|[A-Za-z]:|file:|\$)(.+)")
_CONNECT_SECONDS = 10
_FETCHED_ROWS, _BOUND_VALUES = 20_000, 900  # the second is under every database's limit


def is_url(data: object) -> bool:
    return isinstance(data, str) and bool(_URL.fullmatch(data.strip()))


def beside(url: str, folder: Path) -> str:
    """The URL, with a relative SQLite file taken from `folder`."""
    return _FILE_URL.sub(lambda found: f"{found[1]}{folder.resolve() / found[2]}", url.strip())


def file_of(data: str | os.PathLike[str]) -> Path | None:
    """The file that holds a party's rows, if one does."""
    if not is_url(data):
        return Path(data).expanduser().resolve()
    url = _VARIABLE.sub(lambda found: os.environ.get(found[1], ""), str(data).strip())
    found = re.match(r"sqlite[\w+]*:///(?:file:)?([^?]+)", url)
    return Path(found[1]).expanduser().resolve() if found else None


class Database:
    """One party's rows in a database. `name` is what errors call them."""

    def __init__(self, url: str, spec: TableSpec, party: str) -> None:
        import sqlalchemy as sql

        self.name = f"{party}'s database"
        self._url, self._secrets = _expand(url.strip(), self.name)
        with self._connected() as connection:
            if spec.query is not None:
                # Or a colon in the query's own text would be taken for a parameter.
                query = spec.query.strip().rstrip(";").replace(":", r"\:")
                self._rows: Any = sql.text(f"{query}\n").columns().subquery("vfl_rows")
            else:
                schema, _, table = (spec.table or "").rpartition(".")
                listed = sql.inspect(connection)
                known = [*listed.get_table_names(schema or None), *listed.get_view_names(schema or None)]
                table = table or (known[0] if len(known) == 1 else "")
                if not table or not listed.has_table(table, schema or None):
                    problem = f"has no table {quoted(table)}" if table else "needs the key table, or query"
                    raise InputError(f"{self.name} {problem}. {suggest(table, known)}")
                self._rows = sql.table(table, schema=schema or None)

    def read(self, columns: Sequence[str] = ()) -> Columns:
        """These columns, or all. Values keep the types that the driver gives them."""
        return self._fetch([self._select(columns).execution_options(stream_results=True)])

    def look_up(self, id_columns: Sequence[str], ids: Sequence[tuple[Any, ...]]) -> Columns:
        """All columns of the rows with these IDs, which go as bound parameters."""
        import sqlalchemy as sql

        def matching(some: Sequence[tuple[Any, ...]]) -> Any:
            if len(id_columns) == 1:
                return sql.column(id_columns[0]).in_([one for (one,) in some])
            pairs = (zip(id_columns, one, strict=True) for one in some)
            return sql.or_(
                *(sql.and_(*(sql.column(name) == value for name, value in each)) for each in pairs)
            )

        step = _BOUND_VALUES // len(id_columns) ** 2
        return self._fetch(
            [self._select().where(matching(ids[at : at + step])) for at in range(0, len(ids), step)]
        )

    def _select(self, columns: Sequence[str] = ()) -> Any:
        import sqlalchemy as sql

        chosen: list[Any] = [sql.column(name) for name in columns] or [sql.text("*")]
        return sql.select(*chosen).select_from(self._rows)

    def _fetch(self, statements: Sequence[Any]) -> Columns:
        columns: Columns = []
        with self._connected() as connection:
            for statement in statements:
                result = connection.execute(statement)
                columns = columns or [(str(name), Cells()) for name in result.keys()]  # noqa: SIM118  (no dict)
                for rows in result.partitions(_FETCHED_ROWS):
                    for (_, values), cells in zip(columns, zip(*rows, strict=True), strict=True):
                        values.extend(cells)
                    check_size(self.name, rows=len(columns[0][1]))
        return columns

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        from sqlalchemy.exc import SQLAlchemyError

        try:
            engine = _engine(self._url, os.getpid())
            url = engine.url
            is_file = url.get_backend_name() == "sqlite" and "uri" not in url.query
            if is_file and not os.path.isfile(url.database):  # SQLite would make an empty one
                raise InputError(f"There is no SQLite file {url.database}. Check the URL: sqlite:///PATH.")
            with engine.connect() as connection:
                yield connection
        except ImportError as error:
            raise InputError(
                f'{self.name} needs the driver "{error.name}". Install it, or name another in the URL. '
                'The extra "postgres" brings the one for postgresql://.'
            ) from None
        except InputError:
            raise
        except (SQLAlchemyError, ValueError, OverflowError) as error:
            # The driver's first line has the cause. Those after it quote the statement, and with it IDs.
            cause = str(
                getattr(error, "orig", None) or "the URL is malformed, or of an unknown kind"
            ).partition("\n")[0]
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
            raise InputError(
                f"Cannot read {self.name}: {cause}. Check its URL, and its table or query."
            ) from None


@lru_cache(16)
def _engine(url: str, process: int) -> Any:
    """One pool for each URL, which a forked process must not share."""
    import sqlalchemy as sql

    parsed = sql.make_url(url)
    if parsed.get_backend_name() == "sqlite":
        parsed = parsed.set(database=os.path.expanduser(parsed.database or ""))
        # No pool, since the file may be replaced.
        return sql.create_engine(parsed, poolclass=sql.NullPool, hide_parameters=True)
    if parsed.drivername in ("postgresql", "postgres"):
        has_only_older = find_spec("psycopg2") and not find_spec("psycopg")
        parsed = parsed.set(drivername="postgresql+psycopg2" if has_only_older else "postgresql+psycopg")
    if parsed.drivername.startswith("postgresql+psycopg") and "connect_timeout" not in parsed.query:
        parsed = parsed.update_query_dict({"connect_timeout": str(_CONNECT_SECONDS)})
    return sql.create_engine(parsed, pool_pre_ping=True, hide_parameters=True)


def _expand(url: str, source: str) -> tuple[str, list[str]]:
    """The URL with its variables filled in, and the texts that must never be shown."""
    secrets, credentials = [], url.rfind("@")

    def fill(found: re.Match[str]) -> str:
        if not (value := os.environ.get(found[1])):
            raise InputError(f"The URL of {source} uses the environment variable {found[1]}. Set it.")
        secrets.append(value)
        return quote(value, safe="") if found.start() < credentials or "?" in url[: found.start()] else value

    url = _VARIABLE.sub(fill, url)
    passwords = re.findall(r"://[^:/]*:(.+)@", url)
    if any("@" in password for password in passwords):  # its end would be dialled, and quoted, as the host
        raise InputError(f'The URL of {source} has "@" twice. In a password or an option, write it as %40.')
    passwords += re.findall(r"(?i)(?:password|pwd|token)=([^&;]+)", url)
    return url, sorted({*secrets, *passwords, *map(unquote, passwords)}, key=len, reverse=True)
