"""Accepting mail: one row, one job, idempotency, batches and schedules."""

import asyncio
from datetime import timedelta

import pytest

from mailsvc import ConflictError, InvalidRequestError, UnavailableError
from mailsvc.model import sharing
from mailsvc.model.clock import DAY, HOUR, MINUTE, to_datetime
from mailsvc.templating import derived_text
from tests.support.mail import HELLO, count_rows, drained, hello, send_many, sql
from tests.support.waiting import at_rest, reaches


async def test_a_send_stores_one_row_and_one_job_that_holds_its_id(start):
    mail = await start(worker=False)
    result = await mail.send(**HELLO)
    assert result.status == "queued"
    assert await sql(mail, "SELECT id, status FROM mailsvc_emails") == [(result.id, "queued")]
    assert await sql(mail, "SELECT payload FROM mailsvc_jobs") == [
        (f'{{"email_id":"{result.id}"}}',)
    ]


async def test_queued_mail_survives_a_restart_whole(start, smtp):
    first = await start(worker=False)
    file = {"filename": "Übersicht.pdf", "content": bytes(range(256)) * 2000}
    result = await first.send(
        **HELLO, html="<p>Hi</p>", headers={"X-Order": "7"}, attachments=[file]
    )
    await first.stop()
    mail = await start()
    record = await reaches(mail, result.id, "sent")
    [message] = smtp.messages
    [attached] = message.parsed.iter_attachments()
    assert (attached.get_filename(), attached.get_content()) == tuple(file.values())
    assert (message.parsed["X-Order"], message.parsed["Message-ID"]) == ("7", record.message_id)
    assert message.data == await mail.emails.raw(result.id)
    assert [(a.number, a.provider, a.outcome) for a in record.attempts] == [(1, "smtp", "sent")]
    assert record.recipients[0].reply.startswith("250")


async def test_each_mailbox_gets_one_copy_and_bcc_is_in_no_header(mail, smtp):
    await mail.send_inline(**HELLO, cc=" ADA@Example.COM ", bcc="info@straße.example.com")
    [message] = smtp.messages
    assert message.recipients == ["ada@example.com", "info@xn--strae-oqa.example.com"]
    assert b"info@" not in message.data


async def test_odd_characters_are_stored_alike_on_both_databases(mail, smtp):
    odd = "a\0b\ud83d"
    result = await mail.send_inline(
        **hello(subject=odd, text=odd), tags=[{"name": odd}], session_id=odd
    )
    record = await mail.emails.get(result.id)
    assert {record.subject, record.text, record.tags[0].name, record.session_id} == {"ab\ufffd"}
    assert smtp.messages[0].parsed["Subject"] == "ab\ufffd"


async def test_html_alone_gets_a_text_part_with_its_links(mail, smtp):
    await mail.send_inline(to="a@example.com", html='<a href="https://example.com/x">Open</a>')
    assert "https://example.com/x" in smtp.messages[0].parsed.get_body(["plain"]).get_content()


async def test_an_attachment_sent_to_many_is_stored_once(mail, smtp):
    await send_many(mail, 20, attachments=[{"filename": "a.bin", "content": b"same"}])
    await drained(mail)
    assert (await count_rows(mail, "blobs"), len(smtp.messages)) == (1, 20)


async def test_with_no_provider_nothing_is_stored(start):
    mail = await start(smtp_url=None)
    with pytest.raises(UnavailableError, match="MAILSVC_SMTP_URL"):
        await mail.send(**HELLO)
    assert await count_rows(mail, "emails") == await count_rows(mail, "jobs") == 0


async def test_a_repeat_under_one_key_gets_the_same_id_from_any_node(start, smtp):
    nodes = [await start(), await start()]
    results = await asyncio.gather(*(node.send(**HELLO, idempotency_key="k") for node in nodes * 8))
    await drained(nodes[0])
    assert (len({result.id for result in results}), len(smtp.messages)) == (1, 1)
    with pytest.raises(ConflictError) as refusal:
        await nodes[0].send(**hello(text="Other"), idempotency_key="k")
    assert refusal.value.name == "invalid_idempotent_request"


async def test_an_idempotency_key_lasts_a_day(mail, clock):
    first = await mail.send_inline(**HELLO, idempotency_key="k")
    clock.advance(DAY - 1)
    assert await mail.send_inline(**HELLO, idempotency_key="k") == first
    clock.advance(1)
    assert (await mail.send(**HELLO, idempotency_key="k")).id != first.id


async def test_a_repeat_is_answered_though_its_template_has_gone(mail):
    await mail.templates.put("hi", text="Hi")
    request = {"to": "a@example.com", "template": {"id": "hi"}, "idempotency_key": "k"}
    first = await mail.send(**request)
    await mail.templates.delete("hi")
    assert (await mail.send(**request)).id == first.id


