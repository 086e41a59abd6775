"""Mail that cannot go says why, and stops saying so once it can."""

import pytest

from tests.support.mail import HELLO, hello, send_many, sql
from tests.support.ports import free_port
from tests.support.waiting import eventually, reaches


@pytest.fixture
async def mail(start, smtp):
    mail = await start(paused=True)
    await mail.providers.put("backup", backup(smtp))
    return mail


def backup(smtp, **changes):
    return {"host": "127.0.0.1", "port": smtp.port, "tls": "none"} | changes


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda providers: providers.delete("backup"), "deleted or unusable: backup"),
        (lambda providers: providers.update("backup", {"enabled": False}), "switched off: backup"),
        (lambda p: p.update("backup", {"from_domains": ["other.example"]}), "from_domains"),
    ],
    ids=["deleted", "off", "narrowed"],
)
async def test_mail_whose_provider_is_taken_away_says_so_until_it_is_back(
    mail, smtp, change, reason
):
    sent = await mail.send(**hello(providers=["backup"]))
    await change(mail.providers)
    await mail.queue.resume()

    record = await mail.emails.get(sent.id)
    assert (record.status, record.next_attempt_at) == ("queued", None)
    assert reason in record.error
    assert record.waiting_reason == record.error
    assert (await mail.emails.list()).data[0].error == record.error
    [group] = await eventually(mail.queue.stranded)
    assert (group.count, group.reason) == (1, record.error)

    async def job_error():
        return (await mail.queue.state()).queue.messages[0].error == record.error

    await eventually(job_error)
    await mail.providers.put("backup", backup(smtp))
    record = await reaches(mail, sent.id, "sent")
    assert (record.error, record.waiting_reason) == (None, None)
    assert await mail.queue.stranded() == []


async def test_paused_mail_names_the_pause_and_has_no_error(mail):
    record = await mail.emails.get((await mail.send(**HELLO)).id)
    assert record.waiting_reason == "the queue is paused for normal priority"
    assert record.error is None
    assert await mail.queue.stranded() == []


async def test_mail_that_was_never_tried_names_the_provider_that_is_down(start, clock):
    mail = await start(smtp_url=f"smtp://127.0.0.1:{free_port()}?tls=none")
    await send_many(mail, 5)

    async def is_down():
        return (await mail.providers.get("smtp"))["health"]["state"] == "down"

    await eventually(is_down)
    record = await mail.emails.get((await mail.send(**HELLO)).id)
    assert record.attempt_count == 0
    assert record.waiting_reason.startswith("smtp is down: ")


async def test_jobs_that_nothing_handles_are_counted(mail):
    await sql(mail, "INSERT INTO mailsvc_jobs (kind, payload) VALUES ('notification.sms', '{}')")
    [group] = await mail.queue.stranded()
    assert group.reason == "nothing is installed that handles 'notification.sms'"
