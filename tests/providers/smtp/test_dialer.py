"""Connecting: TLS, signing in, and what each failure tells the operator."""

import asyncio
import socket
from base64 import b64encode

import pytest

from mailsvc.providers.contract import Fault, Stage
from mailsvc.providers.smtp import dialer
from mailsvc.providers.smtp.url import fields_from_url
from mailsvc.testing.conformance import outgoing
from tests.support.smtp import DROP, HOST, Hold

LOGIN = ("mailer", "correct hörse/battery")


async def send(provider):
    (result,) = (await provider.send(outgoing())).values()
    return result


def verbs(server):
    return [command.split()[0] for command in server.commands]


@pytest.mark.parametrize("tls", [None, "starttls", "tls"])
@pytest.mark.parametrize("hidden", ["PLAIN", "LOGIN"])
async def test_it_signs_in_and_sends(serve, provide, tls, hidden):
    server = serve(tls=tls, login=LOGIN, hide=[hidden])
    result = await send(provide(server.fields(ehlo="app.example.com")))
    assert (result.fault, result.reply) == (None, "250 2.0.0 Ok: queued")
    assert server.commands[0] == "EHLO app.example.com"
    assert len(server.messages) == 1


async def test_check_signs_in_afresh_and_sends_nothing(serve, provide):
    server = serve(tls="starttls", login=LOGIN)
    provider = provide(server.fields())
    assert (await provider.check()).fault is None
    assert verbs(server) == ["EHLO", "STARTTLS", "EHLO", "AUTH", "QUIT"]
    await send(provider)
    server.login = ("mailer", "changed")
    assert (await provider.check()).stage is Stage.AUTH


async def test_a_wrong_password_costs_one_try_and_mail_goes_once_it_is_right(serve, provide):
    server = serve(tls="starttls", login=("mailer", "changed"))
    provider = provide(server.fields(password=LOGIN[1]))
    results = [await send(provider) for _ in range(3)]
    assert {(r.fault, r.stage, r.reply[:9]) for r in results} == {
        (Fault.PROVIDER, Stage.AUTH, "535 5.7.8")
    }
    assert "`password`" in results[0].hint
    # Only the first connection also tries LOGIN.
    assert (server.connections, verbs(server).count("AUTH")) == (3, 4)
    server.login = LOGIN
    assert (await send(provider)).fault is None


@pytest.mark.parametrize("stage", ["auth", "rcpt", "dot"])
async def test_an_echoed_password_is_hidden_in_every_form(serve, provide, stage):
    server = serve(login=LOGIN)
    plain = b64encode("\0{}\0{}".format(*LOGIN).encode()).decode()
    forms = [LOGIN[1], b64encode(LOGIN[1].encode()).decode(), plain, plain[:30]]
    code = 250 if stage == "dot" else 535
    server.on(stage, f"{code} Got {' '.join(forms)}".encode())
    assert (await send(provide(server.fields()))).reply == f"{code} Got" + " [hidden]" * 4


@pytest.mark.parametrize(
    ("options", "changes", "setting"),
    [
        ({}, {"tls": "starttls"}, "`tls` to none"),
        ({}, {"tls": "tls"}, "`tls` to starttls"),
        ({"tls": "starttls"}, {"tls": "tls"}, "`tls` to starttls"),
        ({"tls": "tls"}, {"tls": "starttls"}, "`tls` to tls"),
        ({"tls": "tls"}, {"tls": "none", "ca_file": None}, "`tls` to tls"),
        ({"tls": "starttls"}, {"ca_file": None}, "`ca_file`"),
        ({"tls": "tls"}, {"ca_file": None}, "`ca_file`"),
        ({"tls": "starttls", "certified_name": "other.example.com"}, {}, "`host`"),
    ],
)
async def test_without_trusted_tls_nothing_is_sent_and_the_hint_names_the_setting(
    serve, provide, monkeypatch, options, changes, setting
):
    if setting == "`tls` to tls":
        monkeypatch.setattr(dialer, "SUSPICION_SECONDS", 0.05)
    server = serve(login=LOGIN, **options)
    async with asyncio.timeout(30):  # Half of the provider's own timeout.
        result = await send(provide(server.fields(**changes)))
    assert (result.fault, result.stage) == (Fault.PROVIDER, Stage.TLS)
    assert setting in result.hint
    assert not {"AUTH", "MAIL"} & set(verbs(server))


async def test_a_slow_greeting_is_not_taken_for_implicit_tls(serve, provide, monkeypatch):
    monkeypatch.setattr(dialer, "SUSPICION_SECONDS", 0.01)
    server, hold = serve(tls="starttls"), Hold()
    server.on("connect", hold, times=1)
    sending = asyncio.create_task(send(provide(server.fields())))
    while server.connections < 2 or server.open_connections > 1:
        await asyncio.sleep(0.005)
    hold.release()
    assert (await sending).fault is None


@pytest.mark.parametrize(
    ("options", "changes", "stage", "setting"),
    [
        ({"tls": "starttls", "login": LOGIN}, {"tls": "none"}, Stage.AUTH, "`tls`"),
        ({"tls": "starttls"}, {"tls": "none"}, Stage.SENDER, "`tls`"),
        ({"login": LOGIN}, {"username": None, "password": None}, Stage.SENDER, "`username`"),
    ],
)
async def test_what_the_server_demands_is_named(serve, provide, options, changes, stage, setting):
    result = await send(provide(serve(**options).fields(**changes)))
    assert (result.fault, result.stage) == (Fault.PROVIDER, stage)
    assert setting in result.hint


