"""Routes that are there because Resend's SDKs call them."""

import asyncio
from contextlib import suppress
from typing import Annotated, Literal
from urllib.parse import quote

from litestar.response.base import ASGIResponse
from msgspec import Meta, Struct

from mailsvc.mime.addresses import parse_address
from mailsvc.model.errors import ConflictError, InvalidRequestError, NotFoundError, quoted
from mailsvc.model.paging import Deleted, Page, Paging, Reference
from mailsvc.model.parsing import Shape, parse
from mailsvc.web.access import Access
from mailsvc.web.api.route import Call, Routes
from mailsvc.web.errors import json_reply

routes = Routes("For Resend's SDKs")
_Some = Annotated[list[str], Meta(min_length=1, max_length=100)]


class EmailAttachment(Struct, frozen=True, kw_only=True):
    object: Literal["attachment"] = "attachment"
    #: Its place in the email, from 0.
    id: str
    filename: str
    content_type: str
    content_id: str | None
    content_disposition: Literal["inline", "attachment"]
    size: int
    #: It takes the API key, like any other route, and so never expires.
    download_url: str
    expires_at: None = None


class Download(Shape, frozen=True):
    download: Literal["true"] | None = None


class SuppressMany(Shape, frozen=True):
    emails: _Some


class ReleaseMany(Shape, frozen=True):
    emails: _Some | None = None
    ids: _Some | None = None


@routes.add("GET /emails/{id}/attachments", Access.SEND, query=Paging)
async def list_attachments(call: Call) -> Page[EmailAttachment]:
    """List an email's attachments, in their order."""
    paging, files = parse(call.query(), Paging), await _attachments(call)
    if paging.before is not None:
        files = files[: _place(files, paging.before)]
        return Page(has_more=len(files) > paging.limit, data=files[-paging.limit :])
    if paging.after is not None:
        files = files[_place(files, paging.after) + 1 :]
    return Page(has_more=len(files) > paging.limit, data=files[: paging.limit])


@routes.add("GET /emails/{id}/attachments/{number}", Access.SEND, query=Download)
async def get_attachment(call: Call) -> ASGIResponse:
    """Describe an attachment, or with `download=true`, download it."""
    wants_bytes, files = call.query().get("download"), await _attachments(call)
    place = _place(files, call["number"])
    if not wants_bytes:
        return json_reply(files[place])
    file = await call.mail.emails.attachment(call["id"], place, caller=call.caller)
    # Never its own type: a sender's HTML must not run on the console's origin.
    return ASGIResponse(
        body=file.content,
        media_type="application/octet-stream",
        headers={
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.filename, safe='')}",
            "X-Content-Type-Options": "nosniff",
        },
    )


@routes.add("POST /suppressions/batch/add", Access.ADMIN, body=SuppressMany)
async def add_suppressions(call: Call) -> Page[Reference]:
    """Stop mailing up to 100 addresses. If one is not an address, none is added."""
    emails = (await call.parsed(SuppressMany)).emails
    for index, email in enumerate(emails):
        parse_address(email, f"emails[{index}]")
    added = await asyncio.gather(*map(call.mail.suppressions.add, emails))
    return Page(data=[Reference(entry.object, entry.id) for entry in added])


@routes.add("POST /suppressions/batch/remove", Access.ADMIN, body=ReleaseMany)
async def remove_suppressions(call: Call) -> Page[Deleted]:
    """Mail up to 100 addresses again. Those that are not on the list are left out of the answer."""
    wanted, removed = await call.parsed(ReleaseMany), []
    if (wanted.emails is None) == (wanted.ids is None):
        raise InvalidRequestError("emails: give either emails or ids")
    for entry in wanted.emails or wanted.ids or ():
        with suppress(NotFoundError):
            removed.append(await call.mail.suppressions.remove(entry))
    return Page(data=removed)


async def _attachments(call: Call) -> list[EmailAttachment]:
    email = await call.mail.emails.get(call["id"], caller=call.caller)
    if email.attachments is None:
        raise ConflictError("the email's content is sensitive, or has been erased")
    origin = f"{call.request.scope['scheme']}://{host}" if (host := call.header("Host")) else ""
    return [
        EmailAttachment(
            id=str(place),
            filename=file.filename,
            content_type=file.content_type,
            content_id=file.content_id,
            content_disposition="inline" if file.content_id else "attachment",
            size=file.size,
            download_url=f"{origin}/emails/{email.id}/attachments/{place}?download=true",
        )
        for place, file in enumerate(email.attachments)
    ]


def _place(files: list[EmailAttachment], id: str) -> int:
    if id not in (file.id for file in files):
        raise NotFoundError(f"the email has no attachment {quoted(id)}")
    return int(id)
