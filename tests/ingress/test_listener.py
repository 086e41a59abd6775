"""Starting, TLS, the limits on connections, and stopping."""

import asyncio
import socket
import threading

import pytest

from mailsvc.config.boot import load_config
from mailsvc.ingress import listener, submission
from mailsvc.ingress.policy import IngressPolicy, peer_of
from mailsvc.ingress.session import IDLE, LOGIN_REPLIES, LOGIN_TIME
from mailsvc.model import limits
from mailsvc.model.errors import ConfigError
from tests.support.smtp import Hold, authority
from tests.support.smtp_client import MESSAGE
from tests.support.waiting import eventually


def policy(bound="0.0.0.0", **settings):
    return IngressPolicy(load_config(settings, {}), peer_of(bound))


def test_tls_is_required_off_loopback_unless_the_operator_says_otherwise(certificate):
    peers = [peer_of(host) for host in ("127.0.0.1", "::1", "::ffff:127.0.0.1", "192.0.2.1")]
    for setting, needs in [(None, [False] * 3 + [True]), (True, [True] * 4), (False, [False] * 4)]:
        assert list(map(policy(smtp_require_tls=setting, **certificate).needs_tls, peers)) == needs
    assert policy(smtp_require_tls=False).certificate is None


def test_unsafe_or_unusable_settings_are_refused_in_one_line(certificate, tmp_path):
    other = tmp_path / "other.pem"
    authority()[0].issue_cert("127.0.0.1").private_key_pem.write_to_path(other)
    for settings, words in [
        ({"smtp_tls_cert": None, "smtp_tls_key": None}, "requires STARTTLS: set"),
        ({"smtp_tls_cert": None}, "so set MAILSVC_SMTP_TLS_CERT too"),
        ({"smtp_tls_cert": tmp_path / "none"}, "MAILSVC_SMTP_TLS_CERT: cannot read"),
        ({"smtp_tls_key": tmp_path}, "MAILSVC_SMTP_TLS_KEY: cannot read"),
        ({"smtp_tls_cert": other}, "must hold a certificate"),
        ({"smtp_tls_key": other}, "is not the key of"),
        ({"smtp_trust": "0.0.0.0/0"}, "open relay"),
        ({"smtp_trust": "10.0.0.0/8 ::/0"}, "::/0 would make an open relay"),
    ]:
        with pytest.raises(ConfigError, match=words) as refusal:
            policy(**certificate | settings)
        assert "\n" not in refusal.value.message


async def test_a_port_in_use_is_named(open_ingress):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        place = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(ConfigError, match=f"cannot listen on {place}: the port is in use"):
            await open_ingress(smtp_listen=place)


def test_a_renewed_certificate_is_used_and_a_broken_one_is_not(certificate):
    offered = policy(**certificate).certificate
    first = offered.renewed()
    issued = authority()[0].issue_cert("127.0.0.1")

    issued.cert_chain_pems[0].write_to_path(certificate["smtp_tls_cert"])
    assert offered.renewed() is first
    issued.private_key_pem.write_to_path(certificate["smtp_tls_key"])
    assert offered.renewed() is not first


async def test_where_tls_is_required_nothing_said_before_it_counts(open_ingress, certificate, smtp):
    client = await (await open_ingress(smtp_require_tls=True, **certificate)).connect()
    assert "AUTH" not in await client.say("EHLO app")
    assert (await client.log_in()).startswith("530")

    await client.start_tls(and_then="\r\nEHLO slipped-in")
    assert (await client.say("MAIL FROM:<shop@example.com>")).startswith("530 5.7.0 log in")
    assert (await client.say("STARTTLS")).startswith("503")
    assert (await client.log_in()).startswith("235")
    assert (await client.send()).startswith("250")
    assert b"ESMTPSA" in (await eventually(lambda: smtp.messages))[0].data


async def test_a_broken_or_stalled_handshake_frees_its_place(
    open_ingress, certificate, clock, monkeypatch
):
    monkeypatch.setattr(listener, "MOST_CONNECTIONS", 2)
    ingress = await open_ingress(**certificate)
    broken, stalled = await ingress.connect(), await ingress.connect()
    for client in (broken, stalled):
        await client.say("STARTTLS")
    broken.writer.write(b"EHLO in the clear\r\n")
    await broken.reader.read()
    clock.advance(LOGIN_TIME)

    assert await stalled.reader.read() == b""
    await ingress.logged_in()
    await ingress.logged_in()


