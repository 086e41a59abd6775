"""What retention deletes, what it leaves, and what that costs."""

import asyncio
import sqlite3

import pytest
from sqlalchemy import event

from mailsvc.model.clock import DAY, HOUR, to_datetime
from mailsvc.model.errors import ConflictError
from mailsvc.operations.retention import prune as retention
from mailsvc.operations.retention.prune import Pruned, Retention
from mailsvc.operations.retention.queries import delete_emails_if_ended, erase_contents_if_ended
from tests.support.mail import count_rows, drained, hello, send_many, sql
from tests.support.waiting import reaches

FILE = [{"filename": "a.txt", "content": "aGk="}]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(retention, "_BATCH", 3)
    monkeypatch.setattr(retention, "_MOST_GROWTH", 1)


async def counts(mail, *tables):
    return [await count_rows(mail, table) for table in tables]


@pytest.mark.both_databases
async def test_each_part_goes_at_its_own_age(mail, clock, small_batches):
    tags = [{"name": "kind", "value": "receipt"}]
    ids = await send_many(mail, 7, attachments=FILE, tags=tags, session_id="import")
    await mail.send(**hello(), idempotency_key="once")
    await drained(mail)
    sent_at = clock.now()

    async def pruned_at(age):
        clock.set(sent_at + age)
        return await mail.retention.run()

    assert await pruned_at(DAY - 1) == Pruned()
    assert await pruned_at(7 * DAY) == Pruned(idempotency_keys=1)
    assert await pruned_at(30 * DAY) == Pruned(jobs=8)
    assert await pruned_at(30 * DAY + 1) == Pruned(contents=8)
    record = await mail.emails.get(ids[0])
    assert (record.erased, record.status, len(record.attempts)) == (True, "sent", 1)
    assert await counts(mail, "blobs", "blob_uses") == [0, 0]
    assert await pruned_at(90 * DAY) == Pruned(tallies=1)
    assert await pruned_at(90 * DAY + 1) == Pruned(emails=8, sessions=1)
    assert not any(await counts(mail, "emails", "email_recipients", "attempts", "tags", "jobs"))


async def test_unfinished_mail_is_never_touched_and_ages_from_its_end(
    mail, smtp, clock, small_batches
):
    later = to_datetime(clock.now() + 200 * DAY)
    waiting = await send_many(mail, 4, scheduled_at=later, attachments=FILE, session_id="s")
    [gone] = await send_many(mail, 1, attachments=FILE, session_id="s")
    await reaches(mail, gone, "sent")

    clock.advance(199 * DAY)
    assert (await mail.retention.run()).emails == 1
    clock.advance(DAY)
    await drained(mail)
    assert await mail.retention.run() == Pruned()

    assert [m.parsed.get_payload()[1].get_content() for m in smtp.messages] == ["hi"] * 5
    record = await mail.emails.get(waiting[0])
    assert (record.erased, record.session_id) == (False, "s")


@pytest.mark.both_databases
async def test_a_dead_letter_lives_as_long_as_it_can_be_replayed(mail, smtp, clock):
    smtp.on("rcpt", "550 5.7.1 no", times=3)
    replayed, left = await send_many(mail, 2)
    await mail.send(**hello(sensitive=True))
    await sql(
        mail, "INSERT INTO mailsvc_jobs (payload, created_at) VALUES ('[]', :t)", t=clock.now()
    )
    assert (await drained(mail, advancing=clock)).total_failed == 4

    clock.advance(29 * DAY)
    assert (await mail.retention.run()).dead_letters == 0
    assert (await mail.queue.replay(ids=[replayed])).replayed == 1
    await reaches(mail, replayed, "sent")
    clock.advance(2 * DAY)
    pruned = await mail.retention.run()

    assert (pruned.dead_letters, pruned.contents) == (3, 1)
    assert (await mail.queue.failed()).data == []
    with pytest.raises(ConflictError, match="erased"):
        await mail.emails.retry(left)