async def test_a_batch_is_all_or_nothing_unless_permissive(mail):
    batch = [HELLO, hello(to="nobody"), hello(colour="red"), HELLO]
    with pytest.raises(InvalidRequestError, match=r"emails\[1\]: to"):
        await mail.send_batch(batch)
    assert await count_rows(mail, "emails") == 0
    result = await mail.send_batch(batch, permissive=True, idempotency_key="k")
    assert (len(result.data), [error.index for error in result.errors]) == (2, [1, 2])
    again = await mail.send_batch(batch, permissive=True, idempotency_key="k")
    assert ([r.id for r in again.data], again.errors) == (
        [r.id for r in result.data],
        result.errors,
    )


async def test_scheduled_mail_goes_at_its_time_and_is_dated_then(start, smtp, clock):
    mail = await start(queue_delivery=False)
    due = to_datetime(clock.now() + 10 * DAY)
    result = await mail.send(**HELLO, scheduled_at=due, expires_in=timedelta(minutes=5))
    assert (result.status, (await mail.emails.get(result.id)).last_event) == ("queued", "scheduled")
    clock.advance(10 * DAY - 1)
    await at_rest(mail)
    assert smtp.messages == []
    clock.advance(1)
    await reaches(mail, result.id, "sent")
    assert smtp.messages[0].parsed["Date"].datetime == due


async def test_mail_can_be_rescheduled_or_canceled_until_it_goes(mail, smtp, clock):
    later = to_datetime(clock.now() + HOUR)
    moved, canceled = await send_many(mail, 2, scheduled_at=later)
    await mail.emails.cancel(canceled)
    await mail.emails.cancel(canceled)
    await mail.emails.reschedule(moved, to_datetime(clock.now() + MINUTE))
    clock.advance(MINUTE)
    await reaches(mail, moved, "sent")
    for id in (moved, canceled):
        with pytest.raises(ConflictError, match="too late"):
            await mail.emails.reschedule(id, later)
    with pytest.raises(ConflictError, match="too late"):
        await mail.emails.cancel(moved)
    clock.advance(DAY)
    await at_rest(mail)
    record = await mail.emails.get(canceled)
    assert (record.status, record.recipients[0].status, len(smtp.messages)) == (
        "canceled",
        "canceled",
        1,
    )


async def test_late_mail_expires_and_a_replay_starts_its_time_again(mail, smtp, clock):
    await mail.queue.pause()
    [brief], [usual] = await send_many(mail, 1, expires_in="15m"), await send_many(mail, 1)
    clock.advance(15 * MINUTE)
    record = await reaches(mail, brief, "failed")
    assert (record.error, record.attempt_count) == ("expired", 0)
    assert (await mail.emails.get(usual)).status == "queued"
    clock.advance(5 * DAY)
    await reaches(mail, usual, "failed")
    await mail.queue.resume()
    await mail.emails.retry(brief)
    await reaches(mail, brief, "sent")
    assert len(smtp.messages) == 1


async def test_a_staging_copy_mails_only_who_is_allowed(start, smtp):
    mail = await start(allow_recipients="team.example, Boss@Example.com")
    result = await mail.send(**HELLO)
    record = await mail.emails.get(result.id)
    assert (result.status, await count_rows(mail, "jobs")) == ("suppressed", 0)
    assert "ALLOW_RECIPIENTS" in record.error
    everyone = ["a@team.example", "boss@example.com", "c@notteam.example", "d@team.example.org"]
    await mail.send_inline(**hello(to=everyone))
    assert smtp.messages[0].recipients == everyone[:2]
    assert not (await mail.send_test(to="customer@example.com")).ok
    assert len(smtp.messages) == 1


async def test_options_may_come_as_headers_and_are_not_sent_on(mail, smtp):
    headers = {
        "X-Mailsvc-Priority": "bulk",
        "x-mailsvc-session-id": "s",
        "X-Mailsvc-Expires-In": "2h",
    }
    record = await mail.emails.get((await mail.send_inline(**HELLO, headers=headers)).id)
    assert (record.priority, record.session_id, record.expires_in) == ("bulk", "s", "2h")
    assert b"mailsvc-" not in smtp.messages[0].data.lower()


async def test_a_row_left_without_a_job_gets_one_at_the_next_start(start, smtp):
    first = await start(worker=False)
    waiting, cut_off = await send_many(first, 2)
    await sql(first, "DELETE FROM mailsvc_jobs")
    await sql(first, "UPDATE mailsvc_emails SET status = 'sending' WHERE id = :id", id=cut_off)
    mail = await start()
    for id in (waiting, cut_off):
        await reaches(mail, id, "sent")
    assert len(smtp.messages) == 2


