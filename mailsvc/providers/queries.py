"""Saved providers, their health and holds, and the lease on those that have a rate."""

from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, and_, bindparam, case, delete, select, update

from mailsvc.providers.suspicion import HOLD_HINT, Hold
from mailsvc.store.dialect import LEASE_NOW, insert_or, upsert
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.sending import paces, provider_health, provider_holds
from mailsvc.store.tables.settings import providers
from mailsvc.store.transaction import lease_now, now

_SAVED_SINCE = "It has been saved since, and not tried. Send a test mail to see whether it works."
_OF_PROVIDER = paces.c.provider == bindparam("name")
_LOCK_PACE = (
    select(paces.c.holder, (paces.c.lease_until - LEASE_NOW).label("lease_left"), paces.c.spent)
    .where(_OF_PROVIDER)
    .with_for_update()
)
_SAVE_PACE = update(paces).where(_OF_PROVIDER).values(lease_until=LEASE_NOW + bindparam("lease"))


def read_providers(conn: Connection) -> list[AnyRow]:
    return list(conn.execute(select(providers).order_by(providers.c.created_at, providers.c.name)))


def read_provider(conn: Connection, name: str) -> AnyRow | None:
    return conn.execute(select(providers).where(providers.c.name == name)).first()


def save_provider(conn: Connection, name: str, *, by_operator: bool, **columns: Any) -> None:
    old = read_provider(conn, name)
    revision = (old.revision if old else 0) + by_operator
    created_at = old.created_at if old else now(conn)
    upsert(
        conn, providers, {"name": name, "revision": revision, "created_at": created_at} | columns
    )
    if by_operator:
        delete_hold(conn, name)
        # Saving does not show that it works, so its last error stays until mail gets through.
        health = provider_health.c
        conn.execute(delete(provider_health).where(health.provider == name, health.error.is_(None)))
        conn.execute(
            update(provider_health)
            .where(health.provider == name)
            .values(state="failing", hint=_SAVED_SINCE)
        )


def delete_provider(conn: Connection, name: str) -> None:
    conn.execute(delete(providers).where(providers.c.name == name))
    delete_hold(conn, name)
    conn.execute(delete(provider_health).where(provider_health.c.provider == name))


def read_health(conn: Connection) -> dict[str, AnyRow]:
    """Each provider's health. A hold is shown over any state but `down`."""
    health, holds = provider_health.c, provider_holds.c
    stands = and_(holds.provider == health.provider, ~holds.released, health.state != "down")
    is_suspected = holds.provider.is_not(None)
    in_a_hold = {"state": "held", "since": holds.since, "error": holds.reply, "hint": HOLD_HINT}
    shown = [
        case((is_suspected, v), else_=health[name]).label(name) for name, v in in_a_hold.items()
    ]
    query = select(health.provider, *shown, is_suspected.label("is_suspected"))
    return {row.provider: row for row in conn.execute(query.outerjoin(provider_holds, stands))}


def save_health(
    conn: Connection, name: str, state: str, error: str | None, hint: str | None
) -> None:
    row = {"provider": name, "state": state, "since": now(conn), "error": error, "hint": hint}
    upsert(conn, provider_health, row)


def read_holds(conn: Connection) -> dict[str, Hold]:
    return {
        row.provider: Hold(
            tuple(row.refusals.split()),
            row.reply,
            row.since,
            row.priority,
            row.last_job,
            row.released,
        )
        for row in conn.execute(select(provider_holds))
    }


def save_hold(conn: Connection, name: str, hold: Hold) -> None:
    row = asdict(hold) | {"provider": name, "refusals": " ".join(hold.refusals)}
    upsert(conn, provider_holds, row)


def delete_hold(conn: Connection, name: str) -> None:
    conn.execute(delete(provider_holds).where(provider_holds.c.provider == name))


def lock_pace(conn: Connection, name: str) -> AnyRow:
    """Locks the rate lease: `holder`, `lease_left` in milliseconds, and `spent` (see `pace`)."""
    terms = {"name": name, "lease_now": lease_now(conn)}
    if row := conn.execute(_LOCK_PACE, terms).first():
        return row
    first = {"provider": name, "holder": "", "lease_until": 0, "spent": "[]"}
    conn.execute(insert_or(conn, paces).values(first).on_conflict_do_nothing())
    return conn.execute(_LOCK_PACE, terms).one()


def save_pace(conn: Connection, name: str, holder: str, lease: int, spent: str) -> None:
    terms = {"name": name, "lease": lease, "lease_now": lease_now(conn)}
    conn.execute(_SAVE_PACE, terms | {"holder": holder, "spent": spent})
