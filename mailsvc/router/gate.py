"""What ties the router to its emails: asked before every attempt, and told how each one ends."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import msgspec
from sqlalchemy import Connection

from mailsvc.delivery.attempt import Withdraw
from mailsvc.delivery.queries import Email
from mailsvc.delivery.status import EmailEvent
from mailsvc.mime.addresses import address_key
from mailsvc.model.emails import Priority
from mailsvc.model.ids import new_id
from mailsvc.model.times import parse_instant
from mailsvc.queue.handler import Wait
from mailsvc.queue.queries import editing, jobs
from mailsvc.router.channel import Message
from mailsvc.router.decision import NO_RECIPIENT, Decision, Severity, combine_decisions
from mailsvc.router.dispatch.jobs import batch_job
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.recipient import EMAIL, Recipient
from mailsvc.router.status import DeliveryStatus, move_from_email_to_batch, update_by_email
from mailsvc.store.transaction import now

#: The recipient's id, the severity, and the topics.
_GATE = msgspec.json.Decoder(tuple[str, Severity, list[str]])


def gate_for(message: Message) -> str:
    # Only `critical` changes a decision, and that is never in a digest.
    names = [topic.name for topic in message.topics]
    return msgspec.json.encode((message.recipient.id, message.items[0].severity, names)).decode()


def decide_email(
    planner: Planner, email: Email, recipient: Recipient | None, instant: int
) -> Decision:
    _, severity, topics = _GATE.decode(email.gate or "")
    return combine_decisions(
        [planner.decide_when_due(recipient, EMAIL, t, severity, instant) for t in topics]
    )


def is_misaddressed(email: Email, recipient: Recipient | None) -> bool:
    """Whether the recipient's address has changed since the email was made."""
    theirs = address_key(recipient.email or "") if recipient else None
    return any(address_key(to.mailbox) != theirs for to in email.read_addresses().to)


def readdress(conn: Connection, email: Email, plan: Decision) -> Decision:
    """Hands the email's deliveries to a job that makes a new one. Returns the old one's fate."""
    id = new_id(now(conn))
    status = DeliveryStatus.QUEUED if plan.action == "send" else DeliveryStatus.WAITING
    if not move_from_email_to_batch(conn, status, id, email.created_at, delivery_row(email, plan)):
        return Decision("skip", NO_RECIPIENT)
    priority, session = Priority(email.priority), email.session_db_id
    jobs.publish(conn, [batch_job(EMAIL, id, priority, plan.deliver_at, session)])
    return Decision("skip", "the recipient's address has changed, so a new email replaces this one")


def delivery_row(email: Email, decision: Decision) -> dict[str, Any]:
    """What the email's deliveries are to say."""
    action, reason, until = decision.action, decision.reason, decision.deliver_at
    return {"email": email.id, "decision": action, "reason": reason, "deliver_at": until}


def ask_gate(
    planner: Planner, conn: Connection, emails: Sequence[Email]
) -> dict[str, Wait | Withdraw]:
    owners = {email.id: _GATE.decode(email.gate or "")[0] for email in emails}
    recipients = planner.recipient_store.load(conn, set(owners.values()))
    instant = now(conn)
    answers: dict[str, Wait | Withdraw] = {}
    rows, delays = [], {}
    for email in emails:
        recipient = recipients.get(owners[email.id])
        decision = decide_email(planner, email, recipient, instant)
        if decision.action != "skip" and is_misaddressed(email, recipient):
            decision = readdress(conn, email, decision)
        if decision.action == "send":
            continue
        rows.append(delivery_row(email, decision))
        until = decision.deliver_at
        answers[email.id] = Withdraw(decision.reason) if until is None else Wait(until)
        if until is not None:
            delays[email.id] = until - instant
    update_by_email(conn, DeliveryStatus.QUEUED, rows)
    # Quiet hours never drop, so the time spent in them does not count towards expiry.
    editing.postpone_expiries(conn, delays)
    return answers


def follow_emails(conn: Connection, events: Sequence[EmailEvent]) -> None:
    """Copies what became of emails to their deliveries, which may be kept for longer."""
    changes = filter(None, (_change(event, now(conn)) for event in events if event.email.gate))
    for (status, _), alike in groupby(changes, lambda change: (change[0], change[1].keys())):
        update_by_email(conn, status, [columns for _, columns in alike])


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
