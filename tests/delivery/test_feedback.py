"""Later news, and the suppression list."""

import pytest

from mailsvc import ConflictError, InvalidRequestError, NotFoundError
from tests.support.mail import HELLO, hello
from tests.support.smtp import Hold
from tests.support.waiting import eventually, reaches


def report(message_id, action="failed", status="5.1.1", address="ada@example.com"):
    return (
        "From: MAILER-DAEMON@mx.example\r\nSubject: Delivery report\r\n"
        'Content-Type: multipart/report; report-type=delivery-status; boundary="b"\r\n\r\n'
        "--b\r\nContent-Type: message/delivery-status\r\n\r\nReporting-MTA: dns; mx.example\r\n\r\n"
        f"Final-Recipient: rfc822; {address}\r\nAction: {action}\r\nStatus: {status}\r\n\r\n"
        f"--b\r\nContent-Type: text/rfc822-headers\r\n\r\nMessage-ID: {message_id}\r\n\r\n--b--\r\n"
    ).encode()


@pytest.fixture
async def sent(mail):
    result = await mail.send_inline(**hello(cc="bo@example.com"))
    return await mail.emails.get(result.id)


async def suppressed(mail):
    return [(entry.email, entry.origin) for entry in (await mail.suppressions.list()).data]


async def test_a_bounce_message_finds_its_email_and_recipient(mail, api, sent):
    for _ in range(2):
        answer = await api.post(
            "/bounces", content=report(sent.message_id, address="ADA@example.com")
        )
        assert answer.json()["matched"]
    record = await mail.emails.get(sent.id)
    assert (record.status, record.last_event) == ("sent", "bounced")
    assert [recipient.status for recipient in record.recipients] == ["bounced", "sent"]
    assert [(event.type, event.address) for event in record.events] == [
        ("bounced", "ada@example.com")
    ]
    assert await suppressed(mail) == [("ada@example.com", "bounce")]


async def test_only_a_dead_mailbox_on_our_own_mail_is_suppressed(mail, sent):
    for message in (
        report(sent.message_id, "delayed", "4.4.1"),
        report(sent.message_id, status="5.2.2"),
        report(sent.message_id, address="stranger@example.com"),
        report("<never-ours@example.org>"),
        f"Auto-Submitted: auto-replied\r\nIn-Reply-To: {sent.message_id}\r\n\r\nAway".encode(),
    ):
        await mail.news.read_bounce(message)
    assert await suppressed(mail) == []
    assert [event.type for event in (await mail.emails.get(sent.id)).events] == [
        "delayed",
        "bounced",
    ]


def notice(message_id, text):
    return (
        "From: MAILER-DAEMON@mx.example\nSubject: Mail delivery failed\n\n"
        f"{text}\n\nMessage headers follow.\nMessage-ID: {message_id}\n"
    ).encode()


@pytest.mark.parametrize(
    ("status", "words", "dead"),
    [
        ("5.1.1", "550 5.7.1 IP address blocked", False),
        ("5.1.1", "552 5.2.2 Over quota", False),
        ("5.0.0", "550 User unknown", True),
    ],
)
async def test_the_servers_words_decide_a_suppression(mail, sent, status, words, dead):
    message = report(sent.message_id, status=f"{status}\r\nDiagnostic-Code: smtp; {words}")
    assert [event.suppressed for event in (await mail.feedback.read_bounce(message)).events] == [
        dead
    ]
    assert await suppressed(mail) == ([("ada@example.com", "bounce")] if dead else [])


@pytest.mark.both_databases
async def test_a_hard_bounce_suppresses_once_after_a_soft_one_with_the_same_words(mail):
    id = (await mail.send_inline(**hello(to="ada@example.com"))).id
    await mail.feedback.record(id, type="bounced")
    assert (await mail.suppressions.list()).data == []

    await mail.feedback.record(id, type="bounced", permanent=True)
    [suppression] = (await mail.suppressions.list()).data

    await mail.suppressions.remove(suppression.email)
    await mail.feedback.record(id, type="bounced", permanent=True)
    assert (await mail.suppressions.list()).data == []


async def test_a_plain_text_notice_suppresses_the_recipient_that_it_names(mail, sent):
    text = "We could not deliver to <bo@example.com>.\n550 5.1.1"
    await mail.feedback.read_bounce(notice(sent.message_id, text))
    assert await suppressed(mail) == [("bo@example.com", "bounce")]


async def test_a_notice_that_names_a_forwarding_address_is_recorded_and_suppresses_nobody(mail):
    sent = await mail.emails.get((await mail.send_inline(**HELLO)).id)
    text = "We could not deliver to <elsewhere@example.net>.\n550 5.1.1"
    result = await mail.feedback.read_bounce(notice(sent.message_id, text))
    assert [(event.type, event.address) for event in result.events] == [
        ("bounced", "ada@example.com")
    ]
    assert await suppressed(mail) == []