async def test_a_bare_request_becomes_one_row_and_its_job_holds_the_id(start, smtp):
    first = await start(worker=False)
    insert = "INSERT INTO mailsvc_jobs (payload) VALUES (:payload)"
    for payload in ('{"to": "a@example.com", "text": "Hi"}', '{"to": "a", "text": ""}', "{oops"):
        await sql(first, insert, payload=payload)
    mail, _ = await start(), await start()
    await drained(mail)
    [email] = (await mail.emails.list()).data
    assert (email.status, len(smtp.messages), await count_rows(mail, "jobs")) == ("sent", 1, 3)
    [(payload,)] = await sql(mail, "SELECT payload FROM mailsvc_jobs WHERE status = 'processed'")
    assert payload == f'{{"email_id":"{email.id}"}}'
    garbled, wrong = (await mail.queue.failed()).data
    assert "not valid JSON" in garbled.error
    assert "to: " in wrong.error


async def test_emails_are_listed_newest_first_by_any_filter(mail, clock):
    await mail.queue.pause()
    old = (await mail.send(**hello(subject="Größe 100%"), tags=[{"name": "k", "value": "v"}])).id
    clock.advance(HOUR)
    newer = await send_many(mail, 4, to="Bo <bo@example.com>", session_id="s")
    half_past = to_datetime(clock.now() - HOUR // 2)

    async def ids(**filters):
        return [email.id for email in (await mail.emails.list(**filters)).data]

    for wanted in (
        {"tag": "k"},
        {"tag": "k:v"},
        {"to": "ADA@example.com"},
        {"q": "%"},
        {"q": "größe"},
        {"q": "ADA@"},
        {"q": old},
        {"until": half_past},
    ):
        assert await ids(**wanted) == [old], wanted
    assert await ids(session_id="s") == await ids(since=half_past) == newer[::-1]
    assert await ids(status="sent") == await ids(tag="k:w") == await ids(q="mailbox") == []
    assert await ids(limit=2, after=newer[2]) == [newer[1], newer[0]]
    assert await ids(limit=2, before=newer[0]) == [newer[2], newer[1]]
    assert [(await mail.emails.list(limit=n)).has_more for n in (4, 5)] == [True, False]


@pytest.mark.parametrize("subject", ["", " ", None])
async def test_a_blank_subject_gives_way_to_the_templates(mail, subject):
    await mail.templates.put("note", subject="From the template", text="Hi")
    sent = await mail.send(to="ada@example.com", subject=subject, template={"id": "note"})
    assert (await mail.emails.get(sent.id)).subject == "From the template"


async def test_a_repeat_says_that_its_email_was_canceled(start):
    mail = await start(worker=False)
    first = await mail.send(**HELLO, idempotency_key="k")
    await mail.emails.cancel(first.id)
    again = await mail.send(**HELLO, idempotency_key="k")
    assert (again.id, again.status) == (first.id, "canceled")


async def test_a_repeat_says_that_its_email_failed(mail, clock):
    await mail.queue.pause()
    first = await mail.send_batch([hello(expires_in="1m")], idempotency_key="k")
    await reaches(mail, first.data[0].id, "failed", advancing=clock, by=MINUTE)
    again = await mail.send_batch([hello(expires_in="1m")], idempotency_key="k")
    assert again.data[0].status == "failed"


async def test_other_work_runs_between_the_derived_texts_of_a_batch(mail, monkeypatch):
    steps, derive = [], derived_text.text_from_html

    def derive_and_queue_other_work(html):
        steps.append("derived")
        asyncio.get_running_loop().call_soon(steps.append, "other work")
        return derive(html)

    monkeypatch.setattr(sharing, "_TURN_SECONDS", -1)
    monkeypatch.setattr(derived_text, "text_from_html", derive_and_queue_other_work)
    await mail.send_batch([hello(text=None, html="<p>Hi</p>")] * 3)
    assert steps == ["derived", "other work"] * 3


async def test_an_empty_template_file_sends_no_blank_mail(start, tmp_path):
    folder = tmp_path / "templates"
    folder.mkdir()
    files = {"empty.html": "", "magic_link.txt": "\n", "page.txt": "{# The subject says it. #}"}
    for name, text in files.items():
        (folder / name).write_text(text)
    mail = await start(templates_dir=folder)
    await mail.templates.put("saved", subject="Only a subject")

    for name in ("empty", "magic_link"):
        with pytest.raises(InvalidRequestError, match=f"template '{name}': its file is empty"):
            await mail.send(to="ada@example.com", template={"id": name})
    assert await count_rows(mail, "emails") == 0

    attached = [{"filename": "invoice.txt", "content": b"7"}]
    await mail.send(to="ada@example.com", template={"id": "empty"}, attachments=attached)
    for name in ("page", "saved"):
        await mail.send(to="ada@example.com", template={"id": name})
    assert await count_rows(mail, "emails") == 3
