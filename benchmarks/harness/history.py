"""Large databases, quickly: finished or waiting emails, written by set-based SQL.

The rows are those that mailsvc itself writes, with small bodies. Fill a database before the
service starts, as nothing here wakes a worker.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import asyncpg
import msgspec
from sqlalchemy import NullPool, create_engine

from benchmarks.harness import messages
from mailsvc.delivery.contents import Content
from mailsvc.delivery.search_index import index_some
from mailsvc.model.clock import DAY, HOUR, Clock
from mailsvc.model.emails import Priority
from mailsvc.operations.stats.outcomes import roll_up
from mailsvc.providers.selector import Route
from mailsvc.store import schema
from mailsvc.store.database import Database

LANE = Route(messages.DOMAIN, "").lane

# Both are a little inside the default retention, which therefore finds nothing to delete.
_HISTORY_SPAN = 28 * DAY
_JOBS_SPAN = 6 * DAY
_CUSTOMERS = 200_000
_FAILED_ONE_IN = 200
_EXPIRES_IN = 5 * DAY
_NO_LABELS = "CAST(NULL AS TEXT) AS tenant, CAST(NULL AS TEXT) AS template"
_REFUSAL = "554 5.7.1 Message refused by policy"
_TEXT = "Your parcel left our warehouse today, and will arrive before the weekend."
_CONTENT = msgspec.msgpack.encode(Content("Your order", _TEXT, f"<p>{_TEXT}</p>"))

# Each SELECT reads the table `seed`, which has one row for each email.
_EMAILS = f"""
INSERT INTO mailsvc_emails (
    id, status, last_event, attempt_count, unconfirmed, provider, error, finished_at, created_at,
    expires_in, priority, sensitive, is_test, size, message_id, sender, subject, addresses, tenant,
    template)
SELECT id, status, status, tries, 0, CASE WHEN tries > 0 THEN 'smtp' END, error, finished, created,
    {_EXPIRES_IN}, priority, FALSE, FALSE, {len(_CONTENT)}, '<' || id || '@example.com>',
    '{messages.SENDER}', 'Your order ' || n,
    '{{"sender":{{"mailbox":"{messages.SENDER}","name":""}},"to":[{{"mailbox":"'
        || address || '","name":""}}]}}',
    tenant, template
FROM seed"""
_OUTCOMES = f"""
INSERT INTO mailsvc_recent_outcomes (
    hour, tenant, template, provider, shard, topic, accepted, sent, failed, suppressed, delivered,
    bounced, complained)
SELECT created / {HOUR} * {HOUR}, coalesce(tenant, ''), coalesce(template, ''),
    CASE WHEN tries > 0 THEN 'smtp' ELSE '' END, 0, '', count(*),
    count(*) FILTER (WHERE status = 'sent'), count(*) FILTER (WHERE status = 'failed'), 0, 0, 0, 0
FROM seed GROUP BY 1, 2, 3, 4"""
_RECIPIENTS = """
INSERT INTO mailsvc_email_recipients (email_id, position, address, address_key, status, reply)
SELECT id, 0, address, address, CASE WHEN tries > 0 THEN status ELSE 'pending' END,
    CASE WHEN tries > 0 THEN coalesce(error, '250 OK') END
FROM seed"""
_ATTEMPTS = """
INSERT INTO mailsvc_attempts (email_id, number, provider, started_at, finished_at, outcome, reply)
SELECT id, 1, 'smtp', created, finished, status, coalesce(error, '250 OK')
FROM seed WHERE tries > 0"""
_CONTENTS = "INSERT INTO mailsvc_contents (email_id, data) SELECT id, {content} FROM seed"
_JOBS = f"""
INSERT INTO mailsvc_jobs (
    lane, status, priority, due_at, expires_at, email_id, attempts, created_at, started_at,
    completed_at, error, payload)
SELECT '{LANE}',
    CASE status WHEN 'sent' THEN 'processed' WHEN 'queued' THEN 'pending' ELSE status END,
    priority, created, created + {_EXPIRES_IN}, id, tries, created,
    CASE WHEN tries > 0 THEN created END, finished, error, '{{"email_id":"' || id || '"}}'
