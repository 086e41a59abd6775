"""A visitor who reads pages and fills in forms as a browser with no JavaScript would."""

from contextlib import AsyncExitStack
from functools import partial
from urllib.parse import urlencode

import httpx
import lxml.html
import pytest
from litestar import Litestar
from playwright.async_api import expect

from mailsvc.web.app import page_mounts
from mailsvc.web.server import bind, serving, url_of
from tests.support.processes import ADMIN_KEY


class Shown:
    def __init__(self, response):
        self.response, self.status, self.path = response, response.status_code, response.url.path
        assert response.headers["content-type"].startswith("text/html"), response.text
        self.tree = lxml.html.fromstring(response.text)
        self.text = " ".join(self.tree.text_content().split())

    def find(self, xpath):
        return self.tree.xpath(xpath)

    def value(self, id):
        return self.tree.get_element_by_id(id).value

    @property
    def marked(self):
        """The names of the fields that are marked as wrong."""
        return self.find("//*[@aria-invalid]/@name | //fieldset[@aria-invalid]/input/@name")

    @property
    def notice(self):
        return "".join(self.find("//div[@class='toast'][not(@id)]/text()")).strip()


class Visitor:
    def __init__(self, client):
        self.client = client

    async def open(self, path):
        return Shown(await self.client.get(f"/admin{path}", follow_redirects=True))

    async def press(self, page, label, fields=None, /, **named):
        """Presses the first submit button with that label, on a page or at a path."""
        page = await self.open(page) if isinstance(page, str) else page
        wanted = f"normalize-space()='{label}' or @aria-label='{label}'"
        button = page.find(f"//button[not(@type)][{wanted}]")[0]
        owner = button.get("form")
        form = page.tree.get_element_by_id(owner) if owner else button.xpath("ancestor::form")[0]
        typed = (fields or {}) | named
        known = form.xpath(".//@name") + page.find(f"//*[@form='{form.get('id')}']/@name")
        assert set(typed) <= set(known)
        # A browser drops the line break that opens a text area, and lxml does not.
        pairs = [(n, v.removeprefix("\n")) for n, v in form.form_values() if n not in typed]
        pairs += [(n, "") for n in form.xpath(".//*[@type='password']/@name") if n not in typed]
        pairs += [(button.get("name"), button.get("value"))] if button.get("name") else []
        response = await self.client.post(
            button.get("formaction", form.action),
            content=urlencode([*pairs, *typed.items()], doseq=True),
            headers={"Content-Type": "application/x-www-form-urlencoded"},
            follow_redirects=True,
        )
        return Shown(response)

    async def sign_in(self, key=ADMIN_KEY):
        return await self.press("/sign-in", "Sign in", key=key)


@pytest.fixture
async def visitor_of():
    """`visitor_of(mail)` has not signed in. Keywords go to its HTTP client."""
    async with AsyncExitStack() as clients:
        apps = {}

        def visitor_of(mail, base_url="http://127.0.0.1", **options):
            if mail not in apps:
                apps[mail] = Litestar(page_mounts(mail), openapi_config=None, logging_config=None)
            transport = httpx.ASGITransport(apps[mail])
            client = httpx.AsyncClient(transport=transport, base_url=base_url, **options)
            clients.push_async_callback(client.aclose)
            return Visitor(client)

        yield visitor_of


@pytest.fixture
def settings(settings):
    return settings | {"webhook_allow": "127.0.0.1/32"}


@pytest.fixture
async def admin(mail, visitor_of):
    visitor = visitor_of(mail)
    await visitor.sign_in()
    return visitor


@pytest.fixture
async def reader(mail, visitor_of):
    visitor = visitor_of(mail)
    await visitor.sign_in((await mail.keys.create(name="watcher", permission="read_only")).token)
    return visitor


@pytest.fixture
def browse(browser):
    """`await browse(mail, path, drive)` signs in on the way to `path`, then drives the page."""

    async def signed_in(path, drive, page):
        await page.goto(f"/admin{path}")
        await page.get_by_label("API key").fill(ADMIN_KEY)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("navigation", name="Console")).to_be_visible()
        await drive(page)

    async def browse(mail, path, drive, **options):
        with bind("127.0.0.1", 0) as listener:
            async with serving(mail, listener):
                await browser.run(url_of(listener), partial(signed_in, path, drive), **options)

    return browse
