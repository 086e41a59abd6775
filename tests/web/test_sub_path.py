"""The service under `/mail/` behind nginx, in Chromium."""

import pytest
from playwright.async_api import expect

from mailsvc.web.server import bind, serving, url_of
from tests.support.browser import button
from tests.support.mail import HELLO
from tests.support.nginx import nginx
from tests.support.ports import free_port
from tests.support.processes import ADMIN_KEY


async def sign_in(page, path):
    await page.goto(path)
    await page.get_by_label("API key").fill(ADMIN_KEY)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("navigation", name="Console")).to_be_visible()


@pytest.mark.parametrize("told_by", ["public_url", "header"])
async def test_the_pages_work_under_a_sub_path(start, browser, tmp_path, told_by):
    port = free_port()
    base, header = f"http://127.0.0.1:{port}/mail", "proxy_set_header X-Forwarded-Prefix /mail;"
    mail = await start(public_url=base if told_by == "public_url" else None)
    await mail.send(**HELLO)
    await mail.recipients.put("ada", email="ada@example.com")
    preferences = (await mail.recipient_tokens.create("ada")).preferences_url
    failed = []

    async def drive(page):
        page.on("response", lambda answer: answer.status >= 400 and failed.append(answer.url))
        await sign_in(page, "/mail/admin/emails?q=hello")
        await expect(page).to_have_url(f"{base}/admin/emails?q=hello")
        await page.get_by_role("link", name="ada@example.com").click()
        await page.get_by_role("link", name="Settings").click()
        await page.get_by_role("switch", name="Queued delivery").click()
        await expect(page.get_by_text("New mail is delivered inline.")).to_be_visible()
        await page.goto("/mail/admin/recipients/ada/inbox")
        await button(page, "Send a notification").click()
        await expect(
            page.locator("mailsvc-inbox").get_by_text("Grace commented").first
        ).to_be_visible()
        await page.get_by_role("link", name="API reference").click()
        await page.get_by_role("link", name="Console", exact=True).click()
        await page.goto("/mail/")
        await expect(page).to_have_url(f"{base}/admin")
        assert {cookie["path"] for cookie in await page.context.cookies()} == {"/mail/admin"}
        await button(page, "Sign out").click()
        await expect(page).to_have_url(f"{base}/admin/sign-in")
        if preferences:
            await page.goto(preferences)
            await page.get_by_role("button").last.click()
            assert page.url.startswith(f"{base}/u/")

    with bind("127.0.0.1", 0) as listener:
        more = header if told_by == "header" else ""
        async with serving(mail, listener), nginx(tmp_path, port, url_of(listener), more) as proxy:
            await browser.run(proxy, drive)
    assert failed == []


async def test_the_console_still_works_without_the_proxy(start, browser):
    mail = await start(public_url="https://example.com/mail")

    async def drive(page):
        await sign_in(page, "/admin")
        await page.get_by_role("link", name="Queue", exact=True).click()
        await expect(page.get_by_text("The queue is empty")).to_be_visible()

    with bind("127.0.0.1", 0) as listener:
        async with serving(mail, listener):
            await browser.run(url_of(listener), drive)


@pytest.mark.parametrize("prefix", ["//example.org", "https://example.org", '/a"b', "/.."])
async def test_a_prefix_cannot_lead_to_another_site(api, prefix):
    answer = await api.get("/", headers={"X-Forwarded-Prefix": prefix})
    assert (answer.status_code, answer.headers["location"]) == (302, "/admin")