FROM seed WHERE has_job"""


def fill_history(database_file: Path | str, count: int, *, tenants: int = 0) -> None:
    """Add `count` finished emails of the last four weeks to a SQLite file, which may be new.

    One in 200 failed and is a dead letter. Processed jobs go back as far as retention keeps them.
    With `tenants`, the emails are spread over that many, and over five templates.
    """
    now = Clock().now()
    failed = f"n % {_FAILED_ONE_IN} = {_FAILED_ONE_IN - 1}"
    labels = f"'t' || (n * 31 % {tenants}) AS tenant, 'mail' || (n / 7 % 5) AS template"
    columns = f"""
        {labels if tenants else _NO_LABELS},
        'customer' || (n * 7919 % {_CUSTOMERS}) || '@example.org' AS address,
        CASE WHEN {failed} THEN 'failed' ELSE 'sent' END AS status,
        CASE WHEN {failed} THEN '{_REFUSAL}' END AS error,
        1 AS tries, created + 40 + n % 300 AS finished, {Priority.NORMAL:d} AS priority,
        {failed} OR created > {now - _JOBS_SPAN} AS has_job"""
    created = f"{now - _HISTORY_SPAN - 1000} + n * {_HISTORY_SPAN} / {count}"
    _fill_sqlite(Path(database_file), _script(count, created, columns, postgres=False))
    with create_engine(f"sqlite:///{database_file}", poolclass=NullPool).begin() as conn:
        # What maintenance does each hour.
        while roll_up(conn, 20_000):
            pass
        # And what the service does as mail comes.
        while index_some(conn, 1000):
            pass


async def add_waiting(database: Path | str, count: int) -> None:
    """Add `count` due `bulk` emails to a SQLite file or a PostgreSQL URL, migrating it first.

    They go to reader0@example.org, reader1@example.org and so on.
    """
    columns = f"""
        {_NO_LABELS}, 'reader' || n || '@example.org' AS address, 'queued' AS status,
        CAST(NULL AS TEXT) AS error, 0 AS tries, CAST(NULL AS BIGINT) AS finished,
        {Priority.BULK:d} AS priority, TRUE AS has_job"""
    postgres = str(database).startswith("postgresql://")
    script = _script(count, f"{Clock().now() - count} + n", columns, postgres=postgres)
    if postgres:
        await _fill_postgres(str(database), script)
    else:
        _fill_sqlite(Path(database), script)


def _script(count: int, created: str, columns: str, *, postgres: bool) -> str:
    if postgres:
        numbers = f"numbers(n) AS (SELECT generate_series(0::bigint, {count - 1}))"
        as_hex, noise = "lpad(to_hex({0}), {1}, '0')", f"floor(random() * {2**36})::bigint"
        content = f"'\\x{_CONTENT.hex()}'::bytea"
    else:
        numbers = f"numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT {count})"
        as_hex, noise = "printf('%0{1}x', {0})", f"random() & {2**36 - 1}"
        content = f"x'{_CONTENT.hex()}'"
    # As `model.ids.new_id`: the time, a 36-bit counter, then noise.
    id = "{} || '-' || {} || '-7' || {} || '-8' || {} || '-' || {} || {}".format(
        as_hex.format("created >> 16", 8),
        as_hex.format("created & 65535", 4),
        as_hex.format("n >> 24", 3),
        as_hex.format("(n >> 12) & 4095", 3),
        as_hex.format("n & 4095", 3),
        as_hex.format(noise, 9),
    )
    seed = f"""
        CREATE TEMPORARY TABLE seed AS WITH RECURSIVE {numbers}
        SELECT n, created, {id} AS id, {columns}
        FROM (SELECT n, {created} AS created FROM numbers) AS timed"""
    contents = _CONTENTS.format(content=content)
    return ";".join((seed, _EMAILS, _RECIPIENTS, _ATTEMPTS, contents, _JOBS, _OUTCOMES))


def _fill_sqlite(file: Path, script: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with create_engine(f"sqlite:///{file}", poolclass=NullPool).begin() as conn:
        schema.upgrade(conn)
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.executescript(
            f"""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
            PRAGMA cache_size = -200000; PRAGMA temp_store = MEMORY;
            BEGIN; {script}; COMMIT;
            PRAGMA journal_mode = WAL;"""
        )


async def _fill_postgres(url: str, script: str) -> None:
    migrating = Database(url, Clock())
    await migrating.open()
    await migrating.close()
    conn = await asyncpg.connect(url)
    try:
        # The rows fit together by construction, and checking foreign keys would double the time.
        await conn.execute(f"SET session_replication_role = replica; {script}")
        # What autovacuum would do within a minute, were it left to do it during a measurement.
        await conn.execute("VACUUM ANALYZE")
    finally:
        await conn.close()
