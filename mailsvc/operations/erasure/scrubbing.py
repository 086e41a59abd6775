"""What an erasure does to each email and job that is about the person."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.delivery import contents, search_index
from mailsvc.delivery.accept import EMAIL_JOB
from mailsvc.delivery.queries import Email, StoredAddresses, load_emails, load_recipients
from mailsvc.mime.addresses import display, parse_addresses
from mailsvc.model.emails import UNFINISHED
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.parsing import convert, decode_json
from mailsvc.model.requests import SendRequest
from mailsvc.operations.erasure import queries
from mailsvc.operations.erasure.mentions import Mentions
from mailsvc.operations.retention.queries import delete_emails, delete_unused_sessions
from mailsvc.queue.queries import editing, job_control, pruning
from mailsvc.router.status import cancel_for_erased_emails
from mailsvc.store.tables.base import AnyRow
from mailsvc.webhooks.events import EventPayload
from mailsvc.webhooks.queries import KIND as WEBHOOK_JOB

_ADDRESS_FIELDS = ("to", "cc", "bcc", "reply_to")


@dataclass(frozen=True, slots=True)
class Scope:
    """Which addresses and recipients an erasure covers."""

    #: The addresses that are theirs alone.
    own: Mentions
    #: `own`, plus shared and former addresses. At those, only their notifications are erased.
    mailed_at: Mentions
    recipient_ids: Collection[str]
    #: True when a recipient is erased rather than an address: others' notifications then stay.
    spares_others: bool

    @property
    def job_search_terms(self) -> list[str]:
        """Every job that may be about them has one of these in its payload or its error."""
        ids = (msgspec.json.encode(id).decode() for id in self.recipient_ids)
        return [*self.mailed_at.search_terms, *(f'"recipient_id":{id}' for id in ids)]


@dataclass(frozen=True, slots=True)
class Scrubbed:
    deleted: Sequence[str]
    redacted: Sequence[str]
    #: They no longer name the address, and must be scrubbed again once they have ended.
    unfinished: Sequence[str]
    #: How many were left alone because they are another recipient's notifications.
    spared: int


def is_addressed_to(stored: str, mentions: Mentions) -> bool:
    """Whether an email's stored `addresses` name one of them, other than as its sender."""
    addresses = msgspec.json.decode(stored, type=StoredAddresses)
    return _without(addresses, mentions) != addresses


def scrub_emails(conn: Connection, ids: Collection[str], scope: Scope) -> Scrubbed:
    """Deletes the emails that were for the person only, and removes the person from the others.

    A shared email also loses its content, once it has ended.
    """
    mentions, recipients = scope.own, load_recipients(conn, ids)
    routing = queries.routing_of(conn, ids, scope.recipient_ids)
    routed = {id for id in ids if routing.get(id)}
    alone = {id for id in ids if all(r.address_key in mentions.keys for r in recipients[id])}
    spared = {id for id in alone if scope.spares_others and routing.get(id) is False}
    ids, alone = set(ids) - spared, (alone - spared) | routed
    # Jobs are locked before emails, as everywhere else.
    withdrawn = job_control.withdraw_if_pending(conn, alone)
    pruning.delete_dead_letters_of_emails(conn, ids)
    found = load_emails(conn, ids, lock=True)
    # An attempt under way can't be called back, and must find its row when it ends.
    unfinished = {id for id, e in found.items() if e.status in UNFINISHED and id not in withdrawn}
    deleted = (found.keys() & alone) - unfinished
    # The deliveries of a recipient who once had the address are not erased with it.
    cancel_for_erased_emails(conn, [id for id in deleted if found[id].gate])
    delete_emails(conn, deleted)
    delete_unused_sessions(conn, {n for id in deleted if (n := found[id].session_db_id)})

    kept = found.keys() - deleted
    _redact(conn, [found[id] for id in kept - routed], mentions)
    _redact(conn, [found[id] for id in kept & routed], scope.mailed_at)
    contents.erase_contents(conn, kept - unfinished)
    return Scrubbed(sorted(deleted), sorted(kept - unfinished), sorted(unfinished), len(spared))