async def test_connections_are_limited_and_unauthenticated_ones_more_so(ingress, monkeypatch):
    monkeypatch.setattr(listener, "MOST_CONNECTIONS", 3)
    monkeypatch.setattr(listener, "MOST_UNAUTHENTICATED", 2)
    first, second = await ingress.connect(), await ingress.connect()
    await ingress.connect("421 4.7.0")
    await first.log_in()
    await second.log_in()
    await ingress.connect()
    await ingress.connect("421 4.7.0")

    await first.say("QUIT")
    await first.reader.read()
    await ingress.connect()


async def test_idle_clients_and_busy_strangers_are_sent_away(ingress, clock):
    stranger, chatty = await ingress.connect(), await ingress.connect()
    stalled = await ingress.logged_in()
    replies = [(await chatty.say("NOOP"))[:3] for _ in range(LOGIN_REPLIES)]
    assert replies == ["250"] * (LOGIN_REPLIES - 1) + ["421"]

    clock.advance(LOGIN_TIME // 2)
    await stranger.say("NOOP")
    clock.advance(LOGIN_TIME // 2)
    assert await stranger.reply() == "421 4.4.2 Timed out"
    await stalled.begin()
    stalled.writer.write(MESSAGE)
    clock.advance(IDLE)
    assert await stalled.reply() == "421 4.4.2 Timed out"
    assert await ingress.stored() == []


async def test_large_messages_wait_for_memory_and_small_ones_do_not(open_ingress, monkeypatch):
    monkeypatch.setattr(listener, "RECEIVING_BYTES", 0)
    ingress = await open_ingress()
    large = MESSAGE + b"x" * 2 * limits.LARGE_BYTES + b"\r\n"
    holder, waiter, small = [await ingress.logged_in() for _ in range(3)]
    await holder.begin()
    # More than the sockets buffer, so that once it is written the server has begun to keep it.
    holder.writer.write(large * 40)
    await holder.writer.drain()
    waiting = asyncio.create_task(waiter.send(large))

    for _ in range(3):
        assert (await small.send()).startswith("250")
    assert not waiting.done()
    holder.writer.transport.abort()
    assert (await waiting).startswith("250")
    assert len(await ingress.stored()) == 4


@pytest.mark.parametrize(("grace", "status"), [(60, "sent"), (0.05, "queued")])
async def test_on_shutdown_a_committed_message_gets_its_answer(open_ingress, smtp, grace, status):
    ingress = await open_ingress(queue_delivery=False, shutdown_seconds=grace)
    smtp.on("dot", hold := Hold())
    idle, writing, committed = [await ingress.logged_in() for _ in range(3)]
    await writing.begin()
    sending = asyncio.create_task(committed.send())
    await eventually(hold.reached.is_set)

    stopping = asyncio.create_task(ingress.aclose())
    for client in (idle, writing):
        assert (await client.reply()).startswith("421 4.3.2")
    if status == "sent":
        hold.release()
    await stopping
    [email] = await ingress.stored()
    assert await sending == f"250 2.0.0 Ok: {status} as {email.id}"
    assert (await committed.reply()).startswith("421 4.3.2")
    hold.release()


async def test_setting_the_machines_clock_neither_ends_nor_prolongs_a_session(ingress, clock):
    hour = 3_600_000
    stranger, client = await ingress.connect(), await ingress.logged_in()
    clock.step(hour)
    clock.advance(2 * 60_000)
    assert (await stranger.reply()).startswith("421 4.4.2")
    assert (await client.say("NOOP")).startswith("250")

    clock.step(-hour)
    clock.advance(6 * 60_000)
    assert (await client.reply()).startswith("421 4.4.2")


async def test_a_short_message_of_many_headers_is_read_off_the_loop(open_ingress, monkeypatch):
    real, on_loop = submission.prepare_relayed, []

    def watched(*args, **keywords):
        on_loop.append(threading.current_thread() is threading.main_thread())
        return real(*args, **keywords)

    monkeypatch.setattr(submission, "prepare_relayed", watched)
    client = await (await open_ingress()).logged_in()
    for message in (MESSAGE + b"A line\r\n" * 9000, b"X-Note: a\r\n" * 9000 + MESSAGE):
        assert (await client.send(message)).startswith("250")
    assert on_loop == [True, False]
