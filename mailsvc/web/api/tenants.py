"""Tenants: the application's customers, each with its brand, sender, providers and rate."""

from litestar import delete, get, put
from litestar.params import FromPath, JSONBody

from mailsvc.config.tenants import Tenant, TenantRequest
from mailsvc.model.paging import Deleted, Page
from mailsvc.operations.tenants import TenantFilter
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class TenantController(ApiController):
    path = "/tenants"
    tags = ("Tenants",)

    @get(dependencies={"filters": query(TenantFilter)})
    async def list_tenants(self, mail: Mail, filters: Query[TenantFilter]) -> Page[Tenant]:
        """List tenants, by id."""
        return await mail.tenants.list(**keywords(filters))

    @get("/{id:str}")
    async def get_tenant(self, mail: Mail, id: FromPath[str]) -> Tenant:
        """Read a tenant."""
        return await mail.tenants.get(id)

    @put("/{id:str}", example={"brand": {"name": "Acme"}, "from": "Acme <mail@acme.example>"})
    async def put_tenant(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str], data: JSONBody[TenantRequest]
    ) -> Tenant:
        """Add or replace a tenant. What it leaves out is the service's."""
        return await mail.tenants.put(id, caller=caller, **keywords(data))

    @delete("/{id:str}", status_code=200)
    async def delete_tenant(self, mail: Mail, caller: CurrentCaller, id: FromPath[str]) -> Deleted:
        """Delete a tenant that has no keys and no waiting work. Its records and figures stay."""
        return await mail.tenants.delete(id, caller=caller)

    field_descriptions = {
        TenantRequest: {
            "providers": "The only providers that carry its mail, unless an email names others.",
            "domains": "The only domains that its mail may be from.",
            "rate": "The most attempts in any period, such as `10/s` or `500/h`. The rest wait.",
            "data": "Up to 16 kB, which templates get as `tenant.data`.",
        },
        TenantFilter: {"q": "Text to find in the id or the brand's name."},
    }
