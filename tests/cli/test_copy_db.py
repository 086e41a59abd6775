"""`mailsvc copy-db`: the copy is whole, and only one of the two databases can ever send."""

import asyncio
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing

import pytest
from click.testing import CliRunner
from sqlalchemy import Boolean, Integer, LargeBinary, text

from mailsvc.cli.main import main
from mailsvc.model.clock import HOUR
from mailsvc.model.errors import ConfigError, ConflictError, MailError, UnavailableError
from mailsvc.operations.copy_db import table_copy
from mailsvc.operations.copy_db.copy import copy_database, unseal
from tests.support.mail import drained, hello, send_many, sql
from tests.support.processes import environment
from tests.support.smtp import Hold
from tests.support.waiting import eventually, reaches


class Watcher:
    """Counts progress, and calls `at[step]` as that step begins."""

    def __init__(self, **at):
        self.at, self.done, self.totals = at, {}, {}

    def begin(self, step, rows):
        self.step = step.split()[0].lower()
        self.totals[self.step], self.done[self.step] = rows, 0
        self.at.get(self.step, lambda: None)()

    def advance(self, rows):
        self.done[self.step] += rows


@pytest.fixture
def target(postgres_server):
    return postgres_server.new_database("migrated")


@pytest.fixture
def copy(database_url, target, clock):
    def copy(watcher=None, *, to=target, wait=30):
        return copy_database(database_url, to, clock, watcher or Watcher(), wait)

    return copy


@pytest.fixture
def in_source(database_url):
    def run(statement, *values):
        file = database_url.removeprefix("sqlite:///")
        with closing(sqlite3.connect(file, isolation_level=None)) as source:
            return source.execute(statement, values).fetchall()

    return run


def emails_in(server, url):
    return int(server.sql("SELECT count(*) FROM mailsvc_emails", url))


async def test_the_command_moves_queued_mail_which_goes_on_from_the_copy(
    start, smtp, postgres_server, tmp_path
):
    target = postgres_server.new_database()
    old = await start(worker=False)
    file = {"filename": "a.bin", "content": bytes(range(256))}
    first = await old.send(**hello(subject="Grüße", attachments=[file]), idempotency_key="once")
    await send_many(old, 20)

    done = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-m", "mailsvc", "copy-db", target.replace("@", ":hunter2@")],
        env=environment(data_dir=tmp_path, secret_key=None),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "emails: 21" in done.stdout
    assert f"MAILSVC_SECRET_KEY    the same key, from {tmp_path / 'secret.key'}" in done.stdout
    assert "Copying" in done.stderr and "100%" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr

    new = await start(database_url=target)
    await drained(new)
    assert len(smtp.messages) == 21
    [message] = (m.parsed for m in smtp.messages if m.parsed["Subject"] == "Grüße")
    assert next(message.iter_attachments()).get_content() == file["content"]
    again = await new.send(**hello(subject="Grüße", attachments=[file]), idempotency_key="once")
    assert again.id == first.id
    with pytest.raises(ConfigError, match="different secret key"):
        await start(database_url=target, secret_key="another-secret-key-0123456789abcdefg")


async def test_every_table_is_copied_whatever_it_holds(mail, copy, in_source):
    await mail.stop()
    for table in table_copy.tables():
        if not in_source(f"SELECT 1 FROM {table.name}"):
            in_source(*sample_row(table))
    watcher = Watcher()
    copied = await copy(watcher)
    assert set(copied.rows) == {table.name for table in table_copy.tables()}
    assert all(copied.rows.values())
    assert watcher.done["copying"] == watcher.totals["copying"] == sum(copied.rows.values())
    assert watcher.done["checking"] == watcher.totals["checking"]


def sample_row(table):
    """An INSERT whose values fit the table's types, references and list of states."""
    checks = [str(c.sqltext) for c in table.constraints if hasattr(c, "sqltext")]
    values = {}
    for column in (c for c in table.columns if not c.nullable):
        states = [c.split("'")[1] for c in checks if c.startswith(f"{column.name} = '")]
        if isinstance(column.type, Integer | Boolean):
            values[column.name] = 1
        else:
            values[column.name] = b"\0\xff" if isinstance(column.type, LargeBinary) else "é"
        values[column.name] = states[0] if states else values[column.name]
    names, marks = ", ".join(f'"{name}"' for name in values), ", ".join("?" * len(values))
    return f"INSERT INTO {table.name} ({names}) VALUES ({marks})", *values.values()


async def test_the_source_can_neither_send_nor_accept_afterwards(mail, start, copy, clock, smtp):
    waiting = await mail.send(**hello(scheduled_at="2027-01-15T08:30:00Z"))
    await copy()
    clock.advance(HOUR)
    for service in (mail, await start()):
        with pytest.raises(UnavailableError, match="copy-db has sealed it"):
            await service.send(**hello())
        with pytest.raises(UnavailableError, match="copy-db has sealed it"):
            await service.queue.resume()
        assert (await service.queue.state()).paused == ["high", "normal", "bulk"]
        assert (await service.emails.get(waiting.id)).status == "queued"
    assert smtp.messages == []


async def test_mail_in_flight_is_waited_for_and_mail_taken_meanwhile_is_copied(
    mail, start, copy, smtp, target
):
    smtp.on("dot", hold := Hold(), times=1)
    flying = await mail.send(**hello(subject="flying"))
    await eventually(hold.reached.is_set)
    copying = asyncio.create_task(copy())
    await eventually(lambda: mail.settings.paused)
    late = await mail.send(**hello(subject="late"))
    assert not copying.done()
    hold.release()
    await copying

    new = await start(database_url=target)
    await reaches(new, late.id, "sent")
    assert (await new.emails.get(flying.id)).attempt_count == 1
    assert [message.parsed["Subject"] for message in smtp.messages] == ["flying", "late"]


