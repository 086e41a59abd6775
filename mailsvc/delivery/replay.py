"""Requeues a finished email, on the same row, for the recipients whom it did not reach."""

from collections.abc import Sequence

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.delivery import contents, queries
from mailsvc.delivery.queries import Email, EnvelopeRecipient
from mailsvc.delivery.status import (
    RESENT,
    EmailEvent,
    Lifecycle,
    describe_recipients,
    save_changed,
)
from mailsvc.delivery.suppressions import RecipientScreen, screened
from mailsvc.model.emails import MISSED, RecipientStatus, Status
from mailsvc.model.errors import ConflictError
from mailsvc.store.transaction import now


def replay_failed(conn: Connection, lifecycle: Lifecycle, ids: Sequence[str]) -> dict[str, int]:
    """Puts failed emails that still have their content back to `queued`; gives new expiries."""
    found = queries.load_emails(conn, contents.having_content(conn, ids), lock=True).values()
    failed = [email for email in found if email.status == Status.FAILED and not email.is_test]
    groups = queries.load_recipients(conn, [email.id for email in failed]).values()
    again = [_pending(r) for group in groups for r in group if r.status == RecipientStatus.FAILED]
    queries.save_recipients(conn, again)
    return _queue_again(conn, lifecycle, failed)


def reopen(conn: Connection, lifecycle: Lifecycle, screen: RecipientScreen, id: str) -> int:
    """Queues one email for its failed and suppressed recipients, and gives its new expiry."""
    email = queries.load_emails(conn, [id], lock=True)[id]
    before = queries.load_recipients(conn, [id])[id]
    _check(conn, email, before)
    after = [_pending(r) if r.status in MISSED else r for r in before]
    # A failed email is always replayed, and its next attempt asks the suppression list.
    if email.status != Status.FAILED:
        after = screened(after, screen.blocked(conn, after))
        if all(r.status != RecipientStatus.PENDING for r in after):
            why = describe_recipients([r for r in after if r.status in MISSED])
            raise ConflictError(f"everyone whom the email missed is still suppressed: {why}")
    save_changed(conn, before, after)
    return _queue_again(conn, lifecycle, [email])[id]


def _check(conn: Connection, email: Email, recipients: list[EnvelopeRecipient]) -> None:
    can_be_retried = email.status == Status.FAILED or (
        email.status in (Status.SENT, Status.SUPPRESSED)
        and any(r.status in MISSED for r in recipients)
    )
    if not can_be_retried:
        raise ConflictError(
            f"only a failed email can be retried, and this one's status is {email.status}"
        )
    if email.is_test:
        raise ConflictError("a test mail is never retried; send another")
    if not contents.having_content(conn, [email.id]):
        raise ConflictError("the email cannot be retried, because its content has been erased")


def _pending(recipient: EnvelopeRecipient) -> EnvelopeRecipient:
    # Keep the server's last reply, but not the reason for a suppression that may have been lifted.
    reply = None if recipient.status == RecipientStatus.SUPPRESSED else recipient.reply
    return replace(recipient, status=RecipientStatus.PENDING.value, reply=reply)


def _queue_again(conn: Connection, lifecycle: Lifecycle, ended: list[Email]) -> dict[str, int]:
    fresh = {"status": "queued", "last_event": "queued", "error": None, "finished_at": None}
    changes = [(email, replace(email, unconfirmed=0, **fresh)) for email in ended]
    events = [
        EmailEvent(RESENT if before.status == Status.SENT else "replayed", after)
        for before, after in changes
    ]
    lifecycle.change(conn, changes, events)
    return {email.id: now(conn) + email.expires_in for email in ended}
