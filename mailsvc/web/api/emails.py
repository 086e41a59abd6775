"""Sending email, and reading what happened to it."""

from litestar import Response, get, patch, post
from litestar.params import FromPath, JSONBody

from mailsvc.model import limits
from mailsvc.model.emails import BatchResult, EmailRecord, EmailSummary, SendResult
from mailsvc.model.errors import (
    NotFoundError,
)
from mailsvc.model.paging import Page, Reference
from mailsvc.model.requests import AttachmentRequest, EmailFilter, Reschedule, SendRequest
from mailsvc.web.access import Access
from mailsvc.web.api.base import (
    ApiController,
    BatchValidation,
    CurrentCaller,
    IdempotencyKey,
    Mail,
    is_permissive,
)
from mailsvc.web.api.bodies import EmailBatchDTO, EmailDTO, keywords
from mailsvc.web.api.fast_path import fast_path
from mailsvc.web.api.query import Query, query
from mailsvc.web.api.resend_gaps import explain_gap


class EmailController(ApiController):
    path = "/emails"
    tags = ("Email",)
    opt = {"access": Access.SEND_EMAIL}

    @post(
        status_code=200,
        middleware=[fast_path],
        dto=EmailDTO,
        example={
            "from": "Shop <shop@example.com>",
            "to": ["ada@example.com"],
            "subject": "Your order has shipped",
            "html": "<p>It arrives on <b>Monday</b>.</p>",
            "attachments": [{"filename": "receipt.txt", "content": "VG90YWw6IDQyLjAwCg=="}],
            "tags": [{"name": "kind", "value": "receipt"}],
        },
        most_bytes=limits.REQUEST_BYTES,
    )
    async def send(
        self,
        mail: Mail,
        caller: CurrentCaller,
        data: JSONBody[SendRequest],
        idempotency_key: IdempotencyKey = None,
    ) -> SendResult:
        """Send an email.

        The answer comes once it is safely stored, or with inline delivery, sent.
        """
        return await mail.acceptor.send(data, caller=caller, idempotency_key=idempotency_key)

    @post(
        "/batch",
        status_code=200,
        dto=EmailBatchDTO,
        example=[
            {"from": "shop@example.com", "to": to, "subject": "Hello", "text": "Welcome!"}
            for to in ("ada@example.com", "bo@example.com")
        ],
        most_bytes=limits.REQUEST_BYTES,
    )
    async def send_batch(
        self,
        mail: Mail,
        caller: CurrentCaller,
        data: JSONBody[list[SendRequest]],
        idempotency_key: IdempotencyKey = None,
        validation: BatchValidation = "strict",
    ) -> BatchResult:
        """Queue up to 100 emails: all or none, or with `permissive` validation the good ones."""
        return await mail.acceptor.send_batch(
            data,
            caller=caller,
            idempotency_key=idempotency_key,
            permissive=is_permissive(validation),
        )

    @get(access=Access.ANY_KEY, dependencies={"filters": query(EmailFilter)})
    async def list_emails(
        self, mail: Mail, caller: CurrentCaller, filters: Query[EmailFilter]
    ) -> Page[EmailSummary]:
        """List emails, newest first."""
        return await mail.emails.list(caller=caller, **keywords(filters))

    @get("/{id:str}", access=Access.ANY_KEY)
    async def get_email(self, mail: Mail, caller: CurrentCaller, id: FromPath[str]) -> EmailRecord:
        """Read an email, with each recipient's status and every attempt."""
        # Resend has routes such as /emails/receiving, which arrive here as an id.
        if gap := explain_gap(f"/emails/{id}"):
            raise NotFoundError(gap)
        return await mail.emails.get(id, caller=caller)

    @get("/{id:str}/raw", media_type="message/rfc822")
    async def download(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str]
    ) -> Response[bytes]:
        """Download the message as `.eml`, byte for byte as a provider got it."""
        return Response(
            await mail.emails.raw(id, caller=caller),
            headers={"Content-Disposition": f'attachment; filename="{id.lower()}.eml"'},
        )

    @patch("/{id:str}", example={"scheduled_at": "2030-01-04T09:00:00+01:00"})
    async def reschedule(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str], data: JSONBody[Reschedule]
    ) -> Reference:
        """Reschedule an email that has not been tried yet."""
        return await mail.emails.reschedule(id, data.scheduled_at, caller=caller)

    @post("/{id:str}/cancel", status_code=200)
    async def cancel(self, mail: Mail, caller: CurrentCaller, id: FromPath[str]) -> Reference:
        """Cancel an email that is waiting."""
        return await mail.emails.cancel(id, caller=caller)

    @post("/{id:str}/retry", status_code=200, access=Access.SUPPORT)
    async def retry(self, mail: Mail, caller: CurrentCaller, id: FromPath[str]) -> Reference:
        """Send an email again to its failed and suppressed recipients, on the same record."""
        return await mail.emails.retry(id, caller=caller)

    field_descriptions = {
        SendRequest: {
            "from": "Required unless there is a default sender.",
            "to": "One recipient in `to`, `cc` or `bcc` is enough; 100 in all at most.",
            "bcc": "In the envelope, and in no header.",
            "text": "Left out, it is derived from `html`.",
            "headers": "Custom headers, at most 100.",
            "scheduled_at": "An RFC 3339 time with an offset.",
            "template": "In place of `html` and `text`.",
            "priority": "`high` overtakes `normal`, the default, and `bulk`.",
            "expires_in": "When to give up. By default `5d`.",
            "sensitive": "The content is encrypted, never shown, and erased once the email ends.",
            "session_id": "Your label for a group of sends, such as a campaign.",
            "providers": "The only providers that may carry it.",
            "tenant": "The customer that it is for, whose brand, sender and providers it gets.",
        },
        AttachmentRequest: {
            "content": "Base64, a `data:` URL, or a list of byte values.",
            "content_id": "Makes it an inline part, for `cid:` links.",
            "inline_content_id": "Another name for `content_id`.",
            "path": "Refused: mailsvc fetches no URLs.",
        },
        SendResult: {
            "status": "`queued`, `sent` or `suppressed`; for a repeat, also `canceled` or `failed`."
        },
        EmailFilter: {
            "tag": "`name`, or `name:value`.",
            "q": "Text to find in the subject, sender or a recipient; or an id or Message-ID.",
        },
    }
