"""Apprise URLs are checked without a network, and sent only to a loopback endpoint."""

import asyncio
import logging
import socket
import sys

import pytest
import requests

from mailsvc.model.errors import InvalidRequestError
from mailsvc.outbound import GuardedClient, Outcome
from mailsvc.router.channels.apprise_guard import (
    FIXED_HOST,
    LOCAL_MACHINE,
    _services,
    as_plain_text,
    check_apprise_url,
    send_chat,
    why_chat_is_not_set_up,
)
from tests.support.endpoint import LOOPBACK, Answer, Endpoint

SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/SECRETkcOXrIdevi7FQ/#ops"
TEAMS = "prod-1.westus.logic.azure.com:443/workflows/abc/triggers/manual/paths/invoke?sig=SECRET"
NAMED = ["json", "ntfy", "mailto", "fcm", "irc", "mmost"]


def check(url, chat_allow=NAMED, allow=()):
    check_apprise_url(url, "apprise_urls[0]", chat_allow=chat_allow, allow=allow)


async def send(url, title="Title", body="Body", allow=LOOPBACK, chat_allow=NAMED, **options):
    client = GuardedClient(allow, resolve=lambda _: ["127.0.0.1"])
    try:
        return await send_chat(client, url, title, body, chat_allow=chat_allow, **options)
    finally:
        await client.close()


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        endpoint.chat_url = f"json://127.0.0.1:{endpoint.port}/SECRET"
        yield endpoint


@pytest.mark.parametrize(
    "url",
    [
        SLACK,
        "https://hooks.slack.com/services/T1JJ3T3L2/A1BRTD4JD/SECRETkcOXrIdevi7FQ",
        f"https://{TEAMS}",
        f"discord://{'1' * 18}/{'t' * 64}",
        "tgram://123456789:abcdefg_hijklmnop/100",
        f"twilio://AC{'a' * 32}:{'b' * 32}@15550100000/15550100001",
        "whatsapp://token@12345/15550100001?template=hello",
    ],
)
def test_fixed_host_services_need_no_setting(url):
    check(url, chat_allow=[])


def test_every_service_listed_as_fixed_host_exists_and_takes_no_host():
    for scheme in FIXED_HOST:
        assert not any("{host}" in template for template in _services()[scheme].templates), scheme


@pytest.mark.parametrize(
    "url", ["json://a.test/x", "ntfys://a.test/topic", "workflow://logic.azure.com.a.test/abc/sig"]
)
def test_a_service_whose_url_chooses_the_host_must_be_named(url):
    with pytest.raises(InvalidRequestError, match="MAILSVC_CHAT_ALLOW"):
        check(url, chat_allow=[])
    check(url, chat_allow=["JSON", "ntfy", "workflow"])


@pytest.mark.parametrize("scheme", sorted(LOCAL_MACHINE))
def test_schemes_that_act_on_this_machine_are_refused_even_when_named(scheme):
    with pytest.raises(InvalidRequestError, match="local machine"):
        check(f"{scheme.upper()}://", chat_allow=[scheme])


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("json://10.0.0.1/SECRET", "MAILSVC_WEBHOOK_ALLOW"),
        ("json://[::1]/SECRET", "MAILSVC_WEBHOOK_ALLOW"),
        ("ntfy://localhost/SECRET", "MAILSVC_WEBHOOK_ALLOW"),
        (f"{SLACK}?template=SECRET.json", "local file"),
        (f"{SLACK}?a=b&%54emplate=SECRET.json", "local file"),
        (f"https://{TEAMS}&template=SECRET.json", "local file"),
        ("fcm://project/device?keyfile=SECRET.json", "local file"),
        (f"{SLACK}?redirect=yes", "redirects"),
        ("jsons://a.test/SECRET?verify=no", "certificates"),
        ("irc://a.test/#SECRET?host=b.test", "second host"),
        ("mailto://u:SECRET@a.test", "can't be guarded"),
        ("slack://SECRET", "not a valid Slack URL"),
        ("SECRET://x", "not a URL that Apprise knows"),
        ("https://a.test/SECRET", "not a URL that Apprise knows"),
        ("", "not a URL that Apprise knows"),
    ],
)
def test_a_bad_url_is_a_422_that_gives_the_cause_and_no_secret(url, cause, caplog):
    caplog.set_level(1)
    with pytest.raises(InvalidRequestError, match=rf"^apprise_urls\[0\]: .*{cause}") as caught:
        check(url)
    assert "secret" not in (caught.value.message + caplog.text).lower()


