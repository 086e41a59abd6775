"""Pauses the SQLite source of a copy, and seals it: triggers then refuse every write."""

from collections.abc import Callable

from sqlalchemy import Connection, select, text

from mailsvc.config.queries import announce_change, read_paused, save_paused
from mailsvc.model.emails import Priority
from mailsvc.queue.queries.queue_state import count_live_leases
from mailsvc.store import schema
from mailsvc.store.tables.settings import cluster
from mailsvc.store.transaction import after_commit

_SEAL = "mailsvc_sealed_"
_REFUSAL = (
    "mailsvc copy-db has sealed it. Point MAILSVC_DATABASE_URL at the copy; "
    "or, to give the copy up, run mailsvc copy-db --unseal"
)


def set_paused(
    conn: Connection, priorities: frozenset[int] = frozenset(Priority)
) -> frozenset[int]:
    """Returns what was paused before."""
    announce_change(conn)
    before = read_paused(conn)
    save_paused(conn, priorities)
    return before


def was_ever_started(conn: Connection) -> bool:
    return conn.scalar(select(cluster.c.id)) is not None


def seal_if_idle(conn: Connection, on_sealed: Callable[[], object]) -> int:
    """Returns how many jobs are in flight. With none, every write is refused from now on.

    A job whose lease has run out is not waited for: its worker can no longer start a message.
    """
    if in_flight := count_live_leases(conn):
        return in_flight
    # Pause again in case someone has resumed it. A worker's claims would fail on a sealed file.
    set_paused(conn)
    for table in schema.metadata().tables:
        for change in ("INSERT", "UPDATE", "DELETE"):
            # An AFTER trigger fires only if a row changes, so a process can still start and read.
            conn.exec_driver_sql(
                f"CREATE TRIGGER {_SEAL}{table}_{change.lower()} AFTER {change} ON {table} "
                f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
            )
    after_commit(conn, on_sealed)
    return 0


def seal_triggers(conn: Connection) -> list[str]:
    names = conn.scalars(text("SELECT name FROM sqlite_master WHERE type = 'trigger'"))
    return [name for name in names if name.startswith(_SEAL)]


def unseal(conn: Connection) -> bool:
    """Returns whether it was sealed."""
    found = seal_triggers(conn)
    for name in found:
        conn.exec_driver_sql(f"DROP TRIGGER {name}")
    return bool(found)
