"""Retention and erasure do all the rest when an email's content is on a damaged page."""

import base64
import os

import pytest

from mailsvc.model.clock import DAY, HOUR, to_datetime
from mailsvc.model.errors import MailError
from tests.support.damage import LONG_TEXT, MARKER, damage
from tests.support.mail import count_rows, drained, send_many, sql
from tests.support.routing import add
from tests.support.waiting import eventually, reaches

ADA, BO = "ada@example.com", "bo@example.com"
ATTACHED = [{"filename": "a.txt", "content": base64.b64encode(LONG_TEXT.encode()).decode()}]
each_part = pytest.mark.parametrize(
    "fields", [{"text": LONG_TEXT}, {"attachments": ATTACHED}], ids=["body", "attachment"]
)


@pytest.fixture
def break_page(tmp_path):
    """Damages the page, and returns a function that puts it back."""
    file = tmp_path / "mailsvc.db"

    def break_page():
        whole = file.read_bytes()
        start = whole.index(MARKER) // 4096 * 4096
        damage(file)

        def repair():
            with file.open("r+b") as opened:
                opened.seek(start)
                opened.write(whole[start : start + 4096])

        return repair

    return break_page


async def sent_among_others(mail, **fields):
    await send_many(mail, 3, to=ADA)
    [id] = await send_many(mail, 1, **{"to": ADA} | fields)
    await send_many(mail, 3, to=ADA)
    await drained(mail)
    await mail.stop()
    return id


async def email_ids(mail):
    return [id for (id,) in await sql(mail, "SELECT id FROM mailsvc_emails")]


@pytest.mark.only_on("sqlite")
@each_part
async def test_retention_deletes_all_but_the_damaged_email_and_names_it(
    fields, start, clock, break_page, caplog
):
    id = await sent_among_others(await start(), **fields)
    repair = break_page()
    mail = await start(worker=False)
    clock.advance(400 * DAY)

    pruned = await mail.retention.run()

    assert (pruned.contents, pruned.emails, pruned.damaged) == (6, 6, 1)
    assert pruned.tallies, "the steps after the damaged one ran too"
    assert await email_ids(mail) == [id]
    assert f"run mailsvc doctor emails={id}" in caplog.text
    again = await mail.retention.run()
    assert (again.emails, again.damaged) == (0, 1)

    await mail.stop()
    repair()
    repaired = await (await start(worker=False)).retention.run()
    assert (repaired.emails, repaired.damaged) == (1, 0)


@pytest.mark.only_on("sqlite")
@each_part
@pytest.mark.parametrize("to", [[ADA], [ADA, BO]], ids=["theirs alone", "shared"])
async def test_an_erasure_does_the_rest_and_fails_for_the_damaged_email(
    fields, to, start, break_page, client_for
):
    id = await sent_among_others(await start(), to=to, **fields)
    break_page()
    mail = await start(worker=False)
    await mail.suppressions.add(ADA)
    api = client_for(mail)

    for deleted in (6, 0):
        answer = await api.post("/erasures", json={"address": ADA, "remove_suppression": True})
        assert answer.status_code == 500
        assert id in answer.json()["message"]
        assert f"{deleted} deleted, 0 redacted" in answer.json()["message"]
        assert await email_ids(mail) == [id]
        assert await count_rows(mail, "suppressions") == 0


@pytest.mark.only_on("sqlite")
async def test_repeating_an_erasure_by_id_fails_until_the_damaged_email_is_gone(start, break_page):
    mail = await start()
    await add(mail, "ada")
    id = await sent_among_others(mail, text=LONG_TEXT)
    repair = break_page()
    mail = await start(worker=False)
    for _ in range(2):
        with pytest.raises(MailError, match=f"incomplete.*{id}"):
            await mail.erasures.erase(recipient_id="ada")
    assert (await mail.erasures.erase(recipient_id="bo")).emails_deleted == 0

    await mail.stop()
    repair()
    mail = await start(worker=False)
    assert (await mail.erasures.erase(recipient_id="ada")).emails_deleted == 1
    assert await email_ids(mail) == []


@pytest.mark.only_on("sqlite")
async def test_a_worker_finishes_the_erasure_once_the_page_is_repaired(
    start, clock, break_page, caplog
):
    mail = await start()
    await add(mail, "ada")
    id = await sent_among_others(mail, text=LONG_TEXT)
    repair = break_page()
    mail = await start()
    with pytest.raises(MailError, match=f"incomplete.*{id}"):
        await mail.erasures.erase(recipient_id="ada")

    clock.advance(HOUR)
    await eventually(lambda: "erasure cannot delete damaged emails" in caplog.text)
    await mail.stop()
    repair()
    clock.advance(HOUR)
    mail = await start()
    await drained(mail)

    assert await email_ids(mail) == []
    erasures = "SELECT status, payload FROM mailsvc_jobs WHERE kind = 'erasure.finish'"
    assert await sql(mail, erasures) == [("processed", "{}")]


@pytest.mark.only_on("sqlite")
async def test_damage_found_after_the_answer_holds_up_no_other_waiting_email(
    start, clock, break_page, caplog
):
    mail = await start()
    waiting = {"to": [ADA, BO], "scheduled_at": to_datetime(clock.now() + DAY)}
    [broken] = await send_many(mail, 1, text=LONG_TEXT, **waiting)
    [whole] = await send_many(mail, 1, **waiting)
    assert (await mail.erasures.erase(address=ADA)).emails_unfinished == 2
    await mail.stop()
    break_page()

    mail = await start()
    clock.advance(DAY)
    await reaches(mail, whole, "sent")
    await reaches(mail, broken, "failed")

    def has_warned():
        clock.advance(HOUR)
        return f"run mailsvc doctor emails={broken}" in caplog.text

    await eventually(has_warned)
    assert await sql(mail, "SELECT email_id FROM mailsvc_contents") == [(broken,)]


@pytest.mark.only_on("postgresql")
async def test_a_body_that_lost_a_part_is_erased_like_any_other(
    start, postgres_server, database_url
):
    await sent_among_others(await start(), text=os.urandom(10_000).hex())
    parts = "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'mailsvc_contents'"
    table = postgres_server.sql(parts, database_url)
    kind = f"UPDATE pg_class SET relkind = '{{}}' WHERE oid = '{table}'::regclass"
    for step in (kind.format("r"), f"DELETE FROM {table} WHERE chunk_seq = 1", kind.format("t")):
        postgres_server.sql(step, database_url)
    mail = await start()
    assert (await mail.erasures.erase(address=ADA)).emails_deleted == 7
    assert await count_rows(mail, "contents") == 0
