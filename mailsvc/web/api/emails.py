"""Sending mail, and reading what happened to it."""

from litestar.response.base import ASGIResponse

from mailsvc.delivery.feedback import BounceResult
from mailsvc.model import values
from mailsvc.model.emails import (
    BatchResult,
    EmailRecord,
    EmailSummary,
    SendResult,
    TestMailResult,
)
from mailsvc.model.errors import NotFoundError
from mailsvc.model.paging import Page, Reference
from mailsvc.model.parsing import convert
from mailsvc.model.requests import (
    EmailFilter,
    FeedbackRequest,
    Reschedule,
    SendRequest,
    TestMailRequest,
)
from mailsvc.web.access import Access
from mailsvc.web.api.resend_gaps import explain_gap
from mailsvc.web.api.route import Call, Routes

routes = Routes("Email")
_KEY = "Idempotency-Key"
_VALIDATION = "x-batch-validation"


@routes.add("POST /emails", Access.SEND, body=SendRequest, headers=(_KEY,))
async def send(call: Call) -> SendResult:
    """Send an email. The answer comes once it is safely stored, or with inline delivery, sent."""
    request = convert(await call.json(), SendRequest)
    sending = call.mail.acceptor
    return await sending.send(request, caller=call.caller, idempotency_key=call.header(_KEY))


@routes.add("POST /emails/batch", Access.SEND, body=list[SendRequest], headers=(_KEY, _VALIDATION))
async def send_batch(call: Call) -> BatchResult:
    """Queue up to 100 emails: all or none, or with `permissive` validation the good ones."""
    mode = values.one_of("strict", "permissive")(call.header(_VALIDATION) or "strict", _VALIDATION)
    return await call.mail.acceptor.send_batch(
        await call.json(),
        caller=call.caller,
        idempotency_key=call.header(_KEY),
        permissive=mode == "permissive",
    )


@routes.add("GET /emails", Access.ANY_KEY, query=EmailFilter)
async def list_emails(call: Call) -> Page[EmailSummary]:
    """List emails, newest first."""
    return await call.mail.emails.list(caller=call.caller, **call.query())


@routes.add("GET /emails/{id}", Access.ANY_KEY)
async def get_email(call: Call) -> EmailRecord:
    """Read an email, with each recipient's status and every attempt."""
    if gap := explain_gap(f"/emails/{call['id']}"):
        raise NotFoundError(gap)
    return await call.mail.emails.get(call["id"], caller=call.caller)


@routes.add("GET /emails/{id}/raw", Access.SEND)
async def get_raw(call: Call) -> ASGIResponse:
    """Download the message as `.eml`, byte for byte as a provider got it."""
    return ASGIResponse(
        body=await call.mail.emails.raw(call["id"], caller=call.caller),
        media_type="message/rfc822",
        headers={"Content-Disposition": f'attachment; filename="{call["id"].lower()}.eml"'},
    )


@routes.add("PATCH /emails/{id}", Access.SEND, body=Reschedule)
async def reschedule(call: Call) -> Reference:
    """Reschedule an email that has not been tried yet."""
    scheduled_at = (await call.parsed(Reschedule)).scheduled_at
    return await call.mail.emails.reschedule(call["id"], scheduled_at, caller=call.caller)


@routes.add("POST /emails/{id}/cancel", Access.SEND)
async def cancel(call: Call) -> Reference:
    """Cancel an email that is waiting."""
    return await call.mail.emails.cancel(call["id"], caller=call.caller)


@routes.add("POST /emails/{id}/retry", Access.ADMIN)
async def retry(call: Call) -> Reference:
    """Replay a failed email, on the same record."""
    return await call.mail.emails.retry(call["id"], caller=call.caller)


@routes.add("POST /emails/{id}/events", Access.ADMIN, body=FeedbackRequest)
async def record_event(call: Call) -> Reference:
    """Record a delivery, bounce or complaint that a provider reported later."""
    return await call.mail.feedback.record(call["id"], caller=call.caller, **await call.fields())


@routes.add("POST /bounces", Access.ADMIN, body=bytes)
async def read_bounce(call: Call) -> BounceResult:
    """Record a whole bounce or complaint message, sent as `message/rfc822`."""
    return await call.mail.feedback.read_bounce(bytes(await call.body()))


@routes.add("POST /mail/test", Access.ADMIN, body=TestMailRequest)
async def send_test(call: Call) -> TestMailResult:
    """Send a test mail inline, and get the provider's own reply."""
    return await call.mail.test_mail.send(await call.parsed(TestMailRequest))
