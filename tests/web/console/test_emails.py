"""Finding an email, reading it, and acting on it and on the queue."""

import base64

import pytest

from mailsvc.model.clock import HOUR
from mailsvc.model.message import Attachment
from mailsvc.web.console import preview
from tests.support.waiting import at_rest, reaches

MESSAGE = {"to": "ada@example.com", "subject": "Private subject", "text": "Private text"}
LATER = "2027-02-01T00:00:00Z"


def subjects(page):
    return [cell.text_content().strip() for cell in page.find("//tbody/tr/td[2]")]


@pytest.fixture
async def failed(mail, smtp):
    smtp.on("dot", "554 5.6.0 Refused for its content", times=3)
    sent = (await mail.send_batch([MESSAGE] * 3)).data
    return [(await reaches(mail, each.id, "failed")).id for each in sent]


@pytest.mark.both_databases
async def test_search_by_recipient_subject_tag_and_status(mail, admin):
    tags = [{"name": "kind", "value": "receipt"}]
    await mail.send(to="ada@example.com", subject="Receipt", text="", tags=tags)
    await mail.send(
        to="nada@example.com", subject="For ada@example.com", text="", scheduled_at=LATER
    )
    await at_rest(mail)
    for query, expected in {
        "q=ADA@example.com": ["Receipt"],
        "q=ada@example.com&anywhere=1": ["For ada@example.com", "Receipt"],
        "q=recei": ["Receipt"],
        "tag=kind:receipt&q=&status=": ["Receipt"],
        "status=queued": ["For ada@example.com"],
        "q=nobody@example.com": [],
    }.items():
        assert subjects(await admin.open(f"/emails?{query}")) == expected, query


async def test_paging_keeps_the_search_and_comes_back(mail, admin):
    messages = [MESSAGE | {"subject": f"n{n}", "scheduled_at": LATER} for n in range(27)]
    await mail.send_batch([MESSAGE | {"to": "bo@example.com"}, *messages])
    first = await admin.open("/emails?q=ada@example.com")
    second = await admin.open(first.find("//a[@rel='next']/@href")[0].removeprefix("/admin"))
    assert subjects(second) == ["n1", "n0"]
    assert not second.find("//a[@rel='next']")
    back = await admin.open(second.find("//a[@rel='prev']/@href")[0].removeprefix("/admin"))
    assert subjects(back) == subjects(first)
    assert not back.find("//a[@rel='prev']")


async def test_an_email_shows_its_replies_and_source_and_can_be_retried(mail, admin, failed):
    page = await admin.open(f"/emails/{failed[0]}?view=source")
    assert "Attempt 1: failed" in page.text
    assert "554 5.6.0 Refused for its content" in page.text
    assert "Subject: Private subject" in page.text
    await admin.press(page, "Retry")
    await reaches(mail, failed[0], "sent")
    again = await admin.press(page, "Retry")
    assert again.status == 409
    assert "Only a failed email can be retried" in again.text


async def test_a_waiting_email_or_session_can_be_canceled(mail, admin):
    one = await mail.send(**MESSAGE, scheduled_at=LATER)
    other = await mail.send(**MESSAGE, scheduled_at=LATER, session_id="spring sale")
    await admin.press(f"/emails/{one.id}", "Cancel email")
    page = await admin.press("/queue", "Cancel session")
    assert page.notice == "Canceled 1 job of spring sale."
    assert {(await mail.emails.get(each.id)).status for each in (one, other)} == {"canceled"}


async def test_a_read_only_key_sees_timelines_but_no_content_or_controls(mail, reader, failed):
    await mail.send(**MESSAGE, scheduled_at=LATER, session_id="sale")
    for path in ("", "/emails", f"/emails/{failed[0]}?view=source", "/queue", "/queue/failed"):
        page = await reader.open(path)
        assert "Private" not in page.response.text, path
        assert page.find("//form[@method='post']/@action") == ["/admin/sign-out"], path
        for link in set(page.find("//a[starts-with(@href, '/admin')]/@href")):
            assert (await reader.client.get(link)).status_code == 200, link
    assert "554 5.6.0" in (await reader.open(f"/emails/{failed[0]}")).text
    assert subjects(await reader.open("/emails?q=Private")) == []


async def test_sensitive_mail_shows_no_content(mail, admin):
    file = {"filename": "Private.txt", "content": base64.b64encode(b"Private").decode()}
    sent = await mail.send(
        **MESSAGE, html="Private", attachments=[file], sensitive=True, scheduled_at=LATER
    )
    for part in ("", "?view=source", "/preview", "/raw", "/attachments/0"):
        assert "Private" not in (await admin.open(f"/emails/{sent.id}{part}")).response.text
    assert "Private" not in (await admin.open("/emails")).response.text


async def test_an_attachment_only_downloads(mail, admin):
    content = base64.b64encode(b"<script>alert(1)</script>").decode()
    file = {"filename": 'résumé "1".html', "content": content, "content_type": "text/html"}
    sent = await mail.send(**MESSAGE, attachments=[file])
    answer = await admin.client.get(f"/admin/emails/{sent.id}/attachments/0")
    assert answer.content == b"<script>alert(1)</script>"
    assert answer.headers["content-type"] == "application/octet-stream"
    assert answer.headers["x-content-type-options"] == "nosniff"
    disposition = "attachment; filename*=UTF-8''r%C3%A9sum%C3%A9%20%221%22.html"
    assert answer.headers["content-disposition"] == disposition


