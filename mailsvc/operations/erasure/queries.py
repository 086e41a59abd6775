"""The SQL of an erasure, apart from that on jobs and the router's tables."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    and_,
    delete,
    false,
    func,
    or_,
    select,
    update,
)

from mailsvc.store.dialect import contains
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.emails import attempts, email_events, email_recipients, emails, tags
from mailsvc.store.tables.feedback import waiting_reports
from mailsvc.store.tables.notifications import deliveries
from mailsvc.store.tables.sending import provider_health, provider_holds, suppressions
from mailsvc.store.tables.settings import audit

#: The columns of an email's child tables that may quote an address.
_EMAIL_TEXT_COLUMNS = {
    email_recipients: ("reply",),
    attempts: ("reply", "failed_over"),
    email_events: ("detail",),
    tags: ("name", "value"),
}
_OTHER_TEXT_COLUMNS = {
    provider_health: ("error",),
    provider_holds: ("reply",),
    audit: ("subject", "detail"),
    suppressions: ("reason",),
    deliveries: ("error",),
}


def candidate_emails(
    conn: Connection,
    keys: Collection[str],
    search_terms: Collection[str],
    recipient_ids: Collection[str],
    after: str,
    most: int,
) -> Sequence[AnyRow]:
    """Emails that may be the person's: their `id`, `addresses`, and `is_routed`.

    `is_routed` means that the router made the email for one of `recipient_ids`. Reply-To has no
    index, so this scans the table.
    """
    sent_to = select(email_recipients.c.email_id).where(email_recipients.c.address_key.in_(keys))
    routed = _routed_to(recipient_ids)
    naming = or_(
        _containing(conn, [emails.c.addresses], search_terms), emails.c.id.in_(sent_to), routed
    )
    query = select(emails.c.id, emails.c.addresses, routed.label("is_routed"))
    query = query.where(emails.c.id > after, naming)
    return conn.execute(query.order_by(emails.c.id).limit(most)).all()


def addresses_routed_to(conn: Connection, recipient_ids: Collection[str]) -> set[str]:
    """Where the notifications of these erased recipients were mailed."""
    theirs = select(emails.c.id).where(_routed_to(recipient_ids))
    query = select(email_recipients.c.address).where(email_recipients.c.email_id.in_(theirs))
    return set(conn.scalars(query.distinct()))


def routing_of(
    conn: Connection, email_ids: Collection[str], recipient_ids: Collection[str]
) -> dict[str, bool | None]:
    """For each email that exists: whether the router made it for these erased recipients.

    None if the router did not make it.
    """
    query = select(emails.c.id, emails.c.gate, _routed_to(recipient_ids))
    rows = conn.execute(query.where(emails.c.id.in_(email_ids))).all()
    return {id: bool(is_theirs) if gate else None for id, gate, is_theirs in rows}


def update_email(conn: Connection, id: str, **columns: Any) -> None:
    conn.execute(update(emails).where(emails.c.id == id).values(columns))


def remove_recipients(conn: Connection, email_ids: Collection[str], keys: Collection[str]) -> None:
    rows = email_recipients.c
    theirs = (rows.email_id.in_(email_ids), rows.address_key.in_(keys))
    conn.execute(delete(email_recipients).where(*theirs))


def remove_events(
    conn: Connection, email_ids: Collection[str], is_theirs: Callable[[str], bool]
) -> None:
    events = email_events.c
    query = select(events.id, events.address).where(events.email_id.in_(email_ids))
    if ids := [id for id, address in conn.execute(query).all() if address and is_theirs(address)]:
        conn.execute(delete(email_events).where(events.id.in_(ids)))


def blank_records(
    conn: Connection, email_ids: Collection[str], blank: Callable[[str], str]
) -> None:
    for table, names in _EMAIL_TEXT_COLUMNS.items():
        _blank(conn, table, names, table.c.email_id.in_(email_ids), blank)


def blank_elsewhere(
    conn: Connection, search_terms: Collection[str], blank: Callable[[str], str]
) -> None:
    for table, names in _OTHER_TEXT_COLUMNS.items():
        _blank(
            conn, table, names, _containing(conn, [table.c[n] for n in names], search_terms), blank
        )


def delete_waiting_reports(
    conn: Connection, search_terms: Collection[str], names_them: Callable[[str], bool]
) -> None:
    """Deletes the events and bounces about them that have not yet matched an email."""
    rows = waiting_reports.c
    query = select(rows.digest, rows.report).where(_containing(conn, [rows.report], search_terms))
    for digest, report in conn.execute(query).all():
        if names_them(report):
            conn.execute(delete(waiting_reports).where(rows.digest == digest))


def strip_suppressions(conn: Connection, keys: Collection[str]) -> int:
    theirs = update(suppressions).where(suppressions.c.address_key.in_(keys))
    return conn.execute(theirs.values(reason=None, source_id=None)).rowcount


def delete_suppressions(conn: Connection, keys: Collection[str]) -> int:
    return conn.execute(delete(suppressions).where(suppressions.c.address_key.in_(keys))).rowcount


def _routed_to(recipient_ids: Collection[str]) -> ColumnElement[bool]:
    """An email's gate is a JSON list that starts with its recipient's id."""
    starts = (f"[{msgspec.json.encode(id).decode()}," for id in recipient_ids)
    # Not LIKE, which on SQLite would take `Ada` for `ada`.
    named = or_(false(), *(func.substr(emails.c.gate, 1, len(s)) == s for s in starts))
    # The erased recipients' deliveries are deleted by now. An email that still has one belongs to a
    # new recipient with the same id.
    delivery = select(deliveries.c.id).where(deliveries.c.email_id == emails.c.id)
    return and_(named, ~delivery.exists())


def _containing(
    conn: Connection, columns: Sequence[ColumnElement[str]], search_terms: Collection[str]
) -> ColumnElement[bool]:
    return or_(false(), *(contains(conn, c, term) for c in columns for term in search_terms))


def _blank(
    conn: Connection,
    table: Table,
    names: Sequence[str],
    which: ColumnElement[bool],
    blank: Callable[[str], str],
) -> None:
    query = select(*table.primary_key, *(table.c[name] for name in names)).where(which)
    for row in conn.execute(query).mappings().all():
        if changes := {n: blank(row[n]) for n in names if row[n] and blank(row[n]) != row[n]}:
            itself = (column == row[column.name] for column in table.primary_key)
            conn.execute(update(table).where(*itself).values(changes))
