"""A provider's events URL, and the check of a bounce."""

import pytest

from tests.delivery.test_feedback import report
from tests.support.vendor_events import MAILGUN_KEY, payload, sign

MAILGUN = {"kind": "mailgun_api", "domain": "mg.example.com", "api_key": "key", "enabled": False}


@pytest.fixture
def settings(settings):
    return settings | {"public_url": "https://mail.example.com"}


def url_on(page):
    return page.find("//*[@id='events-url']/text()")[0]


async def test_a_providers_page_leads_from_its_url_to_its_first_event(mail, admin, client_for):
    await mail.providers.put("mg", MAILGUN)
    page = await admin.open("/providers/mg")
    for words in ("No event has come yet", "Signatures are not checked", "In Mailgun, open"):
        assert words in page.text
    page = await admin.press(page, "Save provider", webhook_signing_key=MAILGUN_KEY)
    assert "Signatures are not checked" not in page.text
    rotated = await admin.press(page, "Rotate URL")
    post, vendor = sign("mailgun", payload("mailgun", "delivered")), client_for(mail, None)
    replies = [await vendor.post(url_on(each), content=post.body) for each in (page, rotated)]
    assert [reply.status_code for reply in replies] == [404, 200]
    assert "The last event came" in (await admin.open("/providers/mg")).text
    assert not (await admin.open("/providers/smtp")).find("//*[@id='events']")


async def test_without_a_public_url_the_page_says_what_to_set(start, visitor_of):
    admin = visitor_of(await start(public_url=None, providers={"mg": MAILGUN}))
    await admin.sign_in()
    assert "MAILSVC_PUBLIC_URL" in (await admin.open("/providers/mg")).text


async def test_a_pasted_bounce_is_judged_and_not_stored(mail, admin):
    for message, words in (
        (report("<a@example.org>").decode(), "The mailbox does not exist"),
        (report("<a@example.org>", status="5.2.2").decode(), "Nobody would be suppressed"),
        ("Subject: Away\n\nBack on Monday", "Not a bounce"),
    ):
        assert words in (await admin.press("/bounces", "Check", message=message)).text
    assert (await admin.press("/bounces", "Check", message=" ")).marked == ["message"]
    assert (await mail.suppressions.list()).data == []
