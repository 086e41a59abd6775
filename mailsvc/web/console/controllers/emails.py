"""Searching emails, and one email with its timeline and content."""

import asyncio
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from litestar import Controller, Response, get, post
from litestar.params import FromPath, FromQuery
from litestar.response import Redirect, Template

from mailsvc.delivery.suppressions import NOT_ALLOWED, Suppression
from mailsvc.mime.read.message import read_message
from mailsvc.model.callers import Caller
from mailsvc.model.emails import MISSED, EmailRecipient, EmailRecord, Status
from mailsvc.model.errors import NotFoundError
from mailsvc.service.mail_service import MailService
from mailsvc.web.console import preview
from mailsvc.web.console.auth import READ, SUPPORT
from mailsvc.web.console.headers import download_headers, preview_headers
from mailsvc.web.console.requests import ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import done, on_error, page, url

_WHOLE_ADDRESS = re.compile(r"(?:[^<>]*<)?([^\s@<>]+@[^\s@<>.]+(?:\.[^\s@<>.]+)+)>?")
#: The most characters of a body or a source that the page shows. The download has them all.
_MAX_SHOWN = 200_000
#: The most missed recipients whom the page looks up on the suppression list.
_MAX_EXPLAINED = 10


async def _email_page(
    request: ConsoleRequest, mail: MailService, id: str, view: str | None = None
) -> Template:
    email = await mail.emails.get(id, caller=request.user)
    content: dict[str, Any] = {"tabs": []}
    if email.headers is not None:
        content = await _content(mail, request.user, email, view)
    missed = [r for r in email.recipients if r.status in MISSED]
    is_over = email.status in (Status.SENT, Status.FAILED, Status.SUPPRESSED)
    content["missed"] = missed if is_over else []
    content["listed"] = await _suppressions_of(mail, content["missed"])
    content |= {"most_explained": _MAX_EXPLAINED, "not_allowed": NOT_ALLOWED}
    timeline = _timeline(email)
    return page(request, "email", url("emails", id), email=email, timeline=timeline, **content)


class EmailsController(Controller):
    path = "/emails"

    @get(opt=READ)
    async def search(
        self,
        request: ConsoleRequest,
        mail: Mail,
        paging: Paging,
        q: FromQuery[str | None] = None,
        status: FromQuery[str | None] = None,
        tag: FromQuery[str | None] = None,
        session_id: FromQuery[str | None] = None,
        provider: FromQuery[str | None] = None,
        template: FromQuery[str | None] = None,
        tenant: FromQuery[str | None] = None,
        last_event: FromQuery[str | None] = None,
        since: FromQuery[str | None] = None,
        until: FromQuery[str | None] = None,
        anywhere: FromQuery[str | None] = None,
    ) -> Template:
        """A whole address is looked up as a recipient, by index, unless `anywhere` is set."""
        filters = filled(q=q, status=status, tag=tag, session_id=session_id, provider=provider)
        filters |= filled(
            template=template, tenant=tenant, last_event=last_event, since=since, until=until
        )
        if q and not anywhere and (address := _WHOLE_ADDRESS.fullmatch(q)):
            del filters["q"]
            filters["to"] = address[1]
        found = await mail.emails.list(caller=request.user, **filters, **paging)
        own_statuses = {}
        if to := filters.get("to"):
            ids = [email.id for email in found.data]
            own_statuses = await mail.emails.statuses_of(to, ids, caller=request.user)
        shown = {"filters": filters, "statuses": list(Status), "own_statuses": own_statuses}
        return page(request, "emails", url("emails"), emails=found, **shown)

    @get("/{id:str}", opt=READ)
    async def show(
        self,
        request: ConsoleRequest,
        mail: Mail,
        id: FromPath[str],
        view: FromQuery[str | None] = None,
    ) -> Template:
        return await _email_page(request, mail, id, view)

    @get("/{id:str}/preview")
    async def html(
        self,
        request: ConsoleRequest,
        mail: Mail,
        id: FromPath[str],
        images: FromQuery[str | None] = None,
    ) -> Response[str]:
        body = (await mail.emails.get(id, caller=request.user)).html
        if body is None:
            raise NotFoundError("the email has no HTML that can be shown")
        has_images = preview.has_inline_images(body)
        raw = await mail.emails.raw(id, caller=request.user) if has_images else None
        document = await asyncio.to_thread(
            lambda: preview.document(body, read_message(raw).attachments if raw else ())
        )
        headers = preview_headers(remote_images=bool(images))
        return Response(document, media_type="text/html", headers=headers)

    @get("/{id:str}/raw")
    async def raw(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Response[bytes]:
        return _download(f"{id.lower()}.eml", await mail.emails.raw(id, caller=request.user))

    @get("/{id:str}/attachments/{index:int}")
    async def attachment(
        self, request: ConsoleRequest, mail: Mail, id: FromPath[str], index: FromPath[int]
    ) -> Response[bytes]:
        file = await mail.emails.attachment(id, index, caller=request.user)
        return _download(file.filename, file.content)

    @post("/{id:str}/retry", opt=SUPPORT)
    @on_error(_email_page)
    async def retry(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Redirect:
        await mail.emails.retry(id, caller=request.user)
        return done(mail, "The email is queued again.", url("emails", id))

    @post("/{id:str}/cancel")
    @on_error(_email_page)
    async def cancel(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Redirect:
        await mail.emails.cancel(id, caller=request.user)
        await mail.audit.record("email.canceled", id.lower(), caller=request.user)
        is_partly_sent = (await mail.emails.get(id, caller=request.user)).status == Status.SENT
        whom = " for those who had not received it" if is_partly_sent else ""
        return done(mail, f"The email is canceled{whom}.", url("emails", id))


def _timeline(email: EmailRecord) -> list[tuple[datetime, str, Any]]:
    """Attempts and events in time order.

    Ties are common, and go: the first attempt, replays, later attempts, other events.
    """
    steps: list[tuple[int, datetime, str, Any]] = [
        (0 if each.number == 1 else 2, each.started_at, "attempt", each) for each in email.attempts
    ]
    steps += [
        (1 if each.type in ("replayed", "resent") else 3, each.created_at, "event", each)
        for each in email.events
    ]
    return [step[1:] for step in sorted(steps, key=lambda step: (step[1], step[0]))]


async def _suppressions_of(
    mail: MailService, missed: list[EmailRecipient]
) -> dict[str, Suppression]:
    """By address, the suppressions that those recipients have now."""
    found = {}
    for recipient in missed[:_MAX_EXPLAINED]:
        with suppress(NotFoundError):
            found[recipient.address] = await mail.suppressions.get(recipient.address)
    return found


async def _content(
    mail: MailService, caller: Caller, email: EmailRecord, view: str | None
) -> dict[str, Any]:
    parts = {"preview": email.html, "text": email.text, "html": email.html, "source": True}
    tabs = [name for name, part in parts.items() if part]
    tab = view if view in tabs else tabs[0]
    if tab == "source":
        data = await mail.emails.raw(email.id, caller=caller)
        text = data[: 4 * _MAX_SHOWN].decode(errors="replace")
    else:
        text = (email.text if tab == "text" else email.html) or ""
    return {
        "tabs": tabs,
        "tab": tab,
        "text": text[:_MAX_SHOWN],
        "is_cut": len(text) > _MAX_SHOWN,
        "has_remote_images": tab == "preview" and preview.has_remote_images(text),
    }


def _download(filename: str, data: bytes) -> Response[bytes]:
    # Never the sender's own media type, which a browser might display or run in our origin.
    return Response(data, media_type="application/octet-stream", headers=download_headers(filename))
