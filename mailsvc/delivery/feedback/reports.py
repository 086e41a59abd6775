"""`mail.feedback`: what a caller reports about an email, and bounces that come as mail."""

import re
from typing import Literal, Never

from msgspec import UNSET, Struct, UnsetType
from sqlalchemy import Connection

from mailsvc.delivery.feedback.apply import RecordedFeedback, apply_reports
from mailsvc.delivery.feedback.matching import Report
from mailsvc.delivery.feedback.waiting import WaitingReports
from mailsvc.delivery.search import find_email
from mailsvc.delivery.status import Lifecycle
from mailsvc.mime.addresses import parse_address
from mailsvc.mime.bounces.findings import Finding, is_dead, statuses_in
from mailsvc.mime.bounces.reports import BounceReport, read_report
from mailsvc.model import limits
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.errors import ConflictError, InvalidRequestError, quoted
from mailsvc.model.paging import Reference
from mailsvc.model.parsing import from_keywords
from mailsvc.model.requests import FeedbackRequest
from mailsvc.model.sharing import off_loop
from mailsvc.model.text import one_line
from mailsvc.store.database import Database

#: An SNS envelope, or the SES event that SNS posts bare with raw message delivery.
_SNS_FIELD = re.compile(rb'"(?:TopicArn|notificationType|eventType)"\s{0,9}:')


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
    def __init__(self, database: Database, lifecycle: Lifecycle, waiting: WaitingReports) -> None:
        self._database = database
        self._lifecycle = lifecycle
        self._waiting = waiting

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
        # `detail` may be a whole bounce message, whose cause is near its start.
        detail = request.detail[: limits.LARGE_BYTES]
        statuses = statuses_in(detail)
        # A permanent bounce is a dead mailbox, unless its own status code says otherwise.
        dead = permanent and (not statuses or any(is_dead(s, detail) for s in statuses))
        finding = Finding(request.type, address, permanent, dead, one_line(detail)[:1000])

        def apply(conn: Connection) -> str:
            email = find_email(conn, id, caller).email
            if not email.attempt_count:
                raise ConflictError("the email has not been offered to a provider")
            if not self._apply_now(conn, Report(findings=(finding,), email_id=email.id)):
                raise InvalidRequestError(
                    f"address: {quoted(address)} is not a recipient of this email"
                    if address
                    else "address: this field is required when the email has several recipients"
                )
            return email.id

        return Reference("email", await self._database.write(apply))

    async def read_bounce(self, message: bytes) -> BounceResult:
        """Records what a bounce or complaint message says about mail that we sent."""
        bounce = await _read(message)
        if bounce is None:
            return BounceResult(matched=False, reason="it is not a bounce or a complaint")
        if events := await self._database.write(self._apply_now, _report_of(bounce)):
            return BounceResult(matched=True, events=events)
        return BounceResult(matched=False, reason="it matches no email and recipient of ours")

    async def preview_bounce(self, message: bytes) -> BouncePreview:
        """What a bounce or complaint message says, whoever sent the original. Stores nothing."""
        bounce = await _read(message)
        return BouncePreview(list(bounce.findings) if bounce else [])

    def apply_bounce(self, conn: Connection, bounce: BounceReport) -> list[RecordedFeedback]:
        """Records a bounce in the caller's transaction. An early one waits, as an event does."""
        return self._waiting.apply_or_keep(conn, [_report_of(bounce)])[0].recorded

    def _apply_now(self, conn: Connection, report: Report) -> list[RecordedFeedback]:
        """Refuses an early report rather than storing it, since this caller can send it again."""
        [applied] = apply_reports(conn, self._lifecycle, [report], can_wait=False)
        if applied.waits_for:
            raise ConflictError("the email's attempt has not ended yet; send this again shortly")
        return applied.recorded


async def _read(message: bytes) -> BounceReport | None:
    if not message.strip():
        raise InvalidRequestError("body: send the whole message, as message/rfc822")
    if message[:100].lstrip().startswith(b"{") and _SNS_FIELD.search(message, 0, 1024 * 1024):
        raise InvalidRequestError(
            "body: this is an Amazon SNS notification, not a mail message; subscribe the "
            "provider's events URL to the topic instead: GET /providers/{name}/events-url"
        )
    return await off_loop(read_report, message)


def _report_of(bounce: BounceReport) -> Report:
    return Report(
        findings=bounce.findings, fallback=bounce.fallback, message_ids=bounce.message_ids
    )
