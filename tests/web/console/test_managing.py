"""Templates, recipients, topics, suppressions, keys and webhooks, through their forms."""

import pytest
from standardwebhooks import Webhook

from mailsvc.model.clock import Clock
from mailsvc.model.errors import AccessError
from tests.support.endpoint import Endpoint
from tests.support.waiting import at_rest


def secret_on(page):
    return page.find("//code[@id='secret']/text()")[0]


async def test_a_template_is_corrected_tested_saved_and_deleted(mail, admin, smtp):
    page = await admin.press("/new-template", "Save template", name="hi", html="\n<p>{{ a </p>")
    assert (page.marked, page.value("name")) == (["html"], "hi")
    assert "line 2" in page.text
    page = await admin.press(page, "Send test", html="\r\n<p>{{ name }}</p>", to="bo@example.com")
    assert smtp.messages[0].parsed["subject"] == "Welcome, Ada"
    assert (await admin.press(page, "Send test", variables="{oops")).marked == ["variables"]
    page = await admin.press(page, "Save template")
    assert mail.templates.get("hi").html == "\n<p>{{ name }}</p>"
    page = await admin.press(page, "Save template", locale="es", subject="Hola")
    assert mail.templates.get("hi").locales == ["es"]
    assert (await admin.press("/new-template", "Save template", name="hi")).marked == ["name"]
    await admin.press(page, "Delete")
    assert mail.templates.get("hi").locales == []


async def test_saving_a_built_in_template_unchanged_keeps_its_options(mail, admin):
    before = mail.templates.get("password_reset")
    await admin.press("/templates/password_reset", "Save template")
    after = mail.templates.get("password_reset")
    assert (before.sensitive, after.origin) == (True, "api")
    for name in ("subject", "html", "text", "required", "sensitive", "priority", "expires_in"):
        assert getattr(after, name) == getattr(before, name), name


async def test_a_recipients_rules_show_in_digests_and_decisions(mail, admin):
    page = await admin.press("/recipients", "Add recipient", id="ada", email="ada@example.com")
    page = await admin.press(page, "Save changes", groups="ops, on call", timezone="Asia/Tokyo")
    assert (await mail.recipients.get("ada")).groups == ["on call", "ops"]
    assert (await admin.press("/recipients", "Add recipient", id="ada")).marked == ["id"]
    assert (await admin.press(page, "Save rule", digest="sometimes")).marked == ["digest"]
    twelve_hour = await admin.press(page, "Save rule", quiet_hours="10:00 pm to 07:00 am")
    assert twelve_hour.marked == ["quiet_hours"]
    await admin.press(page, "Save rule", digest="daily")
    await admin.press(page, "Save rule", digest="every 2h", quiet_hours="22:00-07:00", days=["fri"])
    quiet = {"start": "22:00", "end": "07:00", "days": ["fri"]}
    assert (await mail.recipients.preferences("ada")).rules == [
        {"topic": "*", "channel": "*", "digest": {"every": "2h"}, "quiet_hours": quiet}
    ]
    notified = await mail.notify(topic="comment", to=["ada"], title="Hello")
    await at_rest(mail)
    page = await admin.open("/recipients/ada")
    assert "1 item by email" in page.text
    decisions = (await mail.notifications.get(notified.id)).deliveries
    told = (await admin.open(f"/notifications/{notified.id}")).text.lower()
    assert len(decisions) == 2
    assert all(decision.reason.lower() in told for decision in decisions)
    await admin.press(page, "Remove")
    assert (await mail.recipients.preferences("ada")).rules == []


async def test_an_erasure_tells_of_others_who_have_the_address(mail, admin):
    for id in ("ada", "twin", "triplet"):
        await mail.recipients.put(id, email="ada@example.com")
    page = await admin.press("/recipients/ada", "Erase")
    assert "Any other mail to ada@example.com stays" in page.notice
    page = await admin.press("/recipients", "Erase", address="ada@example.com")
    assert "The 2 recipients who had the address are deleted" in page.notice


