"""Connects the router to the emails that it has queued.

Delivery calls `ask_gate` before every attempt, so that a retry obeys mutes and quiet hours too.
A digest that is already rendered is withdrawn only if all of its topics are muted, but is made
again if an item has been read or canceled. Delivery calls `follow_emails` when an email changes, so
that the deliveries show the same outcome.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec
from sqlalchemy import Connection

from mailsvc.delivery.attempt import Withdraw
from mailsvc.delivery.queries import Email, load_recipients
from mailsvc.delivery.status import EmailEvent, Lifecycle, end_pending, ended, save_changed
from mailsvc.mime.addresses import address_key
from mailsvc.model.emails import Priority, RecipientStatus
from mailsvc.model.ids import new_id
from mailsvc.model.times import parse_instant
from mailsvc.queue.handler import Wait
from mailsvc.queue.queries import editing, jobs
from mailsvc.router.channel import Message
from mailsvc.router.decision import (
    NO_RECIPIENT,
    Category,
    Decision,
    Destination,
    Severity,
    combine_decisions,
)
from mailsvc.router.dispatch.jobs import batch_job
from mailsvc.router.failures import FailureEvents
from mailsvc.router.limits.queries import load_usage, uncount_email
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.recipient import EMAIL, Recipient
from mailsvc.router.status import DeliveryStatus, move_from_email_to_batch, update_by_email
from mailsvc.router.steps.queries import StepDelivery, conditional_in_emails
from mailsvc.router.withdrawal import withdraw_unwanted
from mailsvc.store.transaction import now

_GATE = msgspec.json.Decoder(tuple[str, Severity, list[str]])


def gate_for(message: Message) -> str:
    """The text stored in the email's `gate` column: what is needed to decide again."""
    # The first item's severity is enough: only `critical` matters, and it is never in a digest.
    names = [topic.name for topic in message.topics]
    return msgspec.json.encode((message.recipient.id, message.items[0].severity, names)).decode()


def read_gate(gate: str) -> tuple[str, Severity, list[str]]:
    """The recipient's id, the severity, and the topics."""
    return _GATE.decode(gate)


def decide_email(
    conn: Connection,
    planner: Planner,
    email: Email,
    recipient: Recipient | None,
    instant: int,
    withdrawn: str | None,
) -> Decision:
    """Decides again for a queued email. If it is out of date, queues a new one and answers skip.

    `withdrawn` is the reason, if one of its deliveries has just been withdrawn.
    """
    _, severity, topics = read_gate(email.gate or "")
    categories = (Category(topic, severity, email.tenant or "") for topic in topics)
    decision = combine_decisions(
        [planner.decide_when_due(recipient, EMAIL, category, instant) for category in categories]
    )
    if decision.action == "skip":
        return decision
    if recipient and _uncount_if_deferred_past_period(conn, email, recipient, decision):
        cause = "quiet hours hold it past the period of its limit"
    elif withdrawn:
        cause = "an item has left the digest"
    elif _is_misaddressed(email, recipient):
        cause = "the recipient's address has changed"
    else:
        return decision
    if not _queue_replacement(conn, email, decision):
        return Decision("skip", withdrawn or NO_RECIPIENT)
    return Decision("skip", f"{cause}, so a new email replaces this one")


def reasons_by_email(withdrawn: Mapping[StepDelivery, str]) -> dict[str | None, str]:
    return {delivery.email_id: reason for delivery, reason in withdrawn.items()}


def cancel_email(conn: Connection, lifecycle: Lifecycle, email: Email, reason: str) -> None:
    """Ends a queued email. The caller must have locked its job, and must delete that job."""
    before = load_recipients(conn, [email.id])[email.id]
    after = end_pending(before, RecipientStatus.CANCELED, reason)
    save_changed(conn, before, after)
    lifecycle.change(conn, [(email, ended(email, after, now(conn), reason))])


def _is_misaddressed(email: Email, recipient: Recipient | None) -> bool:
    """Whether the recipient's address has changed since the email was made."""
    current = address_key(recipient.email or "") if recipient else None
    return any(address_key(to.mailbox) != current for to in email.read_addresses().to)


