"""What ties the router to its emails: asked before every attempt, and told how each one ends."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import msgspec
from sqlalchemy import Connection

from mailsvc.delivery.starting import Withdraw
from mailsvc.delivery.status import Event
from mailsvc.model.deliveries import DeliveryStatus
from mailsvc.model.times import parse_instant
from mailsvc.queue.handler import Wait
from mailsvc.router.channel import Message
from mailsvc.router.decision import Decision, Severity
from mailsvc.router.people import EMAIL
from mailsvc.router.planning import Planner
from mailsvc.store import bundles, deliveries
from mailsvc.store.emails import Email
from mailsvc.store.transaction import now

#: The recipient's id, the severity, and the topics.
_GATE = msgspec.json.Decoder(tuple[str, Severity, list[str]])


def gate_for(message: Message) -> str:
    # Only `critical` changes a decision, and that is never in a digest.
    names = [topic.name for topic in message.topics]
    return msgspec.json.encode((message.recipient.id, message.items[0].severity, names)).decode()


def together(decisions: Sequence[Decision]) -> Decision:
    """For items that can't be parted: they go if any is wanted, once none of those must wait."""
    wanted = [decision for decision in decisions if decision.action != "skip"]
    return max(wanted, key=lambda decision: decision.deliver_at or 0, default=decisions[0])


def ask_gate(
    planner: Planner, conn: Connection, emails: Sequence[Email]
) -> dict[str, Wait | Withdraw]:
    gates = {email.id: _GATE.decode(email.gate or "") for email in emails}
    people = planner.people.load(conn, {gate[0] for gate in gates.values()})
    instant = now(conn)
    answers: dict[str, Wait | Withdraw] = {}
    rows, delays = [], {}
    for id, (to, severity, topics) in gates.items():
        person = people.get(to)
        decision = together([planner.when_due(person, EMAIL, t, severity, instant) for t in topics])
        if decision.action == "send":
            continue
        action, reason, until = decision.action, decision.reason, decision.deliver_at
        rows.append({"email": id, "decision": action, "reason": reason, "deliver_at": until})
        answers[id] = Withdraw(reason) if until is None else Wait(until)
        if until is not None:
            delays[id] = until - instant
    deliveries.update_of_emails(conn, DeliveryStatus.QUEUED, rows)
    # Quiet hours never drop, so the time spent in them does not count towards expiry.
    bundles.postpone_expiries(conn, delays)
    return answers


def follow_emails(conn: Connection, events: Sequence[Event]) -> None:
    """Copies what became of emails to their deliveries, which may be kept for longer."""
    changes = filter(None, (_change(event, now(conn)) for event in events if event.email.gate))
    for (status, _), alike in groupby(changes, lambda change: (change[0], change[1].keys())):
        deliveries.update_of_emails(conn, status, [row for _, row in alike])


def _change(event: Event, instant: int) -> tuple[DeliveryStatus, dict[str, Any]] | None:
    email = event.email
    row: dict[str, Any] = {"email": email.id, "error": email.error}
    match event.type:
        case "sent" | "failed":
            return DeliveryStatus(event.type), row
        case "canceled" | "suppressed":
            return DeliveryStatus(event.type), row | {"deliver_at": None}
        case "replayed":
            return DeliveryStatus.QUEUED, row | {"deliver_at": instant}
        case "rescheduled":
            due_at = max(parse_instant(event.detail or "", "scheduled_at"), instant)
            return DeliveryStatus.QUEUED, row | {"deliver_at": due_at}
        case "bounced" if email.last_event == "bounced":
            error = f"bounced: {event.detail}" if event.detail else "bounced"
            return DeliveryStatus.FAILED, row | {"error": error}
    return None
