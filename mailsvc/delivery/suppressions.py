"""Who may not be mailed: the suppression list, and ALLOW_RECIPIENTS on a staging copy."""

import builtins
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress as ignoring
from datetime import datetime
from typing import Annotated, Any, Literal, Never, TypeAlias

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import Connection, bindparam, delete, or_, select, update

from mailsvc.config.audit import record_change
from mailsvc.delivery import contents
from mailsvc.delivery.queries import Email, EnvelopeRecipient, load_emails
from mailsvc.delivery.search_words import mentions
from mailsvc.mime.addresses import address_key, ascii_domain, parse_address
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import to_datetime
from mailsvc.model.emails import RecipientStatus
from mailsvc.model.errors import ConfigError, InvalidRequestError, NotFoundError, quoted
from mailsvc.model.ids import new_id
from mailsvc.model.paging import Deleted, Effect, Page, Paging
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.model.sharing import in_turns
from mailsvc.model.text import one_line
from mailsvc.store.database import Database
from mailsvc.store.dialect import AnyOf, insert_or
from mailsvc.store.paging import read_page
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.sending import suppressions
from mailsvc.store.transaction import DamagedError, now

Origin: TypeAlias = Literal["bounce", "complaint", "manual"]
Scope: TypeAlias = Literal["all", "optional"]
#: Why each recipient may not be mailed, by the email's id and the address key.
Blocked: TypeAlias = dict[tuple[str, str], str]

NOT_ALLOWED = "not in ALLOW_RECIPIENTS"
_FIELD = "MAILSVC_ALLOW_RECIPIENTS"
_LISTED = "on the suppression list"
_ORIGIN = re.compile(rf"{_LISTED} \((\w+)")
_STOPS = {"all": "stops all mail", "optional": "stops optional mail"}
_AMONG = Prepared(
    select(*suppressions.c["address_key", "scope", "origin", "reason"]).where(
        AnyOf(suppressions.c.address_key, bindparam("keys"))
    )
)


class SuppressionRequest(Shape, frozen=True):
    email: str
    reason: Annotated[str, Meta(max_length=1000)] | None = None
    scope: Scope = "all"
    origin: Origin | None = None


class SuppressionFilter(Paging, frozen=True):
    origin: Origin | None = None
    #: Part of the address.
    q: str | None = None


class Suppression(Struct, frozen=True, kw_only=True):
    object: Literal["suppression"] = "suppression"
    id: str
    email: str
    #: `all`, or `optional`, which stops only mail that a person can unsubscribe from.
    scope: str
    origin: str
    reason: str | None
    #: The email that caused it.
    source_id: str | None
    created_at: datetime