def _uncount_if_deferred_past_period(
    conn: Connection, email: Email, recipient: Recipient, decision: Decision
) -> bool:
    """Returns whether quiet hours hold an untried email past the limit period that counted it.

    If so, its deliveries lose their `counted` mark, so that the later period counts them.
    """
    if (
        decision.action != "defer"
        or email.attempt_count
        or not (decision.limit and decision.deliver_at)
    ):
        return False
    period = load_usage(conn, Destination(recipient.id, EMAIL, email.tenant or "")).period(
        decision.limit.period
    )
    return period.ends_at <= decision.deliver_at and uncount_email(conn, email.id)


def _queue_replacement(conn: Connection, email: Email, decision: Decision) -> bool:
    """Moves the email's unfinished deliveries, if it has any, to a job that makes a new email."""
    id = new_id(now(conn))
    status = DeliveryStatus.QUEUED if decision.action == "send" else DeliveryStatus.WAITING
    row = delivery_row(email, decision)
    if decision.action == "send":
        # The deliveries keep what was decided, so that a digest's are still a digest's.
        del row["decision"], row["reason"]
    if not move_from_email_to_batch(conn, status, id, email.created_at, row):
        return False
    priority, session = Priority(email.priority), email.session_db_id
    jobs.publish(conn, [batch_job(EMAIL, id, priority, decision.deliver_at, session)])
    return True


def delivery_row(email: Email, decision: Decision) -> dict[str, Any]:
    """The row for `update_by_email` that records this decision on the email's deliveries."""
    action, reason, until = decision.action, decision.reason, decision.deliver_at
    return {"email": email.id, "decision": action, "reason": reason, "deliver_at": until}


def ask_gate(
    planner: Planner, conn: Connection, emails: Sequence[Email]
) -> dict[str, Wait | Withdraw]:
    """By id, the emails that must wait or be withdrawn. The others may be sent now."""
    recipient_of = {email.id: read_gate(email.gate or "")[0] for email in emails}
    recipients = planner.recipient_store.load(conn, set(recipient_of.values()))
    instant = now(conn)
    answers: dict[str, Wait | Withdraw] = {}
    rows, delays = [], {}
    withdrawn = reasons_by_email(
        withdraw_unwanted(conn, planner, conditional_in_emails(conn, recipient_of))
    )
    for email in emails:
        recipient = recipients.get(recipient_of[email.id])
        decision = decide_email(conn, planner, email, recipient, instant, withdrawn.get(email.id))
        if decision.action == "send":
            continue
        rows.append(delivery_row(email, decision))
        until = decision.deliver_at
        answers[email.id] = Withdraw(decision.reason) if until is None else Wait(until)
        if until is not None:
            delays[email.id] = until - instant
    update_by_email(conn, DeliveryStatus.QUEUED, rows)
    # Quiet hours must not make an email expire, so its expiry moves by the time that it waits.
    editing.postpone_expiries(conn, delays)
    return answers


def follow_emails(failures: FailureEvents, conn: Connection, events: Sequence[EmailEvent]) -> None:
    """Copies each email's outcome to its deliveries, which may be kept longer than the email."""
    changes = filter(None, (_change(event, now(conn)) for event in events if event.email.gate))
    for (status, _), alike in groupby(changes, lambda change: (change[0], change[1].keys())):
        rows = [columns for _, columns in alike]
        if status is DeliveryStatus.FAILED:
            failures.of_emails(conn, {row["email"]: row["error"] or "failed" for row in rows})
        update_by_email(conn, status, rows)


def _change(event: EmailEvent, instant: int) -> tuple[DeliveryStatus, dict[str, Any]] | None:
    email = event.email
    columns: dict[str, Any] = {"email": email.id, "error": email.error}
    match event.type:
        case "sent" | "failed":
            return DeliveryStatus(event.type), columns
        case "canceled" | "suppressed":
            return DeliveryStatus(event.type), columns | {"deliver_at": None}
        case "replayed":
            return DeliveryStatus.QUEUED, columns | {"deliver_at": instant}
        case "rescheduled":
            due_at = max(parse_instant(event.detail or "", "scheduled_at"), instant)
            return DeliveryStatus.QUEUED, columns | {"deliver_at": due_at}
        case "bounced" if email.last_event == "bounced":
            error = f"bounced: {event.detail}" if event.detail else "bounced"
            return DeliveryStatus.FAILED, columns | {"error": error}
    return None