def test_without_apprise_the_error_says_what_to_install(monkeypatch):
    assert why_chat_is_not_set_up() is None
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(InvalidRequestError, match="its `chat` extra"):
        check(SLACK)


async def test_title_and_body_arrive_as_text_and_nothing_is_logged(endpoint, caplog):
    caplog.set_level(logging.DEBUG)
    url = f"json://a.test:{endpoint.port}/SECRET?format=html&emojis=yes"
    title, body = "<b>Tom & Jerry</b>", "*a* :smile: \\n {{ 7*7 }} Grüße"

    reply = await send(url, title, body, severity="critical")

    assert reply.outcome is Outcome.DELIVERED
    sent = endpoint.requests[0].json()
    assert (sent["title"], sent["message"], sent["type"]) == (title, body, "failure")
    assert "SECRET" not in caplog.text


async def test_a_title_alone_is_sent_and_its_mentions_page_nobody(endpoint):
    reply = await send(f"mmost://127.0.0.1:{endpoint.port}/token", "@channel hi", "")
    assert reply.outcome is Outcome.DELIVERED
    assert endpoint.requests[0].json()["text"] == "@\u200bchannel hi"


async def test_each_failure_is_sorted_and_nothing_is_retried_or_followed(endpoint):
    endpoint.script(404, Answer(307, {"Location": endpoint.url}), b"", 500)
    endpoint.script(Answer(429, {"Retry-After": "7"}))
    replies = [await send(endpoint.chat_url + "?retry=3&optional=yes") for _ in range(5)]
    assert [reply.outcome for reply in replies] == ["refused"] * 2 + ["retry"] * 3
    assert replies[-1].retry_after == 7000
    assert len(endpoint.requests) == 5
    assert "SECRET" not in repr(replies)


async def test_the_url_and_what_it_resolves_to_are_checked_again_at_send_time(endpoint):
    replies = [
        await send(endpoint.chat_url, chat_allow=[]),
        await send(endpoint.chat_url, allow=()),
        await send(f"json://a.test:{endpoint.port}/", allow=()),
    ]
    assert [reply.outcome for reply in replies] == [Outcome.REFUSED] * 3
    assert endpoint.requests == []


async def test_a_hanging_service_is_given_up_on_without_blocking_the_loop(endpoint):
    endpoint.hang()
    sending = asyncio.create_task(send(endpoint.chat_url))
    await endpoint.received()
    late = await send(endpoint.chat_url, timeout=100)
    endpoint.release()
    assert (late.outcome, late.description) == (Outcome.RETRY, "no reply within 100ms")
    assert (await sending).outcome is Outcome.DELIVERED


async def test_netrc_is_not_read_for_chat_but_the_application_keeps_its_own_requests(
    endpoint, tmp_path, monkeypatch
):
    (tmp_path / "netrc").write_text("default login u password p")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("no_proxy", "*")

    await send(endpoint.chat_url)
    requests.post(endpoint.url, timeout=30)

    assert ["authorization" in request.headers for request in endpoint.requests] == [False, True]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (SLACK, "[a](b) &lt;b&gt; https://a.test/x_y"),
        ("tgram://123456789:abcdefg_hijklmnop/100", "[a](b) &lt;b&gt; https://a.test/x_y"),
        (f"discord://{'1' * 18}/{'t' * 64}", r"\[a\](b) \<b\> https://a.test/x_y"),
    ],
)
def test_markup_is_escaped_for_services_that_would_render_it(url, expected):
    plugin = check_apprise_url(url, "url", chat_allow=[], allow=[]).plugin
    text = as_plain_text(plugin, "", "[a](b) <b> https://a.test/x_y")
    [piece] = plugin._build_send_calls(**text)  # formats, and sends nothing
    assert piece["body"] == expected


async def test_a_service_with_its_own_sockets_has_its_host_checked_first():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(30)
        url = f"rsyslog://localhost:{server.getsockname()[1]}"
        elsewhere = GuardedClient(LOOPBACK, resolve=lambda _: ["::1"])

        refused = await send_chat(elsewhere, url, "", "first", chat_allow=["rsyslog"])
        delivered = await send(url, "", "second", chat_allow=["rsyslog"])

        assert (refused.outcome, delivered.outcome) == (Outcome.REFUSED, Outcome.DELIVERED)
        assert b"second" in server.recv(1000)
