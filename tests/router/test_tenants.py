"""What the router keeps apart for each tenant."""

from datetime import timedelta

import pytest

from mailsvc.model.clock import HOUR
from mailsvc.model.errors import InvalidRequestError
from tests.support.routing import add, delivery, move_to, notify, settled, text_of


@pytest.fixture
def settings(settings):
    return settings | {"public_url": "https://mail.example.com"}


@pytest.fixture
async def mail(start):
    mail = await start()
    await mail.tenants.put("acme", brand={"name": "Acme"}, from_="mail@acme.example")
    await mail.tenants.put("globex", brand={"name": "Globex"})
    await add(mail)
    return mail


async def statuses(mail, **fields):
    """What becomes of one notification's email under acme, globex and no tenant."""
    ids = [await notify(mail, tenant=tenant, **fields) for tenant in ("acme", "globex", None)]
    return [(await delivery(mail, id)).status for id in ids]


def link_in(message):
    return message.parsed["List-Unsubscribe"].strip("<> ").removeprefix("https://mail.example.com")


async def test_the_sender_is_the_tenants_then_the_topics(mail, smtp):
    await mail.topics.put("news", from_="news@example.com")

    await statuses(mail)

    assert [m.parsed["From"] for m in smtp.messages] == [
        "mail@acme.example",
        *["news@example.com"] * 2,
    ]
    assert ["Acme" in text_of(m, "html") for m in smtp.messages] == [True, False, False]
    assert [e.tenant for e in (await mail.emails.list()).data] == [None, "globex", "acme"]
    assert len((await mail.notifications.list(tenant="globex")).data) == 1


async def test_each_tenant_has_a_digest_of_its_own(mail, smtp, clock):
    await add(mail, "ada", {"digest": {"every": "1h"}})
    for title in ("one", "two"):
        for tenant in ("acme", "globex"):
            await notify(mail, tenant=tenant, title=f"{tenant} {title}")
    waiting = (await mail.recipients.digests("ada")).data
    assert sorted((each.tenant, each.items) for each in waiting) == [("acme", 2), ("globex", 2)]
    # A change while they wait must not bring them together.
    await add(mail, "ada", {"digest": {"every": "2h"}})

    await move_to(mail, clock.now() + 2 * HOUR)

    texts = {message.parsed["From"]: text_of(message) for message in smtp.messages}
    assert len(smtp.messages) == len(texts) == 2
    assert "acme two" in texts["mail@acme.example"]
    assert "globex" not in texts["mail@acme.example"].lower()


async def test_dedup_keys_and_limits_are_kept_for_each_tenant(mail):
    assert await statuses(mail, dedup_key="k") == ["sent"] * 3
    assert await statuses(mail, dedup_key="k") == ["skipped"] * 3
    await add(mail, "ada", {"limit": "1/h"})
    assert await statuses(mail) == ["sent"] * 3
    assert await statuses(mail) == ["waiting"] * 3
    assert len((await mail.recipients.digests("ada")).data) == 3


async def test_a_cancel_key_reaches_only_its_tenant(mail):
    await mail.topics.put("news", steps=[{"channel": "email", "after": "1h"}])
    ids = [await notify(mail, tenant=tenant, cancel_key="k") for tenant in ("acme", "globex", None)]

    await mail.notifications.cancel_by_key("k", tenant="acme")
    assert [(await delivery(mail, id)).status for id in ids] == ["canceled", "waiting", "waiting"]
    await mail.notifications.cancel_by_key("k")
    assert [(await delivery(mail, id)).status for id in ids] == ["canceled", "waiting", "canceled"]


async def test_a_rule_that_names_a_tenant_beats_one_that_does_not(mail):
    specific = {"topic": "news", "channel": "email", "enabled": False}
    await add(mail, "ada", specific, {"tenant": "acme", "enabled": True})

    assert await statuses(mail) == ["sent", "skipped", "skipped"]
    with pytest.raises(InvalidRequestError, match=r"rules\[0\].tenant: there is no tenant 'x'"):
        await add(mail, "ada", {"tenant": "x", "enabled": False})


async def test_waiting_mail_obeys_a_new_rule_for_its_tenant_alone(mail, clock):
    await add(mail, "ada", {"quiet_hours": {"start": "07:00", "end": "09:00"}})
    ids = [await notify(mail, tenant=tenant) for tenant in ("acme", "globex")]

    await add(
        mail,
        "ada",
        {"quiet_hours": {"start": "07:00", "end": "09:00"}},
        {"tenant": "acme", "quiet_hours": "off"},
    )
    await settled(mail)

    assert [(await delivery(mail, id)).status for id in ids] == ["sent", "waiting"]


async def test_one_click_unsubscribes_from_that_tenant_only(mail, api, smtp):
    await notify(mail, tenant="acme")

    page = await api.post(link_in(smtp.messages[0]))

    assert "Acme" in page.text
    assert await statuses(mail) == ["skipped", "sent", "sent"]
    [found] = (await mail.recipients.unsubscribes("ada")).data
    assert (found.topic, found.channel, found.tenant) == ("news", "email", "acme")


async def test_an_unsubscribe_with_no_tenant_holds_for_all_until_one_is_switched_on(
    mail, api, smtp, client_for
):
    await notify(mail)
    await api.post(link_in(smtp.messages[0]))
    assert await statuses(mail) == ["skipped"] * 3
    me = client_for(mail, (await mail.recipient_tokens.create("ada", tenant="acme")).token)

    on = {"subscriptions": [{"topic": "news", "channel": "email", "subscribed": True}]}
    assert (await me.patch("/me/preferences", json=on)).is_success

    assert await statuses(mail) == ["sent", "skipped", "skipped"]


async def test_a_tenants_token_sees_marks_and_follows_only_its_items(mail, client_for):
    token = (await mail.recipient_tokens.create("ada", tenant="acme")).token
    me = client_for(mail, token)
    async with mail.inbox.stream(mail.recipient_tokens.read(token)) as events:
        for tenant in ("globex", "acme", None):
            await notify(mail, tenant=tenant, title=f"For {tenant}", channels=["inbox"])
        seen = [(await anext(events)).data for _ in range(3)]

    assert (seen[0].unread, seen[1].title, seen[2].unread) == (0, "For acme", 1)
    listed = (await me.get("/me/inbox")).json()
    assert ([item["tenant"] for item in listed["data"]], listed["unread"]) == (["acme"], 1)
    assert (await me.post("/me/inbox/read", json={"all": True})).json() == {
        "marked": 1,
        "unread": 0,
    }
    assert (await mail.inbox.list("ada")).unread == 2


async def test_waiting_steps_follow_a_topic_that_changed_in_the_config_file(start, smtp):
    def topics(after):
        return {"news": {"steps": [{"channel": "email", "after": after}]}}

    first = await start(topics=topics("5h"))
    await add(first)
    id = await notify(first)
    before = (await delivery(first, id)).deliver_at
    await first.stop()

    second = await start(topics=topics("1h"))
    await settled(second)

    assert before - (await delivery(second, id)).deliver_at == timedelta(hours=4)
