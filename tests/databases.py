"""Empty databases for tests, and ways to fill them."""

import os
import uuid
from contextlib import contextmanager

import pytest
import sqlalchemy as sql


@contextmanager
def connected(url):
    engine = sql.create_engine(url, poolclass=sql.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        yield connection


def execute(url, *statements):
    with connected(url) as connection:
        for statement in statements:
            connection.execute(sql.text(statement))
    return url


def store(url, frame, table="people"):
    """Adds the rows to the table, which is made if need be. Returns the URL."""
    with sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
        frame.to_sql(table, connection, index=False, if_exists="append")
    return url


@contextmanager
def sqlite(folder):
    def make(name):
        path = folder / f"{name}.sqlite"
        path.touch(exist_ok=False)
        return f"sqlite:///{path}"

    yield make


@contextmanager
def postgresql():
    if not (admin := os.environ.get("VFL_TEST_POSTGRES")):
        pytest.skip("VFL_TEST_POSTGRES names no PostgreSQL server; run the tests through .ci/with-postgres")
    made = []

    def make(name):
        unique = f"{name}_{uuid.uuid4().hex[:8]}"
        execute(admin, f'create database "{unique}"')
        made.append(unique)
        return sql.make_url(admin).set(database=unique).render_as_string(hide_password=False)

    yield make
    execute(admin, *(f'drop database "{name}" with (force)' for name in made))
