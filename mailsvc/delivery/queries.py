"""Writing and loading an email's row, its recipients and its attempts."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, insert, select, update

from mailsvc.model.emails import RecipientStatus, Status
from mailsvc.model.message import Address
from mailsvc.queue.queries.lookup import email_has_unfinished_job
from mailsvc.store.dialect import AnyOf, insert_or
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.emails import (
    attempts,
    email_events,
    email_recipients,
    emails,
    further_ids,
    tags,
)
from mailsvc.store.tables.queue import sessions
from mailsvc.store.transaction import now


class StoredAddresses(Struct, frozen=True, omit_defaults=True):
    sender: Address
    to: tuple[Address, ...] = ()
    cc: tuple[Address, ...] = ()
    bcc: tuple[Address, ...] = ()
    reply_to: tuple[Address, ...] = ()


class Email(Struct, frozen=True, kw_only=True):
    """A row of `mailsvc_emails`, where its fields are explained."""

    id: str
    owner: str | None = None
    status: str = Status.QUEUED.value
    last_event: str = "queued"
    attempt_count: int = 0
    unconfirmed: int = 0
    provider: str | None = None
    error: str | None = None
    finished_at: int | None = None
    created_at: int
    scheduled_at: int | None = None
    expires_in: int
    priority: int
    session_db_id: int | None = None
    providers: str | None = None
    sensitive: bool = False
    is_test: bool = False
    gate: str | None = None
    template: str | None = None
    locale: str | None = None
    size: int
    message_id: str
    sender: str
    subject: str | None
    addresses: str
    optional: bool | None = None
    tenant: str | None = None

    @property
    def date(self) -> int:
        """The instant of its `Date` header, and its first due time."""
        return max(self.created_at, self.scheduled_at or 0)

    def read_addresses(self) -> StoredAddresses:
        return _ADDRESSES.decode(self.addresses)


class EnvelopeRecipient(Struct, frozen=True):
    email_id: str
    position: int
    address: str
    address_key: str
    status: str = RecipientStatus.PENDING.value
    reply: str | None = None


_ADDRESSES = msgspec.json.Decoder(StoredAddresses)
_FIELDS = Email.__struct_fields__
EMAIL_COLUMNS = tuple(emails.c[name] for name in _FIELDS)
_STATE = (
    "status",
    "last_event",
    "attempt_count",
    "unconfirmed",
    "provider",
    "error",
    "finished_at",
)

_OF_IDS = select(*EMAIL_COLUMNS).where(AnyOf(emails.c.id, bindparam("ids")))
_SELECT_EMAILS = Prepared(_OF_IDS)
_LOCK_EMAILS = Prepared(_OF_IDS.with_for_update(key_share=True))
_SELECT_RECIPIENTS = Prepared(
    select(email_recipients)
    .where(AnyOf(email_recipients.c.email_id, bindparam("ids")))
    .order_by(email_recipients.c.email_id, email_recipients.c.position)
)
_INSERT_EMAIL = Prepared(insert(emails))
_INSERT_RECIPIENT = Prepared(insert(email_recipients))
_INSERT_ATTEMPT = Prepared(insert(attempts))
_INSERT_TAG = Prepared(insert(tags))
_UPDATE_EMAIL = Prepared(update(emails).where(emails.c.id == bindparam("email")))
_UPDATE_RECIPIENT = Prepared(
    update(email_recipients).where(
        email_recipients.c.email_id == bindparam("email"),
        email_recipients.c.position == bindparam("place"),
    )
)
_UPDATE_ATTEMPT = Prepared(
    update(attempts).where(
        attempts.c.email_id == bindparam("email"), attempts.c.number == bindparam("attempt")
    )
)


def email_of(row: Sequence[Any]) -> Email:
    """From a row that starts with `EMAIL_COLUMNS`."""
    fields = dict(zip(_FIELDS, row, strict=False))
    fields["sensitive"], fields["is_test"] = bool(fields["sensitive"]), bool(fields["is_test"])
    if fields["optional"] is not None:
        fields["optional"] = bool(fields["optional"])
    return Email(**fields)


def insert_emails(
    conn: Connection, new: Iterable[Email], recipients: Iterable[EnvelopeRecipient]
) -> None:
    _INSERT_EMAIL.run_each(conn, [msgspec.structs.asdict(email) for email in new])
    _INSERT_RECIPIENT.run_each(conn, [msgspec.structs.asdict(r) for r in recipients])


def insert_tags(conn: Connection, rows: list[dict[str, Any]]) -> None:
    _INSERT_TAG.run_each(conn, rows)


def load_emails(conn: Connection, ids: Collection[str], *, lock: bool = False) -> dict[str, Email]:
    rows = (_LOCK_EMAILS if lock else _SELECT_EMAILS).rows(conn, ids=list(ids)) if ids else []
    return {row[0]: email_of(row) for row in rows}


def load_recipients(conn: Connection, ids: Collection[str]) -> dict[str, list[EnvelopeRecipient]]:
    found: dict[str, list[EnvelopeRecipient]] = {id: [] for id in ids}
    if ids:
        for row in _SELECT_RECIPIENTS.rows(conn, ids=list(ids)):
            found[row[0]].append(EnvelopeRecipient(*row))
    return found


def save_states(conn: Connection, changed: Sequence[Email]) -> None:
    """Only `Lifecycle.change` in `delivery/status.py` calls this."""
    rows = [{"email": e.id, **{name: getattr(e, name) for name in _STATE}} for e in changed]
    _UPDATE_EMAIL.run_each(conn, rows)


def save_schedule(conn: Connection, id: str, scheduled_at: int) -> None:
    _UPDATE_EMAIL.run_each(conn, [{"email": id, "scheduled_at": scheduled_at}])


def save_recipients(conn: Connection, changed: Sequence[EnvelopeRecipient]) -> None:
    if changed:
        rows = [
            {"email": r.email_id, "place": r.position, "status": r.status, "reply": r.reply}
            for r in changed
        ]
        _UPDATE_RECIPIENT.run_each(conn, rows)


def open_attempts(conn: Connection, sending: Sequence[Email]) -> None:
    if sending:
        common = {"started_at": now(conn), "outcome": "sending"}
        rows = [
            {"email_id": e.id, "number": e.attempt_count, "provider": e.provider, **common}
            for e in sending
        ]
        _INSERT_ATTEMPT.run_each(conn, rows)


def close_attempts(conn: Connection, rows: list[dict[str, Any]]) -> None:
    """Each row names its `email` and `attempt`, and the columns to set."""
    _UPDATE_ATTEMPT.run_each(conn, rows)


def insert_further_ids(conn: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        conn.execute(insert_or(conn, further_ids).on_conflict_do_nothing(), rows)


def insert_events(conn: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        conn.execute(insert(email_events), rows)


def having_event(conn: Connection, ids: Collection[str], type: str) -> set[str]:
    query = select(email_events.c.email_id).where(email_events.c.type == type)
    return set(conn.scalars(query.where(email_events.c.email_id.in_(ids))))


def number_sessions(conn: Connection, labels: Collection[str]) -> dict[str, int]:
    if not labels:
        return {}
    known = select(sessions.c.label, sessions.c.id).where(sessions.c.label.in_(labels))
    # The lock keeps retention from deleting a session that is about to be used again.
    known = known.with_for_update(read=True, key_share=True)
    found = dict(conn.execute(known).all())
    if missing := sorted(set(labels) - set(found)):
        conn.execute(
            insert_or(conn, sessions).on_conflict_do_nothing(), [{"label": m} for m in missing]
        )
        found = dict(conn.execute(known).all())
    return found


def unfinished_without_job(conn: Connection, most: int) -> list[Email]:
    query = select(*EMAIL_COLUMNS).where(
        emails.c.status.in_((Status.QUEUED.value, Status.SENDING.value)),
        ~email_has_unfinished_job(emails.c.id),
    )
    rows = conn.execute(query.limit(most).with_for_update(skip_locked=True, key_share=True))
    return [email_of(row) for row in rows]
