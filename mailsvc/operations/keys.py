"""Making, changing, rotating and revoking API keys."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Never

from msgspec import UNSET, Meta, Struct, UnsetType
from sqlalchemy import Connection, delete, insert, select

from mailsvc.config.audit import record_change
from mailsvc.config.cache import Section
from mailsvc.config.secrets import new_key
from mailsvc.model import values
from mailsvc.model.callers import LOCAL, Caller, Permission
from mailsvc.model.clock import optional_datetime, to_datetime
from mailsvc.model.errors import InvalidRequestError, NotFoundError, quoted
from mailsvc.model.ids import new_id
from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.model.rates import Rate
from mailsvc.model.requests import Label
from mailsvc.model.text import clean
from mailsvc.model.times import format_duration, parse_duration
from mailsvc.operations.keyring import Keyring, digest_of, update_key
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.operations import api_keys
from mailsvc.store.transaction import now

_Name = Annotated[str, Meta(min_length=1, max_length=100)]
_PREFIX_CHARACTERS = 9


class KeyRequest(Shape, frozen=True):
    name: _Name
    permission: Literal["sending_access", "read_only", "support", "full_access"] | None = None
    #: Requests that each process allows, such as `10/s` or `600/m`.
    rate: str | None = None
    #: Resend's field for limiting a key to one domain. Any value is refused.
    domain_id: str | None = None
    #: Binds it to that tenant.
    tenant: Label | None = None


class KeyFilter(Paging, frozen=True):
    tenant: str | None = None


class KeyChange(Shape, frozen=True):
    name: _Name | UnsetType = UNSET
    #: Null lifts the limit.
    rate: str | UnsetType | None = UNSET


class Rotation(Shape, frozen=True):
    #: How long the old token goes on working. Left out, it stops at once.
    grace: str | None = None


class ApiKey(Struct, frozen=True, kw_only=True):
    object: Literal["api_key"] = "api_key"
    id: str
    name: str
    permission: Permission
    rate: str | None
    #: The token's first characters.
    prefix: str
    created_at: datetime
    #: Accurate to within five minutes.
    last_used_at: datetime | None
    #: While the token that a rotation replaced still works: when it stops.
    grace_until: datetime | None
    tenant: str | None = None


class IssuedKey(Struct, frozen=True, kw_only=True):
    object: Literal["api_key"] = "api_key"
    id: str
    #: Shown this once.
    token: str

    def __repr__(self) -> str:
        return f"IssuedKey(id={self.id!r})"


class Keys(Keyring):
    """`mail.keys`. A change applies in this process at once, and in others within a second."""

    async def create(
        self,
        *,
        name: str | UnsetType = UNSET,
        permission: str | None = None,
        rate: str | None = None,
        domain_id: str | None = None,
        tenant: str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> IssuedKey:
        """Makes a key, and returns its token this once.

        `name` is required. `permission` is `sending_access`, `read_only`, `support` or, by default,
        `full_access`. `rate` is like `10/s`. A key with a `tenant` is always `sending_access`.
        """
        request = from_keywords(
            KeyRequest,
            unknown,
            name=name,
            permission=permission,
            rate=rate,
            domain_id=domain_id,
            tenant=tenant,
        )
        if request.domain_id:
            raise InvalidRequestError("domain_id: a key cannot be limited to one domain")
        name, rate = _name(request.name), read_rate(request.rate)
        tenant = request.tenant
        permission = request.permission or (Permission.SENDING if tenant else Permission.FULL).value
        if tenant and permission != Permission.SENDING:
            raise InvalidRequestError("permission: a key bound to a tenant must be sending_access")
        id, token = new_id(self._core.clock.now()), new_key()

        def save(conn: Connection) -> None:
            if tenant:
                self._core.tenants.require_stored(conn, tenant)
            about = {
                "id": id,
                "name": name,
                "permission": permission,
                "rate": rate,
                "tenant": tenant,
            }
            conn.execute(insert(api_keys).values(**about, **_hashed(token), created_at=now(conn)))
            detail = ", ".join(filter(None, (id, permission, rate, tenant and f"tenant: {tenant}")))
            record_change(conn, caller, "key.created", name, detail)

        await self._core.cache.change(Section.API_KEYS, save)
        return IssuedKey(id=id, token=token)

    async def get(self, id: str) -> ApiKey:
        return self._shown(await self._core.database.read(_find, id))

    async def update(
        self,
        id: str,
        /,
        *,
        name: str | UnsetType = UNSET,
        rate: str | UnsetType | None = UNSET,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> ApiKey:
        """Changes only the fields that are given. `rate=None` lifts the limit."""
        change = from_keywords(KeyChange, unknown, name=name, rate=rate)
        columns: dict[str, Any] = {}
        if change.name is not UNSET:
            columns["name"] = _name(change.name)
        if change.rate is not UNSET:
            columns["rate"] = read_rate(change.rate)

        def save(conn: Connection) -> AnyRow:
            key = _find(conn, id)
            if columns:
                update_key(conn, key.id, columns)
                changed = (f"{name}: {value or 'none'}" for name, value in columns.items())
                record_change(conn, caller, "key.changed", key.name, ", ".join((key.id, *changed)))
            return _find(conn, id)

        return self._shown(await self._core.cache.change(Section.API_KEYS, save))

    async def rotate(
        self,
        id: str,
        /,
        *,
        grace: str | timedelta | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> IssuedKey:
        """Gives the key a new token. It keeps its id, so it can still read the mail that it sent.

        The old token goes on working for `grace`, or stops at once.
        """
        overlap, token = _grace(from_keywords(Rotation, unknown, grace=grace).grace), new_key()

        def save(conn: Connection) -> str:
            key = _find(conn, id)
            former = {
                "former_digest": key.digest if overlap else None,
                "grace_until": now(conn) + overlap if overlap else None,
            }
            update_key(conn, key.id, _hashed(token) | former)
            detail = f"{key.id}, grace: {format_duration(overlap) if overlap else 'none'}"
            record_change(conn, caller, "key.rotated", key.name, detail)
            return str(key.id)

        return IssuedKey(id=await self._core.cache.change(Section.API_KEYS, save), token=token)

    async def revoke(self, id: str, /, *, caller: Caller = LOCAL) -> Deleted:
        """Ends its tokens and its console sessions. Mail that it queued still goes."""

        def remove(conn: Connection) -> str:
            key = _find(conn, id)
            conn.execute(delete(api_keys).where(api_keys.c.id == key.id))
            record_change(conn, caller, "key.revoked", key.name, key.id)
            return str(key.id)

        return Deleted("api_key", await self._core.cache.change(Section.API_KEYS, remove))

    async def list(
        self,
        *,
        tenant: str | None = None,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> Page[ApiKey]:
        """Newest first."""
        wanted = from_keywords(
            KeyFilter, unknown, tenant=tenant, limit=limit, after=after, before=before
        )
        await self._core.database.read(self._core.tenants.check_filter, wanted.tenant, api_keys)
        page = await self._core.database.read(_page, wanted.tenant, wanted)
        return page.map(self._shown)

    def _shown(self, row: AnyRow) -> ApiKey:
        in_grace = (row.grace_until or 0) > self._core.clock.now()
        return ApiKey(
            id=row.id,
            name=row.name,
            permission=Permission(row.permission),
            rate=row.rate,
            prefix=row.prefix,
            created_at=to_datetime(row.created_at),
            last_used_at=optional_datetime(row.last_used_at),
            grace_until=to_datetime(row.grace_until) if in_grace else None,
            tenant=row.tenant,
        )


def _page(conn: Connection, tenant: str | None, paging: Paging) -> Page[AnyRow]:
    query = select(api_keys).where(api_keys.c.tenant == tenant) if tenant else select(api_keys)
    return read_page(conn, query, api_keys.c.id, paging)


def _find(conn: Connection, id: str) -> AnyRow:
    if key := conn.execute(select(api_keys).where(api_keys.c.id == clean(id).lower())).first():
        return key
    if id.startswith("ms_"):
        raise NotFoundError("that is a key's token; name the key by its id")
    raise NotFoundError(f"there is no API key {quoted(id)}")


def _hashed(token: str) -> dict[str, Any]:
    return {"digest": digest_of(token), "prefix": token[:_PREFIX_CHARACTERS]}


def _name(written: str) -> str:
    if name := values.text(written, "name"):
        return name
    raise InvalidRequestError("name: must not be blank")


def read_rate(written: str | None) -> str | None:
    return None if written in (None, "", "none") else str(Rate.parse(written))


def _grace(written: str | None) -> int:
    if not written or re.fullmatch(r"0+(ms|[smhd])?", written.strip()):
        return 0
    return parse_duration(written, "grace")
