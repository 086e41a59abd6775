"""Who may not be mailed: the suppression list, and ALLOW_RECIPIENTS on a staging copy."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress as ignoring
from datetime import datetime
from typing import Annotated, Literal, Never, TypeAlias

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import Connection, bindparam, delete, or_, select

from mailsvc.delivery.queries import EnvelopeRecipient
from mailsvc.mime.addresses import address_key, ascii_domain, parse_address
from mailsvc.model.clock import to_datetime
from mailsvc.model.emails import RecipientStatus
from mailsvc.model.errors import ConfigError, InvalidRequestError, NotFoundError, quoted
from mailsvc.model.ids import new_id
from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.model.text import one_line
from mailsvc.store.database import Database
from mailsvc.store.dialect import AnyOf, contains, insert_or
from mailsvc.store.paging import read_page
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.sending import suppressions
from mailsvc.store.transaction import now

Origin: TypeAlias = Literal["bounce", "complaint", "manual"]

NOT_ALLOWED = "not in ALLOW_RECIPIENTS"
_FIELD = "MAILSVC_ALLOW_RECIPIENTS"
_AMONG = Prepared(
    select(suppressions.c.address_key, suppressions.c.origin, suppressions.c.reason).where(
        AnyOf(suppressions.c.address_key, bindparam("keys"))
    )
)


class SuppressionRequest(Shape, frozen=True):
    email: str
    reason: Annotated[str, Meta(max_length=1000)] | None = None


class SuppressionFilter(Paging, frozen=True):
    origin: Origin | None = None
    #: Part of the address.
    q: str | None = None


class Suppression(Struct, frozen=True, kw_only=True):
    object: Literal["suppression"] = "suppression"
    id: str
    email: str
    origin: str
    reason: str | None
    #: The email that caused it.
    source_id: str | None
    created_at: datetime


class Suppressions:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, email: str, reason: str | None = None) -> Suppression:
        address = parse_address(email, "email").mailbox

        def add(conn: Connection) -> Suppression:
            suppress(conn, address, "manual", reason and one_line(reason))
            return _shown(_find(conn, address))

        return await self._database.write(add)

    async def add_many(self, emails: Sequence[str]) -> list[Suppression]:
        """Adds all of them, or none if one is not an address."""
        addresses = [parse_address(email, f"emails[{n}]").mailbox for n, email in enumerate(emails)]

        def add(conn: Connection) -> list[Suppression]:
            # In one order everywhere, or two processes could deadlock.
            for address in sorted(addresses, key=address_key):
                suppress(conn, address, "manual", None)
            return [_shown(_find(conn, address)) for address in addresses]

        return await self._database.write(add)

    async def get(self, id_or_email: str) -> Suppression:
        return _shown(await self._database.read(_find, id_or_email))

    async def remove(self, id_or_email: str) -> Deleted:
        return await self._database.write(_remove, id_or_email)

    async def remove_many(self, ids_or_emails: Sequence[str]) -> list[Deleted]:
        """Those that are not on the list are left out of the answer."""

        def remove(conn: Connection) -> list[Deleted]:
            removed = []
            for entry in ids_or_emails:
                with ignoring(NotFoundError):
                    removed.append(_remove(conn, entry))
            return removed

        return await self._database.write(remove)

    async def list(
        self,
        *,
        origin: Origin | None = None,
        q: str | None = None,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> Page[Suppression]:
        """Newest first. `q` is part of the address."""
        wanted = from_keywords(
            SuppressionFilter, unknown, origin=origin, q=q, limit=limit, after=after, before=before
        )

        def read(conn: Connection) -> Page[AnyRow]:
            query = select(suppressions)
            if wanted.origin:
                query = query.where(suppressions.c.origin == wanted.origin)
            if wanted.q:
                query = query.where(contains(conn, suppressions.c.address_key, wanted.q.strip()))
            return read_page(conn, query, suppressions.c.id, wanted)

        return (await self._database.read(read)).map(_shown)


def _find(conn: Connection, id_or_email: str) -> AnyRow:
    key = one_line(id_or_email)
    with ignoring(InvalidRequestError):
        key = parse_address(key, "email").mailbox
    if (row := find_suppression(conn, address_key(key))) is None:
        raise NotFoundError(f"{quoted(id_or_email)} is not on the suppression list")
    return row


def _remove(conn: Connection, id_or_email: str) -> Deleted:
    id = _find(conn, id_or_email).id
    conn.execute(delete(suppressions).where(suppressions.c.id == id))
    return Deleted("suppression", id)


def _shown(row: AnyRow) -> Suppression:
    return Suppression(
        id=row.id,
        email=row.address,
        origin=row.origin,
        reason=row.reason,
        source_id=row.source_id,
        created_at=to_datetime(row.created_at),
    )


class RecipientScreen:
    def __init__(self, allowed: Sequence[str] | None) -> None:
        self._allowed = None if allowed is None else frozenset(map(_entry, allowed))

    def allows(self, key: str) -> bool:
        allowed = self._allowed
        return allowed is None or key in allowed or key.rpartition("@")[2] in allowed

    def blocked(self, conn: Connection, recipients: Iterable[EnvelopeRecipient]) -> dict[str, str]:
        """The reason for each address key that is pending and may not be mailed."""
        keys = {r.address_key for r in recipients if r.status == RecipientStatus.PENDING}
        return suppressed_among(conn, keys) | {k: NOT_ALLOWED for k in keys if not self.allows(k)}


def screened(
    recipients: list[EnvelopeRecipient], blocked: dict[str, str]
) -> list[EnvelopeRecipient]:
    if not blocked:
        return recipients
    return [
        msgspec.structs.replace(
            r, status=RecipientStatus.SUPPRESSED.value, reply=blocked[r.address_key]
        )
        if r.status == RecipientStatus.PENDING and r.address_key in blocked
        else r
        for r in recipients
    ]


def _entry(written: str) -> str:
    domain = written.removeprefix("*").removeprefix("@")
    try:
        if "@" in domain:
            return address_key(parse_address(written, _FIELD).mailbox)
        return ascii_domain(domain, _FIELD)
    except InvalidRequestError as error:
        raise ConfigError(error.message) from None


def suppressed_among(conn: Connection, keys: Collection[str]) -> dict[str, str]:
    """The reason for each of the address keys that is suppressed."""
    return {
        key: f"on the suppression list ({origin})" + (f": {reason}" if reason else "")
        for key, origin, reason in (_AMONG.rows(conn, keys=list(keys)) if keys else ())
    }


def suppress(
    conn: Connection, address: str, origin: str, reason: str | None, source_id: str | None = None
) -> None:
    """An address that is already suppressed keeps its first reason."""
    statement = insert_or(conn, suppressions).values(
        id=new_id(now(conn)),
        address=address,
        address_key=address_key(address),
        origin=origin,
        reason=reason,
        source_id=source_id,
        created_at=now(conn),
    )
    conn.execute(statement.on_conflict_do_nothing())


def find_suppression(conn: Connection, id_or_key: str) -> AnyRow | None:
    columns = suppressions.c
    either = or_(columns.id == id_or_key, columns.address_key == id_or_key)
    return conn.execute(select(suppressions).where(either)).first()
