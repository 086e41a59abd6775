"""The guarded client, against loopback servers that each test starts."""

import asyncio
import logging
import socket
import ssl
import subprocess
import sys
import threading
from ipaddress import ip_address, ip_network

import pytest
import trustme

from mailsvc.model.clock import DAY
from mailsvc.outbound import GuardedClient, Outcome
from mailsvc.outbound.client import CONNECTIONS_PER_URL
from mailsvc.outbound.exchange import REPLY_BYTES
from mailsvc.outbound.reply import reply_for_status
from tests.support.endpoint import LOOPBACK, Answer, Endpoint

TRUSTED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
AUTHORITY = trustme.CA()
AUTHORITY.configure_trust(TRUSTED)


def guarded(allow=LOOPBACK, **options):
    return GuardedClient(allow, **{"resolve": lambda _: ["127.0.0.1"], "tls": TRUSTED, **options})


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


async def test_the_request_goes_to_the_address_that_was_checked_under_its_own_name(endpoint):
    looked_up = []
    client = guarded(resolve=lambda name: looked_up.append(name) or ["127.0.0.1"])

    reply = await client.post(f"http://u:p@a.test:{endpoint.port}/x?y=1", b"{}", {"X-Id": "7"})

    assert (reply.outcome, reply.description) == (Outcome.DELIVERED, "HTTP 200 OK")
    assert looked_up == ["a.test"]
    [request] = endpoint.requests
    assert (request.path, request.body) == ("/x?y=1", b"{}")
    assert request.headers["host"] == f"a.test:{endpoint.port}"
    assert request.headers["authorization"] == "Basic dTpw"
    assert (request.headers["x-id"], request.headers["content-type"]) == ("7", "application/json")


@pytest.mark.parametrize("host", ["a.test", "127.0.0.1"])
async def test_a_refused_address_gets_no_request(endpoint, host):
    reply = await guarded(allow=()).post(f"http://{host}:{endpoint.port}/", b"{}", {})
    assert reply.outcome is Outcome.REFUSED
    assert "MAILSVC_WEBHOOK_ALLOW" in reply.description
    assert endpoint.requests == []


async def test_only_the_permitted_addresses_of_a_name_are_kept():
    client = guarded(resolve=lambda _: ["::1", "127.0.0.2", "127.0.0.1"])
    assert await client.permitted_addresses("a.test") == [ip_address("127.0.0.1")]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has all of 127/8 on loopback")
async def test_the_next_address_is_tried_when_one_refuses_the_connection(endpoint):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.2", endpoint.port))
        client = guarded([ip_network("127.0.0.0/30")], resolve=lambda _: ["127.0.0.2", "127.0.0.1"])
        reply = await client.post(f"http://a.test:{endpoint.port}/", b"{}", {})
    assert reply.outcome is Outcome.DELIVERED


async def test_each_answer_is_sorted_and_nothing_is_retried_or_followed(endpoint):
    answers = [
        (204, Outcome.DELIVERED),
        (Answer(307, {"Location": endpoint.url}), Outcome.REFUSED),
        (410, Outcome.REFUSED),
        (503, Outcome.RETRY),
        (b"", Outcome.RETRY),
        (b"not HTTP\r\n\r\n", Outcome.RETRY),
        (b"HTTP/1.1 200 OK\r\nX: " + b"x" * 500_000 + b"\r\n\r\n", Outcome.RETRY),
        (Answer(429, {"Retry-After": "7"}), Outcome.RETRY),
    ]
    client = guarded()
    for answer, outcome in answers:
        endpoint.script(answer)
        reply = await client.post(endpoint.url, b"{}", {})
        assert reply.outcome is outcome
    assert reply.retry_after == 7000
    assert len(endpoint.requests) == len(answers)


@pytest.mark.parametrize(
    ("header", "wait"),
    [("Thu, 01 Jan 1970 00:01:00 GMT", 59_000), ("9" * 30, DAY), ("-1", None), ("soon", None)],
)
def test_retry_after_is_read_and_capped(header, wait):
    assert reply_for_status(503, header, now=1000).retry_after == wait


async def test_trouble_is_a_reply_and_never_an_exception(endpoint):
    def unknown(name):
        raise socket.gaierror

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://a.test:{deaf.getsockname()[1]}/"
        replies = [
            await guarded().post(url, b"", {}),
            await guarded(resolve=unknown).post(url, b"", {}),
            await guarded().post("nonsense", b"", {}),
            await guarded().post(endpoint.url, b"", {"X": "a\r\nY: b"}),
        ]
    assert [reply.outcome for reply in replies] == ["retry", "retry", "refused", "refused"]
    assert endpoint.requests == []


