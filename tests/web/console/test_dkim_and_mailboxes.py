"""The DKIM pages, and the bounce mailboxes on the settings page."""

import pytest

from mailsvc.mime.dkim import generate_key
from tests.support import dovecot


async def test_a_dkim_key_is_added_replaced_and_deleted_and_never_shown(mail, admin):
    pem = generate_key()
    page = await admin.press("/dkim", "Add key", domain="not a domain", private_key=pem)
    assert page.marked == ["domain"] and "PRIVATE KEY" not in page.response.text
    page = await admin.press(page, "Add key", domain="Example.com", private_key=pem)
    first = await mail.dkim.get("example.com")
    assert first.dns_value in page.text and first.zone_line in page.text

    assert (await admin.press(page, "Replace key", selector="mailsvc")).marked == ["selector"]
    refused = await admin.press("/dkim", "Add key", domain="example.com", selector="next")
    assert "already has a DKIM key" in refused.text and mail.dkim.list() == [first]
    page = await admin.press(page, "Replace key", selector="next")
    assert "next._domainkey.example.com" in page.text and first.dns_value not in page.text
    assert "No DKIM keys" in (await admin.press(page, "Delete")).text


async def test_a_bounce_mailbox_is_read_at_a_press_and_shows_its_error(start, visitor_of, clock):
    if not dovecot.program():
        pytest.skip(dovecot.INSTALL)
    with dovecot.Dovecot() as server, server.new_account() as account:
        tables = {"main": account.fields(folder="<b>Bounces")}
        admin = visitor_of(await start(worker=False, bounce_mailboxes=tables))
        await admin.sign_in()
        assert "Not read yet" in (await admin.open("/settings")).text
        page = await admin.press("/settings", "Read now")
        assert "Failing" in page.text and "could not open the folder '<b>Bounces'" in page.text

        account.imap.create("<b>Bounces")
        account.receive(clock.now(), b"Subject: Hi\r\n\r\n", folder="<b>Bounces")
        page = await admin.press(page, "Read now")
        assert page.notice == "Read 1 new message in main." and "could not" not in page.text
