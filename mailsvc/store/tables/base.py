"""What all tables share. Names start `mailsvc_`, so an application's database can hold them."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from sqlalchemy import BigInteger, CheckConstraint, Index, Integer, Row, Select, Table, Text, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

AnyRow: TypeAlias = Row[*tuple[Any, ...]]
Query: TypeAlias = Select[*tuple[Any, ...]]
#: Compared by bytes, so that ids sort alike on both databases.
KEY = Text().with_variant(Text(collation="C"), "postgresql")
#: SQLite numbers a primary key by itself only when it is spelled INTEGER.
SERIAL = BigInteger().with_variant(Integer(), "sqlite")
#: WITHOUT ROWID on SQLite, for small rows that are read by primary key. It saves an index.
CLUSTERED = {"sqlite_with_rowid": False}


class Model(SQLModel, registry=registry()):
    """Has a registry of its own, apart from an application's SQLModel tables."""


def column(kind: Any = Text, *, server_default: Any = None, **options: Any) -> Any:
    """A column of an SQLAlchemy type. Times are `BigInteger` milliseconds since the epoch."""
    return Field(sa_type=kind, sa_column_kwargs={"server_default": server_default}, **options)


def index(name: str, *columns: str, where: str | None = None, unique: bool = False) -> Index:
    """A query gets a partial index only if it repeats `where` with no bound parameter."""
    partial: dict[str, Any] = {}
    if where:
        partial = {"sqlite_where": text(where), "postgresql_where": text(where)}
    return Index(f"mailsvc_{name}", *columns, unique=unique, **partial)


def one_of(name: str, states: Iterable[str], of: str = "status") -> CheckConstraint:
    # SQLite builds a temporary table for an IN list each time a statement runs; OR is cheaper.
    return CheckConstraint(" OR ".join(f"{of} = '{s}'" for s in states), name=f"mailsvc_{name}")


def table_of(model: type[Model]) -> Table:
    return Model.metadata.tables[str(model.__tablename__)]
