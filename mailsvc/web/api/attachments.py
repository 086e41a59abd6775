"""An email's attachments, in the form that Resend's SDKs expect."""

from typing import Any, Literal
from urllib.parse import quote

from litestar import Response, get
from litestar.params import FromPath
from msgspec import Struct

from mailsvc.model.emails import EmailRecord
from mailsvc.model.errors import (
    ConflictError,
    NotFoundError,
    quoted,
)
from mailsvc.model.paging import Page, Paging
from mailsvc.model.parsing import Shape
from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.query import Query, query
from mailsvc.web.api.request import ApiRequest


class EmailAttachment(Struct, frozen=True, kw_only=True):
    object: Literal["attachment"] = "attachment"
    id: str
    filename: str
    content_type: str
    content_id: str | None
    content_disposition: Literal["inline", "attachment"]
    size: int
    download_url: str
    expires_at: None = None


class Download(Shape, frozen=True):
    download: Literal["true"] | None = None


class AttachmentController(ApiController):
    path = "/emails/{id:str}/attachments"
    tags = ("Email",)
    opt = {"access": Access.SEND_EMAIL}

    @get(dependencies={"paging": query(Paging)})
    async def list_attachments(
        self,
        request: ApiRequest,
        mail: Mail,
        caller: CurrentCaller,
        id: FromPath[str],
        paging: Query[Paging],
    ) -> Page[EmailAttachment]:
        """List an email's attachments, in their order."""
        files = _attachments_of(await mail.emails.get(id, caller=caller), request)
        if paging.before is not None:
            files = files[: _index_of(files, paging.before)]
            return Page(has_more=len(files) > paging.limit, data=files[-paging.limit :])
        if paging.after is not None:
            files = files[_index_of(files, paging.after) + 1 :]
        return Page(has_more=len(files) > paging.limit, data=files[: paging.limit])

    @get("/{number:str}", dependencies={"options": query(Download)})
    async def get_attachment(
        self,
        request: ApiRequest,
        mail: Mail,
        caller: CurrentCaller,
        id: FromPath[str],
        number: FromPath[str],
        options: Query[Download],
    ) -> Response[EmailAttachment]:
        """Describe an attachment, or with `download=true`, download it."""
        files = _attachments_of(await mail.emails.get(id, caller=caller), request)
        index = _index_of(files, number)
        if not options.download:
            return Response(files[index])
        file = await mail.emails.attachment(id, index, caller=caller)
        return _download(file.filename, file.content)

    field_descriptions = {
        EmailAttachment: {
            "id": "Its position in the email, from 0.",
            "download_url": "It takes the API key, like any other route, and so never expires.",
        }
    }


def _attachments_of(email: EmailRecord, request: ApiRequest) -> list[EmailAttachment]:
    if email.attachments is None:
        raise ConflictError("the email's content is sensitive, or has been erased")
    origin = f"{request.scope['scheme']}://{host}" if (host := request.headers.get("host")) else ""
    return [
        EmailAttachment(
            id=str(index),
            filename=file.filename,
            content_type=file.content_type,
            content_id=file.content_id,
            content_disposition="inline" if file.content_id else "attachment",
            size=file.size,
            download_url=f"{origin}/emails/{email.id}/attachments/{index}?download=true",
        )
        for index, file in enumerate(email.attachments)
    ]


def _index_of(files: list[EmailAttachment], id: str) -> int:
    if id not in (file.id for file in files):
        raise NotFoundError(f"the email has no attachment {quoted(id)}")
    return int(id)


def _download(filename: str, content: bytes) -> Response[Any]:
    # Not served as its own media type, so that a sender's HTML never runs on the console's origin.
    return Response(
        content,
        media_type="application/octet-stream",
        headers={
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename, safe='')}",
            "X-Content-Type-Options": "nosniff",
        },
    )