def test_a_preview_inlines_only_images_and_only_so_many():
    def file(id, content_type, content):
        return Attachment(filename=id, content_type=content_type, content=content, content_id=id)

    files = [file("a@b", "image/png", b"x" * 3_000_000), file("page", "text/html", b"<p>")]
    shown = preview.document('<img src="cid:page">' + '<img src="CID:a%40b">' * 100, files)
    assert '"cid:page"' in shown
    assert 0 < shown.count("data:image/png;base64,") < 10


async def test_dead_letters_are_replayed_and_purged_in_bulk(mail, admin, failed):
    letters = {letter.email_id: letter.id for letter in (await mail.queue.failed()).data}
    assert (await admin.press("/queue/failed", "Replay selected")).status == 422
    await admin.press("/queue/failed", "Purge", ids=[letters[failed[0]]])
    page = await admin.press("/queue/failed", "Replay all")
    assert page.notice == "Replayed 2 dead letters."
    for id in failed[1:]:
        await reaches(mail, id, "sent")
    assert (await mail.emails.get(failed[0])).status == "failed"


async def test_the_queue_pauses_resumes_and_retries_now(mail, admin, smtp):
    await admin.press("/queue", "Pause", priority="bulk")
    assert "The queue is paused for bulk" in (await admin.open("")).text
    await admin.press("/queue", "Resume")
    smtp.on("dot", "451 4.3.0 Later", times=1)
    sent = await mail.send(**MESSAGE, priority="bulk")
    await at_rest(mail)
    assert "451 4.3.0 Later" in (await admin.open("/queue")).text
    await admin.press("/queue", "Process now")
    await reaches(mail, sent.id, "sent")


async def test_the_overview_charts_each_hour_and_asks_for_a_person(mail, admin, failed, clock):
    clock.advance(HOUR)
    await reaches(mail, (await mail.send(**MESSAGE)).id, "sent")
    page = await admin.open("")
    assert "3 dead letters to replay or purge" in page.text
    assert page.find("//g/title/text()")[-2:] == [
        "From 15 Jan, 08:00 UTC: 0 sent, 3 failed",
        "From 15 Jan, 09:00 UTC: 1 sent, 0 failed",
    ]
    assert page.find("//rect[@class='failed']/@height")[-2] == "75.0%"
    assert len((await admin.open("?span=30d")).find("//g")) == 30


async def test_mail_whose_provider_was_deleted_is_explained_until_it_is_canceled(mail, admin):
    await mail.providers.put("backup", host="127.0.0.1", tls="none")
    sent = await mail.send(**MESSAGE, providers=["backup"], scheduled_at=LATER)
    await mail.providers.delete("backup")
    reason = "it is limited to providers that are deleted or unusable: backup"
    assert f"1 waiting job cannot go: {reason}" in (await admin.open("")).text
    assert reason in (await admin.open(f"/emails/{sent.id}")).text
    await mail.emails.cancel(sent.id)
    assert reason not in (await admin.open("")).text


async def test_a_suppressed_email_says_why_and_can_be_retried_once_that_is_lifted(mail, admin):
    await mail.suppressions.add("ada@example.com", "<b>Asked</b>")
    id = (await mail.send(to="ada@example.com", subject="Hi", text="Hi")).id
    page = await admin.open(f"/emails/{id}")
    assert "ada@example.com is on the suppression list" in page.text
    [link] = page.find("//a[.='Open the suppression']/@href")
    assert "<b>Asked</b>" in (await admin.open(link.removeprefix("/admin"))).text
    assert "still suppressed" in (await admin.press(page, "Retry")).text
    await mail.suppressions.remove("ada@example.com")
    page = await admin.open(f"/emails/{id}")
    assert "no longer on the suppression list" in page.text
    await admin.press(page, "Retry")
    await reaches(mail, id, "sent")


async def test_a_partly_sent_email_says_so_and_a_search_shows_that_persons_status(
    mail, admin, smtp
):
    ada, bo, cy = (f"{name}@example.com" for name in ("ada", "bo", "cy"))
    smtp.on("rcpt", lambda to: "550 5.7.1 Not now" if to == bo else None)
    id = (await mail.send_inline(to=[ada, bo, cy], subject="Hi", text="Hi")).id
    await mail.feedback.record(id, type="delivered", address=ada)

    async def badges(*searches):
        pages = [await admin.open(f"/emails?q={words}") for words in searches]
        return [page.find("//td/span[contains(@class, 'badge')]/text()")[0] for page in pages]

    assert await badges("", ada, bo, cy) == ["Partly sent", "Delivered", "Failed", "Sent"]
    page = await admin.open(f"/emails/{id}")
    assert "Partly sent" in page.text
    smtp.reset()
    await admin.press(page, "Retry those missed")
    await reaches(mail, id, "sent")
    assert smtp.messages[-1].recipients == [bo]
    assert await badges("", bo) == ["Delivered", "Sent"]
