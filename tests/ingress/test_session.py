"""What an SMTP client is told, and what is stored and relayed."""

import re

import pytest
from aiosmtpd.smtp import SMTP

from mailsvc.model import limits
from mailsvc.model.errors import StoreError
from tests.support.processes import ADMIN_KEY
from tests.support.smtp_client import MESSAGE
from tests.support.waiting import eventually

RECEIVED = re.compile(rb"Received: .*?\r\n(?![ \t])", re.DOTALL)


@pytest.mark.both_databases
async def test_a_message_is_recorded_and_relayed_byte_for_byte(ingress, smtp, monkeypatch):
    monkeypatch.setattr(SMTP, "line_length_limit", 1_000_000)  # Of the provider's server.
    key = await ingress.mail.keys.create(name="shop", permission="sending_access")
    message = MESSAGE + b"caf\xe9 \xff\r\n.dot\r\n.\r\n" + b"x" * 300_000 + b"\r\n"
    private = b"Bcc: bo@example.com\r\nX-Mailsvc-Priority: high\r\n"
    client = await ingress.logged_in(key.token)
    reply = await client.send(
        private + message.replace(b"\n.", b"\n.."),
        sender="<bounces@example.com> BODY=8BITMIME",
        to=["ada@example.com", "bo@example.com"],
    )

    [email] = (
        await ingress.mail.emails.list(caller=ingress.mail.keys.authenticate(key.token))
    ).data
    assert reply == f"250 2.0.0 Ok: queued as {email.id}"
    assert (email.subject, email.bcc, email.priority) == ("Hi", ["bo@example.com"], "high")
    [arrived] = await eventually(lambda: smtp.messages)
    assert arrived.sender == "bounces@example.com"
    assert arrived.recipients == ["ada@example.com", "bo@example.com"]
    received = RECEIVED.match(arrived.data)[0]
    assert arrived.data == received + message
    assert re.fullmatch(
        rf"Received: from app.example.com \(\[127.0.0.1\]\) by \S+ \(mailsvc\) with ESMTPA "
        rf"id {email.id}; Fri, 15 Jan 2027 08:00:00 \+0000",
        " ".join(received.decode().split()),
    )


async def test_pipelined_commands_and_messages_are_answered_in_order(ingress):
    client = await ingress.logged_in()
    one = b"MAIL FROM:<>\r\nRCPT TO:<a@>\r\nrcpt to: ada@example.com\r\nDATA\r\n%b.\r\n" % MESSAGE
    client.writer.write(one * 2 + b"QUIT\r\n")

    codes = [(await client.reply())[:3] for _ in range(12)]
    assert codes == ["250", "553", "250", "354", "250"] * 2 + ["221", ""]
    assert len(await ingress.stored()) == 2


async def test_nobody_sends_without_a_key_that_may(open_ingress, caplog):
    ingress = await open_ingress(smtp_trust="10.0.0.0/8")
    reader = await ingress.mail.keys.create(name="grafana", permission="read_only")
    client = await ingress.connect()

    assert (await client.log_in("wrong")).startswith("535 5.7.8")
    assert await client.log_in(reader.token) == "535 5.7.8 a read_only key may not send"
    assert (await client.say("MAIL FROM:<shop@example.com>")).startswith("530 5.7.0")
    assert (await client.say("RCPT TO:<ada@example.com>")).startswith("503")
    assert (await client.say("DATA")).startswith("503")
    assert (await client.say(ADMIN_KEY)).startswith("500")
    assert (await client.log_in("")).startswith("535")
    assert [(await client.reply())[:3] for _ in range(2)] == ["421", ""]
    assert ADMIN_KEY.upper() not in caplog.text.upper()
    assert reader.token not in caplog.text


async def test_a_trusted_network_needs_no_key(open_ingress):
    client = await (await open_ingress(smtp_trust="127.0.0.0/8")).connect()
    await client.say("HELO printer")
    assert (await client.send()).startswith("250")


async def test_revoking_a_key_stops_a_connection_that_is_logged_in(ingress):
    key = await ingress.mail.keys.create(name="shop", permission="sending_access")
    client = await ingress.logged_in(key.token)
    await client.begin()
    await ingress.mail.keys.revoke(key.id)

    assert (await client.say(MESSAGE + b".")).startswith("530")
    assert (await client.say("MAIL FROM:<shop@example.com>")).startswith("530")
    assert await ingress.stored() == []


