"""Finding the AUTH mechanism that works, without running up failed sign-ins."""

import pytest

from mailsvc import InvalidRequestError
from mailsvc.providers.contract import Fault, Stage
from mailsvc.providers.spec import merge_fields, parse_spec
from tests.support.smtp import DROP

LOGIN = ("mailer", "correct horse")


def mechanisms(server):
    return [command.split()[1] for command in server.commands if command.startswith("AUTH")]


def break_plain(server, reply):
    server.on("auth", lambda asked: reply if asked.startswith("PLAIN") else None)


@pytest.mark.parametrize(
    "reply",
    [
        "504 5.7.4 Unrecognized authentication type",
        "535 Authentication failed",
        "535 5.7.8 Authentication credentials invalid",
    ],
)
async def test_login_follows_a_broken_plain_and_is_remembered(serve, provide, reply):
    server = serve(login=LOGIN)
    break_plain(server, reply)
    provider = provide(server.fields())
    assert [(await provider.check()).fault for _ in range(2)] == [None, None]
    assert mechanisms(server) == ["PLAIN", "LOGIN", "LOGIN"]


async def test_login_gets_a_new_connection_if_the_server_hangs_up_after_plain(serve, provide):
    server = serve(login=LOGIN)
    server.on("auth", "535 5.7.8 Authentication credentials invalid", times=1)
    server.on("auth", DROP, times=1)
    assert (await provide(server.fields()).check()).fault is None
    assert (mechanisms(server), server.connections) == (["PLAIN", "LOGIN", "LOGIN"], 2)


async def test_the_test_mail_and_a_check_sign_in_where_only_login_works(serve, start):
    server = serve(login=LOGIN)
    break_plain(server, "535 5.7.8 Authentication credentials invalid")
    mail = await start(smtp_url=server.url())
    assert (await mail.send_test(to="ada@example.com")).ok
    assert (await mail.providers.check("smtp")).fault is None


async def test_a_wrong_password_costs_at_most_one_extra_sign_in_in_all(serve, provide):
    server = serve(login=LOGIN)
    server.on("auth", "535 Authentication failed")
    provider = provide(server.fields())
    assert {(await provider.check()).fault for _ in range(4)} == {Fault.PROVIDER}
    assert len(mechanisms(server)) == 5


async def test_a_mechanism_that_has_worked_is_kept_when_the_password_changes(serve, provide):
    server = serve(login=LOGIN)
    provider = provide(server.fields())
    await provider.check()
    server.on("auth", "535 Authentication failed")
    assert {(await provider.check()).fault for _ in range(2)} == {Fault.PROVIDER}
    assert mechanisms(server) == ["PLAIN"] * 3


@pytest.mark.parametrize(
    "reply",
    [
        "454 4.7.0 Temporary authentication failure",
        "534 5.7.9 Application-specific password required",
        "535 Too many failed login requests",
    ],
)
async def test_a_refusal_with_another_cause_tries_no_other_mechanism(serve, provide, reply):
    server = serve(login=LOGIN)
    server.on("auth", reply)
    provider = provide(server.fields())
    assert [(await provider.check()).reply for _ in range(2)] == [reply] * 2
    assert mechanisms(server) == ["PLAIN"] * 2


async def test_the_auth_setting_allows_only_its_mechanism(serve, provide):
    server = serve(login=LOGIN)
    break_plain(server, "504 Unrecognized authentication type")
    assert (await provide(server.fields(auth="login")).check()).fault is None
    assert (await provide(server.fields(auth="plain")).check()).fault is Fault.PROVIDER
    missing = await provide(server.fields(auth="cram-md5")).check()
    assert (missing.stage, missing.reply.endswith("not CRAM-MD5")) == (Stage.AUTH, True)
    assert mechanisms(server) == ["LOGIN", "PLAIN"]


def test_auth_does_not_go_with_oauth2():
    oauth2 = {"tenant": "example.com", "client_id": "id", "client_secret": "secret"}
    fields = {"kind": "microsoft365", "username": "shop@example.com", "oauth2": oauth2}
    with pytest.raises(InvalidRequestError, match="auth: must be auto"):
        parse_spec("office", fields | {"auth": "login"})


def test_a_new_tls_name_needs_the_password_again():
    spec = parse_spec("main", {"host": "mail.example.com", "username": "a", "password": "secret"})
    with pytest.raises(InvalidRequestError, match="tls_name changed"):
        merge_fields(spec, {"tls_name": "other.example.com"}, replace=False)
