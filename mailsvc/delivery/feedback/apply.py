"""The one place where feedback takes effect, whatever its source.

A finding goes on the timeline, and may change its recipient's status, suppress the address, or
cancel the repeat of an unconfirmed attempt. One that is already on the timeline does nothing.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, select

from mailsvc.delivery import queries
from mailsvc.delivery.feedback.matching import Report, candidates
from mailsvc.delivery.queries import Email, EnvelopeRecipient
from mailsvc.delivery.status import EmailEvent, Lifecycle, ended, weight_of
from mailsvc.delivery.suppressions import suppress, suppress_complainer
from mailsvc.mime.addresses import address_key
from mailsvc.mime.bounces.findings import Finding, addresses_in
from mailsvc.model.emails import HANDED_OVER, RecipientStatus, Status
from mailsvc.queue.queries import job_control
from mailsvc.store.dialect import AnyOf
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.emails import attempts, email_events
from mailsvc.store.transaction import now

#: Delays kept for each recipient. A vendor may report every retry for days, each worded anew.
_MOST_DELAYS = 20
_PROVES_DELIVERY = ("delivered", "complained")
_NOT_REACHED = (RecipientStatus.PENDING, RecipientStatus.FAILED)
_SELECT_ATTEMPTS = Prepared(
    select(*attempts.c["email_id", "provider", "outcome", "failed_over"]).where(
        AnyOf(attempts.c.email_id, bindparam("ids"))
    )
)
_SELECT_EVENTS = Prepared(
    select(*email_events.c["email_id", "type", "address", "detail", "suppresses"]).where(
        AnyOf(email_events.c.email_id, bindparam("ids"))
    )
)


class RecordedFeedback(Struct, frozen=True):
    email_id: str
    type: str
    address: str
    suppressed: bool


class Applied(NamedTuple):
    """What became of a report."""

    recorded: list[RecordedFeedback]
    #: The email whose attempt must end first. Then nothing was recorded.
    waits_for: str | None = None


class _Entry(NamedTuple):
    type: str
    address: str | None
    detail: str | None


@dataclass(slots=True)
class _History:
    """One email, as the findings so far have left it."""

    email: Email
    recipients: list[EnvelopeRecipient]
    timeline: list[_Entry] = field(default_factory=list)
    #: The entries that suppressed their address, or may have.
    suppressing: set[_Entry] = field(default_factory=set)
    #: The providers that took it or may have, and those among them that never answered.
    carriers: set[str] = field(default_factory=set)
    unconfirmed: set[str] = field(default_factory=set)

    def recipient(self, address: str | None) -> EnvelopeRecipient | None:
        if address is None:
            return self.recipients[0] if len(self.recipients) == 1 else None
        key = address_key(address)
        return next((r for r in self.recipients if r.address_key == key), None)


def apply_reports(
    conn: Connection, lifecycle: Lifecycle, reports: Sequence[Report], *, can_wait: bool = True
) -> list[Applied]:
    """Applies each report to the email that it names.

    A running attempt will overwrite its email's row, so a report on that email has to wait. With
    `can_wait=False` it is applied anyway, if it is only about recipients who were already reached.
    """
    named = [candidates(conn, report) for report in reports]
    histories = _lock_histories(conn, {id for ids in named for id in ids})
    changes, results = _FeedbackBatch(conn), []
    for report, ids in zip(reports, named, strict=True):
        found = [histories[id] for id in ids if id in histories]
        sending = [each.email.id for each in found if each.email.status == Status.SENDING]
        matches = _match(found, report, report.findings)
        if not matches and report.fallback:
            matches = _match(found, report, [report.fallback])
        if not can_wait:
            sending = [h.email.id for h, finding in matches if _is_being_offered(h, finding)]
        if sending:
            results.append(Applied([], sending[0]))
        else:
            results.append(Applied([changes.add(h, report, finding) for h, finding in matches]))
    changes.save(lifecycle)
    return results


def _lock_histories(conn: Connection, ids: Collection[str]) -> dict[str, _History]:
    if not ids:
        return {}
    # Jobs first, as a claim does. No attempt can then begin or end until this commits.
    job_control.lock_of_emails(conn, ids)
    emails = queries.load_emails(conn, ids, lock=True)
    recipients = queries.load_recipients(conn, emails)
    found = {id: _History(e, recipients[id]) for id, e in emails.items() if e.attempt_count}
    for id, *entry, suppresses in _SELECT_EVENTS.rows(conn, ids=list(found)):
        found[id].timeline.append(_Entry(*entry))
        if suppresses or suppresses is None:
            found[id].suppressing.add(_Entry(*entry))
    for id, provider, outcome, failed_over in _SELECT_ATTEMPTS.rows(conn, ids=list(found)):
        history = found[id]
        if outcome in ("sent", "partial", "unconfirmed"):
            history.carriers.add(provider)
            if failed_over and len(history.recipients) > 1:
                # An earlier provider may have taken it for some of them.
                history.carriers.update(tried[0] for tried in msgspec.json.decode(failed_over))
        if outcome == "unconfirmed":
            history.unconfirmed.add(provider)
    return found


def _match(
    histories: Sequence[_History], report: Report, findings: Iterable[Finding]
) -> list[tuple[_History, Finding]]:
    """Pairs each finding with the likeliest email that has its recipient."""
    possible = [h for h in histories if report.provider is None or report.provider in h.carriers]
    matches = []
    for finding in findings:
        # A provider's event that names nobody still belongs on the timeline.
        is_general = finding.address is None and report.provider
        if history := next(
            (h for h in possible if is_general or h.recipient(finding.address)), None
        ):
            matches.append((history, finding))
    return matches


def _is_being_offered(history: _History, finding: Finding) -> bool:
    recipient = history.recipient(finding.address)
    is_reached = recipient is not None and recipient.status in HANDED_OVER
    return history.email.status == Status.SENDING and not is_reached


class _FeedbackBatch:
    """Gathers what a batch of findings changes, so that it takes one statement for each table."""

    def __init__(self, conn: Connection) -> None:
        self._conn = conn
        self._emails: list[tuple[Email, Email]] = []
        self._recipients: list[EnvelopeRecipient] = []
        self._events: list[EmailEvent] = []
        self._emails_to_dequeue: list[str] = []

    def add(self, history: _History, report: Report, finding: Finding) -> RecordedFeedback:
        before, recipient = history.email, history.recipient(finding.address)
        entry = _Entry(
            finding.type, recipient.address if recipient else None, finding.detail or None
        )
        suppresses = finding.dead_mailbox or finding.type == "complained"
        suppresses = suppresses and _is_sure_of_address(history, report, entry)
        recorded = RecordedFeedback(before.id, finding.type, entry.address or "", suppresses)
        # Providers repeat their notices, and an operator may have lifted the suppression since.
        # A hard bounce is no repeat of a soft one with the same words.
        if _is_repeat(history.timeline, entry) and (not suppresses or entry in history.suppressing):
            return recorded
        history.timeline.append(entry)
        if suppresses:
            history.suppressing.add(entry)
            if finding.type == "complained":
                suppress_complainer(self._conn, before, recorded.address, entry.detail)
            else:
                suppress(self._conn, recorded.address, "bounce", entry.detail, before.id)
        if recipient is None or recipient.status in HANDED_OVER:
            self._raise_status(history, recipient, finding)
        elif _confirms(history, recipient, report, finding):
            self._confirm(history, recipient, finding)
        if history.email != before:
            self._emails.append((before, history.email))
        self._events.append(
            EmailEvent(
                finding.type,
                history.email,
                entry.address,
                entry.detail,
                finding.permanent,
                suppresses,
            )
        )
        return recorded

    def save(self, lifecycle: Lifecycle) -> None:
        queries.save_recipients(self._conn, self._recipients)
        if self._emails_to_dequeue:
            job_control.delete_unless_leased(self._conn, self._emails_to_dequeue)
        lifecycle.change(self._conn, self._emails, self._events)

    def _raise_status(
        self, history: _History, recipient: EnvelopeRecipient | None, finding: Finding
    ) -> None:
        """Updates the recipient's status and `last_event`, where the finding outranks them."""
        email, weight = history.email, weight_of(finding.type)
        if recipient and weight > weight_of(recipient.status):
            self._set_status(history, recipient, finding.type, finding.detail or recipient.reply)
        if email.status == Status.SENT and weight > weight_of(email.last_event):
            history.email = replace(email, last_event=finding.type)

    def _confirm(self, history: _History, recipient: EnvelopeRecipient, finding: Finding) -> None:
        """The recipient has the mail after all. The email ends unless another is still pending."""
        heard = (entry.type for entry in history.timeline if entry.address == recipient.address)
        self._set_status(history, recipient, max(heard, key=weight_of), finding.detail or None)
        email = history.email
        is_waiting = any(r.status == RecipientStatus.PENDING for r in history.recipients)
        if not is_waiting and email.status in (Status.QUEUED, Status.FAILED, Status.SENT):
            history.email = ended(email, history.recipients, email.finished_at or now(self._conn))
            self._emails_to_dequeue.append(email.id)

    def _set_status(
        self, history: _History, recipient: EnvelopeRecipient, status: str, reply: str | None
    ) -> None:
        changed = replace(recipient, status=status, reply=reply)
        history.recipients[history.recipients.index(recipient)] = changed
        self._recipients.append(changed)


def _is_repeat(timeline: list[_Entry], entry: _Entry) -> bool:
    if entry.type == "delayed" and sum(e[:2] == entry[:2] for e in timeline) >= _MOST_DELAYS:
        return True
    return entry in timeline


def _is_sure_of_address(history: _History, report: Report, entry: _Entry) -> bool:
    """False if the vendor may have given the To address for an event about a Cc or a Bcc."""
    if entry.address is None:
        return False
    if not report.address_is_to_header or len(history.recipients) == 1:
        return True
    to = [address_key(each.mailbox) for each in history.email.read_addresses().to]
    key = address_key(entry.address)
    return to != [key] or key in addresses_in(entry.detail or "")


def _confirms(
    history: _History, recipient: EnvelopeRecipient, report: Report, finding: Finding
) -> bool:
    """Whether it shows that an attempt which got no answer did reach the recipient."""
    in_doubt = report.provider in history.unconfirmed if report.provider else history.unconfirmed
    return bool(in_doubt) and finding.type in _PROVES_DELIVERY and recipient.status in _NOT_REACHED
