"""Statements that run for every message, compiled once and given to the driver as they are.

SQLAlchemy's usual path rebuilds each row's parameters and re-renders IN lists, which costs more
than SQLite does. No column type may need converting: a SQLite boolean comes back as 0 or 1.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ClauseElement, Connection, CursorResult
from sqlalchemy.sql.compiler import SQLCompiler

from mailsvc.store.dialect import is_postgres
from mailsvc.store.tables.base import AnyRow


class _Compiled(NamedTuple):
    sql: str
    #: The values that are written in the statement itself.
    constants: dict[str, Any]
    in_order: Callable[[Mapping[str, Any]], tuple[Any, ...]]


class Prepared:
    """As with `Connection.execute`, values may name an INSERT's or UPDATE's columns."""

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._compiled_by_keys: dict[tuple[str, ...], _Compiled] = {}

    def run(self, conn: Connection, **values: Any) -> CursorResult[Any]:
        """A list among the values is for `dialect.AnyOf`."""
        if not is_postgres(conn):
            for name, value in values.items():
                if isinstance(value, list):
                    values[name] = msgspec.json.encode(value).decode()
        sql, constants, in_order = self._compile(conn, values)
        return conn.exec_driver_sql(sql, in_order(constants | values))

    def rows(self, conn: Connection, **values: Any) -> Sequence[AnyRow]:
        return self.run(conn, **values).all()

    def run_each(self, conn: Connection, rows: Sequence[dict[str, Any]]) -> None:
        """The rows all have the same keys."""
        if rows:
            sql, constants, in_order = self._compile(conn, rows[0])
            complete = [constants | row for row in rows] if constants else rows
            conn.exec_driver_sql(sql, list(map(in_order, complete)))

    def _compile(self, conn: Connection, values: Mapping[str, Any]) -> _Compiled:
        key = (conn.dialect.name, *values)
        if (cached := self._compiled_by_keys.get(key)) is None:
            compiled = self._statement.compile(
                dialect=conn.dialect, column_keys=list(values), for_executemany=True
            )
            assert isinstance(compiled, SQLCompiler)
            names = compiled.positiontup or []
            constants = {
                n: compiled.binds[n].value for n in names if not compiled.binds[n].required
            }
            in_order = itemgetter(*names) if len(names) > 1 else lambda row: (row[names[0]],)
            cached = self._compiled_by_keys[key] = _Compiled(compiled.string, constants, in_order)
        return cached
