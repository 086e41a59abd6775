"""The console in Chromium, against a served application and real SMTP servers."""

import base64

import pytest
from playwright.async_api import expect

from tests.support.browser import button
from tests.support.endpoint import Endpoint
from tests.support.smtp import SmtpServer
from tests.support.waiting import reaches

MESSAGE = {"to": "ada@example.com", "subject": "Your order", "text": "Thanks"}
PIXEL = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


@pytest.mark.parametrize("scripts", [True, False])
async def test_a_provider_is_set_up_after_a_failing_and_a_working_test(start, browse, scripts):
    mail = await start(smtp_url=[])

    async def drive(page):
        await page.get_by_role("link", name="SMTP server").click()
        await page.get_by_label("Host").fill(working.host)
        await page.get_by_label("Port").fill(str(failing.port))
        await page.get_by_label("Encryption").select_option("none")
        await page.get_by_label("User name").fill("shop")
        await page.get_by_label("Password", exact=True).fill("hunter2")
        await page.get_by_label("Send to").fill("ada@example.com")
        await button(page, "Send test mail").click()
        await expect(page.locator("#test-result")).to_contain_text("Failed at the auth stage")
        await expect(page.locator("#test-result .reply")).to_contain_text("535")
        await expect(page.locator("#test-result")).to_contain_text("password")
        await page.get_by_label("Port").fill(str(working.port))
        await button(page, "Send test mail").click()
        await expect(page.locator("#test-result .reply")).to_contain_text("250")
        await button(page, "Save provider").click()
        await expect(page.get_by_text("Added the provider smtp.")).to_be_visible()

    with (
        SmtpServer(login=("shop", "another")) as failing,
        SmtpServer(login=("shop", "hunter2")) as working,
    ):
        await browse(mail, "", drive, java_script_enabled=scripts)
        await mail.send_inline(**MESSAGE)
        assert (len(failing.messages), len(working.messages)) == (0, 2)


async def test_the_toggle_changes_how_the_next_mail_is_sent(mail, browse):
    async def drive(page):
        toggle = page.get_by_role("switch", name="Queued delivery")
        assert (await page.outside(mail.send(**MESSAGE))).status == "queued"
        await toggle.click()
        await expect(toggle).not_to_be_checked()
        assert (await page.outside(mail.send(**MESSAGE))).status == "sent"
        await toggle.press("Space")
        await expect(toggle).to_be_checked()
        assert (await page.outside(mail.send(**MESSAGE))).status == "queued"

    await browse(mail, "/settings", drive)


async def test_a_dead_letter_appears_by_itself_and_is_replayed(mail, smtp, browse):
    smtp.on("dot", "554 5.6.0 Refused", times=1)

    async def drive(page):
        await expect(page.get_by_text("No dead letters")).to_be_visible()
        sent = await page.outside(mail.send(**MESSAGE))
        await expect(page.get_by_role("row", name="554 5.6.0 Refused")).to_be_visible()
        await page.get_by_label("Select every row").check()
        await button(page, "Replay selected").click()
        await expect(page.get_by_text("Replayed 1 dead letter.")).to_be_visible()
        assert (await page.outside(reaches(mail, sent.id, "sent"))).attempt_count == 2

    await browse(mail, "/queue/failed", drive)
    assert len(smtp.messages) == 1


async def test_a_preview_runs_nothing_and_loads_only_its_own_images(mail, browse):
    async def drive(page):
        asked = []
        page.on("requestfinished", lambda request: asked.append(request.url))
        page.on("requestfailed", lambda r: r.failure == "csp" or asked.append(r.url))
        for path in (f"/admin/emails/{sent.id}", f"/admin/emails/{sent.id}/preview"):
            await page.goto(path)
            frame = page.frames[-1]
            await expect(frame.locator("p")).to_have_text("Untouched")
            await expect(frame.locator("p")).to_have_css("color", "rgb(1, 2, 3)")
            await expect(frame.locator("#own")).to_have_js_property("naturalWidth", 1)
            assert await frame.evaluate("origin") == "null"
        assert not [url for url in asked if url.startswith(remote.url)]
        await page.goto(f"/admin/emails/{sent.id}")
        async with page.expect_response(remote.url):
            await page.get_by_role("link", name="Load them").click()

    with Endpoint() as remote:
        change = "document.querySelector('p').textContent = 'Changed'"
        html = (
            f'<p style="color: #010203">Untouched</p><script>{change}</script>'
            f'<img id="own" src="cid:logo" onload="{change}"><img src="{remote.url}">'
            f'<link rel="stylesheet" href="{remote.url}"><iframe src="{remote.url}"></iframe>'
            f'<meta http-equiv="refresh" content="0; url={remote.url}">'
        )
        content = base64.b64encode(PIXEL).decode()
        logo = {"filename": "logo.gif", "content": content, "content_id": "logo"}
        sent = await mail.send(**MESSAGE, html=html, attachments=[logo])
        await browse(mail, "", drive)


async def test_the_template_preview_follows_what_is_typed(mail, browse):
    async def drive(page):
        def preview(name):
            return page.locator(f"iframe[name={name}]").content_frame

        def heading(name):
            return preview(name).locator("iframe").content_frame.get_by_role("heading")

        await expect(heading("preview")).to_have_text("Hello, Ada")
        await page.get_by_label("HTML", exact=True).fill("<h1>{{ name | upper }}</h1>")
        await expect(page.locator("iframe[name=preview]")).to_have_count(0)
        await expect(heading("preview-1")).to_have_text("ADA")
        await page.get_by_label("HTML", exact=True).fill("{% if %}")
        await expect(page.locator("iframe[name=preview-1]")).to_have_count(0)
        await expect(preview("preview-2").get_by_role("alert")).to_contain_text("line 1")

    await browse(mail, "/new-template", drive)


async def test_a_phone_needs_no_sideways_scrolling_and_keeps_its_theme(mail, browse):
    sent = await mail.send(to=f"{'a' * 60}@example.com", subject="W" * 300, text="x" * 500)

    async def drive(page):
        await button(page, "Switch between light and dark").click()
        for path in ("", "/emails", f"/emails/{sent.id}", "/queue", "/settings"):
            await page.goto(f"/admin{path}")
            assert await page.evaluate("document.documentElement.scrollWidth") == 360, path
        await expect(page.locator("body")).to_have_css("background-color", "rgb(12, 12, 15)")

    await browse(mail, "", drive, viewport={"width": 360, "height": 700}, color_scheme="light")
