"""One message's conversation: results per recipient, extensions, and the bytes on the wire."""

import asyncio
import dataclasses
import random

import pytest

from mailsvc.model.message import Address
from mailsvc.providers.contract import Fault, Stage
from mailsvc.providers.smtp import connection
from mailsvc.testing.conformance import outgoing
from tests.support.smtp import DROP, Hold

ADA, BO, CY, YONGHU = "ada@example.com", "bo@example.com", "cy@example.com", "用户@example.com"


def faults(results):
    return {to: result.fault for to, result in results.items()}


def refuse(address, reply):
    return lambda to: reply if to == address else None


def raw(data, **changes):
    return dataclasses.replace(outgoing(), data=data, **changes)


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("550 5.1.1 No such user", Fault.NO_SUCH_MAILBOX),
        ("451 4.3.0 Try later", Fault.RECIPIENT_FOR_NOW),
        ("550 5.7.1 Refused by policy", Fault.RECIPIENT_FOR_GOOD),
        ("550 5.1.8 Bad sender's system address", Fault.SENDER),
    ],
)
async def test_one_refused_recipient_does_not_hold_up_the_others(
    either_server, provide, reply, fault
):
    either_server.on("rcpt", refuse(BO, reply))
    results = await provide(either_server.fields()).send(outgoing(ADA, BO, CY))
    assert faults(results) == {ADA: None, BO: fault, CY: None}
    assert (results[BO].reply, results[BO].stage) == (reply, Stage.RECIPIENT)
    assert [message.recipients for message in either_server.messages] == [[ADA, CY]]


@pytest.mark.parametrize(
    ("stage", "action", "fault"),
    [
        ("data", "451 4.3.0 Try later", Fault.MESSAGE_FOR_NOW),
        ("data", DROP, Fault.PROVIDER),
        ("data", "250 Ok", Fault.PROVIDER),
        ("dot", "554 5.2.0 STOREDRV.Submission.Exception:SendAsDeniedException", Fault.SENDER),
        ("dot", "554 Message rejected: Email address is not verified.", Fault.SENDER),
        ("dot", "421 4.3.2 Going down", Fault.PROVIDER),
        ("dot", DROP, Fault.UNCONFIRMED),
        ("dot", "Thanks!", Fault.UNCONFIRMED),
        ("dot", "354 More", Fault.UNCONFIRMED),
    ],
)
async def test_a_refusal_stands_when_data_then_fails(either_server, provide, stage, action, fault):
    either_server.on("rcpt", refuse(BO, "550 5.1.1 No such user"))
    either_server.on(stage, action)
    results = await provide(either_server.fields()).send(outgoing(ADA, BO))
    assert faults(results) == {ADA: fault, BO: Fault.NO_SUCH_MAILBOX}
    assert results[ADA].stage is Stage.DATA


async def test_a_421_among_the_recipients_is_for_all_who_were_not_refused(either_server, provide):
    either_server.on("rcpt", {ADA: "550 5.1.1 No such user", CY: "421 4.3.2 Going down"}.get)
    results = await provide(either_server.fields()).send(outgoing(ADA, BO, CY))
    assert faults(results) == {ADA: Fault.NO_SUCH_MAILBOX, BO: Fault.PROVIDER, CY: Fault.PROVIDER}


@pytest.mark.parametrize("stage", ["mail", "rcpt", "data", "dot"])
async def test_the_connection_serves_on_after_a_refusal(either_server, provide, stage):
    either_server.on(stage, "451-4.3.0 Not\r\n451 4.3.0 now", times=2)
    provider = provide(either_server.fields())
    for _ in range(2):
        assert (await provider.send(outgoing(ADA)))[ADA].reply == "451 4.3.0 Not 4.3.0 now"
    assert faults(await provider.send(outgoing(BO))) == {BO: None}
    assert [message.recipients for message in either_server.messages] == [[BO]]
    assert either_server.connections == 1


