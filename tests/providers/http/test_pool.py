"""Connections, and replies that are late, lost or not the API's."""

import asyncio
import contextlib
import dataclasses
import gzip
import itertools
import logging
import threading

import pytest

from mailsvc.model.message import Attachment
from mailsvc.providers.contract import Fault, Stage
from mailsvc.testing.conformance import outgoing
from tests.support.smtp import authority, server_context
from tests.support.vendors import HOST, KEY, VENDORS, Answer

ADA = "ada@example.com"
PAGE = b"<!doctype html><h1>Something went wrong</h1>" * 1000


async def result_of(provider, mail=None):
    return (await provider.send(mail or outgoing()))[ADA]


def large_mail(size):
    return outgoing(attachments=(Attachment("a.bin", "application/octet-stream", bytes(size)),))


@pytest.fixture
async def listen():
    """`await listen(handle)` gives the address of a bare server."""
    servers = []

    async def listen(handle):
        async def serve(reader, writer):
            try:
                await handle(reader, writer)
            finally:
                writer.transport.abort()

        servers.append(await asyncio.start_server(serve, HOST, 0))
        return f"{HOST}:{servers[-1].sockets[0].getsockname()[1]}"

    yield listen
    for server in servers:
        server.close()
    await asyncio.sleep(0.01)


async def test_a_connection_is_reused_and_replaced_once_the_server_has_closed_it(stand_in, provide):
    vendor = stand_in("resend_api")
    provider = provide(vendor.fields())
    results = [await result_of(provider), await result_of(provider)]
    vendor.hang_up()
    results.append(await result_of(provider))
    assert [result.fault for result in results] == [None] * 3
    first, second, third = (call.port for call in vendor.calls)
    assert first == second != third


@pytest.mark.parametrize("kind", VENDORS)
async def test_a_reply_that_is_not_the_apis_is_a_short_fault_of_the_provider(
    stand_in, provide, kind
):
    vendor = stand_in(kind)
    provider = provide(vendor.fields())
    success = 202 if kind in ("microsoft_graph", "sendgrid_api") else 200
    zipped = gzip.compress(b" " * 5_000_000), {"Content-Encoding": "gzip"}
    answers = [
        *((Answer(status, PAGE), "web page") for status in (success, 400, 403, 422, 502)),
        (Answer(307, b"", {"Location": vendor.url + vendor.send_path}), "redirect"),
        (Answer(success, itertools.repeat(b" " * 65536)), "too long"),
        (Answer(400, itertools.repeat(b"[" * 65536)), "too long"),
        (Answer(success, *zipped), "compressed"),
        (Answer(400, b"[" * 200_000), "not an answer"),
        (Answer(400, b'{"message": "\xff\x00", "errors": 7, "error": []}'), "not an answer"),
        (Answer(200, b"Magnificent API"), "not an answer"),
        (Answer(204), "empty"),
    ]
    for answer, words in answers:
        vendor.answers.append(answer)
        result = await result_of(provider)
        assert (result.fault, words in result.reply) == (Fault.PROVIDER, True), result
        assert len(result.reply) <= 1000 and result.reply.isprintable() and result.hint
    assert (len(vendor.calls), vendor.taken) == (len(answers), [])
    assert (await result_of(provider)).fault is None


@pytest.mark.parametrize(("status", "fault"), [(200, Fault.UNCONFIRMED), (503, Fault.PROVIDER)])
async def test_a_reply_that_is_cut_short_is_in_doubt_only_if_it_began_well(
    stand_in, provide, status, fault
):
    vendor = stand_in("resend_api")
    vendor.answers.append(Answer(status, iter([b'{"id":']), {"Content-Length": 50}))
    assert (await result_of(provide(vendor.fields()))).fault is fault


async def test_a_reply_that_drips_gets_one_timeout_in_all(stand_in, provide, listen, pass_time):
    dripped = asyncio.Event()

    async def drip(reader, writer):
        await reader.readuntil(b"mailsvc_id")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while not reader.at_eof() and not writer.is_closing():
            writer.write(b" ")
            dripped.set()
            await asyncio.sleep(0.001)

    fields = stand_in("resend_api").fields(base_url=f"http://{await listen(drip)}")
    sending = asyncio.create_task(result_of(provide(fields)))
    await dripped.wait()
    await pass_time(40)
    assert not sending.done()
    await pass_time(21)
    assert (await sending).fault is Fault.UNCONFIRMED


async def test_nothing_is_handed_over_when_no_connection_is_made(stand_in, provide):
    vendor, handed = stand_in("postmark_api"), []
    vendor.stop()
    mail = dataclasses.replace(outgoing(), handing_over=lambda: handed.append(True))
    result = await result_of(provide(vendor.fields()), mail)
    assert (result.fault, result.stage, handed) == (Fault.PROVIDER, Stage.CONNECT, [])
    assert result.reply.endswith("the connection was refused")