async def test_an_address_is_erased(mail, admin):
    await mail.send_inline(to="ada@example.com", subject="Hi", text="Hello")
    page = await admin.press("/recipients", "Erase", address="ada@example.com")
    assert page.notice.startswith("Erased: 1 email deleted")
    assert (await mail.emails.list()).data == []


async def test_a_topic_keeps_what_its_form_did_not_change(mail, admin):
    await admin.press(
        "/new-topic", "Save topic", name="news", digest="0 9 * * 1", channels=["inbox"]
    )
    await admin.press("/topics/news", "Save topic", title="News")
    topic = await mail.topics.get("news")
    assert (topic.title, topic.channels, topic.digest) == (
        "News",
        ("inbox",),
        {"cron": "0 9 * * 1"},
    )
    assert (await admin.press("/topics/news", "Save topic", template="no")).marked == ["template"]
    assert "No topics declared" in (await admin.press("/topics/news", "Delete")).text


async def test_an_address_is_suppressed_and_released(mail, admin):
    page = await admin.press("/suppressions", "Suppress", email="ada@", reason="Asked us")
    assert page.marked == ["email"]
    page = await admin.press(page, "Suppress", email="ada@example.com", scope="optional")
    assert "Optional mail only" in page.text
    assert (await mail.suppressions.get("ada@example.com")).reason == "Asked us"
    await admin.press(page, "Suppress", email="ada@example.com", scope="all")
    page = await admin.press(page, "Suppress", email="ada@example.com", scope="optional")
    assert "already gets no mail at all" in page.text and "Optional mail only" not in page.text
    await admin.press(page, "Remove")
    assert (await mail.suppressions.list()).data == []


async def test_a_key_is_shown_once_then_limited_rotated_and_revoked(mail, admin):
    token = secret_on(await admin.press("/keys", "Create key", name="shop"))
    caller = mail.keys.authenticate(token)
    assert caller.permission == "sending_access"
    page = await admin.press(f"/keys/{caller.key_id}", "Save changes", rate="5/s")
    assert (await mail.keys.get(caller.key_id)).rate == "5/s"
    newer = secret_on(await admin.press(page, "Make a new token"))
    assert mail.keys.authenticate(newer).key_id == mail.keys.authenticate(token).key_id
    for path in ("/keys", f"/keys/{caller.key_id}", "/audit"):
        text = (await admin.open(path)).response.text
        assert token not in text and newer not in text
    await admin.press(page, "Revoke")
    with pytest.raises(AccessError):
        mail.keys.authenticate(newer)
    assert "Revoked the key shop" in (await admin.open("/audit?action=key")).text


async def test_a_webhook_is_added_watched_changed_and_deleted(start, visitor_of):
    # The verifier compares the signature's time with the real one.
    mail = await start(clock=Clock())
    admin = visitor_of(mail)
    await admin.sign_in()
    with Endpoint(500) as endpoint:
        page = await admin.press("/webhooks", "Add webhook", endpoint=endpoint.url, events="")
        assert (page.marked, page.value("endpoint")) == (["events"], endpoint.url)
        page = await admin.press(page, "Add webhook", events=["email.sent"])
        first, page = secret_on(page), await admin.press(page, "Rotate secret")
        [hook] = (await mail.webhooks.list()).data
        await mail.send(to="ada@example.com", subject="Hi", text="Hello")
        request = (await endpoint.received())[0]
        assert secret_on(page) != first
        assert (
            Webhook(secret_on(page)).verify(request.body, request.headers)["type"] == "email.sent"
        )
        await at_rest(mail)
        page = await admin.open(f"/webhooks/{hook.id}")
        assert "HTTP 500" in page.text
        assert "whsec_" not in page.text
        await admin.press(page, "Save changes", events=["email.failed"])
        await admin.press(page, "Switch off")
        changed = await mail.webhooks.get(hook.id)
        assert (changed.events, changed.status) == (["email.failed"], "disabled")
        assert "No webhooks yet" in (await admin.press(page, "Delete")).text
