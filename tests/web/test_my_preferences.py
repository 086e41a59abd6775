"""`/me/preferences`, and the application's view of the same."""

import pytest

from tests.support.routing import add, notify


@pytest.fixture
def settings(settings):
    return settings | {"chat_allow": "json", "webhook_allow": "127.0.0.1/32"}


async def test_a_token_changes_its_own_recipients_choices_and_the_application_sees_them(
    mail, api, client_for
):
    await mail.channels.put("sms", url="json://127.0.0.1:1/{address}", title="Text message")
    await mail.topics.put("news", channels=["email", "sms"])
    await add(mail, "ada", {"digest": "weekly", "limit": "5/h"})
    await add(mail, "bo")
    await notify(mail)
    me = client_for(mail, (await mail.recipient_tokens.create("ada")).token)

    off = {"topic": "news", "channel": "email", "subscribed": False}
    change = {"digest": "off", "timezone": "Asia/Tokyo", "subscriptions": [off]}
    assert (await me.patch("/me/preferences", json=change)).status_code == 200
    shown = (await me.patch("/me/preferences", json={"timezone": None})).json()
    assert (shown["digest"], shown["timezone"], shown["defaults"]["digest"]) == (
        "off",
        None,
        "weekly",
    )
    assert [(c["title"], c["status"]) for c in shown["channels"]] == [
        (None, "on"),
        ("Text message", "no_address"),
    ]
    assert shown["topics"][0]["channels"][0] == {
        "channel": "email",
        "subscribed": False,
        "status": "unsubscribed",
        "digest": None,
        "quiet_hours": None,
        "limit": "5/h",
    }
    assert (await me.get("/me/preferences")).json() == shown
    assert (await api.get("/recipients/ada/choices")).json() == shown
    assert (await api.get("/recipients/bo/choices")).json()["digest"] is None

    refused = await me.patch("/me/preferences", json={"rules": []})
    assert (refused.status_code, refused.json()["message"]) == (422, "rules: unknown field")
