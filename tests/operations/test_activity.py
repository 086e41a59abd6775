"""One person's activity, and the export of all that is held on them."""

import pytest

from tests.support.mail import hello
from tests.support.routing import add, notify

pytestmark = pytest.mark.both_databases


@pytest.fixture
async def history(mail, clock):
    """Ada gets a notification and a shared email, unsubscribes, is suppressed, and misses both."""
    await add(mail, "ada", {"topic": "sales", "enabled": False})
    await add(mail, "twin", email="ada@example.com")
    off = [{"topic": "news", "channel": "email", "subscribed": False}]
    for act in (
        lambda: notify(mail, title="First", body="The body"),
        lambda: notify(mail, title="Twin's", to=["twin"]),
        lambda: mail.send_inline(**hello(subject="Shared", bcc="bo@example.com")),
        lambda: mail.choices.update("ada", subscriptions=off),
        lambda: notify(mail, title="Second"),
        lambda: mail.suppressions.add("ada@example.com", "asked by phone"),
        lambda: mail.send(**hello(subject="Missed", cc="cy@example.com")),
    ):
        await act()
        clock.advance(5)


def lines(page):
    return [(each.type, each.subject, each.status) for each in page.data]


async def test_activity_says_what_became_of_everything_and_why(mail, history):
    page = await mail.activity.list(to="ada")

    assert lines(page) == [
        ("email", "Missed", "suppressed"),
        ("suppression", None, "suppressed"),
        ("notification", "Second", "skipped"),
        ("unsubscribe", None, "unsubscribed"),
        ("email", "Shared", "sent"),
        ("email", "First", "sent"),
        ("notification", "First", "sent"),
    ]
    assert "asked by phone" in page.data[0].reason
    assert "unsubscribed" in page.data[2].reason
    assert [each.channel for each in page.data[2].deliveries] == ["email", "inbox"]


async def test_an_address_stands_for_all_who_have_it_and_pages_both_ways(mail, history):
    whole = await mail.activity.list(to="Ada <ADA@example.com>")
    assert (whole.recipients, len(whole.data)) == (["ada", "twin"], 9)

    paged, after = [], None
    for has_more in (True, True, False):
        page = await mail.activity.list(to="ada@example.com", limit=4, after=after)
        assert page.has_more == has_more
        paged, after = paged + page.data, page.data[-1].id

    assert paged == whole.data
    assert (await mail.activity.list(to="ada@example.com", limit=4, before=after)).data == paged[
        4:8
    ]
    assert lines(await mail.activity.list(to="bo@example.com")) == [("email", "Shared", "sent")]


async def test_the_export_has_all_of_theirs_and_nothing_of_others(mail, api, history):
    reply = await api.get("/recipients/ada/export")

    exported = reply.json()
    assert exported["recipient"]["email"] == "ada@example.com"
    assert [email["subject"] for email in exported["emails"]] == ["Missed", "Shared", "First"]
    assert exported["notifications"][1]["body"] == exported["inbox"][1]["body"] == "The body"
    assert [len(exported[name]) for name in ("rules", "unsubscribes", "suppressions")] == [1, 1, 1]
    assert "bo@example.com" not in reply.text
    assert "Twin" not in reply.text


async def test_a_deleted_recipient_can_be_exported_until_erased(mail, api, history):
    await mail.recipients.delete("ada")

    exported = (await api.get("/recipients/ada/export")).json()
    assert (exported["recipient"], len(exported["unsubscribes"])) == (None, 1)
    await mail.erasures.erase(recipient_id="ada")
    assert (await api.get("/recipients/ada/export")).status_code == 404
