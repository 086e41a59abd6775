"""What is typed into a form is never lost, in Chromium."""

from playwright.async_api import expect

from mailsvc.model.times import HOUR
from tests.support.browser import button
from tests.support.processes import ADMIN_KEY

BACK = "Your unsaved changes are back"


async def test_a_setting_outlives_a_switch_a_reset_and_a_test(mail, browse):
    await mail.settings.update(brand_name="Old")

    async def drive(page):
        sender = page.locator("#from")
        await sender.fill("Desk <desk@example.com>")
        await page.get_by_role("switch", name="Queued delivery").click()
        await expect(page.get_by_text("New mail is delivered inline.")).to_be_visible()
        await expect(sender).to_have_value("Desk <desk@example.com>")
        await page.locator("button[value=brand_name]").click()
        await expect(page.get_by_text("is back to its default")).to_be_visible()
        await page.get_by_label("Send to").fill("ada@example.com")
        await button(page, "Send test mail").click()
        await expect(page.locator("#test-result")).to_contain_text("accepted")
        await expect(page.get_by_text(BACK)).to_be_visible()
        await button(page, "Save changes").click()
        await expect(page.get_by_text("Saved 1 setting.")).to_be_visible()
        await expect(page.get_by_text(BACK)).to_be_hidden()

    await browse(mail, "/settings", drive)
    assert mail.settings.current.sender == "Desk <desk@example.com>"


async def test_a_password_outlives_a_switch_and_is_not_left_in_storage(mail, smtp, browse):
    await mail.providers.put("spare", smtp.fields())
    asked = []

    async def stay(dialog):
        asked.append(dialog.type)
        await dialog.dismiss()

    async def drive(page):
        page.on("dialog", stay)
        password = page.get_by_label("Password", exact=True)
        await password.fill("hunter2")
        await page.get_by_role("switch", name="Enabled").click()
        await expect(page.get_by_text("The provider spare is off.")).to_be_visible()
        await expect(password).to_have_value("hunter2")
        assert "hunter2" not in await page.evaluate("JSON.stringify(sessionStorage)")
        async with page.expect_event("dialog"):
            await page.get_by_role("link", name="Emails").click(no_wait_after=True)
        await expect(password).to_have_value("hunter2")

    await browse(mail, "/providers/spare", drive)
    assert asked == ["beforeunload"]


async def test_a_template_outlives_a_tab_a_reload_and_a_lapsed_sign_in(mail, browse, clock):
    await mail.templates.put("hi", subject="Hi", html="<p>Hi</p>")
    await mail.templates.put("hi", locale="es", subject="Hola", html="<p>Hola</p>")

    async def drive(page):
        html = page.get_by_label("HTML", exact=True)
        await html.fill("<p>New</p>")
        await page.get_by_role("link", name="es", exact=True).click()
        await expect(html).to_have_value("<p>Hola</p>")
        await page.get_by_role("link", name="Default").click()
        await expect(html).to_have_value("<p>New</p>")
        await page.reload()
        await expect(html).to_have_value("<p>New</p>")
        await page.outside(lapse())
        await button(page, "Save template").click()
        await page.get_by_label("API key").fill(ADMIN_KEY)
        await page.keyboard.press("Enter")
        await expect(html).to_have_value("<p>New</p>")
        await button(page, "Save template").click()
        await expect(page.get_by_text("Saved the template hi.")).to_be_visible()
        await html.fill("<p>Oops</p>")
        await page.reload()
        await button(page, "Discard them").click()
        await expect(html).to_have_value("<p>New</p>")

    async def lapse():
        clock.advance(13 * HOUR)

    await browse(mail, "/templates/hi", drive)
    assert [mail.templates.get("hi", each).html for each in (None, "es")] == [
        "<p>New</p>",
        "<p>Hola</p>",
    ]


async def test_a_refused_form_outlives_a_reload_and_not_a_sign_out(mail, browse):
    async def drive(page):
        await page.get_by_label("Id", exact=True).fill("acme")
        await page.get_by_label("Rate limit").fill("fast")
        await button(page, "Save tenant").click()
        await expect(page.get_by_role("alert")).to_contain_text("Rate limit:")
        await page.goto(page.url)
        await expect(page.get_by_label("Id", exact=True)).to_have_value("acme")
        await button(page, "Sign out").click()
        await expect(page.get_by_label("API key")).to_be_visible()
        assert "acme" not in await page.evaluate("JSON.stringify(sessionStorage)")

    await browse(mail, "/new-tenant", drive)


async def test_steps_that_were_added_outlive_a_reload(mail, browse):
    await mail.topics.put("comment", steps=[{"channel": "inbox"}])

    async def drive(page):
        await button(page, "Add a step").click()
        await page.get_by_label("Wait").nth(1).fill("10m")
        await page.goto(page.url, wait_until="commit")
        await expect(page.get_by_label("Wait").nth(1)).to_have_value("10m")
        await button(page, "Save topic").click()
        await expect(page.get_by_text("Saved the topic comment.")).to_be_visible()
        await page.get_by_role("link", name="comment").click()
        await expect(page.get_by_label("Wait")).to_have_count(2)
        await expect(page.get_by_text("Not saved yet")).to_be_hidden()

    await browse(mail, "/topics/comment", drive)
    assert [step.after for step in (await mail.topics.get("comment")).steps] == [None, "10m"]
