"""An email whose stored content is damaged fails alone."""

import base64
import os
import sqlite3
from contextlib import closing

import pytest

from mailsvc.model.clock import DAY
from mailsvc.store.transaction import DAMAGED
from tests.support.damage import LONG_TEXT, damage, zero_page
from tests.support.mail import drained, hello, send_many, sql
from tests.support.waiting import reaches

ATTACHED = [{"filename": "a.txt", "content": base64.b64encode(LONG_TEXT.encode()).decode()}]


async def queued_among_others(start, **fields):
    mail = await start(worker=False)
    await send_many(mail, 3)
    id = (await mail.send(**hello(**fields))).id
    await send_many(mail, 3)
    await mail.stop()
    return id


async def failures(mail):
    await drained(mail)
    return await sql(mail, "SELECT id, status, error FROM mailsvc_emails WHERE status <> 'sent'")


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(
    "fields",
    [{"text": LONG_TEXT}, {"text": LONG_TEXT + " word" * 100_000}, {"attachments": ATTACHED}],
    ids=["body", "large body", "attachment"],
)
async def test_a_damaged_page_fails_its_email_and_no_other(fields, start, smtp, tmp_path):
    id = await queued_among_others(start, **fields)
    damage(tmp_path / "mailsvc.db")
    mail = await start()
    assert await failures(mail) == [(id, "failed", DAMAGED)]
    assert len(smtp.messages) == 6
    assert (await mail.emails.get(id)).error == DAMAGED

    await mail.queue.replay(all=True)
    await reaches(mail, (await mail.send(**hello())).id, "sent")
    assert await failures(mail) == [(id, "failed", DAMAGED)]


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("expired", [False, True])
async def test_damaged_sensitive_mail_ends_though_it_cannot_be_erased(
    expired, start, smtp, tmp_path, clock
):
    id = await queued_among_others(start, text=LONG_TEXT, sensitive=True, expires_in="1h")
    file = tmp_path / "mailsvc.db"
    with closing(sqlite3.connect(file)) as db:
        [[sealed]] = db.execute("SELECT data FROM mailsvc_contents WHERE email_id = ?", [id])
    # Of two neighbouring stretches, one lies within a page.
    whole = file.read_bytes()
    found = max(whole.find(sealed[at : at + 16]) for at in (15_000, 15_016))
    zero_page(file, found // 4096)
    clock.advance(DAY * expired)
    assert await failures(await start()) == [(id, "failed", DAMAGED)]
    assert len(smtp.messages) == 6


@pytest.mark.only_on("postgresql")
async def test_a_lost_part_of_a_body_fails_its_email_and_no_other(
    start, smtp, postgres_server, database_url
):
    id = await queued_among_others(start, text=os.urandom(10_000).hex())
    parts = "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'mailsvc_contents'"
    table = postgres_server.sql(parts, database_url)
    # The server lets nobody change such a table, unless it passes for an ordinary one.
    kind = f"UPDATE pg_class SET relkind = '{{}}' WHERE oid = '{table}'::regclass"
    for step in (kind.format("r"), f"DELETE FROM {table} WHERE chunk_seq = 1", kind.format("t")):
        postgres_server.sql(step, database_url)
    assert await failures(await start()) == [(id, "failed", DAMAGED)]
    assert len(smtp.messages) == 6