async def test_an_unknown_host_fails_at_dns(serve, provide, monkeypatch):
    async def no_such_name(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", no_such_name)
    result = await send(provide(serve().fields(host="localhost")))
    assert (result.fault, result.stage) == (Fault.PROVIDER, Stage.DNS)
    assert "`host`" in result.hint


async def test_a_closed_port_fails_at_connect_until_the_server_is_back(serve, provide):
    server = serve()
    provider = provide(server.fields())
    await send(provider)
    server.stop()
    result = await send(provider)
    assert (result.fault, result.stage) == (Fault.PROVIDER, Stage.CONNECT)
    assert "`port`" in result.hint
    server.start()
    assert (await send(provider)).fault is None


@pytest.mark.parametrize("stage", ["connect", "ehlo", "auth"])
@pytest.mark.parametrize(
    "action",
    [DROP, "421 4.3.2 Going down", b"\xff\xfe\x00 SSH-2.0", b"554 \xe9\x1b[0m", "220-x\r\n" * 9000],
    ids=["drop", "421", "garbage", "latin-1", "endless"],
)
async def test_a_broken_opening_is_a_bounded_provider_fault(serve, provide, stage, action):
    server = serve(login=LOGIN)
    server.on(stage, action)
    result = await send(provide(server.fields()))
    assert (result.fault, result.stage) == (
        Fault.PROVIDER,
        "auth" if stage == "auth" else "connect",
    )
    assert result.reply.isprintable()
    assert len(result.reply) < 1100


@pytest.mark.parametrize("stage", ["connect", "ehlo", "auth", "mail", "rcpt", "data"])
async def test_silence_ends_at_the_timeout(serve, provide, pass_time, stage):
    server, hold = serve(login=LOGIN), Hold()
    server.on(stage, hold)
    sending = asyncio.create_task(send(provide(server.fields(timeout="45s"))))
    await asyncio.to_thread(hold.reached.wait, 10)
    while not sending.done():
        await pass_time(10)
    result = await sending
    assert result.fault is Fault.PROVIDER
    assert "within 45s" in result.reply
    assert "`timeout`" in result.hint


@pytest.mark.parametrize("tls", [{}, {"tls": "tls"}, {"tls": "tls", "tls_name": "a.example.com"}])
async def test_a_connect_that_times_out_hints_at_a_blocked_port(provide, pass_time, tls):
    # A listener whose backlog is full drops new connections' packets, as a firewall does.
    with socket.create_server((HOST, 0), backlog=0) as full:
        port = full.getsockname()[1]
        with socket.create_connection((HOST, port)):
            sending = asyncio.create_task(send(provide({"host": HOST, "port": port} | tls)))
            while not sending.done():
                await pass_time(10)
    result = await sending
    assert (result.fault, result.stage) == (Fault.PROVIDER, Stage.CONNECT)
    assert result.reply == f"Connecting to {HOST} port {port} timed out"
    assert "may block the port" in result.hint


async def test_a_server_that_does_not_know_ehlo_gets_helo(serve, provide):
    server = serve()
    server.on("ehlo", "502 Not implemented")
    assert (await send(provide(server.fields()))).fault is None
    assert server.commands[2] == "MAIL FROM:<shop@example.com>"


@pytest.mark.parametrize("options", [{"tls": "starttls"}, {"login": LOGIN}], ids=["tls", "auth"])
async def test_helo_never_stands_in_where_tls_or_a_sign_in_is_needed(serve, provide, options):
    server = serve(**options)
    server.on("ehlo", "502 Not implemented")
    result = await send(provide(server.fields()))
    assert (result.fault, verbs(server)) == (Fault.PROVIDER, ["EHLO"])
    assert result.reply == "The server refuses EHLO: 502 Not implemented"
    assert "too old" in result.hint


@pytest.mark.parametrize("tls", ["starttls", "tls"])
async def test_the_certificate_must_have_tls_name_in_place_of_the_host(serve, provide, tls):
    server = serve(tls=tls, login=LOGIN, certified_name="relay.example.com")
    for wrong in ({}, {"tls_name": "other.example.com"}):
        result = await send(provide(server.fields(**wrong)))
        assert (result.fault, result.stage) == (Fault.PROVIDER, Stage.TLS)
        assert "`tls_name`" in result.hint
    untrusted = provide(server.fields(tls_name="relay.example.com", ca_file=None))
    assert "`ca_file`" in (await send(untrusted)).hint
    assert "AUTH" not in verbs(server)
    provider = provide(fields_from_url(server.url(tls_name="Relay.example.com")))
    assert (await send(provider)).fault is None
    server.stop()
    assert (await send(provider)).reply.startswith("Connection refused")


@pytest.mark.parametrize("tls", ["starttls", "tls"])
async def test_with_tls_name_a_certificate_for_the_host_is_not_enough(serve, provide, tls):
    result = await send(provide(serve(tls=tls).fields(tls_name="relay.example.com")))
    assert (result.fault, result.stage) == (Fault.PROVIDER, Stage.TLS)
