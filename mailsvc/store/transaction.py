"""What a query function can ask of the transaction that it runs in."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

from sqlalchemy import Connection
from sqlalchemy.engine import AdaptedConnection

from mailsvc.model.clock import Clock
from mailsvc.model.errors import MailError
from mailsvc.model.sharing import Turn
from mailsvc.store.dialect import is_postgres
from mailsvc.store.signals import AnySignal
from mailsvc.store.signals import Signal as Signal

T = TypeVar("T")

_KEY = "mailsvc"
DAMAGED = "the email's content is damaged in the database; `mailsvc doctor` says more"


Flush: TypeAlias = Callable[[Connection, list[Any]], None]


@dataclass(slots=True)
class Transaction:
    clock: Clock
    now: int = 0
    monotonic: int = 0
    signals: set[AnySignal] = field(default_factory=set)
    #: Whether a worker should look for work in this transaction, though no job is new.
    slots_freed: bool = False
    #: The kind, lane and priority of each new job that is due at once.
    published: set[tuple[str, str, int]] = field(default_factory=set)
    committed: list[Callable[[], object]] = field(default_factory=list)
    rolled_back: list[Callable[[], object]] = field(default_factory=list)
    gathered: dict[Flush, list[Any]] = field(default_factory=dict)

    def enter(self, conn: Connection) -> None:
        self.now, self.monotonic = self.clock.now(), self.clock.monotonic()
        conn.info[_KEY] = self

    def flush(self, conn: Connection) -> None:
        for write, items in self.gathered.items():
            write(conn, items)


def current(conn: Connection) -> Transaction:
    return cast(Transaction, conn.info[_KEY])


def now(conn: Connection) -> int:
    """The instant at which the transaction began."""
    return current(conn).now


def monotonic(conn: Connection) -> int:
    """The same moment as `now`, on the monotonic clock."""
    return current(conn).monotonic


def wall_offset(conn: Connection) -> int:
    """What to add to a monotonic time to get an instant."""
    transaction = current(conn)
    return transaction.now - transaction.monotonic


def lease_now(conn: Connection) -> int | None:
    """The time to measure leases by. None on PostgreSQL, whose own clock all machines share."""
    transaction = current(conn)
    return None if transaction.clock.is_real and is_postgres(conn) else transaction.now


def signal(conn: Connection, what: AnySignal) -> None:
    """Wakes every process, if the transaction commits."""
    current(conn).signals.add(what)


def gather(conn: Connection, write: Flush, items: Iterable[Any]) -> None:
    """Calls `write` once, just before the commit, with all the items that it has been given."""
    current(conn).gathered.setdefault(write, []).extend(items)


def after_commit(conn: Connection, action: Callable[[], object]) -> None:
    """Runs `action` on the event loop. A write may be rerun, so change memory only this way."""
    current(conn).committed.append(action)


def on_rollback(conn: Connection, action: Callable[[], object]) -> None:
    current(conn).rolled_back.append(action)


def giving_way(conn: Connection, items: Iterable[T]) -> Iterator[T]:
    """The items, letting other work run between them. It cannot in a write to SQLite."""
    driver, turn = conn.connection.dbapi_connection, Turn()
    for item in items:
        if turn.is_over and isinstance(driver, AdaptedConnection):
            driver.run_async(lambda _: turn.give_way())
        yield item


class DamagedError(MailError):
    """An email's content is on a damaged page. Unlike with a `StoreError`, a retry cannot help.

    The transaction cannot go on: after it, SQLite refuses writes and PostgreSQL every statement.
    """

    def __init__(self) -> None:
        super().__init__(DAMAGED)
