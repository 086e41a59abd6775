"""What is made of the odd things that devices send. `test_like_postfix` has many more."""

import random

import pytest

from tests.support.smtp import SmtpServer
from tests.support.smtp_client import MESSAGE
from tests.support.waiting import eventually, reaches

GREETINGS = MESSAGE.replace(b"Subject: Hi", "Subject: Grüße".encode())


async def arrived(smtp, count=1):
    await eventually(lambda: len(smtp.messages) >= count)
    return smtp.messages[count - 1]


def mail_commands(smtp):
    return [command for command in smtp.commands if command.startswith("MAIL")]


async def test_a_device_may_log_in_after_helo(ingress):
    client = await ingress.connect()
    codes = [(await client.say(line))[:3] for line in ("EHLO a", "HELO a", "AUTH LOGIN")]
    assert codes == ["250", "250", "334"]


async def test_requests_for_delivery_notices_are_taken_and_not_passed_on(ingress, smtp):
    client = await ingress.logged_in()
    lines = ("MAIL FROM:<a@example.com> RET=HDRS", "RCPT TO:<b@example.com> NOTIFY=FAILURE", "DATA")
    assert [(await client.say(line))[:3] for line in (*lines, MESSAGE + b".")] == [
        *("250", "250", "354", "250")
    ]
    await arrived(smtp)
    assert "RCPT TO:<b@example.com>" in smtp.commands
    assert "RET" not in mail_commands(smtp)[0]


async def test_an_optional_suppression_stops_a_message_with_list_unsubscribe(ingress):
    await ingress.mail.suppressions.add("ada@example.com", scope="optional")
    client, header = await ingress.logged_in(), b"List-Unsubscribe: <mailto:u@example.com>\r\n"
    assert "suppressed as" in await client.send(header + MESSAGE)
    assert "queued as" in await client.send(MESSAGE + header)


async def test_an_mbox_line_is_dropped_but_a_sentence_that_looks_like_one_is_kept(ingress, smtp):
    client = await ingress.logged_in()
    await client.send(b"From root Fri Jan 15 08:00:00 2027\r\n" + MESSAGE)
    message = await arrived(smtp)
    assert message.data.endswith(b"+0000\r\n" + MESSAGE)
    assert b"root" not in message.data

    await client.send(b"From today the toner is low\r\n")
    assert (await arrived(smtp, 2)).parsed.get_content() == "From today the toner is low\r\n"


async def test_a_missing_from_is_the_envelopes_and_is_signed(ingress, smtp):
    await ingress.mail.dkim.create("example.org")
    client = await ingress.logged_in()
    await client.send(b"Subject: Hi\r\n\r\nHello\r\n", sender="<scan@example.org>")
    message = (await arrived(smtp)).parsed
    assert message.get_all("From") == ["scan@example.org"]
    assert "d=example.org" in message["DKIM-Signature"]


async def test_with_no_default_sender_nothing_is_made_up(open_ingress):
    client = await (await open_ingress(from_=None)).logged_in()
    assert (await client.say("MAIL FROM:<root>")).startswith("553 5.1.7 sender: 'root'")
    reply = await client.send(b"Subject: Hi\r\n\r\nHello\r\n", sender="<>")
    assert reply.startswith("554 5.6.0 message: it names no sender")


@pytest.mark.parametrize(
    ("data", "declared", "passed_on"),
    [(GREETINGS, " SMTPUTF8", True), (GREETINGS, "", False), (MESSAGE, " SMTPUTF8", False)],
    ids=["declared", "not declared", "not needed"],
)
async def test_smtputf8_is_passed_on_after_a_restart(
    open_ingress, start, smtp, data, declared, passed_on
):
    client = await (await open_ingress(worker=False)).logged_in()
    await client.send(data, sender=f"<shop@example.com>{declared}")
    await start()
    assert (await arrived(smtp)).data.endswith(data)
    assert ("SMTPUTF8" in mail_commands(smtp)[0]) == passed_on


async def test_utf8_headers_still_go_to_a_server_without_smtputf8(open_ingress):
    with SmtpServer(smtputf8=False) as smtp:
        client = await (await open_ingress(smtp_url=smtp.url())).logged_in()
        await client.send(GREETINGS, sender="<shop@example.com> SMTPUTF8")
        assert (await arrived(smtp)).data.endswith(GREETINGS)
        assert "SMTPUTF8" not in mail_commands(smtp)[0]


async def test_a_lone_lf_ends_a_message_only_for_a_client_that_ends_commands_so(ingress, smtp):
    hidden = b"\nMAIL FROM:<boss@example.com>\nRCPT TO:<bo@example.com>\nDATA\nSubject: No\n\r\n"
    client = await ingress.logged_in()
    await client.send(MESSAGE + b"a\n." + hidden)
    assert b"boss@example.com" in (await arrived(smtp)).data

    client.writer.write(b"MAIL FROM:<>\nRCPT TO:<ada@example.com>\nDATA\n%b.\nQUIT\n" % MESSAGE)
    assert [(await client.reply())[:3] for _ in range(5)] == ["250", "250", "354", "250", "221"]
    assert len(await ingress.stored()) == 2


@pytest.mark.both_databases
async def test_a_huge_message_id_is_relayed_whole_and_its_bounce_is_matched(ingress, smtp):
    # Random, or PostgreSQL would compress it until it fits its index.
    id = "".join(map(chr, random.Random(1).sample(range(0x20000, 0x2A000), 900)))
    data = MESSAGE.replace(b"1@example.com", id.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aiosmtpd.smtp.SMTP.line_length_limit", 10_000)
        assert (await (await ingress.logged_in()).send(data)).startswith("250")
        assert (await arrived(smtp)).data.endswith(data)

    [email] = await ingress.stored()
    await reaches(ingress.mail, email.id, "sent")
    bounce = (
        b"Content-Type: multipart/report; report-type=delivery-status; boundary=b\r\n\r\n"
        b"--b\r\nContent-Type: message/delivery-status\r\n\r\nReporting-MTA: dns; example.com\r\n"
        b"\r\nFinal-Recipient: rfc822; ada@example.com\r\nAction: failed\r\nStatus: 5.1.1\r\n\r\n"
        b"--b\r\nContent-Type: message/rfc822\r\n\r\n%b\r\n--b--\r\n" % data
    )
    await ingress.mail.news.read_bounce(bounce)
    assert (await ingress.mail.emails.get(email.id)).last_event == "bounced"