async def test_a_354_with_no_recipient_gets_no_message(serve, provide):
    server = serve()
    server.on("rcpt", "550 5.1.1 No such user\r\n354 Go ahead", times=1)
    provider = provide(server.fields())
    assert faults(await provider.send(outgoing(ADA))) == {ADA: Fault.NO_SUCH_MAILBOX}
    assert faults(await provider.send(outgoing(BO))) == {BO: None}
    assert (len(server.messages), server.connections) == (1, 2)


@pytest.mark.parametrize("stage", ["mail", "rcpt", "data"])
@pytest.mark.parametrize(
    "reply",
    [b"\xff\xfe\x00", b" ", b"25", b"250-x\r\n" * 9000, b"x" * 100_000],
    ids=["binary", "blank", "short", "endless", "long"],
)
async def test_garbage_is_a_bounded_provider_fault(serve, provide, stage, reply):
    server = serve()
    server.on(stage, reply)
    result = (await provide(server.fields()).send(outgoing(ADA)))[ADA]
    assert result.fault is Fault.PROVIDER
    assert result.reply.isprintable()
    assert len(result.reply) < 1100
    assert server.messages == []


async def test_an_acceptance_that_is_not_utf8_still_counts(serve, provide):
    server = serve()
    server.on("dot", b"250 re\xe7u")
    result = (await provide(server.fields()).send(outgoing(ADA)))[ADA]
    assert (result.fault, result.reply) == (None, "250 re\ufffdu")


@pytest.mark.parametrize(
    ("offered", "allowed", "writes"), [(True, True, 2), (True, False, 6), (False, True, 6)]
)
async def test_pipelining_takes_two_round_trips(serve, provide, offered, allowed, writes):
    server = serve(pipelining=offered)
    provider = provide(server.fields(pipelining=allowed))
    await provider.send(outgoing())
    transport, written = provider._idle[0]._transport, []
    write = transport.write
    transport.write = lambda data: (written.append(data), write(data))
    await provider.send(outgoing(ADA, BO, CY))
    assert len(written) == writes
    assert server.messages[1].recipients == [ADA, BO, CY]


async def test_any_lines_arrive_as_they_are_wherever_chunks_end(serve, provide, monkeypatch):
    server, rng = serve(), random.Random(7)
    provider = provide(server.fields())
    lines = [b".\r\n", b"..\r\n", b".a\r\n", b"a.\r\n", b"\r\n", b"QUIT\r\n"]
    for chunk in range(1, 25):
        monkeypatch.setattr(connection, "_CHUNK", chunk)
        data = b"".join(rng.choices(lines, k=12))
        await provider.send(raw(data))
        assert server.messages.pop().data == data
    await provider.send(raw(b"Subject: no last line end"))
    assert server.messages.pop().data == b"Subject: no last line end\r\n"


async def test_a_large_message_is_not_copied_into_the_send_buffer(serve, provide):
    server = serve(tls="tls")
    provider = provide(server.fields())
    await provider.send(outgoing())
    transport, buffered = provider._idle[0]._transport, []
    write = transport.write
    transport.write = lambda data: (write(data), buffered.append(transport.get_write_buffer_size()))
    data = (b"." + b"x" * 990 + b"\r\n") * 16_000
    assert faults(await provider.send(raw(data))) == {ADA: None}
    assert server.messages[1].data == data
    assert max(buffered) < 1_000_000


