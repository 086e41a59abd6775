"""One Chromium for the whole test run, which can reach loopback and nothing else.

Each test has an event loop of its own, so Playwright lives in a thread with another: a test hands
`Browser.run` the coroutine function that drives a page.
"""

import asyncio
import shutil
import threading

from playwright.async_api import async_playwright, expect

from tests.support.waiting import PATIENCE

INSTALL = "Chromium is missing: apt-get install chromium"
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def program():
    return shutil.which("chromium")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


class Browser:
    def __enter__(self):
        expect.set_options(timeout=PATIENCE * 1000)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._submit(self._launch()).result()
        return self

    def __exit__(self, *failure):
        self._submit(self._close()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def run(self, base_url, drive, **options):
        """Awaits `drive(page)` in a fresh context, and fails on a script error or a CSP refusal.

        `options` are those of Playwright's `new_context`. Inside `drive`, `await page.outside(c)`
        runs the coroutine `c` on the test's own loop, where the service lives.
        """
        home = asyncio.get_running_loop()
        return await asyncio.wrap_future(self._submit(self._drive(base_url, drive, home, options)))

    def _submit(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def _launch(self):
        self._playwright = await async_playwright().start()
        self._chromium = await self._playwright.chromium.launch(
            executable_path=program(), args=_FLAGS
        )

    async def _close(self):
        await self._chromium.close()
        await self._playwright.stop()

    async def _drive(self, base_url, drive, home, options):
        faults = []

        def note_refusal(message):
            is_ours = "/preview" not in message.location["url"]
            if is_ours and "Content Security Policy" in message.text:
                faults.append(message.text)

        async with await self._chromium.new_context(base_url=base_url, **options) as context:
            page = await context.new_page()
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.on("console", note_refusal)
            page.outside = lambda c: asyncio.wrap_future(asyncio.run_coroutine_threadsafe(c, home))
            result = await drive(page)
        assert not faults
        return result
