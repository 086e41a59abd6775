"""What the console shows is so, and its actions do what they say to what was shown."""

import pytest
from playwright.async_api import expect

from mailsvc.model.times import MINUTE, SECOND
from tests.support.browser import button
from tests.support.endpoint import Answer, Endpoint
from tests.support.mail import HELLO, drained, hello, send_many
from tests.support.smtp import Hold, SmtpServer
from tests.support.waiting import at_rest, eventually, reaches


async def fail(mail, smtp, count):
    smtp.on("dot", "554 5.6.0 Refused", times=count)
    for _ in range(count):
        await reaches(mail, (await mail.send(**HELLO)).id, "failed")


async def test_purge_all_takes_only_those_that_were_counted(mail, smtp, browse, clock):
    await fail(mail, smtp, 2)

    async def one_more():
        clock.advance(SECOND)
        await fail(mail, smtp, 1)

    async def drive(page):
        await button(page, "Purge all").click()
        dialog = page.get_by_role("alertdialog", name="Purge 2 dead letters?")
        await expect(dialog).to_be_visible()
        await page.outside(one_more())
        await dialog.get_by_role("button", name="Purge all").click()
        await expect(page.get_by_text("Purged 2 dead letters.")).to_be_visible()
        await page.get_by_role("link", name="Audit log").click()
        await expect(page.get_by_role("row").nth(1)).to_contain_text("Purged dead letters: all")

    await browse(mail, "/queue/failed", drive)
    assert len((await mail.queue.failed()).data) == 1


async def test_a_webhook_shows_its_reply_and_replays_only_its_own(mail, smtp, browse):
    with Endpoint() as endpoint:
        endpoint.script(Answer(410, body=b"No handler for /hook?token=s3cret-value here"))
        url = f"{endpoint.url}?token=s3cret-value"
        await mail.webhooks.create(endpoint=url, events=["email.failed"])
        await fail(mail, smtp, 1)
        assert (await drained(mail)).total_failed == 2

        async def drive(page):
            await page.get_by_role("link", name="Open webhook").click()
            await expect(page.locator(".reply").nth(1)).to_have_text(
                "No handler for /[hidden]?[hidden]=[hidden] here"
            )
            await button(page, "Replay 1 dead letter").click()
            await expect(page.get_by_text("Replayed 1 event of this webhook.")).to_be_visible()

        await browse(mail, "", drive)
        await endpoint.received(2)
        assert (await drained(mail)).total_failed == 1
    assert (smtp.messages, await mail.webhooks.failing()) == ([], [])
    assert (await mail.audit.list()).data[0].action == "webhook.replayed"


async def test_suppressed_mail_is_sent_on_from_its_own_page(mail, smtp, browse):
    await mail.suppressions.add("bo@example.com")
    sent = await mail.send(**hello(to=["ada@example.com", "bo@example.com"]))
    await reaches(mail, sent.id, "sent")

    async def drive(page):
        await page.get_by_role("link", name="Open the suppression").click()
        await button(page, "Remove").click()
        await page.get_by_role("alertdialog").get_by_role("button", name="Remove").click()
        await expect(page.get_by_text("can be mailed again")).to_be_visible()
        await expect(page.get_by_role("searchbox")).to_have_value("bo@example.com")
        await page.goto(f"/admin/emails/{sent.id}")
        await button(page, "Retry those missed").click()
        steps = ["Accepted", "Attempt 1", "Queued again", "Attempt 2: sent"]
        await expect(page.locator(".timeline b")).to_contain_text(steps)

    await browse(mail, f"/emails/{sent.id}", drive)
    assert [m.recipients for m in smtp.messages] == [["ada@example.com"], ["bo@example.com"]]


