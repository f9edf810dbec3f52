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
from parties.data.spec import TableSpec
from parties.errors import InputError, suggest

Columns = list[tuple[str, list[Any]]]

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_URL = re.compile(r"[A-Za-z][\w+]+://.*|\$\{\w+\}", re.DOTALL)
_FILE_URL = re.compile(r"(sqlite[\w+]*:///)(?![/~]|[A-Za-z]:|file:|\$)(.+)")
_FETCHED_ROWS, _BOUND_VALUES = 20_000, 900  # the second is under every database's limit


def is_url(data: object) -> bool:
    return isinstance(data, str) and bool(_URL.fullmatch(data.strip()))


def beside(url: str, folder: Path) -> str:
    """The URL, with a relative SQLite file taken from `folder`."""
    return _FILE_URL.sub(lambda found: f"{found[1]}{folder.resolve() / found[2]}", url.strip())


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
                if table not in known:
                    problem = f"has no table {quoted(table)}" if table else "needs the key table, or query"
                    raise InputError(f"{self.name} {problem}. {suggest(table, known)}")
                self._rows = sql.table(table, schema=schema or None)

    def read(self, columns: Sequence[str] = ()) -> Columns:
        """These columns, or all. Values keep the types that the driver gives them."""
        return self._fetch([self._select(columns)])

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

        return sql.select(*(map(sql.column, columns) if columns else [sql.text("*")])).select_from(self._rows)

    def _fetch(self, statements: Sequence[Any]) -> Columns:
        columns: Columns = []
        with self._connected() as connection:
            for statement in statements:
                result = connection.execute(statement)
                columns = columns or [(name, []) for name in result.keys()]  # noqa: SIM118  (no dict)
                for rows in result.partitions(_FETCHED_ROWS):
                    for (_, values), cells in zip(columns, zip(*rows, strict=True), strict=True):
                        values.extend(cells)
                    check_size(self.name, rows=len(columns[0][1]))
        return columns

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        from sqlalchemy.exc import SQLAlchemyError

        try:
            with _engine(self._url, os.getpid()).connect() as connection:
                yield connection
        except ImportError as error:
            raise InputError(
                f'{self.name} needs the driver "{error.name}". Install it, or name another, as in postgresql+psycopg://.'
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
        if not parsed.query and not Path(parsed.database or "").is_file():  # SQLite would make an empty one
            raise InputError(f"There is no SQLite file {parsed.database}. Check the URL: sqlite:///PATH.")
        return sql.create_engine(
            parsed, poolclass=sql.NullPool, hide_parameters=True
        )  # the file may be replaced
    if parsed.drivername in ("postgresql", "postgres"):
        parsed = parsed.set(
            drivername="postgresql+psycopg" if find_spec("psycopg") else "postgresql+psycopg2"
        )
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
    passwords = re.findall(r"://[^:/@]*:(.+)@", url) + re.findall(r"(?i)(?:password|pwd|token)=([^&;]+)", url)
    return url, sorted({*secrets, *passwords, *map(unquote, passwords)}, key=len, reverse=True)
