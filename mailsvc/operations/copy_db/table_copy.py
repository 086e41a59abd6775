"""Copies every table from SQLite to PostgreSQL a little at a time, and compares the two."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    LargeBinary,
    String,
    Table,
    exc,
    func,
    insert,
    select,
    text,
)

from mailsvc.model.errors import ConflictError, MailError
from mailsvc.store import schema
from mailsvc.store.dialect import Utf8, is_postgres
from mailsvc.store.postgres.errors import describe

#: A progress callback, called with the number of rows done since the last call.
Advance: TypeAlias = Callable[[int], object]

_BATCH_ROWS = 1000
_BATCH_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class _Digest:
    rows: int
    #: The sum of the rows' hashes, so that the order of the rows does not matter.
    total: int


def tables() -> list[Table]:
    """Every table, each after the tables that its foreign keys refer to."""
    return schema.metadata().sorted_tables


def count_rows(conn: Connection) -> int:
    return sum(conn.execute(select(func.count()).select_from(t)).scalar_one() for t in tables())


def require_empty(target: Connection) -> None:
    """Refuses a target that has rows, and locks its tables until the transaction ends."""
    target.execute(text(f"LOCK TABLE {', '.join(t.name for t in tables())} IN EXCLUSIVE MODE"))
    for table in tables():
        if target.execute(select(*table.primary_key).limit(1)).first():
            raise ConflictError(
                f"the target is not empty: {table.name} has rows. "
                "Copy into a database that mailsvc has never been started on"
            )


def copy_table(source: Connection, target: Connection, table: Table, advance: Advance) -> None:
    names = table.columns.keys()
    with _errors_naming(table), source.execute(select(table).order_by(*table.primary_key)) as rows:
        for batch in _batches(rows):
            target.execute(insert(table), [dict(zip(names, row, strict=True)) for row in batch])
            advance(len(batch))
    if (serial := table.autoincrement_column) is not None:
        _continue_sequence(source, target, table, serial)
    target.execute(text(f"ANALYZE {table.name}"))


def check_table(source: Connection, target: Connection, table: Table, advance: Advance) -> int:
    """Compares the table in both databases, and returns its number of rows."""
    in_source, in_target = _digest(source, table, advance), _digest(target, table, advance)
    if in_source != in_target:
        found = (
            "their contents differ"
            if in_source.rows == in_target.rows
            else f"the source has {in_source.rows} rows and the copy {in_target.rows}"
        )
        raise ConflictError(f"{table.name} is not the same in both databases: {found}")
    return in_source.rows


def _digest(conn: Connection, table: Table, advance: Advance) -> _Digest:
    # PostgreSQL hashes long values itself, since its driver fetches many rows at a time.
    on_server = is_postgres(conn)
    query = select(*(_hashed(c) if on_server else c for c in table.columns))
    long = [not on_server and isinstance(c.type, String | LargeBinary) for c in table.columns]
    count = total = 0
    with conn.execute(query, execution_options={"stream_results": on_server}) as rows:
        for count, row in enumerate(rows, 1):
            values = [_hash(v) if is_long else v for v, is_long in zip(row, long, strict=True)]
            total += int.from_bytes(hashlib.sha256(repr(values).encode()).digest())
            if count % _BATCH_ROWS == 0:
                advance(_BATCH_ROWS)
    advance(count % _BATCH_ROWS)
    return _Digest(count, total)


def _hashed(column: Column[Any]) -> ColumnElement[Any]:
    if isinstance(column.type, String):
        return func.sha256(Utf8(column), type_=LargeBinary)
    return (
        func.sha256(column, type_=LargeBinary) if isinstance(column.type, LargeBinary) else column
    )


def _hash(value: str | bytes | None) -> bytes | None:
    if value is None:
        return None
    return hashlib.sha256(value.encode() if isinstance(value, str) else value).digest()


def _batches(rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    batch: list[Sequence[Any]] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, str | bytes))
        if len(batch) == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _continue_sequence(
    source: Connection, target: Connection, table: Table, serial: Column[int]
) -> None:
    # SQLite also remembers the ids of rows that have been deleted, which must not come back.
    given = text("SELECT seq FROM sqlite_sequence WHERE name = :name").bindparams(name=table.name)
    if last := max(source.scalar(given) or 0, source.scalar(select(func.max(serial))) or 0):
        target.execute(
            text("SELECT setval(pg_get_serial_sequence(:table, :column), :last)"),
            {"table": table.name, "column": serial.name, "last": last},
        )


@contextmanager
def _errors_naming(table: Table) -> Iterator[None]:
    try:
        yield
    except exc.StatementError as error:
        raise MailError(f"cannot copy {table.name}: {describe(error)}") from None
