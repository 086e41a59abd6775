"""`POST /emails` answers the same by its fast path as through Litestar's usual steps."""

import httpx

from mailsvc.web.api.emails import EmailController
from mailsvc.web.app import create_app
from tests.support.mail import HELLO
from tests.support.processes import ADMIN_KEY


async def test_the_fast_path_changes_no_reply(mail, monkeypatch):
    reader = await mail.keys.create(name="reader", permission="read_only")
    admin = {"Authorization": f"Bearer {ADMIN_KEY}"}
    requests = [
        {"json": HELLO, "headers": admin | {"Idempotency-Key": "k"}},
        {"json": HELLO, "headers": admin | {"Idempotency-Key": ""}},
        {"json": HELLO | {"colour": 1}, "headers": admin},
        {"content": b"", "headers": admin},
        {"json": HELLO, "headers": {"Authorization": f"Bearer {reader.token}"}},
        {"json": HELLO},
    ]

    async def replies():
        transport = httpx.ASGITransport(create_app(mail))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            found = [await client.post("/emails", **request) for request in requests]
        return [(reply.status_code, dict(reply.headers), reply.json()) for reply in found]

    await mail.queue.pause()
    fast = await replies()
    assert EmailController.send.middleware
    monkeypatch.setattr(EmailController.send, "middleware", None)

    assert await replies() == fast
    assert [status for status, _, _ in fast[:3]] == [200, 400, 422]