async def test_an_upload_that_breaks_off_is_not_in_doubt(stand_in, provide, listen):
    address = await listen(lambda reader, writer: reader.readexactly(1000))
    provider = provide(stand_in("mailgun_api").fields(base_url=f"http://{address}"))
    assert (await result_of(provider, large_mail(12_000_000))).fault is Fault.PROVIDER


async def test_a_lease_that_runs_out_during_an_upload_stops_it(stand_in, provide):
    vendor = stand_in("mailgun_api")

    def handing_over():
        raise LookupError

    provider = provide(vendor.fields())
    with pytest.raises(LookupError):
        await provider.send(dataclasses.replace(large_mail(200_000), handing_over=handing_over))
    assert (await result_of(provider)).fault is None
    assert len(vendor.taken) == 1


async def test_a_certificate_must_be_trusted_and_for_the_host(stand_in, provide, monkeypatch):
    right = stand_in("resend_api", tls=server_context())
    wrong = stand_in("resend_api", tls=server_context("other.example.com"))
    results = [await result_of(provide(right.fields()))]
    monkeypatch.setenv("SSL_CERT_FILE", authority()[1])
    results += [await result_of(provide(vendor.fields())) for vendor in (wrong, right)]
    refused = (Fault.PROVIDER, Stage.TLS)
    assert [(r.fault, r.stage) for r in results] == [refused, refused, (None, Stage.DATA)]
    assert (len(right.calls), wrong.calls) == (1, [])


async def test_only_https_goes_by_the_proxy_whose_refusal_is_not_in_doubt(
    stand_in, provide, listen, monkeypatch
):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        await reader.read()

    proxy, vendor = await listen(refuse), stand_in("resend_api")
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    monkeypatch.setenv("HTTP_PROXY", proxy)
    monkeypatch.setenv("SSL_CERT_FILE", authority()[1])
    assert (await result_of(provide(vendor.fields()))).fault is None
    secure = vendor.fields(base_url=vendor.url.replace("http:", "https:"))
    assert (await result_of(provide(secure))).fault is Fault.PROVIDER
    assert [(head.split()[0], KEY.encode() in head) for head in asked] == [(b"CONNECT", False)]


async def test_mail_goes_through_a_proxy_that_asks_for_a_password(
    stand_in, provide, listen, monkeypatch
):
    vendor, heads = stand_in("resend_api", tls=server_context()), []

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        back, onward = await asyncio.open_connection(HOST, vendor.url.rpartition(":")[2])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        replies = asyncio.create_task(copy(back, writer))
        await copy(reader, onward)
        replies.cancel()
        onward.close()

    monkeypatch.setenv("HTTPS_PROXY", f"http://me:pass@{await listen(tunnel)}")
    monkeypatch.setenv("SSL_CERT_FILE", authority()[1])
    provider = provide(vendor.fields())
    assert [(await result_of(provider)).fault for _ in range(2)] == [None, None]
    await provider.close()
    [head] = heads
    assert head.startswith(f"CONNECT {vendor.url.removeprefix('https://')} ".encode())
    assert b"proxy-authorization: Basic bWU6cGFzcw==" in head


async def test_a_refusal_that_comes_before_the_end_of_the_upload_is_read(stand_in, provide, listen):
    async def refuse(reader, writer):
        writer.write(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 413 Big\r\nContent-Length: 0\r\n\r\n")
        with contextlib.suppress(ConnectionError):
            await reader.read()

    provider = provide(stand_in("mailgun_api").fields(base_url=f"http://{await listen(refuse)}"))
    assert (await result_of(provider, large_mail(1_000_000))).fault is Fault.TOO_LARGE


async def test_an_idle_connection_is_closed(stand_in, provide, pass_time):
    vendor = stand_in("resend_api")
    provider = provide(vendor.fields())
    await result_of(provider)
    await pass_time(5)
    await result_of(provider)
    assert vendor.calls[0].port != vendor.calls[1].port


@pytest.mark.parametrize("kind", VENDORS)
async def test_large_mail_is_encoded_off_the_loop_and_nothing_secret_is_logged(
    stand_in, provide, kind, caplog
):
    caplog.set_level(logging.DEBUG)
    vendor, threads = stand_in(kind), []
    provider = provide(vendor.fields())
    build = provider.build
    provider.build = lambda mail: threads.append(threading.current_thread()) or build(mail)
    assert (await result_of(provider, large_mail(200_001))).fault is None
    assert vendor.arrivals()[0].attachments == {"a.bin": bytes(200_001)}
    assert threads != [threading.current_thread()]
    assert not [secret for secret in provider.secrets() if secret in caplog.text]