def scrub_jobs(conn: Connection, ids: Collection[int], scope: Scope) -> None:
    jobs = editing.lock_jobs(conn, ids)
    about = {job.id: _email_of(job) for job in jobs}
    routing = queries.routing_of(conn, [*filter(None, about.values())], scope.recipient_ids)
    for job in jobs:
        if _recipient_of(job) in scope.recipient_ids:
            job_control.delete_jobs(conn, [job.id])
            continue
        email_id, mentions = about[job.id], scope.own
        # If its email is gone, or was routed to them, erase their shared and former addresses too.
        if email_id and routing.get(email_id, True):
            mentions = scope.mailed_at
        elif email_id and routing[email_id] is False and scope.spares_others:
            continue
        payload = job.payload.decode(errors="replace")
        if not (mentions.found_in(payload) or mentions.found_in(job.error)):
            continue
        is_send_request = job.kind == EMAIL_JOB and job.email_id is None
        left = (
            _redacted_request(payload, mentions)
            if is_send_request
            else _redacted_payload(job, payload, mentions)
        )
        if left is None:
            job_control.delete_jobs(conn, [job.id])
            continue
        editing.save_redacted(conn, job.id, left, job.error and mentions.blank(job.error))
        if is_send_request and job.status == "processing" and left != payload:
            # Its worker has read the old request, and must not make an email of it.
            editing.revoke_lease(conn, job.id)


def _redact(conn: Connection, kept: Sequence[Email], mentions: Mentions) -> None:
    if not (ids := [email.id for email in kept]):
        return
    search_index.forget(conn, ids)
    queries.remove_recipients(conn, ids, mentions.keys)
    queries.remove_events(conn, ids, mentions.is_theirs)
    queries.blank_records(conn, ids, mentions.blank)
    for email in kept:
        queries.update_email(
            conn,
            email.id,
            addresses=msgspec.json.encode(_without(email.read_addresses(), mentions)).decode(),
            error=email.error and mentions.blank(email.error),
            subject=None,
        )


def _without(addresses: StoredAddresses, mentions: Mentions) -> StoredAddresses:
    others = {
        field: tuple(a for a in getattr(addresses, field) if not mentions.is_theirs(a.mailbox))
        for field in _ADDRESS_FIELDS
    }
    return replace(addresses, **others)


def _redacted_request(payload: str, mentions: Mentions) -> str | None:
    """A send request inserted by SQL, without the person. None if it was for them only."""
    try:
        written = decode_json(payload)
        request = convert(written, SendRequest)
        given = {f: parse_addresses(w, f) for f in _ADDRESS_FIELDS if (w := getattr(request, f))}
    except InvalidRequestError:
        return mentions.blank(payload) if _is_for_others(payload, mentions) else None
    others = {
        field: [display(a) for a in addresses if not mentions.is_theirs(a.mailbox)]
        for field, addresses in given.items()
    }
    if all(len(others[field]) == len(given[field]) for field in given):
        return payload
    if not any(others.get(field) for field in ("to", "cc", "bcc")):
        return None
    return msgspec.json.encode(written | others).decode()


def _is_for_others(payload: str, mentions: Mentions) -> bool:
    """Whether an invalid request is addressed to others only. Its sender may still correct it."""
    try:
        written = decode_json(payload)
    except InvalidRequestError:
        return False
    to = written.get("to") if isinstance(written, dict) else None
    return bool(to) and not mentions.found_in(str(to))


def _webhook_event(job: AnyRow) -> EventPayload | None:
    try:
        return msgspec.json.decode(job.payload, type=EventPayload)
    except (msgspec.DecodeError, UnicodeError):
        return None


def _recipient_of(job: AnyRow) -> str | None:
    event = _webhook_event(job) if job.kind == WEBHOOK_JOB else None
    return event.recipient_id if event else None


def _email_of(job: AnyRow) -> str | None:
    event = _webhook_event(job) if job.kind == WEBHOOK_JOB else None
    return event.email_id if event else job.email_id


def _redacted_payload(job: AnyRow, payload: str, mentions: Mentions) -> str | None:
    """The payload with the addresses erased. None for a webhook event about the person."""
    if job.kind != WEBHOOK_JOB:
        return mentions.blank(payload)
    event = _webhook_event(job)
    if event is None or (event.address and mentions.is_theirs(event.address)):
        return None
    detail = event.detail and mentions.blank(event.detail)
    reply = event.reply and mentions.blank(event.reply)
    return msgspec.json.encode(replace(event, detail=detail, reply=reply)).decode()