async def test_a_search_is_found_and_is_still_there_after_an_email(mail, browse):
    await mail.send(**hello(subject="Invoice 4711 für März"))
    await mail.send(**hello(to="bo@example.com"))

    async def drive(page):
        box = page.get_by_role("searchbox").first
        for typed in ("Ada Lovelace <ada@example.com>", "marz INVOICE"):
            await box.fill(typed)
            async with page.expect_navigation():
                await box.press("Enter")
            await expect(page.locator("tbody tr")).to_contain_text(["Invoice 4711"])
            await expect(page.locator("tbody tr")).to_have_count(1)
        await page.get_by_role("link", name="ada@example.com").click()
        await page.wait_for_load_state()
        await page.get_by_role("link", name="← Emails").click()
        await expect(box).to_have_value("marz INVOICE")

    await browse(mail, "/emails", drive)


async def test_a_failed_test_shows_until_the_provider_works(start, browse):
    mail = await start(smtp_url=[], from_=None)

    async def drive(page):
        async def send_test():
            await page.get_by_label("Send to").fill("ada@example.com")
            await page.get_by_label("From", exact=True).fill("desk@example.com")
            await button(page, "Send test mail").click()

        health = page.locator(".heading .badge")
        await send_test()
        await expect(page.locator("#test-result")).to_contain_text("535")
        await expect(health).to_have_text("Failing")
        await page.get_by_label("Password", exact=True).fill("right")
        await button(page, "Save provider").click()
        await expect(page.get_by_text("It has been saved since, and not tried.")).to_be_visible()
        await expect(health).to_have_text("Failing")
        await send_test()
        await expect(health).to_have_text("Healthy")

    with SmtpServer(login=("shop", "right")) as server:
        await mail.providers.put("main", server.fields(username="shop", password="wrong"))
        await browse(mail, "/providers/main", drive)
        assert server.messages[0].parsed["From"] == "desk@example.com"


async def test_a_session_that_is_canceled_in_flight_is_not_retried(mail, smtp, admin):
    smtp.on("dot", hold := Hold())
    sent = await mail.send(**hello(session_id="import"))
    await eventually(hold.reached.is_set)
    page = await admin.press("/queue", "Cancel session")
    assert "1 being sent may still arrive, but will not be retried" in page.notice
    hold.release("451 4.3.0 Later")
    await reaches(mail, sent.id, "canceled")
    assert "Canceled the session import" in (await admin.open("/audit")).text


async def test_canceling_a_partly_sent_email_is_on_its_timeline(mail, smtp, admin):
    smtp.on("rcpt", lambda to: "451 4.2.0 Later" if to.startswith("bo") else None)
    sent = await mail.send(**hello(to=["ada@example.com", "bo@example.com"]))
    await eventually(lambda: smtp.messages)
    await reaches(mail, sent.id, "queued")
    page = await admin.press(f"/emails/{sent.id}", "Cancel email")
    assert page.notice == "The email is canceled for those who had not received it."
    assert page.find("//ol[@class='timeline']//b/text()")[-1] == "Canceled"


async def test_mail_that_keeps_being_deferred_raises_a_banner(mail, smtp, admin, clock, api):
    smtp.on("rcpt", "451 4.7.1 Greylisted")
    await mail.send(**HELLO)
    await at_rest(mail)
    assert "still deferred" not in (await admin.open("")).text
    clock.advance(11 * MINUTE)
    await eventually(mail.queue.deferred)
    await at_rest(mail)
    assert "1 email still deferred" in (await admin.open("")).text
    assert "mailsvc_queue_deferred 1.0" in (await api.get("/metrics")).text


async def test_the_queue_shows_waiting_mail_behind_many_dead_letters(mail, admin, clock):
    await mail.queue.pause()
    await send_many(mail, 110, expires_in="1m")
    clock.advance(2 * MINUTE)
    await drained(mail)
    await mail.send(**hello(subject="Your order", scheduled_at="2027-01-15T10:00:00Z"))
    [row] = (await admin.open("/queue")).find("//h2[.='Pending and processing']/../..//tbody/tr")
    shown = " ".join(row.text_content().split())
    assert shown.startswith("ada@example.com Your order")
    assert shown.endswith("15 Jan, 10:00 UTC")


