"""Queries for what all processes share: the cache's versions, the pause, and saved settings."""

import json
from collections import Counter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, delete, inspect, select, update

from mailsvc.store.dialect import insert_or, upsert
from mailsvc.store.tables.settings import cluster, settings
from mailsvc.store.transaction import Signal, now, signal


class Versions(NamedTuple):
    #: Rises with every change, so that an idle worker has one number to check.
    overall: int
    #: How many of those changes were to each section.
    sections: Counter[str]


def join_cluster(conn: Connection, key_check: str) -> str:
    """Creates the cluster row if it is missing. Returns the first process's `key_check`."""
    first = {
        "id": 1,
        "version": 1,
        "key_check": key_check,
        "paused": "",
        "maintained_at": now(conn),
    }
    conn.execute(insert_or(conn, cluster).values(first).on_conflict_do_nothing())
    return str(conn.scalar(select(cluster.c.key_check)))


def read_key_check(conn: Connection) -> str | None:
    """None until a process has joined. It also works before migrations have run."""
    if not inspect(conn).has_table(cluster.name):
        return None
    check: str | None = conn.scalar(select(cluster.c.key_check))
    return check


def read_version(conn: Connection) -> int:
    return int(conn.execute(select(cluster.c.version)).scalar_one())


def read_versions(conn: Connection) -> Versions:
    row = conn.execute(select(cluster.c.version, cluster.c.section_versions)).one()
    return Versions(row.version, Counter(msgspec.json.decode(row.section_versions or "{}")))


def announce_change(conn: Connection, section: str | None = None) -> None:
    """Makes every process reload `section`, or all sections.

    The first statement locks the one row, so such changes happen one at a time.
    """
    conn.execute(update(cluster).values(version=cluster.c.version + 1))
    if section:
        sections = read_versions(conn).sections + Counter([section])
        conn.execute(update(cluster).values(section_versions=json.dumps(sections)))
    signal(conn, Signal.SETTINGS)


def lock_versions(conn: Connection) -> None:
    """Takes the lock that `announce_change` does, before it is known whether anything changes."""
    conn.execute(select(cluster.c.id).with_for_update())


def read_paused(conn: Connection) -> frozenset[int]:
    paused = conn.execute(select(cluster.c.paused)).scalar_one()
    return frozenset(int(priority) for priority in paused.split(",") if priority)


def save_paused(conn: Connection, priorities: frozenset[int]) -> None:
    conn.execute(update(cluster).values(paused=",".join(str(int(p)) for p in sorted(priorities))))


def read_settings(conn: Connection) -> dict[str, Any]:
    return {row.name: msgspec.json.decode(row.value) for row in conn.execute(select(settings))}


def save_setting(conn: Connection, name: str, value: Any) -> None:
    upsert(conn, settings, {"name": name, "value": msgspec.json.encode(value).decode()})


def delete_setting(conn: Connection, name: str) -> None:
    conn.execute(delete(settings).where(settings.c.name == name))