async def test_a_preview_shows_the_findings_and_stores_nothing(mail, api, sent):
    finding = {
        "type": "bounced",
        "address": "ada@example.com",
        "permanent": True,
        "dead_mailbox": True,
        "detail": "5.1.1",
    }
    for message_id in (sent.message_id, "<never-ours@example.org>"):
        answer = await api.post("/bounces/preview", content=report(message_id))
        assert answer.json() == {"findings": [finding]}
    assert await mail.emails.get(sent.id) == sent
    assert await suppressed(mail) == []


async def test_a_preview_finds_nothing_in_other_mail_and_refuses_an_empty_body(mail):
    assert (await mail.feedback.preview_bounce(b"Subject: Hi\n\nHi\n")).findings == []
    with pytest.raises(InvalidRequestError, match="body: "):
        await mail.feedback.preview_bounce(b" ")


@pytest.mark.parametrize(
    ("news", "origin"),
    [
        ({"type": "delivered"}, None),
        ({"type": "bounced"}, None),
        ({"type": "bounced", "permanent": True, "detail": "550 5.7.1 Blocked as spam"}, None),
        ({"type": "bounced", "permanent": True, "detail": "550 5.1.1 Unknown user"}, "bounce"),
        ({"type": "bounced", "permanent": True}, "bounce"),
        ({"type": "bounced", "permanent": True, "detail": "Mailbox full"}, "bounce"),
        ({"type": "bounced", "permanent": True, "detail": "550 5.1.1 Blocked"}, "bounce"),
        ({"type": "bounced", "permanent": True, "detail": "550 5.0.0 User unknown"}, None),
        ({"type": "complained"}, "complaint"),
    ],
)
async def test_an_event_is_recorded_on_its_recipient(mail, sent, news, origin):
    await mail.news.record(sent.id, address="bo@example.com", **news)
    record = await mail.emails.get(sent.id)
    assert (record.last_event, record.recipients[1].status) == (news["type"], news["type"])
    assert await suppressed(mail) == ([("bo@example.com", origin)] if origin else [])


async def test_a_late_delivery_notice_does_not_undo_a_complaint(mail, sent):
    for type in ("complained", "delivered"):
        await mail.news.record(sent.id, type=type, address="ada@example.com")
    record = await mail.emails.get(sent.id)
    assert (record.last_event, record.recipients[0].status) == ("complained", "complained")


@pytest.mark.parametrize("address", [None, "stranger@example.com"])
async def test_an_event_must_name_a_recipient(mail, sent, address):
    with pytest.raises(InvalidRequestError, match="address: "):
        await mail.news.record(sent.id, type="complained", address=address)


async def test_suppression_is_checked_again_before_sending(mail, smtp):
    await mail.queue.pause()
    alone, shared = await mail.send(**HELLO), await mail.send(**hello(cc="bo@example.com"))
    await mail.suppressions.add("ADA@EXAMPLE.COM", "asked by phone")
    await mail.queue.resume()
    record = await reaches(mail, alone.id, "suppressed")
    assert ("asked by phone" in record.error, record.attempt_count) == (True, 0)
    await reaches(mail, shared.id, "sent")
    assert [message.recipients for message in smtp.messages] == [["bo@example.com"]]


async def test_a_suppression_is_removed_by_address_or_id(mail):
    for name in (lambda entry: entry.id, lambda entry: "Ada@example.com"):
        entry = await mail.suppressions.add("ada@example.com")
        assert (await mail.suppressions.remove(name(entry))).id == entry.id
    with pytest.raises(NotFoundError):
        await mail.suppressions.remove("ada@example.com")
    assert (await mail.send_inline(**HELLO)).status == "sent"


async def test_news_that_comes_before_the_email_ends_is_not_lost(mail, smtp):
    smtp.on("rcpt", lambda to: "451 4.7.1 Greylisted" if to == "bo@example.com" else None, times=1)
    smtp.on("dot", hold := Hold(), times=1)
    id = (await mail.send(**hello(cc="bo@example.com"))).id
    await eventually(hold.reached.is_set)
    with pytest.raises(ConflictError, match="again shortly"):
        await mail.news.record(id, type="bounced", address="ada@example.com")
    hold.release()
    await reaches(mail, id, "queued")
    await mail.news.record(id, type="bounced", address="ada@example.com")
    await mail.queue.process()
    assert (await reaches(mail, id, "sent")).last_event == "bounced"


async def test_a_test_mail_suppresses_nobody(mail, smtp):
    smtp.on("rcpt", "550 5.1.1 No such user")
    assert not (await mail.send_test(to="ada@example.com")).ok
    assert await suppressed(mail) == []