async def test_mail_that_stays_in_flight_leaves_the_source_as_it_was(mail, copy, smtp):
    smtp.on("dot", hold := Hold(), times=1)
    await mail.queue.pause("bulk")
    await mail.send(**hello())
    await eventually(hold.reached.is_set)
    with pytest.raises(ConflictError, match=r"still in flight after 0\.1 s: 1"):
        await copy(wait=0.1)
    assert (await mail.queue.state()).paused == ["bulk"]
    hold.release()


async def test_a_pause_from_before_holds_in_the_copy(mail, start, copy, target):
    await mail.queue.pause("bulk")
    await copy()
    assert (await (await start(database_url=target)).queue.state()).paused == ["bulk"]


async def test_ids_carry_on_past_those_that_were_deleted(start, copy, target):
    old = await start(worker=False)
    ids = await send_many(old, 3, session_id="first")
    await sql(old, "DELETE FROM mailsvc_jobs WHERE id = 3")
    await old.emails.cancel(ids[0])
    await copy()

    new = await start(database_url=target, worker=False)
    fresh = await new.send(**hello(session_id="second"))
    [job] = (job for job in (await new.queue.state()).queue.messages if job.email_id == fresh.id)
    assert (job.id, job.session_db_id) == (4, 2)
    assert (await new.emails.cancel(fresh.id)).id == fresh.id


async def test_a_target_that_is_not_empty_is_refused(mail, start, copy, target):
    await start(database_url=target)
    with pytest.raises(ConflictError, match="not empty: mailsvc_cluster has rows"):
        await copy()
    await reaches(mail, (await mail.send(**hello())).id, "sent")


async def test_a_second_copy_is_refused_until_the_source_is_unsealed(
    mail, copy, postgres_server, database_url, clock
):
    await copy()
    with pytest.raises(ConflictError, match="copied already"):
        await copy(to=postgres_server.new_database("migrated"))
    assert await unseal(database_url, clock)
    assert (await mail.queue.resume()).paused == []
    await reaches(mail, (await mail.send(**hello())).id, "sent")


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("UPDATE mailsvc_contents SET data = data || 'x'", "mailsvc_contents .* contents differ"),
        ("UPDATE mailsvc_emails SET attempt_count = 7", "mailsvc_emails .* contents differ"),
        ("DELETE FROM mailsvc_jobs WHERE id = 1", "the source has 2 rows and the copy 1"),
    ],
)
async def test_a_copy_that_differs_is_undone(
    damage, complaint, start, copy, monkeypatch, postgres_server, target
):
    def copy_badly(source, conn, table, advance, really=table_copy.copy_table):
        really(source, conn, table, advance)
        if table is table_copy.tables()[-1]:
            conn.execute(text(damage))

    monkeypatch.setattr(table_copy, "copy_table", copy_badly)
    old = await start(worker=False)
    await send_many(old, 2)
    with pytest.raises(ConflictError, match=complaint):
        await copy()
    assert emails_in(postgres_server, target) == 0
    assert (await old.queue.state()).paused == []
    assert (await old.send(**hello())).status == "queued"


async def test_mail_that_gets_past_the_seal_is_noticed(mail, copy, in_source):
    def take_more():
        in_source("DROP TRIGGER mailsvc_sealed_mailsvc_jobs_insert")
        in_source("INSERT INTO mailsvc_jobs (payload) VALUES ('{}')")

    with pytest.raises(ConflictError, match=r"mailsvc_jobs .* has 1 rows and the copy 0"):
        await copy(Watcher(checking=take_more))


async def test_an_interrupted_copy_is_undone(start, copy, postgres_server, target):
    old = await start(worker=False)
    await old.send(**hello())
    copying = asyncio.create_task(copy(Watcher(checking=lambda: copying.cancel())))
    await asyncio.wait([copying])
    assert copying.cancelled()
    assert emails_in(postgres_server, target) == 0
    assert (await copy()).paused == frozenset()


async def test_a_row_that_postgresql_cannot_hold_is_named_by_its_table(start, copy, in_source):
    await start(worker=False)
    in_source("INSERT INTO mailsvc_jobs (payload) VALUES (?)", "a\0b")
    with pytest.raises(MailError, match="cannot copy mailsvc_jobs: invalid byte sequence"):
        await copy()


async def test_memory_does_not_grow_with_the_database(mail, copy, in_source):
    for number in range(80):
        in_source("INSERT INTO mailsvc_blobs VALUES (?, zeroblob(1000000))", str(number))
    try:
        copied = await copy(Watcher(copying=tracemalloc.start))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert copied.rows["mailsvc_blobs"] == 80
    assert peak < 30_000_000


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "give either TARGET"),
        (["postgresql://127.0.0.1/db", "--unseal"], "give either TARGET"),
        (["mysql://me:hunter2@127.0.0.1/db"], "the target must look like postgresql://"),
        (["--unseal", "--from", "absent.db"], "there is no database at"),
        (["--unseal", "--from", "postgresql://me:hunter2@127.0.0.1/db"], "must be a SQLite file"),
    ],
)
def test_wrong_arguments_are_explained(arguments, complaint, database_url, monkeypatch):
    monkeypatch.setattr("mailsvc.cli.copy_db.configure_logging", lambda level: None)
    done = CliRunner().invoke(
        main, ["copy-db", *arguments], env={"MAILSVC_DATABASE_URL": database_url}
    )
    assert done.exit_code != 0
    assert complaint in done.output
    assert "hunter2" not in done.output
