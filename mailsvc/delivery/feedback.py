"""Feedback on mail that a provider accepted: deliveries, bounces and complaints."""

import asyncio
from collections.abc import Iterable
from typing import Literal, Never

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.delivery import queries, search
from mailsvc.delivery.emails import find
from mailsvc.delivery.queries import Email, EnvelopeRecipient
from mailsvc.delivery.status import EmailEvent, Lifecycle, weight_of
from mailsvc.delivery.suppressions import suppress
from mailsvc.mime.addresses import address_key, parse_address
from mailsvc.mime.bounces.findings import Finding, is_dead, statuses_in
from mailsvc.mime.bounces.reports import BounceReport, read_report
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.emails import HANDED_OVER, Status
from mailsvc.model.errors import ConflictError, InvalidRequestError, quoted
from mailsvc.model.paging import Reference
from mailsvc.model.parsing import from_keywords
from mailsvc.model.requests import FeedbackRequest
from mailsvc.model.text import one_line
from mailsvc.store.database import Database


class RecordedFeedback(Struct, frozen=True):
    email_id: str
    type: str
    address: str
    suppressed: bool


class BounceResult(Struct, frozen=True, kw_only=True):
    object: str = "bounce"
    matched: bool
    events: list[RecordedFeedback] = []
    #: Why nothing was recorded.
    reason: str | None = None


class BouncePreview(Struct, frozen=True):
    #: Empty if the message is not a bounce or a complaint.
    findings: list[Finding]


class Feedback:
    def __init__(self, database: Database, lifecycle: Lifecycle) -> None:
        self._database = database
        self._lifecycle = lifecycle

    async def record(
        self,
        id: str,
        /,
        *,
        type: Literal["delivered", "bounced", "complained"] | UnsetType = UNSET,
        address: str | None = None,
        permanent: bool = False,
        detail: str = "",
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Reference:
        """Records a provider's later report. With several recipients, `address` says whose."""
        request = from_keywords(
            FeedbackRequest, unknown, type=type, address=address, permanent=permanent, detail=detail
        )
        address = request.address and parse_address(request.address, "address").mailbox
        permanent = request.permanent and request.type == "bounced"
        # A permanent bounce is a dead mailbox, unless its own status code says otherwise.
        statuses = statuses_in(request.detail)
        dead = permanent and (not statuses or any(is_dead(s, request.detail) for s in statuses))
        finding = Finding(request.type, address, permanent, dead, one_line(request.detail)[:1000])

        def apply(conn: Connection) -> str:
            email, _ = find(conn, id, caller)
            if not email.attempt_count:
                raise ConflictError("the email has not been offered to a provider")
            if self._apply(conn, email.id, finding) is None:
                raise InvalidRequestError(
                    f"address: {quoted(address)} is not a recipient of this email"
                    if address
                    else "address: this field is required when the email has several recipients"
                )
            return email.id

        return Reference("email", await self._database.write(apply))

    async def read_bounce(self, message: bytes) -> BounceResult:
        """Records what a bounce or complaint message says about mail that we sent."""
        report = await _read(message)
        if report is None:
            return BounceResult(matched=False, reason="it is not a bounce or a complaint")
        if events := await self._database.write(self._apply_report, report):
            return BounceResult(matched=True, events=events)
        return BounceResult(matched=False, reason="it matches no email and recipient of ours")

    async def preview_bounce(self, message: bytes) -> BouncePreview:
        """What a bounce or complaint message says, whoever sent the original. Stores nothing."""
        report = await _read(message)
        return BouncePreview(list(report.findings) if report else [])

    def _apply_report(self, conn: Connection, report: BounceReport) -> list[RecordedFeedback]:
        ids = [id for m in report.message_ids[:20] for id in search.find_by_message_id(conn, m)]
        recorded = self._apply_each(conn, ids, report.findings)
        if not recorded and report.fallback:
            return self._apply_each(conn, ids, [report.fallback])
        return recorded

    def _apply_each(
        self, conn: Connection, ids: list[str], findings: Iterable[Finding]
    ) -> list[RecordedFeedback]:
        recorded = []
        for finding in findings:
            matches = (self._apply(conn, id, finding) for id in ids)
            if feedback := next(filter(None, matches), None):
                recorded.append(feedback)
        return recorded

    def _apply(self, conn: Connection, id: str, finding: Finding) -> RecordedFeedback | None:
        email = queries.load_emails(conn, [id], lock=True)[id]
        recipient = _about(queries.load_recipients(conn, [id])[id], finding.address)
        if recipient is None or not email.attempt_count:
            return None
        if email.status == Status.SENDING and recipient.status not in HANDED_OVER:
            raise ConflictError("the email's attempt has not ended yet; send this again shortly")
        suppresses = finding.dead_mailbox or finding.type == "complained"
        feedback = RecordedFeedback(id, finding.type, recipient.address, suppresses)
        entry = (finding.type, recipient.address, finding.detail or None)
        # Providers repeat their notices, and an operator may have lifted the suppression since.
        if any(
            (e.type, e.address, e.detail) == entry for e in search.read_timeline(conn, id).events
        ):
            return feedback
        if suppresses:
            origin = "complaint" if finding.type == "complained" else "bounce"
            suppress(conn, recipient.address, origin, finding.detail or None, id)
        after = self._weigh(conn, email, recipient, finding)
        event = EmailEvent(finding.type, after, recipient.address, entry[2], finding.permanent)
        self._lifecycle.change(conn, [(email, after)] if after != email else [], [event])
        return feedback

    def _weigh(
        self, conn: Connection, email: Email, recipient: EnvelopeRecipient, finding: Finding
    ) -> Email:
        weight = weight_of(finding.type) if recipient.status in HANDED_OVER else 0
        if weight > weight_of(recipient.status):
            reply = finding.detail or recipient.reply
            queries.save_recipients(conn, [replace(recipient, status=finding.type, reply=reply)])
        if email.status == Status.SENT and weight > weight_of(email.last_event):
            return replace(email, last_event=finding.type)
        return email


async def _read(message: bytes) -> BounceReport | None:
    if not message.strip():
        raise InvalidRequestError("body: send the whole message, as message/rfc822")
    return await asyncio.to_thread(read_report, message)


def _about(recipients: list[EnvelopeRecipient], address: str | None) -> EnvelopeRecipient | None:
    if address is None:
        return recipients[0] if len(recipients) == 1 else None
    return next((r for r in recipients if r.address_key == address_key(address)), None)
