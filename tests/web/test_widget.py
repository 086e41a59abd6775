"""`<mailsvc-inbox>` in Chromium, in a page on another origin."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.async_api import expect

from mailsvc.model.clock import HOUR
from mailsvc.web.console.tokens import sign_in_link
from mailsvc.web.server import bind, serving, url_of
from tests.support.mail import sql
from tests.support.routing import add, notify, settled
from tests.support.waiting import eventually

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
#: The strictest policy that a page with the widget can have.
PAGE = """<!doctype html><html lang="en"><title>Shop</title>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src {server};
  connect-src {server}; require-trusted-types-for 'script'">
<script src="{server}/inbox.js" defer></script>
<mailsvc-inbox server="{server}" token="{token}"></mailsvc-inbox><button>After</button>"""


@pytest.fixture
async def visit(mail, browser, tmp_path):
    """`await visit(drive)` drives a page that has ada's inbox, served from another port."""
    folder = tmp_path / "site"
    folder.mkdir()
    site = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    )
    threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
    origin = f"http://127.0.0.1:{site.server_port}"
    await mail.settings.update(cors_origins=[origin])
    await add(mail, "ada")

    async def visit(drive):
        async def opened(page):
            await page.goto("/")
            await drive(page)

        with bind("127.0.0.1", 0) as listener:
            text = PAGE.format(server=url_of(listener), token=await token_for(mail, "ada"))
            (folder / "index.html").write_text(text)
            async with serving(mail, listener):
                await browser.run(origin, opened)

    yield visit
    site.shutdown()
    site.server_close()


async def token_for(mail, id):
    return (await mail.recipient_tokens.create(id)).token


def post(mail, title, **fields):
    return notify(mail, title=title, channels=["inbox"], **fields)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


async def test_the_script_needs_no_key_and_is_cached(mail, client_for):
    anyone = client_for(mail, None)
    script = await anyone.get("/inbox.js")
    assert script.headers["content-type"].startswith("text/javascript")
    assert script.text == (await anyone.get("/inbox.js", headers={"Accept-Encoding": ""})).text
    again = await anyone.get("/inbox.js", headers={"If-None-Match": script.headers["etag"]})
    assert again.status_code == 304


async def test_items_arrive_stay_text_and_are_handled_by_keyboard(mail, visit):
    for number in range(21):
        await mail.notify(topic="news", to=["ada"], title=f"Old {number}", channels=["inbox"])
    await settled(mail)

    async def drive(page):
        rows, keys = page.get_by_role("listitem"), page.keyboard
        await expect(button(page, "Notifications, 21 unread")).to_be_visible()
        await keys.press("Tab")
        await keys.press("Enter")
        await expect(page.get_by_role("dialog", name="Notifications")).to_be_focused()
        await expect(rows).to_have_count(20)
        await button(page, "Show older").press("Enter")
        await expect(button(rows.nth(20), "Mark as read")).to_be_focused()

        await page.outside(post(mail, "Link", url=f"{page.url}#there"))
        await page.outside(post(mail, MARKUP, body=f"{MARKUP}\n" * 5))
        await expect(rows.first.get_by_role("heading")).to_have_text(MARKUP)
        await expect(page.get_by_text(f"New notification: {MARKUP}")).to_be_attached()
        await button(rows.first, "Show more").click()
        assert await page.locator("li img, li b").count() == 0

        await keys.press("Home")
        await keys.press("Enter")
        await expect(button(rows.first, "Mark as unread")).to_be_focused()
        await expect(button(rows.first, "Show less")).to_be_visible()
        await keys.press("Tab")
        await keys.press("Enter")
        await expect(rows.first.get_by_role("link")).to_have_text("Link")
        await expect(button(rows.first, "Archive")).to_be_focused()
        await rows.first.get_by_role("link").click()
        await expect(button(page, "Notifications, 21 unread")).to_be_visible()
        assert page.url.endswith("#there")

        # The API refuses such a link, so this is the widget's own check.
        await page.outside(sql(mail, "UPDATE mailsvc_notifications SET url = 'javascript:1'"))
        await button(page, "Notifications, 21 unread").click()
        await button(page, "Archived").click()
        await expect(rows).to_have_count(1)
        await expect(rows.get_by_role("link")).to_have_count(0)
        await button(rows, "Move to inbox").click()
        await expect(page.get_by_text("Nothing archived")).to_be_visible()
        await button(page, "Unread 22").click()
        await button(page, "Mark all as read").click()
        await expect(page.get_by_text("You're all caught up")).to_be_visible()
        await keys.press("Escape")
        await expect(button(page, "Notifications")).to_be_focused()

    await visit(drive)


async def test_it_says_when_it_is_cut_off_catches_up_and_renews_its_token(mail, visit, clock):
    await add(mail, "bo")
    await post(mail, "For bo", to=["bo"])

    async def expire():
        clock.advance(HOUR)

    async def drive(page):
        widget, rows = page.locator("mailsvc-inbox"), page.get_by_role("listitem")
        await widget.evaluate("""widget => {
            window.arrived = [];
            widget.addEventListener("mailsvc-item", (event) => arrived.push(event.detail.title));
            widget.words = { emptyAll: "Nichts Neues" };
            widget.open();
        }""")
        await expect(page.get_by_text("Nichts Neues")).to_be_visible()
        await page.outside(post(mail, "First"))
        await expect(rows).to_have_count(1)

        await page.context.set_offline(True)
        await expect(button(page, "Notifications, 1 unread. Not connected")).to_be_visible()
        await button(rows, "Mark as read").click()
        await expect(page.get_by_text("Couldn't save that change")).to_be_visible()
        await page.outside(post(mail, "Missed"))
        await page.context.set_offline(False)
        await expect(rows).to_have_count(2)
        assert await page.evaluate("arrived") == ["First", "Missed"]

        await page.outside(expire())
        await expect(page.get_by_text("Your session has ended")).to_be_visible()
        await page.expose_function("fresh", lambda: page.outside(token_for(mail, "ada")))
        await widget.evaluate("widget => void (widget.getToken = fresh)")
        await expect(button(page, "Notifications, 2 unread")).to_be_visible()
        await page.outside(expire())
        await page.outside(post(mail, "Later"))
        await expect(rows).to_have_count(3)

        token = await page.outside(token_for(mail, "bo"))
        await widget.evaluate("(widget, token) => void (widget.token = token)", token)
        await expect(rows.get_by_role("heading")).to_have_text(["For bo"])
        await widget.evaluate("widget => widget.remove()")
        await page.outside(eventually(lambda: not mail.parts.inbox_streams.count))

    await visit(drive)


async def test_the_console_shows_it_working(mail, browser):
    await add(mail, "ada")

    async def drive(page):
        await page.goto(f"{sign_in_link(mail)}&next=/admin/recipients/ada/inbox")
        await button(page, "Send a notification").click()
        await expect(page.get_by_role("dialog").get_by_role("listitem")).to_contain_text("Grace")
        await page.keyboard.press("Escape")
        await page.get_by_label("Link").fill("ftp://example.com")
        await button(page, "Send a notification").click()
        await expect(page.get_by_label("Link")).to_have_attribute("aria-invalid", "true")

    with bind("127.0.0.1", 0) as listener:
        async with serving(mail, listener):
            await browser.run(url_of(listener), drive)