async def test_a_key_over_its_rate_is_told_to_come_back(ingress, clock):
    key = await ingress.mail.keys.create(name="shop", permission="sending_access", rate="1/m")
    client = await ingress.logged_in(key.token)

    assert (await client.send()).startswith("250")
    assert (await client.say("MAIL FROM:<shop@example.com>")).startswith("451 4.7.0")
    clock.advance(60_000)
    assert (await client.send()).startswith("250")


async def test_bad_input_gets_its_code_and_stores_nothing(ingress):
    client = await ingress.logged_in()
    for line, reply in [
        ("MAIL", "501"),
        ("MAIL TO:<shop@example.com>", "501"),
        ("MAIL FROM:<shop@>", "553 5.1.7 sender: 'shop@' is not an email address"),
        (b"MAIL FROM:<\xff\r@example.com>", "553"),
        ("MAIL FROM:<shop@example.com> SIZE=99999999999", "552 5.3.4"),
        ("MAIL FROM:<shop@example.com> SIZE=²", "555"),
        ("X" * 100_000, "500"),
        ("MAIL FROM:<shop@example.com> AUTH=<> SMTPUTF8", "250"),
        ("MAIL FROM:<shop@example.com>", "503"),
        ("RCPT TO:<>", "553 5.1.3"),
        ("RCPT TO:<a@example.com, b@example.com>", "553 5.1.3"),
        ("RCPT TO:<ada@example.com> COLOR=red", "555"),
        ("DATA", "503"),
        *[(f"RCPT TO:<用户{number}@example.com>", "250") for number in range(100)],
        ("RCPT TO:<ada@example.com>", "452 4.5.3"),
        ("RSET", "250"),
        ("DATA", "503"),
    ]:
        assert (await client.say(line)).startswith(reply), line
    for data, reply in [
        (b"X-Mailsvc-Priority: now\r\n" + MESSAGE, "554 5.6.0 headers.x-mailsvc-priority"),
        (b"Received: by a relay\r\n" * 51 + MESSAGE, "554 5.4.6"),
        (MESSAGE + b"x" * limits.REQUEST_BYTES + b"\r\n", "552 5.3.4 A message may be at most"),
    ]:
        assert (await client.send(data)).startswith(reply)
    understated = await client.send(b"x" * limits.REQUEST_BYTES + b"\r\n", sender="<> SIZE=10")
    assert understated.startswith("552 5.3.4")
    assert await ingress.stored() == []
    assert (await client.send()).startswith("250")


async def test_no_provider_is_a_temporary_failure(open_ingress):
    ingress = await open_ingress(smtp_url=None)
    assert (await (await ingress.logged_in()).send()).startswith("451 4.3.5")
    assert await ingress.stored() == []


@pytest.mark.parametrize("fault", [StoreError("db.internal is full"), RuntimeError("db.internal")])
async def test_a_fault_in_the_transaction_is_a_temporary_failure(ingress, fault):
    def fail(conn, events):
        raise fault

    observers = ingress.mail.parts.lifecycle.observers
    client = await ingress.logged_in()
    observers.append(fail)
    reply = await client.send()
    observers.remove(fail)

    assert reply.startswith("451 4.3.0")
    assert "db.internal" not in reply
    assert await ingress.stored() == []
    assert (await client.send()).startswith("250")


async def test_inline_the_reply_tells_what_the_provider_said(open_ingress, smtp):
    ingress = await open_ingress(queue_delivery=False)
    client = await ingress.logged_in()
    assert (await client.send()).startswith("250 2.0.0 Ok: sent as ")
    assert len(smtp.messages) == 1

    smtp.on("dot", "554-5.6.0 Nö\r\n554 5.6.0 thanks")
    reply = await client.send()
    failed, _ = await ingress.stored()
    assert reply.startswith(f"554 5.0.0 email {failed.id} failed: ")
    assert reply.endswith("thanks")
    assert failed.status == "failed"


async def test_with_no_durable_store_the_client_keeps_what_failed_for_now(open_ingress, smtp):
    client = await (await open_ingress(database_url="sqlite:///:memory:", retries=0)).logged_in()
    smtp.on("dot", "451 4.3.0 Later", times=1)
    smtp.on("dot", "554 5.6.0 Never", times=1)

    assert [(await client.send())[:3] for _ in range(3)] == ["451", "554", "250"]
