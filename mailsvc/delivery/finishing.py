"""Writes what an attempt found onto the email's own row, in the transaction that frees its job."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.delivery.outcome import Report
from mailsvc.delivery.status import Lifecycle, closing, ended
from mailsvc.model.emails import UNFINISHED, RecipientStatus, Status
from mailsvc.model.logs import log
from mailsvc.queue.handler import Dead, Done, Outcome
from mailsvc.store import emails
from mailsvc.store.contents import DAMAGED
from mailsvc.store.emails import Email, Recipient
from mailsvc.store.suppressions import suppress
from mailsvc.store.transaction import after_commit, now


def reports_for(conn: Connection, ids: Sequence[str]) -> dict[str, Report]:
    """Empty reports on those of the emails that have not ended."""
    unfinished = [e for e in emails.load_emails(conn, ids).values() if e.status in UNFINISHED]
    recipients = emails.load_recipients(conn, [email.id for email in unfinished])
    return {email.id: Report(email, recipients[email.id]) for email in unfinished}


def finish(
    conn: Connection, lifecycle: Lifecycle, endings: Sequence[tuple[str | None, Outcome]]
) -> list[Outcome]:
    """Each ending is an email's id and its job's outcome, with the attempt's report if any."""
    unreported = reports_for(conn, [id for id, outcome in endings if id and not outcome.detail])
    changes, attempts, outcomes = [], [], []
    changed_recipients: list[Recipient] = []
    for id, outcome in endings:
        report: Report | None = outcome.detail or unreported.get(id or "")
        if report is not None:
            before, recipients = report.email, report.recipients_after()
            after, recipients = _after(report, recipients, outcome, now(conn))
            if before.status == Status.SENDING:
                attempts.append(_attempt_row(report, recipients, outcome, now(conn)))
            if isinstance(outcome, Dead) and outcome.error == DAMAGED:
                # Skips erasing sensitive content, since a damaged row can't be deleted.
                after = replace(after, sensitive=False)
            if after != before:
                changes.append((before, after))
            pairs = zip(report.recipients, recipients, strict=True)
            changed_recipients += [new for old, new in pairs if new != old]
            # A test may have asked a server that is not the one that real mail goes through.
            for address, reply in () if before.is_test else report.dead_mailboxes():
                suppress(conn, address, "bounce", reply, before.id)
            if after.status == Status.SENT:
                outcome = Done()
        outcomes.append(outcome)
    emails.save_recipients(conn, changed_recipients)
    emails.close_attempts(conn, attempts)
    lifecycle.change(conn, changes)
    after_commit(conn, partial(_log, [after for _, after in changes]))
    return outcomes


def _after(
    report: Report, recipients: list[Recipient], outcome: Outcome, instant: int
) -> tuple[Email, list[Recipient]]:
    email = report.email
    if report.unconfirmed:
        email = replace(email, unconfirmed=email.unconfirmed + 1)
    if len(report.tries) > 1:
        email = replace(email, provider=report.tries[-1][0])
    if isinstance(outcome, Dead):
        # The recipients' replies say it all, unless the queue or the count of doubts ended it.
        why = None if report.results and not report.unconfirmed else outcome.error
        recipients = closing(recipients, RecipientStatus.FAILED, why)
        return ended(email, recipients, instant, why), recipients
    if isinstance(outcome, Done):
        return ended(email, recipients, instant), recipients
    if email.status == Status.SENDING:
        delayed = {"last_event": "delivery_delayed", "error": outcome.error}
        email = replace(email, status=Status.QUEUED.value, **delayed)
    return email, recipients


def _attempt_row(
    report: Report, recipients: list[Recipient], outcome: Outcome, instant: int
) -> dict[str, Any]:
    silence = (report.email.provider or "", getattr(outcome, "error", ""))
    *earlier, (provider, reply) = report.tries or [silence]
    return {
        "email": report.email.id,
        "attempt": report.email.attempt_count,
        "provider": provider,
        "finished_at": instant,
        "outcome": report.attempt_outcome(recipients),
        "reply": reply,
        "failed_over": msgspec.json.encode(earlier).decode() if earlier else None,
        "signature": report.signature,
    }


def _log(changed: list[Email]) -> None:
    for email in changed:
        log(
            logging.INFO if email.status == Status.SENT else logging.WARNING,
            f"email {'deferred' if email.status == Status.QUEUED else email.status}",
            email_id=email.id,
            attempt=email.attempt_count,
            provider=email.provider,
            error=email.error,
        )
