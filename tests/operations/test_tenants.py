"""Tenants on email: their defaults, their keys, and managing them."""

import json
import re

import pytest

from mailsvc.model.errors import ConfigError, InvalidRequestError, messages_of
from tests.support.mail import count_rows, hello
from tests.support.routing import text_of
from tests.support.waiting import reaches

ACME = {
    "brand": {"name": "Acme", "color": "#0f766e"},
    "from": "Acme <mail@acme.example>",
    "reply_to": "help@acme.example",
    "domains": ["acme.example", "Bücher.example"],
    "data": {"phone": "555 0100"},
}
LATER = {"scheduled_at": "2030-01-01T00:00:00Z"}


@pytest.fixture
async def acme(mail, client_for):
    """A client whose key is bound to the tenant."""
    await mail.tenants.put("acme", **ACME)
    return client_for(mail, (await mail.keys.create(name="acme", tenant="acme")).token)


async def test_an_email_gets_its_tenants_brand_sender_and_data(mail, acme, smtp):
    await mail.settings.update(brand_name="Shop", brand_logo_url="https://example.com/logo.png")
    words = "{{ brand.name }} {{ brand.color }} {{ brand.logo_url }} {{ tenant.data.phone }}"
    await mail.templates.put("hi", subject="{{ tenant.id }}", text=words)

    sent = await mail.send(to="ada@example.com", template={"id": "hi"}, tenant="acme")

    assert (await reaches(mail, sent.id, "sent")).tenant == "acme"
    [message] = smtp.messages
    assert (message.parsed["From"], message.parsed["Reply-To"]) == (ACME["from"], ACME["reply_to"])
    assert text_of(message).strip() == "Acme #0f766e https://example.com/logo.png 555 0100"
    assert (await mail.templates.render("hi", tenant="acme")).subject == "acme"


async def test_headers_choose_the_tenant_the_language_and_the_time_zone(mail, acme):
    await mail.templates.put("hi", subject="Hi", text="Hi")
    await mail.templates.put("hi", locale="de", subject="Hallo {{ timezone }}", text="Hi")
    headers = {
        "X-Mailsvc-Tenant": "acme",
        "X-Mailsvc-Locale": "de",
        "X-Mailsvc-Timezone": "Asia/Tokyo",
    }

    sent = await mail.send(to="ada@example.com", template={"id": "hi"}, headers=headers)

    email = await mail.emails.get(sent.id)
    assert (email.tenant, email.subject, email.headers) == ("acme", "Hallo Asia/Tokyo", {})
    assert email.template == {"id": "hi", "locale": "de"}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"from": "ceo@globex.example"}, "from: 'ceo@globex.example' is outside"),
        ({"from": "a@sub.acme.example"}, "from: "),
        ({"from": '"mail@acme.example" <a@globex.example>'}, "from: "),
        ({"headers": {"Sender": "a@globex.example"}}, "Sender: "),
        ({"headers": {"resent-from": "a@acme.example, b@globex.example"}}, "resent-from: "),
        ({"tenant": "globex"}, "tenant: this key is bound to 'acme'"),
        ({"headers": {"X-Mailsvc-Tenant": "globex"}}, "tenant: this key is bound"),
    ],
)
async def test_a_bound_key_sends_only_as_its_tenant(mail, acme, fields, named):
    replies = [await acme.post("/emails", json=hello(**fields))]
    replies.append(await acme.post("/emails/batch", json=[hello(), hello(**fields)]))

    assert [(r.status_code, named in r.json()["message"]) for r in replies] == [(422, True)] * 2
    assert await count_rows(mail, "emails") == 0
    assert (await acme.post("/emails", json=hello(**{"from": "a@BÜCHER.example"}))).is_success


async def test_with_no_domains_a_bound_key_has_only_the_tenants_own_sender(mail, api, acme):
    await mail.tenants.put("acme", from_="mail@acme.example")

    async def status(client, sender):
        body = hello(tenant="acme", **{"from": sender})
        return (await client.post("/emails", json=body)).status_code

    assert await status(acme, "Billing <MAIL@acme.example>") == 200
    assert await status(acme, "other@acme.example") == 422
    assert await status(api, "other@acme.example") == 200


async def test_an_unknown_tenant_or_a_sender_outside_its_domains_is_refused_for_any_key(
    mail, api, acme
):
    notice = {"topic": "a", "to": ["ada"], "title": "Hi", "tenant": "nobody"}
    replies = [
        await api.post("/emails", json=hello(tenant="nobody")),
        await api.post("/notifications", json=notice),
        await api.post("/api-keys", json={"name": "a", "tenant": "nobody"}),
        *[
            await api.get(f"/{x}?tenant=nobody")
            for x in ("emails", "notifications", "api-keys", "stats")
        ],
    ]

    assert {reply.json()["message"] for reply in replies} == {"tenant: there is no tenant 'nobody'"}
    outside = await api.post("/emails", json=hello(tenant="acme", **{"from": "a@example.com"}))
    assert outside.status_code == 422
    assert await count_rows(mail, "emails") == await count_rows(mail, "notifications") == 0


