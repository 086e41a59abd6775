"""Searching emails, and one email with its timeline and content."""

import asyncio
import re
from typing import Any

from litestar.response.base import ASGIResponse

from mailsvc.mime.read.message import read_message
from mailsvc.model.emails import EmailRecord, Status
from mailsvc.model.errors import NotFoundError
from mailsvc.web.access import Access
from mailsvc.web.console import policies, preview
from mailsvc.web.console.page import Pages
from mailsvc.web.console.visit import Visit

pages = Pages()
_EMAIL = "/emails/{id}"
_WHOLE_ADDRESS = re.compile(r"[^\s@<>]+@[^\s@<>.]+(\.[^\s@<>.]+)+")
#: Of a text or a source, as much as a page shows. The download has all of it.
_SHOWN = 200_000


@pages.get("/emails", Access.READ)
async def search(visit: Visit) -> ASGIResponse:
    filters = visit.query.filled("q", "status", "tag", "session_id", "provider")
    by_recipient = not visit.query["anywhere"] and _WHOLE_ADDRESS.fullmatch(visit.query["q"])
    if by_recipient:
        filters["to"] = filters.pop("q")
    found = await visit.mail.emails.list(caller=visit.caller, **filters, **visit.paging())
    return visit.show("emails", emails=found, filters=filters, statuses=list(Status))


@pages.get(_EMAIL, Access.READ)
async def email(visit: Visit) -> ASGIResponse:
    record = await visit.mail.emails.get(visit["id"], caller=visit.caller)
    content: dict[str, Any] = {"tabs": []}
    if record.headers is not None:
        content = await _content(visit, record)
    steps = [(a.started_at, "attempt", a) for a in record.attempts]
    news = [(event.created_at, "event", event) for event in record.events]
    timeline = sorted([*steps, *news], key=lambda step: step[0])
    return visit.show("email", email=record, timeline=timeline, **content)


@pages.get(f"{_EMAIL}/preview")
async def html(visit: Visit) -> ASGIResponse:
    emails, caller = visit.mail.emails, visit.caller
    body = (await emails.get(visit["id"], caller=caller)).html
    if body is None:
        raise NotFoundError("the email has no HTML that can be shown")
    has_images = preview.has_inline_images(body)
    raw = await emails.raw(visit["id"], caller=caller) if has_images else None
    shown = await asyncio.to_thread(
        lambda: preview.document(body, read_message(raw).attachments if raw else ())
    )
    return preview.framed(shown, remote_images=bool(visit.query["images"]))


@pages.get(f"{_EMAIL}/raw")
async def raw(visit: Visit) -> ASGIResponse:
    data = await visit.mail.emails.raw(visit["id"], caller=visit.caller)
    return _download(f"{visit['id'].lower()}.eml", data)


@pages.get(f"{_EMAIL}/attachments/{{index}}")
async def attachment(visit: Visit) -> ASGIResponse:
    if not re.fullmatch(r"[0-9]{1,6}", visit["index"]):
        raise NotFoundError("the email has no such attachment")
    index = int(visit["index"])
    file = await visit.mail.emails.attachment(visit["id"], index, caller=visit.caller)
    return _download(file.filename, file.content)


@pages.post(f"{_EMAIL}/retry", origin=_EMAIL)
async def retry(visit: Visit) -> ASGIResponse:
    await visit.mail.emails.retry(visit["id"], caller=visit.caller)
    return visit.done("The email is queued again.")


@pages.post(f"{_EMAIL}/cancel", origin=_EMAIL)
async def cancel(visit: Visit) -> ASGIResponse:
    await visit.mail.emails.cancel(visit["id"], caller=visit.caller)
    return visit.done("The email is canceled.")


async def _content(visit: Visit, record: EmailRecord) -> dict[str, Any]:
    parts = {"preview": record.html, "text": record.text, "html": record.html, "source": True}
    tabs = [name for name, part in parts.items() if part]
    tab = visit.query["view"] if visit.query["view"] in tabs else tabs[0]
    if tab == "source":
        data = await visit.mail.emails.raw(record.id, caller=visit.caller)
        text = data[: 4 * _SHOWN].decode(errors="replace")
    else:
        text = (record.text if tab == "text" else record.html) or ""
    return {
        "tabs": tabs,
        "tab": tab,
        "text": text[:_SHOWN],
        "is_cut": len(text) > _SHOWN,
        "has_remote_images": tab == "preview" and preview.has_remote_images(text),
    }


def _download(filename: str, data: bytes) -> ASGIResponse:
    # Never the sender's own media type, which a browser might draw or run in our origin.
    return ASGIResponse(
        body=data, media_type="application/octet-stream", headers=policies.for_download(filename)
    )
