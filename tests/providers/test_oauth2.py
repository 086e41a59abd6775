"""XOAUTH2 against a real SMTP server and a local token endpoint."""

import asyncio
import contextlib
from base64 import b64decode

import pytest

from mailsvc.model.clock import MINUTE
from mailsvc.providers.contract import Fault, Stage
from mailsvc.providers.oauth2 import read_grant
from mailsvc.testing.conformance import outgoing
from tests.support.clock import ManualClock
from tests.support.tokens import CLIENT_SECRET, FIRST_REFRESH_TOKEN, TokenEndpoint


class Account:
    def __init__(self, endpoint, server, provide, oauth2):
        self.endpoint, self.server, self.clock = endpoint, server, ManualClock()
        self.saved, self.store_is_away = [], False
        fields = server.fields(username="shop@example.com", oauth2=endpoint.fields(**oauth2))
        self.provider = provide(fields, self.clock, self.save)

    async def save(self, name, value):
        if self.store_is_away:
            raise OSError("the database is away")
        self.saved.append((name, value))

    async def send(self):
        """Sends on a new connection, so that it signs in."""
        self.server.drop_connections()
        (result,) = (await self.provider.send(outgoing())).values()
        return result


@pytest.fixture
async def account(serve, provide):
    with contextlib.ExitStack() as endpoints:

        def account(oauth2=(), **options):
            endpoint = endpoints.enter_context(TokenEndpoint(**options))
            server = serve(tls="starttls", accepts_token=endpoint.accepts)
            return Account(endpoint, server, provide, dict(oauth2))

        yield account


async def test_client_credentials_get_one_token_for_many_connections(account):
    shop = account({"scope": "mail"}, tls=True)
    await asyncio.gather(*(shop.provider.send(outgoing()) for _ in range(4)))
    assert (await shop.send()).fault is None
    assert len(shop.server.messages) == 5
    assert [(r["grant_type"], r["scope"]) for r in shop.endpoint.requests] == [
        ("client_credentials", "mail")
    ]
    proof = next(c for c in shop.server.commands if c.startswith("AUTH XOAUTH2 ")).split()[2]
    assert b64decode(proof) == b"user=shop@example.com\x01auth=Bearer access-token-1\x01\x01"


@pytest.mark.parametrize("step", [0, -60, 60])
async def test_a_token_is_renewed_before_it_expires_whatever_the_wall_clock_does(account, step):
    shop = account(expires_in="3600")
    asked = []
    for minutes in (0, 50, 7):
        shop.clock.step(step * MINUTE)
        shop.clock.advance(minutes * MINUTE)
        assert (await shop.send()).fault is None
        asked.append(len(shop.endpoint.requests))
    assert asked == [1, 1, 2]


async def test_a_token_serves_to_its_end_while_the_endpoint_is_down(account):
    shop = account()
    await shop.send()
    shop.endpoint.answer = (503, b"down")
    shop.clock.advance(57 * MINUTE)
    assert (await shop.send()).fault is None
    shop.clock.advance(3 * MINUTE)
    assert (await shop.send()).fault is Fault.PROVIDER


async def test_a_revoked_token_is_renewed_once_for_all_connections(account):
    shop = account()
    await shop.provider.check()
    shop.endpoint.revoke_all()
    await asyncio.gather(*(shop.provider.send(outgoing()) for _ in range(4)))
    assert (len(shop.server.messages), len(shop.endpoint.requests)) == (4, 2)


async def test_a_second_535_is_the_providers_fault_and_shows_no_token(account):
    shop = account()
    shop.server.on("auth", lambda argument: f"535 5.7.3 {argument} access-token-2")
    result = await shop.send()
    assert (result.fault, result.stage) == (Fault.PROVIDER, Stage.AUTH)
    assert result.reply == "535 5.7.3 XOAUTH2 [hidden] [hidden]"
    assert len(shop.endpoint.requests) == 2


async def test_a_rotated_refresh_token_is_stored_and_used(account):
    shop = account({"refresh_token": FIRST_REFRESH_TOKEN}, rotates=True)
    for _ in range(2):
        assert (await shop.send()).fault is None
        shop.clock.advance(60 * MINUTE)
    assert shop.saved == [("oauth2.refresh_token", f"refresh-token-{n}") for n in (1, 2)]


async def test_a_rotated_refresh_token_is_stored_when_the_store_returns(account):
    shop = account({"refresh_token": FIRST_REFRESH_TOKEN}, rotates=True)
    shop.store_is_away = True
    assert (await shop.send()).fault is None
    shop.store_is_away = False
    await shop.send()
    assert shop.saved == [("oauth2.refresh_token", "refresh-token-1")]


async def test_a_rotated_refresh_token_is_stored_though_the_send_was_canceled(account):
    shop = account({"refresh_token": FIRST_REFRESH_TOKEN}, rotates=True)
    shop.endpoint.open.clear()
    sending = asyncio.create_task(shop.send())
    while not shop.endpoint.requests:
        await asyncio.sleep(0.005)
    sending.cancel()
    shop.endpoint.open.set()
    await shop.provider.close()
    assert shop.saved == [("oauth2.refresh_token", "refresh-token-1")]


async def test_a_refused_grant_gives_the_endpoints_words_and_no_secret(account):
    shop = account({"refresh_token": "spent-token"})
    result = await shop.send()
    assert (result.fault, result.stage) == (Fault.PROVIDER, Stage.AUTH)
    assert "400 invalid_grant" in result.reply
    assert "spent-token" not in result.reply
    assert CLIENT_SECRET not in result.reply
    assert "`oauth2.refresh_token`" in result.hint
    assert shop.server.connections == 0


@pytest.mark.parametrize(
    "body",
    [b"<html>", b"[]", b"{}", b"\xff", b'{"access_token": "a\\r\\nb"}', b"[" * 9999, b" " * 10**6],
    ids=range(7),
)
async def test_an_answer_with_no_usable_token_is_the_providers_fault(account, body):
    shop = account()
    shop.endpoint.answer = (200, body)
    result = await shop.send()
    assert result.fault is Fault.PROVIDER
    assert result.reply.startswith("The token endpoint ")


@pytest.mark.parametrize("trouble", ["did not answer", "CERTIFICATE_VERIFY_FAILED"])
async def test_a_silent_or_untrusted_endpoint_is_the_providers_fault(serve, provide, trouble):
    silent = trouble == "did not answer"
    with TokenEndpoint(tls=not silent) as endpoint:
        endpoint.open.clear()
        timeout = "100ms" if silent else "30s"
        fields = serve().fields(username="shop", oauth2=endpoint.fields(), timeout=timeout)
        result = await provide(fields).check()
    assert result.fault is Fault.PROVIDER
    assert trouble in result.reply


def test_a_tenant_stands_for_microsofts_endpoint_and_scopes():
    given = {"oauth2.tenant": "contoso.com", "oauth2.client_id": "c", "oauth2.client_secret": "s"}
    app, user = read_grant(given), read_grant(given | {"oauth2.refresh_token": "r"})
    assert app.token_url == "https://login.microsoftonline.com/contoso.com/oauth2/v2.0/token"
    assert app.scope == "https://outlook.office365.com/.default"
    assert user.scope == "https://outlook.office.com/SMTP.Send offline_access"