async def test_a_bound_key_can_only_narrow_its_tenants_providers(mail, api, acme, smtp):
    for name in ("a", "b", "c"):
        await mail.providers.put(name, smtp.fields())
    await mail.tenants.put("acme", providers=["a", "b"], **ACME)

    async def chosen(client, **fields):
        reply = (await client.post("/emails", json=hello(tenant="acme", **fields))).json()
        return (await mail.emails.get(reply["id"])).providers if "id" in reply else reply["message"]

    assert await chosen(acme) == ["a", "b"]
    assert await chosen(acme, providers=["b"]) == ["b"]
    assert (
        await chosen(acme, providers=["b", "c"])
        == "providers: 'c' is not one of the tenant's: a, b"
    )
    assert await chosen(api, providers=["c"]) == ["c"]
    await mail.providers.delete("a")
    assert await chosen(acme) == ["b"]
    await mail.providers.delete("b")
    assert await chosen(acme) == "providers: there is no provider 'a'"


async def test_a_bound_key_never_learns_why_someone_is_suppressed(mail, api, acme, smtp):
    await mail.suppressions.add("bo@example.com", "asked Globex to stop", origin="complaint")
    await mail.settings.update(queue_delivery=False)
    smtp.on("rcpt", "550 5.7.1 no")

    failed = await acme.post("/emails", json=hello(cc="bo@example.com"))

    path = f"/emails/{failed.json()['id']}"
    for reply in (failed, await acme.get(path), await acme.get("/emails")):
        assert "on the suppression list" in reply.text
        assert "Globex" not in reply.text
        assert "complaint" not in reply.text
    assert "Globex" in (await api.get(path)).text


async def test_a_key_with_a_tenant_is_always_a_sending_key(api, acme):
    reply = await api.post(
        "/api-keys", json={"name": "a", "tenant": "acme", "permission": "support"}
    )

    assert (reply.status_code, reply.json()["message"][:11]) == (422, "permission:")
    [key] = (await api.get("/api-keys?tenant=acme")).json()["data"]
    assert (key["permission"], key["tenant"]) == ("sending_access", "acme")


@pytest.mark.both_databases
async def test_a_tenant_with_keys_or_waiting_work_cannot_be_deleted(mail, api, acme):
    email = await mail.send(**hello(tenant="acme", **LATER))
    notified = await mail.notify(topic="a", to=["ada"], title="Hi", tenant="acme", **LATER)

    reply = await api.delete("/tenants/acme")

    assert reply.status_code == 409
    assert "1 API key and 1 waiting email and 1 waiting notification" in reply.json()["message"]
    await mail.emails.cancel(email.id)
    await mail.notifications.cancel(notified.id)
    await mail.keys.revoke((await mail.keys.list()).data[0].id)
    assert [(await api.delete("/tenants/acme")).status_code for _ in range(2)] == [200, 404]
    assert [each.id for each in (await mail.emails.list(tenant="acme")).data] == [email.id]
    assert (await mail.stats.get(tenant="acme")).data[0].accepted == 1


async def test_every_mistake_in_a_tenant_is_reported_by_its_field(mail):
    fields = {"brand": {"color": "teal"}, "from_": "a@b.example", "domains": ["c.example"]}
    with pytest.raises(InvalidRequestError) as refusal:
        await mail.tenants.put("a/b", **fields, rate="fast", providers=["none"])

    named = [message.partition(":")[0] for message in messages_of(refusal.value)]
    assert named == ["id", "brand.color", "from", "rate", "providers"]


async def test_tenants_and_topics_in_the_config_file_are_read_only(start, client_for, tmp_path):
    file = tmp_path / "mailsvc.toml"
    file.write_text(
        '[tenants.acme]\nfrom = "mail@acme.example"\nbrand = {name = "Acme"}\n'
        'data = {since = 2020-01-02}\nproviders = ["gone"]\n'
        '[topics.comment]\nsteps = [{channel = "inbox"}, {channel = "sms", after = "1h"}]\n'
    )
    mail = await start(config=file)
    api = client_for(mail)

    for path in ("/tenants/acme", "/topics/comment"):
        assert (await api.get(path)).json()["source"] == "boot"
        for reply in (await api.put(path, json={}), await api.delete(path)):
            assert (reply.status_code, "config file" in reply.text) == (409, True)
    assert (await mail.tenants.get("acme")).data == {"since": "2020-01-02"}
    assert mail.topics.problems() == [
        "the topic 'comment' names the channel 'sms', which does not exist"
    ]
    assert len(mail.tenants.problems()) == 1


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"tenants": {"acme": {"colour": "red"}}}, "[tenants.acme] colour: unknown field"),
        ({"topics": {"news": {"digest": "often"}}}, "[topics.news] digest: "),
    ],
)
async def test_a_mistake_in_the_config_file_stops_the_start(start, tables, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        await start(**tables)


async def test_anymails_tags_and_metadata_become_tags_and_are_still_sent(mail, smtp):
    headers = {
        "X-Tags": json.dumps(["welcome", "plan:pro", "", {"a": 1}, "x" * 300, 7]),
        "x-metadata": json.dumps(
            {"user": 42, "city": "Köln", "vip": True, "cart": [1], "none": None}
        ),
    }
    sent = await mail.send(**hello(headers=headers, tags=[{"name": "welcome"}]))
    odd = await mail.send(**hello(headers={"X-Tags": "not, json", "X-Metadata": "[1]"}))

    email = await reaches(mail, sent.id, "sent")
    tags = [f"{tag.name}:{tag.value}" for tag in email.tags]
    assert tags == ["welcome:", "plan:pro", "7:", "user:42", "city:Köln", "vip:true"]
    assert email.headers == headers
    assert [found.tags for found in (await mail.emails.list(tag="plan:pro")).data] == [email.tags]
    assert (await mail.emails.get(odd.id)).tags == []
