"""The few things that SQLite and PostgreSQL spell differently."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, LargeBinary, Table, bindparam, func
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.expression import FunctionElement


class DatabaseNow(FunctionElement[int]):
    """The database's clock, in milliseconds since the epoch."""

    type = BigInteger()
    inherit_cache = True


@compiles(DatabaseNow, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"


@compiles(DatabaseNow, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)"


class Among(FunctionElement[bool]):
    """`Among(column, subquery)`: IN, for a subquery that must be run exactly once."""

    inherit_cache = True


@compiles(Among, "sqlite")
def _sqlite_among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    return "{} IN {}".format(*(compiler.process(part, **options) for part in element.clauses))


@compiles(Among, "postgresql")
def _postgres_among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    # As a join, a LIMIT … SKIP LOCKED subquery may be rescanned, and pass its limit.
    return "{} = ANY(ARRAY{})".format(*(compiler.process(p, **options) for p in element.clauses))


class AnyOf(FunctionElement[bool]):
    """`AnyOf(column, bindparam(name))`: IN, with the same SQL for a list of any length.

    Only `Prepared` knows how to pass the list.
    """

    inherit_cache = True


@compiles(AnyOf, "sqlite")
def _sqlite_any_of(element: AnyOf, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(part, **options) for part in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({values}))"


@compiles(AnyOf, "postgresql")
def _postgres_any_of(element: AnyOf, compiler: SQLCompiler, **options: Any) -> str:
    return "{} = ANY({})".format(*(compiler.process(part, **options) for part in element.clauses))


class Utf8(FunctionElement[bytes]):
    """A text column as bytes. SQLite may hold invalid UTF-8, which its driver cannot decode."""

    type = LargeBinary()
    inherit_cache = True


@compiles(Utf8, "sqlite")
def _sqlite_utf8(element: Utf8, compiler: SQLCompiler, **options: Any) -> str:
    return f"CAST({compiler.process(element.clauses, **options)} AS BLOB)"


@compiles(Utf8, "postgresql")
def _postgres_utf8(element: Utf8, compiler: SQLCompiler, **options: Any) -> str:
    return f"convert_to({compiler.process(element.clauses, **options)}, 'UTF8')"


#: The time that leases are measured by. Bind `lease_now` to `transaction.lease_now(conn)`.
LEASE_NOW = func.coalesce(bindparam("lease_now", type_=BigInteger), DatabaseNow())


def is_postgres(conn: Connection) -> bool:
    return conn.dialect.name == "postgresql"


def contains(conn: Connection, column: ColumnElement[str], words: str) -> ColumnElement[bool]:
    """Whether `column` holds `words`, taken literally and without regard to case."""
    if is_postgres(conn):
        return column.icontains(words, autoescape=True)
    if words.isascii():
        return column.contains(words, autoescape=True)
    return func.instr(func.unicode_lower(column), words.lower()) > 0


def insert_or(conn: Connection, table: Table) -> sqlite.Insert:
    """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    if is_postgres(conn):
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)  # type: ignore[return-value]
    return sqlite.insert(table)


def upsert(conn: Connection, table: Table, values: Mapping[str, Any]) -> None:
    """Inserts a row, or replaces the given columns of the one with the same primary key."""
    keys = [column.name for column in table.primary_key]
    changes = {name: value for name, value in values.items() if name not in keys}
    conn.execute(
        insert_or(conn, table)
        .values(values)
        .on_conflict_do_update(index_elements=keys, set_=changes)
    )
