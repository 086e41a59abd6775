"""What is stored about each provider's events: its URL's salt, its counts, and spent nonces."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, select

from mailsvc.model.clock import DAY, SECOND
from mailsvc.store.dialect import AnyOf, insert_or, upsert
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.feedback import event_nonces, event_sources
from mailsvc.store.transaction import now

#: A signature is good from a day before its time to a day after.
_KEEP_NONCES = 2 * DAY
_SOURCES, _NONCES = event_sources.c, event_nonces.c
_LAST_EVENTS = Prepared(
    select(_SOURCES.provider, _SOURCES.last_event_at).where(
        _SOURCES.last_event_at >= bindparam("since")
    )
)
_BODIES = Prepared(
    select(_NONCES.nonce, _NONCES.body).where(AnyOf(_NONCES.nonce, bindparam("nonces")))
)


class Nonce(NamedTuple):
    """The hashes of a signed one-time value and of the body that it came with."""

    nonce: str
    body: str


def read_salts(conn: Connection) -> dict[str, str]:
    query = select(_SOURCES.provider, _SOURCES.salt).where(_SOURCES.salt.is_not(None))
    return dict(conn.execute(query).all())


def change_salt(conn: Connection, provider: str) -> None:
    upsert(conn, event_sources, {"provider": provider, "salt": secrets.token_hex(16)})


def retire_source(conn: Connection, provider: str) -> None:
    """On deleting a provider: a later one of that name gets a new URL and no `last_event_at`."""
    fresh = {"salt": secrets.token_hex(16), "last_event_at": None}
    upsert(conn, event_sources, {"provider": provider, **fresh})


def read_last_events(conn: Connection, since: int = 0) -> dict[str, int]:
    return {row.provider: row.last_event_at for row in _LAST_EVENTS.rows(conn, since=since)}


def note_arrival(conn: Connection, providers: Collection[str]) -> None:
    # At most once a second, so that processes don't queue for the row's lock.
    for provider in sorted(set(providers) - read_last_events(conn, now(conn) - SECOND).keys()):
        upsert(conn, event_sources, {"provider": provider, "last_event_at": now(conn)})


def read_unmatched(conn: Connection) -> dict[str, int]:
    return dict(conn.execute(select(_SOURCES.provider, func.coalesce(_SOURCES.unmatched, 0))).all())


def count_unmatched(conn: Connection, counts: Mapping[str, int]) -> None:
    for provider, count in sorted(counts.items()):
        first = insert_or(conn, event_sources).values(provider=provider, unmatched=count)
        total = {"unmatched": func.coalesce(_SOURCES.unmatched, 0) + count}
        conn.execute(first.on_conflict_do_update(index_elements=["provider"], set_=total))


def claim_nonces(conn: Connection, offered: Sequence[Nonce]) -> dict[str, str]:
    """Stores the nonces that are new. Returns, for each, the body that it first came with."""
    if not offered:
        return {}
    rows = [each._asdict() | {"created_at": now(conn)} for each in offered]
    conn.execute(insert_or(conn, event_nonces).on_conflict_do_nothing(), rows)
    return {row.nonce: row.body for row in _BODIES.rows(conn, nonces=[n.nonce for n in offered])}


def delete_old_nonces(conn: Connection, most: int) -> int:
    old = select(_NONCES.nonce).where(_NONCES.created_at < now(conn) - _KEEP_NONCES)
    found = conn.scalars(old.limit(most).with_for_update(skip_locked=True)).all()
    return (
        conn.execute(delete(event_nonces).where(_NONCES.nonce.in_(found))).rowcount if found else 0
    )
