"""`mail.activity`: everything that happened to one person, across channels, and its export."""

import builtins
import hashlib
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple, Never

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict, replace
from sqlalchemy import Connection, select

from mailsvc.config.core import Core
from mailsvc.delivery.emails import Emails
from mailsvc.delivery.suppressions import Suppression, find_suppression, suppression_of
from mailsvc.mime.addresses import address_key, parse_address
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import to_datetime, to_instant
from mailsvc.model.emails import EmailRecord, RecipientStatus
from mailsvc.model.errors import InvalidRequestError, NotFoundError
from mailsvc.model.ids import first_id
from mailsvc.model.paging import Page, Paging
from mailsvc.model.parsing import from_keywords
from mailsvc.model.text import clean
from mailsvc.router.digests.windows import DigestRecord
from mailsvc.router.inbox.admin import Inbox
from mailsvc.router.inbox.items import InboxItem
from mailsvc.router.queries import load_notification
from mailsvc.router.recipients.admin import RecipientRecord, Recipients
from mailsvc.router.recipients.preferences import load_rules, rules_to_json
from mailsvc.router.recipients.recipient import EMAIL
from mailsvc.router.recipients.store import load_preferences, load_recipients, unknown_recipient
from mailsvc.router.recipients.unsubscribes import UnsubscribeRecord, Unsubscribes
from mailsvc.router.records import DeliveryRecord, deliveries_to
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.emails import email_recipients, emails
from mailsvc.store.tables.notifications import deliveries, notifications
from mailsvc.store.tables.recipients import recipients

_PAGE = 100


class ActivityFilter(Paging, frozen=True, kw_only=True):
    #: An address, or a recipient's id.
    to: Annotated[str, Meta(min_length=1, max_length=1000)]


class ActivityEntry(Struct, frozen=True, kw_only=True):
    object: Literal["activity"] = "activity"
    type: Literal["email", "notification", "suppression", "unsubscribe"]
    #: The id of the email, the notification or the suppression.
    id: str
    #: None for an unsubscribe that was made before times were recorded.
    created_at: datetime | None
    #: For an email, the status of this recipient rather than of the whole email.
    status: str
    reason: str | None = None
    #: An email's subject, or a notification's title.
    subject: str | None = None
    address: str | None = None
    topic: str | None = None
    channel: str | None = None
    tenant: str | None = None
    #: For a notification: what was decided for this person in each step, and how it ended.
    deliveries: list[DeliveryRecord] = []


class ActivityPage(Page[ActivityEntry], frozen=True, kw_only=True):
    #: The ids of the recipients that `to` stands for, deleted ones aside.
    recipients: list[str]
    addresses: list[str]


class ExportedNotification(ActivityEntry, frozen=True, kw_only=True):
    body: str | None
    url: str | None
    data: dict[str, Any] | None


class Export(Struct, frozen=True, kw_only=True):
    object: Literal["export"] = "export"
    id: str
    created_at: datetime
    #: None if they have been deleted. Their addresses on other channels are secrets, and left out.
    recipient: RecipientRecord | None
    rules: list[dict[str, Any]]
    choices: dict[str, Any]
    unsubscribes: list[UnsubscribeRecord]
    suppressions: list[Suppression]
    digests: list[DigestRecord]
    inbox: list[InboxItem]
    notifications: list[ExportedNotification]
    #: Without what became of other people's copies, and without their Bcc addresses.
    emails: list[EmailRecord]


class _Identity(NamedTuple):
    """The recipient ids and the addresses under which one person's activity is stored."""

    #: With the ids of deleted recipients.
    ids: list[str]
    #: Only those that still exist.
    known_ids: list[str]
    address_keys: list[str]
    #: True if asked for by address. Every notification that was mailed to it then counts.
    is_address: bool