async def test_changing_the_encryption_saves_the_port_that_is_shown(mail, admin):
    await mail.providers.put("spare", host="127.0.0.1", tls="starttls", enabled=False)
    await admin.press("/providers/spare", "Save provider", tls="none")
    saved = await mail.providers.get("spare")
    assert (saved["tls"], saved["port"]) == ("none", 587)


async def test_shorter_retention_says_what_goes_before_it_is_saved(mail, admin, clock):
    await reaches(mail, (await mail.send(**HELLO)).id, "sent")
    clock.advance(120 * MINUTE)
    page = await admin.press("/settings", "Save changes", keep_emails="1h")
    assert "older than 1h are deleted: 1 email now." in page.text
    assert mail.settings.get()["keep_emails"].value == "90d"
    page = await admin.press(page, "Save, and delete them")
    assert mail.settings.get()["keep_emails"].value == "1h"
    assert (await admin.press(page, "Save changes", keep_emails="2h")).notice == "Saved 1 setting."


async def test_what_cannot_be_undone_says_what_follows(start, visitor_of, smtp):
    mail = await start(smtp_url=[])
    await (admin := visitor_of(mail)).sign_in()
    await mail.providers.put("main", smtp.fields())
    await mail.templates.put("hi", subject="Hi", text="Hi")
    await mail.topics.put("comment", template="hi", providers=["main"])
    key = await mail.keys.create(name="shop")
    await mail.keys.rotate(key.id, grace="1h")
    hook = await mail.webhooks.create(endpoint="http://127.0.0.1:1/", events=["email.sent"])
    for path, words in {
        "/providers/main": "no mail goes out until you add one. Topics that name it: comment.",
        "/templates/hi": "their notifications fail without it: comment.",
        f"/keys/{key.id}": "whatever still uses that one stops working at once",
        f"/webhooks/{hook.id}": "It never gets the events that happen while it is off.",
    }.items():
        assert words in (await admin.open(path)).text


async def test_the_audit_log_says_which_way_a_provider_was_switched(mail, admin):
    page = await admin.press("/providers/smtp", "Enabled")
    await admin.press(page, "Enabled")
    said = (await admin.open("/audit")).find("//tbody/tr/td[1]/text()")
    assert set(said) == {"Switched the provider smtp on", "Switched the provider smtp off"}


@pytest.mark.parametrize(
    ("path", "label", "typed", "labels"),
    [
        ("/settings", "Save changes", {"from": "x", "retries": "many"}, 2),
        ("/new-provider/smtp", "Save provider", {"name": "a b", "port": "x", "rate": "x"}, 3),
        ("/keys", "Create key", {"name": "x" * 300, "rate": "fast"}, 2),
        ("/webhooks", "Add webhook", {"endpoint": "ftp://x", "events": ""}, 2),
        ("/new-channel", "Save channel", {"name": "A B", "url": "x"}, 2),
        ("/dkim", "Add key", {"domain": "a b", "selector": "a b"}, 2),
        ("/new-tenant", "Save tenant", {"id": "acme", "rate": "x", "data": "{"}, 2),
        ("/new-template", "Save template", {"name": "a b", "html": "{{", "variables": "{"}, 3),
        ("/recipients/ada", "Save changes", {"email": "x", "timezone": "x", "data": "{"}, 3),
    ],
)
async def test_a_form_reports_all_its_mistakes_by_label(mail, admin, path, label, typed, labels):
    await mail.recipients.put("ada")
    page = await admin.press(path, label, typed)
    named = [each.partition(":")[0] for each in page.find("//main/div[@role='alert']//p/text()")]
    assert len(named) == len(set(page.marked)) == labels, page.find("//*[@role='alert']//text()")
    assert set(named) <= {each.text_content().strip() for each in page.find("//label | //legend")}