async def test_the_certificate_is_verified_against_the_name():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.issue_cert("a.test").configure_cert(tls)
    client = guarded()
    with Endpoint(tls=tls) as endpoint:
        right = await client.post(f"https://a.test:{endpoint.port}/", b"{}", {})
        other_name = await client.post(f"https://b.test:{endpoint.port}/", b"{}", {})
        untrusted = await guarded(tls=None).post(f"https://a.test:{endpoint.port}/", b"{}", {})
    assert right.outcome is Outcome.DELIVERED
    assert "certificate" in other_name.description
    assert "certificate" in untrusted.description
    assert len(endpoint.requests) == 1


async def test_proxies_in_the_environment_are_ignored(endpoint, monkeypatch):
    with Endpoint() as proxy:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "a.test")
        await guarded().post(endpoint.url, b"{}", {})
    assert (len(endpoint.requests), proxy.requests) == (1, [])


async def test_a_large_reply_is_cut_off(endpoint):
    endpoint.script(*[Answer(body=b"x" * 3 * REPLY_BYTES)] * 2)
    assert len((await guarded().fetch("GET", endpoint.url, b"", {})).body) == REPLY_BYTES
    assert (await guarded().post(endpoint.url, b"", {})).body == b""


async def test_a_request_that_hangs_times_out(endpoint):
    endpoint.hang()
    reply = await guarded(timeout=100).post(endpoint.url, b"{}", {})
    assert (reply.outcome, reply.description) == (Outcome.RETRY, "no reply within 100ms")


async def test_closing_ends_a_stalled_handshake_and_frees_its_socket():
    accepted = asyncio.Queue()
    async with await asyncio.start_server(lambda *s: accepted.put_nowait(s), "127.0.0.1") as server:
        client, url = guarded(), f"https://a.test:{server.sockets[0].getsockname()[1]}/"
        posting = asyncio.create_task(client.post(url, b"{}", {}))
        reader, writer = await accepted.get()
        await reader.read(1)
        await client.close()
        await asyncio.wait_for(reader.read(), 30)
        writer.close()
    assert (await posting).outcome is Outcome.RETRY
    assert (await client.post(url, b"{}", {})).description == "the service was stopping"


async def test_a_hanging_endpoint_holds_few_connections_and_delays_no_other(endpoint):
    client = guarded()
    with Endpoint() as slow:
        slow.hang()
        stuck = asyncio.gather(*(client.post(slow.url, b"{}", {}) for _ in range(20)))
        await slow.received(CONNECTIONS_PER_URL)
        assert (await client.post(endpoint.url, b"{}", {})).outcome is Outcome.DELIVERED
        assert len(slow.requests) == CONNECTIONS_PER_URL
        slow.release()
        assert {reply.outcome for reply in await stuck} == {Outcome.DELIVERED}


async def test_names_that_hang_take_one_thread_each_and_delay_no_other(endpoint):
    release, looked_up = threading.Event(), []

    def resolve(name):
        looked_up.append(name)
        if name.startswith("slow"):
            release.wait()
        return ["127.0.0.1"]

    client = guarded(resolve=resolve)
    urls = [f"http://slow{n % 40}.test:{endpoint.port}/{n}" for n in range(120)]
    stuck = asyncio.gather(*(client.post(url, b"{}", {}) for url in urls))
    try:
        reply = await client.post(f"http://quick.test:{endpoint.port}/", b"{}", {})
        await client.close()
        await stuck
    finally:
        release.set()
    assert reply.outcome is Outcome.DELIVERED
    assert len(looked_up) == len(set(looked_up)) == 41


async def test_no_log_or_reply_shows_the_url(endpoint, caplog):
    caplog.set_level(logging.DEBUG)
    endpoint.script(b"HTTP/1.1 301 SECRET\r\nLocation: /SECRET/\r\n\r\nSECRET")
    reply = await guarded().post(f"http://u:SECRET@a.test:{endpoint.port}/SECRET?SECRET", b"", {})
    assert reply.status == 301
    assert "SECRET" not in caplog.text + repr(reply)


def test_importing_loads_no_http_library():
    code = (
        "import sys, mailsvc.outbound, mailsvc.router.channels.apprise_guard;"
        "mailsvc.outbound.GuardedClient();"
        "sys.exit(bool({'httpx', 'apprise', 'requests'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