@pytest.mark.both_databases
async def test_mail_replayed_after_it_was_chosen_keeps_its_content(mail, smtp, clock):
    smtp.on("rcpt", "550 5.7.1 no", times=1)
    [id] = await send_many(mail, 1)
    await drained(mail)
    clock.advance(DAY)
    await mail.queue.pause()
    await mail.emails.retry(id)

    for query in (erase_contents_if_ended, delete_emails_if_ended):
        assert await mail.core.database.write(query, [id], clock.now()) == (0, 0)

    await mail.queue.resume()
    assert (await reaches(mail, id, "sent")).text == "Hi"


async def test_the_live_settings_apply_and_no_part_outlives_its_email(mail, clock):
    await mail.settings.update(keep_emails="1h")
    await send_many(mail, 1, attachments=FILE)
    await drained(mail)
    clock.advance(HOUR + 1)

    assert await mail.retention.run() == Pruned(jobs=1, contents=1, emails=1)
    assert await counts(mail, "blobs", "audit") == [0, 1]
    clock.advance(365 * DAY)
    assert (await mail.retention.run()).audit_entries == 1


async def test_keys_that_hold_for_ever_stay_and_sessions_with_no_mail_go(mail, clock):
    await sql(mail, "INSERT INTO mailsvc_idempotency VALUES ('', 'k', '', NULL, '{}')")
    await sql(mail, "INSERT INTO mailsvc_sessions (label) VALUES ('unused')")
    clock.advance(1000 * DAY)

    assert await mail.retention.run() == Pruned(sessions=1)


@pytest.mark.both_databases
async def test_a_notification_keeps_its_session_until_it_goes_itself(mail, clock):
    await mail.recipients.put("ada", name="Ada")
    await mail.notify(topic="a", to=["ada"], title="Hi", session_id="s")
    await drained(mail)

    for days, left in ((89, 1), (2, 0)):
        clock.advance(days * DAY)
        await mail.retention.run()
        assert await counts(mail, "notifications", "inbox", "sessions") == [left] * 3


async def test_the_router_is_asked_until_it_has_nothing_left(mail, clock):
    answers, asked = [200, 17, 0], []

    def prune(conn, before, most):
        asked.append(before)
        return answers.pop(0)

    assert (await Retention(mail.core, prune).run()).router_rows == 217
    assert asked == [clock.now() - 90 * DAY] * 3


@pytest.mark.both_databases
async def test_mail_flows_while_two_processes_prune_at_once(start, smtp, clock, small_batches):
    one, two = await start(), await start()
    await send_many(one, 20, attachments=FILE)
    await drained(one)
    clock.advance(91 * DAY)

    first, second, _ = await asyncio.gather(
        one.retention.run(), two.retention.run(), send_many(two, 20, attachments=FILE)
    )

    assert (await drained(one)).total_failed == 0
    assert first.emails + second.emails == 20
    assert len(smtp.messages) == 40
    assert await counts(one, "emails", "contents", "blobs") == [20, 20, 1]


async def test_a_run_costs_the_same_however_long_the_history(mail, clock, tmp_path):
    """Counts the steps that SQLite takes to run again what retention asked of it."""

    async def steps():
        asked, taken = [], []

        def note(conn, cursor, statement, values, *_):
            asked.append((statement, values))

        for engine in mail.core.database.backend.engines:
            event.listen(engine, "before_cursor_execute", note)
        assert await mail.retention.run() == Pruned()
        for engine in mail.core.database.backend.engines:
            event.remove(engine, "before_cursor_execute", note)
        database = sqlite3.connect(tmp_path / "mailsvc.db")
        database.set_progress_handler(lambda: taken.append(1), 1)
        for statement, values in asked:
            if statement.startswith("SELECT"):
                database.execute(statement, values).fetchall()
        database.close()
        return len(taken)

    async def grow(count):
        """Leaves old mail that has lost its content, and new mail that has it."""
        await send_many(mail, count, session_id="s")
        await drained(mail)
        clock.advance(32 * DAY)
        await mail.retention.run()
        await send_many(mail, count, session_id="s")
        await drained(mail)

    await grow(2)
    short = await steps()
    await grow(100)

    assert await steps() < short * 1.2
