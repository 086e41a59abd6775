"""Providers saved live, and plug-ins that misbehave."""

import asyncio

import pytest

from mailsvc import ConfigError, DeliveryError, InvalidRequestError
from mailsvc.providers.contract import Provider
from tests.support.mail import HELLO, sql
from tests.support.smtp import SmtpServer
from tests.support.tokens import TokenEndpoint
from tests.support.waiting import eventually

PASSWORD = "correct-horse"


async def test_a_saved_provider_works_on_every_node_and_hides_its_secret(start, client_for):
    mail, other = await start(smtp_url=None), await start(smtp_url=None)
    api = client_for(mail)
    with SmtpServer(login=("shop", PASSWORD)) as server:
        saved = await api.put("/providers/main", json=server.fields())
        assert saved.json()["secrets_set"] == ["password"]
        assert (await api.put("/providers/main", json=saved.json())).status_code == 200
        await eventually(lambda: other.parts.selector.active_providers)
        assert (await other.send_inline(**HELLO)).status == "sent"
    stored = [await sql(mail, f"SELECT * FROM mailsvc_{table}") for table in ("providers", "audit")]
    assert PASSWORD not in repr(stored) + saved.text + (await api.get("/providers")).text
    assert (await api.delete("/providers/main")).json()["deleted"]
    assert (await api.post("/emails", json=HELLO)).status_code == 503


async def test_a_bad_setting_is_named_and_nothing_changes(api, smtp):
    answer = await api.put("/providers/new", json=smtp.fields(rate="fast"))
    assert (answer.status_code, answer.json()["message"][:5]) == (422, "rate:")
    assert (await api.get("/providers/new")).status_code == 404


async def test_a_boot_provider_can_only_be_switched(api, smtp):
    assert (await api.patch("/providers/smtp", json={"port": 1})).status_code == 409
    assert (await api.put("/providers/smtp", json=smtp.fields())).status_code == 409
    assert (await api.delete("/providers/smtp")).status_code == 409
    switched = (await api.patch("/providers/smtp", json={"id": "smtp", "enabled": False})).json()
    assert (switched["enabled"], switched["health"]["state"]) == (False, "off")


async def test_a_bad_boot_provider_stops_the_start(start):
    with pytest.raises(ConfigError, match=r"providers\.main: host"):
        await start(providers={"main": {"port": 25}})


@pytest.mark.parametrize("saved", [True, False])
async def test_a_rotated_refresh_token_outlives_a_restart(start, saved):
    with TokenEndpoint(rotates=True) as tokens, SmtpServer(accepts_token=tokens.accepts) as server:
        fields = server.fields(
            username="shop", oauth2=tokens.fields(refresh_token=tokens.refresh_token)
        )
        for number in range(3):
            mail = await start(smtp_url=None, providers={} if saved else {"main": fields})
            if saved and number == 0:
                await mail.providers.put("main", fields)
            for _ in range(2):
                assert (await mail.send_inline(**HELLO)).status == "sent"
            await mail.stop()
        assert len(tokens.requests) == 3


class Misbehaving(Provider):
    time_limit = 0.05

    def __init__(self, how):
        self._how = how

    async def send(self, mail):
        if self._how == "hangs":
            await asyncio.Event().wait()
        if self._how == "raises":
            raise KeyError(f"token {PASSWORD}")
        return {}


@pytest.mark.parametrize("how", ["hangs", "raises", "answers nothing"])
async def test_a_plug_in_that_misbehaves_harms_only_its_own_attempt(start, smtp, how):
    fields = smtp.fields(username="shop", password=PASSWORD, order=-1)
    mail = await start(providers={"odd": fields}, retries=0)
    active = mail.parts.selector.active_providers["odd"]
    active.install(active.spec, Misbehaving(how))
    assert (await mail.send_inline(**HELLO)).status == "sent"
    with pytest.raises(DeliveryError, match=r"plug-in failed|did not finish") as failure:
        await mail.send_inline(**HELLO, providers=["odd"])
    assert PASSWORD not in failure.value.message


async def test_a_provider_is_saved_from_keywords_a_mapping_or_both(mail):
    server = {"host": "127.0.0.1", "tls": "none"}
    by_mapping = await mail.providers.put("main", server | {"rate": "5/s"})
    assert await mail.providers.put("main", rate="5/s", **server) == by_mapping
    assert await mail.providers.put("main", fields=server, rate="5/s") == by_mapping

    assert await mail.providers.update("main", order=3) == by_mapping | {"order": 3}
    assert (await mail.providers.update("main", rate=None))["rate"] is None
    assert (await mail.providers.update("smtp", enabled=False))["enabled"] is False


@pytest.mark.parametrize(
    ("fields", "keywords", "complaint"),
    [
        ({"host": "127.0.0.1"}, {"host": "localhost"}, "host: give it in the mapping or"),
        ({"host": "127.0.0.1"}, {"prot": 25}, "prot: unknown field"),
        (["host"], {"port": 25}, "must be an object"),
    ],
)
async def test_a_providers_keywords_are_checked_like_its_mapping(mail, fields, keywords, complaint):
    with pytest.raises(InvalidRequestError, match=complaint):
        await mail.providers.put("main", fields, **keywords)