class Activity:
    def __init__(self, core: Core, emails: Emails, recipients: Recipients, inbox: Inbox) -> None:
        self._database = core.database
        self._clock = core.clock
        self._emails = emails
        self._recipients = recipients
        self._inbox = inbox

    async def export(self, id: str, /, *, caller: Caller = LOCAL) -> Export:
        """All that is held on one recipient, even a deleted one. Lists are newest first."""
        person = await self._database.read(_identity_of_recipient, clean(id))
        entries: builtins.list[ActivityEntry] = []
        paging = Paging(limit=_PAGE)
        while (page := await self._database.read(_entries, person, paging, caller)).data:
            entries += page.data
            paging = Paging(limit=_PAGE, after=page.data[-1].id)
        stored = await self._database.read(load_preferences, person.ids)
        if not (person.known_ids or stored or entries):
            raise unknown_recipient(id)
        row, exists = next(iter(stored), None), bool(person.known_ids)
        by_type = {
            type: [e for e in entries if e.type == type] for type in ("email", "notification")
        }
        found = [await self._email(entry, caller) for entry in by_type["email"]]
        contents = [
            await self._database.read(_with_content, e, caller) for e in by_type["notification"]
        ]
        return Export(
            id=id,
            created_at=to_datetime(self._clock.now()),
            recipient=await self._recipients.get(id) if exists else None,
            rules=rules_to_json(load_rules(row.rules if row else None))["rules"],
            choices=msgspec.json.decode((row.choices if row else None) or "{}"),
            unsubscribes=Unsubscribes.of_row(row).records() if row else [],
            suppressions=await self._database.read(_suppressions, person),
            digests=(await self._recipients.digests(id)).data if exists else [],
            inbox=await self._whole_inbox(id, caller) if exists else [],
            notifications=[each for each in contents if each],
            emails=[each for each in found if each],
        )

    async def _email(self, entry: ActivityEntry, caller: Caller) -> EmailRecord | None:
        try:
            email = await self._emails.get(entry.id, caller=caller)
        except NotFoundError:
            return None
        if len(email.recipients) == 1:
            return email
        return replace(
            email,
            bcc=[each for each in email.bcc if parse_address(each, "bcc").mailbox == entry.address],
            error=entry.reason,
            recipients=[each for each in email.recipients if each.address == entry.address],
            attempts=[replace(each, reply=None, failed_over=[]) for each in email.attempts],
            events=[each for each in email.events if each.address in (None, entry.address)],
        )

    async def _whole_inbox(self, id: str, caller: Caller) -> builtins.list[InboxItem]:
        items = []
        for status in (None, "archived"):
            after = None
            while page := (
                await self._inbox.list(id, status=status, limit=_PAGE, after=after)
            ).data:
                items += page
                after = page[-1].id
        return (
            items
            if caller.reads_content
            else [replace(i, body=None, url=None, data={}) for i in items]
        )

    async def list(
        self,
        *,
        to: str | UnsetType = UNSET,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> ActivityPage:
        """A person's emails, notifications, suppression and unsubscribes, newest first.

        `to` is an address, which stands for every recipient who has it, or a recipient's id.
        """
        wanted = from_keywords(
            ActivityFilter, unknown, to=to, limit=limit, after=after, before=before
        )

        def read(conn: Connection) -> ActivityPage:
            person = _identity_of(conn, wanted.to)
            page = _entries(conn, person, wanted, caller)
            return ActivityPage(
                has_more=page.has_more,
                data=page.data,
                recipients=person.known_ids,
                addresses=person.address_keys,
            )

        return await self._database.read(read)


def _identity_of_recipient(conn: Connection, id: str) -> _Identity:
    rows = load_recipients(conn, [id])
    return _Identity(
        [id], [row.id for row in rows], [r.email_key for r in rows if r.email_key], False
    )


def _identity_of(conn: Connection, written: str) -> _Identity:
    by_id = _identity_of_recipient(conn, written)
    try:
        key = address_key(parse_address(written, "to").mailbox)
    except InvalidRequestError:
        return by_id if by_id.known_ids else _identity_of_recipient(conn, written.strip())
    # `by_id` counts too, since an application may use addresses as ids.
    holders = conn.scalars(select(recipients.c.id).where(recipients.c.email_key == key)).all()
    known = sorted({*holders, *by_id.known_ids})
    return _Identity(sorted({*known, written}), known, sorted({key, *by_id.address_keys}), True)


def _entries(
    conn: Connection, person: _Identity, paging: Paging, caller: Caller
) -> Page[ActivityEntry]:
    """Every id starts with its time, so a page of each kind can be merged into one."""
    pages = [
        *(_emails_to_address(conn, key, person, paging) for key in person.address_keys),
        *(_emails_for_recipient(conn, id, paging) for id in person.ids),
        _notifications(conn, person, paging),
        Page(
            data=[
                *map(_suppression_entry, _suppressions(conn, person)),
                *_unsubscribes(conn, person),
            ]
        ),
    ]
    found = {entry.id: entry for page in pages for entry in page.data}
    if paging.before is not None:
        ids = sorted(id for id in found if id > paging.before)
    else:
        ids = sorted(
            (id for id in found if paging.after is None or id < paging.after), reverse=True
        )
    shown = [found[id] for id in sorted(ids[: paging.limit], reverse=True)]
    return Page(
        has_more=len(ids) > paging.limit or any(page.has_more for page in pages),
        data=shown if caller.reads_subjects else [replace(each, subject=None) for each in shown],
    )


_EMAILS_BY_RECIPIENT = select(
    *emails.c["id", "created_at", "subject", "tenant", "error", "last_event"],
    emails.c.status.label("email_status"),
    *email_recipients.c["address", "status", "reply"],
).join_from(email_recipients, emails)


def _emails_to_address(
    conn: Connection, key: str, person: _Identity, paging: Paging
) -> Page[ActivityEntry]:
    query = _EMAILS_BY_RECIPIENT.where(email_recipients.c.address_key == key)
    if not person.is_address:
        # Leave out the router's emails, since another recipient may have the same address.
        # `_emails_for_recipient` finds those that were for this one.
        query = query.where(emails.c.gate.is_(None))
    return read_page(conn, query, email_recipients.c.email_id, paging).map(_email_entry)


def _emails_for_recipient(conn: Connection, id: str, paging: Paging) -> Page[ActivityEntry]:
    """The emails of their notifications, at whatever address they had then."""
    carrying = select(deliveries.c.email_id).where(deliveries.c.recipient_id == id)
    return read_page(
        conn, _EMAILS_BY_RECIPIENT.where(emails.c.id.in_(carrying)), emails.c.id, paging
    ).map(_email_entry)


def _email_entry(row: AnyRow) -> ActivityEntry:
    status, reason = row.status, row.reply
    if status == RecipientStatus.PENDING:
        status = "scheduled" if row.last_event == "scheduled" else row.email_status
        reason = reason or row.error
    return ActivityEntry(
        type="email",
        id=row.id,
        created_at=to_datetime(row.created_at),
        status=status,
        reason=reason,
        subject=row.subject,
        address=row.address,
        channel=EMAIL,
        tenant=row.tenant,
    )


def _notifications(conn: Connection, person: _Identity, paging: Paging) -> Page[ActivityEntry]:
    key = deliveries.c.notification_id
    theirs = select(key).where(deliveries.c.recipient_id.in_(person.ids)).distinct()
    page = read_page(conn, theirs, key, paging)
    ids = [row.notification_id for row in page.data]
    found = deliveries_to(conn, ids, person.ids)
    columns = notifications.c["id", "created_at", "title", "topic", "tenant"]
    entries = [
        ActivityEntry(
            type="notification",
            id=row.id,
            created_at=to_datetime(row.created_at),
            status=(shown := min(found[row.id], key=_sort_key)).status,
            reason=shown.error or shown.reason,
            subject=row.title,
            topic=row.topic,
            tenant=row.tenant or None,
            deliveries=found[row.id],
        )
        for row in conn.execute(select(*columns).where(notifications.c.id.in_(ids)))
    ]
    return Page(has_more=page.has_more, data=entries)


def _sort_key(delivery: DeliveryRecord) -> tuple[bool, bool, int]:
    """Sorts first the delivery whose status is shown: a failed one, else the first unsent step."""
    return delivery.status != "failed", delivery.status == "sent", delivery.step


def _with_content(
    conn: Connection, entry: ActivityEntry, caller: Caller
) -> ExportedNotification | None:
    if (found := load_notification(conn, entry.id)) is None:
        return None
    content: dict[str, Any] = {
        name: getattr(found, name) if caller.reads_content else None
        for name in ("body", "url", "data")
    }
    return ExportedNotification(**asdict(entry), **content)


def _suppressions(conn: Connection, person: _Identity) -> list[Suppression]:
    rows = (find_suppression(conn, key) for key in person.address_keys)
    return [suppression_of(row) for row in rows if row]


def _suppression_entry(found: Suppression) -> ActivityEntry:
    stops = "all mail" if found.scope == "all" else "mail that can be unsubscribed from"
    return ActivityEntry(
        type="suppression",
        id=found.id,
        created_at=found.created_at,
        status="suppressed",
        reason=f"{found.origin}, which stops {stops}"
        + (f": {found.reason}" if found.reason else ""),
        address=found.email,
        channel=EMAIL,
    )


def _unsubscribes(conn: Connection, person: _Identity) -> Iterator[ActivityEntry]:
    for row in load_preferences(conn, person.ids):
        for each in Unsubscribes.of_row(row).records():
            which = hashlib.sha256(msgspec.json.encode([row.recipient_id, each])).hexdigest()[:16]
            yield ActivityEntry(
                type="unsubscribe",
                id=first_id(to_instant(each.created_at) if each.created_at else 0) + which,
                created_at=each.created_at,
                status="unsubscribed",
                topic=each.topic,
                channel=each.channel,
                tenant=each.tenant,
            )
