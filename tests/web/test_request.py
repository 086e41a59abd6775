"""When the API reads a body, and how large bodies take turns."""

import asyncio
import json

import pytest

from mailsvc.model import limits
from mailsvc.web import app
from tests.support.mail import HELLO, hello

LARGE = json.dumps(hello(text="x " * limits.LARGE_BYTES)).encode()


@pytest.fixture
def api(mail, client_for, monkeypatch):
    """A client of an application with room for one large body at a time."""
    monkeypatch.setattr(app, "BODY_BUDGET_BYTES", 0)
    return client_for(mail)


class Upload:
    """A large request, whose last byte arrives only once `go` is set."""

    def __init__(self, client, path="/emails"):
        self.is_begun = False
        self.is_read, self.go = asyncio.Event(), asyncio.Event()
        headers = {"Content-Length": str(len(LARGE))}
        self.reply = asyncio.create_task(client.post(path, content=self._body(), headers=headers))

    async def _body(self):
        self.is_begun = True
        yield LARGE[:-1]
        self.is_read.set()
        await self.go.wait()
        yield LARGE[-1:]


@pytest.mark.parametrize("path", ["/emails", "/emails/batch", "/notifications", "/bounces"])
async def test_a_body_is_not_read_without_a_key(mail, client_for, path):
    upload = Upload(client_for(mail, None), path)
    upload.go.set()
    assert (await upload.reply).status_code == 401
    assert not upload.is_begun


async def test_a_large_body_waits_its_turn_and_a_small_one_does_not(api):
    first = Upload(api)
    await first.is_read.wait()
    second = Upload(api)
    second.go.set()

    assert (await api.post("/emails", json=HELLO)).status_code == 200
    assert not second.is_read.is_set()
    first.go.set()
    assert [(await each.reply).status_code for each in (first, second)] == [200, 200]


@pytest.mark.timeout(60)
async def test_a_refused_or_abandoned_body_gives_back_its_share(api):
    assert (await api.post("/emails", content=LARGE[:-1])).status_code == 400
    assert (await api.post("/notifications", content=LARGE)).status_code == 422

    abandoned = Upload(api)
    await abandoned.is_read.wait()
    abandoned.reply.cancel()

    assert (await api.post("/emails", content=LARGE)).status_code == 200


async def test_stalled_uploads_hold_only_what_they_have_sent(mail, client_for):
    api = client_for(mail)

    async def stalls(is_read):
        yield LARGE[:300_000]
        is_read.set()
        await asyncio.Event().wait()

    events = [asyncio.Event() for _ in range(5)]
    stalled = [asyncio.create_task(api.post("/emails", content=stalls(e))) for e in events]
    await asyncio.gather(*(event.wait() for event in events))
    assert (await api.post("/emails", content=LARGE)).status_code == 200
    for task in stalled:
        task.cancel()


async def test_options_needs_no_key(mail, client_for):
    assert (await client_for(mail, None).options("/emails")).status_code == 204
