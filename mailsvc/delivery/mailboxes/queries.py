"""A mailbox's row: who is reading it, how far it has been read, and how the last read went."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, delete, or_, select, update

from mailsvc.delivery.mailboxes.errors import LeaseLostError
from mailsvc.store.dialect import LEASE_NOW, insert_or, upsert
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.mailboxes import bounce_mailboxes
from mailsvc.store.transaction import lease_now, now

_COLUMNS = bounce_mailboxes.c


def read_row(conn: Connection, name: str) -> AnyRow | None:
    return conn.execute(select(bounce_mailboxes).where(_COLUMNS.name == name)).first()


def claim(conn: Connection, name: str, holder: str, lease: int, every: int | None) -> AnyRow | None:
    """Takes the lease if it is free and, given `every`, a read is due."""
    conn.execute(insert_or(conn, bounce_mailboxes).values(name=name).on_conflict_do_nothing())
    # A time that is further ahead than it could have been set came from a wrong clock.
    held = _COLUMNS.lease_until.between(LEASE_NOW + 1, LEASE_NOW + 10 * lease)
    statement = update(bounce_mailboxes).where(
        _COLUMNS.name == name, or_(_COLUMNS.holder.is_(None), ~held)
    )
    if every is not None:
        statement = statement.where(~_COLUMNS.due_at.between(now(conn) + 1, now(conn) + 2 * every))
    statement = statement.values(holder=holder, lease_until=LEASE_NOW + lease)
    return conn.execute(
        statement.returning(bounce_mailboxes), {"lease_now": lease_now(conn)}
    ).first()


def save(conn: Connection, name: str, token: str, /, **columns: Any) -> None:
    """Raises `LeaseLostError`, which undoes the transaction, unless `token` holds the lease."""
    ours = update(bounce_mailboxes).where(_COLUMNS.name == name, _COLUMNS.holder == token)
    if not conn.execute(ours.values(columns)).rowcount:
        raise LeaseLostError


def renew(conn: Connection, name: str, token: str, lease: int) -> None:
    ours = update(bounce_mailboxes).where(_COLUMNS.name == name, _COLUMNS.holder == token)
    conn.execute(ours.values(lease_until=LEASE_NOW + lease), {"lease_now": lease_now(conn)})


def delete_undeclared(conn: Connection, declared: Collection[str], before: int) -> None:
    """Keeps a mailbox that was tried since `before`: another process's config may declare it."""
    unused = _COLUMNS.name.not_in(declared), _COLUMNS.tried_at < before
    conn.execute(delete(bounce_mailboxes).where(*unused))


def save_refresh_token(conn: Connection, name: str, sealed: bytes) -> None:
    upsert(conn, bounce_mailboxes, {"name": name, "sealed_refresh_token": sealed})
