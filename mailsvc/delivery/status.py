"""The one place where an email's status changes.

queued  -> sending                      an attempt begins
queued  -> canceled, suppressed         before an attempt
queued  -> failed                       it expired while it waited
queued  -> sent                         it ends while waiting, and some recipients have it
sending -> queued                       a temporary failure
sending -> sent, failed                 the attempt leaves no recipient pending
failed  -> queued                       a replay
suppressed, sent -> queued              a retry for those whom it missed
failed  -> sent                         feedback shows that an unconfirmed attempt arrived
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.delivery import contents, queries
from mailsvc.delivery.queries import Email, EnvelopeRecipient
from mailsvc.model.emails import HANDED_OVER, UNFINISHED, RecipientStatus, Status
from mailsvc.store.transaction import Flush, gather, now

_ENDS = {Status.SENT, Status.FAILED, Status.CANCELED, Status.SUPPRESSED}
_MOVES: dict[str, set[Status]] = {
    Status.QUEUED: {Status.SENDING, *_ENDS},
    Status.SENDING: {Status.QUEUED, Status.SENT, Status.FAILED},
    Status.FAILED: {Status.QUEUED, Status.SENT},
    Status.SUPPRESSED: {Status.QUEUED},
    Status.SENT: {Status.QUEUED},
}
#: The event of a `sent` email being queued again, for the recipients whom it missed.
RESENT = "resent"
_WEIGHTS = {"delivered": 1, "bounced": 2, "complained": 3}
#: The events that get a timeline row. The others can be read from the email and its attempts.
_ON_THE_TIMELINE = frozenset(
    {"delivered", "bounced", "complained", "delayed", "replayed", RESENT, "canceled", "rescheduled"}
)


class EmailEvent(Struct, frozen=True):
    #: `accepted`, `sent`, `delivery_delayed` (the first retry), `failed`, `suppressed`,
    #: `canceled`, `replayed`, `resent`, `rescheduled`; or feedback: `delivered`, `bounced`,
    #: `complained`, `delayed`.
    type: str
    #: As it is after the event.
    email: Email
    #: For feedback: the recipient whom it is about.
    address: str | None = None
    detail: str | None = None
    #: For a bounce: whether it is permanent.
    permanent: bool = False
    #: For feedback: whether it suppressed the address.
    suppresses: bool = False


Observer: TypeAlias = Callable[[Connection, Sequence[EmailEvent]], None]
#: An email before a change, or None if it is new, and after it.
Change: TypeAlias = tuple[Email | None, Email]


class Lifecycle:
    def __init__(self, observers: list[Observer], count: Flush) -> None:
        #: Gets every `Change` of a transaction together, at its end.
        self._count = count
        #: Each runs in the transaction that makes the change, perhaps in a thread.
        self.observers = observers

    def accept(self, conn: Connection, stored: Sequence[Email]) -> None:
        """Tells the observers of new emails, some of which may have ended at once."""
        gather(conn, self._count, ((None, email) for email in stored))
        events = [EmailEvent("accepted", email) for email in stored]
        events += [
            EmailEvent(e.status, e, detail=e.error) for e in stored if e.status != Status.QUEUED
        ]
        self._announce(conn, events)

    def change(
        self,
        conn: Connection,
        changes: Sequence[tuple[Email, Email]],
        events: Sequence[EmailEvent] = (),
    ) -> None:
        """Saves each (before, after), erases sensitive mail that has ended, and tells observers."""
        implied, sent_before = [], _sent_before(conn, changes)
        for before, after in changes:
            if after.status != before.status and after.status not in _MOVES.get(before.status, ()):
                raise AssertionError(f"email {after.id}: {before.status} cannot be {after.status}")
            if after.status != before.status and after.status in _ENDS:
                if after.id not in sent_before:
                    implied.append(EmailEvent(after.status, after, detail=after.error))
            elif after.last_event == "delivery_delayed" != before.last_event:
                implied.append(EmailEvent(after.last_event, after, detail=after.error))
        if changes:
            queries.save_states(conn, [after for _, after in changes])
            gather(conn, self._count, changes)
        self._announce(conn, [*implied, *events])

    def _announce(self, conn: Connection, events: Sequence[EmailEvent]) -> None:
        if not events:
            return
        noted = [
            {
                "email_id": event.email.id,
                "type": event.type,
                "created_at": now(conn),
                "address": event.address,
                "detail": event.detail,
                "suppresses": event.suppresses,
            }
            for event in events
            if event.type in _ON_THE_TIMELINE
        ]
        queries.insert_events(conn, noted)
        ended = (event.email for event in events if event.email.status not in UNFINISHED)
        contents.erase_contents(conn, {email.id for email in ended if email.sensitive})
        for observer in self.observers:
            observer(conn, events)


def _sent_before(conn: Connection, changes: Sequence[tuple[Email, Email]]) -> set[str]:
    """Those that are ending `sent` for a second time, which is not counted or announced.

    One that is sent by its first attempt can't be, so the usual send asks nothing.
    """
    ids = [
        after.id
        for before, after in changes
        if after.status == Status.SENT != before.status
        and (after.attempt_count > 1 or before.status != Status.SENDING)
    ]
    return queries.having_event(conn, ids, RESENT) if ids else set()


def ended(
    email: Email, recipients: Sequence[EnvelopeRecipient], instant: int, why: str | None = None
) -> Email:
    """The email once no recipient is pending: `sent` if anyone got it."""
    missed = [r for r in recipients if r.status not in HANDED_OVER]
    if len(missed) < len(recipients):
        status, why = Status.SENT, None
    elif all(r.status == RecipientStatus.SUPPRESSED for r in missed) and email.status != "sending":
        status = Status.SUPPRESSED
    elif any(r.status == RecipientStatus.CANCELED for r in missed):
        status = Status.CANCELED
    else:
        status = Status.FAILED
    return replace(
        email,
        status=status.value,
        last_event=max([status.value, *(r.status for r in recipients)], key=weight_of),
        error=why or describe_recipients(missed),
        finished_at=instant,
    )


def weight_of(feedback: str) -> int:
    """Feedback comes in any order: a complaint outranks a bounce, and a bounce a delivery."""
    return _WEIGHTS.get(feedback, 0)


def describe_recipients(recipients: Sequence[EnvelopeRecipient]) -> str | None:
    """Names each recipient with what was said of them."""
    by_reply: dict[str, list[str]] = {}
    for recipient in recipients:
        by_reply.setdefault(recipient.reply or recipient.status, []).append(recipient.address)
    return "; ".join(f"{', '.join(who)}: {reply}" for reply, who in by_reply.items()) or None


def end_pending(
    recipients: Sequence[EnvelopeRecipient], status: RecipientStatus, why: str | None
) -> list[EnvelopeRecipient]:
    """Gives `status` to the pending recipients. Without `why`, each keeps its last reply."""
    return [
        replace(r, status=status.value, reply=why or r.reply)
        if r.status == RecipientStatus.PENDING
        else r
        for r in recipients
    ]


def save_changed(
    conn: Connection, before: Sequence[EnvelopeRecipient], after: Sequence[EnvelopeRecipient]
) -> None:
    queries.save_recipients(
        conn, [new for old, new in zip(before, after, strict=True) if new != old]
    )
