"""The two send routes answer the same with their fast path as through Litestar's usual steps."""

import httpx
import pytest

from mailsvc.web.api.emails import EmailController
from mailsvc.web.api.notifications import NotificationController
from mailsvc.web.app import create_app
from tests.support.mail import HELLO
from tests.support.processes import ADMIN_KEY


@pytest.mark.parametrize(
    ("handler", "path", "body"),
    [
        (EmailController.send, "/emails", HELLO),
        (NotificationController.notify, "/notifications", {"topic": "a", "to": "b", "title": "c"}),
    ],
    ids=["email", "notification"],
)
async def test_the_fast_path_changes_no_reply(mail, monkeypatch, handler, path, body):
    reader = await mail.keys.create(name="reader", permission="read_only")
    admin = {"Authorization": f"Bearer {ADMIN_KEY}"}
    requests = [
        {"json": body, "headers": admin | {"Idempotency-Key": "k"}},
        {"json": body, "headers": admin | {"Idempotency-Key": ""}},
        {"json": body | {"colour": 1}, "headers": admin},
        {"content": b"", "headers": admin},
        {"json": body, "headers": {"Authorization": f"Bearer {reader.token}"}},
        {"json": body},
    ]

    async def replies():
        transport = httpx.ASGITransport(create_app(mail))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            found = [await client.post(path, **request) for request in requests]
        return [(reply.status_code, dict(reply.headers), reply.json()) for reply in found]

    await mail.queue.pause()
    fast = await replies()
    assert handler.middleware
    monkeypatch.setattr(handler, "middleware", None)

    assert await replies() == fast
    assert [status for status, _, _ in fast[:3]] == [200, 400, 422]
