"""`mailsvc send` for one email: sends it, waits for the result, and reports it."""

import asyncio
import time
from pathlib import Path

from mailsvc.cli.output import say
from mailsvc.cli.running import open_service
from mailsvc.cli.send_status import (
    EXIT_OK,
    MAY_HAVE_ARRIVED,
    NEEDS_A_WORKER,
    PAUSED,
    WORDS,
    exit_status,
)
from mailsvc.model.emails import HANDED_OVER, EmailRecord, Priority, Status
from mailsvc.model.errors import DeliveryError, NotFoundError
from mailsvc.model.requests import SendRequest
from mailsvc.service.mail_service import MailService
from mailsvc.service.session_progress import reported_status


async def check_one(config: Path | None, request: SendRequest) -> int:
    async with open_service(config, if_missing="pretend") as mail:
        draft, withheld = await mail.acceptor.dry_run(request)
    say(f"From: {draft.email.sender}")
    say(f"Recipients: {', '.join(recipient.address for recipient in draft.recipients)}")
    say(f"Subject: {'(sensitive)' if draft.email.sensitive else draft.email.subject}")
    for address, reason in withheld.items():
        say(f"It would be withheld from {address}: {reason}")
    say("Dry run: nothing was stored or sent.")
    return EXIT_OK


async def send_one(
    config: Path | None,
    request: SendRequest,
    key: str | None,
    *,
    queue_only: bool,
    wait_seconds: float,
) -> int:
    async with open_service(config, if_missing="create") as mail:
        try:
            result = await mail.acceptor.send(request, idempotency_key=key, inline=not queue_only)
            id, status = result.id, str(result.status)
        except DeliveryError as failure:
            id, status = failure.id, Status.FAILED.value
        give_up_at = time.monotonic() + (0 if queue_only else wait_seconds)
        try:
            email = await mail.emails.get(id)
        except NotFoundError:
            # The idempotency key matched an earlier email, which has since been deleted.
            reported = reported_status(mail, status, None)
            say(f"Email {id}: {WORDS[reported]}. Its record has been deleted since.")
            return exit_status({reported}, queue_only=queue_only)
        while _is_under_way(mail, email) and time.monotonic() < give_up_at:
            await asyncio.sleep(0.1)
            email = await mail.emails.get(id)
        return exit_status(_report(mail, email), queue_only=queue_only)


def _is_paused(mail: MailService, email: EmailRecord) -> bool:
    return Priority[email.priority.upper()] in mail.settings.paused


def _is_under_way(mail: MailService, email: EmailRecord) -> bool:
    """Whether to keep waiting: it is being sent, or its first attempt is yet to start."""
    untried = email.status == Status.QUEUED and not email.attempt_count
    return email.status == Status.SENDING or (untried and not _is_paused(mail, email))


def _report(mail: MailService, email: EmailRecord) -> set[str]:
    """Prints the result. Returns the statuses of the email and of its recipients."""
    reported = reported_status(mail, email.status, email.provider)
    say(f"Email {email.id}: {WORDS[reported]}")
    statuses = {reported}
    for recipient in email.recipients:
        status = Status.SENT if recipient.status in HANDED_OVER else recipient.status
        own = "queued" if status == "pending" else reported_status(mail, status, email.provider)
        statuses.add(own)
        reply = f" ({recipient.reply})" if recipient.reply else ""
        later = ", and then bounced" if recipient.status == "bounced" else ""
        say(f"  {recipient.address}: {WORDS[own]}{later}{reply}")
    if reported != Status.SENT and any(each.outcome == "unconfirmed" for each in email.attempts):
        say(MAY_HAVE_ARRIVED)
    if reported == Status.QUEUED:
        if email.scheduled_at:
            say(f"It is scheduled for {email.scheduled_at.isoformat()}.")
        if _is_paused(mail, email):
            say(PAUSED)
        elif email.waiting_reason:
            say(f"It is waiting: {email.waiting_reason}")
        say(NEEDS_A_WORKER)
    return statuses