@pytest.mark.parametrize(
    ("then", "fault"),
    [
        (b"552 5.3.4 Too big\r\n", Fault.TOO_LARGE),
        (b"250 Ok\r\n", Fault.PROVIDER),
        (b"", Fault.PROVIDER),
    ],
)
async def test_an_upload_that_is_cut_short_or_stalls_is_not_unconfirmed(
    provide, pass_time, then, fault
):
    uploading, finished = asyncio.Event(), asyncio.Event()

    async def stop_reading(reader, writer):
        for reply in (b"220", b"250", b"250", b"250", b"354"):
            writer.write(reply + b" Ok\r\n")
            await reader.readline()
        writer.write(then)
        uploading.set()
        await finished.wait()
        writer.transport.abort()

    async with await asyncio.start_server(stop_reading, "127.0.0.1", 0) as listener:
        port = listener.sockets[0].getsockname()[1]
        provider = provide({"host": "127.0.0.1", "port": port, "tls": "none"})
        sending = asyncio.create_task(provider.send(raw(b"A line\r\n" * 4_000_000)))
        await uploading.wait()
        while not then and not sending.done():
            await pass_time(10)
        results = await sending
        finished.set()
        await asyncio.sleep(0)
    assert faults(results) == {ADA: fault}


@pytest.mark.parametrize(("seconds", "fault"), [(540, None), (601, Fault.UNCONFIRMED)])
async def test_the_final_dot_gets_ten_minutes(serve, provide, pass_time, seconds, fault):
    server, hold = serve(), Hold()
    server.on("dot", hold)
    provider = provide(server.fields())
    sending = asyncio.create_task(provider.send(outgoing(ADA)))
    await asyncio.to_thread(hold.reached.wait, 10)
    await pass_time(seconds)
    hold.release()
    assert faults(await sending) == {ADA: fault}
    assert len(server.messages) == 1
    assert provider.time_limit > seconds


async def test_a_non_ascii_recipient_goes_with_smtputf8(serve, provide):
    server, mail = serve(), outgoing(ADA, YONGHU)
    assert faults(await provide(server.fields()).send(mail)) == {ADA: None, YONGHU: None}
    assert " SMTPUTF8" in server.commands[1]
    assert (server.messages[0].recipients, server.messages[0].data) == ([ADA, YONGHU], mail.data)


async def test_without_smtputf8_only_the_non_ascii_recipient_fails(serve, provide):
    server, mail = serve(smtputf8=False), outgoing(ADA, YONGHU)
    provider = provide(server.fields())
    results = await provider.send(mail)
    assert faults(results) == {ADA: None, YONGHU: Fault.RECIPIENT_FOR_GOOD}
    assert "SMTPUTF8" in results[YONGHU].reply
    assert faults(await provider.send(outgoing(YONGHU))) == {YONGHU: Fault.RECIPIENT_FOR_GOOD}
    assert faults(await provider.send(outgoing(ADA, sender=Address(YONGHU)))) == {ADA: Fault.SENDER}
    assert [(m.recipients, m.data) for m in server.messages] == [([ADA], mail.ascii_data)]


async def test_8_bit_data_is_declared_or_refused(serve, provide):
    mail = raw("Subject: Hi\r\n\r\nGrüße\r\n".encode("latin-1"), sender="")
    modern, old = serve(), serve(hide=["8BITMIME"])
    await provide(modern.fields()).send(mail)
    assert modern.commands[1] == f"MAIL FROM:<> BODY=8BITMIME SIZE={len(mail.data)}"
    assert (modern.messages[0].sender, modern.messages[0].data) == ("", mail.data)
    assert faults(await provide(old.fields()).send(mail)) == {ADA: Fault.UNSUPPORTED}
    assert old.messages == []


async def test_a_message_over_the_servers_size_is_refused_before_the_upload(serve, provide):
    result = (await provide(serve(size=100).fields()).send(outgoing(ADA)))[ADA]
    assert (result.fault, result.stage) == (Fault.TOO_LARGE, Stage.SENDER)
    assert result.reply.startswith("552 ")


async def test_a_line_break_in_the_envelope_adds_no_command(serve, provide):
    server = serve()
    with pytest.raises(ValueError, match="line break"):
        await provide(server.fields()).send(raw(b"", recipients=(f"{ADA}>\r\nRCPT TO:<{BO}",)))
    assert len(server.commands) == 1
