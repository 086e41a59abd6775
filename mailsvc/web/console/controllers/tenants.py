"""Tenants: each customer's brand, sender, providers and rate."""

from typing import Any

from litestar import Controller, get, post
from litestar.params import FromPath, FromQuery, URLEncodedBody
from litestar.response import Redirect, Template
from msgspec import field

from mailsvc.config.tenants import Tenant, TenantRequest
from mailsvc.model.errors import ConflictError, Mistakes, quoted
from mailsvc.model.parsing import as_written, parse
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.forms import read_json, split_list
from mailsvc.web.console.requests import ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.forms import Form


class TenantForm(Form):
    #: Only the form for a new tenant has this field.
    id: str = ""
    brand_name: str = field(default="", name="brand.name")
    logo_url: str = field(default="", name="brand.logo_url")
    no_logo: str = ""
    color: str = field(default="", name="brand.color")
    from_: str = field(default="", name="from")
    reply_to: str = ""
    domains: str = ""
    providers: str = ""
    rate: str = ""
    data: str = ""

    def fields(self) -> dict[str, Any]:
        brand = filled(name=self.brand_name, logo_url=self.logo_url, color=self.color)
        return {
            "brand": brand | {"logo_url": ""} if self.no_logo else brand,
            "domains": split_list(self.domains),
            "providers": split_list(self.providers),
            **filled(from_=self.from_, reply_to=self.reply_to, rate=self.rate),
        }


async def _tenant_page(
    request: ConsoleRequest, mail: MailService, id: str | None = None
) -> Template:
    return page(
        request,
        "tenant",
        url("tenants", id) if id else url("new-tenant"),
        tenant=await mail.tenants.get(id) if id else Tenant(id=""),
        uses=await mail.tenants.uses(id) if id else (),
        defaults=mail.settings.current,
    )


class TenantsController(Controller):
    @get("/tenants")
    async def index(
        self, request: ConsoleRequest, mail: Mail, paging: Paging, q: FromQuery[str | None] = None
    ) -> Template:
        found = await mail.tenants.list(q=q, **paging)
        return page(
            request, "tenants", url("tenants"), tenants=found, problems=mail.tenants.problems()
        )

    @get(["/new-tenant", "/tenants/{id:str}"])
    async def show(
        self, request: ConsoleRequest, mail: Mail, id: FromPath[str | None] = None
    ) -> Template:
        return await _tenant_page(request, mail, id)

    @post(["/new-tenant", "/tenants/{id:str}"])
    @on_error(_tenant_page)
    async def save(
        self,
        request: ConsoleRequest,
        mail: Mail,
        data: URLEncodedBody[TenantForm],
        id: FromPath[str | None] = None,
    ) -> Redirect:
        if id is None and data.id in mail.tenants.ids():
            raise ConflictError(f"id: there is already a tenant {quoted(data.id)}")
        mistakes, fields = Mistakes(), data.fields()
        with mistakes:
            fields["data"] = read_json(data.data, "data")
        with mistakes:
            mail.tenants.check(id or data.id, parse(as_written(fields), TenantRequest))
        mistakes.raise_if_any()
        saved = await mail.tenants.put(id or data.id, caller=request.user, **fields)
        return done(mail, f"Saved the tenant {saved.id}.", url("tenants", saved.id))

    @post("/tenants/{id:str}/delete")
    @on_error(_tenant_page)
    async def delete(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Redirect:
        await mail.tenants.delete(id, caller=request.user)
        return done(mail, f"Deleted the tenant {id}.", url("tenants"))
