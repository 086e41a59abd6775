"""`mail.tenants`: saves, lists and deletes tenants."""

from collections.abc import Mapping, Sequence
from typing import Any, Never

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Connection, delete, func, select, text

from mailsvc.config.audit import record_change
from mailsvc.config.cache import Section
from mailsvc.config.core import Core
from mailsvc.config.tenants import Tenant, TenantBrand, TenantRequest, check_tenant
from mailsvc.delivery.tenant_rates import TenantRates
from mailsvc.model.brand import Brand
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.emails import UNFINISHED
from mailsvc.model.errors import ConflictError, Mistakes, NotFoundError, quoted
from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.model.parsing import as_json, from_keywords
from mailsvc.model.text import clean, counted
from mailsvc.providers.selector import ProviderSelector
from mailsvc.store.dialect import upsert
from mailsvc.store.tables import notifications as routed
from mailsvc.store.tables.emails import emails
from mailsvc.store.tables.operations import api_keys
from mailsvc.store.tables.tenants import tenant_rates, tenants


class TenantFilter(Paging, frozen=True):
    #: Text to find in the id or the brand's name.
    q: str | None = None


class Tenants:
    def __init__(self, core: Core, selector: ProviderSelector, rates: TenantRates) -> None:
        self._core = core
        self._all = core.tenants
        self._selector = selector
        self._rates = rates

    def ids(self) -> Sequence[str]:
        """Every tenant's id, in order. With none, the console hides tenants."""
        return sorted(self._all)

    def brand(self, id: str | None) -> Brand:
        """The brand in effect for that tenant's mail and pages, or with None the service's."""
        return self._core.brand_of(id)

    def default_sender(self, id: str | None) -> str | None:
        tenant = self._all.get(id or "")
        return (tenant and tenant.from_) or self._core.settings.current.sender

    def using_provider(self, name: str) -> Sequence[str]:
        return sorted(id for id, tenant in self._all.items() if name in tenant.providers)

    def problems(self) -> Sequence[str]:
        """A sentence for each provider that a tenant names, and that does not exist."""
        return [
            f"the tenant {quoted(id)} names the provider {quoted(name)}, which does not exist"
            for id, tenant in self._all.items()
            for name in tenant.providers
            if name not in self._selector.active_providers
        ]

    def check(self, id: str, request: TenantRequest) -> Tenant:
        """The tenant as `put` would save it, or a 422 that has every mistake."""
        mistakes = Mistakes()
        with mistakes:
            tenant = check_tenant(id, request)
        with mistakes:
            self._selector.check_names(request.providers or ())
        mistakes.raise_if_any()
        return tenant

    async def get(self, id: str) -> Tenant:
        if id not in self._all:
            raise _unknown(id)
        return self._all[id]

    async def put(
        self,
        id: str,
        /,
        *,
        brand: Mapping[str, str | None] | TenantBrand | None = None,
        from_: str | None = None,
        reply_to: str | Sequence[str] | None = None,
        providers: Sequence[str] | None = None,
        domains: Sequence[str] | None = None,
        rate: str | None = None,
        data: Mapping[str, Any] | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Tenant:
        """Adds or replaces a tenant. A field that is left out takes the service's value.

        Emails that have been accepted keep their sender and content, but follow a new rate.
        """
        self._refuse_declared(id)
        request = from_keywords(
            TenantRequest,
            unknown,
            brand=asdict(brand) if isinstance(brand, TenantBrand) else brand,
            from_=from_,
            reply_to=reply_to,
            providers=providers,
            domains=domains,
            rate=rate,
            data=as_json(data),
        )
        tenant = self.check(id, request)

        def save(conn: Connection) -> None:
            upsert(conn, tenants, {"id": id, "definition": msgspec.json.encode(tenant).decode()})
            record_change(conn, caller, "tenant.saved", id)
            self._rates.follow_change(conn, id)

        await self._core.cache.change(Section.TENANTS, save)
        return tenant

    async def delete(self, id: str, *, caller: Caller = LOCAL) -> Deleted:
        """Refused while it has keys or waiting work. Its records and figures stay."""
        self._refuse_declared(id)

        def remove(conn: Connection) -> None:
            if not conn.execute(delete(tenants).where(tenants.c.id == clean(id))).rowcount:
                raise _unknown(id)
            if uses := _uses(conn, id):
                raise ConflictError(
                    f"the tenant {quoted(id)} still has {' and '.join(uses)}; "
                    "revoke its keys, and cancel its work or let it finish"
                )
            conn.execute(delete(tenant_rates).where(tenant_rates.c.tenant == id))
            record_change(conn, caller, "tenant.deleted", id)

        await self._core.cache.change(Section.TENANTS, remove)
        return Deleted("tenant", id)

    async def uses(self, id: str) -> Sequence[str]:
        """What keeps the tenant from being deleted, such as `2 API keys`."""
        return await self._core.database.read(_uses, (await self.get(id)).id)

    async def list(
        self,
        *,
        q: str | None = None,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> Page[Tenant]:
        """In order of id. `q` is text to find in the id or the brand's name."""
        wanted = from_keywords(TenantFilter, unknown, q=q, limit=limit, after=after, before=before)
        words = (wanted.q or "").casefold()
        ids = [
            id for id, t in self._all.items() if words in f"{id} {t.brand.name or ''}".casefold()
        ]
        return wanted.of_names(ids).map(self._all.__getitem__)

    def _refuse_declared(self, id: str) -> None:
        if id in self._all.declared:
            raise ConflictError(f"the tenant {quoted(id)} is in the config file; change it there")


def _uses(conn: Connection, id: str) -> Sequence[str]:
    notifications, deliveries = routed.notifications, routed.deliveries
    unfinished = select(deliveries.c.notification_id).where(
        text(routed.UNFINISHED.replace("status", "mailsvc_deliveries.status")),
        deliveries.c.tenant == id,
    )
    routing = select(notifications.c.id).where(text(routed.ROUTING), notifications.c.tenant == id)
    queries = {
        "API key": select(api_keys.c.id).where(api_keys.c.tenant == id),
        "waiting email": select(emails.c.id).where(
            emails.c.tenant == id, emails.c.status.in_([each.value for each in UNFINISHED])
        ),
        "waiting notification": routing.union(unfinished),
    }
    counts = (
        (conn.execute(select(func.count()).select_from(query.subquery())).scalar_one(), noun)
        for noun, query in queries.items()
    )
    return [counted(count, noun) for count, noun in counts if count]


def _unknown(id: str) -> NotFoundError:
    return NotFoundError(f"there is no tenant {quoted(id)}")