class Suppressions:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(
        self,
        email: str,
        reason: str | None = None,
        *,
        scope: Scope = "all",
        origin: Origin | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Suppression:
        """`optional` stops only mail that can be unsubscribed from, and never replaces `all`.

        An address that is already on the list takes the reason, if one is given.
        """
        request = from_keywords(
            SuppressionRequest, unknown, email=email, reason=reason, scope=scope, origin=origin
        )
        address = parse_address(request.email, "email").mailbox
        reason = one_line(request.reason or "").strip() or None

        def add(conn: Connection) -> Suppression:
            suppress(conn, address, origin or "manual", reason, scope=scope)
            before = _find(conn, address)
            # The origin says why the stored scope applies, so a narrower request leaves it.
            given = {"reason": reason, "origin": origin if before.scope == scope else None}
            if changes := {name: value for name, value in given.items() if value}:
                conn.execute(update(suppressions).where(suppressions.c.id == before.id), changes)
            record_change(conn, caller, "suppression.added", address, _STOPS[before.scope])
            return suppression_of(_find(conn, address))

        return await self._database.write(add)

    async def add_many(self, emails: Sequence[str], *, caller: Caller = LOCAL) -> list[Suppression]:
        """Adds all of them, or none if one is not an address."""
        addresses = [parse_address(email, f"emails[{n}]").mailbox for n, email in enumerate(emails)]

        def add(conn: Connection) -> list[Suppression]:
            # In one order everywhere, or two processes could deadlock.
            for address in sorted(addresses, key=address_key):
                suppress(conn, address, "manual", None)
            _audit(conn, caller, "suppression.added", addresses)
            return [suppression_of(_find(conn, address)) for address in addresses]

        return await self._database.write(add)

    async def store(
        self,
        entries: Sequence[SuppressionRequest],
        *,
        dry_run: bool = False,
        caller: Caller = LOCAL,
    ) -> builtins.list[Effect]:
        """For an import, whose addresses are checked. One on the list keeps its first cause.

        Only an entry that stops more changes it.
        """

        def store(conn: Connection) -> builtins.list[Effect]:
            keys = [address_key(entry.email) for entry in entries]
            scopes = {key: scope for key, (scope, _) in _suppressed(conn, keys).items()}
            results: builtins.list[Effect] = []
            new = {}
            for key, entry in zip(keys, entries, strict=True):
                if scopes.get(key) in ("all", entry.scope):
                    results.append("unchanged")
                    continue
                results.append("changed" if key in scopes else "added")
                scopes[key], new[key] = entry.scope, entry
            if not dry_run:
                _suppress_all(
                    conn,
                    [
                        _row(conn, e.email, e.origin or "manual", e.reason, e.scope)
                        for _, e in sorted(new.items())
                    ],
                )
                _audit(conn, caller, "suppression.added", [entry.email for entry in new.values()])
            return results

        return await (self._database.read if dry_run else self._database.write_heavy)(store)

    async def get(self, id_or_email: str) -> Suppression:
        return suppression_of(await self._database.read(_find, id_or_email))

    async def remove(self, id_or_email: str, *, caller: Caller = LOCAL) -> Deleted:
        def remove(conn: Connection) -> Deleted:
            row = _delete(conn, _find(conn, id_or_email))
            _audit(conn, caller, "suppression.removed", [row.address])
            return Deleted("suppression", row.id)

        return await self._database.write(remove)

    async def remove_many(
        self, ids_or_emails: Sequence[str], *, caller: Caller = LOCAL
    ) -> list[Deleted]:
        """Those that are not on the list are left out of the answer."""

        # Long names are slow to read, so that is not done while other writes wait.
        keys = [_key(entry) async for entry in in_turns(ids_or_emails)]

        def remove(conn: Connection) -> list[Deleted]:
            removed = [_delete(conn, row) for key in keys if (row := find_suppression(conn, key))]
            _audit(conn, caller, "suppression.removed", [row.address for row in removed])
            return [Deleted("suppression", row.id) for row in removed]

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
                query = query.where(mentions(conn, [suppressions.c.address_key], wanted.q))
            return read_page(conn, query, suppressions.c.id, wanted)

        return (await self._database.read(read)).map(suppression_of)


def _key(written: str) -> str:
    """A whole address is put as it is stored: with no name, and its domain in ASCII."""
    key = one_line(written)
    with ignoring(InvalidRequestError):
        key = parse_address(key, "email").mailbox
    return address_key(key)


def _find(conn: Connection, id_or_email: str) -> AnyRow:
    if (row := find_suppression(conn, _key(id_or_email))) is None:
        raise NotFoundError(f"{quoted(id_or_email)} is not on the suppression list")
    return row


def _delete(conn: Connection, row: AnyRow) -> AnyRow:
    conn.execute(delete(suppressions).where(suppressions.c.id == row.id))
    return row


def _audit(conn: Connection, caller: Caller, action: str, addresses: Sequence[str]) -> None:
    """One entry for a batch, so that bringing in a long list does not bury the other entries."""
    if addresses:
        subject = addresses[0] if len(addresses) == 1 else f"{len(addresses)} addresses"
        record_change(conn, caller, action, subject)


def suppression_of(row: AnyRow) -> Suppression:
    return Suppression(
        id=row.id,
        email=row.address,
        scope=row.scope,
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

    def not_allowed(self, recipients: Iterable[EnvelopeRecipient]) -> Blocked:
        outside = (r for r in recipients if not self.allows(r.address_key))
        return {(r.email_id, r.address_key): NOT_ALLOWED for r in outside}

    def blocked(
        self,
        conn: Connection,
        recipients: Iterable[EnvelopeRecipient],
        unstored: Iterable[Email] = (),
    ) -> Blocked:
        """Those who are pending and may not be mailed. `unstored` are their emails, if new."""
        pending = [r for r in recipients if r.status == RecipientStatus.PENDING]
        found = _suppressed(conn, {r.address_key for r in pending})
        listed = [(r, *found[r.address_key]) for r in pending if r.address_key in found]
        optional = set()
        if ids := {r.email_id for r, scope, _ in listed if scope == "optional"}:
            emails = list(unstored) or load_emails(conn, ids).values()
            optional = {e.id for e in emails if e.id in ids and _is_optional(conn, e)}
        return {
            (r.email_id, r.address_key): reason
            for r, scope, reason in listed
            if scope == "all" or r.email_id in optional
        } | self.not_allowed(pending)


def screened(recipients: list[EnvelopeRecipient], blocked: Blocked) -> list[EnvelopeRecipient]:
    if not blocked:
        return recipients
    return [
        msgspec.structs.replace(r, status=RecipientStatus.SUPPRESSED.value, reply=reason)
        if r.status == RecipientStatus.PENDING
        and (reason := blocked.get((r.email_id, r.address_key)))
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


def suppressed_among(conn: Connection, keys: Collection[str], *, optional: bool) -> dict[str, str]:
    """The reason for each of the address keys that may not get mail of this kind."""
    found = _suppressed(conn, keys).items()
    return {key: reason for key, (scope, reason) in found if optional or scope == "all"}


def _suppressed(conn: Connection, keys: Collection[str]) -> dict[str, tuple[Scope, str]]:
    found = {}
    for key, scope, origin, reason in _AMONG.rows(conn, keys=list(keys)) if keys else ():
        about = origin if scope == "all" else f"{origin}, for optional mail"
        found[key] = scope, f"{_LISTED} ({about})" + (f": {reason}" if reason else "")
    return found


def origin_in(reason: str) -> str:
    """The origin that a reason from `RecipientScreen.blocked` names, or `allow_recipients`."""
    named = _ORIGIN.search(reason)
    return named[1] if named else "allow_recipients" if NOT_ALLOWED in reason else "manual"


def without_reason(words: str | None) -> str | None:
    """Cuts an error or a reply short of why someone is suppressed, which is no tenant's affair."""
    return words and "".join(words.partition(_LISTED)[:2])


def _is_optional(conn: Connection, email: Email) -> bool:
    """Whether it is mail that a person can unsubscribe from."""
    if email.optional is not None:
        return email.optional
    # An earlier release stored it, so only its content can say.
    with ignoring(DamagedError, msgspec.DecodeError):
        return not email.sensitive and contents.stored_offers_unsubscribe(conn, email.id)
    return False


def suppress_complainer(conn: Connection, email: Email, address: str, reason: str | None) -> None:
    """A complaint about optional mail stops only that kind, so that a password reset still goes."""
    scope: Scope = "optional" if _is_optional(conn, email) else "all"
    suppress(conn, address, "complaint", reason, email.id, scope=scope)


def suppress(
    conn: Connection,
    address: str,
    origin: str,
    reason: str | None,
    source_id: str | None = None,
    *,
    scope: Scope = "all",
) -> None:
    """An address that is already suppressed keeps its first cause, unless this one stops more."""
    _suppress_all(conn, [_row(conn, address, origin, reason, scope) | {"source_id": source_id}])


def _row(
    conn: Connection, address: str, origin: str, reason: str | None, scope: Scope
) -> dict[str, Any]:
    about = {"address": address, "address_key": address_key(address), "source_id": None}
    cause = {"scope": scope, "origin": origin, "reason": reason}
    return {"id": new_id(now(conn)), "created_at": now(conn), **about, **cause}


def _suppress_all(conn: Connection, rows: Sequence[dict[str, Any]]) -> None:
    """Give them in order of address key, or two processes could deadlock."""
    if rows:
        statement = insert_or(conn, suppressions)
        widening = statement.on_conflict_do_update(
            index_elements=["address_key"],
            set_={
                name: statement.excluded[name]
                for name in ("scope", "origin", "reason", "source_id")
            },
            where=(suppressions.c.scope == "optional") & (statement.excluded.scope == "all"),
        )
        conn.execute(widening, rows)


def find_suppression(conn: Connection, id_or_key: str) -> AnyRow | None:
    columns = suppressions.c
    either = or_(columns.id == id_or_key, columns.address_key == id_or_key)
    return conn.execute(select(suppressions).where(either)).first()
