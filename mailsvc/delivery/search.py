"""Finding emails, and reading one's timeline."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    and_,
    bindparam,
    desc,
    false,
    func,
    or_,
    select,
    union_all,
)

from mailsvc.delivery import search_index
from mailsvc.delivery.queries import EMAIL_COLUMNS, Email, StoredAddresses, email_of
from mailsvc.delivery.search_words import LONGEST_SEARCH, read_words
from mailsvc.mime.addresses import address_key, parse_address
from mailsvc.model.callers import Caller
from mailsvc.model.errors import InvalidRequestError, NotFoundError, quoted
from mailsvc.model.ids import first_id
from mailsvc.model.message import Address
from mailsvc.model.paging import Page
from mailsvc.model.requests import EmailFilter, Tag
from mailsvc.model.text import clean, fold
from mailsvc.model.times import parse_bound
from mailsvc.providers.calling import stored_id
from mailsvc.queue.queries.lookup import next_attempts
from mailsvc.store.paging import read_page
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.base import AnyRow, Query
from mailsvc.store.tables.emails import (
    attempts,
    email_events,
    email_recipients,
    emails,
    further_ids,
    tags,
)
from mailsvc.store.tables.queue import sessions
from mailsvc.store.text_search import Word, contains_folded

_WITH_SESSION = select(*EMAIL_COLUMNS, sessions.c.label).outerjoin(
    sessions, sessions.c.id == emails.c.session_db_id
)
# These two run for each event that does not carry our id.
_BY_MESSAGE_ID = Prepared(
    select(emails.c.id).where(emails.c.message_id == bindparam("id")).limit(100)
)
_BY_PROVIDER_ID = Prepared(
    union_all(
        *(
            select(table.c.email_id, table.c.number, table.c.provider).where(
                table.c.provider_message_id == bindparam("id"),
                table.c.provider == func.coalesce(bindparam("provider"), table.c.provider),
            )
            for table in (attempts, further_ids)
        )
    )
    .order_by(desc("email_id"), desc("number"))
    .limit(100)
)
_ADDRESS_KEYS = (*StoredAddresses.__struct_fields__, *Address.__struct_fields__)
#: A provider's id at least this long is assumed not to be in a subject or address, to save a scan.
_UNMISTAKABLE_ID = 10


@dataclass(frozen=True, slots=True)
class Timeline:
    attempts: list[AnyRow]
    events: list[AnyRow]
    next_attempt_at: int | None


class Found(NamedTuple):
    """An email with what its summary shows from other tables."""

    email: Email
    session_id: str | None
    tags: list[Tag]


class IdMatch(NamedTuple):
    """An attempt in which `provider` gave the message a certain id."""

    email_id: str
    attempt: int
    provider: str


def find_email(conn: Connection, id: str, caller: Caller) -> Found:
    """Raises `NotFoundError`, also for another key's or tenant's mail."""
    rows = conn.execute(
        _visible(_WITH_SESSION, caller).where(emails.c.id == clean(id).lower())
    ).all()
    if not rows:
        raise NotFoundError(f"there is no email {quoted(id)}")
    return _with_tags(conn, rows)[0]


def find_by_message_id(conn: Connection, message_id: str) -> list[str]:
    """Newest first. A caller may give several emails the same Message-ID."""
    return sorted((row.id for row in _BY_MESSAGE_ID.rows(conn, id=message_id)), reverse=True)


def find_by_provider_id(conn: Connection, id: str, provider: str | None = None) -> list[IdMatch]:
    """The newest 100, from one provider or from any. A provider may use an id more than once."""
    if (wanted := stored_id(id)) is None:
        return []
    return [IdMatch(*row) for row in _BY_PROVIDER_ID.rows(conn, id=wanted, provider=provider)]


def search(conn: Connection, wanted: EmailFilter, caller: Caller) -> Page[Found]:
    query, key = _filtered(conn, _WITH_SESSION, wanted, in_subject=caller.reads_subjects)
    page = read_page(conn, _visible(query, caller), key, wanted)
    return Page(has_more=page.has_more, data=_with_tags(conn, page.data))


def statuses_of(
    conn: Connection, address: str, ids: Collection[str], caller: Caller
) -> dict[str, str]:
    """By email, the status of that one recipient."""
    query = select(email_recipients.c.email_id, email_recipients.c.status).where(
        email_recipients.c.address_key == _key_of(address), email_recipients.c.email_id.in_(ids)
    )
    query = _visible(query.join(emails, emails.c.id == email_recipients.c.email_id), caller)
    return {row.email_id: row.status for row in conn.execute(query)}


def find_emails(conn: Connection, ids: Collection[str], caller: Caller) -> list[Found]:
    query = _visible(_WITH_SESSION, caller).where(emails.c.id.in_(ids))
    return _with_tags(conn, conn.execute(query).all())


def filter_emails(conn: Connection, query: Query, wanted: EmailFilter, in_subject: bool) -> Query:
    return _filtered(conn, query, wanted, in_subject=in_subject)[0]


def _visible(query: Query, caller: Caller) -> Query:
    if caller.tenant:
        return query.where(emails.c.tenant == caller.tenant)
    return query.where(emails.c.owner == caller.limited_to) if caller.limited_to else query


def _with_tags(conn: Connection, rows: Sequence[AnyRow]) -> list[Found]:
    found = {row.id: Found(email_of(row), row.label, []) for row in rows}
    query = select(tags).where(tags.c.email_id.in_(found)).order_by(*tags.primary_key)
    for tag in conn.execute(query) if found else ():
        found[tag.email_id].tags.append(Tag(name=tag.name, value=tag.value))
    return list(found.values())


def _filtered(
    conn: Connection, query: Query, wanted: EmailFilter, *, in_subject: bool = True
) -> tuple[Query, ColumnElement[Any]]:
    """Applies the filters. Also returns the email id column to page by, which an index covers."""
    key: ColumnElement[Any] = emails.c.id
    if wanted.tag:
        query, key = _with_tag(query, wanted.tag), tags.c.email_id
    if wanted.to:
        key = email_recipients.c.email_id
        query = query.join(email_recipients, key == emails.c.id).where(
            email_recipients.c.address_key == _key_of(wanted.to)
        )
    for name in ("status", "provider", "template", "tenant", "last_event"):
        if value := getattr(wanted, name):
            query = query.where(emails.c[name] == value)
    if wanted.session_id:
        number = conn.scalar(select(sessions.c.id).where(sessions.c.label == wanted.session_id))
        query = query.where(emails.c.session_db_id == (number or 0))
    if wanted.since:
        query = query.where(key >= first_id(parse_bound(wanted.since, "since")))
    if wanted.until:
        query = query.where(key < first_id(parse_bound(wanted.until, "until") + 1))
    if words := (wanted.q or "").strip():
        query = query.where(_matches_search(conn, words, in_subject=in_subject))
    return query, key


def _with_tag(query: Query, written: str) -> Query:
    name, separator, value = written.partition(":" if ":" in written else "=")
    query = query.join(tags, tags.c.email_id == emails.c.id)
    if separator:
        return query.where(tags.c.value == value, tags.c.name == name)
    # An email may have several tags of one name, and only the first may match.
    other = tags.alias()
    earlier = select(other.c.position).where(
        other.c.email_id == tags.c.email_id,
        other.c.name == name,
        other.c.position < tags.c.position,
    )
    return query.where(tags.c.name == name, ~earlier.exists())


def _key_of(written: str) -> str:
    try:
        return address_key(parse_address(written, "to").mailbox)
    except InvalidRequestError:
        return address_key(written.strip())


def _matches_search(conn: Connection, words: str, *, in_subject: bool) -> ColumnElement[bool]:
    words = words[:LONGEST_SEARCH]
    exact = or_(emails.c.id == words.lower(), emails.c.message_id == f"<{words.strip('<>')}>")
    if conn.scalar(select(emails.c.id).where(exact).limit(1)):
        return exact
    in_text = _has_words(conn, read_words(words), in_subject=in_subject)
    if not (matches := find_by_provider_id(conn, words)):
        return in_text
    has_id = emails.c.id.in_({match.email_id for match in matches})
    # A short id, such as 1042, may also be an order's number in a subject.
    return has_id if len(words) >= _UNMISTAKABLE_ID else or_(has_id, in_text)


def _has_words(conn: Connection, words: list[Word], *, in_subject: bool) -> ColumnElement[bool]:
    def has(spelling: str) -> ColumnElement[bool]:
        tag = tags.alias()
        tagged = select(tag.c.email_id).where(
            tag.c.email_id == emails.c.id, contains_folded(conn, tag.c.value, spelling)
        )
        subject = contains_folded(conn, emails.c.subject, spelling) if in_subject else false()
        return or_(subject, _in_addresses(conn, spelling), tagged.correlate(emails).exists())

    if not words:
        return false()
    has_all = and_(*(or_(*map(has, word)) for word in words))
    found = search_index.candidates(conn, words)
    return has_all if found is None else and_(emails.c.id.in_(found), has_all)


def _in_addresses(conn: Connection, word: str) -> ColumnElement[bool]:
    """The addresses are stored as JSON, whose own keys and punctuation must not match."""
    if not word.strip("{}[]:,"):
        return false()
    addresses: ColumnElement[str] = emails.c.addresses
    for key in _ADDRESS_KEYS:
        if fold(word) in key:
            addresses = func.replace(addresses, f'"{key}":', "")
    return contains_folded(conn, addresses, msgspec.json.encode(word).decode()[1:-1])


def read_timeline(conn: Connection, id: str) -> Timeline:
    def rows(table: Any, order: str) -> list[AnyRow]:
        return list(conn.execute(select(table).where(table.c.email_id == id).order_by(order)))

    return Timeline(
        rows(attempts, "number"),
        rows(email_events, "id"),
        next_attempts(conn, [id]).get(id),
    )


def last_signature(conn: Connection, id: str) -> tuple[bool, bytes | None]:
    """Whether a provider has accepted the email, and the DKIM header that was sent with it."""
    query = select(attempts.c.signature).where(
        attempts.c.email_id == id, attempts.c.outcome.in_(("sent", "partial"))
    )
    row = conn.execute(query.order_by(attempts.c.number.desc()).limit(1)).first()
    return row is not None, row[0] if row else None
